/* The benchmark's own kernels. */
#pragma once

#include "random_matrix.h"

typedef struct helper {
    lathe_program *program; /* the owner releases it */
    lathe_kernel *kernel;
} helper;

int helper_build(lathe_device *device, const char *source, const char *const *defines,
                 const char *name, helper *built);

/* An ordinary kernel that copies a buffer, as the producer of a call's input. */
int build_copy(lathe_device *device, helper *built);
lathe_status launch_copy(lathe_kernel *kernel, lathe_stream *stream, lathe_buffer *to,
                         lathe_buffer *from);

/* How fast a kernel that does nothing else reads memory, far past the cache. */
int measure_memory(const device_context *context, random_runs *data, double seconds, double *gbps);
