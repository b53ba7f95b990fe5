#include "base/roster.h"

#include "base/util.h"

static roster_entry *entry_of(list_link *link) {
    return link ? CONTAINER_OF(link, roster_entry, link) : NULL;
}

void roster_init(roster *self) {
    *self = (roster){0};
    pthread_mutex_init(&self->lock, NULL);
}

void roster_destroy(roster *self) {
    pthread_mutex_destroy(&self->lock);
}

static void append(roster *self, roster_entry *entry) {
    list_append(&self->entries, &entry->link);
    entry->ticket = ++self->tickets;
}

static void drop(roster *self, roster_entry *entry) {
    list_remove(&self->entries, &entry->link);
    entry->ticket = 0;
    self->count--;
}

void roster_add(roster *self, roster_entry *entry) {
    pthread_mutex_lock(&self->lock);
    if (!entry->ticket) {
        append(self, entry);
        self->count++;
    }
    pthread_mutex_unlock(&self->lock);
}

void roster_remove(roster *self, roster_entry *entry) {
    pthread_mutex_lock(&self->lock);
    if (entry->ticket)
        drop(self, entry);
    pthread_mutex_unlock(&self->lock);
}

void roster_move_to_back(roster *self, roster_entry *entry) {
    pthread_mutex_lock(&self->lock);
    if (entry->ticket) {
        list_remove(&self->entries, &entry->link);
        append(self, entry);
    }
    pthread_mutex_unlock(&self->lock);
}

roster_entry *roster_take(roster *self) {
    pthread_mutex_lock(&self->lock);
    roster_entry *newest = entry_of(self->entries.last);
    if (newest)
        drop(self, newest);
    pthread_mutex_unlock(&self->lock);
    return newest;
}

static roster_entry *find_next(const roster *self, const roster_cursor *cursor) {
    if (!cursor->ticket)
        return entry_of(self->entries.first);
    if (cursor->next && cursor->next->ticket == cursor->next_ticket)
        return cursor->next;
    list_link *found = NULL;
    for (list_link *it = self->entries.last; it && entry_of(it)->ticket > cursor->ticket;
         it = it->previous)
        found = it;
    return entry_of(found);
}

roster_entry *roster_next(roster *self, roster_cursor *cursor) {
    if (!self->count)
        return NULL;
    pthread_mutex_lock(&self->lock);
    roster_entry *found = find_next(self, cursor);
    if (found) {
        roster_entry *next = entry_of(found->link.next);
        *cursor = (roster_cursor){found->ticket, next ? next->ticket : 0, next};
    }
    pthread_mutex_unlock(&self->lock);
    return found;
}
