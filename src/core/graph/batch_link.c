#include "core/graph/batch_link.h"

#include "base/error.h"
#include "base/util.h"

#include <inttypes.h>
#include <string.h>

const batch_link *node_link(const graph_node *node, size_t index) {
    const batch_link *links = node->owner ? node->encoder.links : &node->scaling.link;
    const size_t count = node->owner ? ENCODER_MAX_LINKS : 1;
    return index < count && links[index].most ? &links[index] : NULL;
}

/* Hosts are little-endian, so the low bytes come first. */
static uint64_t value_of(const op_arg *arg) {
    uint64_t value = 0;
    memcpy(&value, arg->value, arg->size);
    return value;
}

static lathe_status check_multiple(const char *what, uint64_t amount, uint64_t row) {
    if (amount % row)
        return FAIL(LATHE_ERROR_INVALID,
                    "%s is %" PRIu64 ", and must be a multiple of %" PRIu64
                    " to be shared among the rows of the largest batch",
                    what, amount, row);
    return LATHE_OK;
}

static lathe_status check_argument(const op_scaling *scaling, const op_launch *launch) {
    if (!scaling->argument)
        return LATHE_OK;
    if (scaling->argument > launch->arg_count)
        return FAIL(LATHE_ERROR_INVALID, "argument is %" PRIu64 ", but the launch has %u",
                    scaling->argument, launch->arg_count);
    const op_arg *arg = &launch->args[scaling->argument - 1];
    if (arg->kind != OP_ARG_VALUE || (arg->size != 4 && arg->size != 8))
        return FAIL(LATHE_ERROR_INVALID, "argument %" PRIu64 " is not an integer of 32 or 64 bits",
                    scaling->argument);
    return check_multiple("the argument", value_of(arg), (uint64_t)scaling->link.most);
}

lathe_status scaling_check(const op_scaling *scaling, const op *work) {
    const uint64_t rows = (uint64_t)scaling->link.most;
    if (work->kind == OP_LAUNCH)
        return check_argument(scaling, &work->launch);
    if (scaling->argument)
        return FAIL(LATHE_ERROR_INVALID, "only a launch has arguments");
    if (work->kind == OP_COPY)
        return check_multiple("the size", work->copy.size, rows);
    if (work->kind == OP_FILL)
        return check_multiple("the size", work->fill.size, rows * work->fill.pattern_size);
    if (work->kind == OP_NATIVE && work->native.granule)
        return check_multiple("the size", op_native_size(&work->native),
                              rows * work->native.granule);
    return FAIL(LATHE_ERROR_UNSUPPORTED,
                "only a launch, a plain copy, a fill or a collective can shrink, "
                "and no all-gather or reduce-scatter in place");
}

static void shrink_launch(const op_scaling *scaling, uint64_t size, sized_work *work) {
    op_launch *launch = &work->op.launch;
    const uint64_t rows = (uint64_t)scaling->link.most;
    if (scaling->axis >= 0) {
        const uint64_t blocks = CEIL_DIV(launch->grid[scaling->axis] * size, rows);
        const uint64_t cluster = MAX(launch->cluster[scaling->axis], 1);
        launch->grid[scaling->axis] = (uint32_t)ROUND_UP(blocks, cluster);
    }
    if (scaling->argument) {
        launch->args = memcpy(work->args, launch->args, launch->arg_count * sizeof *work->args);
        op_arg *arg = &work->args[scaling->argument - 1];
        work->count = value_of(arg) / rows * size;
        arg->value = &work->count;
    }
}

static void shrink_native(size_t bytes, sized_work *work) {
    op_native *native = &work->op.native;
    native->state = memcpy(work->state, native->state, native->state_size);
    memcpy(work->state, &bytes, sizeof bytes);
}

static void shrink(const op_scaling *scaling, size_t size, sized_work *work) {
    const size_t rows = (size_t)scaling->link.most;
    if (work->op.kind == OP_LAUNCH)
        shrink_launch(scaling, size, work);
    else if (work->op.kind == OP_COPY)
        work->op.copy.size = work->op.copy.size / rows * size;
    else if (work->op.kind == OP_NATIVE)
        shrink_native(op_native_size(&work->op.native) / rows * size, work);
    else
        work->op.fill.size = work->op.fill.size / rows * size;
}

static void set_counts(const graph_node *node, const batch_sizes *sizes, sized_work *work) {
    work->encoder.state = memcpy(work->state, node->encoder.state, node->encoder.state_size);
    memset(work->encoder.links, 0, sizeof work->encoder.links);
    const batch_link *link;
    for (size_t i = 0; (link = node_link(node, i)); i++)
        memcpy(work->state + link->at, &sizes->of[link->index], sizeof(int64_t));
}

void node_at_sizes(const graph_node *node, const batch_sizes *sizes, sized_work *work) {
    work->empty = false;
    const batch_link *link;
    for (size_t i = 0; (link = node_link(node, i)); i++)
        work->empty |= sizes->of[link->index] == 0;
    if (node->owner)
        work->encoder = node->encoder;
    else
        work->op = node->stored.op;
    link = node_link(node, 0);
    if (!link || work->empty)
        return;
    if (node->owner)
        set_counts(node, sizes, work);
    else
        shrink(&node->scaling, (size_t)sizes->of[link->index], work);
}
