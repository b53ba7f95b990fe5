/* Another's library, opened at run time to be timed beside Lathe. */
#pragma once

#include "support/cli.h"

enum { MAX_PEERS = 2 }; /* on one device */

/* The first member of the library's own struct. */
typedef struct peer_library {
    const char *name;
    char version[32]; /* empty if it does not say */
    char failure[96]; /* of its latest call, if that failed: a native command cannot tell Lathe */
    void (*close)(struct peer_library *self, lathe_stream *stream);
} peer_library;

typedef struct peer_kind {
    const char *name;
    lathe_dtype only; /* the one type that it is timed in; 0 for any */
    /* A library that comes back is to be closed, on failure too. One that a run can do without may
     * explain its absence, and give none. */
    int (*open)(const device_context *context, peer_library **opened);
} peer_kind;

static inline bool peer_takes(const peer_kind *kind, lathe_dtype dtype) {
    return !kind->only || kind->only == dtype;
}

/* Stores a function's address in `field`. */
int peer_bind(const peer_library *library, void *handle, const char *symbol, void *field);

/* Why the latest call failed, in the library's words or else in Lathe's. Takes NULL. */
const char *peer_failure(const peer_library *library);
