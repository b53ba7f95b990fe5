/* Activations that are quantised to fp8 on the way in, by kernels/portable/matmul/quantise_a.cu. */
#pragma once

#include "ops/matmul/matmul.h"

/* Adds the request, if the description makes one, to a problem that has its weights. */
lathe_status quantising_into_problem(const lathe_matmul_desc *desc, matmul_problem *problem);

/* The launch. It leaves codes if the task's problem has `a_codes`, and otherwise their values. Its
 * program is for this slot. */
extern const prologue_spec matmul_quantising;
enum { QUANTISING_SLOT = PLAN_MAX_PROGRAMS - 1 };
