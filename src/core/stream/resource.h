/* Anything that a command can use: an allocation, a program, an executable, a vendor library's
 * state. Each use stamps it with its stream's sequence number, and after the last release it is
 * destroyed only when those streams have passed their stamps. */
#pragma once

#include "base/refcount.h"

#include <lathe/status.h>

typedef struct resource resource;

/* A resource's dealings with one stream. Stamps are claimed in order and never given up. */
typedef struct stamp {
    _Atomic(lathe_stream *) stream;
    _Atomic uint64_t used;  /* its last use there */
    _Atomic uint64_t ready; /* a use on any other stream must come after this */
    _Atomic(struct stamp *) next;
} stamp;

struct resource {
    refcount references;
    lathe_device *device; /* kept alive until `destroy` has returned */
    void (*destroy)(resource *self);
    atomic_bool frozen;
    /* `destroy` runs at the last release, and itself honours the stamps. For pools. */
    bool recycled;
    atomic_uint captures; /* uses by captures that have not ended, which forbid freezing */
    stamp stamps[2];      /* a chain, which goes on in the heap */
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

/* For a resource that is stamped as a whole for its parts, as an executable is. Call the first on
 * taking a part, so that the whole runs only after the part's creation, and the second before
 * dropping one early, so that it outlives the whole's uses so far. Only host memory can fail them,
 * and a failure changes nothing that matters. */
lathe_status resource_inherit_order(resource *whole, const resource *part);
lathe_status resource_inherit_uses(resource *part, const resource *whole);

/* Goes through the stamps in use. */
/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are a type and a declarator */
#define FOR_EACH_STAMP(type, it, resource)                                                         \
    for (type *it = (resource)->stamps; it && it->stream; it = it->next)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Finds or claims the stamp for a stream. NULL if the host is out of memory. */
stamp *resource_stamp(resource *self, lathe_stream *stream);

/* A use that is not known to have ended, on a stream other than `except`; NULL if none. */
const stamp *resource_busy_on(const resource *self, const lathe_stream *except);

/* Frees the stamps that are in the heap. */
void resource_drop_stamps(resource *self);
