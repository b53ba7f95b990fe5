#include "ops/matmul/cuda/ampere_settings.h"

#include "base/error.h"
#include "base/util.h"

enum { PADDING = 8, MOST_SUMS = 128 };
enum { SYSTEM_BYTES = 1 << 10 }; /* the driver's, for each block */

const setting ampere_settings[SETTING_COUNT] = {
    [TILE_M] = {"tile_m", 1, 256, .help = "a block's rows"},
    [TILE_N] = {"tile_n", 16, 256, .help = "a block's columns; gated, half are the gate's",
                .multiple = 16},
    [TILE_K] = {"tile_k", 16, 2048, .help = "the part of K in a stage", .multiple = 16},
    [STAGES] = {"stages", 2, 16, .help = "depth of the pipeline in shared memory"},
    [WARPS_M] = {"warps_m", 1, 8, .help = "warps along M"},
    [WARPS_N] = {"warps_n", 1, 8, .help = "warps along N"},
    [WARPS_K] = {"warps_k", 1, 16, .help = "warps along K"},
    [PARTS] = {"global_split_k", 1, 64, .help = "parts of K that a second launch adds up",
               .omitted = 1},
    [LEAD] = {"launch_lead", 0, 4096,
              .help = "stages before the end at which the next kernel may start"},
    [RESIDENT] = {"blocks_per_sm", 0, 16,
                  .help = "the most blocks that share an SM, the next kernel's too; 0 is any"},
};

int64_t ampere_tiles(const matmul_problem *problem, int64_t m, const int32_t *s) {
    return row_tile_count(problem, m, s[TILE_M]) *
           CEIL_DIV(problem->n, s[TILE_N] / weight_matrices(problem));
}

/* As kernels/cuda/arch/tile.cuh lays it out. */
static bool is_swizzled(int32_t columns, int64_t stride) {
    return stride % 8 == 0 && columns % 64 == 0;
}

static int32_t tile_bytes(int32_t rows, int32_t columns, int64_t stride) {
    return rows * (columns + (is_swizzled(columns, stride) ? 0 : PADDING)) * 2;
}

int32_t ampere_stage_bytes(const matmul_problem *problem, const int32_t *s) {
    const int32_t matrices = weight_matrices(problem), width = s[TILE_N] / matrices;
    const bool kn = problem->b_layout == LATHE_LAYOUT_KN;
    const int32_t rows = kn ? s[TILE_K] : width, columns = kn ? width : s[TILE_K];
    const int32_t weights = problem->form.codes
                                ? width / STRIP_ROWS * (int32_t)strip_bytes(problem->form, columns)
                                : tile_bytes(rows, columns, problem->ldb);
    const bool swizzles = is_swizzled(s[TILE_K], problem->lda) ||
                          (!problem->form.codes && is_swizzled(columns, problem->ldb));
    return ROUND_UP(tile_bytes(s[TILE_M], s[TILE_K], problem->lda) + matrices * weights,
                    swizzles ? 128 : 16);
}

int32_t ampere_room(const lathe_device_info *device, int32_t blocks) {
    return ((int32_t)device->max_shared_bytes + SYSTEM_BYTES) / blocks / 128 * 128 - SYSTEM_BYTES;
}

int32_t ampere_shared_bytes(const plan_task *task, const int32_t *s) {
    const int32_t ring = s[STAGES] * ampere_stage_bytes(task->problem, s);
    const int32_t sums = s[WARPS_K] * s[TILE_M] * (s[TILE_N] + 4) * 4;
    const int32_t least = s[RESIDENT] ? ampere_room(task->device, s[RESIDENT] + 1) + 128 : 0;
    return MAX(MAX(ring, sums), least);
}

int32_t ampere_sums_of_a_thread(const int32_t *s) {
    return ROUND_UP(s[TILE_M] / s[WARPS_M], 8) * (s[TILE_N] / s[WARPS_N]) / 32;
}

/* Each thread of 16, 12 and 8 warps can have 128, 168 and 255 registers. */
int32_t ampere_warps_per_sm(const matmul_problem *problem, const int32_t *s) {
    const int32_t rows = s[TILE_M] / s[WARPS_M], strips = s[TILE_N] / s[WARPS_N] / STRIP_ROWS;
    const int32_t fragments = rows / 2 + strips * 8;
    const int32_t codes = problem->form.codes ? 24 + MIN(rows, 16) * 2 : 0;
    const int32_t addresses = (problem->lda | problem->ldb) % 8 ? 16 : 0;
    const int32_t held = ampere_sums_of_a_thread(s) + fragments + codes + addresses;
    if (ampere_sums_of_a_thread(s) > MOST_SUMS)
        return 0;
    return held > 120 ? 8 : held > 76 ? 12 : 16;
}

int32_t ampere_blocks_per_sm(const plan_task *task, const int32_t *s) {
    const int32_t by_memory = (ampere_room(task->device, 1) + SYSTEM_BYTES) /
                              (ampere_shared_bytes(task, s) + SYSTEM_BYTES);
    return MIN(by_memory, ampere_warps_per_sm(task->problem, s) / ampere_warps(s));
}

static lathe_status check_division(const plan_task *task, const int32_t *s) {
    const matmul_problem *problem = task->problem;
    const bool holds_all_rows = s[TILE_M] < 8 && s[TILE_M] >= task->band.max_m && s[WARPS_M] == 1;
    if (s[TILE_M] % (8 * s[WARPS_M]) && !holds_all_rows)
        return FAIL(LATHE_ERROR_INVALID, "each warp must get a multiple of 8 rows, or all of M");
    if (s[TILE_N] % (16 * s[WARPS_N] * weight_matrices(problem)))
        return FAIL(LATHE_ERROR_INVALID,
                    "each warp must get a multiple of 16 columns, or of 32 gated ones");
    const int32_t depth = problem->form.codes ? PIECE_DEPTH : 16;
    if (s[TILE_K] % (depth * s[WARPS_K]))
        return FAIL(LATHE_ERROR_INVALID, "each warp must get a multiple of %d of tile_k", depth);
    if (problem->form.codes && s[TILE_K] % RECORD_DEPTH && RECORD_DEPTH % s[TILE_K])
        return FAIL(LATHE_ERROR_INVALID,
                    "with quantised weights, tile_k must be 64, 128 or a multiple of 256");
    if (s[PARTS] > 1 && has_products(problem))
        return FAIL(LATHE_ERROR_INVALID, "a grouped or a batched matmul cannot split K");
    if (s[PARTS] > CEIL_DIV(problem->k, s[TILE_K]))
        return FAIL(LATHE_ERROR_INVALID, "K = %lld is too short to split %d ways",
                    (long long)problem->k, s[PARTS]);
    return LATHE_OK;
}

lathe_status ampere_check_settings(const plan_task *task, const int32_t *s) {
    const matmul_problem *problem = task->problem;
    TRY(check_division(task, s));
    if (ampere_sums_of_a_thread(s) > MOST_SUMS)
        return FAIL(LATHE_ERROR_INVALID, "a warp has at most 64 × 64 sums");
    const int32_t most_warps = ampere_warps_per_sm(problem, s);
    if (ampere_warps(s) > most_warps)
        return FAIL(LATHE_ERROR_INVALID, "a block has at most %d warps with that many sums",
                    most_warps);
    const int32_t bytes = ampere_shared_bytes(task, s);
    if ((uint64_t)bytes > task->device->max_shared_bytes)
        return FAIL(LATHE_ERROR_INVALID, "its stages need %d bytes, and a block may have %llu",
                    bytes, (unsigned long long)task->device->max_shared_bytes);
    const int64_t tiles = ampere_tiles(problem, task->band.max_m, s);
    if (tiles > INT32_MAX / 8)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "C needs %lld blocks, more than a launch can have",
                    (long long)tiles);
    return LATHE_OK;
}
