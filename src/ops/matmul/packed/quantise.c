#include "ops/matmul/packed/quantise.h"

#include "base/error.h"
#include "base/util.h"
#include "weights/weights.h"

/* Kernels read a whole tile's scales, even past the last row. */
enum { SPARE_BYTES = 1024 };

lathe_status quantising_into_problem(const lathe_matmul_desc *desc, matmul_problem *problem) {
    const bool per_row = desc->flags & LATHE_MATMUL_FP8_PER_ROW;
    const bool per_group = desc->flags & LATHE_MATMUL_FP8_PER_128;
    if (!per_row && !per_group)
        return LATHE_OK;
    if (per_row && per_group)
        return FAIL(LATHE_ERROR_INVALID, "lathe_matmul_create: LATHE_MATMUL_FP8_PER_ROW cannot go "
                                         "with LATHE_MATMUL_FP8_PER_128");
    if (problem->form.codes != CODES_E4M3)
        return FAIL(LATHE_ERROR_UNSUPPORTED,
                    "lathe_matmul_create: fp8 activations need fp8 weights, since fp8 tensor cores "
                    "take no others, but B is %s",
                    desc->weights ? desc->weights->form_name : "a plain matrix");
    problem->a_scales = per_row ? A_SCALES_ROW : A_SCALES_GROUP;
    problem->gather_lda = problem->lda;
    problem->lda = ROUND_UP(problem->k, FP8_GROUP);
    return LATHE_OK;
}

/* How the kernel's blocks cover a row. */
typedef struct row_cover {
    int64_t threads, turns, blocks;
} row_cover;

/* A few rows must end soon, and many must keep many blocks on each unit. */
static row_cover cover_row(const plan_task *task) {
    const matmul_problem *problem = task->problem;
    const bool per_row = problem->a_scales == A_SCALES_ROW;
    const int64_t bundles = problem->lda / FP8_BUNDLE;
    const int64_t most = MIN(task->device->max_block_size, per_row ? 256 : 128);
    const int64_t passes = CEIL_DIV(bundles, most);
    const int64_t threads = MIN(ROUND_UP(CEIL_DIV(bundles, passes), 32), most);
    return (row_cover){threads, per_row ? passes : 1, per_row ? 1 : passes};
}

static size_t workspace(const plan_task *task, int64_t m) {
    const matmul_problem *problem = task->problem;
    const size_t lda = (size_t)problem->lda;
    if (!problem->a_codes) {
        const bool widened = task->device->backend == LATHE_BACKEND_OPENCL; /* see A_TYPE */
        return (size_t)m * lda * lathe_dtype_size(widened ? LATHE_F32 : problem->dtype);
    }
    const size_t groups = problem->a_scales == A_SCALES_ROW ? 1 : lda / FP8_GROUP;
    return ROUND_UP((size_t)fp8_rows((int)m) * (lda + groups * sizeof(float)), 256) + SPARE_BYTES;
}

static lathe_status source(const plan_task *task, source_sink *sink) {
    const row_cover cover = cover_row(task);
    if (cover.threads % (FP8_GROUP / FP8_BUNDLE))
        return FAIL(LATHE_ERROR_UNSUPPORTED, "%s has too small blocks to quantise A",
                    task->device->selector);
    if (task->band.max_m * cover.blocks > INT32_MAX)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "A is too large to be quantised by one launch");
    return source_add(sink, &(plan_source){.slot = QUANTISING_SLOT,
                                           .path = "portable/matmul/quantise_a.cu",
                                           .entry = "quantise_a",
                                           .problem = task->problem,
                                           .defines = SOURCE_DEFINES({"THREADS", cover.threads},
                                                                     {"TURNS", cover.turns})});
}

static void encode(const plan_task *task, backend_kernel *entry, void *context, encoding *out) {
    matmul_call *call = context;
    const row_cover cover = cover_row(task);
    encode_launch(out, entry, (uint32_t)(call->m * cover.blocks), 1, (uint32_t)cover.threads)
        ->flags = LATHE_LAUNCH_DEPENDENT;
    encode_place(out, call->workspace);
    encode_place(out, call->a);
    ENCODE(out, int32_t, (int32_t)call->m);
    call->a = call->workspace;
    call->workspace.offset += workspace(task, call->m);
}

static bool needed(const void *problem) {
    return ((const matmul_problem *)problem)->a_scales;
}

const prologue_spec matmul_quantising = {
    .needed = needed, .workspace = workspace, .source = source, .encode = encode};
