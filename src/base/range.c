#include "base/range.h"

#include "base/error.h"

#include <stdlib.h>
#include <string.h>

static _Thread_local named_range *current;

lathe_status range_push(const char *name, const char *caller) {
    const size_t length = strnlen(name, RANGE_MAX_NAME + 1);
    if (length == 0 || length > RANGE_MAX_NAME)
        return FAIL(LATHE_ERROR_INVALID, "%s: the name is %s; it must have 1 to %d bytes", caller,
                    length ? "too long" : "empty", RANGE_MAX_NAME);
    const size_t depth = current ? current->depth + 1 : 1;
    if (depth > RANGE_MAX_DEPTH)
        return FAIL(LATHE_ERROR_INVALID, "%s: ranges nest up to %d deep; is a pop missing?", caller,
                    RANGE_MAX_DEPTH);
    named_range *range = malloc(sizeof *range + length + 1);
    if (!range)
        return FAIL_NO_HOST_MEMORY();
    refcount_init(&range->references);
    range->outer = current;
    range->depth = depth;
    memcpy(range->name, name, length + 1);
    current = range;
    return LATHE_OK;
}

lathe_status range_pop(const char *caller) {
    named_range *left = current;
    if (!left)
        return FAIL(LATHE_ERROR_INVALID, "%s: this thread is in no range", caller);
    current = range_retain(left->outer);
    range_release(left);
    return LATHE_OK;
}

named_range *range_hold_current(void) {
    return range_retain(current);
}

named_range *range_retain(named_range *range) {
    if (range)
        refcount_retain(&range->references);
    return range;
}

void range_release(named_range *range) {
    while (range && refcount_release(&range->references)) {
        named_range *outer = range->outer;
        free(range);
        range = outer;
    }
}

size_t range_levels_apart(const named_range *range, const named_range *other) {
    size_t levels = 0;
    for (; range; range = range->outer, levels++) {
        while (other && other->depth > range->depth)
            other = other->outer;
        if (other == range)
            break;
    }
    return levels;
}
