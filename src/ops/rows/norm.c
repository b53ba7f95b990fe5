/* The RMS norm and the layer norm. */
#include "base/sized.h"
#include "base/util.h"
#include "core/graph/graph.h"
#include "core/stream/stream.h"
#include "ops/rows/rows.h"

#include <float.h>
#include <inttypes.h>
#include <stdio.h>

#define FIELD(member, macro)                                                                       \
    { #member, macro, FIELD_AT(norm_problem, member), .universal = true }

static const problem_field fields[] = {
    FIELD(n, "N"),
    FIELD(ldx, "LDX"),
    FIELD(ldy, "LDY"),
    FIELD(ldr, "LDR"),
    FIELD(dtype, "IN_TYPE"),
    FIELD(out_dtype, "OUT_TYPE"),
    FIELD(residual_dtype, "RESIDUAL_TYPE"),
    FIELD(weight_dtype, "WEIGHT_TYPE"),
    FIELD(centred, "CENTRED"),
};

static void describe(const void *problem, int64_t m, char *out, size_t size) {
    const norm_problem *p = problem;
    snprintf(out, size, "%" PRId64 "x%" PRId64 " in %s", m, p->n, lathe_dtype_name(p->dtype));
}

static uint64_t traffic(const void *problem, const void *context) {
    const norm_problem *p = problem;
    const norm_call *call = context;
    const size_t sums = (size_t) !!call->residual.handle + !!call->sum.handle;
    const size_t vectors = (size_t) !!call->weight.handle + !!call->bias.handle;
    const size_t each = lathe_dtype_size(p->dtype) + lathe_dtype_size(p->out_dtype) +
                        sums * lathe_dtype_size(p->residual_dtype);
    return (uint64_t)p->n *
           ((uint64_t)call->m * each + vectors * lathe_dtype_size(p->weight_dtype));
}

enum { Y, X, WEIGHT, BIAS, RESIDUAL, SUM, OPERAND_COUNT };

#define AT(member) OPERAND_AT(lathe_norm_args, norm_call, member)

static const operand_spec operands[OPERAND_COUNT] = {
    [Y] = {"y", OPERAND_WRITTEN, AT(y)},
    [X] = {"x", OPERAND_READ, AT(x), .in_place = &operands[Y]},
    [WEIGHT] = {"the weight", OPERAND_READ, AT(weight)},
    [BIAS] = {"the bias", OPERAND_READ, AT(bias)},
    [RESIDUAL] = {"the residual", OPERAND_READ, AT(residual), .in_place = &operands[SUM]},
    [SUM] = {"the sum", OPERAND_WRITTEN, AT(sum)},
};

/* The same for every M, so that a row's bits do not depend on it. */
static plan_settings default_settings(const lathe_device_info *device,
                                      const norm_problem *problem) {
    return (plan_settings){{team_threads(device, problem->n, 4, 1024)}};
}

static void propose(const plan_task *task, proposal_list *list) {
    proposals_add(list, default_settings(task->device, task->problem));
}

static lathe_status sources(const plan_task *task, const int32_t *settings, source_sink *sink) {
    const norm_problem *problem = task->problem;
    return team_source(task, settings, "portable/rows/norm.cu", problem->n, 4, sink);
}

static void encode_with(const int32_t *settings, const norm_problem *problem, backend_kernel *entry,
                        const norm_call *call, encoding *out) {
    team_encode_launch(entry, settings, call->m, out);
    encode_place(out, call->y);
    encode_place(out, call->x);
    encode_place(out, call->weight);
    encode_place(out, call->bias);
    encode_place(out, call->residual);
    encode_place(out, call->sum);
    ENCODE(out, float, problem->epsilon);
}

static lathe_status encode(const plan_kernel *kernel, const void *call, encoding *out) {
    encode_with(kernel->settings.values, kernel->task.problem, kernel->programs->entry, call, out);
    return LATHE_OK;
}

lathe_status norm_source(const lathe_device_info *device, const norm_problem *problem,
                         source_sink *sink) {
    const plan_settings settings = default_settings(device, problem);
    return sources(&(plan_task){&norm_spec, device, problem, {1, ROWS_MAX_M}}, settings.values,
                   sink);
}

void norm_encode(const lathe_device_info *device, const norm_problem *problem,
                 backend_kernel *entry, const norm_call *call, encoding *out) {
    const plan_settings settings = default_settings(device, problem);
    encode_with(settings.values, problem, entry, call, out);
}

#define NORM_FAMILY                                                                                \
    .revision = 1, .settings = {team_settings, 1}, .propose = propose, .sources = sources,         \
    .encode = encode

static const plan_family cuda_family = {"cuda-norm", LATHE_BACKEND_CUDA, NORM_FAMILY};
static const plan_family opencl_family = {"opencl-norm", LATHE_BACKEND_OPENCL, NORM_FAMILY};
static const plan_family *const families[] = {&cuda_family, &opencl_family, NULL};

const operator_spec norm_spec = {
    .name = "normalise",
    .fields = fields,
    .field_count = COUNT_OF(fields),
    .problem_size = sizeof(norm_problem),
    .describe = describe,
    .traffic = traffic,
    .operands = operands,
    .operand_count = OPERAND_COUNT,
    .call_size = sizeof(norm_call),
    .m_at = offsetof(norm_call, m),
    .families = families,
};

lathe_status norm_read_epsilon(const char *caller, double given, float *epsilon) {
    if (!(given >= 0 && given <= FLT_MAX))
        return FAIL(LATHE_ERROR_INVALID, "%s: epsilon is %g, but must be 0 to %g", caller, given,
                    FLT_MAX);
    *epsilon = given == 0 ? 1e-6F : (float)given;
    return LATHE_OK;
}

static lathe_status read_problem(const char *caller, const lathe_norm_desc *desc, norm_problem *p) {
    TRY(rows_read_size(caller, "n", desc->n, 0, 1, &p->n));
    TRY(rows_read_size(caller, "ldx", desc->ldx, p->n, p->n, &p->ldx));
    TRY(rows_read_size(caller, "ldy", desc->ldy, p->n, p->n, &p->ldy));
    TRY(rows_read_size(caller, "ldr", desc->ldr, p->n, p->n, &p->ldr));
    TRY(rows_read_dtype(caller, "dtype", desc->dtype, LATHE_DTYPE_DEFAULT, &p->dtype));
    TRY(rows_read_dtype(caller, "out_dtype", desc->out_dtype, p->dtype, &p->out_dtype));
    TRY(rows_read_dtype(caller, "residual_dtype", desc->residual_dtype, p->dtype,
                        &p->residual_dtype));
    TRY(rows_read_dtype(caller, "weight_dtype", desc->weight_dtype, p->dtype, &p->weight_dtype));
    if (desc->flags & ~(uint64_t)LATHE_NORM_LAYER)
        return FAIL(LATHE_ERROR_INVALID, "%s: flags has unknown bits, 0x%" PRIx64, caller,
                    desc->flags & ~(uint64_t)LATHE_NORM_LAYER);
    p->centred = desc->flags & LATHE_NORM_LAYER;
    return norm_read_epsilon(caller, desc->epsilon, &p->epsilon);
}

static operator_plan *plan_of(const lathe_norm *handle) {
    return (operator_plan *)handle;
}

lathe_status lathe_norm_create(lathe_device *device, const lathe_norm_desc *desc,
                               lathe_norm **plan) {
    REQUIRE_OUTPUT(plan);
    REQUIRE(device);
    REQUIRE(desc);
    lathe_norm_desc own;
    TRY(SIZED_READ(&own, desc));
    norm_problem problem = {0};
    TRY(read_problem(__func__, &own, &problem));
    operator_plan *made;
    TRY(rows_plan_create(__func__, device, &norm_spec, &problem, own.m, own.kernel, &made));
    *plan = (lathe_norm *)made;
    return LATHE_OK;
}

lathe_norm *lathe_norm_retain(lathe_norm *plan) {
    if (plan)
        resource_retain(&plan_of(plan)->resource);
    return plan;
}

void lathe_norm_release(lathe_norm *plan) {
    if (plan)
        resource_release(&plan_of(plan)->resource);
}

lathe_device *lathe_norm_device(const lathe_norm *plan) {
    return plan ? plan_of(plan)->resource.device : NULL;
}

typedef struct norm_run {
    plan_run base;
    norm_call call;
} norm_run;

static lathe_status prepare(norm_run *run, operator_plan *plan, const lathe_norm_args *given,
                            const char *caller) {
    lathe_norm_args args;
    TRY(sized_read(&args, sizeof args, given, caller));
    TRY(run_begin(&run->base, plan, &args.m, false, caller));
    const norm_problem *p = plan->task.problem;
    const size_t weight = lathe_dtype_size(p->weight_dtype);
    const size_t residual = lathe_dtype_size(p->residual_dtype);
    const operand_shape shapes[OPERAND_COUNT] = {
        [Y] = {args.m, p->n, p->ldy, lathe_dtype_size(p->out_dtype)},
        [X] = {args.m, p->n, p->ldx, lathe_dtype_size(p->dtype)},
        [WEIGHT] = {1, p->n, p->n, args.weight ? weight : 0},
        [BIAS] = {1, p->n, p->n, args.bias ? weight : 0},
        [RESIDUAL] = {args.m, p->n, p->ldr, args.residual ? residual : 0},
        [SUM] = {args.m, p->n, p->ldr, args.sum ? residual : 0},
    };
    run->call = (norm_call){.m = args.m};
    TRY(run_place(&run->base, &args, shapes, &run->call));
    return run_finish(&run->base, &run->call);
}

lathe_status lathe_norm_run(lathe_norm *plan, lathe_stream *stream, const lathe_norm_args *args) {
    REQUIRE(plan);
    REQUIRE(stream);
    REQUIRE(args);
    TRY(device_check_same(stream->device, lathe_norm_device(plan), "the plan", __func__));
    norm_run run;
    TRY(prepare(&run, plan_of(plan), args, __func__));
    return stream_submit(stream, &run.base.command);
}

lathe_status lathe_graph_add_norm(lathe_graph *graph, const lathe_after *after, lathe_norm *plan,
                                  const lathe_norm_args *args, lathe_node *node) {
    if (node)
        *node = 0;
    REQUIRE(graph);
    REQUIRE(plan);
    REQUIRE(args);
    norm_run run;
    TRY(prepare(&run, plan_of(plan), args, __func__));
    return graph_add(graph, after, &run.base.command, node);
}

lathe_status lathe_executable_update_norm(lathe_executable *executable, lathe_node node,
                                          lathe_norm *plan, const lathe_norm_args *args) {
    REQUIRE(executable);
    REQUIRE(plan);
    REQUIRE(args);
    norm_run run;
    TRY(prepare(&run, plan_of(plan), args, __func__));
    return executable_update(executable, node, &run.base.command);
}
