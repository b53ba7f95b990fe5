// C in tiles of TILE_M by TILE_N, for many rows on a GPU.
//
// Slices of A and B, TILE_K deep, wait in local memory as floats with K outermost. While one pair
// is multiplied the next is on its way to registers, so a slice costs one barrier. A thread sums
// EACH_M by EACH_N elements, in runs of four that lie apart so that its neighbours' fill the gap.
#include "matmul/epilogue.h"
#include "matmul/quad.h"

#define THREADS_M (TILE_M / EACH_M)
#define THREADS_N (TILE_N / EACH_N)
#define THREADS (THREADS_M * THREADS_N)
#define THREAD ((uint)get_local_id(0))

// 32 neighbouring threads cover 4 by 8 places, and so read few distinct addresses of both slices.
#define THREAD_M (THREAD / 8 % THREADS_M)
#define THREAD_N (THREAD / (8 * THREADS_M) * 8 + THREAD % 8)

// A slice's rows, in quads. The spare one spreads the transposing stores over the banks.
#define PITCH(extent) ((extent) / 4 + 1)
#define A_QUADS (TILE_K * PITCH(TILE_M))
#define B_QUADS (TILE_K * PITCH(TILE_N))
#define SHARE(extent) CEIL_DIV((extent)*TILE_K / 4, THREADS)

// Tiles that run together form a block this many tiles high, which keeps their operands cached.
#define BLOCK_TILES 8

typedef struct {
    Quad a[SHARE(TILE_M)];
    Quad b[SIDES][SHARE(TILE_N)];
} Share;

typedef struct {
    const __global input *a, *b[SIDES];
    uint first_row, rows, first_column;
} Operands;

// Whether a thread's `i`th quad is part of a slice that is `extent` wide.
INLINE bool in_slice(uint i, uint extent) {
    return (i + 1) * THREADS <= extent * TILE_K / 4 || i * THREADS + THREAD < extent * TILE_K / 4;
}

// A thread's `i`th quad of a matrix whose rows run along K.
INLINE Quad load_along_k(const __global input *matrix, long ld, uint first, uint rows, uint k,
                         uint i, bool whole) {
    const uint index = i * THREADS + THREAD;
    return load_quad(matrix, ld, first + index / (TILE_K / 4), rows, k + index % (TILE_K / 4) * 4,
                     K, whole);
}

INLINE void store_transposed(__local float4 *slice, uint extent, uint i, Quad bits) {
    const uint index = i * THREADS + THREAD, pitch = 4 * PITCH(extent);
    __local float *to =
        (__local float *)slice + index % (TILE_K / 4) * 4 * pitch + index / (TILE_K / 4);
    const float4 value = widen(bits);
    if (in_slice(i, extent)) {
        to[0] = value.x;
        to[pitch] = value.y;
        to[2 * pitch] = value.z;
        to[3 * pitch] = value.w;
    }
}

INLINE void load(Share *share, const Operands *in, uint k, bool whole) {
    UNROLL for (uint i = 0; i < SHARE(TILE_M); i++) {
        share->a[i] = load_along_k(in->a, LDA, in->first_row, in->rows, k, i, whole);
    }
    UNROLL for (uint side = 0; side < SIDES; side++) {
        UNROLL for (uint i = 0; i < SHARE(TILE_N); i++) {
            const uint index = i * THREADS + THREAD;
            share->b[side][i] =
                B_KN ? load_quad(in->b[side], LDB, k + index / (TILE_N / 4), K,
                                 in->first_column + index % (TILE_N / 4) * 4, N, whole)
                     : load_along_k(in->b[side], LDB, in->first_column, N, k, i, whole);
        }
    }
}

INLINE void store(const Share *share, __local float4 *slices) {
    UNROLL for (uint i = 0; i < SHARE(TILE_M); i++) {
        store_transposed(slices, TILE_M, i, share->a[i]);
    }
    UNROLL for (uint side = 0; side < SIDES; side++) {
        __local float4 *slice = slices + A_QUADS + side * B_QUADS;
        UNROLL for (uint i = 0; i < SHARE(TILE_N); i++) {
            const uint index = i * THREADS + THREAD;
            if (!B_KN)
                store_transposed(slice, TILE_N, i, share->b[side][i]);
            else if (in_slice(i, TILE_N))
                slice[index / (TILE_N / 4) * PITCH(TILE_N) + index % (TILE_N / 4)] =
                    widen(share->b[side][i]);
        }
    }
}

// Four rows by four columns, a row in each vector.
typedef float4 Block[4];

INLINE void multiply(const __local float4 *slices, Block sums[EACH_M / 4][EACH_N / 4][SIDES]) {
    const __local float4 *a = slices + THREAD_M, *b = slices + A_QUADS + THREAD_N;
    UNROLL for (uint k = 0; k < TILE_K; k++) {
        UNROLL for (uint i = 0; i < EACH_M / 4; i++) {
            const float4 x = a[k * PITCH(TILE_M) + i * THREADS_M];
            UNROLL for (uint j = 0; j < EACH_N / 4; j++) {
                UNROLL for (uint side = 0; side < SIDES; side++) {
                    const float4 w = b[side * B_QUADS + k * PITCH(TILE_N) + j * THREADS_N];
                    float4 *block = sums[i][j][side];
                    block[0] = fma((float4)x.x, w, block[0]);
                    block[1] = fma((float4)x.y, w, block[1]);
                    block[2] = fma((float4)x.z, w, block[2]);
                    block[3] = fma((float4)x.w, w, block[3]);
                }
            }
        }
    }
}

// Only whole quads are loaded ahead: single elements would take too many registers.
INLINE void sum(const Operands *in, __local float4 *scratch,
                Block sums[EACH_M / 4][EACH_N / 4][SIDES], bool whole) {
    Share next;
    if (whole)
        load(&next, in, 0, true);
    KEEP_LOOP for (uint step = 0; step < CEIL_DIV((uint)K, TILE_K); step++) {
        __local float4 *slices = scratch + step % 2 * (A_QUADS + SIDES * B_QUADS);
        if (!whole)
            load(&next, in, step * TILE_K, false);
        store(&next, slices);
        if (whole)
            load(&next, in, (step + 1) * TILE_K, true);
        barrier(CLK_LOCAL_MEM_FENCE);
        multiply(slices, sums);
    }
}

// Sums leave through local memory, one of each thread's rows at a time: neighbours then write
// neighbouring elements, and the epilogue is not compiled anew for every sum.
INLINE void finish(const Epilogue *epilogue, const Operands *in,
                   Block sums[EACH_M / 4][EACH_N / 4][SIDES], __local float4 *scratch) {
    UNROLL for (uint pass = 0; pass < EACH_M; pass++) {
        barrier(CLK_LOCAL_MEM_FENCE);
        UNROLL for (uint j = 0; j < SIDES * EACH_N / 4; j++) {
            scratch[(THREAD_M * SIDES + j % SIDES) * (TILE_N / 4) + j / SIDES * THREADS_N +
                    THREAD_N] = sums[pass / 4][j / SIDES][j % SIDES][pass % 4];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        KEEP_LOOP for (uint i = THREAD; i < THREADS_M * TILE_N; i += THREADS) {
            const uint row = in->first_row + (pass / 4 * THREADS_M + i / TILE_N) * 4 + pass % 4;
            const uint column = in->first_column + i % TILE_N;
            const __local float *total =
                (const __local float *)scratch + i / TILE_N * SIDES * TILE_N + i % TILE_N;
            if (row < in->rows && column < N)
                store_result(epilogue, row, column, total[0], total[GATED * TILE_N]);
        }
    }
}

__kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void matmul(MATMUL_PARAMETERS) {
    __local float4 scratch[LOCAL_QUADS]; // two sets of slices, and later the sums
    const uint block_groups = BLOCK_TILES * CEIL_DIV((uint)N, TILE_N);
    const uint first_tile = (uint)get_group_id(0) / block_groups * BLOCK_TILES;
    const uint place = (uint)get_group_id(0) % block_groups;
    const uint height = min((uint)BLOCK_TILES, row_tile_count(TILE_N) - first_tile);
    MATMUL_OPERANDS(first_tile + place % height, TILE_M);
    Operands in = {a, {b}, tile.first, tile.end, place / height * TILE_N};
#if GATED
    in.b[1] = gate;
#endif

    Block sums[EACH_M / 4][EACH_N / 4][SIDES];
    UNROLL for (uint i = 0; i < EACH_M; i++) {
        UNROLL for (uint j = 0; j < SIDES * EACH_N / 4; j++) {
            sums[i / 4][j / SIDES][j % SIDES][i % 4] = 0;
        }
    }
    if (QUADS_ARE_WHOLE)
        sum(&in, scratch, sums, true);
    else
        sum(&in, scratch, sums, false);
    finish(&epilogue, &in, sums, scratch);
}
