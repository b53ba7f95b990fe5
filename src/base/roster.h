/* A set that threads can go through while others change it. Its entries live inside its items,
 * which must outlive it. Its lock is held only inside these calls. */
#pragma once

#include "base/list.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* All zeros is outside the roster. */
typedef struct roster_entry {
    list_link link;
    _Atomic uint64_t ticket; /* rises from the front of the roster to its back */
} roster_entry;

typedef struct roster {
    pthread_mutex_t lock;
    list entries;
    uint64_t tickets;
    atomic_size_t count;
} roster;

void roster_init(roster *self);
void roster_destroy(roster *self);

static inline bool roster_has(const roster_entry *entry) {
    return atomic_load_explicit(&entry->ticket, memory_order_relaxed);
}

/* Each does nothing where there is nothing to do. */
void roster_add(roster *self, roster_entry *entry);
void roster_remove(roster *self, roster_entry *entry);
void roster_move_to_back(roster *self, roster_entry *entry);

/* Removes the newest entry; NULL if there is none. */
roster_entry *roster_take(roster *self);

/* All zeros is the start. */
typedef struct roster_cursor {
    uint64_t ticket, next_ticket;
    roster_entry *next;
} roster_cursor;

/* NULL at the end. A walk meets every entry that stays in the roster meanwhile. */
roster_entry *roster_next(roster *self, roster_cursor *cursor);
