/* A family of two programs and three operations, made of the device's own kernel. It copies A to
 * the workspace, multiplies the first part of K into the workspace, and adds the second on top. */
#include "base/util.h"
#include "conformance.h"

#include <string.h>

enum { M = 8, N = 136, K = 392, FIRST_K = 256 };
enum { FIRST, SECOND, PARTS };
enum { A_BYTES = M * K * sizeof(uint16_t), SUMS_AT = ROUND_UP(A_BYTES, 256) };

static const plan_family *real;

static matmul_problem part_of(const void *whole, size_t part) {
    matmul_problem problem = *(const matmul_problem *)whole;
    problem.k = part == FIRST ? FIRST_K : K - FIRST_K;
    return problem;
}

static void propose(const plan_task *task, proposal_list *list) {
    const matmul_problem problem = part_of(task->problem, SECOND);
    const plan_task shorter = matmul_task(task->device, &problem, task->band);
    real->propose(&shorter, list);
}

typedef struct part_sink {
    source_sink sink, *next;
    size_t part;
    matmul_problem problem;
} part_sink;

static lathe_status add_part(source_sink *sink, const plan_source *given) {
    const part_sink *it = CONTAINER_OF(sink, part_sink, sink);
    plan_source source = *given;
    source.slot = it->part;
    source.problem = &it->problem;
    return source_add(it->next, &source);
}

static lathe_status sources(const plan_task *task, const int32_t *settings, source_sink *sink) {
    for (size_t part = 0; part < PARTS; part++) {
        part_sink it = {{add_part}, sink, part, part_of(task->problem, part)};
        const plan_task shorter = matmul_task(task->device, &it.problem, task->band);
        TRY(real->sources(&shorter, settings, &it.sink));
    }
    return LATHE_OK;
}

static lathe_status prepare(plan_kernel *kernel) {
    kernel->workspace_bytes = SUMS_AT + M * N * sizeof(float);
    return LATHE_OK;
}

static op_memory past(op_memory memory, size_t bytes) {
    return (op_memory){memory.handle, memory.offset + bytes};
}

static lathe_status encode_part(const plan_kernel *kernel, size_t part, const matmul_call *call,
                                encoding *out) {
    plan_kernel alone;
    memcpy(&alone, kernel, sizeof alone);
    alone.programs[0] = kernel->programs[part];
    alone.task.problem = kernel->programs[part].problem;
    return real->encode(&alone, call, out);
}

static lathe_status encode(const plan_kernel *kernel, const void *context, encoding *out) {
    const matmul_call *call = context;
    *encode_op(out) = (op){.kind = OP_COPY,
                           .copy = {.to = call->workspace,
                                    .from = call->a,
                                    .size = (size_t)call->m * K * sizeof(uint16_t)}};
    matmul_call first = *call, second = *call;
    first.a = call->workspace;
    first.c = second.residual = past(call->workspace, SUMS_AT);
    second.a = past(call->workspace, FIRST_K * sizeof(uint16_t));
    second.b = past(call->b, FIRST_K * sizeof(uint16_t));
    second.beta = 1;
    TRY(encode_part(kernel, FIRST, &first, out));
    return encode_part(kernel, SECOND, &second, out);
}

static void it_conforms_in_every_way(void **state) {
    const fixture *f = *state;
    const lathe_matmul_desc *desc =
        LATHE_MATMUL_DESC(.m = M, .n = N, .k = K, .dtype = LATHE_BF16, .out_dtype = LATHE_F32,
                          .flags = LATHE_MATMUL_OWN_KERNELS | LATHE_MATMUL_UNTUNED, .min_m = 5);
    matmul_problem problem;
    plan_request request;
    assert_ok(matmul_read_request(f->device, desc, matmul_families, &problem, &request));
    real = request_next_family(&request, request.task.band, NULL);
    assert_true(real && !real->kernel_size); /* a copy of a plan_kernel must be all that it needs */
    plan_family in_parts = *real;
    in_parts.propose = propose, in_parts.sources = sources;
    in_parts.prepare = prepare, in_parts.encode = encode;
    const plan_family *const only[] = {&in_parts, NULL};
    request.families = only;

    operator_plan *plan;
    assert_ok(plan_create(&request, &plan));
    run_plan(f, desc, matmul_handle(plan));
    resource_release(&plan->resource);
    assert_ok(lathe_device_synchronize(f->device));
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(it_conforms_in_every_way)};
    return RUN_ON_EVERY_DEVICE(tests);
}
