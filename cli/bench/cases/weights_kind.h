/* How a case's weights are quantised: all of a lathe_weights_desc but its shape and its data. */
#pragma once

#include "support/cli.h"

/* Zeros for dense weights. */
typedef struct weights_kind {
    lathe_weights_format format;
    lathe_dtype dtype;         /* of float scales; default: the case's own, or bf16 for f32 */
    int64_t group, group_rows; /* 0 as in the description; ALL_ROWS for one scale */
    bool zeros, act_order;
} weights_kind;

enum { ALL_ROWS = INT32_MAX };

/* For --weights. Their values are for weights_kind_chosen(). */
extern const choice weights_choices[];
weights_kind weights_kind_chosen(int value);

/* Of a layer whose tensors are in host memory. */
weights_kind weights_kind_of(const lathe_weights_desc *desc);

bool weights_kind_equal(const weights_kind *a, const weights_kind *b);

/* As --weights takes it, or else the format's name. */
const char *weights_kind_name(const weights_kind *kind);
