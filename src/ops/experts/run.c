/* An expert block's plan once it is made: its runs, and what it tells of itself. */
#include "base/sized.h"
#include "core/graph/graph.h"
#include "core/stream/stream.h"
#include "ops/experts/routed.h"
#include "weights/weights.h"

static operator_plan *plan_of(const lathe_experts *handle) {
    return (operator_plan *)handle;
}

lathe_experts *lathe_experts_retain(lathe_experts *plan) {
    if (plan)
        resource_retain(&plan_of(plan)->resource);
    return plan;
}

void lathe_experts_release(lathe_experts *plan) {
    if (plan)
        resource_release(&plan_of(plan)->resource);
}

lathe_device *lathe_experts_device(const lathe_experts *plan) {
    return plan ? plan_of(plan)->resource.device : NULL;
}

lathe_status lathe_experts_get_info(const lathe_experts *plan, int64_t m,
                                    lathe_experts_info *info) {
    REQUIRE(plan);
    REQUIRE(info);
    const operator_plan *block = plan_of(plan);
    const band_choice *up, *down;
    TRY(plan_find_band(block, &m, __func__, &up));
    down = up;
    if (up->choice.family != &hopper_experts_family) {
        const int64_t pairs = m * ((const routed_problem *)block->task.problem)->top_k;
        up = plan_band_of(block->parts[0], pairs), down = plan_band_of(block->parts[1], pairs);
    }
    const lathe_experts_info ours = {.up_kernel = up->name,
                                     .down_kernel = down->name,
                                     .workspace_bytes = block->workspace_bytes,
                                     .up_tuned = up->tuned,
                                     .down_tuned = down->tuned};
    return SIZED_WRITE(info, &ours);
}

/* A matmul would take the first matrices of a larger bank. */
static lathe_status check_experts(const char *name, const lathe_weights *bank,
                                  const routed_problem *problem, const char *caller) {
    if (!bank || bank->info.matrices == problem->experts)
        return LATHE_OK;
    return FAIL(LATHE_ERROR_INVALID, "%s: %s has %lld experts, but the plan has %lld", caller, name,
                (long long)bank->info.matrices, (long long)problem->experts);
}

#define OPERAND(member) .member = args.member, .member##_offset = args.member##_offset

static lathe_status prepare(routed_run *run, lathe_experts *plan, const lathe_experts_args *given,
                            bool may_load_early, const char *caller) {
    lathe_experts_args args;
    TRY(sized_read(&args, sizeof args, given, caller));
    if (!args.up || !args.down)
        return FAIL(LATHE_ERROR_INVALID, "%s: %s is NULL", caller, args.up ? "down" : "up");
    const routed_problem *problem = plan_of(plan)->task.problem;
    TRY(check_experts("up", args.up, problem, caller));
    TRY(check_experts("gate", args.gate, problem, caller));
    TRY(check_experts("down", args.down, problem, caller));
    routed_args routed = {OPERAND(x),
                          OPERAND(logits),
                          OPERAND(choices),
                          OPERAND(choice_weights),
                          OPERAND(residual),
                          OPERAND(out),
                          OPERAND(workspace),
                          .products = {{.weights = args.up,
                                        .gate_weights = args.gate,
                                        .bias = args.up_bias,
                                        .bias_offset = args.up_bias_offset},
                                       {.weights = args.down,
                                        .bias = args.down_bias,
                                        .bias_offset = args.down_bias_offset}},
                          .m = args.m,
                          .alpha = 1,
                          .beta = args.residual ? 1 : 0};
    return routed_prepare(run, plan_of(plan), &routed, may_load_early, caller);
}

lathe_status lathe_experts_run(lathe_experts *plan, lathe_stream *stream,
                               const lathe_experts_args *args) {
    REQUIRE(plan);
    REQUIRE(stream);
    REQUIRE(args);
    TRY(device_check_same(stream->device, lathe_experts_device(plan), "the plan", __func__));
    routed_run run;
    TRY(prepare(&run, plan, args, true, __func__));
    return stream_submit(stream, &run.base.command);
}

lathe_status lathe_graph_add_experts(lathe_graph *graph, const lathe_after *after,
                                     lathe_experts *plan, const lathe_experts_args *args,
                                     lathe_node *node) {
    if (node)
        *node = 0;
    REQUIRE(graph);
    REQUIRE(plan);
    REQUIRE(args);
    routed_run run;
    TRY(prepare(&run, plan, args, true, __func__));
    return graph_add(graph, after, &run.base.command, node);
}

lathe_status lathe_executable_update_experts(lathe_executable *executable, lathe_node node,
                                             lathe_experts *plan, const lathe_experts_args *args) {
    REQUIRE(executable);
    REQUIRE(plan);
    REQUIRE(args);
    routed_run run;
    TRY(prepare(&run, plan, args, executable_loads_early(executable, node), __func__));
    return executable_update(executable, node, &run.base.command);
}
