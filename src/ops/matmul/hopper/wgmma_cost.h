#pragma once

#include "ops/matmul/hopper/wgmma_tiling.h"

/* Roughly the clock cycles that a call takes on cold weights. Good only for ranking settings. */
double wgmma_cost(wgmma_work work);
