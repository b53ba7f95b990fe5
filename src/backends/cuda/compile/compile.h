/* The CUDA backend's three compilers: NVRTC for source, and for PTX and linking, nvJitLink and the
 * driver. */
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
lathe_status cuda_find_compiler(backend_device *device, lathe_format format, compiler_info *found);
lathe_status cuda_compile(backend_device *device, const compiler_info *compiler,
                          const compile_request *requests, size_t count, program_image *image,
                          build_messages *messages, backend_program **loaded);

/* `device` may be NULL for both. `links` is set if the code has other inputs to be linked with. */
lathe_status nvrtc_find(const backend_device *device, compiler_info *found);
lathe_status nvrtc_compile(const backend_device *device, const compiler_info *compiler,
                           const compile_request *request, bool links, program_image *image,
                           build_messages *messages);

/* Sets the system folders for the library at found->path. `major` is 0 if it is unknown. */
void toolkit_find_headers(int major, compiler_info *found);
/* Says what to install, if the log shows that a header of the toolkit is missing. */
void toolkit_explain_missing_header(int major, const compiler_info *compiler, text *log);
bool toolkit_find_device_runtime(const compiler_info *compiler, char path[PATH_MAX]);

#define CUDA_CLASH_PREFIX "lathe_kernel_"

/* The text that NVRTC reads ahead of a source: its defines, and repairs. Starts as {0}. */
typedef struct prelude {
    text repairs;
    text shields; /* a list of names and texts: headers that keep the defines from the library's */
} prelude;

/* Whether a define must be an option, since NVRTC's or the toolkit's headers are to see it. */
bool define_is_option(const compile_request *request, const char *define);
lathe_status prelude_write_source(const prelude *ahead, const compile_request *request, text *out);
/* Adds what would mend the log's errors. False if it knows nothing more to try. */
bool prelude_repair(prelude *ahead, const compiler_info *compiler, const compile_request *request,
                    const char *log);
/* The text that takes the place of this header, or NULL. */
const char *prelude_find_shield(const prelude *ahead, const char *name);
bool cuda_stand_in(const char *name, text *header);

typedef struct link_input {
    const char *name;
    lathe_format format;
    const text *code;
} link_input;

/* Leaves the path empty if there is none. One beside `neighbour`, which may be "", goes first.
 * `device` may be NULL. */
lathe_status jitlink_find(const backend_device *device, const char *neighbour, char path[PATH_MAX]);

/* These make one cubin of their inputs. */
lathe_status jitlink_link(const char *library, const link_input *inputs, size_t count,
                          const jit_options *jit, text *cubin, build_messages *messages);
lathe_status driver_link(const backend_device *device, const link_input *inputs, size_t count,
                         const jit_options *jit, text *cubin, build_messages *messages);

/* Links compiled objects, whose requests give their names, into an empty image. */
lathe_status cuda_link(const backend_device *device, const compiler_info *compiler,
                       const compile_request *requests, const program_image *objects, size_t count,
                       program_image *image, build_messages *messages);

static inline bool is_archive(const text *code) {
    return bytes_start_with(code->data, code->size, "!<arch>\n");
}

/* PTX goes to a linker with its closing NUL. */
static inline size_t link_input_size(const link_input *input) {
    return input->code->size + (input->format == LATHE_FORMAT_PTX);
}

lathe_status driver_load_module(const backend_device *device, const program_image *image,
                                build_messages *messages, CUmodule *module);

/* 90 for "sm_90a" or "compute_90". */
int target_number(const char *target);

/* What max_registers and threads_per_block allow a thread; 0 for no limit. */
uint32_t register_limit(const jit_options *jit);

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
