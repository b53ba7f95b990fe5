/* A caller's description of a plan, checked. */
#pragma once

#include "ops/matmul/choice.h"

typedef struct matmul_request {
    lathe_device *device;
    matmul_problem problem;
    matmul_band range;
    const matmul_family *const *families; /* to choose from; ends with NULL */
    matmul_choice pinned;                 /* its family is NULL if none is */
    bool settings_pinned;
    bool own_kernels, tune, untuned;
    void (*on_trial)(const lathe_matmul_trial *trial, void *user);
    void *user;
} matmul_request;

/* The power of two at which the band of `m` ends. */
static inline int band_exponent(int64_t m) {
    return m == 1 ? 0 : 64 - __builtin_clzll((unsigned long long)m - 1);
}

lathe_status request_read(lathe_device *device, const lathe_matmul_desc *desc,
                          const matmul_family *const *families, matmul_request *request);

/* Whether the request lets a family be chosen at all. */
bool request_allows(const matmul_request *request, const matmul_family *family);

enum { MATMUL_MAX_FAMILIES = 16 };

/* The allowed families that can run a band, the best first. Returns how many. */
size_t request_rank_families(const matmul_request *request, matmul_band band,
                             const matmul_family *ranked[MATMUL_MAX_FAMILIES]);
