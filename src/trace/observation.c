#include "trace/observation.h"

#include "base/util.h"
#include "core/memory/pool.h"
#include "core/stream/deputy.h"

#include <stdlib.h>

/* One in so many of an executable's launches runs as it would without a profile. */
enum { WHOLE_EVERY = 32 };

/* Before a timed graph, behind it, and behind the copy of its readings. */
enum { CLOCKED_MARKS = 3 };

/* Takes over the references to the probe and the labels. */
static observation *allocate(probe *source, const lathe_stream *stream, timed_kind kind,
                             label_list *labels) {
    const size_t count = labels && kind == TIMED_NODES ? labels->count : 1;
    const size_t marks = MAX(count + 1, CLOCKED_MARKS);
    observation *made =
        labels
            ? calloc(1, sizeof *made + marks * sizeof(backend_event *) + count * sizeof(time_span))
            : NULL;
    if (!made) {
        source->missed++;
        labels_release(labels);
        probe_release(source);
        return NULL;
    }
    made->source = source;
    made->stream = stream;
    made->span_count = count;
    made->work = (timed_work){.kind = kind,
                              .device = source->device->info,
                              .stream = stream->index,
                              .range = range_hold_current(),
                              .labels = labels,
                              .spans = (time_span *)(void *)(made->marks + marks)};
    return made;
}

void observation_mark(observation *self, lathe_stream *stream) {
    const int64_t began = host_nanoseconds();
    error_mute();
    if (!self->failed)
        self->failed =
            probe_mark(self->source, stream->handle, &self->marks[self->mark_count++]) != LATHE_OK;
    error_unmute();
    self->work.host_ns += host_nanoseconds() - began;
}

observation *observe_command(probe *source, lathe_stream *stream, const command *work) {
    return allocate(source, stream, TIMED_COMMAND, labels_of_command(work));
}

typedef struct launch_note {
    lowering_note note;
    label_list *labels;
} launch_note;

static void drop_note(lowering_note *self) {
    launch_note *note = CONTAINER_OF(self, launch_note, note);
    labels_release(note->labels);
    free(note);
}

static label_list *hold_labels(const lathe_executable *executable, lowering *lowered) {
    if (!lowered->note) {
        launch_note *note = malloc(sizeof *note);
        if (!note)
            return NULL;
        *note = (launch_note){{drop_note}, labels_of_launch(executable, lowered)};
        if (!note->labels) {
            free(note);
            return NULL;
        }
        lowered->note = &note->note;
    }
    return labels_retain(CONTAINER_OF(lowered->note, launch_note, note)->labels);
}

static size_t readings_size(const observation *self) {
    return (self->span_count + 1) * sizeof(int64_t);
}

/* Without the readings, events time the nodes. */
static void prepare_clock(observation *self, lathe_executable *executable, lowering *lowered) {
    const pool_request request = {.size = readings_size(self), .stream = self->stream};
    error_mute();
    if (lowering_prepare_timed(lowered, &executable->recorded, &executable->resource))
        pool_allocate(self->source->device->pinned_pool, request, &self->readings);
    error_unmute();
}

observation *observe_launch(probe *source, lathe_stream *stream, lathe_executable *executable,
                            lowering *lowered) {
    const bool whole = ++executable->observed_launches % WHOLE_EVERY == 0;
    observation *made = allocate(source, stream, whole ? TIMED_WHOLE : TIMED_NODES,
                                 hold_labels(executable, lowered));
    if (made && !whole)
        prepare_clock(made, executable, lowered);
    return made;
}

static lathe_status submit_node(lathe_stream *stream, const recording *recorded, size_t index,
                                const batch_sizes *sizes) {
    node_ops work;
    TRY(recording_encode(recorded, index, &recorded->nodes[index], sizes, &work));
    for (size_t i = 0; i < work.count; i++)
        TRY(stream->device->backend->submit(stream->handle, &work.ops[i]));
    return LATHE_OK;
}

/* The nodes' order already honours every dependency. */
static lathe_status replay(observation *self, lathe_stream *stream, const recording *recorded,
                           const batch_sizes *sizes) {
    for (size_t i = 0; i < recorded->count; i++) {
        const lathe_status status = submit_node(stream, recorded, i, sizes);
        if (status != LATHE_OK)
            return FAIL(status, "node %zu failed, and only those before it will run: %s", i,
                        lathe_last_error());
        observation_mark(self, stream);
    }
    return LATHE_OK;
}

/* The graph's next launch overwrites its times, so each launch's are copied out. */
static lathe_status fetch_readings(const observation *self, lathe_stream *stream,
                                   const allocation *times) {
    const op copy = {.kind = OP_COPY,
                     .copy = {.to_host = self->readings->host,
                              .from.handle = times->handle,
                              .size = readings_size(self)}};
    TRY(resource_stamp_latest(&self->readings->resource, stream));
    return stream->device->backend->submit(stream->handle, &copy);
}

lathe_status observation_launch(observation *self, lathe_stream *stream,
                                const lathe_executable *executable, const lowering *lowered) {
    observation_mark(self, stream);
    if (self->work.kind == TIMED_NODES && !self->readings)
        return replay(self, stream, &executable->recorded, &lowered->sizes);
    TRY(lowering_launch(self->readings ? lowered->timed : lowered, stream));
    observation_mark(self, stream);
    if (self->readings) {
        error_mute();
        self->failed |= fetch_readings(self, stream, lowered->timed->times) != LATHE_OK;
        error_unmute();
        observation_mark(self, stream);
    }
    return LATHE_OK;
}

static lathe_status read_marks(observation *self, double time) {
    double end;
    for (size_t i = 0; i < self->span_count; i++, time = end) {
        TRY(probe_read(self->source, self->marks[i + 1], &end));
        self->work.spans[i] = (time_span){(int64_t)time, (int64_t)MAX(time, end)};
    }
    return LATHE_OK;
}

/* A node lasts from the end of those that it waits for to its own. The device's clock is set by
 * the mark behind the graph, since the one before may pass long before the graph arrives. */
static lathe_status read_clock(observation *self) {
    const int64_t *readings = self->readings->host;
    const label *parts = self->work.labels->parts;
    int64_t latest = readings[0];
    for (size_t i = 0; i < self->span_count; i++)
        if (*parts[i].name)
            latest = MAX(latest, readings[i + 1]);
    double ended;
    TRY(probe_read(self->source, self->marks[1], &ended));
    const int64_t offset = (int64_t)ended - latest;
    time_span *spans = self->work.spans;
    for (size_t i = 0; i < self->span_count; i++) {
        int64_t start = readings[0] + offset;
        for (size_t edge = 0; edge < parts[i].after_count; edge++)
            start = MAX(start, spans[parts[i].after[edge]].end);
        spans[i] =
            (time_span){start, *parts[i].name ? MAX(start, readings[i + 1] + offset) : start};
    }
    return LATHE_OK;
}

lathe_status observation_read(observation *self) {
    if (self->failed)
        return LATHE_ERROR_DRIVER;
    backend_event *last = self->marks[self->mark_count - 1];
    double start, end;
    TRY(self->source->device->backend->event_query(last));
    TRY(probe_read(self->source, self->marks[0], &start));
    probe_advance(self->source, &self->marks[0], start);
    end = start;
    if (self->work.kind != TIMED_COMMAND && self->mark_count > 1)
        TRY(probe_read(self->source, last, &end));
    self->work.gross_ns = (int64_t)(end - start);
    return self->readings ? read_clock(self) : read_marks(self, start);
}

void observation_free(observation *self) {
    for (size_t i = 0; i < self->mark_count; i++)
        probe_drop_mark(self->source, self->marks[i]);
    if (self->readings)
        resource_release(&self->readings->resource);
    range_release(self->work.range);
    labels_release(self->work.labels);
    probe_release(self->source);
    free(self);
}
