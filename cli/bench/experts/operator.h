/* The expert block, for the harness. */
#pragma once

#include "bench/harness/operator.h"

extern const bench_operator experts_operator;
