/* A weights object: one frozen buffer that holds every matrix's strips, then their row scales,
 * then their columns under act-order. kernels/portable/formats/layout.h has the layout. */
#pragma once

#include "base/hash.h"
#include "base/refcount.h"
#include "weights/format.h"

#include <lathe/buffer.h>

typedef struct packer packer;

enum { FORM_NAME_SIZE = 64 };

struct lathe_weights {
    refcount references;
    lathe_buffer *buffer;
    packer *packer;
    lathe_weights_info info;
    weights_form form;
    bool act_order;
    hash128 columns_hash; /* equal for weights whose columns are in the same order */
    char form_name[FORM_NAME_SIZE];
};

/* The order that a device's kernels read. */
int weights_order(const lathe_device *device);

/* lathe_weights_stack() in a given ORDER_*, so that any device can test either. */
lathe_status weights_pack(lathe_stream *stream, const lathe_weights_desc *const *parts,
                          size_t part_count, size_t stack_count, int order, const char *caller,
                          lathe_weights **weights);

/* The buffer's size for these weights' form and shape; SIZE_MAX if no memory has so much. */
size_t weights_bytes(const lathe_weights *weights);

/* Where one matrix is in the buffer. A bank's are evenly spaced. */
packed_matrix weights_matrix(const lathe_weights *weights, int64_t matrix);

/* Refuses a matrix that the bank does not have. */
lathe_status weights_check_matrix(const lathe_weights *weights, int64_t matrix, const char *caller);

/* For each CODES_* and SCALES_*; they end with NULL. */
extern const char *const form_code_names[], *const form_scale_names[];

void form_describe(weights_form form, bool act_order, char name[FORM_NAME_SIZE]);
