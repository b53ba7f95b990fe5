/* Settings for hopper_wgmma.cu on fp8 activations. */
#pragma once

#include "ops/matmul/hopper/wgmma_settings.h"

/* The rules that fp8 adds to wgmma_check_settings(). */
lathe_status fp8_check_tile(const matmul_problem *problem, const int32_t *s);

/* The expected best first. The task's problem has `a_codes`. */
void fp8_search(const plan_task *task, proposal_list *list);
