/* The CUDA backend's three compilers: NVRTC for source, and for PTX the driver or, where there is
 * no device, nvJitLink. */
#pragma once

#include "backends/cuda/objects.h"
#include "backends/program.h"

struct backend_program {
    CUmodule module;
    backend_device *device;
};

extern const format_sign cuda_formats[];
lathe_status cuda_check_options(const lathe_program_desc *desc);
lathe_status cuda_check_target(const program_image *image, const char *target);

/* `device` may be NULL for both. */
lathe_status nvrtc_find(const backend_device *device, compiler_info *found);
lathe_status nvrtc_compile(const backend_device *device, const compiler_info *compiler,
                           const compile_request *request, program_image *image,
                           build_messages *messages);

/* Leaves the path empty if there is none. */
lathe_status jitlink_find(compiler_info *found);

/* These turn PTX into a cubin. */
lathe_status jitlink_assemble(const compiler_info *compiler, const text *ptx,
                              const jit_options *jit, text *cubin, build_messages *messages);
lathe_status driver_assemble(const backend_device *device, const text *ptx, const jit_options *jit,
                             text *cubin, build_messages *messages);

lathe_status driver_load_module(const backend_device *device, const program_image *image,
                                build_messages *messages, CUmodule *module);

/* 90 for "sm_90a" or "compute_90". */
int target_number(const char *target);

/* The options' level as the tools count it; -1 for the default. */
static inline int optimization_level(const jit_options *jit) {
    return jit->optimization == LATHE_OPTIMIZE_NONE ? 0
           : jit->optimization                      ? jit->optimization
                                                    : -1;
}

/* Appends a log or code that a tool gives through a pair of calls. */
typedef int tool_size_call(void *handle, size_t *size);
typedef int tool_data_call(void *handle, char *data);
lathe_status tool_fetch(void *handle, tool_size_call *get_size, tool_data_call *get_data,
                        bool is_text, text *out);

/* Pointers to a list's items, for the caller to free. */
lathe_status list_to_array(const text *list, const char ***items, int *count);

lathe_status cuda_texture_bind(backend_program *program, const char *name,
                               const texture_range *range);
lathe_status cuda_texture_create(backend_device *device, const texture_range *range,
                                 uint64_t *handle);
void cuda_texture_destroy(backend_device *device, uint64_t handle);
