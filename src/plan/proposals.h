/* The settings that a family finds worth timing, and how they are made to agree with pins. */
#pragma once

#include "plan/operator.h"
#include "plan/settings.h"

enum { PLAN_MAX_PROPOSALS = 64 };

typedef struct proposal_list {
    const setting_pins *pins; /* never NULL */
    size_t count;
    bool overflowed;
    plan_settings items[PLAN_MAX_PROPOSALS];
} proposal_list;

/* Skips settings that the list already has. */
void proposals_add(proposal_list *list, plan_settings settings);

/* A family's proposals for a task that it can run, the expected best first; `pins` may be NULL.
 * With pins, those that agree with them come first. The others are given the pinned values and, if
 * they are then not valid, the fewest and smallest further changes that make them so. Fails if that
 * leaves none. */
lathe_status proposals_gather(const plan_family *family, const plan_task *task,
                              const setting_pins *pins, proposal_list *list);
