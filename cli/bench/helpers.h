/* The kernels of helpers.cl. */
#pragma once

#include "workload.h"

typedef struct helper {
    lathe_program *program; /* the owner releases it */
    lathe_kernel *kernel;
} helper;

/* An ordinary kernel that copies a buffer, as the producer of A. */
int build_copy(lathe_device *device, helper *built);
lathe_status launch_copy(lathe_kernel *kernel, lathe_stream *stream, lathe_buffer *to,
                         lathe_buffer *from);

/* A stage's activation and gate, from its sums into C. */
int build_activation(lathe_device *device, const stage *step, helper *built);
lathe_status launch_activation(lathe_kernel *kernel, lathe_stream *stream, const stage *step,
                               lathe_buffer *c, lathe_buffer *sums, bool dependent);

/* How fast a kernel that does nothing else reads memory, far past the cache. */
int measure_memory(const device_context *context, random_runs *data, double seconds, double *gbps);
