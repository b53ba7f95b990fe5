#include "arena.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct arena_block {
    struct arena_block *previous;
    max_align_t data[];
} arena_block;

void *arena_allocate(arena *owner, size_t count, size_t size) {
    if (count > (SIZE_MAX - sizeof(arena_block)) / size)
        return NULL;
    arena_block *block = calloc(1, sizeof *block + count * size);
    if (!block)
        return NULL;
    block->previous = owner->last;
    owner->last = block;
    return block->data;
}

char *arena_format(arena *owner, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *text = length < 0 ? NULL : arena_allocate(owner, (size_t)length + 1, 1);
    va_start(arguments, format);
    if (text)
        vsnprintf(text, (size_t)length + 1, format, arguments);
    va_end(arguments);
    return text;
}

void *arena_extend(arena *owner, void *items, size_t *capacity, size_t count, size_t more,
                   size_t size) {
    if (items && count + more <= *capacity)
        return items;
    void *larger = arena_allocate(owner, 2 * count + more, size);
    if (larger && items)
        memcpy(larger, items, count * size);
    if (larger)
        *capacity = 2 * count + more;
    return larger;
}

void arena_free(arena *owner) {
    while (owner->last) {
        arena_block *block = owner->last;
        owner->last = block->previous;
        free(block);
    }
}
