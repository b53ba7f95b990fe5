/* Which settings of ampere-mma to try first. */
#pragma once

#include "ops/matmul/matmul.h"

void ampere_propose(const plan_task *task, proposal_list *list);
