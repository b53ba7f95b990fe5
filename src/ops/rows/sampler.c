/* Sampling from logits. */
#include "base/sized.h"
#include "base/util.h"
#include "core/graph/graph.h"
#include "core/stream/stream.h"
#include "ops/rows/rows.h"

#include <inttypes.h>
#include <stdio.h>

typedef struct sampler_call {
    op_memory tokens, logits, sampling, lengths, history;
    int64_t m, history_length;
} sampler_call;

#define FIELD(member, macro)                                                                       \
    { #member, macro, FIELD_AT(sampler_problem, member), .universal = true }

static const problem_field fields[] = {FIELD(n, "N"), FIELD(ld, "LD"), FIELD(dtype, "IN_TYPE")};

static void describe(const void *problem, int64_t m, char *out, size_t size) {
    const sampler_problem *p = problem;
    snprintf(out, size, "%" PRId64 "x%" PRId64 " logits in %s", m, p->n,
             lathe_dtype_name(p->dtype));
}

static uint64_t traffic(const void *problem, const void *context) {
    const sampler_problem *p = problem;
    const sampler_call *call = context;
    return (uint64_t)(call->m * p->n) * lathe_dtype_size(p->dtype);
}

enum { TOKENS, LOGITS, SAMPLING, LENGTHS, HISTORY, OPERAND_COUNT };

#define AT(member) OPERAND_AT(lathe_sampler_args, sampler_call, member)

static const operand_spec operands[OPERAND_COUNT] = {
    [TOKENS] = {"`tokens`", OPERAND_WRITTEN, AT(tokens)},
    [LOGITS] = {"`logits`", OPERAND_READ, AT(logits)},
    [SAMPLING] = {"`sampling`", OPERAND_WRITTEN, AT(sampling)},
    [LENGTHS] = {"`lengths`", OPERAND_WRITTEN, AT(lengths)},
    [HISTORY] = {"`history`", OPERAND_WRITTEN, AT(history)},
};

enum { HOPPER = 90, CLUSTER = 8, LEAST_FOR_CLUSTER = 16384 };

/* A cluster holds a whole vocabulary in its registers. The settings are the same for every M, so
 * that an update may change it. */
static void propose(const plan_task *task, proposal_list *list) {
    const sampler_problem *problem = task->problem;
    const bool cuda = task->device->backend == LATHE_BACKEND_CUDA;
    const int32_t blocks =
        cuda && task->device->compute_capability >= HOPPER && problem->n > LEAST_FOR_CLUSTER
            ? CLUSTER
            : 1;
    const int32_t threads = team_threads(task->device, problem->n / blocks, 4, 1024);
    proposals_add(list, (plan_settings){{threads, cuda ? blocks : 0}});
}

static lathe_status sources(const plan_task *task, const int32_t *settings, source_sink *sink) {
    const sampler_problem *problem = task->problem;
    const int32_t most_turns = settings[TEAM_BLOCKS] > 1 ? 8 : 4;
    return team_source(task, settings, "portable/rows/sample.cu", problem->n, most_turns, sink);
}

static lathe_status encode(const plan_kernel *kernel, const void *context, encoding *out) {
    const sampler_call *call = context;
    team_encode_launch(kernel->programs->entry, kernel->settings.values, call->m, out);
    encode_place(out, call->tokens);
    encode_place(out, call->logits);
    encode_place(out, call->sampling);
    encode_place(out, call->lengths);
    encode_place(out, call->history);
    ENCODE(out, int32_t, (int32_t)call->history_length);
    return LATHE_OK;
}

#define SAMPLER_FAMILY(setting_count)                                                              \
    .revision = 1, .settings = {team_settings, setting_count}, .propose = propose,                 \
    .sources = sources, .encode = encode

static const plan_family cuda_family = {"cuda-sample", LATHE_BACKEND_CUDA, SAMPLER_FAMILY(2)};
static const plan_family opencl_family = {"opencl-sample", LATHE_BACKEND_OPENCL, SAMPLER_FAMILY(1)};
static const plan_family *const families[] = {&cuda_family, &opencl_family, NULL};

const operator_spec sampler_spec = {
    .name = "sample",
    .fields = fields,
    .field_count = COUNT_OF(fields),
    .problem_size = sizeof(sampler_problem),
    .describe = describe,
    .traffic = traffic,
    .operands = operands,
    .operand_count = OPERAND_COUNT,
    .call_size = sizeof(sampler_call),
    .m_at = offsetof(sampler_call, m),
    .families = families,
};

static operator_plan *plan_of(const lathe_sampler *handle) {
    return (operator_plan *)handle;
}

lathe_status lathe_sampler_create(lathe_device *device, const lathe_sampler_desc *desc,
                                  lathe_sampler **plan) {
    REQUIRE_OUTPUT(plan);
    REQUIRE(device);
    REQUIRE(desc);
    lathe_sampler_desc own;
    TRY(SIZED_READ(&own, desc));
    sampler_problem problem = {0};
    TRY(rows_read_size(__func__, "n", own.n, 0, 1, &problem.n));
    TRY(rows_read_size(__func__, "ld", own.ld, problem.n, problem.n, &problem.ld));
    TRY(rows_read_dtype(__func__, "dtype", own.dtype, LATHE_F32, &problem.dtype));
    if (own.reserved)
        return FAIL(LATHE_ERROR_INVALID, "%s: reserved is %u, but must be 0", __func__,
                    own.reserved);
    operator_plan *made;
    TRY(rows_plan_create(__func__, device, &sampler_spec, &problem, own.m, own.kernel, &made));
    *plan = (lathe_sampler *)made;
    return LATHE_OK;
}

lathe_sampler *lathe_sampler_retain(lathe_sampler *plan) {
    if (plan)
        resource_retain(&plan_of(plan)->resource);
    return plan;
}

void lathe_sampler_release(lathe_sampler *plan) {
    if (plan)
        resource_release(&plan_of(plan)->resource);
}

lathe_device *lathe_sampler_device(const lathe_sampler *plan) {
    return plan ? plan_of(plan)->resource.device : NULL;
}

typedef struct sampler_run {
    plan_run base;
    sampler_call call;
} sampler_run;

static lathe_status prepare(sampler_run *run, operator_plan *plan, const lathe_sampler_args *given,
                            const char *caller) {
    lathe_sampler_args args;
    TRY(sized_read(&args, sizeof args, given, caller));
    TRY(run_begin(&run->base, plan, &args.m, false, caller));
    run->call = (sampler_call){.m = args.m};
    if (args.history && !args.lengths)
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: `history` needs `lengths`, which say where each token goes", caller);
    if (args.history_length && !args.history)
        return FAIL(LATHE_ERROR_INVALID, "%s: history_length is set, but there is no `history`",
                    caller);
    if (args.history)
        TRY(rows_read_size(caller, "history_length", args.history_length, 0, 1,
                           &run->call.history_length));
    const sampler_problem *p = plan->task.problem;
    const int64_t words = args.m * (int64_t)(sizeof(lathe_sampling) / sizeof(uint64_t));
    const operand_shape shapes[OPERAND_COUNT] = {
        [TOKENS] = {1, args.m, args.m, sizeof(int32_t)},
        [LOGITS] = {args.m, p->n, p->ld, lathe_dtype_size(p->dtype)},
        [SAMPLING] = {1, words, words, args.sampling ? sizeof(uint64_t) : 0},
        [LENGTHS] = {1, args.m, args.m, args.lengths ? sizeof(int32_t) : 0},
        [HISTORY] = {args.m, args.history_length, args.history_length,
                     args.history ? sizeof(int32_t) : 0},
    };
    TRY(run_place(&run->base, &args, shapes, &run->call));
    return run_finish(&run->base, &run->call);
}

lathe_status lathe_sampler_run(lathe_sampler *plan, lathe_stream *stream,
                               const lathe_sampler_args *args) {
    REQUIRE(plan);
    REQUIRE(stream);
    REQUIRE(args);
    TRY(device_check_same(stream->device, lathe_sampler_device(plan), "the plan", __func__));
    sampler_run run;
    TRY(prepare(&run, plan_of(plan), args, __func__));
    return stream_submit(stream, &run.base.command);
}

lathe_status lathe_graph_add_sampler(lathe_graph *graph, const lathe_after *after,
                                     lathe_sampler *plan, const lathe_sampler_args *args,
                                     lathe_node *node) {
    if (node)
        *node = 0;
    REQUIRE(graph);
    REQUIRE(plan);
    REQUIRE(args);
    sampler_run run;
    TRY(prepare(&run, plan_of(plan), args, __func__));
    return graph_add(graph, after, &run.base.command, node);
}

lathe_status lathe_executable_update_sampler(lathe_executable *executable, lathe_node node,
                                             lathe_sampler *plan, const lathe_sampler_args *args) {
    REQUIRE(executable);
    REQUIRE(plan);
    REQUIRE(args);
    sampler_run run;
    TRY(prepare(&run, plan_of(plan), args, __func__));
    return executable_update(executable, node, &run.base.command);
}
