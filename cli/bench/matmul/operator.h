/* Matmuls and gated MLP blocks, for the harness. */
#pragma once

#include "bench/harness/operator.h"

extern const bench_operator matmul_operator;
