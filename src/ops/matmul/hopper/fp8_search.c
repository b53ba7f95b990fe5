#include "ops/matmul/hopper/fp8_search.h"

#include "base/error.h"
#include "ops/matmul/hopper/wgmma_cost.h"

enum { PROPOSALS = 10, LEAST_STEPS_A_PART = 2, MOST_DOWN = 192 };

/* A thread holds a chunk's sums beside the tile's. */
static int32_t most_across(const matmul_problem *problem, const int32_t *s) {
    static const int32_t sums[] = {256, 256, 128};
    return sums[wgmma_warpgroups(s) - 1] * wgmma_matrices_across(problem, s) /
           weight_matrices(problem);
}

/* Whole strips, or whole bundles of rows. */
static int32_t across_step(const matmul_problem *problem, const int32_t *s) {
    return STRIP_ROWS * wgmma_matrices_across(problem, s);
}

lathe_status fp8_check_tile(const matmul_problem *problem, const int32_t *s) {
    if (s[CLUSTER_M] > 2)
        return FAIL(LATHE_ERROR_INVALID, "cluster_m is 1 or 2 for fp8");
    if (wgmma_down(s) > MOST_DOWN)
        return FAIL(LATHE_ERROR_INVALID, "a tile has up to %d %s", MOST_DOWN,
                    s[TRANSPOSED] ? "columns if transposed" : "rows unless transposed");
    if (wgmma_across(s) > most_across(problem, s) || wgmma_across(s) % across_step(problem, s))
        return FAIL(LATHE_ERROR_INVALID, "this tile's %s must be a multiple of %d, up to %d",
                    s[TRANSPOSED] ? "rows" : "columns", across_step(problem, s),
                    most_across(problem, s));
    if (!s[TRANSPOSED] && s[TILE_M] < 64)
        return FAIL(LATHE_ERROR_INVALID, "a tile of under 64 rows must be transposed");
    if (!s[TRANSPOSED] && problem->form.scales != SCALES_NONE &&
        problem->form.scales != SCALES_BLOCK)
        return FAIL(LATHE_ERROR_INVALID,
                    "weights whose rows have their own groups need transposed=1");
    return LATHE_OK;
}

/* Whether a slab's scales differ along a chunk, so that a thread must load many. */
static bool has_scales_across(const matmul_problem *problem, const int32_t *s) {
    if (s[TRANSPOSED])
        return problem->a_scales == A_SCALES_GROUP;
    return problem->form.scales == SCALES_BLOCK && s[TILE_N] % (128 * weight_matrices(problem));
}

/* To the pipeline, two of fp8 are one 16-bit number, and the gate is more rows of B. */
static double cost_of(wgmma_work work, plan_settings settings) {
    const matmul_problem *real = work.problem;
    const int64_t k = real->lda / 2, tiles = wgmma_wide_tiles(work), room = wgmma_room(work);
    const matmul_problem dense = {.n = real->n * weight_matrices(real),
                                  .k = k,
                                  .lda = k,
                                  .ldb = k,
                                  .dtype = LATHE_BF16,
                                  .out_dtype = real->out_dtype};
    int32_t *s = settings.values;
    double factor = 1;
    /* A lone warpgroup leaves the tensor cores idle while it adds up. */
    if (wgmma_warpgroups(s) == 1 && wgmma_sums_across(real, s) > 64)
        factor *= 1.3;
    if (wgmma_sums_across(real, s) > 64 && has_scales_across(real, s))
        factor *= s[TRANSPOSED] ? 1.4 : 1.25;
    /* It takes three warpgroups to hide each other's waits for block scales. */
    if (!s[TRANSPOSED] && real->form.scales == SCALES_BLOCK && wgmma_sums_across(real, s) > 64 &&
        wgmma_warpgroups(s) < 3)
        factor *= 1.12;
    /* The last wave has no narrow tiles. */
    const int64_t slots = ROUND_UP(tiles, room);
    if (!s[TRANSPOSED] && tiles > room)
        factor *= (double)slots / (double)tiles;
    s[TILE_N] = MIN(wgmma_weight_rows(real, s), WGMMA_MOST_DOWN);
    return factor * wgmma_cost((wgmma_work){work.device, &dense, work.m, s});
}

typedef struct search {
    wgmma_work work;
    plan_settings best[PROPOSALS + 1];
    double costs[PROPOSALS + 1];
    size_t count;
} search;

static void enter(search *all, plan_settings settings) {
    wgmma_work work = all->work;
    int32_t *s = settings.values;
    work.settings = s;
    s[STAGES] = wgmma_most_stages(work.problem, s, MIN(wgmma_most_staged(work.problem, s), 32));
    s[AHEAD] = work.m <= 208 ? s[STAGES] * 3 / 4 : 2;
    if (wgmma_check_settings(work.device, work.problem, s) != LATHE_OK)
        return;
    const double cost = cost_of(work, settings);
    size_t at = all->count;
    for (; at && cost < all->costs[at - 1]; at--)
        all->costs[at] = all->costs[at - 1], all->best[at] = all->best[at - 1];
    all->costs[at] = cost, all->best[at] = settings;
    all->count = MIN(all->count + 1, PROPOSALS);
}

/* Enters every length across, and where its tiles leave room, as many parts of K as fill it. No
 * cluster reaches past A, and a transposed tile is no taller than its count of rows needs. */
static void enter_tiles(search *all, plan_settings settings) {
    wgmma_work work = all->work;
    int32_t *s = settings.values, *across = &s[s[TRANSPOSED] ? TILE_M : TILE_N];
    work.settings = s;
    int64_t last_rows = 0;
    for (*across = WGMMA_LEAST_ACROSS; *across <= most_across(work.problem, s);
         *across += STRIP_ROWS) {
        const int64_t rows = CEIL_DIV(work.m, s[TILE_M]);
        if (*across % wgmma_across_step(work.problem, s) || rows % s[CLUSTER_M] ||
            (s[TRANSPOSED] && rows == last_rows) || fp8_check_tile(work.problem, s) != LATHE_OK)
            continue;
        last_rows = rows;
        s[PARTS] = 1;
        enter(all, settings);
        const int64_t slices = work.problem->lda / FP8_GROUP / LEAST_STEPS_A_PART;
        const int64_t fitting = MIN(wgmma_room(work) / wgmma_wide_tiles(work), slices / s[SPLIT]);
        s[PARTS] = (int32_t)MIN(fitting, wgmma_settings[PARTS].max);
        if (s[PARTS] > 1)
            enter(all, settings);
    }
}

void fp8_search(const plan_task *task, proposal_list *list) {
    static const struct {
        int32_t along_m, along_n, split;
    } clusters[] = {{1, 1, 1}, {2, 1, 1}, {1, 2, 1}, {1, 1, 2}, {2, 1, 2}, {1, 2, 2}, {1, 1, 4}};
    search all = {.work = {task->device, task->problem, task->band.max_m, NULL}};
    error_mute();
    for (size_t i = 0; i < COUNT_OF(clusters); i++)
        for (int32_t transposed = 0; transposed <= 1; transposed++)
            for (int32_t down = 64; down <= MOST_DOWN && (transposed || down - 32 <= all.work.m);
                 down += 64)
                enter_tiles(&all, (plan_settings){{[TILE_M] = down,
                                                   [TILE_N] = down,
                                                   [CLUSTER_M] = clusters[i].along_m,
                                                   [CLUSTER_N] = clusters[i].along_n,
                                                   [SPLIT] = clusters[i].split,
                                                   [TRANSPOSED] = transposed}});
    error_unmute();
    for (size_t i = 0; i < all.count; i++)
        proposals_add(list, all.best[i]);
}
