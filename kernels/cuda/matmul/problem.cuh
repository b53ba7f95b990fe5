// What every matmul kernel derives from its problem's defines.
#pragma once

#include "arch/types.cuh"

using input = type_of<IN_TYPE>::type;
using output = type_of<OUT_TYPE>::type;

constexpr int MATRICES = GATED ? 2 : 1; // of weights

// Floats from one row to the next of the partial sums that a split of K leaves in global memory.
constexpr i64 PARTIAL_STRIDE = ceil_div<i64>(N, 8) * 8;
