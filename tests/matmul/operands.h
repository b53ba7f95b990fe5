/* A reference's operands on a device, and checked runs of a plan on them. All that surrounds a
 * matrix, and the padding of its rows, is NaN: reading it spoils a result, and writing it shows. */
#pragma once

#include "reference.h"

typedef struct placed {
    lathe_buffer *buffer;
    size_t offset;
} placed;

typedef struct operands {
    const fixture *f;
    reference ref;
    /* Aligned, and an odd number of elements off. The aligned gate is the other half of B's buffer.
     */
    placed a[2], b[2], gate[2], bias[2], residual[2];
    int64_t matrix; /* of the description's weights, if it has any; they replace `b` and `gate` */
    lathe_buffer *c[2]; /* one for each stream */
    lathe_stream *second_stream;
    size_t c_bytes;
    unsigned char *before, *after; /* images of C's buffer */
    unsigned char *result;         /* the last run's elements, packed */
} operands;

void operands_create(const fixture *f, const lathe_matmul_desc *desc, uint64_t seed, operands *ops);
void operands_release(operands *ops);

enum {
    OFF_A = 1,
    OFF_B = 2,
    OFF_GATE = 4,
    OFF_BIAS = 8,
    OFF_RESIDUAL = 16,
    OFF_C = 32,
    OFF_ALL = 63
};

/* One way to run a plan. */
typedef struct variant {
    const char *name;
    unsigned misaligned; /* OFF_* */
    float beta;
    bool separate_residual, mutable_weights, own_workspace, two_streams, in_graph;
} variant;

/* Runs `m` rows, and checks C against the reference and all around it for writes. Prints what is
 * wrong, and leaves C's elements in ops->result. */
bool operands_run(operands *ops, lathe_matmul *plan, int64_t m, const variant *how);
