/* From a caller's operands to a command, which is run, added to a graph, or put in a node's place.
 * An operator calls the three functions in turn. None of them allocates. */
#pragma once

#include "core/memory/buffer.h"
#include "plan/plan.h"

/* An operand as rows of elements. */
typedef struct operand_shape {
    int64_t rows, columns, stride;
    size_t element; /* bytes, and its alignment; 0 if the run does not use the operand */
} operand_shape;

/* An operand in use. Sizes are in bytes. */
typedef struct placed_operand {
    const operand_spec *spec;
    buffer_range range;
    size_t row_bytes, pitch, extent;
} placed_operand;

/* Put it on the stack, uninitialised. */
typedef struct plan_run {
    operator_plan *plan;
    const band_choice *band;
    const char *caller;
    bool weights_frozen; /* all of them, and the kernel may load them early */
    bool has_workspace;  /* the caller's */
    size_t count, link_count;
    batch_link links[ENCODER_MAX_LINKS];
    placed_operand operands[PLAN_MAX_OPERANDS + 1];
    command_use uses[PLAN_MAX_OPERANDS + 2]; /* each operand's, then the plan's */
    command command;
} plan_run;

/* Checks the device and M, where 0 and LATHE_BATCH() become the plan's largest. */
lathe_status run_begin(plan_run *run, operator_plan *plan, int64_t *m, bool may_load_early,
                       const char *caller);

/* For an operator with one more count, such as of sequences, which its call has as an int64_t `at`
 * that offset. If the count is LATHE_BATCH(), it follows the batch, and becomes `range.max_m`. */
void run_follow_batch(plan_run *run, int64_t *count, plan_band range, size_t at);

/* Checks the operands in `args` against a shape for each, and against each other. Sets the memory
 * of those in use in `call`, which starts as zeros, and sets `weights_frozen`. */
lathe_status run_place(plan_run *run, const void *args, const operand_shape *shapes, void *call);

/* Makes run->command, which borrows the finished call. */
lathe_status run_finish(plan_run *run, const void *call);
