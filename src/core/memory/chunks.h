/* A copy, plain or strided, cut into chunks that each fit in a stage of pinned memory. A chunk is
 * whole slices, or whole rows of one slice, or a part of one row. */
#pragma once

#include "backends/op.h"

enum { CHUNK_BYTES = 4 << 20 };

typedef struct chunks {
    op_strided whole;
    size_t shape[3];  /* bytes, rows and slices of a full one */
    size_t across[3]; /* how many there are each way */
    size_t count, largest_bytes;
} chunks;

chunks chunks_of(const op *copy);

/* The copies of a chunk into a stage, where its rows are packed, and out of it. */
op_strided chunk_into_stage(const chunks *all, size_t index, void *stage);
op_strided chunk_out_of_stage(const chunks *all, size_t index, void *stage);

/* The operation for a copy, which it borrows. With host memory on both sides that is a host
 * function, which must then be run: it frees what it was given. */
lathe_status strided_as_op(const op_strided *copy, op *result);
