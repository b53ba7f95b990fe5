// How the Hopper decode kernels end. A block has M_ROWS × `columns` outputs, which its WARPS warps
// and the SPLIT blocks of its cluster each have a part of K of.
#pragma once

#include "arch/cluster.cuh"
#include "matmul/epilogue.cuh"

constexpr int THREADS = WARPS * 32; // without the producer warp

// The threads take turns at the block's outputs, `width` neighbours at a time.
template <int columns, int width = 1> struct DecodeOutputs {
    static constexpr int COUNT = M_ROWS * columns, TURNS = ceil_div(COUNT, THREADS *width) * width;

    struct alignas(width * sizeof(float)) Neighbours {
        float sums[width];
    };

    // What each of a cluster's other blocks sends to its first.
    using Delivery = float[MATRICES][TURNS * THREADS];

    int rank, m;
    u32 first_column, end_column;
    Biases biases[TURNS] = {};
    output olds[TURNS] = {};
    float totals[TURNS][MATRICES];

    // Calls visit(turn, row, column, whether this block stores it) for each.
    template <class Visit> INLINE void each(Visit visit) const {
#pragma unroll
        for (int turn = 0; turn < TURNS; turn++) {
            const u32 at = (turn / width * THREADS + threadIdx.x) * width;
            const u32 column = first_column + at % columns + turn % width;
            visit(turn, at / columns, column,
                  rank == 0 && at / columns < u32(m) && column < end_column);
        }
    }

    // Early, so that nothing waits for the bias or the residual at the end.
    INLINE void fetch(const Epilogue &epilogue) {
        each([&](int turn, i64 row, u32 column, bool inside) {
            if (HAS_BIAS && inside)
                biases[turn] = epilogue.biases_at(column);
            if (epilogue.residual && inside)
                olds[turn] = epilogue.residual[row * epilogue.ldr + column];
        });
    }

    // sums_of(warp) is its array in shared memory, [row][matrix × columns + column].
    template <class SumsOf> INLINE void add_warps(SumsOf sums_of) {
        sync_first<THREADS>();
#pragma unroll
        for (int i = 0; i < TURNS / width * MATRICES; i++) {
            const int turn = i / MATRICES * width, matrix = i % MATRICES;
            const u32 at = (turn * THREADS + threadIdx.x * width) % COUNT;
#pragma unroll
            for (int warp = 0; warp < WARPS; warp++) {
                const Neighbours part =
                    (Neighbours &)sums_of(warp)[at / columns][matrix * columns + at % columns];
#pragma unroll
                for (int j = 0; j < width; j++)
                    totals[turn + j][matrix] =
                        warp ? totals[turn + j][matrix] + part.sums[j] : part.sums[j];
            }
        }
    }

    // For the whole block, once `delivered` has been set up for one arrival.
    static INLINE void join_cluster(int rank, Mbarrier &delivered) {
        if (SPLIT == 1)
            return;
        if (threadIdx.x == 0 && rank == 0)
            delivered.arrive_expecting((SPLIT - 1) * sizeof(Delivery));
        cluster_sync();
    }

    // Adds the other blocks' totals to those of the cluster's first.
    INLINE void add_blocks(Delivery *deliveries, Mbarrier &delivered) {
        if (SPLIT == 1)
            return;
        if (rank) {
            RemoteStores to_first = {delivered, 0};
#pragma unroll
            for (int i = 0; i < TURNS * MATRICES; i++)
                to_first.store(
                    &deliveries[rank - 1][i % MATRICES][i / MATRICES * THREADS + threadIdx.x],
                    totals[i / MATRICES][i % MATRICES]);
            to_first.finish();
            return;
        }
        wait_for_remote_stores(delivered, 0);
#pragma unroll
        for (int i = 0; i < TURNS * MATRICES; i++)
#pragma unroll
            for (int other = 0; other < SPLIT - 1; other++)
                totals[i / MATRICES][i % MATRICES] +=
                    deliveries[other][i % MATRICES][i / MATRICES * THREADS + threadIdx.x];
    }

    INLINE void store(const Epilogue &epilogue) const {
        each([&](int turn, i64 row, u32 column, bool inside) {
            const float value =
                epilogue.activated(totals[turn][0], totals[turn][MATRICES - 1], biases[turn]);
            const output result = epilogue.finish(value, widen(olds[turn]));
            if (inside)
                epilogue.c[row * LDC + column] = result;
        });
    }
};
