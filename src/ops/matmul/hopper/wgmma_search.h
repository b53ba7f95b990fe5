#pragma once

#include "ops/matmul/family.h"

/* hopper-wgmma's `propose`: the settings that wgmma_cost() likes best. */
size_t wgmma_propose(const lathe_device_info *device, const matmul_problem *problem,
                     matmul_band band, matmul_settings proposals[MATMUL_MAX_PROPOSALS]);
