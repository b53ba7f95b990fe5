#include "reliability/fake/pointer_set.h"

#include "reliability/fake/heap.h"

#include <stdint.h>

static size_t home(const pointer_set *set, const void *pointer) {
    return ((uintptr_t)pointer * 0x9e3779b97f4a7c15U >> 32) & (set->capacity - 1);
}

/* Where the pointer is, or would go. */
static size_t find(const pointer_set *set, const void *pointer) {
    size_t at = home(set, pointer);
    while (set->slots[at] && set->slots[at] != pointer)
        at = (at + 1) & (set->capacity - 1);
    return at;
}

void pointer_set_add(pointer_set *set, void *pointer) {
    if (2 * set->count >= set->capacity) {
        const pointer_set old = *set;
        set->capacity = old.capacity ? 2 * old.capacity : 256;
        set->slots = unwatched_allocate(set->capacity * sizeof *set->slots);
        for (size_t i = 0; i < old.capacity; i++)
            if (old.slots[i])
                set->slots[find(set, old.slots[i])] = old.slots[i];
        unwatched_free(old.slots);
    }
    void **slot = &set->slots[find(set, pointer)];
    set->count += !*slot;
    *slot = pointer;
}

bool pointer_set_has(const pointer_set *set, const void *pointer) {
    return set->count && set->slots[find(set, pointer)];
}

bool pointer_set_remove(pointer_set *set, const void *pointer) {
    if (!pointer_set_has(set, pointer))
        return false;
    const size_t mask = set->capacity - 1;
    size_t at = find(set, pointer);
    set->slots[at] = NULL;
    set->count--;
    /* Those behind it in the run may now belong further forward. */
    for (at = (at + 1) & mask; set->slots[at]; at = (at + 1) & mask) {
        void *moved = set->slots[at];
        set->slots[at] = NULL;
        set->slots[find(set, moved)] = moved;
    }
    return true;
}
