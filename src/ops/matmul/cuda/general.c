/* The family that serves whatever the others cannot. Its settings are a block's rows and columns:
 * 1 to 8 by 32 is kernels/cuda/matmul/general_skinny.cu, and 64 or 128 by either is
 * general_tiled.cu. */
#include "base/error.h"
#include "base/util.h"
#include "ops/matmul/cuda/epilogue.h"
#include "ops/matmul/jit.h"

enum { ROWS, COLUMNS, SETTING_COUNT };
enum { THREADS = 256, SKINNY_ROWS = 8, SKINNY_COLUMNS = 32, SLAB = 64 };

static int64_t block_count(const matmul_problem *problem, int64_t m, const int32_t *s) {
    return CEIL_DIV(m, s[ROWS]) * CEIL_DIV(problem->n, s[COLUMNS]);
}

static lathe_status check(const lathe_device_info *device, const matmul_problem *problem,
                          matmul_band band) {
    (void)device, (void)problem, (void)band;
    return LATHE_OK;
}

static bool preferred(const lathe_device_info *device, const matmul_problem *problem,
                      matmul_band band) {
    (void)device, (void)problem, (void)band;
    return false;
}

static size_t propose(const lathe_device_info *device, const matmul_problem *problem,
                      matmul_band band, matmul_settings proposals[MATMUL_MAX_PROPOSALS]) {
    const int32_t few = band.max_m == 1 ? 1 : band.max_m <= 4 ? 4 : SKINNY_ROWS;
    const matmul_settings skinny = {{few, SKINNY_COLUMNS}}, small = {{SLAB, SLAB}};
    const matmul_settings large = {{2 * SLAB, problem->gated ? SLAB : 2 * SLAB}};
    size_t count = 0;
    if (band.max_m <= 32)
        proposals[count++] = skinny;
    else if (block_count(problem, band.max_m, large.values) >= device->compute_units * 3 / 4 &&
             band.max_m > SLAB)
        proposals[count++] = large;
    if (band.max_m > SKINNY_ROWS) {
        proposals[count++] = small;
        proposals[count] = band.max_m > SLAB ? large : skinny;
        count += is_new_proposal(proposals, count);
    }
    return count;
}

static lathe_status source(const lathe_device_info *device, const matmul_problem *problem,
                           matmul_band band, const matmul_settings *settings,
                           matmul_source *source) {
    (void)device;
    const int32_t *s = settings->values;
    const bool skinny = s[ROWS] >= 1 && s[ROWS] <= SKINNY_ROWS && s[COLUMNS] == SKINNY_COLUMNS;
    const bool tiled = (s[ROWS] == SLAB || s[ROWS] == 2 * SLAB) &&
                       (s[COLUMNS] == SLAB || (s[COLUMNS] == 2 * SLAB && !problem->gated));
    if (!(skinny || tiled) || has_settings_past(settings, SETTING_COUNT))
        return FAIL(LATHE_ERROR_INVALID,
                    "its settings are a block's rows and columns: 1 to 8 by 32, or 64 or 128 by 64 "
                    "or (unless gated) 128");
    if (block_count(problem, band.max_m, s) > INT32_MAX)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "C needs %lld blocks, more than a launch can have",
                    (long long)block_count(problem, band.max_m, s));
    *source = (matmul_source){.path = skinny ? "cuda/matmul/general_skinny.cu"
                                             : "cuda/matmul/general_tiled.cu",
                              .defines = {{"TILE_M", s[ROWS]}, {"TILE_N", s[COLUMNS]}}};
    return LATHE_OK;
}

static lathe_status encode(const matmul_kernel *base, const matmul_call *call,
                           matmul_encoding *encoding) {
    const jit_kernel *kernel = (const jit_kernel *)base;
    const int64_t blocks = block_count(&kernel->problem, call->m, kernel->settings.values);
    encode_launch(encoding, kernel->entry, (uint32_t)blocks, 1, THREADS);
    encode_cuda_operands(encoding, call);
    return LATHE_OK;
}

const matmul_family cuda_general_family = {.name = "cuda-general",
                                           .backend = LATHE_BACKEND_CUDA,
                                           .check = check,
                                           .preferred = preferred,
                                           .propose = propose,
                                           .source = source,
                                           .encode = encode};
