/* Weights objects as a matmul's B and gate. */
#pragma once

#include "ops/matmul/matmul.h"
#include "plan/run.h"
#include "weights/weights.h"

/* As a description or a run gives them. Without `gate`, a gated plan's `b` holds the gate's rows
 * and then B's. */
typedef struct matmul_weights {
    const lathe_weights *b, *gate;
} matmul_weights;

/* Sets N and K where the description leaves them out. */
void weights_default_shape(lathe_matmul_desc *desc);

/* Adds the weights' form to a problem that is otherwise complete. */
lathe_status weights_into_problem(const lathe_device *device, const lathe_matmul_desc *desc,
                                  matmul_problem *problem);

/* Checks a run's weights against the problem, and turns them into the buffers and offsets in
 * `args`. */
lathe_status weights_into_args(const matmul_problem *problem, lathe_matmul_args *args,
                               const char *caller);

/* Of the packed B or gate, in bytes. */
operand_shape weights_shape(const matmul_problem *problem);

/* Sets the row scales and the columns, once the call has B and the gate. */
void weights_into_call(const matmul_problem *problem, const lathe_matmul_args *args,
                       matmul_call *call);

extern const prologue_spec matmul_gather;
