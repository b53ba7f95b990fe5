/* What all the cases of a run share, and how their weights are kept cold. */
#pragma once

#include "helpers.h"

typedef struct conditions {
    bool hot, mutable_weights, after_kernel;
    bool reads_cache; /* attention's, which stands in for the weights */
} conditions;

typedef struct bench_site {
    device_context context;
    random_runs data;
    conditions under;
    bool own_kernels;
    helper copier; /* with --after-kernel */
} bench_site;

/* The first member of an operator's own struct. A call runs a chain of blocks, and figures are for
 * one block. The next call takes the next copy of the weights. The copies are equal, so every call
 * must leave the same result. */
typedef struct workload {
    bench_site *site;
    size_t blocks, copies, rotation_bytes;
} workload;

/* Settles how many copies there are of a call's weights, which take `bytes`. */
void workload_rotate(workload *work, size_t bytes);

/* Refuses a case that needs a larger buffer than the device has. The size is in floating point, so
 * that absurd ones cannot wrap around. */
int check_buffer_size(const bench_site *site, const char *name, double bytes);
