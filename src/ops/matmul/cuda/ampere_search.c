#include "ops/matmul/cuda/ampere_search.h"

#include "base/util.h"
#include "ops/matmul/cuda/ampere_cost.h"
#include "ops/matmul/cuda/ampere_settings.h"

enum { PROPOSALS = 14, MOST_STAGES = 8, MOST_RESIDENT = 3, MOST_PARTS = 32 };

typedef struct search {
    const plan_task *task;
    const matmul_problem *problem;
    plan_settings best[PROPOSALS + 1];
    double costs[PROPOSALS + 1];
    size_t count;
} search;

static void enter(search *all, const plan_settings *settings) {
    const double cost = ampere_cost(all->task, settings->values);
    size_t at = all->count;
    for (; at && cost < all->costs[at - 1]; at--)
        all->costs[at] = all->costs[at - 1], all->best[at] = all->best[at - 1];
    all->costs[at] = cost, all->best[at] = *settings;
    all->count = MIN(all->count + 1, PROPOSALS);
}

/* The deepest ring that fits. The next kernel's blocks may start wherever one ends. */
static void enter_ring(search *all, plan_settings settings) {
    const plan_task *task = all->task;
    int32_t *s = settings.values;
    const int32_t room = ampere_room(task->device, s[RESIDENT]);
    const int64_t steps = CEIL_DIV(CEIL_DIV(all->problem->k, s[TILE_K]), s[PARTS]);
    const int32_t fitting = MIN(room / ampere_stage_bytes(task->problem, s), MOST_STAGES);
    s[STAGES] = (int32_t)MIN(fitting, steps + 1);
    s[LEAD] = ampere_settings[LEAD].max;
    if (s[STAGES] >= 2 && ampere_shared_bytes(task, s) <= room)
        enter(all, &settings);
}

/* K whole, in two or three parts, or in as many as give each SM one block or its fill of them.
 * With room to spare on every SM, an early launch would crowd onto some and skip others. */
static void enter_parts(search *all, plan_settings settings) {
    const plan_task *task = all->task;
    int32_t *s = settings.values;
    const int64_t units = task->device->compute_units;
    const int64_t tiles = ampere_tiles(task->problem, task->band.max_m, s);
    const int64_t most = tiles > 2 * units || has_products(all->problem)
                             ? 1
                             : MIN(CEIL_DIV(all->problem->k, s[TILE_K]), MOST_PARTS);
    const int64_t counts[] = {1, 2, 3, units / tiles, units * s[RESIDENT] / tiles};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        const int64_t parts = MIN(counts[i], most);
        if (parts <= s[PARTS])
            continue;
        s[PARTS] = (int32_t)parts;
        if (tiles * parts > units * (s[RESIDENT] - 1))
            enter_ring(all, settings);
    }
}

/* With many sums, a warp has no registers for the scales of several pieces. */
static int32_t deepest_of_a_warp(const matmul_problem *problem, const int32_t *s) {
    if (!problem->form.codes)
        return 128;
    const int32_t sums = ampere_sums_of_a_thread(s);
    return sums <= 64 ? 256 : problem->form.group >= 128 ? 128 : PIECE_DEPTH;
}

/* Four or eight warps, of which those that M and N leave over go along K. */
static void enter_depths(search *all, plan_settings settings) {
    const matmul_problem *problem = all->problem;
    int32_t *s = settings.values;
    const int32_t least = problem->form.codes ? PIECE_DEPTH : 16;
    const int32_t most = deepest_of_a_warp(problem, s), across = s[WARPS_M] * s[WARPS_N];
    const int32_t most_warps = ampere_warps_per_sm(problem, s);
    for (int32_t warps = MAX(across, 4); warps <= 8; warps *= 2) {
        s[WARPS_K] = warps / across;
        for (s[TILE_K] = MAX(least * s[WARPS_K], 64); s[TILE_K] <= most * s[WARPS_K];
             s[TILE_K] *= 2) {
            for (s[RESIDENT] = 1; s[RESIDENT] <= MIN(most_warps / warps, MOST_RESIDENT);
                 s[RESIDENT]++)
                enter_parts(all, settings);
            if (s[TILE_K] >= problem->k)
                break;
        }
    }
}

static void enter_widths(search *all, plan_settings settings) {
    const matmul_problem *problem = all->problem;
    const int32_t matrices = weight_matrices(problem);
    int32_t *s = settings.values;
    for (s[WARPS_N] = 1; s[WARPS_N] <= 8; s[WARPS_N] *= 2) {
        const int32_t step = 16 * s[WARPS_N] * matrices;
        const int64_t widest = MIN(ROUND_UP(problem->n * matrices, step), 256);
        for (s[TILE_N] = step; s[TILE_N] <= MIN(widest, 128 * s[WARPS_N]); s[TILE_N] += step)
            if (ampere_warps_per_sm(problem, s))
                enter_depths(all, settings);
    }
}

void ampere_propose(const plan_task *task, proposal_list *list) {
    const matmul_problem *problem = task->problem;
    const int64_t m = likely_rows(problem, task->band.max_m);
    /* Each row of tiles reads the weights again, so only quantised ones get the shortest. */
    const int32_t lowest = m <= 128 && problem->form.codes ? 32 : 64;
    search all = {.task = task, .problem = problem};
    for (int32_t warps_m = 1; warps_m <= 2; warps_m++) {
        int32_t previous = 0;
        for (int32_t most = 128; most >= lowest; most -= 32) {
            const int32_t rows = (int32_t)CEIL_DIV(m, CEIL_DIV(m, most));
            const int32_t tile_m = task->band.max_m <= 4 && m == task->band.max_m
                                       ? 1 << band_exponent(m)
                                       : ROUND_UP(rows, 8 * warps_m);
            if (tile_m != previous && (warps_m == 1 || tile_m > 48))
                enter_widths(&all, (plan_settings){{[TILE_M] = tile_m, [WARPS_M] = warps_m}});
            previous = tile_m;
        }
    }
    for (size_t i = 0; i < all.count; i++)
        proposals_add(list, all.best[i]);
}
