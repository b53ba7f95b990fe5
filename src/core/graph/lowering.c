#include "core/graph/lowering.h"

#include "core/memory/reclaim.h"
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

static lathe_status add_node(lowering *lowered, const recording *source, size_t index) {
    const graph_node *node = &source->nodes[index];
    node_ops work;
    TRY(recording_encode(source, index, node, &lowered->sizes, &work));
    TRY(steps_append(&lowered->steps, work.ops, work.count, node->owner || node_link(node, 0),
                     &lowered->spans[index]));
    lowered->spans[index].loads_early = work.loads_early;
    return LATHE_OK;
}

static lathe_status create_handle(lowering *lowered, const recording *source, size_t *failed) {
    *failed = SIZE_MAX;
    return steps_instantiate(&lowered->steps, lowered->spans, source->device, source->nodes,
                             source->count, &lowered->handle, failed);
}

static lathe_status fill(lowering *lowered, const recording *source, size_t *failed) {
    for (size_t i = 0; i < source->count; i++) {
        const lathe_status status = add_node(lowered, source, i);
        if (status != LATHE_OK) {
            *failed = i;
            return device_note(source->device, status);
        }
    }
    return RECLAIMING(source->device, create_handle(lowered, source, failed));
}

lathe_status lowering_create(const recording *source, const batch_sizes *sizes, lowering **created,
                             size_t *failed_node) {
    *failed_node = SIZE_MAX;
    lowering *lowered = calloc(1, sizeof *lowered + source->count * sizeof *lowered->spans);
    if (!lowered)
        return FAIL_NO_HOST_MEMORY();
    lowered->sizes = *sizes;
    lowered->backend = source->backend;
    const lathe_status status = fill(lowered, source, failed_node);
    if (status == LATHE_OK)
        *created = lowered;
    else
        lowering_destroy(lowered);
    return status;
}

void lowering_destroy(lowering *lowered) {
    if (!lowered)
        return;
    lowering_drop_note(lowered);
    if (lowered->handle)
        lowered->backend->destroy(lowered->handle);
    steps_free(&lowered->steps);
    free(lowered);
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
    if (steps_obstacle(&lowered->steps, *span, work.ops, work.count))
        return LATHE_ERROR_INVALID;
    return steps_update(&lowered->steps, span, work.ops, lowered->backend, lowered->handle);
}

bool lowering_refresh(lowering *lowered, const recording *source, size_t index) {
    lowering_drop_note(lowered);
    error_mute();
    const lathe_status status = refresh(lowered, source, index);
    error_unmute();
    return status == LATHE_OK;
}
