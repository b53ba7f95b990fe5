/* The options that say which cases to run, for `lathe bench` and `lathe tune`. */
#pragma once

#include "case.h"
#include "support/cli.h"

typedef struct selection {
    text_list names, shapes, mlps, experts, tables, models;
    const char *batch, *expert, *products;
    lathe_layout b_layout;
    lathe_dtype dtype;
    int weights; /* one of weights_choices, or 0 */
    int fp8_activations;
    lathe_activation activation;
    bool gated, skew, own_kernels;
} selection;

extern const option selection_options[];

/* Every case gets a name and a type. The caller frees the list, on failure too. */
int select_cases(const selection *chosen, case_list *cases);
