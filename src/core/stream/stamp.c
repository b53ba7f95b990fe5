/* The stamps of a resource. */
#include "core/stream/timeline.h"

#include <stdlib.h>

/* A recycled resource with more stamps than this sheds them when it can. */
enum { MOST_STAMPS_KEPT = 32 };

static stamp *find_in_heap(stamp *root, lathe_stream *stream) {
    stamp *it = root, *fresh = NULL;
    for (unsigned bits = stream->index; it->stream != stream; bits >>= 1) {
        _Atomic(stamp *) *branch = &it->branches[bits & 1];
        it = *branch;
        if (it)
            continue;
        if (!fresh && !(fresh = calloc(1, sizeof *fresh)))
            return NULL;
        fresh->stream = stream;
        if (atomic_compare_exchange_strong(branch, &it, fresh)) {
            stamp *first = root->next;
            do
                fresh->next = first;
            while (!atomic_compare_exchange_weak(&root->next, &first, fresh));
            return fresh;
        }
    }
    free(fresh);
    return it;
}

/* Streams stamp one resource at once, each under its own lock, so this takes none. */
stamp *resource_stamp(resource *self, lathe_stream *stream) {
    for (stamp *it = self->stamps; it < self->stamps + COUNT_OF(self->stamps); it++) {
        lathe_stream *holder = it->stream;
        if (!holder && atomic_compare_exchange_strong(&it->stream, &holder, stream))
            return it;
        if (holder == stream)
            return it;
    }
    return find_in_heap(&self->stamps[1], stream);
}

void resource_drop_stamps(resource *self) {
    stamp *root = &self->stamps[1];
    root->branches[0] = root->branches[1] = NULL;
    for (stamp *it = atomic_exchange(&root->next, NULL), *next; it; it = next) {
        next = it->next;
        free(it);
    }
}

static void raise_barrier(resource *self, stamp *on, uint64_t sequence) {
    if (!on->barrier) {
        on->next_barrier = self->barriers;
        self->barriers = on;
    }
    on->barrier = MAX(on->barrier, sequence);
}

static void clear_barriers(resource *self) {
    for (; self->barriers; self->barriers = self->barriers->next_barrier)
        self->barriers->barrier = 0;
}

void resource_set_barrier(resource *self, stamp *latest) {
    clear_barriers(self);
    raise_barrier(self, latest, latest->used);
}

void resource_bar_old_uses(resource *self) {
    clear_barriers(self);
    size_t count = 0;
    bool heap_is_busy = false;
    FOR_EACH_STAMP (stamp, it, self) {
        count++;
        if (stream_has_passed(it->stream, it->used))
            continue;
        raise_barrier(self, it, it->used);
        heap_is_busy |= count > COUNT_OF(self->stamps);
    }
    if (count > MOST_STAMPS_KEPT && !heap_is_busy)
        resource_drop_stamps(self);
}

const stamp *resource_busy_on(const resource *self, const lathe_stream *except) {
    FOR_EACH_STAMP (const stamp, it, self)
        if (it->stream != except && !stream_has_passed(it->stream, it->used))
            return it;
    return NULL;
}

lathe_status resource_inherit_order(resource *whole, const resource *part) {
    FOR_EACH_BARRIER (it, part) {
        if (stream_has_passed(it->stream, it->barrier))
            continue;
        stamp *inherited = resource_stamp(whole, it->stream);
        if (!inherited)
            return FAIL_NO_HOST_MEMORY();
        raise_barrier(whole, inherited, it->barrier);
    }
    return LATHE_OK;
}

/* The last use of the whole is a barrier, and comes after all the others. */
lathe_status resource_inherit_uses(resource *part, const resource *whole) {
    FOR_EACH_BARRIER (it, whole) {
        if (stream_has_passed(it->stream, it->used))
            continue;
        stamp *inherited = resource_stamp(part, it->stream);
        if (!inherited)
            return FAIL_NO_HOST_MEMORY();
        sequence_raise(&inherited->used, it->used);
    }
    return LATHE_OK;
}
