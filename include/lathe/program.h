/* Programs: compiled device code, and the kernels, globals and textures in it. All the programs of
 * a device share its buffers. Sources and binaries may have up to 1 GiB. */
#ifndef LATHE_PROGRAM_H
#define LATHE_PROGRAM_H

#include <lathe/image.h>

typedef enum lathe_format {
    LATHE_FORMAT_AUTO = 0,   /* by the contents and the file's extension */
    LATHE_FORMAT_SOURCE = 1, /* CUDA C++ on a CUDA device, OpenCL C on an OpenCL one */
    LATHE_FORMAT_PTX = 2,
    LATHE_FORMAT_CUBIN = 3,
    LATHE_FORMAT_FATBIN = 4,
    LATHE_FORMAT_OPENCL_BINARY = 5,
    LATHE_FORMAT_EXPORTED = 6, /* from lathe_program_export() */
    LATHE_FORMAT_LIBRARY = 7,  /* a host object file or archive with relocatable CUDA code */
} lathe_format;

/* "source", "PTX", "cubin" and so on. */
LATHE_API const char *lathe_format_name(lathe_format format);

/* What the CUDA driver takes from a fatbin that has no cubin for exactly this device. */
typedef enum lathe_fallback {
    LATHE_FALLBACK_DEFAULT = 0,
    LATHE_FALLBACK_PTX = 1,
    LATHE_FALLBACK_BINARY = 2,
} lathe_fallback;

enum { LATHE_OPTIMIZE_NONE = -1 }; /* optimisation level 0 */

enum {
    LATHE_BUILD_NO_CACHE = 1 << 0, /* neither reads nor fills the disk cache */
    LATHE_BUILD_QUIET = 1 << 1,    /* no warnings, which some OpenCL drivers also print */
    LATHE_BUILD_VERBOSE = 1 << 2,  /* each kernel's resources in the info log, on NVIDIA devices */
};

/* A header held in memory; it hides a file of the same name. Its size never changes. */
typedef struct lathe_header {
    const char *name;
    const char *text;
} lathe_header;

/* Code to link into a program: source, PTX, a relocatable cubin or fatbin, a library, or an OpenCL
 * compiled object. The fields are as in lathe_program_desc. Its size never changes. */
typedef struct lathe_input {
    const char *path;
    const void *source;
    size_t source_size;
} lathe_input;

/* Lists of strings end in NULL. Every source can include <lathe/kernel.h>. */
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
    const char *target;           /* "sm_90a", or "compute_90" for PTX; default: the device's own */
    lathe_format format;
    uint32_t flags;         /* LATHE_BUILD_* */
    uint32_t max_registers; /* a thread, 16 to 255; NVIDIA devices only */
    /* Limits registers so that blocks this large can launch. CUDA only, and not with `target`. */
    uint32_t threads_per_block;
    int32_t optimization; /* 1 to 4, or LATHE_OPTIMIZE_NONE; default: the highest */
    lathe_fallback fallback;
    /* Up to 4096 more inputs. Each source is compiled apart, with all the options above but
     * `instances`, and all are linked into one program. */
    const lathe_input *link;
    size_t link_count;
} lathe_program_desc;
#define LATHE_PROGRAM_DESC(...) LATHE_DESC(lathe_program_desc, __VA_ARGS__)

/* What a build had to say. A program from the cache has the logs of the build that stored it.
 * If a build could not be cached, the last line of its info log says why. */
typedef struct lathe_build_log lathe_build_log;

/* These take NULL, and then give "", 0 and false. */
LATHE_API const char *lathe_build_log_info(const lathe_build_log *log);
LATHE_API const char *lathe_build_log_errors(const lathe_build_log *log);
LATHE_API double lathe_build_log_seconds(const lathe_build_log *log);
LATHE_API bool lathe_build_log_cached(const lathe_build_log *log);
LATHE_API void lathe_build_log_release(lathe_build_log *log);

/* `log` may be NULL. It is given on failure too, and the caller releases it. */
LATHE_API lathe_status lathe_program_build(lathe_device *device, const lathe_program_desc *desc,
                                           lathe_program **program, lathe_build_log **log);

/* Compiles CUDA code for desc->target, with no device or driver. The program can be exported and
 * its kernels described, but not launched. */
LATHE_API lathe_status lathe_program_compile(const lathe_program_desc *desc,
                                             lathe_program **program, lathe_build_log **log);

LATHE_API lathe_program *lathe_program_retain(lathe_program *program);

/* The last release unloads it, behind the launches that are still running. */
LATHE_API void lathe_program_release(lathe_program *program);

/* NULL for a program from lathe_program_compile(). */
LATHE_API lathe_device *lathe_program_device(const lathe_program *program);

/* LATHE_OK if source can be compiled for the device. Otherwise the error says where Lathe looked
 * for a compiler. */
LATHE_API lathe_status lathe_device_check_compiler(lathe_device *device);

/* A checksummed, versioned binary, with kernel names and signatures, that lathe_program_build()
 * loads without a compiler. The bytes are borrowed from the program. */
LATHE_API lathe_status lathe_program_export(const lathe_program *program, const void **data,
                                            size_t *size);

/* The driver's own bytes, borrowed from the program. `format` may be NULL. */
LATHE_API lathe_status lathe_program_binary(const lathe_program *program, const void **data,
                                            size_t *size, lathe_format *format);

/* Finds a kernel and loads it. A C++ kernel goes by its plain name unless it is overloaded, by its
 * entry in desc->instances, or by its symbol. It is borrowed from the program: no release. */
LATHE_API lathe_status lathe_program_kernel(lathe_program *program, const char *name,
                                            lathe_kernel **kernel);

/* The kernels in order of name. NULL past the end. */
LATHE_API size_t lathe_program_kernel_count(const lathe_program *program);
LATHE_API const char *lathe_program_kernel_name(const lathe_program *program, size_t index);

/* A CUDA __device__ or __constant__ variable, by its name ("ns::table") or its symbol, as a new
 * buffer that keeps the program alive. */
LATHE_API lathe_status lathe_program_global(lathe_program *program, const char *name,
                                            lathe_buffer **buffer);

/* What the driver does not say is 0. The strings are borrowed from the program. */
typedef struct lathe_kernel_info {
    size_t struct_size;
    const char *name;
    const char *symbol;                /* as the driver knows it */
    uint64_t shared_bytes;             /* static shared or local memory, a block */
    uint64_t max_dynamic_shared_bytes; /* what a launch may add to that */
    uint64_t private_bytes;            /* stack and spills, a thread */
    uint32_t registers;                /* a thread */
    uint32_t max_block_size;
    uint32_t best_block_size; /* for occupancy, without dynamic shared memory */
    int32_t arg_count;        /* -1 where unknown */
} lathe_kernel_info;

LATHE_API lathe_status lathe_kernel_get_info(const lathe_kernel *kernel, lathe_kernel_info *info);
LATHE_API lathe_program *lathe_kernel_program(const lathe_kernel *kernel);

/* The block size for best occupancy with that much dynamic shared memory, and how many such blocks
 * fill the device. `block_count` may be NULL. On OpenCL both are estimates. */
LATHE_API lathe_status lathe_kernel_occupancy(const lathe_kernel *kernel, size_t shared_bytes,
                                              uint32_t *block_size, uint32_t *block_count);

/* A CUDA texture: a buffer in one dimension, read with tex1Dfetch, or an image, read with tex2D or
 * tex3D. */
typedef struct lathe_texture_desc {
    size_t struct_size;
    lathe_buffer *buffer;
    size_t offset; /* the start must have the device's texture alignment, usually 512 bytes */
    size_t size;   /* in bytes; default: the rest of the buffer */
    lathe_texel texel;
    uint32_t channels;  /* 1 (the default), 2 or 4 */
    lathe_image *image; /* in place of all the above */
    uint64_t sampler;   /* LATHE_IMAGE_SAMPLER_*, for an image */
} lathe_texture_desc;
#define LATHE_TEXTURE_DESC(...) LATHE_DESC(lathe_texture_desc, __VA_ARGS__)

/* A texture object, for a kernel's cudaTextureObject_t parameter. It keeps its memory alive. */
LATHE_API lathe_status lathe_texture_create(const lathe_texture_desc *desc,
                                            lathe_texture **texture);
LATHE_API lathe_texture *lathe_texture_retain(lathe_texture *texture);
LATHE_API void lathe_texture_release(lathe_texture *texture);

/* Binds a PTX .texref for later launches, and keeps the buffer alive for them. No other thread may
 * launch the program's kernels meanwhile. CUDA leaves texture references undefined in graphs. */
LATHE_API lathe_status lathe_program_bind_texture(lathe_program *program, const char *name,
                                                  const lathe_texture_desc *desc);

#endif
