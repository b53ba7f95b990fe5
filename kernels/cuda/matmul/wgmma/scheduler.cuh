// Which tiles of C a block of hopper_wgmma.cu takes; the host's side is
// src/ops/matmul/hopper/wgmma_tiling.c.
#pragma once

#include <stdint.h>

#include "matmul/fp8_layout.h"
#include "matmul/hopper_operands.cuh"
#include "matmul/products.cuh"

constexpr int WIDTH = TILE_N / MATRICES, NARROW_WIDTH = NARROW_N / MATRICES; // in columns of C
constexpr int WARPGROUPS = ceil_div(TRANSPOSED ? WIDTH : TILE_M, 64);        // that multiply
constexpr int THREADS = WARPGROUPS * 128;
constexpr int MATRIX_ACROSS = TRANSPOSED ? TILE_M : WIDTH; // of a warpgroup's sums, for each matrix
constexpr int A_BYTES = TILE_M * 128;                      // in a stage
// Quantised weights come in whole strips.
constexpr int WEIGHT_ROWS = W_CODES ? ceil_div<i64>(N, 16) * 16 : N;
constexpr int PLANE = CLUSTER_M * CLUSTER_N, CLUSTER = PLANE * SPLIT;
// With STRADDLE, tiles are counted one by one and a cluster takes two in a row, so their rows may
// be odd in number. The pairs that straddle two columns share nothing.
constexpr int BLOCKS_A_TILE = STRADDLE ? 1 : CLUSTER, TILES_DOWN = STRADDLE ? 1 : CLUSTER_M;
constexpr u32 COLUMNS_OF_TILES = ceil_div<i64>(N, WIDTH *CLUSTER_N);

using Sums = float[MATRICES * MATRIX_ACROSS / 2];

INLINE void sync_warpgroup() {
    sync_at<128>(2 + threadIdx.x / 128);
}

// Tiles, counted in whole clusters, are numbered down the columns of one stripe of rows after
// another. The last stripe may end in narrow tiles, which spread the last wave over all SMs.
struct Tiling {
    u32 tiles, rows;
    u32 stripe_bits;            // a stripe has 2 to this power rows
    u32 last_top, wide_columns; // the last stripe's first row, and its columns that are not narrow
    u32 inverse_height;         // 2³¹ over its rows, rounded up
};

// In a grouped or a batched matmul, products.cuh numbers the tiles instead.
using Products = ProductTable<TILE_M * CLUSTER_M>;

// Some rows or columns of C: those from `begin` to `end`, counted from `first`.
struct Span {
    int first, begin, end;

    INLINE bool has(int i) const {
        return i >= begin && i < end;
    }

    INLINE Span past(int skipped) const {
        return {first + skipped, begin - skipped, end - skipped};
    }
};

// A block's place in its cluster, and the tile that it is at.
struct TileScheduler {
    Tiling tiling;
    const Products &products;
    int m;
    int rank, rank_m, rank_n, rank_k;
    int first_step, steps;
    u32 index;
    bool narrow = false, shares_weights = true;
    bool is_sole_reader; // of its weights: there is no other row of tiles
    int product = 0, end_row;
    // TMA is three times slower past a matrix's edge, so a tile that would cross it
    // moves back, and leaves its first rows or columns to its neighbour.
    int row, column, rows_left_out, columns_left_out;

    INLINE TileScheduler(Tiling tiling, const Products &products, int m, u32 block)
        : tiling(tiling), products(products), m(m), rank(block % CLUSTER), rank_m(rank % CLUSTER_M),
          rank_n(rank / CLUSTER_M % CLUSTER_N), rank_k(rank / PLANE),
          first_step(first_slab(rank_k)), steps(first_slab(rank_k + 1) - first_step),
          index(block / BLOCKS_A_TILE) {
        locate();
    }

    static INLINE bool leaves_partial_sums() {
        return PARTS > 1;
    }

    static INLINE int part() {
        return PARTS == 1 ? 0 : blockIdx.y;
    }

    static INLINE int first_slab(int rank_k) {
        constexpr u32 SLICES = PARTS * SPLIT;
        const u32 slice = part() * SPLIT + rank_k;
        return K_SLABS / SLICES * slice + K_SLABS % SLICES * slice / SLICES;
    }

    INLINE int k_of(int step) const {
        return (first_step + step) * SLAB;
    }

    // Quantised activations come in whole bundles of rows.
    INLINE int padded_m() const {
        return A_CODES ? fp8_rows(m) : m;
    }

    INLINE int width() const {
        return narrow ? NARROW_WIDTH : WIDTH;
    }

    INLINE Span rows() const {
        return {row, rows_left_out, min(A_CODES || GROUP_COUNT ? end_row - row : m, TILE_M)};
    }

    INLINE Span columns() const {
        return {column, columns_left_out, min(WEIGHT_ROWS == N ? N : N - column, width())};
    }

    INLINE bool is_last() const {
        return SPLIT * PARTS > 1 || index + gridDim.x / BLOCKS_A_TILE >= tiling.tiles;
    }

    INLINE bool advance() {
        if (is_last())
            return false;
        index += gridDim.x / BLOCKS_A_TILE;
        locate();
        return true;
    }

    INLINE void locate() {
        const int2 own = HAS_PRODUCTS ? locate_in_products() : locate_in_stripes();
        row = min(own.y, max(0, padded_m() - TILE_M)), rows_left_out = own.y - row;
        column = min(own.x, max(0, WEIGHT_ROWS - width())), columns_left_out = own.x - column;
    }

    // These two give the tile's first column and row.
    INLINE int2 locate_in_products() {
        const Product found = products.find(m, index / COLUMNS_OF_TILES);
        const ProductTile tile = tile_in<TILE_M * CLUSTER_M, COLUMNS_OF_TILES>(found, index);
        product = found.index, end_row = found.first_row + found.rows;
        is_sole_reader = STRIDE_B && found.rows <= TILE_M * CLUSTER_M;
        int top = found.first_row + tile.top + rank_m * TILE_M;
        if (CUTS) {
            const u32 tall = ceil_div<u32>(found.rows, TILE_M);
            const u32 height = ceil_div(found.rows, 8 * tall) * 8;
            top = found.first_row + tile.top / TILE_M * height;
            end_row = min(end_row, top + int(height));
        }
        return {int(tile.across * CLUSTER_N + rank_n) * WIDTH, top};
    }

    INLINE int2 locate_in_stripes() {
        const u32 bits = tiling.stripe_bits;
        const u32 top = min(index / COLUMNS_OF_TILES >> bits << bits, tiling.last_top);
        const bool last = top == tiling.last_top;
        const u32 within = index - top * COLUMNS_OF_TILES,
                  height = last ? tiling.rows - top : 1 << bits;
        const u32 across = last ? u64(within) * tiling.inverse_height >> 31 : within >> bits;
        narrow = WIDTHS > 1 && last && across >= tiling.wide_columns;
        const u32 wide = narrow ? tiling.wide_columns : across;
        const u32 down = within - across * height;
        shares_weights = !STRADDLE || (rank_m ? down > 0 : down + 1 < height);
        is_sole_reader = tiling.rows == 1, end_row = m;
        return {int((wide * WIDTH + (across - wide) * NARROW_WIDTH) * CLUSTER_N) + rank_n * width(),
                int((top + down) * TILES_DOWN + rank_m % TILES_DOWN) * TILE_M};
    }
};
