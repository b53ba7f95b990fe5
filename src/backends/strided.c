#include "backends/strided.h"

#include "base/error.h"

static bool is_box(const op_side *side, const op_strided *copy, size_t longest_stride) {
    const size_t row = side->strides[0], slice = side->strides[1];
    if (copy->counts[0] == 1 && copy->counts[1] == 1)
        return true;
    return row <= longest_stride &&
           (copy->counts[1] == 1 || (slice % row == 0 && slice / row >= copy->counts[0]));
}

/* Row or slice `index` of a side, whose other axis becomes the rows. */
static op_side layer_of(const op_side *side, int axis, size_t index) {
    const size_t skipped = index * side->strides[axis];
    return (op_side){.memory = {side->memory.handle, side->memory.offset + skipped},
                     .host = side->host ? (char *)side->host + skipped : NULL,
                     .strides = {side->strides[!axis]}};
}

static void fill_unused_strides(op_side *side, const op_strided *box) {
    if (box->counts[0] == 1)
        side->strides[0] = box->row_bytes;
    if (box->counts[1] == 1)
        side->strides[1] = side->strides[0] * box->counts[0];
}

/* NOLINTNEXTLINE(misc-no-recursion): each level takes one of the two axes away */
lathe_status strided_split(const op_strided *copy, size_t longest_stride, box_copier *copier,
                           void *queue) {
    if (is_box(&copy->to, copy, longest_stride) && is_box(&copy->from, copy, longest_stride)) {
        op_strided box = *copy;
        fill_unused_strides(&box.to, &box);
        fill_unused_strides(&box.from, &box);
        return copier(queue, &box);
    }
    const int axis = copy->counts[1] > 1 && copy->counts[1] <= copy->counts[0];
    for (size_t i = 0; i < copy->counts[axis]; i++) {
        const op_strided layer = {.to = layer_of(&copy->to, axis, i),
                                  .from = layer_of(&copy->from, axis, i),
                                  .row_bytes = copy->row_bytes,
                                  .counts = {copy->counts[!axis], 1}};
        TRY(strided_split(&layer, longest_stride, copier, queue));
    }
    return LATHE_OK;
}
