/* A set of addresses, whose own memory is not watched. The caller locks. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct pointer_set {
    void **slots;
    size_t capacity, count;
} pointer_set;

void pointer_set_add(pointer_set *set, void *pointer);
bool pointer_set_has(const pointer_set *set, const void *pointer);

/* False if it was not there. */
bool pointer_set_remove(pointer_set *set, const void *pointer);
