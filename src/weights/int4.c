/* What the contents of int4's small tensors decide: whether zero points are kept, and whether K is
 * sorted by group. */
#include "base/error.h"
#include "base/util.h"
#include "weights/stack.h"

#include <inttypes.h>
#include <lathe/buffer.h>
#include <stdlib.h>
#include <string.h>

/* An aligned copy on the host, which the caller frees, after a failure too. */
static lathe_status fetch_words(lathe_stream *stream, lathe_weights_tensor tensor,
                                uint32_t **words) {
    *words = malloc(tensor.size);
    if (!*words)
        return FAIL_NO_HOST_MEMORY();
    if (tensor.buffer)
        return lathe_buffer_read(stream, tensor.buffer, tensor.offset, *words, tensor.size);
    memcpy(*words, tensor.data, tensor.size);
    return LATHE_OK;
}

static bool any_zero_differs(const weights_part *part, const uint32_t *words, size_t count) {
    const int arrangement = part->format->arrangement;
    const size_t n = (size_t)part->desc.n, row_words = CEIL_DIV(n, 8);
    const size_t stride = arrangement == FILE_ROWS ? (size_t)part->groups : 1;
    uint32_t last_rows = 0; /* the last word along N may have nibbles to spare */
    for (size_t row = 0; row <= (n - 1) % 8; row++)
        last_rows |= 15u << 4 * (arrangement == FILE_AWQ ? row / 2 + row % 2 * 4 : row);
    for (size_t i = 0; i < count; i++) {
        const uint32_t differs = (words[i] + part->format->zeros_bias) ^ 0x88888888;
        if (differs && (differs & last_rows || i / stride % row_words != row_words - 1))
            return true;
    }
    return false;
}

lathe_status part_has_zeros(lathe_stream *stream, const weights_part *part, bool *has_zeros) {
    const lathe_weights_tensor zeros = part->tensors[TENSOR_ZEROS];
    *has_zeros = false;
    if (!zeros.size)
        return LATHE_OK;
    uint32_t *words;
    const lathe_status status = fetch_words(stream, zeros, &words);
    *has_zeros = status == LATHE_OK && any_zero_differs(part, words, zeros.size / sizeof *words);
    free(words);
    return status;
}

/* A counting sort, which keeps the order within a group. `filled` starts as zeros. */
static lathe_status sort_by_group(const weights_part *part, const uint32_t *groups, int64_t *filled,
                                  int32_t *columns, const char *caller) {
    const int64_t k = part->desc.k, group = part->desc.group;
    for (int64_t column = 0; column < k; column++) {
        const int64_t own = groups[column];
        if (own >= part->groups)
            return FAIL(LATHE_ERROR_INVALID,
                        "%s: group_index[%" PRId64 "] is %d, but the groups are 0 to %" PRId64,
                        caller, column, (int32_t)groups[column], part->groups - 1);
        const int64_t room = MIN(group, k - own * group);
        if (filled[own] == room)
            return FAIL(LATHE_ERROR_INVALID,
                        "%s: group_index puts more than %" PRId64 " columns in group %" PRId64
                        ", which disagrees with K = %" PRId64 " in groups of %" PRId64,
                        caller, room, own, k, group);
        columns[own * group + filled[own]++] = (int32_t)column;
    }
    return LATHE_OK;
}

static lathe_status read_columns(const weights_stacks *stacks, const weights_part *part,
                                 int64_t matrix, int32_t *columns) {
    const lathe_weights_tensor tensor =
        part_tensor(part, TENSOR_GROUP_INDEX, matrix % part->desc.matrices);
    if (!tensor.size) {
        for (int64_t column = 0; column < stacks->k; column++)
            columns[column] = (int32_t)column;
        return LATHE_OK;
    }
    int64_t *filled = calloc((size_t)part->groups, sizeof *filled);
    if (!filled)
        return FAIL_NO_HOST_MEMORY();
    uint32_t *groups;
    lathe_status status = fetch_words(stacks->stream, tensor, &groups);
    if (status == LATHE_OK)
        status = sort_by_group(part, groups, filled, columns, stacks->caller);
    free(groups);
    free(filled);
    return status;
}

lathe_status stacks_sort_columns(weights_stacks *stacks) {
    if (stacks->parts->format->arrangement != FILE_GPTQ)
        return LATHE_OK;
    /* One more row, for comparing a stack's other parts with its first. */
    const size_t k = (size_t)stacks->k, count = (size_t)stacks->matrices * k;
    stacks->columns = calloc(count + k, sizeof *stacks->columns);
    if (!stacks->columns)
        return FAIL_NO_HOST_MEMORY();
    bool moved = false;
    for (int64_t matrix = 0; matrix < stacks->matrices; matrix++) {
        const weights_part *parts = stack_of(stacks, matrix);
        int32_t *columns = stacks->columns + (size_t)matrix * k, *other = stacks->columns + count;
        TRY(read_columns(stacks, parts, matrix, columns));
        for (size_t i = 1; i < stacks->part_count; i++) {
            TRY(read_columns(stacks, &parts[i], matrix, other));
            if (memcmp(columns, other, k * sizeof *columns) != 0)
                return FAIL(LATHE_ERROR_INVALID,
                            "%s: parts %td and %td differ in group_index; make separate weights of "
                            "them",
                            stacks->caller, parts - stacks->parts, &parts[i] - stacks->parts);
        }
        for (size_t column = 0; column < k; column++)
            moved |= (size_t)columns[column] != column;
    }
    if (!moved) {
        free(stacks->columns);
        stacks->columns = NULL;
    }
    return LATHE_OK;
}
