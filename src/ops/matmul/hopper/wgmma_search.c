#include "ops/matmul/hopper/wgmma_search.h"

#include "base/error.h"
#include "base/util.h"
#include "ops/matmul/hopper/wgmma_cost.h"

enum { PROPOSALS = 14, LEAST_STEPS_A_PART = 2, LEAST_HALF_RING = 5 };

/* Each level of the search gives the pinned settings their values, whatever it has chosen. */
typedef struct search {
    wgmma_work work;
    const setting_pins *pins;
    bool any_fit; /* takes tiles that suit M badly, since the pins leave no others */
    plan_settings best[PROPOSALS + 1];
    double costs[PROPOSALS + 1];
    size_t count;
} search;

/* Pins can make settings invalid, and can lead to the same ones by several ways. */
static bool is_new_and_valid(const search *all, const plan_settings *settings) {
    for (size_t i = 0; i < all->count; i++)
        if (settings_equal(&all->best[i], settings))
            return false;
    return wgmma_check_settings(all->work.device, all->work.problem, settings->values) == LATHE_OK;
}

static void enter(search *all, plan_settings settings, double cost) {
    size_t at = all->count;
    for (; at && cost < all->costs[at - 1]; at--)
        all->costs[at] = all->costs[at - 1], all->best[at] = all->best[at - 1];
    all->costs[at] = cost, all->best[at] = settings;
    all->count = MIN(all->count + 1, PROPOSALS);
}

/* No cluster may reach past A, and a transposed tile is no taller than its count of rows needs.
 * Plain tiles are stored faster, so they keep the heights 64 and 128. */
static bool fits_m(wgmma_work work) {
    const int32_t *s = work.settings;
    const int64_t m = likely_rows(work.problem, work.m), rows = CEIL_DIV(m, s[TILE_M]);
    if (!wgmma_has_tall_groups(work) &&
        (s[STRADDLE] ? rows % 2 == 0 || rows == 1 : rows % s[CLUSTER_M] != 0))
        return false;
    if (!s[TRANSPOSED])
        return true;
    /* Cut tiles fit any group, and the tallest that has wgmmas near most heights makes the fewest.
     */
    if (wgmma_cuts_tiles(work.problem, s) && m > 64)
        return wgmma_has_tall_groups(work)
                   ? work.problem->form.codes != 0
                   : s[TILE_M] == MIN(ROUND_UP(m, 8), WGMMA_MOST_GATED_ROWS);
    if (!work.problem->form.codes && work.problem->groups && (work.problem->gated || m > 64))
        return false;
    const int32_t shorter = s[TILE_M] - wgmma_across_step(work.problem, s);
    const bool left_to_plain = !work.problem->form.codes && (s[TILE_M] == 64 || s[TILE_M] == 128);
    return !left_to_plain && (shorter < wgmma_least_across(work.problem) || shorter * rows < m);
}

/* With few rows the weights come from memory, and an early start pays; with more, a long one only
 * stands in the way of the first tile of A. */
static int32_t stages_ahead(wgmma_work work, int32_t stages) {
    return likely_rows(work.problem, work.m) <= 208 && has_aligned_rows(work.problem)
               ? stages * 3 / 4
               : 2;
}

static void enter_ring(search *all, plan_settings settings) {
    wgmma_work work = all->work;
    work.settings = settings.values;
    pins_apply(all->pins, &settings);
    if (all->pins->which ? is_new_and_valid(all, &settings)
                         : wgmma_ring_holds_sums(work.problem, settings.values))
        enter(all, settings, wgmma_cost(work));
}

static void enter_half_ring(search *all, plan_settings settings) {
    int32_t *s = settings.values;
    while (s[STAGES] >= LEAST_HALF_RING && wgmma_shared_bytes(all->work.problem, s) > SHARING_BYTES)
        s[STAGES]--;
    s[AHEAD] = s[STAGES];
    if (s[STAGES] >= LEAST_HALF_RING)
        enter_ring(all, settings);
}

/* A deeper ring may fit if less is staged. Gathering uses two stages, and wants the rest as L1. */
static void enter_rings(search *all, plan_settings settings) {
    int32_t *s = settings.values;
    wgmma_work work = all->work;
    work.settings = s;
    int32_t deepest = wgmma_most_stages(work.problem, s, WGMMA_LEAST_STAGED);
    s[STAGES] = wgmma_most_stages(work.problem, s, wgmma_most_staged(work.problem, s));
    if (!has_aligned_rows(work.problem)) {
        for (s[STAGES] = 2; s[STAGES] < deepest && !wgmma_ring_holds_sums(work.problem, s);)
            s[STAGES]++;
        deepest = s[STAGES];
    } else if (wgmma_may_share_sm(work.problem, s) && !is_pinned(all->pins, STAGES)) {
        enter_half_ring(all, settings);
    }
    for (int32_t stages = s[STAGES]; stages <= deepest; stages++) {
        s[STAGES] = is_pinned(all->pins, STAGES) ? all->pins->settings.values[STAGES] : stages;
        s[AHEAD] = stages_ahead(work, s[STAGES]);
        enter_ring(all, settings);
    }
}

/* Where the tiles leave room, as many parts of K as fill it, and half as many. */
static void enter_parts(search *all, plan_settings settings) {
    int32_t *s = settings.values;
    wgmma_work work = all->work;
    work.settings = s;
    enter_rings(all, settings);
    if (has_products(work.problem))
        return;
    const int64_t slices = work.problem->k / SLAB / LEAST_STEPS_A_PART;
    const int64_t fitting = MIN(wgmma_room(work) / wgmma_wide_tiles(work), slices / s[SPLIT]);
    const int32_t most = (int32_t)MIN(fitting, wgmma_settings[PARTS].max);
    for (s[PARTS] = most;
         s[PARTS] >= MAX(most / 2, 2) && !s[STRADDLE] && !is_pinned(all->pins, PARTS);
         s[PARTS] /= 2)
        enter_rings(all, settings);
}

/* Enters every length across for the rest of these settings. */
static void enter_tiles(search *all, plan_settings settings) {
    int32_t *s = settings.values;
    if (is_pinned(all->pins, TRANSPOSED) && s[TRANSPOSED] != all->pins->settings.values[TRANSPOSED])
        return;
    wgmma_work work = all->work;
    work.settings = s;
    const int32_t step = wgmma_across_step(work.problem, s);
    for (int32_t across = ROUND_UP(wgmma_least_across(work.problem), step);
         across <= wgmma_most_across(work.problem, s); across += step) {
        s[s[TRANSPOSED] ? TILE_M : TILE_N] = across;
        pins_apply(all->pins, &settings);
        if (all->any_fit || fits_m(work))
            enter_parts(all, settings);
    }
}

static void enter_cluster(search *all, plan_settings cluster) {
    const int64_t m = likely_rows(all->work.problem, all->work.m);
    const bool quantised = all->work.problem->form.codes;
    pins_apply(all->pins, &cluster);
    for (int32_t down = 64; down <= WGMMA_MOST_DOWN; down += 64) {
        plan_settings plain = cluster, transposed = cluster;
        plain.values[TILE_M] = m <= 32 ? 32 : down, plain.values[TRANSPOSED] = 0;
        if (down - 64 < m && !quantised)
            enter_tiles(all, plain);
        transposed.values[TILE_N] = down, transposed.values[TRANSPOSED] = 1;
        if (quantised ? cluster.values[CLUSTER_M] == 1
                      : !all->work.problem->gated || all->work.problem->groups)
            enter_tiles(all, transposed);
    }
}

/* Sharing both operands leaves SMs idle, and pays only where their rows are slow to load. Groups
 * are too ragged for more than pairs. */
static bool may_share(const matmul_problem *problem, int32_t along_m, int32_t along_n) {
    if (along_m > 1 && along_n > 1 && problem->lda % SLAB == 0 && problem->ldb % SLAB == 0)
        return false;
    if (along_m * along_n > 2 && problem->groups)
        return false;
    return along_m * along_n == 1 || has_aligned_rows(problem);
}

static void enter_clusters(search *all) {
    static const struct {
        int32_t along_m, along_n, split, straddle;
    } clusters[] = {{1, 1, 1, 0}, {2, 1, 1, 0}, {2, 1, 1, 1}, {4, 1, 1, 0}, {1, 2, 1, 0},
                    {1, 4, 1, 0}, {1, 1, 2, 0}, {2, 1, 2, 0}, {4, 1, 2, 0}, {1, 1, 4, 0},
                    {2, 1, 4, 0}, {1, 1, 8, 0}, {1, 2, 2, 0}, {1, 2, 4, 0}, {2, 2, 1, 0},
                    {4, 2, 1, 0}, {2, 4, 1, 0}};
    const bool products = has_products(all->work.problem);
    const int64_t most_split = products ? 1 : CEIL_DIV(all->work.problem->k, SLAB);
    for (size_t i = 0; i < COUNT_OF(clusters); i++)
        if (clusters[i].split <= most_split && !(products && clusters[i].straddle) &&
            may_share(all->work.problem, clusters[i].along_m, clusters[i].along_n))
            enter_cluster(all, (plan_settings){{[CLUSTER_M] = clusters[i].along_m,
                                                [CLUSTER_N] = clusters[i].along_n,
                                                [SPLIT] = clusters[i].split,
                                                [PARTS] = 1,
                                                [STRADDLE] = clusters[i].straddle}});
}

void wgmma_propose(const plan_task *task, proposal_list *list) {
    search all = {.work = {task->device, task->problem, task->band.max_m, NULL},
                  .pins = list->pins};
    error_mute();
    enter_clusters(&all);
    if (all.count == 0) {
        all.any_fit = true;
        enter_clusters(&all);
    }
    error_unmute();
    /* If nothing agrees, src/plan bends the usual proposals or says why it cannot. */
    static const setting_pins none;
    if (all.count == 0) {
        all = (search){.work = all.work, .pins = &none};
        enter_clusters(&all);
    }
    for (size_t i = 0; i < all.count; i++)
        proposals_add(list, all.best[i]);
}
