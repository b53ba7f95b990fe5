/* If one device reaches both buffers, it makes the copy. Otherwise a reader on the source's device
 * and a writer on the destination's pass chunks through two stages of pinned memory:
 *
 *   reader   0 to A   1 to B     2 to A     3 to B
 *   writer            A to 0     B to 1     A to 2     B to 3
 *
 * Each is the caller's stream or its deputy. All is enqueued at once, under all their locks. */
#include "core/memory/crossing.h"

#include "core/device/peer.h"
#include "core/memory/chunks.h"
#include "core/memory/pool.h"
#include "core/stream/deputy.h"
#include "core/stream/timeline.h"

/* A piece of memory that the copy uses. */
typedef struct party {
    allocation *memory;
    lathe_stream *keeper; /* the stream on its device, which takes the stamp */
    bool barred;
} party;

enum { TO, FROM, STAGE_A, STAGE_B, MOST_PARTIES };

typedef struct crossing {
    const command *work;
    chunks chunks;
    lathe_stream *stream, *reader, *writer; /* the last two are the same without stages */
    party parties[MOST_PARTIES];
    size_t party_count;
} crossing;

static allocation *memory_of(const command_use *use) {
    return CONTAINER_OF(use->resource, allocation, resource);
}

static bool is_on_host(const command_use *uses) {
    return memory_of(&uses[TO])->host && memory_of(&uses[FROM])->host;
}

lathe_status crossing_reach(lathe_device *device, command_use uses[2], const char *caller) {
    for (command_use *use = uses; use <= &uses[FROM]; use++) {
        if (use->resource->device == device)
            continue;
        bool direct;
        TRY(device_check(use->resource->device, caller));
        TRY(device_reach(device, memory_of(use), &direct));
        if (direct && !is_on_host(uses))
            use->access = use->access == ACCESS_WRITE ? ACCESS_REMOTE_WRITE : ACCESS_REMOTE;
    }
    return LATHE_OK;
}

/* The writer's if the reader can use it, unless the reader is the one that pinning speeds up. */
static lathe_stream *keeper_of_stages(const crossing *self) {
    const lathe_device *reading = self->reader->device, *writing = self->writer->device;
    const bool reader_gains = writing->info->kind == LATHE_KIND_CPU;
    return !device_reaches_pinned(reading, writing) ||
                   (reader_gains && device_reaches_pinned(writing, reading))
               ? self->reader
               : self->writer;
}

static lathe_status add_stages(crossing *self) {
    self->reader = self->parties[FROM].keeper;
    self->writer = self->parties[TO].keeper;
    lathe_stream *keeper = keeper_of_stages(self);
    const pool_request request = {self->chunks.largest_bytes, keeper, .flexible = true};
    while (self->party_count < MIN(STAGE_A + self->chunks.count, MOST_PARTIES)) {
        party *stage = &self->parties[self->party_count];
        *stage = (party){.keeper = keeper};
        TRY(pool_allocate(keeper->device->pinned_pool, request, &stage->memory));
        self->party_count++;
    }
    return LATHE_OK;
}

static lathe_status choose_route(crossing *self) {
    lathe_stream *const runners[] = {self->stream, self->parties[TO].keeper,
                                     self->parties[FROM].keeper};
    for (size_t i = 0; i < COUNT_OF(runners); i++) {
        bool direct;
        TRY(device_reach(runners[i]->device, self->parties[TO].memory, &direct));
        if (direct)
            TRY(device_reach(runners[i]->device, self->parties[FROM].memory, &direct));
        if (direct || is_on_host(self->work->uses)) {
            self->reader = self->writer = runners[i];
            return LATHE_OK;
        }
    }
    return add_stages(self);
}

/* All that needs other locks than the copy's own. */
static lathe_status prepare(crossing *self) {
    for (; self->party_count < STAGE_A; self->party_count++) {
        party *it = &self->parties[self->party_count];
        it->memory = memory_of(&self->work->uses[self->party_count]);
        TRY(stream_deputy(self->stream, it->memory->resource.device, &it->keeper));
    }
    TRY(choose_route(self));
    for (party *it = self->parties; it < self->parties + self->party_count; it++) {
        it->barred = resource_is_barred(&it->memory->resource);
        if (it->barred)
            TRY(timeline_order(it->keeper, &it->memory->resource, self->work->name));
    }
    return LATHE_OK;
}

/* The functions from here to enqueue() need the locks. */

/* Where a driver cannot use what another pinned, the host moves that side. */
static lathe_status run(const crossing *self, lathe_stream *runner, op_strided part) {
    command work = {.name = self->work->name};
    TRY(strided_as_op(&part, &work.op));
    return stream_submit_locked(runner, &work);
}

static lathe_status run_staged(const crossing *self) {
    const chunks *all = &self->chunks;
    for (size_t i = 0; i < all->count; i++) {
        void *stage = self->parties[STAGE_A + i % 2].memory->host;
        TRY(run(self, self->reader, chunk_into_stage(all, i, stage)));
        /* The next chunk takes the stage of the one before this. */
        if (i > 0 && i + 1 < all->count)
            TRY(stream_follow(self->reader, self->writer));
        TRY(stream_follow(self->writer, self->reader));
        TRY(run(self, self->writer, chunk_out_of_stage(all, i, stage)));
    }
    return LATHE_OK;
}

/* The writer runs behind the reader, and the reader behind the caller's stream. */
static lathe_status enter(const crossing *self) {
    TRY(stream_follow(self->reader, self->stream));
    const lathe_stream *followed = self->stream;
    for (size_t i = 0; i < self->party_count; i++) {
        const party *it = &self->parties[i];
        const bool ordered = it->keeper == self->stream || it->keeper == followed ||
                             (i == TO && it->keeper == self->writer);
        if (it->barred && !ordered) {
            TRY(stream_follow(self->reader, it->keeper));
            followed = it->keeper;
        }
    }
    return LATHE_OK;
}

static lathe_status leave(const crossing *self) {
    TRY(stream_follow(self->stream, self->writer));
    const lathe_stream *follower = self->stream;
    for (size_t i = 0; i < self->party_count; i++) {
        const party *it = &self->parties[i];
        const bool ordered = it->keeper == self->stream || it->keeper == follower ||
                             (i == FROM && it->keeper == self->reader);
        if (!ordered) {
            TRY(stream_follow(it->keeper, self->writer));
            follower = it->keeper;
        }
        TRY(resource_stamp_latest(&it->memory->resource, it->keeper));
    }
    return LATHE_OK;
}

static lathe_status enqueue(const crossing *self) {
    TRY(enter(self));
    TRY(self->party_count > STAGE_A ? run_staged(self)
                                    : run(self, self->writer, self->chunks.whole));
    return leave(self);
}

/* A part that was enqueued before a failure has no stamps, so it has to end here. */
static lathe_status cross(crossing *self) {
    TRY(prepare(self));
    lathe_stream *streams[] = {self->stream, self->parties[TO].keeper, self->parties[FROM].keeper};
    streams_lock(streams, COUNT_OF(streams));
    lathe_status status = stream_check_not_capturing_locked(self->stream, self->work->name);
    const bool began = status == LATHE_OK;
    if (began)
        status = enqueue(self);
    streams_unlock(streams, COUNT_OF(streams));
    error_mute();
    for (size_t i = 0; began && status != LATHE_OK && i < COUNT_OF(streams); i++)
        timeline_wait(streams[i], self->work->name);
    error_unmute();
    return status;
}

lathe_status crossing_submit(lathe_stream *stream, const command *work) {
    bool captured;
    TRY(stream_submit_if_capturing(stream, work, &captured));
    if (captured)
        return LATHE_OK;
    const command_use written = {work->uses[TO].resource, ACCESS_REMOTE_WRITE};
    TRY(command_check_uses(&(command){.name = work->name, .uses = &written, .use_count = 1},
                           stream->device));
    crossing self = {.work = work, .chunks = chunks_of(&work->op), .stream = stream};
    const lathe_status status = cross(&self);
    for (size_t i = STAGE_A; i < self.party_count; i++)
        resource_release(&self.parties[i].memory->resource);
    return status;
}
