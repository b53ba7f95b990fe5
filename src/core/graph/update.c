/* An update is checked and made at the largest batch, and then passed on to the other sizes. */
#include "core/graph/executable.h"
#include "core/memory/reclaim.h"

#include <inttypes.h>
#include <string.h>

bool executable_loads_early(const lathe_executable *executable, lathe_node node) {
    const size_t index = node_index(executable->serial, node);
    return index < executable->recorded.count && executable->states[index].loads_early;
}

/* The usual update changes only numbers. Then the uses need no checking, ordering or counting. */
static bool keeps_plain_uses(const graph_node *node, const command *command) {
    if (command->use_count != node->use_count)
        return false;
    for (size_t i = 0; i < node->use_count; i++) {
        const command_use *from = &node->uses[i], *to = &command->uses[i];
        if (from->resource != to->resource || from->access != ACCESS_ANY ||
            to->access != ACCESS_ANY)
            return false;
    }
    return true;
}

/* It cannot fail: the node has room for the work. */
static void record(graph_node *node, const command *command) {
    node->name = command->name;
    if (!node->owner) {
        op_store_set(&node->stored, &command->op);
        return;
    }
    void *state = (void *)node->encoder.state;
    node->encoder = command->encoder;
    node->encoder.state = memcpy(state, command->encoder.state, command->encoder.state_size);
}

/* `early` is whether the new operations read ahead of the stream's order. */
static lathe_status replace(lathe_executable *executable, size_t index, const command *command,
                            const op *ops, size_t count, bool early) {
    graph_node *node = &executable->recorded.nodes[index];
    lowering *largest = executable->largest;
    step_span *span = &largest->spans[index];
    const bool other_uses = !keeps_plain_uses(node, command);
    if (other_uses)
        TRY(command_check_uses(command, executable->resource.device));
    const char *reason = steps_obstacle(&largest->steps, *span, ops, count);
    if (!reason && executable->states[index].loads_early && !early &&
        !has_early_use(command->uses, command->use_count))
        reason = "it loads its weights early, and the new ones are not frozen or need another "
                 "alignment";
    if (reason)
        return FAIL(LATHE_ERROR_INVALID, "%s", reason);
    if (other_uses)
        TRY(executable_prepare_uses(executable, index, command->uses, command->use_count));
    if (!node->owner)
        TRY(op_store_reserve(&node->stored, &command->op));

    const lathe_status status =
        steps_update(&largest->steps, span, ops, largest->backend, largest->handle);
    if (span->torn)
        executable->freeze_epoch = UINT64_MAX;
    TRY(status);
    record(node, command);
    lowering_note_change(largest, &executable->recorded, index);
    batch_refresh(&executable->batches, &executable->recorded, index);
    if (other_uses)
        executable_commit_uses(executable, index, command->uses, command->use_count);
    return LATHE_OK;
}

/* For a plan's node, or one that follows the batch. Not inlined, so that other updates do not pay
 * for its large frame. */
__attribute__((noinline)) static lathe_status
replace_encoded(lathe_executable *executable, size_t index, const command *command) {
    recording *recorded = &executable->recorded;
    lowering *largest = executable->largest;
    graph_node next = recorded->nodes[index];
    if (next.owner)
        next.encoder = command->encoder;
    else
        next.stored.op = command->op;
    const size_t needed = next.encoder.scratch_size;
    const size_t kept = graph_scratch_of(&recorded->scratch, index).size;
    if (needed && !kept)
        return FAIL(LATHE_ERROR_INVALID,
                    "it needs a workspace, and the executable keeps none for it; pass your own");
    node_ops work;
    TRY(recording_encode(recorded, index, &next, &largest->sizes, &work));
    /* Launches of another kind are about to be refused, so they get no memory. */
    if (needed > kept &&
        !steps_obstacle(&largest->steps, largest->spans[index], work.ops, work.count)) {
        TRY(graph_scratch_grow(&recorded->scratch, recorded->device, index, needed));
        TRY(recording_encode(recorded, index, &next, &largest->sizes, &work));
    }
    return replace(executable, index, command, work.ops, work.count, work.loads_early);
}

static lathe_status check_plan(const graph_node *node, const command *command) {
    if (node->owner != command->owner || node->encoder.state_size != command->encoder.state_size)
        return FAIL(LATHE_ERROR_INVALID, "it was recorded by another plan");
    if (memcmp(node->encoder.links, command->encoder.links, sizeof node->encoder.links) != 0)
        return FAIL(LATHE_ERROR_INVALID,
                    "an update must have LATHE_BATCH() just where the node has it, with its index");
    return LATHE_OK;
}

static lathe_status update(lathe_executable *executable, size_t index, const command *command) {
    const graph_node *node = &executable->recorded.nodes[index];
    if (node->owner && command->owner) {
        TRY(check_plan(node, command));
        return replace_encoded(executable, index, command);
    }
    if (node->owner || command->owner || node->stored.op.kind != command->op.kind)
        return FAIL(LATHE_ERROR_INVALID, "it is another kind of node");
    if (!node->scaling.link.most)
        return replace(executable, index, command, &command->op, 1, false);
    TRY(scaling_check(&node->scaling, &command->op));
    return replace_encoded(executable, index, command);
}

lathe_status executable_update(lathe_executable *executable, lathe_node node,
                               const command *command) {
    TRY(device_check(executable->resource.device, command->name));
    const size_t index = node_index(executable->serial, node);
    if (index >= executable->recorded.count)
        return FAIL(LATHE_ERROR_INVALID,
                    "cannot update 0x%" PRIx64 " to %s: it is not a node of this executable", node,
                    command->name);
    pthread_mutex_lock(&executable->lock);
    const lathe_status status =
        RECLAIMING(executable->resource.device, update(executable, index, command));
    if (status != LATHE_OK)
        error_set("cannot update node %zu (%s) to %s: %s", index,
                  executable->recorded.nodes[index].name, command->name, lathe_last_error());
    pthread_mutex_unlock(&executable->lock);
    return status;
}
