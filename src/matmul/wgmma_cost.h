#pragma once

#include "matmul/wgmma_tiling.h"

/* Roughly the clock cycles that a call takes on cold weights. Good only for ranking settings. */
double wgmma_cost(wgmma_work work);
