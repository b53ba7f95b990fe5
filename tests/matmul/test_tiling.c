/* How hopper-wgmma cuts C into tiles, on devices of any size. */
#include "base/util.h"
#include "contenders.h"
#include "ops/matmul/hopper/wgmma_tiling.h"

static void the_last_wave_is_spread_over_all_sms(void **state) {
    (void)state;
    const lathe_device_info device = {.compute_units = 132};
    const int32_t settings[SETTING_COUNT] = {128, 256, 4, 2, 1, 1, [PARTS] = 1};
    const wgmma_work work = {&device, &(matmul_problem){.n = 14336}, 2048, settings};
    assert_int_equal(wgmma_narrow_n(work), 224);

    /* 49 × 256 + 8 × 224 columns, in seven waves of 66 clusters. */
    const wgmma_tiling tiling = wgmma_tile(work, 224);
    assert_int_equal(tiling.wide_columns, 49);
    assert_int_equal(tiling.tiles, 8 * (49 + 8));
    assert_int_equal(wgmma_clusters(work, tiling), 66);
}

static int32_t power_of_two(uint64_t *seed, uint64_t choices) {
    return 1 << random_below(seed, choices);
}

/* Returns whether there were narrow tiles. */
static bool check_tiling(wgmma_work work, int32_t narrow_n) {
    const int32_t *s = work.settings;
    const wgmma_tiling tiling = wgmma_tile(work, narrow_n);
    const int64_t n = work.problem->n, matrices = weight_matrices(work.problem);
    const int64_t wide = s[TILE_N] / matrices * s[CLUSTER_N];
    const int64_t narrow = narrow_n / matrices * s[CLUSTER_N];
    assert_true(narrow_n == s[TILE_N] || (narrow_n / matrices % 16 == 0 && !s[TRANSPOSED]));
    assert_int_equal(tiling.rows,
                     CEIL_DIV(work.m, (int64_t)s[TILE_M] * s[CLUSTER_M] >> s[STRADDLE]));

    const int64_t stripe = INT64_C(1) << tiling.stripe_bits, height = tiling.rows - tiling.last_top;
    assert_int_equal(tiling.last_top % stripe, 0);
    assert_in_range(height, 1, stripe);
    const int64_t last_tiles = tiling.tiles - tiling.last_top * CEIL_DIV(n, wide);
    assert_in_range(last_tiles % height, 0, s[STRADDLE]);
    assert_int_equal(tiling.tiles % (1U + (uint32_t)s[STRADDLE]), 0);
    assert_int_equal((last_tiles - 1) * tiling.inverse_height >> 31, (last_tiles - 1) / height);

    const bool has_spare_column =
        s[STRADDLE] && height == 1 &&
        tiling.wide_columns * wide + (last_tiles - 1 - tiling.wide_columns) * narrow >= n &&
        last_tiles > tiling.wide_columns;
    const int64_t narrow_columns = last_tiles / height - has_spare_column - tiling.wide_columns;
    const int64_t reach = tiling.wide_columns * wide + narrow_columns * narrow;
    assert_in_range(reach, n, n + (narrow_columns ? narrow : wide) - 1);

    const int64_t clusters = wgmma_clusters(work, tiling) << s[STRADDLE];
    assert_in_range(clusters, 1, MIN(tiling.tiles, wgmma_room(work)));
    assert_int_equal(CEIL_DIV(tiling.tiles, clusters),
                     CEIL_DIV(wgmma_wide_tiles(work), wgmma_room(work)));
    return narrow_columns > 0;
}

/* The narrow width is chosen for a band's largest M, and must suit the others too. */
static void tiles_cover_c_in_the_fewest_waves(void **state) {
    (void)state;
    uint64_t seed = test_seed();
    size_t narrowed = 0;
    for (size_t turn = 0; turn < 200000; turn++) {
        const lathe_device_info device = {.compute_units = 1 + (uint32_t)random_below(&seed, 200)};
        const matmul_problem problem = {.n = random_magnitude(&seed, 20), .gated = turn % 3 == 0};
        const bool transposed = turn % 3 == 1;
        const int32_t down = 64 * (1 + (int32_t)random_below(&seed, 3));
        const int32_t step = 8 * weight_matrices(&problem);
        const int32_t across = 32 + step * (int32_t)random_below(&seed, 224 / (uint64_t)step + 1);
        const bool straddle = turn % 4 == 0;
        const int32_t settings[SETTING_COUNT] = {
            [TILE_M] = transposed ? across : down,
            [TILE_N] = transposed ? down : across,
            [CLUSTER_M] = straddle ? 2 : power_of_two(&seed, 3),
            [CLUSTER_N] = straddle ? 1 : power_of_two(&seed, 3),
            [SPLIT] = 1,
            [TRANSPOSED] = transposed,
            [PARTS] = 1,
            [STRADDLE] = straddle};
        wgmma_work work = {&device, &problem, random_magnitude(&seed, 14), settings};
        const int32_t narrow_n = wgmma_narrow_n(work);
        assert_int_equal(check_tiling(work, narrow_n), narrow_n < settings[TILE_N]);
        work.m -= (int64_t)random_below(&seed, (uint64_t)work.m);
        narrowed += check_tiling(work, narrow_n);
    }
    assert_true(narrowed > 1000);
}

/* The kernel divides by multiplying, which errs first at the end of a column. */
static void the_most_tiles_are_numbered_exactly(void **state) {
    (void)state;
    const lathe_device_info device = {.compute_units = 132};
    for (int32_t height = 16; height <= 32; height += 8) {
        const int32_t settings[SETTING_COUNT] = {height, 32, 4, 1, 1, 1, [PARTS] = 1};
        for (int64_t rows = 1; rows * height <= 6400; rows++) {
            const matmul_problem problem = {.n = wgmma_most_tiles(settings) / rows * 32};
            check_tiling((wgmma_work){&device, &problem, rows * height, settings}, 32);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_last_wave_is_spread_over_all_sms),
                                       cmocka_unit_test(tiles_cover_c_in_the_fewest_waves),
                                       cmocka_unit_test(the_most_tiles_are_numbered_exactly)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
