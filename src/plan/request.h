/* A caller's description of a plan, checked by its operator. */
#pragma once

#include "plan/choice.h"

#include <lathe/plan.h>

/* How one of the tuner's candidates fared. */
typedef struct plan_trial {
    const char *kernel, *reason;
    int64_t m;
    double device_us;
    uint32_t index, count;
    bool vendor;
    lathe_trial_outcome outcome;
} plan_trial;

typedef struct plan_request {
    const char *caller; /* the public function, for messages */
    lathe_device *device;
    plan_task task;                     /* its band is the plan's whole range of M */
    const plan_family *const *families; /* to choose from; ends with NULL */
    plan_pin pin;                       /* its family is NULL if none is pinned */
    bool own_kernels, tune, untuned;
    void (*on_trial)(const plan_trial *trial, const void *context);
    const void *context; /* the operator's own, for `on_trial` and its testbed */
} plan_request;

/* Sets the pin from a kernel's name, once all else is set. NULL and "" pin nothing. */
lathe_status request_pin(plan_request *request, const char *name);

static inline plan_task request_task(const plan_request *request, plan_band band) {
    plan_task task = request->task;
    task.band = band;
    return task;
}

/* Whether the request lets a family be chosen at all. */
bool request_allows(const plan_request *request, const plan_family *family);

/* Walks the allowed families that can run a band, the best first: the first for NULL, and NULL
 * after the last. */
const plan_family *request_next_family(const plan_request *request, plan_band band,
                                       const plan_family *previous);
