#include "core/memory/chunks.h"

#include "base/error.h"
#include "base/util.h"

#include <stdlib.h>
#include <string.h>

/* A plain copy is one row. */
static op_strided copy_as_strided(const op *copy) {
    if (copy->kind == OP_STRIDED)
        return *copy->strided;
    return (op_strided){.to = {.host = copy->copy.to_host, .memory = copy->copy.to},
                        .from = {.host = (void *)copy->copy.from_host, .memory = copy->copy.from},
                        .row_bytes = copy->copy.size,
                        .counts = {1, 1}};
}

chunks chunks_of(const op *copy) {
    chunks all = {.whole = copy_as_strided(copy), .count = 1, .largest_bytes = 1};
    const size_t extents[3] = {all.whole.row_bytes, all.whole.counts[0], all.whole.counts[1]};
    for (int axis = 0; axis < 3; axis++) {
        all.shape[axis] = MIN(extents[axis], CHUNK_BYTES / all.largest_bytes);
        all.across[axis] = CEIL_DIV(extents[axis], all.shape[axis]);
        all.largest_bytes *= all.shape[axis];
        all.count *= all.across[axis];
    }
    return all;
}

static void advance(op_side *side, const size_t start[3]) {
    const size_t bytes = start[0] + start[1] * side->strides[0] + start[2] * side->strides[1];
    if (side->host)
        side->host = (char *)side->host + bytes;
    else
        side->memory.offset += bytes;
}

static op_strided chunk_at(const chunks *all, size_t index) {
    op_strided chunk = all->whole;
    size_t *const extents[3] = {&chunk.row_bytes, &chunk.counts[0], &chunk.counts[1]};
    size_t start[3];
    for (int axis = 0; axis < 3; index /= all->across[axis++]) {
        start[axis] = index % all->across[axis] * all->shape[axis];
        *extents[axis] = MIN(*extents[axis] - start[axis], all->shape[axis]);
    }
    advance(&chunk.to, start);
    advance(&chunk.from, start);
    return chunk;
}

static op_side packed(const op_strided *chunk, void *stage) {
    return (op_side){.host = stage,
                     .strides = {chunk->row_bytes, chunk->row_bytes * chunk->counts[0]}};
}

op_strided chunk_into_stage(const chunks *all, size_t index, void *stage) {
    op_strided chunk = chunk_at(all, index);
    chunk.to = packed(&chunk, stage);
    return chunk;
}

op_strided chunk_out_of_stage(const chunks *all, size_t index, void *stage) {
    op_strided chunk = chunk_at(all, index);
    chunk.from = packed(&chunk, stage);
    return chunk;
}

static char *row_of(const op_side *side, size_t row, size_t slice) {
    return (char *)side->host + row * side->strides[0] + slice * side->strides[1];
}

static void copy_on_host(void *user) {
    op_strided *copy = user;
    for (size_t slice = 0; slice < copy->counts[1]; slice++)
        for (size_t row = 0; row < copy->counts[0]; row++)
            memcpy(row_of(&copy->to, row, slice), row_of(&copy->from, row, slice), copy->row_bytes);
    free(copy);
}

lathe_status strided_as_op(const op_strided *copy, op *result) {
    if (copy->to.host && copy->from.host) {
        op_strided *kept = malloc(sizeof *kept);
        if (!kept)
            return FAIL_NO_HOST_MEMORY();
        *kept = *copy;
        *result = (op){.kind = OP_HOST, .host = {copy_on_host, kept}};
    } else if (op_strided_size(copy) == copy->row_bytes) {
        *result = (op){.kind = OP_COPY,
                       .copy = {copy->to.memory, copy->from.memory, copy->to.host, copy->from.host,
                                copy->row_bytes}};
    } else {
        *result = (op){.kind = OP_STRIDED, .strided = copy};
    }
    return LATHE_OK;
}
