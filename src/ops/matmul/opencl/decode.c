/* The family of kernels/opencl/matmul/decode.cl. */
#include "ops/matmul/opencl/group.h"

enum { TILE_M, LANES, TEAMS, EACH, QUADS, DEPTH, SETTING_COUNT };

/* Past 16 rows it reads B again for each 16, from the cache. That beats tiles until there are
 * enough of those to fill the device. */
enum { MAX_TILE_M = 16, PREFERRED_M = 64, MAX_M = 128 };

/* Floats that a thread holds; with more, the compiler would spill most of them. */
enum { MAX_HELD = 320 };

static const setting named_settings[SETTING_COUNT] = {
    [TILE_M] = {"tile_m", 1, MAX_TILE_M, .help = "a work-group's rows", .power_of_two = true},
    [LANES] = {"lanes", 4, 256, .help = "threads that share out K", .power_of_two = true},
    [TEAMS] = {"teams", 1, 64, .help = "sets of lanes, each with its own columns"},
    [EACH] = {"team_n", 1, 8, .help = "a team's columns; 4 if B is [K,N]"},
    [QUADS] = {"quads", 1, 8, .help = "fours of K that a lane takes at a time"},
    [DEPTH] = {"prefetch", 1, 4, .help = "steps of K that are loaded ahead"},
};

static int64_t threads(const int32_t *s) {
    return (int64_t)s[LANES] * s[TEAMS];
}

static int64_t held_floats(const matmul_problem *problem, const int32_t *s) {
    const int64_t columns = (int64_t)s[EACH] << problem->gated;
    const int64_t ahead = columns * s[QUADS] + CEIL_DIV(s[TILE_M] * s[QUADS], s[TEAMS]);
    return columns * (s[TILE_M] + 4 * s[QUADS]) +
           ahead * s[DEPTH] * (int64_t)lathe_dtype_size(problem->dtype);
}

static int64_t local_quads(const matmul_problem *problem, const int32_t *s, int32_t round_m) {
    const int64_t row_sums = (int64_t)s[TEAMS] * s[EACH] << problem->gated;
    const int64_t sums = row_sums * (s[TILE_M] + round_m * (s[LANES] + 1));
    return MAX(2 * s[TILE_M] * s[LANES] * s[QUADS], CEIL_DIV(sums, 4));
}

/* How many rows' sums meet at once: as many as fit in little more than the slabs of A take. */
static int32_t round_rows(const lathe_device_info *device, const matmul_problem *problem,
                          const int32_t *s) {
    const int64_t room = MIN(local_quad_limit(device), (36 << 10) / QUAD_BYTES);
    int32_t rows = s[TILE_M];
    while (rows > 1 && local_quads(problem, s, rows) > room)
        rows /= 2;
    return rows;
}

static bool fits(const lathe_device_info *device, const matmul_problem *problem, const int32_t *s) {
    return held_floats(problem, s) <= MAX_HELD &&
           group_fits(device, threads(s), local_quads(problem, s, 1));
}

/* The columns a thread that end soonest, when a group has a compute unit to itself and spends
 * about as long on A as on a column and a half. */
static int32_t balanced_each(const lathe_device_info *device, const matmul_problem *problem,
                             int64_t m, int32_t teams) {
    int32_t best = 1;
    int64_t least = INT64_MAX;
    for (int32_t each = 1; each <= 4 >> problem->gated; each++) {
        const int64_t groups = CEIL_DIV(problem->n, teams * each) * CEIL_DIV(m, MAX_TILE_M);
        const int64_t cost =
            CEIL_DIV(groups, MAX(device->compute_units, 1)) * ((2 * each << problem->gated) + 3);
        if (cost <= least) {
            least = cost;
            best = each;
        }
    }
    return best;
}

static plan_settings expected_best(const lathe_device_info *device, const matmul_problem *problem,
                                   int64_t m) {
    plan_settings settings = {{[TILE_M] = 1, [LANES] = 32, [TEAMS] = 8, [QUADS] = 2, [DEPTH] = 2}};
    int32_t *s = settings.values;
    while (s[TILE_M] < MIN(m, MAX_TILE_M))
        s[TILE_M] *= 2;
    if (problem->b_layout == LATHE_LAYOUT_KN) {
        s[EACH] = 4;
        s[QUADS] = s[TILE_M] == MAX_TILE_M && problem->gated ? 1 : 2;
    } else if (s[TILE_M] > 4) {
        s[EACH] = balanced_each(device, problem, m, s[TEAMS]);
    } else {
        /* A costs little here, so many small groups spread the work evenly. */
        s[TEAMS] = s[TILE_M] == 4 ? 8 : 4;
        s[EACH] = problem->gated || problem->n < 16 * (int64_t)device->compute_units ? 1 : 2;
        s[QUADS] = s[EACH] << problem->gated == 1 || problem->dtype != LATHE_F32 ? 4 : 2;
    }
    /* Addresses take the rest of a thread's 255 registers. */
    if (held_floats(problem, s) > 150)
        s[DEPTH] = 1;
    while (!fits(device, problem, s) && s[QUADS] > 1)
        s[QUADS] /= 2;
    while (!fits(device, problem, s) && s[LANES] > 4)
        s[LANES] /= 2;
    return settings;
}

static lathe_status check(const plan_task *task) {
    const lathe_device_info *device = task->device;
    if (likely_rows(task->problem, task->band.max_m) > MAX_M)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "it takes M up to %d", MAX_M);
    if (!fits(device, task->problem,
              expected_best(device, task->problem, likely_rows(task->problem, task->band.max_m))
                  .values))
        return FAIL(LATHE_ERROR_UNSUPPORTED, "the work-groups of %s are too small",
                    device->selector);
    return LATHE_OK;
}

static bool preferred(const plan_task *task) {
    return task->device->kind != LATHE_KIND_CPU &&
           likely_rows(task->problem, task->band.max_m) <= PREFERRED_M;
}

static void propose(const plan_task *task, proposal_list *list) {
    const matmul_problem *problem = task->problem;
    /* Lanes, teams, columns, quads and depth, where 0 keeps the expected best's. */
    static const int32_t changes[][SETTING_COUNT - LANES] = {
        {0, 0, 0, 0, 0},  {0, 0, 0, 0, 1},   {0, 0, 0, 1, 3},  {32, 4, 4, 1, 2}, {32, 4, 4, 2, 1},
        {32, 8, 2, 2, 1}, {32, 16, 2, 2, 1}, {64, 4, 8, 1, 1}, {64, 8, 4, 1, 1}, {16, 8, 4, 2, 2},
        {32, 8, 8, 1, 1}, {32, 8, 1, 4, 2},  {32, 4, 2, 4, 1}, {32, 8, 4, 4, 1}, {64, 2, 2, 4, 2},
    };
    const plan_settings best =
        expected_best(task->device, problem, likely_rows(task->problem, task->band.max_m));
    for (size_t i = 0; i < COUNT_OF(changes); i++) {
        plan_settings settings = best;
        for (int which = LANES; which < SETTING_COUNT; which++)
            if (changes[i][which - LANES] &&
                (which != EACH || problem->b_layout != LATHE_LAYOUT_KN))
                settings.values[which] = changes[i][which - LANES];
        if (i == 0 || fits(task->device, problem, settings.values))
            proposals_add(list, settings);
    }
}

static lathe_status sources(const plan_task *task, const int32_t *s, source_sink *sink) {
    const lathe_device_info *device = task->device;
    const matmul_problem *problem = task->problem;
    if (problem->b_layout == LATHE_LAYOUT_KN && s[EACH] != 4)
        return FAIL(LATHE_ERROR_INVALID, "team_n must be 4 if B is [K,N]");
    if (held_floats(problem, s) > MAX_HELD)
        return FAIL(LATHE_ERROR_INVALID, "a thread would hold %lld floats, and the limit is %d",
                    (long long)held_floats(problem, s), MAX_HELD);
    const int32_t round_m = round_rows(device, problem, s);
    TRY(check_group(device, threads(s), local_quads(problem, s, round_m)));
    return source_add(
        sink, &(plan_source){.path = "opencl/matmul/decode.cl",
                             .defines = SOURCE_DEFINES(
                                 {"TILE_M", s[TILE_M]}, {"LANES", s[LANES]}, {"TEAMS", s[TEAMS]},
                                 {"EACH", s[EACH]}, {"QUADS", s[QUADS]}, {"DEPTH", s[DEPTH]},
                                 {"ROUND_M", round_m}, {"ON_CPU", device->kind == LATHE_KIND_CPU},
                                 {"LOCAL_QUADS", local_quads(problem, s, round_m)})});
}

static lathe_status encode(const plan_kernel *kernel, const void *context, encoding *out) {
    const matmul_call *call = context;
    const int32_t *s = kernel->settings.values;
    return encode_groups(out, kernel, call, s[TILE_M], s[TEAMS] * s[EACH], threads(s));
}

const plan_family opencl_decode_family = {.name = "opencl-decode",
                                          .backend = LATHE_BACKEND_OPENCL,
                                          .revision = 1,
                                          .settings = SETTING_TABLE(named_settings),
                                          .supports = {[MATMUL_DTYPE] = SUPPORTS_FLOATS,
                                                       [MATMUL_B_LAYOUT] = SUPPORTS_NK_AND_KN,
                                                       MATMUL_FUSED_EPILOGUE,
                                                       MATMUL_GROUPS_AND_BATCHES},
                                          .for_gpus = true,
                                          .check = check,
                                          .preferred = preferred,
                                          .propose = propose,
                                          .sources = sources,
                                          .encode = encode};
