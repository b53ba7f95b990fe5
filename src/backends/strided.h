/* Drivers copy a box whose slices are a whole number of rows apart, and whose rows are not too far
 * apart. Any other strided copy is cut into such boxes. */
#pragma once

#include "backends/op.h"

/* The first row of a copy without an image. */
static inline op_copy strided_first_row(const op_strided *copy) {
    return (op_copy){.to = copy->to.memory,
                     .from = copy->from.memory,
                     .to_host = copy->to.host,
                     .from_host = copy->from.host,
                     .size = copy->row_bytes};
}

typedef lathe_status box_copier(void *queue, const op_strided *box);

/* The core has seen to it that no side overlaps itself. With a `longest_stride` of 0, each row is
 * a box. A box's strides are valid for a driver also along an axis of extent 1. */
lathe_status strided_split(const op_strided *copy, size_t longest_stride, box_copier *copier,
                           void *queue);
