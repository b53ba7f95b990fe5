/* The RMS norm of A. Unless a family fuses it, a launch ahead of the family's writes the normed
 * rows to the workspace, as far apart as the caller's. */
#pragma once

#include "ops/matmul/matmul.h"

lathe_status norm_into_problem(const lathe_matmul_desc *desc, matmul_problem *problem);

extern const prologue_spec matmul_norm;
