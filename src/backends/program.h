/* The part of a backend that compiles and loads programs. Where `device` may be NULL, the call
 * works for the options' target with no driver. */
#pragma once

#include "backends/backend.h"
#include "backends/image.h"
#include "base/hash.h"

#include <limits.h>

typedef struct backend_program backend_program;

/* Found without being loaded. */
typedef struct compiler_info {
    hash128 identity;    /* changes with the compiler, the driver and the device */
    text system_folders; /* a list: where it looks for headers unasked */
    char path[PATH_MAX]; /* of its library, if it has one */
} compiler_info;

/* One input of a build. Lists that are pointers end in NULL, or are NULL. */
typedef struct compile_request {
    lathe_format format; /* for compiled code, `source` holds its bytes */
    const char *name;
    const text *source;
    const char *const *defines, *const *options, *const *instances;
    const text *folders; /* a list */
    const lathe_header *headers;
    size_t header_count;
    const text *library_names; /* a list: the compiler's own headers that the source includes */
    bool may_wait;             /* for the kernel ahead of a dependent launch */
    bool indirect_headers;     /* see include_findings */
    /* Set if the build reads files, and differs whenever they do: for a driver whose own cache
     * would not notice. */
    const char *nonce;
    jit_options jit;
} compile_request;

typedef struct build_messages {
    text info, errors;
} build_messages;

typedef struct texture_range {
    op_memory memory;
    size_t size;
    lathe_texel texel;
    uint32_t channels;
    void *image;      /* its handle, in place of the memory */
    uint32_t sampler; /* LATHE_IMAGE_SAMPLER_*, for an image */
} texture_range;

/* How a format is told: by its first bytes or by a function, else by a file's extension. */
typedef struct format_sign {
    lathe_format format;
    const char *prefix;
    bool (*matches)(const char *bytes, size_t size);
    const char *extension; /* or NULL */
} format_sign;

struct program_backend {
    bool needs_no_device; /* to compile */
    /* A launch has one block of dynamic shared memory, and a local buffer is an offset into it.
     * Otherwise each local buffer is an argument of its own. */
    bool has_dynamic_shared;
    bool has_cooperative_launch;
    const char *libc_folder; /* of embedded files that stand in for missing C headers, or NULL */
    /* What the symbol of a kernel starts with, if a built-in function has its name. */
    const char *clash_prefix;
    const format_sign *formats; /* ends with {0} */

    /* In blocks; 0 if the device has no clusters. NULL if none has. */
    uint32_t (*largest_cluster)(const backend_entry *device);

    /* Writes a header for a standard name that the compiler lacks, if it can. May be NULL. */
    bool (*stand_in)(const char *name, text *header);

    /* Refuses values out of range in the options that are this backend's own. May be NULL. */
    lathe_status (*check_options)(const lathe_program_desc *desc);
    /* Refuses finished code that is for another target. NULL if `accept` takes no target. */
    lathe_status (*check_target)(const program_image *image, const char *target);
    /* Refuses a format or an option that the device has no use for. It may correct a guessed
     * format. `device` may be NULL. */
    lathe_status (*accept)(backend_device *device, const lathe_program_desc *desc,
                           lathe_format *format);
    /* `device` may be NULL for both. Compiling links all the requests into one program. If it also
     * loads it, `loaded` is set. */
    lathe_status (*find_compiler)(backend_device *device, lathe_format format,
                                  compiler_info *found);
    lathe_status (*compile)(backend_device *device, const compiler_info *compiler,
                            const compile_request *requests, size_t count, program_image *image,
                            build_messages *messages, backend_program **loaded);
    /* Refuses code that would make the driver read past its end, and lists what kernels it can. */
    lathe_status (*inspect)(program_image *image);

    /* Completes the image's list of kernels, as far as the driver can. */
    lathe_status (*load)(backend_device *device, program_image *image, build_messages *messages,
                         backend_program **program);
    void (*unload)(backend_program *program);

    /* Loads the kernel fully, and overwrites the limits that the driver knows. These look-ups fail
     * with LATHE_ERROR_NOT_FOUND for a name that is not there. */
    lathe_status (*kernel_open)(backend_program *program, const char *symbol, kernel_limits *limits,
                                backend_kernel **kernel);
    void (*kernel_close)(backend_kernel *kernel);
    lathe_status (*occupancy)(backend_program *program, backend_kernel *kernel, size_t shared_bytes,
                              uint32_t *block_size, uint32_t *block_count);

    void *(*program_native)(backend_program *program);
    void *(*kernel_native)(backend_kernel *kernel);

    /* NULL where the backend has no such things. */
    lathe_status (*global)(backend_program *program, const char *symbol, void **handle,
                           size_t *size);
    lathe_status (*texture_bind)(backend_program *program, const char *name,
                                 const texture_range *range);
    lathe_status (*texture_create)(backend_device *device, const texture_range *range,
                                   uint64_t *handle);
    void (*texture_destroy)(backend_device *device, uint64_t handle);
};
