/* A model of ampere-mma's time, for ranking its settings. */
#pragma once

#include "ops/matmul/matmul.h"

/* In nanoseconds on an H100 with this device's count of SMs, for the band's largest M. The
 * settings must be valid, and say how many blocks share an SM. */
double ampere_cost(const plan_task *task, const int32_t *s);
