/* What a matmul workload must give, in f64. */
#pragma once

#include "stages.h"

int matmul_expect(const workload *base, sample *expected);
