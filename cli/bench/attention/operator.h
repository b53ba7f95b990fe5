/* Attention, for the benchmark's harness. */
#pragma once

#include "bench/harness/operator.h"
#include "cases.h"

extern const bench_operator attention_operator;
