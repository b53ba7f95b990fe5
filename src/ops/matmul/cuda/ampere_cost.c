/* The constants are nanoseconds, fitted to times on an H100. Other cards' SMs have both slower
 * tensor cores and a smaller share of the memory's speed, so settings rank about the same there. */
#include "ops/matmul/cuda/ampere_cost.h"

#include "base/util.h"
#include "ops/matmul/cuda/ampere_settings.h"

/* Of an SM's arithmetic. A fragment is 16 × 16 elements. */
static const double MMA = 0.35, WARP_STEP = 11.6, FEW_WARPS = 0.667;
static const double DECODING = 1.59, WIDE_CODES = 1.28, SMALL_GROUPS = 1.16, SCALING = 0.647;
static const double FRAGMENT = 0.614, ODD_FRAGMENT = 2.34, MIXED_SHIFTS = 0.238;

/* Of its copies, and of its share of the memory. A ring of two stages hides less of them. */
static const double A_KIB = 7.5, WEIGHTS_KIB = 8.12, SHIFTED_ROW = 2.01;
static const double BARRIER = 45.1, LATENCY = 270, SHALLOW_WAIT = 94.5, SHALLOW_FACTOR = 1.15;
static const double MEMORY_BYTE = 0.0442, SHORT_READS = 4.02;

/* Of a block's end, and of launches. */
static const double SUM = 0.127, OUTPUT = 0.0387, BLOCK = 829;
static const double LAUNCH = 540, SECOND_LAUNCH = 1160, PARTIAL_SUM = 0.165;

/* Two things that go on at once, and get in each other's way where they are close. */
static const double STEP_OVERLAP = 0.703, MEMORY_OVERLAP = 0.362;

static double overlapped(double a, double b, double overlap) {
    return MAX(a, b) + overlap * MIN(a, b) * MIN(a, b) / MAX(a, b);
}

/* Unaligned rows are sorted by their shift, unless they are transposed (0 rows). */
static double fragment_time(int64_t stride, int32_t sorted_rows) {
    const bool mixed = stride % 8 && (!sorted_rows || sorted_rows % (stride % 2 ? 64 : 32));
    return (stride % 2 ? ODD_FRAGMENT : FRAGMENT) + (mixed ? MIXED_SHIFTS : 0);
}

static double weight_fragment_time(const matmul_problem *problem, const int32_t *s) {
    const weights_form form = problem->form;
    if (!form.codes)
        return fragment_time(problem->ldb, problem->b_layout == LATHE_LAYOUT_KN
                                               ? 0
                                               : s[TILE_N] / weight_matrices(problem));
    return DECODING + (form.codes == CODES_UNSIGNED && form.bits == 4 ? 0 : WIDE_CODES) +
           (form.group <= 32 ? SMALL_GROUPS : 0) + (s[TILE_M] > 16 * s[WARPS_M] ? SCALING : 0);
}

/* Of 16 rows of weights. */
static double strip_size(const matmul_problem *problem, int64_t k) {
    return (double)(problem->form.codes ? strip_bytes(problem->form, k) : STRIP_ROWS * k * 2);
}

static double step_time(const matmul_problem *problem, const int32_t *s, double rows,
                        double together) {
    const double tiles = MAX(s[TILE_M], 8) / 16.0, strips = s[TILE_N] / 16.0;
    const double arithmetic = s[TILE_K] / 16.0 *
                                  (tiles * strips * 2 * MMA +
                                   tiles * s[WARPS_N] * fragment_time(problem->lda, s[TILE_M]) +
                                   strips * s[WARPS_M] * weight_fragment_time(problem, s)) +
                              ampere_warps(s) * WARP_STEP;
    const double stalls = 1 + FEW_WARPS * 4 / (ampere_warps(s) * together);

    const double weight_rows = s[problem->b_layout == LATHE_LAYOUT_KN ? TILE_K : TILE_N];
    const double shifted_rows = (problem->lda % 8 ? rows : 0) +
                                (problem->ldb % 8 && !problem->form.codes ? weight_rows : 0);
    const double copies =
        (rows * s[TILE_K] * 2 * A_KIB + strips * strip_size(problem, s[TILE_K]) * WEIGHTS_KIB) /
            1024 +
        shifted_rows * SHIFTED_ROW;

    const bool shallow = s[STAGES] == 2;
    const double busy =
        overlapped(arithmetic * stalls, copies, STEP_OVERLAP) * (shallow ? SHALLOW_FACTOR : 1) +
        (BARRIER + (shallow ? SHALLOW_WAIT : 0)) / together;
    return overlapped(busy, LATENCY / (s[STAGES] - 1) / together, STEP_OVERLAP);
}

/* Reading the weights once, with all SMs. */
static double memory_time(const plan_task *task, const int32_t *s) {
    const matmul_problem *problem = task->problem;
    const double strips = (double)(problem->n * weight_matrices(problem)) / STRIP_ROWS;
    const double read = problem->form.codes
                            ? strip_size(problem, s[TILE_K])
                            : 2 * s[problem->b_layout == LATHE_LAYOUT_KN ? TILE_N : TILE_K];
    return strips * strip_size(problem, problem->k) / task->device->compute_units * MEMORY_BYTE *
           (1 + SHORT_READS / read);
}

static double plain_cost(const plan_task *task, const int32_t *s) {
    const matmul_problem *problem = task->problem;
    const int64_t m = task->band.max_m, units = task->device->compute_units;
    const int64_t blocks = CEIL_DIV(ampere_tiles(problem, m, s) * s[PARTS], units); /* an SM */
    const int64_t steps = CEIL_DIV(CEIL_DIV(problem->k, s[TILE_K]), s[PARTS]);
    const double together = (double)MIN(blocks, s[RESIDENT]), rows = (double)MIN(m, s[TILE_M]);
    const double block = (double)steps * step_time(problem, s, rows, together) +
                         s[TILE_N] * (s[TILE_M] * s[WARPS_K] * SUM + rows * OUTPUT) +
                         BLOCK / together;
    const double first =
        overlapped((double)blocks * block, memory_time(task, s), MEMORY_OVERLAP) + LAUNCH;
    if (s[PARTS] == 1)
        return first;
    /* Without programmatic dependent launch, the second starts only when the first has ended. */
    const double partial_sums =
        (double)m * (double)problem->n * weight_matrices(problem) * s[PARTS];
    return first + SECOND_LAUNCH * (task->device->compute_capability >= 90 ? 1 : 2) +
           partial_sums / (double)units * PARTIAL_SUM;
}

double ampere_cost(const plan_task *task, const int32_t *s) {
    if (!has_products(task->problem))
        return plain_cost(task, s);
    plan_task equivalent = *task;
    const matmul_problem plain = side_by_side(task->problem, &equivalent.band.max_m, s[TILE_M],
                                              s[TILE_N] / weight_matrices(task->problem));
    equivalent.problem = &plain;
    return plain_cost(&equivalent, s);
}
