/* A command is a backend operation with the resources that it uses. A stream runs it or, in a
 * capture, hands it to a graph, which keeps a copy. */
#pragma once

#include "backends/op.h"
#include "core/stream/resource.h"

typedef enum access {
    ACCESS_ANY,   /* reads, or a user's kernel, about which nothing is known */
    ACCESS_WRITE, /* refused while the memory is frozen */
    ACCESS_EARLY, /* read ahead of the stream's order, so refused unless it is frozen */
} access_kind;

typedef struct command_use {
    resource *resource;
    access_kind access;
} command_use;

/* Borrows all that it points to. */
typedef struct command {
    op op;
    const char *name; /* for messages and drawings */
    /* What made it, if not the core: a node is updated only by a command of the same owner. */
    const resource *owner;
    const command_use *uses;
    size_t use_count;
} command;

/* Refuses a resource of another device, and an access that its freezing does not allow. */
lathe_status command_check_uses(const command *work, const lathe_device *device);

/* Checks the device and the uses, then runs or records the command. */
lathe_status stream_submit(lathe_stream *stream, const command *work);
