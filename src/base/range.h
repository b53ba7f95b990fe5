/* The named ranges that a thread is inside. Each push makes a new one, so a pointer tells one pass
 * through some code from the next. */
#pragma once

#include "base/refcount.h"

#include <lathe/status.h>

enum { RANGE_MAX_DEPTH = 64, RANGE_MAX_NAME = 255 };

typedef struct named_range {
    refcount references;
    struct named_range *outer; /* which it keeps */
    size_t depth;              /* from 1 */
    char name[];
} named_range;

/* These check the limits, and change the calling thread's innermost range. */
lathe_status range_push(const char *name, const char *caller);
lathe_status range_pop(const char *caller);

/* The thread's innermost, with a reference; NULL outside any. */
named_range *range_hold_current(void);

/* All of these take NULL. */
named_range *range_retain(named_range *range);
void range_release(named_range *range);

/* How many of its levels, from the innermost out, `range` does not share with `other`. */
size_t range_levels_apart(const named_range *range, const named_range *other);
