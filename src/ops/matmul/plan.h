/* A plan is a kernel for each band of its range of M. Commands use the plan, which holds them. */
#pragma once

#include "ops/matmul/request.h"

typedef struct plan_band {
    matmul_band rows;
    matmul_choice choice;
    matmul_kernel *kernel; /* neighbours may hold the same one */
    bool tuned;
    char name[CHOICE_NAME_SIZE];
} plan_band;

struct lathe_matmul {
    resource resource;
    matmul_problem problem;
    matmul_band range;
    size_t workspace_bytes;
    size_t band_count;
    plan_band bands[];
};

/* Refuses an M outside the plan's range; 0 means its largest. */
lathe_status plan_find_band(const lathe_matmul *plan, int64_t *m, const char *caller,
                            const plan_band **band);

lathe_status plan_create(const matmul_request *request, lathe_matmul **plan);
