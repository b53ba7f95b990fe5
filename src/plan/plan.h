/* A plan is a kernel for each band of its range of M. Commands use the plan, which holds them. An
 * operator's public handle is a pointer to one. */
#pragma once

#include "plan/request.h"

typedef struct band_choice {
    plan_band rows;
    plan_choice choice;
    plan_kernel *kernel; /* neighbours may hold the same one */
    bool tuned;
    char name[CHOICE_NAME_SIZE];
} band_choice;

enum { PLAN_MAX_PARTS = 2 };

typedef struct operator_plan {
    resource resource;
    plan_task task; /* its problem is a kernel's copy, and its band the whole range */
    size_t workspace_bytes;
    /* Plans of other operators, whose kernels its own run in turn. They share this much of the
     * workspace, after the kernel's own. */
    struct operator_plan *parts[PLAN_MAX_PARTS];
    size_t parts_bytes;
    size_t band_count;
    band_choice bands[];
} operator_plan;

/* resource_release() frees the result. */
lathe_status plan_create(const plan_request *request, operator_plan **plan);

/* Gives a new plan references to its parts, of which the last may be NULL. */
lathe_status plan_set_parts(operator_plan *plan, operator_plan *const parts[PLAN_MAX_PARTS]);

/* For an M in the plan's range. */
static inline const band_choice *plan_band_of(const operator_plan *plan, int64_t m) {
    return &plan->bands[band_exponent(m) - band_exponent(plan->task.band.min_m)];
}

/* Refuses an M outside the plan's range; 0 means its largest. */
lathe_status plan_find_band(const operator_plan *plan, int64_t *m, const char *caller,
                            const band_choice **band);
