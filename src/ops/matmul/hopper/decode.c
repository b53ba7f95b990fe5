/* The family of kernels/cuda/matmul/hopper_decode.cu, which explains the settings. */
#include "base/error.h"
#include "base/util.h"
#include "ops/matmul/hopper/hopper.h"

enum { ROWS, STAGES, WARPS, SPLIT, LEAD, AHEAD, WINDOW, SETTING_COUNT };
enum { LARGEST_M = 32, MOST_STAGES = 12 };
enum { LEAD_STAGES = 1, WINDOW_STAGES = 2, AHEAD_ROWS = 256 };

/* Rows of A in a stage. */
static int32_t a_rows(matmul_band band) {
    return band.max_m <= 8 ? 8 : (int32_t)ROUND_UP(band.max_m, 16);
}

static int32_t shared_bytes(const matmul_problem *problem, matmul_band band, const int32_t *s) {
    const int32_t matrices = weight_matrices(problem);
    const int32_t rings =
        s[WARPS] * s[STAGES] * (a_rows(band) + matrices * s[ROWS]) * SLAB_ROW_BYTES;
    const int32_t barriers = ((s[WARPS] + 1) * s[STAGES] + 2) * 8;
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

/* Half an SM leaves room for the next kernel's block, and has rings for six warps. A whole one
 * has deeper rings for eight, which keep a long stream steadier. Wide rows or a split of K leave
 * rings for only four. */
enum { FEW_WARPS = 4, HALF_SM_WARPS = 6, WHOLE_SM_WARPS = 8, WIDE_ROWS = 56 };

/* Weights that an SM streams in a call, up to which the gap between calls matters most. */
enum { SHORT_STREAM_BYTES = 192 << 10 };

/* Turns of each warp, beyond which a block with a part of K gains nothing from a window. */
enum { MOST_PACED_TURNS = 8 };

static int64_t block_count(const matmul_problem *problem, const int32_t *s) {
    return CEIL_DIV(problem->n, s[ROWS]) * s[SPLIT];
}

/* The deepest rings that fit, with the next kernel let in shortly before the last loads go out. */
static matmul_settings complete(const lathe_device_info *device, const matmul_problem *problem,
                                matmul_band band, int32_t rows, int32_t warps, int32_t split,
                                int32_t budget) {
    const int64_t turns = CEIL_DIV(problem->k, SLAB * warps * split);
    matmul_settings settings = {{rows, (int32_t)MIN(turns, MOST_STAGES), warps, split}};
    int32_t *s = settings.values;
    while (s[STAGES] > 1 && shared_bytes(problem, band, s) > budget)
        s[STAGES]--;
    s[LEAD] = (s[STAGES] + LEAD_STAGES) * warps;
    if (block_count(problem, s) > device->compute_units)
        return settings; /* most of its blocks start after the previous kernel has ended */
    s[AHEAD] = AHEAD_ROWS / (weight_matrices(problem) * rows);
    if (split == 1 || turns <= MOST_PACED_TURNS)
        s[WINDOW] = MIN(s[STAGES], WINDOW_STAGES);
    return settings;
}

/* Rows a block, up to `most`, that give every SM the same number of blocks as nearly as can be. */
static int32_t even_rows(const lathe_device_info *device, const matmul_problem *problem,
                         int32_t most, int32_t split) {
    const int64_t clusters = MAX(1, (int64_t)device->compute_units / split);
    most /= weight_matrices(problem);
    const int64_t waves = CEIL_DIV(problem->n, clusters * most);
    return (int32_t)ROUND_UP(CEIL_DIV(problem->n, clusters * waves), 8);
}

/* A block with few rows spends its time loading A, so when N is small it takes more rows and part
 * of K. */
static int32_t best_split(const lathe_device_info *device, const matmul_problem *problem) {
    const int64_t tiles = CEIL_DIV(problem->n * weight_matrices(problem), 32);
    if (problem->k < 16 * SLAB || tiles * 2 > device->compute_units)
        return 1;
    return tiles <= hopper_cluster_room(device, 4) ? 4 : 2;
}

static size_t propose(const lathe_device_info *device, const matmul_problem *problem,
                      matmul_band band, matmul_settings proposals[MATMUL_MAX_PROPOSALS]) {
    const int32_t split = best_split(device, problem);
    const int64_t rows = CEIL_DIV(problem->n * weight_matrices(problem), device->compute_units);
    const int32_t narrow =
        split == 4 ? 32 / weight_matrices(problem) : even_rows(device, problem, 32, split);
    const int32_t wide = even_rows(device, problem, 64, 1);
    const int32_t wide_warps =
        wide * weight_matrices(problem) >= WIDE_ROWS ? FEW_WARPS : WHOLE_SM_WARPS;
    const matmul_settings shapes[] = {
        complete(device, problem, band, narrow, split > 1 ? FEW_WARPS : HALF_SM_WARPS, split,
                 HALF_SM_BYTES),
        complete(device, problem, band, wide, FEW_WARPS, 1, HALF_SM_BYTES),
        complete(device, problem, band, wide, wide_warps, 1, WHOLE_SM_BYTES),
        complete(device, problem, band, even_rows(device, problem, 32, 1), WHOLE_SM_WARPS, 1,
                 WHOLE_SM_BYTES),
    };
    const bool is_short =
        band.max_m <= 16 && rows <= 32 && rows * problem->k * 2 <= SHORT_STREAM_BYTES;
    const size_t best = is_short || split > 1    ? 0
                        : problem->k < 24 * SLAB ? 1
                        : rows <= 192            ? 2
                                                 : 3;

    size_t count = 0;
    for (size_t i = 0; i < 3 * COUNT_OF(shapes); i++) {
        matmul_settings *it = &proposals[count];
        *it = shapes[(best + i) % COUNT_OF(shapes)];
        if (i / COUNT_OF(shapes) == 1)
            it->values[WINDOW] = 0;
        if (i / COUNT_OF(shapes) == 2)
            it->values[LEAD] -= it->values[WARPS];
        count += is_new_proposal(proposals, count);
    }
    return count;
}

static lathe_status source(const lathe_device_info *device, const matmul_problem *problem,
                           matmul_band band, const matmul_settings *settings,
                           matmul_source *source) {
    const int32_t *s = settings->values;
    if (s[ROWS] < 8 || s[ROWS] % 8 || s[ROWS] > 64 || s[STAGES] < 1 || s[STAGES] > MOST_STAGES ||
        s[WARPS] < 2 || s[WARPS] > 8 || s[SPLIT] < 1 || s[SPLIT] > 8 || s[LEAD] < 0 ||
        s[LEAD] > 4096 || s[AHEAD] < 0 || s[AHEAD] > 4096 || s[WINDOW] < 0 ||
        s[WINDOW] > s[STAGES] || has_settings_past(settings, SETTING_COUNT))
        return FAIL(LATHE_ERROR_INVALID,
                    "its settings are rows (8 to 64, by 8), stages (1 to 12), warps (2 to 8), the "
                    "split of K (1 to 8), the lead and the prefetch (0 to 4096 slabs), and the "
                    "window (0 to the stages)");
    if (s[SPLIT] > CEIL_DIV(problem->k, SLAB))
        return FAIL(LATHE_ERROR_INVALID, "K = %lld is too short to split %d ways",
                    (long long)problem->k, s[SPLIT]);
    if ((uint64_t)shared_bytes(problem, band, s) > device->max_shared_bytes)
        return FAIL(LATHE_ERROR_INVALID, "its rings need %d bytes, and a block may have %llu",
                    shared_bytes(problem, band, s), (unsigned long long)device->max_shared_bytes);
    const bool shares_sm = shared_bytes(problem, band, s) <= HALF_SM_BYTES;
    *source = (matmul_source){.path = "cuda/matmul/hopper_decode.cu",
                              .defines = {{"M_ROWS", a_rows(band)},
                                          {"ROWS", s[ROWS]},
                                          {"STAGES", s[STAGES]},
                                          {"WARPS", s[WARPS]},
                                          {"SPLIT", s[SPLIT]},
                                          {"LEAD", s[LEAD]},
                                          {"AHEAD", s[AHEAD]},
                                          {"WINDOW", s[WINDOW]},
                                          {"WIDTHS", 1},
                                          {"BLOCKS_PER_SM", shares_sm ? 2 : 1}}};
    return LATHE_OK;
}

static lathe_status encode(const matmul_kernel *base, const matmul_call *call,
                           matmul_encoding *encoding) {
    const jit_kernel *kernel = (const jit_kernel *)base;
    const int32_t *s = kernel->settings.values;
    const int64_t blocks = block_count(&kernel->problem, s);
    /* Given room, a launch's blocks crowd onto the SMs that come free first and skip others, and
     * each call hands that on to the next. So two fit on an SM only if early loads repay it. */
    const bool has_sm_alone = !call->weights_frozen && blocks <= kernel->device.compute_units;
    const int32_t least = has_sm_alone ? HALF_SM_BYTES + 1024 : THIRD_SM_BYTES + 1024;
    const int32_t bytes = MAX(shared_bytes(&kernel->problem, kernel->band, s), least);
    return hopper_encode(encoding, kernel, call,
                         (hopper_boxes){.a_rows = a_rows(kernel->band), .weight_rows = {s[ROWS]}},
                         (uint32_t)blocks, s[SPLIT], (s[WARPS] + 1) * 32, bytes);
}

const matmul_family hopper_decode_family = {.name = "hopper-decode",
                                            .backend = LATHE_BACKEND_CUDA,
                                            .check = check,
                                            .preferred = hopper_preferred,
                                            .propose = propose,
                                            .source = source,
                                            .encode = encode};
