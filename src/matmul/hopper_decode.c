/* The family of kernels/cuda/hopper_decode.cu, which explains the settings. */
#include "base/error.h"
#include "base/util.h"
#include "matmul/hopper.h"

enum { ROWS, STAGES, WARPS, SPLIT, LEAD, AHEAD, SETTING_COUNT };
enum { LARGEST_M = 32 };

/* Rows of A in a stage. */
static int32_t a_rows(matmul_band band) {
    return band.max_m <= 8 ? 8 : (int32_t)ROUND_UP(band.max_m, 16);
}

static int32_t shared_bytes(const matmul_problem *problem, matmul_band band, const int32_t *s) {
    const int32_t matrices = weight_matrices(problem);
    const int32_t rings =
        s[WARPS] * s[STAGES] * (a_rows(band) + matrices * s[ROWS]) * SLAB_ROW_BYTES;
    const int32_t barriers = ((s[WARPS] + 1) * s[STAGES] + 1) * 8;
    const int32_t totals = matrices * ROUND_UP(a_rows(band) * s[ROWS], s[WARPS] * 32);
    return rings + barriers + (s[SPLIT] - 1) * totals * (int32_t)sizeof(float);
}

static lathe_status check(const lathe_device_info *device, const matmul_problem *problem,
                          matmul_band band) {
    TRY(hopper_check(device, problem, band));
    if (band.max_m > LARGEST_M)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "it takes M up to %d, not %lld", LARGEST_M,
                    (long long)band.max_m);
    return LATHE_OK;
}

static bool preferred(const lathe_device_info *device, const matmul_problem *problem,
                      matmul_band band) {
    (void)device, (void)band;
    return hopper_can_map_inputs(problem);
}

/* The deepest rings that fit in `budget`, with the next kernel let in as the last loads go out. */
static matmul_settings fill(const matmul_problem *problem, matmul_band band, int32_t rows,
                            int32_t warps, int32_t split, int32_t budget) {
    matmul_settings settings = {{rows, 1, warps, split}};
    int32_t *s = settings.values;
    const int64_t useful = CEIL_DIV(problem->k, SLAB * warps * split);
    while (s[STAGES] < MIN(useful, 12) && shared_bytes(problem, band, s) <= budget)
        s[STAGES]++;
    if (s[STAGES] > 1 && shared_bytes(problem, band, s) > budget)
        s[STAGES]--;
    s[LEAD] = s[STAGES] * warps;
    s[AHEAD] = 256 / (weight_matrices(problem) * rows);
    return settings;
}

static size_t propose(const lathe_device_info *device, const matmul_problem *problem,
                      matmul_band band, matmul_settings proposals[MATMUL_MAX_PROPOSALS]) {
    const int32_t most = 32 / weight_matrices(problem);
    const int64_t even = ROUND_UP(CEIL_DIV(problem->n, device->compute_units), 8);
    const int32_t rows = (int32_t)MIN(even, most);
    size_t count = 0;
    proposals[count++] = fill(problem, band, rows, 4, 1, HALF_SM_BYTES);
    proposals[count++] = fill(problem, band, rows, 8, 1, WHOLE_SM_BYTES);
    proposals[count++] = fill(problem, band, 2 * rows, 4, 1, HALF_SM_BYTES);
    if (problem->k > SLAB)
        proposals[count++] = fill(problem, band, 2 * rows, 4, 2, HALF_SM_BYTES);
    return count;
}

static lathe_status source(const lathe_device_info *device, const matmul_problem *problem,
                           matmul_band band, const matmul_settings *settings,
                           matmul_source *source) {
    const int32_t *s = settings->values;
    if (s[ROWS] < 8 || s[ROWS] % 8 || s[ROWS] > 64 || s[STAGES] < 1 || s[STAGES] > 12 ||
        s[WARPS] < 2 || s[WARPS] > 8 || s[SPLIT] < 1 || s[SPLIT] > 8 || s[LEAD] < 0 ||
        s[LEAD] > 4096 || s[AHEAD] < 0 || s[AHEAD] > 4096 ||
        has_settings_past(settings, SETTING_COUNT))
        return FAIL(LATHE_ERROR_INVALID,
                    "its settings are rows (8 to 64, by 8), stages (1 to 12), warps (2 to 8), the "
                    "split of K (1 to 8), and the lead and the prefetch (0 to 4096 slabs)");
    if (s[SPLIT] > CEIL_DIV(problem->k, SLAB))
        return FAIL(LATHE_ERROR_INVALID, "K = %lld is too short to split %d ways",
                    (long long)problem->k, s[SPLIT]);
    if ((uint64_t)shared_bytes(problem, band, s) > device->max_shared_bytes)
        return FAIL(LATHE_ERROR_INVALID, "its rings need %d bytes, and a block may have %llu",
                    shared_bytes(problem, band, s), (unsigned long long)device->max_shared_bytes);
    *source = (matmul_source){.path = "cuda/hopper_decode.cu",
                              .defines = {{"M_ROWS", a_rows(band)},
                                          {"ROWS", s[ROWS]},
                                          {"STAGES", s[STAGES]},
                                          {"WARPS", s[WARPS]},
                                          {"SPLIT", s[SPLIT]},
                                          {"LEAD", s[LEAD]},
                                          {"AHEAD", s[AHEAD]}}};
    return LATHE_OK;
}

static lathe_status encode(const matmul_kernel *base, const matmul_call *call,
                           matmul_encoding *encoding) {
    const jit_kernel *kernel = (const jit_kernel *)base;
    const int32_t *s = kernel->settings.values;
    const int64_t blocks = CEIL_DIV(kernel->problem.n, s[ROWS]) * s[SPLIT];
    /* With room for three blocks an SM, the next kernel's would crowd onto some SMs and skip
     * others. */
    const int32_t bytes = MAX(shared_bytes(&kernel->problem, kernel->band, s), 77 << 10);
    return hopper_encode(encoding, kernel, call, (hopper_boxes){a_rows(kernel->band), s[ROWS], 0},
                         (uint32_t)blocks, s[SPLIT], (s[WARPS] + 1) * 32, bytes);
}

const matmul_family hopper_decode_family = {.name = "hopper-decode",
                                            .backend = LATHE_BACKEND_CUDA,
                                            .check = check,
                                            .preferred = preferred,
                                            .propose = propose,
                                            .source = source,
                                            .encode = encode};
