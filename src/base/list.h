/* A doubly linked list whose links live inside its items. All zeros is an empty one. */
#pragma once

#include <stddef.h>

typedef struct list_link {
    struct list_link *previous, *next;
} list_link;

typedef struct list {
    list_link *first, *last;
    size_t count;
} list;

static inline void list_append(list *items, list_link *link) {
    *link = (list_link){.previous = items->last};
    *(items->last ? &items->last->next : &items->first) = link;
    items->last = link;
    items->count++;
}

static inline void list_remove(list *items, list_link *link) {
    *(link->previous ? &link->previous->next : &items->first) = link->next;
    *(link->next ? &link->next->previous : &items->last) = link->previous;
    items->count--;
}
