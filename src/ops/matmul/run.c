/* A matmul's run on a stream, as a graph's node, and as a node's update. */
#include "base/sized.h"
#include "core/graph/graph.h"
#include "ops/experts/numbered.h"
#include "ops/matmul/packed/operands.h"
#include "ops/matmul/plan.h"
#include "plan/spread.h"

#include <string.h>

typedef union matmul_run {
    struct {
        plan_run base;
        matmul_call call;
    };
    routed_run numbered; /* which starts alike */
} matmul_run;

static lathe_status prepare(matmul_run *run, lathe_matmul *plan, const lathe_matmul_args *given,
                            float alpha, float beta, bool may_load_early, const char *caller) {
    lathe_matmul_args args;
    TRY(sized_read(&args, sizeof args, given, caller));
    if (is_numbered(matmul_plan(plan)))
        return numbered_prepare(&run->numbered, matmul_plan(plan), &args, alpha, beta,
                                may_load_early, caller);
    if (args.group_numbers)
        return FAIL(
            LATHE_ERROR_INVALID,
            "%s: group_numbers was given, but the plan was made without LATHE_MATMUL_GROUP_NUMBERS",
            caller);
    TRY(run_begin(&run->base, matmul_plan(plan), &args.m, may_load_early, caller));

    const matmul_problem *problem = matmul_plan(plan)->task.problem;
    TRY(weights_into_args(problem, &args, caller));
    const bool has_residual = args.residual && beta != 0;
    operand_shape shapes[MATMUL_OPERANDS];
    matmul_shapes(problem, args.m, has_residual, shapes);
    matmul_call *call = &run->call;
    /* A size that the compiler does not know gets the C library's code, not a slow `rep stos`. */
    memset(call, 0, matmul_spec.call_size);
    call->m = args.m;
    call->ldr = has_residual ? problem->ldr : problem->ldc;
    call->stride_r = has_residual ? problem->stride_r : problem->stride_c;
    call->alpha = alpha, call->beta = beta;
    TRY(run_place(&run->base, &args, shapes, call));
    if (problem->batch && has_residual && call->residual.handle == call->c.handle &&
        call->residual.offset == call->c.offset && problem->stride_r != problem->stride_c)
        return FAIL(LATHE_ERROR_INVALID, "%s: the residual is C, but stride_r is not stride_c",
                    caller);
    weights_into_call(problem, &args, call);
    if (!has_residual && beta != 0)
        call->residual = call->c;
    call->weights_frozen = run->base.weights_frozen;
    return run_finish(&run->base, call);
}

lathe_status lathe_matmul_run(lathe_matmul *plan, lathe_stream *stream,
                              const lathe_matmul_args *args, float alpha, float beta) {
    REQUIRE(plan);
    REQUIRE(stream);
    REQUIRE(args);
    TRY(device_check_same(stream->device, lathe_matmul_device(plan), "the plan", __func__));
    matmul_run run;
    TRY(prepare(&run, plan, args, alpha, beta, true, __func__));
    return is_numbered(matmul_plan(plan)) ? stream_submit(stream, &run.base.command)
                                          : submit_spreading(stream, &run.base, &run.call.spread);
}

lathe_status lathe_graph_add_matmul(lathe_graph *graph, const lathe_after *after,
                                    lathe_matmul *plan, const lathe_matmul_args *args, float alpha,
                                    float beta, lathe_node *node) {
    if (node)
        *node = 0;
    REQUIRE(graph);
    REQUIRE(plan);
    REQUIRE(args);
    matmul_run run;
    TRY(prepare(&run, plan, args, alpha, beta, true, __func__));
    return graph_add(graph, after, &run.base.command, node);
}

lathe_status lathe_executable_update_matmul(lathe_executable *executable, lathe_node node,
                                            lathe_matmul *plan, const lathe_matmul_args *args,
                                            float alpha, float beta) {
    REQUIRE(executable);
    REQUIRE(plan);
    REQUIRE(args);
    matmul_run run;
    TRY(prepare(&run, plan, args, alpha, beta, executable_loads_early(executable, node), __func__));
    return executable_update(executable, node, &run.base.command);
}
