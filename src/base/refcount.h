#pragma once

#include <stdatomic.h>
#include <stdbool.h>

typedef atomic_size_t refcount;

static inline void refcount_init(refcount *count) {
    atomic_init(count, 1);
}

static inline void refcount_retain(refcount *count) {
    atomic_fetch_add_explicit(count, 1, memory_order_relaxed);
}

/* True for the last reference. */
static inline bool refcount_release(refcount *count) {
    return atomic_fetch_sub_explicit(count, 1, memory_order_acq_rel) == 1;
}
