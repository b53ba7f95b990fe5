/* Attention's run on a stream, as a graph's node, and as a node's update. */
#include "base/sized.h"
#include "core/graph/graph.h"
#include "core/stream/stream.h"
#include "ops/attention/plan.h"

#include <float.h>

typedef struct attention_run {
    plan_run base;
    attention_call call;
} attention_run;

static lathe_status read_scale(const attention_problem *problem, const char *name, float given,
                               const char *caller, float *scale) {
    *scale = given != 0 ? given : 1;
    if (!problem->fp8_cache && *scale != 1)
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: %s was given, but the plan was made without LATHE_ATTENTION_FP8_CACHE",
                    caller, name);
    if (!(*scale >= FLT_MIN && *scale <= FLT_MAX))
        return FAIL(LATHE_ERROR_INVALID, "%s: %s is %g, but must be finite and at least %g", caller,
                    name, (double)given, (double)FLT_MIN);
    return LATHE_OK;
}

static lathe_status read_sequences(attention_run *run, const attention_problem *problem,
                                   int64_t given, const char *caller) {
    if (!problem->ragged && given)
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: sequences was given, but without LATHE_ATTENTION_RAGGED there is one for "
                    "each of the M tokens",
                    caller);
    run_follow_batch(&run->base, &given, (plan_band){1, problem->sequences},
                     offsetof(attention_call, sequences));
    if (given < 0 || given > problem->sequences)
        return FAIL(LATHE_ERROR_INVALID, "%s: sequences is %lld, but the plan covers 1 to %d",
                    caller, (long long)given, problem->sequences);
    run->call.sequences = given || !problem->ragged ? given : problem->sequences;
    return LATHE_OK;
}

static lathe_status prepare(attention_run *run, lathe_attention *plan,
                            const lathe_attention_args *given, const char *caller) {
    lathe_attention_args args;
    TRY(sized_read(&args, sizeof args, given, caller));
    TRY(run_begin(&run->base, attention_plan(plan), &args.m, false, caller));

    const attention_problem *problem = attention_plan(plan)->task.problem;
    attention_call *call = &run->call;
    *call = (attention_call){.m = args.m};
    TRY(read_sequences(run, problem, args.sequences, caller));
    TRY(read_scale(problem, "k_scale", args.k_scale, caller, &call->k_scale));
    TRY(read_scale(problem, "v_scale", args.v_scale, caller, &call->v_scale));
    operand_shape shapes[ATTENTION_OPERAND_COUNT];
    attention_shapes(problem, args.m, problem->ragged ? call->sequences : args.m, shapes);
    TRY(run_place(&run->base, &args, shapes, call));
    return run_finish(&run->base, call);
}

lathe_status lathe_attention_run(lathe_attention *plan, lathe_stream *stream,
                                 const lathe_attention_args *args) {
    REQUIRE(plan);
    REQUIRE(stream);
    REQUIRE(args);
    TRY(device_check_same(stream->device, lathe_attention_device(plan), "the plan", __func__));
    attention_run run;
    TRY(prepare(&run, plan, args, __func__));
    return stream_submit(stream, &run.base.command);
}

lathe_status lathe_graph_add_attention(lathe_graph *graph, const lathe_after *after,
                                       lathe_attention *plan, const lathe_attention_args *args,
                                       lathe_node *node) {
    if (node)
        *node = 0;
    REQUIRE(graph);
    REQUIRE(plan);
    REQUIRE(args);
    attention_run run;
    TRY(prepare(&run, plan, args, __func__));
    return graph_add(graph, after, &run.base.command, node);
}

lathe_status lathe_executable_update_attention(lathe_executable *executable, lathe_node node,
                                               lathe_attention *plan,
                                               const lathe_attention_args *args) {
    REQUIRE(executable);
    REQUIRE(plan);
    REQUIRE(args);
    attention_run run;
    TRY(prepare(&run, plan, args, __func__));
    return executable_update(executable, node, &run.base.command);
}
