#include "ops/matmul/norm.h"

#include "base/util.h"
#include "ops/rows/rows.h"

lathe_status norm_into_problem(const lathe_matmul_desc *desc, matmul_problem *problem) {
    static const char caller[] = "lathe_matmul_create";
    problem->rms_norm = desc->flags & LATHE_MATMUL_RMS_NORM;
    if (!problem->rms_norm && desc->epsilon != 0)
        return FAIL(LATHE_ERROR_INVALID, "%s: epsilon is for LATHE_MATMUL_RMS_NORM", caller);
    if (!problem->rms_norm)
        return LATHE_OK;
    if (problem->batch)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "%s: a batch cannot go with an RMS norm", caller);
    if (callers_lda(problem) > ROWS_MAX_SIZE)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "%s: an RMS norm takes K and lda up to %d", caller,
                    ROWS_MAX_SIZE);
    return norm_read_epsilon(caller, desc->epsilon, &problem->epsilon);
}

static norm_problem norm_of(const matmul_problem *p) {
    return (norm_problem){.n = p->k,
                          .ldx = callers_lda(p),
                          .ldy = callers_lda(p),
                          .ldr = p->k,
                          .dtype = p->dtype,
                          .out_dtype = p->dtype,
                          .residual_dtype = p->dtype,
                          .weight_dtype = p->dtype,
                          .epsilon = p->epsilon};
}

static bool needed(const void *problem) {
    return ((const matmul_problem *)problem)->rms_norm;
}

static size_t workspace(const plan_task *task, int64_t m) {
    const matmul_problem *problem = task->problem;
    return ROUND_UP((size_t)(m * callers_lda(problem)) * lathe_dtype_size(problem->dtype), 256);
}

static lathe_status source(const plan_task *task, source_sink *sink) {
    const norm_problem norm = norm_of(task->problem);
    return norm_source(task->device, &norm, sink);
}

static void encode(const plan_task *task, backend_kernel *entry, void *context, encoding *out) {
    matmul_call *call = context;
    const norm_problem norm = norm_of(task->problem);
    norm_encode(
        task->device, &norm, entry,
        &(norm_call){.y = call->workspace, .x = call->a, .weight = call->norm_weight, .m = call->m},
        out);
    call->a = call->workspace;
    call->workspace.offset += workspace(task, call->m);
}

const prologue_spec matmul_norm = {
    .needed = needed, .workspace = workspace, .source = source, .encode = encode};
