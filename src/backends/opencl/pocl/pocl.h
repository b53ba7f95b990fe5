/* PoCL runs inside the program, and aborts it where other drivers return an error. These functions
 * look for the known causes first. Those that take a device do nothing on other drivers. */
#pragma once

#include "backends/opencl/objects.h"
#include "base/text.h"

#include <signal.h>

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
/* Call it before building a program from `binary`, or from source if that is NULL. */
lathe_status pocl_check_build(const backend_device *device, const text *binary);

/* cache.c */

/* Notes the folder that PoCL will choose as it starts. */
void pocl_cache_locate(void);
/* Removes the damaged files that a build might read, so that PoCL makes them again. */
lathe_status pocl_cache_mend(const text *binary);
/* Whether the path is that of a compiled kernel in PoCL's cache. A signal handler may ask. */
bool pocl_is_kernel_file(const char *path);

/* sigfpe.c */

/* If PoCL has taken SIGFPE from `programs`, leaves it only the faults of kernels. */
void pocl_share_sigfpe(const struct sigaction *programs);
