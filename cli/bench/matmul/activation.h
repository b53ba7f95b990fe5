/* The kernel that a peer needs for an activation that it cannot fuse. */
#pragma once

#include "stages.h"

/* A stage's activation and gate, from its sums into C. */
int build_activation(lathe_device *device, const stage *step, helper *built);
lathe_status launch_activation(lathe_kernel *kernel, lathe_stream *stream, const stage *step,
                               lathe_buffer *c, lathe_buffer *sums, bool dependent);
