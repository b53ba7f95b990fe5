/* A command is work with the resources that it uses: one backend operation, or a plan's short list
 * of them with their scratch. A stream runs it or, in a capture, hands it to a graph, which keeps a
 * copy as one node. */
#pragma once

#include "core/stream/encoding.h"
#include "core/stream/resource.h"

typedef enum access {
    ACCESS_ANY,           /* reads, or a user's kernel, about which nothing is known */
    ACCESS_WRITE,         /* refused while the memory is frozen */
    ACCESS_EARLY,         /* read ahead of the stream's order, so refused unless it is frozen */
    ACCESS_MAY_BE_EARLY,  /* a plan's weights: early if its encoding says so */
    ACCESS_UNTIL_REVOKED, /* a communicator */
    /* A copy's direct use of another device's memory, which only a deputy may stamp. */
    ACCESS_REMOTE,
    ACCESS_REMOTE_WRITE,
} access_kind;

typedef struct command_use {
    resource *resource;
    access_kind access;
} command_use;

static inline bool is_remote(const command_use *use) {
    return use->access >= ACCESS_REMOTE;
}

/* Borrows all that it points to. */
typedef struct command {
    union {
        op op;           /* without an owner */
        encoder encoder; /* with one */
    };
    const char *name; /* for messages and drawings */
    /* The plan that made it, or NULL: a node is updated only by a command of the same owner. */
    const resource *owner;
    const command_use *uses;
    size_t use_count;
} command;

/* Refuses a resource of another device, and an access that its freezing does not allow. */
lathe_status command_check_uses(const command *work, const lathe_device *device);

/* Checks the device and the uses, then runs or records the command. */
lathe_status stream_submit(lathe_stream *stream, const command *work);
