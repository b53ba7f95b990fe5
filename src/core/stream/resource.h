/* Anything that a command can use: an allocation, a program, an executable, a vendor library's
 * state. Each use stamps it with its stream's sequence number, and after the last release it is
 * destroyed only when those streams have passed their stamps. */
#pragma once

#include "base/refcount.h"

#include <lathe/status.h>

typedef struct resource resource;

/* A resource's dealings with one stream. Stamps are claimed in order, and kept for its life. */
typedef struct stamp {
    _Atomic(lathe_stream *) stream;
    _Atomic uint64_t used; /* its last use there */
    uint64_t barrier;      /* if not 0, a use on any other stream must come after this */
    struct stamp *next_barrier;
    _Atomic(struct stamp *) next;
    _Atomic(struct stamp *)
        branches[2]; /* those in the heap, as a trie of their streams' indices */
} stamp;

struct resource {
    refcount references;
    lathe_device *device; /* kept alive until `destroy` has returned */
    void (*destroy)(resource *self);
    atomic_bool frozen;
    /* `destroy` runs at the last release, and itself honours the stamps. For pools. */
    bool recycled;
    atomic_uint captures;          /* uses by captures that have not ended, which forbid freezing */
    _Atomic(const char *) revoked; /* why it may be used no more; set it, then move the epoch */
    /* The stamps that have a barrier. They change only before a buffer is handed out, when it is
     * frozen behind a stream, or under an executable's lock. */
    stamp *barriers;
    stamp stamps[2]; /* a chain, which goes on in the heap */
    /* After the last release: the number that it waits for, and its place in a heap or a list. */
    uint64_t awaited;
    resource *later[2];
};

/* Starts with one reference. */
void resource_init(resource *self, lathe_device *device, void (*destroy)(resource *));

static inline void resource_retain(resource *self) {
    refcount_retain(&self->references);
}

/* Never waits and never fails. Takes NULL. It may destroy other released resources of the device,
 * so a `destroy` must take no lock that is held around a release. */
void resource_release(resource *self);

/* Gives a recycled resource a new life, whose first use on any stream comes after the old ones. */
void resource_revive(resource *self);

static inline bool resource_is_frozen(const resource *self) {
    return atomic_load_explicit(&self->frozen, memory_order_acquire);
}

/* Makes the latest use on a stream the one barrier. That use must be behind all the earlier ones.
 */
void resource_set_barrier(resource *self, stamp *latest);

/* Makes a barrier of each use that has not ended, and of no other. */
void resource_bar_old_uses(resource *self);

/* For a resource that is stamped as a whole for its parts, as an executable is. Call the first on
 * taking a part, so that the whole runs only after the part's creation, and the second before
 * dropping one early, so that it outlives the whole's uses so far. Only host memory can fail them,
 * and a failure changes nothing that matters. */
lathe_status resource_inherit_order(resource *whole, const resource *part);
lathe_status resource_inherit_uses(resource *part, const resource *whole);

/* Go through the stamps in use, and through those that have a barrier. */
/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are a type and a declarator */
#define FOR_EACH_STAMP(type, it, resource)                                                         \
    for (type *it = (resource)->stamps; it && it->stream; it = it->next)
#define FOR_EACH_BARRIER(it, resource)                                                             \
    for (const stamp *it = (resource)->barriers; it; it = it->next_barrier)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Finds or claims the stamp for a stream. NULL if the host is out of memory. */
stamp *resource_stamp(resource *self, lathe_stream *stream);

/* A use that is not known to have ended, on a stream other than `except`; NULL if none. */
const stamp *resource_busy_on(const resource *self, const lathe_stream *except);

/* Frees the stamps that are in the heap. */
void resource_drop_stamps(resource *self);
