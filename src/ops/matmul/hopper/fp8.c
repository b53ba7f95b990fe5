/* The family that quantises A to fp8, and runs hopper_wgmma.cu with wgmma/fp8.cuh. */
#include "base/error.h"
#include "ops/matmul/cuda/split_k.h"
#include "ops/matmul/hopper/fp8_search.h"
#include "ops/matmul/hopper/wgmma.h"
#include "ops/matmul/packed/quantise.h"

/* The task that its programs are built for; `problem` is filled for it to point to. */
static plan_task with_codes(const plan_task *task, matmul_problem *problem) {
    *problem = *(const matmul_problem *)task->problem;
    problem->a_codes = true;
    return matmul_task(task->device, problem, task->band);
}

static lathe_status check(const plan_task *task) {
    const matmul_problem *problem = task->problem;
    TRY(hopper_check(task));
    if (!problem->a_scales)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "it is for plans that quantise A to fp8");
    if (problem->form.group < FP8_GROUP)
        return FAIL(LATHE_ERROR_UNSUPPORTED,
                    "it needs weights whose scales cover at least %d of K, not %d", FP8_GROUP,
                    problem->form.group);
    return LATHE_OK;
}

static void propose(const plan_task *task, proposal_list *list) {
    matmul_problem problem;
    const plan_task coded = with_codes(task, &problem);
    fp8_search(&coded, list);
}

static lathe_status sources(const plan_task *task, const int32_t *s, source_sink *sink) {
    matmul_problem problem;
    const plan_task coded = with_codes(task, &problem);
    TRY(fp8_check_tile(&problem, s));
    TRY(wgmma_sources(&coded, s, sink));
    return matmul_quantising.source(&coded, sink);
}

static bool replaces(const prologue_spec *prologue, const int32_t *s) {
    (void)s;
    return prologue == &matmul_quantising;
}

static plan_task built_for(const plan_kernel *kernel) {
    return matmul_task(kernel->task.device, kernel->programs[MULTIPLY].problem, kernel->task.band);
}

static lathe_status prepare(plan_kernel *kernel) {
    const plan_task coded = built_for(kernel);
    kernel->workspace_bytes = matmul_quantising.workspace(&coded, coded.band.max_m) +
                              split_k_bytes(&coded, kernel->settings.values[PARTS]);
    return LATHE_OK;
}

static lathe_status encode(const plan_kernel *kernel, const void *context, encoding *out) {
    const plan_task coded = built_for(kernel);
    matmul_call call = *(const matmul_call *)context;
    matmul_quantising.encode(&coded, kernel->programs[QUANTISING_SLOT].entry, &call, out);
    return wgmma_encode(kernel, kernel->settings.values[TILE_N], &call, out);
}

const plan_family hopper_fp8_family = {
    .name = "hopper-fp8",
    .backend = LATHE_BACKEND_CUDA,
    .revision = 1,
    .settings = {wgmma_settings, STRADDLE}, /* those before that one */
    .supports = {[MATMUL_DTYPE] = SUPPORTS_FLOATS,
                 [MATMUL_B_LAYOUT] = SUPPORTS(LATHE_LAYOUT_NK),
                 MATMUL_FUSED_EPILOGUE,
                 [MATMUL_CODES] = SUPPORTS(CODES_E4M3),
                 MATMUL_EVERY_SCALE},
    .check = check,
    .propose = propose,
    .sources = sources,
    .replaces = replaces,
    .prepare = prepare,
    .encode = encode};
