/* The constants are fitted to an H100's times for some 20 tilings of each of 416 shapes. Those for
 * a second launch come from about 40 more, and those for quantised weights from 79 on an H200. */
#include "ops/matmul/hopper/wgmma_cost.h"

#include "base/util.h"

#include <math.h>
#include <string.h>

/* Cycles a step: at least, and for each row that leaves the L2 when all SMs are busy. */
static const double LEAST_STEP = 160, ROW_SENT = 3.6;

/* Cycles that TMA takes for a row that starts within a 32-byte sector, or within a line. */
static const double ROW_OFF_SECTOR = 4.1, ROW_OFF_LINE = 3.3;

/* Cycles from a stage's release until it is full again. */
static const double REFILL = 1800;

/* Cycles a tile, and for each of its elements: to finish it, and to trade its partial sums. */
static const double FINISH = 440, FINISH_ELEMENT = 0.088, TRADE = 1300, TRADE_ELEMENT = 0.31;

/* Cycles an element that is stored while the tensor cores rest: between tiles, and at the end. */
static const double STORE_BETWEEN = 0.066, STORE_LAST = 0.17;

static const double MEMORY_BYTES_A_CYCLE = 2400;

/* Cycles a call: unless half the SMs are free for the next call to start up on, and for each
 * neighbour that a block shares its loads with. */
static const double START_UP = 120, NEIGHBOUR = 150;

/* Cycles for a split of K through global memory: its second launch, each sum that a block leaves,
 * and each that all of them do. */
static const double SECOND_LAUNCH = 1400, PARTIAL_STORED = 0.13, PARTIAL_SUM = 0.0036;

/* How much longer a long K takes in large clusters that split it, and share no weights. */
static const double LARGE_SPLIT = 1.15;
enum { LONG_K = 12288 };

/* Cycles a step without TMA: for each batch of loads, and for each row. */
static const double GATHER_BATCH = 600, GATHER_ROW = 4;

/* Cycles a step for quantised weights: a warp's own instructions beside its fragments', and the
 * waits for its wgmmas. Of decoding and multiplying, this share of the shorter is not hidden by the
 * other, in a lone warpgroup. */
static const double DECODE_STEP = 100, DECODE_WAIT = 180, DECODE_UNHIDDEN = 0.13;

/* Cycles that a call gains where its blocks start beside those of the previous one. */
static const double EARLY_START = 1400;

/* Cycles more for each part of K, where decoding cannot catch up on a late start. */
static const double DECODE_LATE_PART = 400;

/* The share of that time which groups were measured to take: tall ones in pairs along M, where a
 * block with no rows draws no power, and others in cut tiles, which keep in step and so share their
 * weights in the L2. */
static const double TALL_GROUP_PAIRS = 0.9, CUT_TILES = 0.88;

typedef struct wave {
    double rows, columns; /* of clusters */
    double busy;          /* the share of the SMs */
} wave;

/* The part of its rows that the L2 sends for one block. Without a cluster to share them, loads are
 * merged only if many blocks make them. */
static double share_sent(int32_t cluster, double readers) {
    return cluster > 1 ? 1.0 / cluster : 0.23 + 0.77 * 9.3 / (8.3 + readers);
}

static double instructions_a_fragment(weights_form form) {
    const bool small_floats = form.codes == CODES_E2M1 || form.codes == CODES_E4M3;
    const int32_t codes = small_floats ? 20 : form.bits == 4 ? 11 : 18;
    return codes + (form.scales == SCALES_NONE ? 0 : 4 + 128.0 / form.group);
}

static double gather_cycles(wgmma_work work) {
    const int32_t *s = work.settings, rows = s[TILE_M] + (work.problem->form.codes ? 0 : s[TILE_N]);
    const int32_t batches =
        CEIL_DIV(rows, 16 * wgmma_warpgroups(s) * wgmma_gathered_at_once(work.problem, s));
    return batches * GATHER_BATCH + rows * GATHER_ROW;
}

/* An SM's four schedulers each have a warp of every warpgroup. */
static double with_decoding(wgmma_work work, double multiplying) {
    const int32_t *s = work.settings;
    const double a_warp = DECODE_STEP + 4 * weight_matrices(work.problem) *
                                            instructions_a_fragment(work.problem->form);
    const double decoding = wgmma_warpgroups(s) * a_warp + DECODE_WAIT;
    return slower(multiplying, decoding) +
           MIN(multiplying, decoding) * DECODE_UNHIDDEN / wgmma_warpgroups(s);
}

static double row_cycles(int64_t stride) {
    return stride % 16 ? ROW_OFF_SECTOR : stride % SLAB ? ROW_OFF_LINE : 0;
}

/* A block asks only for its share of the rows that its cluster has in common, and one that
 * straddles has none. */
static double straying_cycles(wgmma_work work, int32_t tile_n) {
    const int32_t *s = work.settings;
    const matmul_problem *problem = work.problem;
    return row_cycles(problem->lda) * (double)MIN(work.m, s[TILE_M]) / s[CLUSTER_N] +
           (problem->form.codes
                ? 0
                : row_cycles(problem->ldb) * tile_n / (s[CLUSTER_M] >> s[STRADDLE]));
}

static double step_cycles(wgmma_work work, int32_t tile_n, wave each) {
    const int32_t *s = work.settings;
    const bool quantised = work.problem->form.codes;
    const int32_t weight_rows = s[TRANSPOSED] ? wgmma_weight_rows(work.problem, s) : tile_n;
    double multiplying = MAX(s[TILE_M], s[TRANSPOSED] ? 0 : 64) * weight_rows / 32.0 *
                         (wgmma_warpgroups(s) == 2 ? 1 : 1.023);
    if (quantised)
        multiplying = with_decoding(work, multiplying);
    if (!has_aligned_rows(work.problem))
        return slower(multiplying, gather_cycles(work));
    const double rows_sent =
        (double)MIN(work.m, s[TILE_M]) * share_sent(s[CLUSTER_N], each.columns) +
        (quantised ? (double)wgmma_weight_bytes(work.problem, s) / SLAB_ROW_BYTES : weight_rows) *
            share_sent(s[CLUSTER_M], each.rows) * (1 + s[STRADDLE] / each.rows);
    const double waiting =
        MAX(MAX(LEAST_STEP, REFILL / (s[STAGES] - 1)), straying_cycles(work, tile_n));
    return slower(multiplying, slower(rows_sent * ROW_SENT * each.busy, waiting));
}

/* A block's elements of a tile, counted as more if they are transposed or go in short pieces. */
static double elements_stored(wgmma_work work) {
    const int32_t *s = work.settings;
    const double pieces = s[TRANSPOSED] ? 0.32 : wgmma_owned(work.problem, s) % 16 ? 0.19 : 0;
    const double turns = (double)wgmma_most_staged(work.problem, s) / wgmma_staged(work.problem, s);
    return (double)s[TILE_M] * s[TILE_N] / s[SPLIT] * (1 + pieces + 0.12 * (turns - 1));
}

static double finish_cycles(wgmma_work work) {
    const int32_t *s = work.settings;
    const double traded = (double)s[TILE_M] * s[TILE_N] * (s[SPLIT] - 1) / s[SPLIT];
    const double each = FINISH_ELEMENT + (wgmma_defers_stores(work.problem, s) ? 0 : STORE_BETWEEN);
    return FINISH + (s[PARTS] > 1 ? 0 : each * elements_stored(work)) +
           (s[SPLIT] > 1 ? TRADE + traded * TRADE_ELEMENT : 0);
}

static double last_store_cycles(wgmma_work work) {
    const int32_t *s = work.settings;
    if (s[PARTS] == 1)
        return STORE_LAST * elements_stored(work);
    const double sums =
        (double)work.m * (double)work.problem->n * weight_matrices(work.problem) * s[PARTS];
    return SECOND_LAUNCH + (work.problem->form.codes ? DECODE_LATE_PART * s[PARTS] : 0) +
           PARTIAL_STORED * s[TILE_M] * s[TILE_N] / s[SPLIT] + PARTIAL_SUM * sums;
}

static double row_bytes(const matmul_problem *problem) {
    return problem->form.codes ? (double)strip_bytes(problem->form, problem->k) / STRIP_ROWS
                               : (double)problem->k * 2;
}

/* Idle SMs leave the memory idle too, unless the next call fits on them. Weights that several
 * clusters ask for come more slowly. */
static double memory_cycles(const matmul_problem *problem, wave each) {
    const double bytes = (double)problem->n * weight_matrices(problem) * row_bytes(problem);
    const double idle = each.busy <= 0.5 ? 0.1 : 0.39 * (1 - each.busy);
    return bytes / MEMORY_BYTES_A_CYCLE * (1 + idle + (each.rows > 1 ? 0.56 : 0));
}

static double plain_cost(wgmma_work work, int32_t narrow_n) {
    const int32_t *s = work.settings;
    const int64_t tiles = wgmma_wide_tiles(work), room = wgmma_room(work);
    const double clusters =
        (double)MIN(wgmma_clusters(work, wgmma_tile(work, narrow_n)) << s[STRADDLE], room);
    const double rows = (double)wgmma_wave_height(work);
    const wave each = {rows, MAX(1, clusters / rows),
                       MIN(clusters * s[PARTS], (double)room) *
                           (wgmma_cluster_size(s) >> s[STRADDLE]) / work.device->compute_units};

    const int64_t waves = CEIL_DIV(tiles * s[PARTS], room);
    const int64_t steps = CEIL_DIV(work.problem->k, (int64_t)SLAB * wgmma_slices(s));
    const double step_of_each_wave = (double)(waves - 1) * step_cycles(work, s[TILE_N], each) +
                                     step_cycles(work, narrow_n, each);
    const double working = (double)steps * step_of_each_wave + (double)waves * finish_cycles(work) +
                           (s[PARTS] == 1 ? last_store_cycles(work) : 0);
    /* Where all else is equal, sharing the weights is a little faster than sharing A. */
    const bool large_split = work.problem->k >= LONG_K && !work.problem->form.codes &&
                             s[CLUSTER_M] == 1 &&
                             (s[PARTS] > 1 ? s[CLUSTER_N] == 4 : wgmma_cluster_size(s) == 8);
    const double running =
        slower(working, memory_cycles(work.problem, each)) * (large_split        ? LARGE_SPLIT
                                                              : s[CLUSTER_N] > 1 ? 1.005
                                                                                 : 1);
    const bool starts_early =
        wgmma_may_share_sm(work.problem, s) && wgmma_shared_bytes(work.problem, s) <= SHARING_BYTES;
    return running + (s[PARTS] > 1 ? last_store_cycles(work) : 0) +
           (each.busy > 0.5 ? START_UP : 0) - (starts_early ? EARLY_START : 0) +
           NEIGHBOUR * (s[CLUSTER_M] * s[CLUSTER_N] - 1);
}

/* The mean length of wgmma that cut tiles take. */
static int32_t likely_cut(wgmma_work work) {
    const int32_t *s = work.settings;
    const double rows = (double)work.m / likely_tile_rows(work.problem, work.m, s[TILE_M]);
    return MIN(MAX((int32_t)rows + 4, wgmma_cut_across(work.problem, s, WGMMA_CUTS - 1)),
               s[TILE_M]);
}

static double cost_of_products(wgmma_work work) {
    int32_t s[SETTING_COUNT];
    memcpy(s, work.settings, sizeof s);
    const int32_t width = s[TILE_N] / wgmma_matrices_across(work.problem, s) * s[CLUSTER_N];
    const int32_t height =
        wgmma_cuts_tiles(work.problem, s) && s[TILE_M] > 64 ? likely_cut(work) : s[TILE_M];
    int64_t m = work.m;
    const matmul_problem plain =
        side_by_side(work.problem, &m, (int64_t)s[TILE_M] * s[CLUSTER_M], width);
    m = height < s[TILE_M] ? CEIL_DIV(m, s[TILE_M]) * height : m;
    s[TILE_M] = height;
    const wgmma_work alike = {work.device, &plain, m, s};
    const double cost = plain_cost(alike, s[TILE_N]);
    if (!work.problem->groups || likely_rows(work.problem, work.m) <= 64)
        return cost;
    /* The count of tiles varies with the routing, so the last wave is half full on average. */
    const double waves = (double)wgmma_wide_tiles(alike) / (double)wgmma_room(alike);
    const bool pairs = wgmma_has_tall_groups(work) && s[CLUSTER_M] == 2;
    return cost * (waves > 2 ? (waves + 0.5) / whole_above(waves) : 1) *
           (pairs                               ? TALL_GROUP_PAIRS
            : wgmma_cuts_tiles(work.problem, s) ? CUT_TILES
                                                : 1);
}

double wgmma_cost(wgmma_work work) {
    if (wgmma_wide_tiles(work) > wgmma_most_tiles(work.settings))
        return INFINITY;
    return has_products(work.problem) ? cost_of_products(work)
                                      : plain_cost(work, wgmma_narrow_n(work));
}
