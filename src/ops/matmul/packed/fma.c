/* The two families of kernels/portable/matmul/packed_fma.h, which serve weights of any form. */
#include "base/util.h"
#include "ops/matmul/cuda/epilogue.h"
#include "ops/matmul/opencl/group.h"

enum { TILE_M, SHARES, STRIPS, SETTING_COUNT };

static const setting named_settings[SETTING_COUNT] = {
    [TILE_M] = {"tile_m", 1, 16, .help = "a block's rows of A"},
    [SHARES] = {"shares", 1, 32, .help = "how many threads share each row's K",
                .power_of_two = true},
    [STRIPS] = {"strips", 1, 32, .help = "a block's columns of C, in sixteens",
                .power_of_two = true},
};

enum { STATIC_SHARED_BYTES = 48 << 10 }; /* CUDA's limit */

static int64_t thread_count(const matmul_problem *problem, const int32_t *s) {
    return (int64_t)8 * s[SHARES] * s[STRIPS] * weight_matrices(problem);
}

static int64_t shared_bytes(const matmul_problem *problem, const int32_t *s) {
    const int64_t a = s[SHARES] * (PIECE_DEPTH + 4);
    const int64_t sums = weight_matrices(problem) * s[STRIPS] * STRIP_ROWS * (s[SHARES] | 1);
    return MAX(a, sums) * s[TILE_M] * (int64_t)sizeof(float);
}

static int64_t block_count(const matmul_problem *problem, int64_t m, const int32_t *s) {
    return row_tile_count(problem, m, s[TILE_M]) * CEIL_DIV(problem->n, s[STRIPS] * STRIP_ROWS);
}

static bool fits(const plan_task *task, const int32_t *s) {
    const int64_t bytes = shared_bytes(task->problem, s);
    return bytes <= STATIC_SHARED_BYTES &&
           group_fits(task->device, thread_count(task->problem, s), CEIL_DIV(bytes, QUAD_BYTES));
}

/* They come last: any other family that takes the problem is faster. */
static bool preferred(const plan_task *task) {
    (void)task;
    return false;
}

/* More strips share the cost of widening A, and more shares give a small C enough threads. */
static plan_settings fit(const plan_task *task, int32_t threads, int32_t blocks_a_unit) {
    const matmul_problem *problem = task->problem;
    const int64_t m = likely_rows(task->problem, task->band.max_m);
    plan_settings settings = {{m == 1   ? 1
                               : m <= 4 ? 4
                                        : 8,
                               1, threads / 8 / weight_matrices(problem)}};
    int32_t *s = settings.values;
    while (s[STRIPS] > 1 && block_count(problem, task->band.max_m, s) <
                                (int64_t)blocks_a_unit * task->device->compute_units) {
        s[STRIPS] /= 2;
        if ((int64_t)s[SHARES] * PIECE_DEPTH < problem->k)
            s[SHARES] *= 2;
    }
    while (!fits(task, s) && s[SHARES] * s[STRIPS] > 1)
        s[s[SHARES] >= s[STRIPS] ? SHARES : STRIPS] /= 2;
    return settings;
}

static void propose(const plan_task *task, proposal_list *list) {
    proposals_add(list, fit(task, 256, 4));
    proposals_add(list, fit(task, 128, 8));
    proposals_add(list, fit(task, 256, 1));
}

static lathe_status sources(const plan_task *task, const int32_t *s, source_sink *sink) {
    if (!fits(task, s))
        return FAIL(LATHE_ERROR_INVALID,
                    "a block would take %lld threads and %lld bytes of shared memory, which is too "
                    "much for %s",
                    (long long)thread_count(task->problem, s),
                    (long long)shared_bytes(task->problem, s), task->device->selector);
    if (block_count(task->problem, task->band.max_m, s) > INT32_MAX)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "C needs %lld blocks, more than a launch can have",
                    (long long)block_count(task->problem, task->band.max_m, s));
    const bool cuda = task->device->backend == LATHE_BACKEND_CUDA;
    return source_add(
        sink,
        &(plan_source){.path = cuda ? "cuda/matmul/packed_fma.cu" : "opencl/matmul/packed_fma.cl",
                       .defines = SOURCE_DEFINES(
                           {"TILE_M", s[TILE_M]}, {"SHARES", s[SHARES]}, {"STRIPS", s[STRIPS]},
                           {"UNROLLED", task->device->kind != LATHE_KIND_CPU})});
}

static lathe_status encode(const plan_kernel *kernel, const void *context, encoding *out) {
    const matmul_call *call = context;
    const int32_t *s = kernel->settings.values;
    encode_launch(out, kernel->programs->entry,
                  (uint32_t)block_count(kernel->task.problem, call->m, s), 1,
                  (uint32_t)thread_count(kernel->task.problem, s));
    if (kernel->family->backend == LATHE_BACKEND_OPENCL) {
        encode_opencl_packed(out, kernel->task.problem, call);
        return LATHE_OK;
    }
    encode_cuda_operands(out, call);
    encode_memory(out, call->b_row_scales);
    encode_memory(out, call->gate_row_scales);
    encode_memory(out, call->counts);
    return LATHE_OK;
}

#define FMA_FAMILY                                                                                 \
    .revision = 1, .settings = SETTING_TABLE(named_settings),                                      \
    .supports = {[MATMUL_DTYPE] = SUPPORTS_FLOATS,                                                 \
                 [MATMUL_CODES] = SUPPORTS_QUANTISED | SUPPORTS_FLOATS,                            \
                 [MATMUL_ORDER] = SUPPORTS(ORDER_MMA) | SUPPORTS(ORDER_ROWS),                      \
                 [MATMUL_UP_SHIFT] = SUPPORTS_ANY,                                                 \
                 MATMUL_EVERY_SCALE,                                                               \
                 MATMUL_FUSED_EPILOGUE,                                                            \
                 MATMUL_GROUPS_AND_BATCHES},                                                       \
    .preferred = preferred, .propose = propose, .sources = sources, .encode = encode

const plan_family cuda_packed_fma_family = {
    .name = "cuda-packed-fma", .backend = LATHE_BACKEND_CUDA, FMA_FAMILY};
const plan_family opencl_packed_fma_family = {
    .name = "opencl-packed-fma", .backend = LATHE_BACKEND_OPENCL, .for_gpus = true, FMA_FAMILY};
