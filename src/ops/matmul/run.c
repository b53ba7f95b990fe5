/* From a caller's operands to a command, which is run, added to a graph, or put in a node's place.
 */
#include "base/sized.h"
#include "core/graph/graph.h"
#include "core/memory/buffer.h"
#include "core/stream/stream.h"
#include "ops/matmul/plan.h"

/* A matrix in device memory. Sizes are in bytes. */
typedef struct operand {
    const char *name;
    buffer_range range;
    size_t row_bytes, pitch, extent;
} operand;

/* In this order: what a run writes, then what it reads. */
enum { C, WORKSPACE, A, B, GATE, BIAS, RESIDUAL, OPERAND_COUNT };

enum { WORKSPACE_ALIGNMENT = 256 };

/* A command with all that it points to. */
typedef struct matmul_run {
    const lathe_device *device;
    const char *caller;
    bool may_load_early;
    operand operands[OPERAND_COUNT]; /* those not in use have no resource */
    matmul_call call;
    command_use uses[OPERAND_COUNT + 1];
    command command;
} matmul_run;

/* On CUDA its address, on OpenCL its place in the cl_mem. */
static size_t position_of(const matmul_run *run, op_memory memory) {
    return (run->device->backend->memory_is_addressed ? (uintptr_t)memory.handle : 0) +
           memory.offset;
}

static lathe_status place(matmul_run *run, int index, const lathe_buffer *buffer, size_t offset,
                          size_t alignment) {
    operand *it = &run->operands[index];
    TRY(buffer_get_range(buffer, run->device, offset, it->extent, it->name, run->caller,
                         &it->range));
    const size_t excess = position_of(run, it->range.memory) & (alignment - 1);
    if (excess)
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: %s must start at a multiple of %zu bytes, but with its offset of %zu it "
                    "is %zu past one",
                    run->caller, it->name, alignment, offset, excess);
    return LATHE_OK;
}

static lathe_status place_matrix(matmul_run *run, int index, const lathe_buffer *buffer,
                                 size_t offset, int64_t rows, int64_t columns, int64_t stride,
                                 size_t element) {
    static const char *const names[] = {
        [A] = "operand A",   [B] = "operand B",   [C] = "operand C",
        [GATE] = "the gate", [BIAS] = "the bias", [RESIDUAL] = "the residual"};
    operand *it = &run->operands[index];
    it->name = names[index];
    it->row_bytes = (size_t)columns * element;
    it->pitch = (size_t)stride * element;
    it->extent = (size_t)(rows - 1) * it->pitch + it->row_bytes;
    return place(run, index, buffer, offset, element);
}

static lathe_status place_operands(matmul_run *run, const lathe_matmul *plan,
                                   const lathe_matmul_args *args, float beta) {
    const matmul_problem *p = &plan->problem;
    if (args->bias && !p->bias)
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: a bias was given, but the plan was made without LATHE_MATMUL_BIAS",
                    run->caller);
    if (args->gate && !p->gated)
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: a gate was given, but the plan was made without LATHE_MATMUL_GATED",
                    run->caller);

    const size_t in = lathe_dtype_size(p->dtype), out = lathe_dtype_size(p->out_dtype);
    const int64_t b_rows = p->b_layout == LATHE_LAYOUT_KN ? p->k : p->n;
    const int64_t b_columns = p->b_layout == LATHE_LAYOUT_KN ? p->n : p->k;
    TRY(place_matrix(run, A, args->a, args->a_offset, args->m, p->k, p->lda, in));
    TRY(place_matrix(run, B, args->b, args->b_offset, b_rows, b_columns, p->ldb, in));
    TRY(place_matrix(run, C, args->c, args->c_offset, args->m, p->n, p->ldc, out));
    if (p->gated)
        TRY(place_matrix(run, GATE, args->gate, args->gate_offset, b_rows, b_columns, p->ldb, in));
    if (p->bias)
        TRY(place_matrix(run, BIAS, args->bias, args->bias_offset, 1, p->n, p->n, in));
    if (args->residual && beta != 0)
        TRY(place_matrix(run, RESIDUAL, args->residual, args->residual_offset, args->m, p->n,
                         p->ldr, out));
    if (!args->workspace || !plan->workspace_bytes)
        return LATHE_OK;
    const size_t size = plan->workspace_bytes;
    run->operands[WORKSPACE] =
        (operand){.name = "the workspace", .row_bytes = size, .pitch = size, .extent = size};
    return place(run, WORKSPACE, args->workspace, args->workspace_offset, WORKSPACE_ALIGNMENT);
}

static bool may_collide(const matmul_run *run, const operand *written, const operand *other,
                        bool may_be_same) {
    const op_memory x = written->range.memory, y = other->range.memory;
    if (!memory_overlaps(run->device, x, written->extent, y, other->extent))
        return false;
    if (x.handle != y.handle && !run->device->backend->memory_is_addressed)
        return true;
    const size_t here = position_of(run, x), there = position_of(run, y), pitch = written->pitch;
    if (may_be_same && here == there && written->extent == other->extent)
        return false;
    if (other->pitch != pitch)
        return true;
    /* They may be different columns of one wider matrix. */
    const size_t gap = (there % pitch + pitch - here % pitch) % pitch;
    return gap < written->row_bytes || gap + other->row_bytes > pitch;
}

static lathe_status check_overlaps(const matmul_run *run) {
    for (int w = C; w <= WORKSPACE && run->operands[w].range.resource; w++) {
        for (int i = w + 1; i < OPERAND_COUNT; i++) {
            const operand *written = &run->operands[w], *other = &run->operands[i];
            const bool may_be_same = w == C && i == RESIDUAL;
            if (other->range.resource && may_collide(run, written, other, may_be_same))
                return FAIL(LATHE_ERROR_INVALID, "%s: %s is written, so it must not overlap %s%s",
                            run->caller, written->name, other->name,
                            may_be_same ? ", unless they are exactly the same elements" : "");
        }
    }
    return LATHE_OK;
}

static lathe_status encode(const encoder *self, op_memory scratch, encoding *out) {
    const plan_band *band = self->context;
    matmul_call call = *(const matmul_call *)self->state;
    if (self->scratch_size)
        call.workspace = scratch;
    return band->choice.family->encode(band->kernel, &call, out);
}

static void set_call(matmul_run *run, const lathe_matmul *plan, int64_t m, float alpha,
                     float beta) {
    const operand *it = run->operands;
    const bool in_place = !it[RESIDUAL].range.resource;
    run->call = (matmul_call){.a = it[A].range.memory,
                              .b = it[B].range.memory,
                              .gate = it[GATE].range.memory,
                              .bias = it[BIAS].range.memory,
                              .c = it[C].range.memory,
                              .residual = it[in_place && beta != 0 ? C : RESIDUAL].range.memory,
                              .workspace = it[WORKSPACE].range.memory,
                              .m = m,
                              .ldr = in_place ? plan->problem.ldc : plan->problem.ldr,
                              .alpha = alpha,
                              .beta = beta,
                              .weights_frozen = run->may_load_early && it[B].range.frozen &&
                                                (!plan->problem.gated || it[GATE].range.frozen)};
}

static lathe_status prepare(matmul_run *run, lathe_matmul *plan, const lathe_matmul_args *given,
                            float alpha, float beta, bool may_load_early, const char *caller) {
    TRY(device_check(plan->resource.device, caller));
    lathe_matmul_args args;
    TRY(sized_read(&args, sizeof args, given, caller));
    const plan_band *band;
    TRY(plan_find_band(plan, &args.m, caller, &band));

    run->device = plan->resource.device;
    run->caller = caller;
    run->may_load_early = may_load_early;
    for (int i = 0; i < OPERAND_COUNT; i++)
        run->operands[i].range = (buffer_range){0};
    TRY(place_operands(run, plan, &args, beta));
    TRY(check_overlaps(run));
    set_call(run, plan, args.m, alpha, beta);

    size_t count = 0;
    run->uses[count++] = (command_use){&plan->resource, ACCESS_ANY};
    for (int i = 0; i < OPERAND_COUNT; i++) {
        const buffer_range *range = &run->operands[i].range;
        if (i <= WORKSPACE && range->frozen)
            return FAIL(LATHE_ERROR_INVALID, "%s: %s is frozen; thaw it to write it", caller,
                        run->operands[i].name);
        const bool early = run->call.weights_frozen && (i == B || i == GATE);
        if (range->resource)
            run->uses[count++] = (command_use){range->resource, i <= WORKSPACE ? ACCESS_WRITE
                                                                : early        ? ACCESS_MAY_BE_EARLY
                                                                               : ACCESS_ANY};
    }
    run->command =
        (command){.encoder = {encode, band, &run->call, sizeof run->call,
                              run->call.workspace.handle ? 0 : band->kernel->workspace_bytes},
                  .name = band->name,
                  .owner = &plan->resource,
                  .uses = run->uses,
                  .use_count = count};
    return LATHE_OK;
}

lathe_status lathe_matmul_run(lathe_matmul *plan, lathe_stream *stream,
                              const lathe_matmul_args *args, float alpha, float beta) {
    REQUIRE(plan);
    REQUIRE(stream);
    REQUIRE(args);
    TRY(device_check_same(stream->device, plan->resource.device, "the plan", __func__));
    matmul_run run;
    TRY(prepare(&run, plan, args, alpha, beta, true, __func__));
    return stream_submit(stream, &run.command);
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
    return graph_add(graph, after, &run.command, node);
}

lathe_status lathe_executable_update_matmul(lathe_executable *executable, lathe_node node,
                                            lathe_matmul *plan, const lathe_matmul_args *args,
                                            float alpha, float beta) {
    REQUIRE(executable);
    REQUIRE(plan);
    REQUIRE(args);
    matmul_run run;
    TRY(prepare(&run, plan, args, alpha, beta, executable_loads_early(executable, node), __func__));
    return executable_update(executable, node, &run.command);
}
