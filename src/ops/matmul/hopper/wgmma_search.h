#pragma once

#include "ops/matmul/matmul.h"

/* hopper-wgmma's `propose`: the settings that wgmma_cost() likes best, among those that agree with
 * the pins. */
void wgmma_propose(const plan_task *task, proposal_list *list);
