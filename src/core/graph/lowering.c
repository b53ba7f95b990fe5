#include "core/graph/lowering.h"

#include "base/util.h"
#include "core/memory/reclaim.h"
#include "core/stream/observer.h"
#include "core/stream/stream.h"

#include <stdlib.h>

static lathe_status enqueue_nothing(void *native_stream, const void *state) {
    (void)native_stream, (void)state;
    return LATHE_OK;
}

/* Stands for a node that is left out, so that those around it keep their order. */
static const op nothing = {.kind = OP_NATIVE, .native.enqueue = enqueue_nothing};

lathe_status recording_encode(const recording *source, size_t index, const graph_node *node,
                              const batch_sizes *sizes, node_ops *out) {
    node_at_sizes(node, sizes, &out->work);
    out->ops = out->work.empty ? &nothing : &out->work.op;
    out->count = 1;
    out->loads_early = false;
    if (out->work.empty || !node->owner)
        return LATHE_OK;
    TRY(encoder_run(&out->work.encoder, graph_scratch_of(&source->scratch, index).memory,
                    &out->encoded));
    out->ops = out->encoded.ops;
    out->count = out->encoded.op_count;
    out->loads_early = out->encoded.loads_early;
    return LATHE_OK;
}

static lathe_status add_clock(lowering *lowered, const recording *source, size_t place) {
    const op_arg to = {.kind = OP_ARG_MEMORY,
                       .memory = {lowered->times->handle, place * sizeof(int64_t)}};
    op clock = {.kind = OP_LAUNCH,
                .launch = {.grid = {1, 1, 1},
                           .block = {1, 1, 1},
                           .flags = LATHE_LAUNCH_DEPENDENT,
                           .arg_count = 1,
                           .args = &to}};
    TRY(source->backend->clock_kernel(source->device->handle, &clock.launch.kernel));
    return steps_append(&lowered->steps, &clock, 1, true, &(step_span){0});
}

static lathe_status add_node(lowering *lowered, const recording *source, size_t index) {
    const graph_node *node = &source->nodes[index];
    node_ops work;
    TRY(recording_encode(source, index, node, &lowered->sizes, &work));
    step_span *span = &lowered->spans[index];
    TRY(steps_append(&lowered->steps, work.ops, work.count, node->owner || node_link(node, 0),
                     span));
    span->loads_early = work.loads_early;
    span->timed = lowered->times && !work.work.empty && !node_is_event(node);
    return span->timed ? add_clock(lowered, source, index + 1) : LATHE_OK;
}

static lathe_status create_handle(lowering *lowered, const recording *source, size_t *failed) {
    *failed = SIZE_MAX;
    return steps_instantiate(&lowered->steps, lowered->spans, source->device, source->nodes,
                             source->count, &lowered->handle, failed);
}

static lathe_status fill(lowering *lowered, const recording *source, size_t *failed) {
    if (lowered->steps.has_start) {
        TRY(scratch_allocate(source->device, (source->count + 1) * sizeof(int64_t),
                             &lowered->times));
        TRY(add_clock(lowered, source, 0));
    }
    for (size_t i = 0; i < source->count; i++) {
        const lathe_status status = add_node(lowered, source, i);
        if (status != LATHE_OK) {
            *failed = i;
            return device_note(source->device, status);
        }
    }
    return RECLAIMING(source->device, create_handle(lowered, source, failed));
}

static lathe_status create(const recording *source, const batch_sizes *sizes, bool timed,
                           lowering **created, size_t *failed_node) {
    *failed_node = SIZE_MAX;
    lowering *lowered = calloc(1, sizeof *lowered + source->count * sizeof *lowered->spans);
    if (!lowered)
        return FAIL_NO_HOST_MEMORY();
    lowered->sizes = *sizes;
    lowered->backend = source->backend;
    lowered->steps.has_start = timed;
    const lathe_status status = fill(lowered, source, failed_node);
    if (status == LATHE_OK)
        *created = lowered;
    else
        lowering_destroy(lowered);
    return status;
}

lathe_status lowering_create(const recording *source, const batch_sizes *sizes, lowering **created,
                             size_t *failed_node) {
    return create(source, sizes, false, created, failed_node);
}

static void drop_note(lowering *lowered) {
    if (lowered->note)
        lowered->note->drop(lowered->note);
    lowered->note = NULL;
}

static void destroy_alone(lowering *lowered) {
    drop_note(lowered);
    if (lowered->handle)
        lowered->backend->destroy(lowered->handle);
    if (lowered->times)
        resource_release(&lowered->times->resource);
    steps_free(&lowered->steps);
    free(lowered);
}

void lowering_destroy(lowering *lowered) {
    if (lowered && lowered->timed)
        destroy_alone(lowered->timed);
    if (lowered)
        destroy_alone(lowered);
}

typedef struct retired_lowering {
    resource resource;
    lowering *lowered;
    resource *executable; /* NCCL will not destroy a communicator before the graphs that use it */
} retired_lowering;

static void destroy_retired(resource *self) {
    retired_lowering *retired = CONTAINER_OF(self, retired_lowering, resource);
    lowering_destroy(retired->lowered);
    resource_release(retired->executable);
    free(retired);
}

lathe_status lowering_retire(lowering *lowered, resource *executable) {
    retired_lowering *retired = calloc(1, sizeof *retired);
    if (!retired)
        return FAIL_NO_HOST_MEMORY();
    resource_init(&retired->resource, executable->device, destroy_retired);
    resource_retain(executable);
    retired->executable = executable;
    const lathe_status status = resource_inherit_uses(&retired->resource, executable);
    if (status == LATHE_OK)
        retired->lowered = lowered;
    resource_release(&retired->resource);
    return status;
}

static lathe_status renew_timed(lowering *lowered, const recording *source, resource *executable) {
    if (lowered->timed)
        TRY(lowering_retire(lowered->timed, executable));
    lowered->timed = NULL;
    size_t failed;
    return create(source, &lowered->sizes, true, &lowered->timed, &failed);
}

bool lowering_prepare_timed(lowering *lowered, const recording *source, resource *executable) {
    if (!source->backend->clock_kernel || lowered->timed_failed)
        return false;
    if (!lowered->timed || lowered->timed->outdated)
        lowered->timed_failed = renew_timed(lowered, source, executable) != LATHE_OK;
    return !lowered->timed_failed;
}

lathe_status lowering_launch(const lowering *lowered, lathe_stream *stream) {
    size_t next_step = 0;
    const lathe_status status =
        lowered->backend->launch(lowered->handle, stream->handle, &next_step);
    if (status == LATHE_ERROR_OUT_OF_MEMORY && next_step != SIZE_MAX && stream_reclaim(stream))
        return lowered->backend->launch(lowered->handle, stream->handle, &next_step);
    return status;
}

static lathe_status refresh(lowering *lowered, const recording *source, size_t index) {
    step_span *span = &lowered->spans[index];
    node_ops work;
    TRY(recording_encode(source, index, &source->nodes[index], &lowered->sizes, &work));
    const op *first = &lowered->steps.items[span->first].op;
    const bool was_empty = first->kind == OP_NATIVE && first->native.enqueue == enqueue_nothing;
    if (was_empty || work.work.empty)
        return was_empty && work.work.empty ? LATHE_OK : LATHE_ERROR_INVALID;
    /* NCCL ties a collective's state to the graph that captured it. */
    const bool is_collective = first->kind == OP_NATIVE && first->native.granule;
    if (is_collective || steps_obstacle(&lowered->steps, *span, work.ops, work.count))
        return LATHE_ERROR_INVALID;
    return steps_update(&lowered->steps, span, work.ops, lowered->backend, lowered->handle);
}

static bool try_refresh(lowering *lowered, const recording *source, size_t index) {
    error_mute();
    const lathe_status status = refresh(lowered, source, index);
    error_unmute();
    return status == LATHE_OK;
}

/* Between profiles, updates do not pay for a second graph. */
void lowering_note_change(lowering *lowered, const recording *source, size_t index) {
    drop_note(lowered);
    lowering *timed = lowered->timed;
    if (!timed || timed->outdated)
        return;
    timed->sizes = lowered->sizes;
    timed->outdated = !observer_now() || !try_refresh(timed, source, index);
}

bool lowering_refresh(lowering *lowered, const recording *source, size_t index) {
    lowering_note_change(lowered, source, index);
    return try_refresh(lowered, source, index);
}
