/* PoCL runs inside the program, and aborts it where other drivers return an error. These functions
 * look for the known causes first. Those that take a device do nothing on other drivers. */
#pragma once

#include "backends/opencl/objects.h"
#include "base/text.h"

#include <limits.h>
#include <signal.h>

/* In work-items, along any axis. PoCL compiles a kernel apart for grids this wide. */
enum { POCL_WIDE_GRID = 65535 };

static inline bool is_pocl(const backend_device *device) {
    return starts_with(device->entry->info.platform, "Portable Computing Language");
}

static inline bool is_pocl_cpu(const backend_device *device) {
    return is_pocl(device) && device->entry->info.kind == LATHE_KIND_CPU;
}

/* needs.c */

/* Under a limit on the address space, whether a driver has room to start its threads. */
lathe_status pocl_check_start(void);
/* Whether a buffer of this size would leave room to compile a kernel at its first launch. */
lathe_status pocl_check_allocation(const backend_device *device, size_t size);
/* Call it before building a program from source. */
lathe_status pocl_check_compile(const backend_device *device);
/* The same for a binary. If no linker can run, its kernels are limited to the launches that PoCL
 * has compiled before, and `folder` is set to where it keeps them. */
lathe_status pocl_check_load(const backend_device *device, const text *binary, text *folder);
/* Call it before launching a kernel of such a program. */
lathe_status pocl_check_launch(const backend_device *device, const op_launch *launch);

/* cache.c */

/* Notes the folder that PoCL will choose as it starts. */
void pocl_cache_locate(void);
/* Removes the damaged files that a build might read, so that PoCL makes them again. */
lathe_status pocl_cache_mend(const text *binary);
/* False if the binary does not name its folder in the cache. */
bool pocl_cache_find_program(const text *binary, char folder[PATH_MAX]);
/* Whether the kernel with this folder has been compiled for the launch's shape. */
bool pocl_cache_has_launch(const char *folder, const op_launch *launch);
/* Whether the path is that of a compiled kernel in PoCL's cache. A signal handler may ask. */
bool pocl_is_kernel_file(const char *path);

/* sigfpe.c */

/* If PoCL has taken SIGFPE from `programs`, leaves it only the faults of kernels. */
void pocl_share_sigfpe(const struct sigaction *programs);
