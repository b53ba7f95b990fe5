/* Drivers do not survive fork(), and nor do locks that another thread held. */
#pragma once

#include "base/error.h"

#include <stdatomic.h>

extern atomic_bool fork_guard_tripped;

/* Call before loading a driver. A child forked earlier may use the library freely. */
lathe_status fork_guard_arm(void);

/* In a child, a release does nothing. */
static inline bool is_forked_child(void) {
    return atomic_load_explicit(&fork_guard_tripped, memory_order_relaxed);
}

static inline lathe_status fork_check(const char *caller) {
    if (!is_forked_child())
        return LATHE_OK;
    return FAIL(LATHE_ERROR_FORKED,
                "%s: this process was forked after a driver was loaded, and drivers do not survive "
                "fork(); fork before using Lathe, or exec in the child",
                caller);
}
