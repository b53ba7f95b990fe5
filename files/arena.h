/* Memory that is all freed at once. An arena starts as {0}. */
#pragma once

#include "error.h"

typedef struct arena {
    struct arena_block *last;
} arena;

/* These return NULL when memory runs out. Allocations are zeroed. */
void *arena_allocate(arena *owner, size_t count, size_t size);
char *arena_format(arena *owner, const char *format, ...) PRINTF_LIKE(2);

/* Makes room in an array for `more` items after its `count`. It may have moved then. */
void *arena_extend(arena *owner, void *items, size_t *capacity, size_t count, size_t more,
                   size_t size);

void arena_free(arena *owner);
