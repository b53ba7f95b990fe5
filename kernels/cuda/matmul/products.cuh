// Which product a tile belongs to, in a grouped or a batched matmul. The host's side is
// src/ops/matmul/products.h.
//
// Each product's rows are cut into tiles of their own, `height` tall and `columns` side by side.
// Tiles are numbered product after product, and within one down the columns, so that those which
// read the same weights run together.
//
//   counts   3        0   9                    rows of A   0 1 2 | 3 4 5 6 7 8 9 10 11
//   tiles    0  1         2  5    height 4
//                         3  6    columns 2
//                         4  7
#pragma once

#include "matmul/problem.cuh"

constexpr bool HAS_PRODUCTS = GROUP_COUNT || BATCH_COUNT;

// A group, or one of a batch, whose rows all start at 0.
struct Product {
    u32 index, first_row, rows;
    u32 tiles_above; // rows of tiles in the products before it
};

struct ProductTile {
    Product product;
    u32 top, across; // its first row in the product, and its column of tiles
};

template <u32 height, u32 columns> INLINE ProductTile tile_in(Product product, u32 tile) {
    constexpr u32 STRIPE = ceil_div(2048u, height); // keeps a tall product's rows in the L2
    const u32 within = tile - product.tiles_above * columns;
    const u32 skipped = within / (columns * STRIPE) * STRIPE, rest = within - skipped * columns;
    const u32 tall = min(STRIPE, ceil_div(product.rows, height) - skipped);
    return {product, (skipped + rest % tall) * height, rest / tall};
}

template <u32 height> INLINE Product product_of_batch(u32 m, u32 tile_row) {
    const u32 each = ceil_div(m, height), index = tile_row / each;
    return {index, 0, m, index * each};
}

// The sum of `total` and of the lower lanes' values, cut at `most`. All lanes' are added to
// `total`.
INLINE u32 sum_before(u32 value, u32 &total, u32 most) {
    const u32 lane = threadIdx.x % 32;
#pragma unroll
    for (u32 distance = 1; distance < 32; distance *= 2) {
        const u32 lower = __shfl_up_sync(~0u, value, distance);
        value = min(value + (lane >= distance ? lower : 0), most);
    }
    const u32 previous = __shfl_up_sync(~0u, value, 1);
    const u32 before = min(total + (lane ? previous : 0), most);
    total = min(total + __shfl_sync(~0u, value, 31), most);
    return before;
}

// A load that is made `early`, ahead of the wait that would clear the L1, has to pass the L1 by.
struct Counts {
    const int *of_group;
    bool early;

    INLINE int operator[](u32 group) const {
        return early ? ((const volatile int *)of_group)[group] : of_group[group];
    }
};

// For a whole warp. One lane or another calls visit(product) for each group, and then for an empty
// one that follows the last.
template <u32 height, class Visit> INLINE void scan_groups(Counts counts, u32 m, Visit visit) {
    constexpr u32 EACH = GROUP_COUNT < 32 ? 1 : GROUP_COUNT < 96 ? 3 : 5;
    u32 all_rows = 0, all_tiles = 0;
#pragma unroll 1
    for (u32 done = 0; done <= GROUP_COUNT; done += 32 * EACH) {
        const u32 first = done + threadIdx.x % 32 * EACH;
        u32 rows[EACH], asked = 0, tiles = 0;
#pragma unroll
        for (u32 i = 0; i < EACH; i++) {
            rows[i] = first + i + 1 <= GROUP_COUNT ? max(counts[first + i], 0) : 0;
            asked = min(asked + rows[i], m);
        }
        u32 row = sum_before(asked, all_rows, m), left = m - row;
#pragma unroll
        for (u32 &own : rows)
            own = min(own, left), left -= own, tiles += ceil_div(own, height);
        u32 above = sum_before(tiles, all_tiles, m);
#pragma unroll
        for (u32 i = 0; i < EACH; i++) {
            if (first + i <= GROUP_COUNT)
                visit(Product{first + i, row, rows[i], above});
            row += rows[i], above += ceil_div(rows[i], height);
        }
    }
}

// For a whole warp, in a kernel that has a block for each tile. Past the last, it has no rows.
template <u32 height> INLINE Product find_product(Counts counts, u32 m, u32 tile_row) {
    if (BATCH_COUNT)
        return product_of_batch<height>(m, tile_row);
    Product found = {};
    scan_groups<height>(counts, m, [&](Product group) {
        if (tile_row - group.tiles_above < ceil_div(group.rows, height))
            found = group;
    });
    auto from_finder = [](u32 value) { return __reduce_max_sync(~0u, value); };
    return {from_finder(found.index), from_finder(found.first_row), from_finder(found.rows),
            from_finder(found.tiles_above)};
}

// The same for a block that takes tile after tile, and keeps this in shared memory.
template <u32 height> struct ProductTable {
    struct {
        u32 first_row, tiles_above;
    } groups[GROUP_COUNT + 1];

    // For one warp.
    INLINE void fill(Counts counts, u32 m) {
        scan_groups<height>(counts, m, [&](Product group) {
            groups[group.index] = {group.first_row, group.tiles_above};
        });
    }

    INLINE u32 tile_rows() const {
        return groups[GROUP_COUNT].tiles_above;
    }

    INLINE Product find(u32 m, u32 tile_row) const {
        if (BATCH_COUNT)
            return product_of_batch<height>(m, tile_row);
        u32 index = 0;
#pragma unroll
        for (u32 left = GROUP_COUNT; left > 1; left -= left / 2)
            index += groups[index + left / 2].tiles_above <= tile_row ? left / 2 : 0;
        const auto [first_row, tiles_above] = groups[index];
        return {index, first_row, groups[index + 1].first_row - first_row, tiles_above};
    }
};
