/* Programs: compiled device code, and the kernels in it. */
#ifndef LATHE_PROGRAM_H
#define LATHE_PROGRAM_H

#include <lathe/status.h>

typedef enum lathe_format {
    LATHE_FORMAT_AUTO = 0, /* by the contents and the file's extension */
    LATHE_FORMAT_SOURCE,   /* CUDA C++ on a CUDA device, OpenCL C on an OpenCL one */
    LATHE_FORMAT_PTX,
    LATHE_FORMAT_CUBIN,
    LATHE_FORMAT_FATBIN,
    LATHE_FORMAT_OPENCL_BINARY,
    LATHE_FORMAT_EXPORTED,
} lathe_format;

/* A header held in memory. Its size never changes. */
typedef struct lathe_header {
    const char *name;
    const char *text;
} lathe_header;

/* Lists of strings end in NULL. */
typedef struct lathe_program_desc {
    size_t struct_size;
    const char *path;           /* the file to build; with `source`, only its name in messages */
    const void *source;         /* or text or a binary in memory */
    size_t source_size;         /* 0 for text that ends in NUL */
    const char *const *defines; /* "NAME" or "NAME=VALUE" */
    const char *const *include_dirs;
    const lathe_header *headers;
    size_t header_count;
    const char *const *options;   /* passed to the compiler as they are */
    const char *const *instances; /* template instances to compile, such as "scale<float>" */
    const char *target;           /* "sm_90a"; default: the device's own */
    lathe_format format;
    uint32_t flags;
} lathe_program_desc;
#define LATHE_PROGRAM_DESC(...) LATHE_DESC(lathe_program_desc, __VA_ARGS__)

typedef struct lathe_build_log lathe_build_log;

/* `log` may be NULL. It is given on failure too. */
LATHE_API lathe_status lathe_program_build(lathe_device *device, const lathe_program_desc *desc,
                                           lathe_program **program, lathe_build_log **log);
LATHE_API lathe_program *lathe_program_retain(lathe_program *program);
LATHE_API void lathe_program_release(lathe_program *program);
LATHE_API lathe_device *lathe_program_device(const lathe_program *program);

/* The kernel is borrowed from the program, and needs no release. */
LATHE_API lathe_status lathe_program_kernel(lathe_program *program, const char *name,
                                            lathe_kernel **kernel);

/* LATHE_OK if source can be compiled for the device. Otherwise the error says where Lathe looked
 * for a compiler. */
LATHE_API lathe_status lathe_device_check_compiler(lathe_device *device);

#endif
