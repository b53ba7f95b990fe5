#include "ops/matmul/hopper/wgmma_tiling.h"

#include "base/util.h"

int64_t wgmma_room(wgmma_work work) {
    return hopper_cluster_room(work.device, wgmma_cluster_size(work.settings))
           << work.settings[STRADDLE];
}

/* Columns of C that a cluster covers with tiles of `tile_n`. */
static int64_t span(wgmma_work work, int32_t tile_n) {
    return (int64_t)tile_n / wgmma_matrices_across(work.problem, work.settings) *
           work.settings[CLUSTER_N];
}

/* Rows of C that a tile covers. */
static int32_t tile_height(wgmma_work work) {
    return work.settings[TILE_M] * work.settings[CLUSTER_M] >> work.settings[STRADDLE];
}

static int64_t tile_rows(wgmma_work work) {
    return row_tile_count(work.problem, work.m, tile_height(work));
}

static int64_t tile_columns(wgmma_work work) {
    return CEIL_DIV(work.problem->n, span(work, work.settings[TILE_N]));
}

int64_t wgmma_wide_tiles(wgmma_work work) {
    return tile_rows(work) * tile_columns(work);
}

/* In rows of C. A wave that is a rough square, about 2,048 tall, reads the least from memory; the
 * nearest power of two is the largest below √2 times that. But a thin stripe after it would read
 * all the weights again for little work, so a lone one may be taller. */
enum { TALLEST_STRIPE = 2896, TALLEST_LONE_STRIPE = 3200 };

/* Tiles shorter than WGMMA_LEAST_ACROSS make a stripe more rows, and so must be fewer. */
enum { MOST_TILES = 20000000 };
_Static_assert(MOST_TILES < INT32_MAX / (TALLEST_LONE_STRIPE / WGMMA_LEAST_ACROSS),
               "inverse_height would not divide exactly");

int32_t wgmma_most_tiles(const int32_t *settings) {
    return MOST_TILES / WGMMA_LEAST_ACROSS * MIN(settings[TILE_M], WGMMA_LEAST_ACROSS);
}

static int64_t power_of_two_up_to(int64_t most) {
    return INT64_C(1) << (63 - __builtin_clzll((uint64_t)most));
}

static int64_t tall_stripe(wgmma_work work) {
    const int32_t height = tile_height(work);
    const int64_t rows = tile_rows(work);
    if (rows * height <= TALLEST_LONE_STRIPE)
        return power_of_two_up_to(2 * rows - 1); /* the least that holds them all */
    return power_of_two_up_to(TALLEST_STRIPE / height);
}

int64_t wgmma_wave_height(wgmma_work work) {
    return MIN(tile_rows(work), tall_stripe(work));
}

/* A lone wave reads all anyway, and is fastest if blocks that start together want the same rows of
 * the operand that no cluster shares. */
static int64_t stripe_height(wgmma_work work) {
    const int32_t *s = work.settings;
    if (s[CLUSTER_M] > s[CLUSTER_N] && !s[STRADDLE] && wgmma_wide_tiles(work) <= wgmma_room(work))
        return 1;
    return tall_stripe(work);
}

typedef struct last_stripe {
    int64_t top, height;
    int64_t early_columns; /* that end before the last wave */
    int64_t late_columns;  /* that there is room for after those; 0 if they cannot be narrow */
    int64_t late_n;        /* columns of C that the late ones must cover */
} last_stripe;

static last_stripe find_last_stripe(wgmma_work work) {
    const int64_t rows = tile_rows(work), stripe = stripe_height(work);
    const int64_t room = wgmma_room(work), waves = CEIL_DIV(wgmma_wide_tiles(work), room);
    last_stripe last = {.top = (rows - 1) / stripe * stripe};
    last.height = rows - last.top;
    const int64_t early_tiles = (waves - 1) * room - last.top * tile_columns(work);
    if (work.settings[TRANSPOSED] || work.problem->form.codes || wgmma_slices(work.settings) > 1 ||
        !has_aligned_rows(work.problem) || has_products(work.problem) || waves == 1 ||
        early_tiles < 0)
        return last;
    last.early_columns = early_tiles / last.height;
    last.late_columns = (early_tiles + room) / last.height - last.early_columns;
    last.late_n = work.problem->n - last.early_columns * span(work, work.settings[TILE_N]);
    return last;
}

int32_t wgmma_narrow_n(wgmma_work work) {
    const int32_t *s = work.settings;
    const last_stripe last = find_last_stripe(work);
    if (!last.late_columns)
        return s[TILE_N];
    const int64_t width = CEIL_DIV(last.late_n, last.late_columns * s[CLUSTER_N]);
    return (int32_t)MIN(ROUND_UP(MAX(width, 32), 16) * weight_matrices(work.problem), s[TILE_N]);
}

wgmma_tiling wgmma_tile(wgmma_work work, int32_t narrow_n) {
    const last_stripe last = find_last_stripe(work);
    const int64_t all_columns = tile_columns(work);
    const int64_t narrow_columns = CEIL_DIV(last.late_n, span(work, narrow_n));
    const bool narrows =
        narrow_n < work.settings[TILE_N] && last.late_n && narrow_columns <= last.late_columns;
    const int64_t columns = narrows ? last.early_columns + narrow_columns : all_columns;
    const int64_t tiles = last.top * all_columns + last.height * columns;
    return (wgmma_tiling){.tiles = (uint32_t)ROUND_UP(tiles, 1 + work.settings[STRADDLE]),
                          .rows = (uint32_t)tile_rows(work),
                          .stripe_bits = (uint32_t)__builtin_ctzll((uint64_t)stripe_height(work)),
                          .last_top = (uint32_t)last.top,
                          .wide_columns = (uint32_t)(narrows ? last.early_columns : all_columns),
                          .inverse_height = (uint32_t)CEIL_DIV(INT64_C(1) << 31, last.height)};
}

/* With a known count of wide tiles, the fewest that need no more turns than the whole device would.
 */
uint32_t wgmma_clusters(wgmma_work work, wgmma_tiling tiling) {
    const int32_t halving = work.settings[STRADDLE];
    const uint32_t room = (uint32_t)wgmma_room(work) >> halving, turns = tiling.tiles >> halving;
    if (wgmma_slices(work.settings) > 1)
        return turns;
    if (tiling.wide_columns < tile_columns(work) || work.problem->groups)
        return MIN(room, turns);
    return CEIL_DIV(turns, CEIL_DIV(turns, room));
}
