/* Matrices on a device. All that surrounds one, and the padding of its rows, is NaN: reading it
 * spoils a result, and writing it shows. */
#pragma once

#include "support/harness.h"

enum { GUARD = 512 };

/* NaN in every type. They differ, so that a copied input cannot pass for untouched output. */
enum { INPUT_POISON = 0xffff, OUTPUT_POISON = 0x7ffd };

/* Packed values on the host, and the form that they take on the device. */
typedef struct host_matrix {
    const float *values;
    int64_t rows, columns, stride;
    lathe_dtype dtype;
    bool transposed; /* `values` has a row for each column */
} host_matrix;

typedef struct placed {
    lathe_buffer *buffer;
    size_t offset;
} placed;

/* Aborts where memory is short. */
void *allocate_or_abort(size_t size);

/* Puts `count` matrices of one shape in one buffer, to which each place holds a reference. A
 * misaligned one starts an odd number of elements off. */
void upload_guarded(const fixture *f, const host_matrix *matrices, size_t count, bool misaligned,
                    placed *const *places);

/* Once aligned and once not. Nothing if it has no values. */
void upload_both(const fixture *f, const host_matrix *matrix, placed places[2]);

/* Where runs write. */
typedef struct guarded_output {
    host_matrix matrix;       /* of the present run */
    size_t offset;            /* where that starts */
    lathe_buffer *buffers[2]; /* the second is for a second stream, or a node before its update */
    lathe_stream *second_stream;
    size_t bytes;
    unsigned char *before, *after; /* images of the first buffer */
    unsigned char *result;         /* the last run's elements, packed */
} guarded_output;

void output_create(const fixture *f, const host_matrix *largest, guarded_output *output);
void output_release(guarded_output *output);

/* Poisons the first buffer for a run, but for the matrix's values if it has any. */
void output_reset(const fixture *f, guarded_output *output, const host_matrix *matrix,
                  bool misaligned);
