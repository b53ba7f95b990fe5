/* Turning a user's launch into a checked command: for streams, graph nodes and node updates. */
#pragma once

#include "core/stream/command.h"

#include <lathe/launch.h>

enum { LAUNCH_MAX_EXTRA_USES = 1024, LAUNCH_MAX_BINDINGS = 128 };

/* Large, but only what a launch needs is touched: put it on the stack, uninitialised. */
typedef struct launch_storage {
    command command;
    op_arg args[OP_MAX_ARGS];
    /* The program first, then buffers and textures. One may appear more than once. */
    command_use uses[1 + 2 * OP_MAX_ARGS + LAUNCH_MAX_BINDINGS + LAUNCH_MAX_EXTRA_USES];
} launch_storage;

/* Fills storage->command, which borrows from `args` and from the storage. It refuses NULLs, a bad
 * shape or argument, and any object that is not `device`'s. It allocates nothing. */
lathe_status launch_prepare(lathe_device *device, lathe_kernel *kernel, const lathe_shape *shape,
                            const lathe_arg *args, size_t arg_count, launch_storage *storage);
