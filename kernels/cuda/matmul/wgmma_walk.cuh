// Which tiles of C a block of hopper_wgmma.cu takes; the host's side is src/ops/matmul/hopper/wgmma_tiling.c.
#pragma once

#include "matmul/hopper_operands.cuh"

constexpr int WIDTH = TILE_N / MATRICES, NARROW_WIDTH = NARROW_N / MATRICES; // in columns of C
constexpr int PLANE = CLUSTER_M * CLUSTER_N, CLUSTER = PLANE * SPLIT;
constexpr u32 COLUMNS_OF_TILES = ceil_div<i64>(N, WIDTH *CLUSTER_N);

// Tiles, counted in whole clusters, are numbered down the columns of one stripe of rows after
// another. The last stripe may end in narrow tiles, which spread the last wave over all SMs.
struct Tiling {
    u32 tiles, rows;
    u32 stripe_bits;            // a stripe has 2 to this power rows
    u32 last_top, wide_columns; // the last stripe's first row, and its columns that are not narrow
    u32 inverse_height;         // 2³¹ over its rows, rounded up
};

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
struct Walk {
    Tiling tiling;
    int m;
    int rank, rank_m, rank_n, rank_k;
    int first_step, steps;
    u32 index;
    bool narrow;
    // The copy engine is three times slower past a matrix's edge, so a tile that would cross it
    // moves back, and leaves its first rows or columns to its neighbour.
    int row, column, rows_left_out, columns_left_out;

    INLINE Walk(Tiling tiling, int m, u32 block)
        : tiling(tiling), m(m), rank(block % CLUSTER), rank_m(rank % CLUSTER_M),
          rank_n(rank / CLUSTER_M % CLUSTER_N), rank_k(rank / PLANE),
          first_step(K_SLABS * rank_k / SPLIT), steps(K_SLABS * (rank_k + 1) / SPLIT - first_step),
          index(block / CLUSTER) {
        locate();
    }

    INLINE int k_of(int step) const {
        return (first_step + step) * 64;
    }

    INLINE int width() const {
        return narrow ? NARROW_WIDTH : WIDTH;
    }

    INLINE Span rows() const {
        return {row, rows_left_out, min(m, TILE_M)};
    }

    INLINE Span columns() const {
        return {column, columns_left_out, min(N, width())};
    }

    INLINE bool is_last() const {
        return SPLIT > 1 || index + gridDim.x / CLUSTER >= tiling.tiles;
    }

    INLINE bool advance() {
        if (is_last())
            return false;
        index += gridDim.x / CLUSTER;
        locate();
        return true;
    }

    INLINE void locate() {
        const u32 bits = tiling.stripe_bits;
        const u32 top = min(index / COLUMNS_OF_TILES >> bits << bits, tiling.last_top);
        const bool last = top == tiling.last_top;
        const u32 within = index - top * COLUMNS_OF_TILES,
                  height = last ? tiling.rows - top : 1 << bits;
        const u32 across = last ? u64(within) * tiling.inverse_height >> 31 : within >> bits;
        narrow = WIDTHS > 1 && last && across >= tiling.wide_columns;
        const u32 wide = narrow ? tiling.wide_columns : across;
        const int own_row = ((top + within - across * height) * CLUSTER_M + rank_m) * TILE_M;
        const int own_column =
            (wide * WIDTH + (across - wide) * NARROW_WIDTH) * CLUSTER_N + rank_n * width();
        row = min(own_row, max(0, m - TILE_M)), rows_left_out = own_row - row;
        column = min(own_column, max(0, N - width())), columns_left_out = own_column - column;
    }
};
