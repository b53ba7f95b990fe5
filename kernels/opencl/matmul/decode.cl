// C for a few rows of A on a GPU, at the speed at which B can be read.
//
// A group takes TILE_M rows and TEAMS * EACH columns of C, and walks K a slab at a time. A team
// owns EACH columns, and its LANES threads share out the slab, QUADS quads each. B goes from memory
// straight to registers, DEPTH slabs ahead. The slab of A, which every team needs, goes through
// local memory, and each read from there serves all of a thread's columns. At the end the lanes'
// sums meet in local memory, ROUND_M rows at a time, in a fixed order.
#include "matmul/epilogue.h"
#include "matmul/quad.h"

#define THREADS (LANES * TEAMS)
#define COLUMNS (TEAMS * EACH)
#define SLAB_QUADS (LANES * QUADS)
#define SLAB (4 * SLAB_QUADS)
#define STEPS CEIL_DIV((uint)K, SLAB)
#define A_QUADS (TILE_M * SLAB_QUADS)
#define A_SHARE CEIL_DIV(A_QUADS, THREADS)
#define ROW_SUMS (SIDES * COLUMNS)
#define PITCH (LANES + 1) // odd, so that summing along lanes meets no bank twice

// Neighbouring threads read neighbouring memory.
#define LANE (B_KN ? THREAD / TEAMS : THREAD % LANES)
#define TEAM (B_KN ? THREAD % TEAMS : THREAD / LANES)
#define THREAD ((uint)get_local_id(0))

// One thread's loads for one slab. With B_KN, EACH is 4 and b holds four rows of four columns.
typedef struct {
    Quad a[A_SHARE];
    Quad b[SIDES][QUADS][EACH];
} Share;

typedef struct {
    const __global input *a, *b[SIDES];
    uint first_row, rows, first_column;
} Operands;

INLINE void load(Share *share, const Operands *in, uint k, bool whole) {
    UNROLL for (uint q = 0; q < QUADS; q++) {
        const uint depth = k + 4 * (q * LANES + LANE), column = in->first_column + TEAM * EACH;
        UNROLL for (uint side = 0; side < SIDES; side++) {
            UNROLL for (uint i = 0; i < EACH; i++) {
                share->b[side][q][i] =
                    B_KN ? load_quad(in->b[side], LDB, depth + i, K, column, N, whole)
                         : load_quad(in->b[side], LDB, column + i, N, depth, K, whole);
            }
        }
    }
    UNROLL for (uint i = 0; i < A_SHARE; i++) {
        const uint index = i * THREADS + THREAD;
        share->a[i] = load_quad(in->a, LDA, in->first_row + index / SLAB_QUADS, in->rows,
                                k + 4 * (index % SLAB_QUADS), K, whole);
    }
}

// Empties a share: A into local memory, and B into four depths for each column.
INLINE void unpack(const Share *share, __local float4 *slab, float4 weights[SIDES][QUADS][EACH]) {
    UNROLL for (uint i = 0; i < A_SHARE; i++) {
        if (A_QUADS % THREADS == 0 || i * THREADS + THREAD < A_QUADS)
            slab[i * THREADS + THREAD] = widen(share->a[i]);
    }
    UNROLL for (uint side = 0; side < SIDES; side++) {
        UNROLL for (uint q = 0; q < QUADS; q++) {
            float4 *w = weights[side][q];
            UNROLL for (uint i = 0; i < EACH; i++) {
                w[i] = widen(share->b[side][q][i]);
            }
#if B_KN
            const float4 w0 = w[0], w1 = w[1], w2 = w[2], w3 = w[3];
            w[0] = (float4)(w0.x, w1.x, w2.x, w3.x);
            w[1] = (float4)(w0.y, w1.y, w2.y, w3.y);
            w[2] = (float4)(w0.z, w1.z, w2.z, w3.z);
            w[3] = (float4)(w0.w, w1.w, w2.w, w3.w);
#endif
        }
    }
}

INLINE void multiply(const __local float4 *slab, float4 weights[SIDES][QUADS][EACH],
                     float sums[TILE_M][SIDES][EACH]) {
    UNROLL for (uint q = 0; q < QUADS; q++) {
        UNROLL for (uint row = 0; row < TILE_M; row++) {
            const float4 x = slab[row * SLAB_QUADS + q * LANES + LANE];
            UNROLL for (uint side = 0; side < SIDES; side++) {
                UNROLL for (uint i = 0; i < EACH; i++) {
                    const float4 w = weights[side][q][i];
                    float *sum = &sums[row][side][i];
                    *sum = fma(x.w, w.w, fma(x.z, w.z, fma(x.y, w.y, fma(x.x, w.x, *sum))));
                }
            }
        }
    }
}

INLINE void sum_whole(const Operands *in, __local float4 *slabs, float sums[TILE_M][SIDES][EACH]) {
    Share ahead[DEPTH];
    UNROLL for (uint d = 0; d < DEPTH; d++) {
        load(&ahead[d], in, d * SLAB, true);
    }
    KEEP_LOOP for (uint step = 0; step < STEPS; step += DEPTH) {
        UNROLL for (uint d = 0; d < DEPTH; d++) {
            __local float4 *slab = slabs + (step + d) % 2 * A_QUADS;
            float4 weights[SIDES][QUADS][EACH];
            unpack(&ahead[d], slab, weights);
            load(&ahead[d], in, (step + d + DEPTH) * SLAB, true);
            barrier(CLK_LOCAL_MEM_FENCE);
            if (step + d < STEPS)
                multiply(slab, weights, sums);
        }
    }
}

// The same sums in the same order. Loading single elements ahead would take too many registers.
INLINE void sum_ragged(const Operands *in, __local float4 *slabs, float sums[TILE_M][SIDES][EACH]) {
    KEEP_LOOP for (uint step = 0; step < STEPS; step++) {
        __local float4 *slab = slabs + step % 2 * A_QUADS;
        Share share;
        float4 weights[SIDES][QUADS][EACH];
        load(&share, in, step * SLAB, false);
        unpack(&share, slab, weights);
        barrier(CLK_LOCAL_MEM_FENCE);
        multiply(slab, weights, sums);
    }
}

// Leaves the group's sums in totals[TILE_M][SIDES][COLUMNS].
INLINE void reduce(float sums[TILE_M][SIDES][EACH], __local float *partials,
                   __local float *totals) {
    UNROLL for (uint first = 0; first < TILE_M; first += ROUND_M) {
        barrier(CLK_LOCAL_MEM_FENCE);
        UNROLL for (uint i = 0; i < ROUND_M * SIDES * EACH; i++) {
            const uint line = i / EACH, column = TEAM * EACH + i % EACH;
            partials[(line * COLUMNS + column) * PITCH + LANE] =
                sums[first + line / SIDES][line % SIDES][i % EACH];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        for (uint i = THREAD; i < ROUND_M * ROW_SUMS; i += THREADS) {
            float4 total = 0;
            UNROLL for (uint lane = 0; lane < LANES; lane += 4) {
                total += vload4(0, partials + i * PITCH + lane);
            }
            totals[first * ROW_SUMS + i] = (total.x + total.y) + (total.z + total.w);
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
}

__kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void matmul(MATMUL_PARAMETERS) {
    __local float4 scratch[LOCAL_QUADS]; // two slabs of A, and later the sums
    // Groups that read the same columns of B are neighbours, so they share them in the cache.
    const uint row_tiles = row_tile_count(COLUMNS), group = get_group_id(0);
    MATMUL_OPERANDS(group % row_tiles, TILE_M);
    Operands in = {a, {b}, tile.first, tile.end, group / row_tiles * COLUMNS};
#if GATED
    in.b[1] = gate;
#endif

    float sums[TILE_M][SIDES][EACH];
    UNROLL for (uint i = 0; i < TILE_M * SIDES * EACH; i++) {
        sums[i / (SIDES * EACH)][i / EACH % SIDES][i % EACH] = 0;
    }
    if (QUADS_ARE_WHOLE)
        sum_whole(&in, scratch, sums);
    else
        sum_ragged(&in, scratch, sums);

    __local float *totals = (__local float *)scratch;
    reduce(sums, totals + TILE_M * ROW_SUMS, totals);
    for (uint i = THREAD; i < TILE_M * COLUMNS; i += THREADS) {
        const uint row = in.first_row + i / COLUMNS, column = in.first_column + i % COLUMNS;
        const __local float *total = totals + i / COLUMNS * ROW_SUMS + i % COLUMNS;
        if (row < in.rows && column < N)
            store_result(&epilogue, row, column, total[0], total[GATED * COLUMNS]);
    }
}
