/* The stamps of a resource. */
#include "core/stream/timeline.h"

#include <stdlib.h>

/* Streams stamp one resource at once, each under its own lock, so the chain takes none. */
stamp *resource_stamp(resource *self, lathe_stream *stream) {
    for (stamp *it = self->stamps;; it = it->next) {
        lathe_stream *holder = it->stream;
        if (!holder && atomic_compare_exchange_strong(&it->stream, &holder, stream))
            return it;
        if (holder == stream)
            return it;
        if (!it->next) {
            stamp *more = calloc(1, sizeof *more), *none = NULL;
            if (!more)
                return NULL;
            if (!atomic_compare_exchange_strong(&it->next, &none, more))
                free(more);
        }
    }
}

void resource_drop_stamps(resource *self) {
    for (stamp *it = atomic_exchange(&self->stamps[1].next, NULL), *next; it; it = next) {
        next = it->next;
        free(it);
    }
}

const stamp *resource_busy_on(const resource *self, const lathe_stream *except) {
    FOR_EACH_STAMP (const stamp, it, self)
        if (it->stream != except && !stream_has_passed(it->stream, it->used))
            return it;
    return NULL;
}

lathe_status resource_inherit_order(resource *whole, const resource *part) {
    FOR_EACH_STAMP (const stamp, it, part) {
        if (stream_has_passed(it->stream, it->ready))
            continue;
        stamp *inherited = resource_stamp(whole, it->stream);
        if (!inherited)
            return FAIL_NO_HOST_MEMORY();
        sequence_raise(&inherited->ready, it->ready);
    }
    return LATHE_OK;
}

lathe_status resource_inherit_uses(resource *part, const resource *whole) {
    FOR_EACH_STAMP (const stamp, it, whole) {
        if (stream_has_passed(it->stream, it->used))
            continue;
        stamp *inherited = resource_stamp(part, it->stream);
        if (!inherited)
            return FAIL_NO_HOST_MEMORY();
        sequence_raise(&inherited->used, it->used);
    }
    return LATHE_OK;
}
