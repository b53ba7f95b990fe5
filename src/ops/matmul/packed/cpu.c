/* The family of kernels/opencl/matmul/packed_cpu.cl. */
#include "base/util.h"
#include "ops/matmul/opencl/epilogue.h"

enum { TILE_M, BLOCK_STRIPS, BLOCK_K, SETTING_COUNT };

/* Their limits keep a work-item's copies and totals, on a thread's stack, under 400 KiB. */
static const setting named_settings[SETTING_COUNT] = {
    [TILE_M] = {"tile_m", 1, 16, .help = "a work-item's rows"},
    [BLOCK_STRIPS] = {"block_strips", 1, 64, .help = "a work-item's columns, in sixteens"},
    [BLOCK_K] = {"block_k", 32, 4096, .help = "the part of K that a work-item takes at a time",
                 .multiple = 32},
};

static lathe_status check(const plan_task *task) {
    if (task->device->kind != LATHE_KIND_CPU)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "it is for CPUs, and %s is none",
                    task->device->selector);
    return LATHE_OK;
}

/* The copy of A has up to `floats`. */
static plan_settings fit(const plan_task *task, int32_t most_rows, int32_t floats) {
    const matmul_problem *problem = task->problem;
    const int64_t m = likely_rows(task->problem, task->band.max_m);
    plan_settings settings = {0};
    int32_t *s = settings.values;
    s[TILE_M] = MIN(m == 1 ? 1 : m <= 4 ? 4 : m <= 8 ? 8 : 16, most_rows);
    s[BLOCK_K] = (int32_t)MIN(MIN(floats / s[TILE_M], named_settings[BLOCK_K].max),
                              ROUND_UP(problem->k, 32));

    /* Equal shares of the strips, in a number that the cores divide. */
    const int64_t strips = CEIL_DIV(problem->n, STRIP_ROWS);
    const int64_t cores = MAX(task->device->compute_units, 1);
    const int64_t shares = ROUND_UP(CEIL_DIV(strips, 16), cores);
    s[BLOCK_STRIPS] = (int32_t)CEIL_DIV(strips, shares);
    return settings;
}

/* A row's sums are one of 32 registers with 16 lanes, or several of 16 narrower ones. */
static void propose(const plan_task *task, proposal_list *list) {
    const int32_t rows = task->device->float_lanes >= 16 ? 16 : 4;
    proposals_add(list, fit(task, rows, 8 << 10));
    proposals_add(list, fit(task, rows, 32 << 10));
    proposals_add(list, fit(task, rows / 2, 4 << 10));
}

static lathe_status sources(const plan_task *task, const int32_t *s, source_sink *sink) {
    (void)task;
    return source_add(sink,
                      &(plan_source){.path = "opencl/matmul/packed_cpu.cl",
                                     .defines = SOURCE_DEFINES({"TILE_M", s[TILE_M]},
                                                               {"BLOCK_STRIPS", s[BLOCK_STRIPS]},
                                                               {"BLOCK_K", s[BLOCK_K]})});
}

static lathe_status encode(const plan_kernel *kernel, const void *context, encoding *out) {
    const matmul_call *call = context;
    const matmul_problem *problem = kernel->task.problem;
    const int32_t *s = kernel->settings.values;
    encode_launch(out, kernel->programs->entry,
                  (uint32_t)row_tile_count(problem, call->m, s[TILE_M]),
                  (uint32_t)CEIL_DIV(problem->n, s[BLOCK_STRIPS] * STRIP_ROWS), 1);
    encode_opencl_packed(out, problem, call);
    return LATHE_OK;
}

const plan_family opencl_packed_cpu_family = {.name = "opencl-packed-cpu",
                                              .backend = LATHE_BACKEND_OPENCL,
                                              .revision = 1,
                                              .settings = SETTING_TABLE(named_settings),
                                              .supports = {[MATMUL_DTYPE] = SUPPORTS_FLOATS,
                                                           [MATMUL_CODES] = SUPPORTS_QUANTISED,
                                                           [MATMUL_ORDER] = SUPPORTS(ORDER_ROWS),
                                                           MATMUL_EVERY_SCALE,
                                                           MATMUL_FUSED_EPILOGUE,
                                                           MATMUL_GROUPS_AND_BATCHES},
                                              .check = check,
                                              .propose = propose,
                                              .sources = sources,
                                              .encode = encode};
