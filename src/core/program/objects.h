/* The insides of programs, kernels, textures and tensor maps, for the files that implement them. */
#pragma once

#include "backends/memory.h"
#include "backends/program.h"
#include "core/device/device.h"
#include "core/program/input.h"
#include "core/program/program.h"

enum { MAX_TEXTURE_BINDINGS = 128 };

typedef struct texture_binding {
    char *name;
    resource *memory;
} texture_binding;

struct lathe_program {
    resource resource; /* without a device, only its count is used */
    const program_backend *backend;
    backend_program *handle;
    text name;
    program_image image;
    text exported;

    pthread_mutex_t lock;  /* for look-ups and bindings */
    lathe_kernel *kernels; /* those that were looked up */
    texture_binding *bindings;
    size_t binding_count;
};

struct lathe_kernel {
    lathe_program *program;
    backend_kernel *handle;
    const kernel_record *record; /* the image's, or `unlisted` */
    kernel_limits limits;
    uint32_t max_dynamic_shared_bytes;
    kernel_record unlisted;
    lathe_kernel *next;
};

struct lathe_texture {
    resource resource;
    resource *memory;
    uint64_t handle;
};

struct lathe_tensor_map {
    refcount references;
    resource *memory;
    uint8_t bytes[TENSOR_MAP_SIZE];
};

struct lathe_build_log {
    build_messages messages;
    double seconds;
    bool cached;
};

static inline backend_device *program_device_handle(const lathe_program *program) {
    return program->resource.device ? program->resource.device->handle : NULL;
}

/* Refuses a program that has no device, and what device_check() does. */
static inline lathe_status program_check_device(const lathe_program *program, const char *caller) {
    if (!program->resource.device)
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: %s was compiled without a device; export it, and build that on one",
                    caller, text_string(&program->name));
    return device_check(program->resource.device, caller);
}

/* Refuses bad values and combinations, whatever the format and the device. */
lathe_status program_check_desc(const lathe_program_desc *desc);
jit_options program_jit_options(const lathe_program_desc *desc);

/* Compiles and links the inputs, or takes the result from the cache, and loads it if the program
 * has a device. */
lathe_status program_compile(lathe_program *program, const lathe_program_desc *desc,
                             const program_input *inputs, size_t count, lathe_build_log *log);

/* Loads the image, if the program has a device and compiling has not done so. */
lathe_status program_load(lathe_program *program, lathe_build_log *log);

void program_close_kernels(lathe_program *program);

/* Passes on a backend's status, and words a miss. `kind` is "global" or the like. */
lathe_status program_explain_look_up(const lathe_program *program, lathe_status status,
                                     const char *kind, const char *name);
