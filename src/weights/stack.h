/* The parts that become one weights object, and what follows from them: its shape, its canonical
 * form, and the order of its columns. */
#pragma once

#include "weights/format.h"

typedef struct weights_stacks {
    lathe_stream *stream; /* reads the small tensors that are in buffers */
    const char *caller;
    weights_part *parts; /* stack after stack */
    size_t part_count, stack_count;

    int64_t n, k, matrices;
    size_t file_bytes;
    weights_form form;
    int32_t *columns; /* [matrices][K], which of the file's each is; NULL without act-order */
} weights_stacks;

/* Checks the parts, alone and against each other. Call stacks_free() after a failure too. */
lathe_status stacks_read(lathe_stream *stream, const lathe_weights_desc *const *descs,
                         size_t part_count, size_t stack_count, int order, const char *caller,
                         weights_stacks *stacks);
void stacks_free(weights_stacks *stacks);

/* The stack that a matrix of the whole bank comes from. */
static inline const weights_part *stack_of(const weights_stacks *stacks, int64_t matrix) {
    return stacks->parts + (size_t)(matrix / stacks->parts->desc.matrices) * stacks->part_count;
}

/* Whether any zero point of a part differs from 8. */
lathe_status part_has_zeros(lathe_stream *stream, const weights_part *part, bool *has_zeros);

/* Sets `columns`, from the parts' group_index. */
lathe_status stacks_sort_columns(weights_stacks *stacks);
