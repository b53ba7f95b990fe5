/* Errors, the version, and the conventions of the whole API.
 *
 * - A call that can fail returns a lathe_status, and lathe_last_error() explains it. The library
 *   never prints, aborts or exits.
 * - Outputs come last. A handle output is set to NULL on failure.
 * - Options go in a struct that starts with struct_size; the LATHE_*_DESC macros fill that in. A
 *   NULL struct or a zero field means the default. For a struct that the library fills, set
 *   struct_size first: `lathe_device_info info = {.struct_size = sizeof info};`.
 * - Objects are reference-counted and keep what they use alive, so any release order is right, also
 *   while the device is still working. Release takes NULL.
 * - Any thread may call, and any object may be shared between threads unless its header says
 *   otherwise. The calling thread's CUDA context is left as it was found.
 * - In a child after fork(), calls that need a device fail with LATHE_ERROR_FORKED. */
#ifndef LATHE_STATUS_H
#define LATHE_STATUS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define LATHE_VERSION_MAJOR 1
#define LATHE_VERSION_MINOR 1
#define LATHE_VERSION_PATCH 0

/* LATHE_DESC gives a pointer to a temporary options struct. In C++ it lives to the end of the full
 * expression, and the fields must be named in their declared order. */
#ifdef __cplusplus
#define LATHE_API extern "C" __attribute__((visibility("default")))
extern "C++" {
template <class T> inline const T *lathe_temporary(const T &value) {
    return &value;
}
}
#define LATHE_DESC(type, ...) lathe_temporary(type{.struct_size = sizeof(type), __VA_ARGS__})
#else
#define LATHE_API __attribute__((visibility("default")))
#define LATHE_DESC(type, ...) (&(const type){.struct_size = sizeof(type), __VA_ARGS__})
#endif

typedef enum lathe_status {
    LATHE_OK = 0,
    LATHE_ERROR_INVALID = 1,       /* an argument breaks a rule */
    LATHE_ERROR_UNSUPPORTED = 2,   /* valid, but not on this device, driver or installation */
    LATHE_ERROR_NOT_FOUND = 3,     /* no such device, kernel, global or file */
    LATHE_ERROR_OUT_OF_MEMORY = 4, /* on the device or the host; the device stays usable */
    LATHE_ERROR_NOT_READY = 5,     /* a query's answer while work is still running */
    LATHE_ERROR_BUILD_FAILED = 6,  /* the compiler or the loader rejected a program */
    LATHE_ERROR_DEVICE_LOST = 7,   /* a kernel faulted; only releasing still works */
    LATHE_ERROR_IO = 8,            /* a file could not be read or written */
    LATHE_ERROR_DRIVER = 9,        /* any other failure of a driver or vendor library */
    LATHE_ERROR_FORKED = 10,       /* drivers do not survive fork() */
    LATHE_ERROR_RANK_LOST = 11,    /* another rank died, or did not answer within the timeout */
} lathe_status;

/* The message of this thread's last failed call, or "". Valid until the thread's next call. */
LATHE_API const char *lathe_last_error(void);

/* Replaces that message, so that a library built on Lathe can report its failures in the same way.
 * The text is copied, and cut at 4,095 bytes. */
LATHE_API void lathe_set_last_error(const char *message);

/* "out of memory", "device lost" and so on. */
LATHE_API const char *lathe_status_name(lathe_status status);

/* The loaded library's version, as "MAJOR.MINOR.PATCH". */
LATHE_API const char *lathe_version(void);

typedef struct lathe_device lathe_device;
typedef struct lathe_stream lathe_stream;
typedef struct lathe_event lathe_event;
typedef struct lathe_buffer lathe_buffer;
typedef struct lathe_pool lathe_pool;
typedef struct lathe_program lathe_program;
typedef struct lathe_kernel lathe_kernel;
typedef struct lathe_texture lathe_texture;
typedef struct lathe_image lathe_image;
typedef struct lathe_tensor_map lathe_tensor_map;
typedef struct lathe_graph lathe_graph;
typedef struct lathe_executable lathe_executable;
typedef struct lathe_matmul lathe_matmul;
typedef struct lathe_weights lathe_weights;

#endif
