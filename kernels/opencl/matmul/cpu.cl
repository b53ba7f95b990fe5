// Matmul for CPUs. A work-item is a core's worth of work: BLOCK_M rows by BLOCK_PANELS panels of C.
//
// For each BLOCK_K of the depth it widens its rows of A into a private copy, which stays in the L2.
// Then it takes B a panel at a time, which stays in the L1, and runs a register tile of TILE_M by
// TILE_N vectors down the rows. The first tile reads the panel from memory and leaves a widened
// copy for the others, and all of them prefetch the next.
//
// Vectors run the way that B does, so nothing is transposed: along K for [N,K], where a tile ends
// by adding up its lanes, and along N for [K,N]. In the gated form, half of a tile is the gate's.
#include "matmul/epilogue.h"

#pragma OPENCL FP_CONTRACT ON

#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("nounroll")

#define STEP (B_KN ? 1 : LANES)  // how much of K one multiplication covers
#define WIDTH (B_KN ? LANES : 1) // how many columns one vector covers
#define STEPS (BLOCK_K / STEP)   // in a block
#define TILES (BLOCK_M / TILE_M) // in a block
#define SLOTS (TILE_N >> GATED)  // a tile's vectors for each weight matrix
#define PANEL_N (SLOTS * WIDTH)  // a panel's columns
#define SLOT_STRIDE (B_KN ? (long)LANES : (long)LDB)
#define STEP_STRIDE (B_KN ? (long)LDB : (long)LANES)
#define PREFETCHES CEIL_DIV(TILE_N, TILES)

typedef PASTE(float, LANES) vector;

typedef union {
    vector whole;
    float lanes[LANES];
} vector_lanes;

#if B_KN
typedef vector total;
#else
typedef float total;
#endif

#if defined(__clang__) && (defined(__x86_64__) || defined(__aarch64__))
#define PREFETCH(address) __builtin_prefetch((const void *)(size_t)(address), 0, 2)
#else
#define PREFETCH(address) prefetch(address, 1)
#endif

INLINE vector load_vector(const __global input *from) {
    return PASTE(load_input, LANES)(from);
}

// Zeros take the place of elements from `count` on.
static vector load_some(const __global input *from, long count) {
    if (count >= LANES)
        return load_vector(from);
    vector_lanes some = {(vector)(0)};
    ROLLED for (int lane = 0; lane < count; lane++) {
        some.lanes[lane] = load_input(from + lane);
    }
    return some.whole;
}

INLINE total total_of(vector sums) {
#if B_KN
    return sums;
#else
#if LANES == 16
    const float8 eight = sums.lo + sums.hi;
    const float4 four = eight.lo + eight.hi;
#elif LANES == 8
    const float4 four = sums.lo + sums.hi;
#else
    const float4 four = sums;
#endif
    const float2 two = four.lo + four.hi;
    return two.x + two.y;
#endif
}

// Where a panel starts in each weight matrix.
typedef struct {
    const __global input *b, *gate;
} Panel;

INLINE const __global input *slot_start(Panel panel, int slot) {
    return (slot < SLOTS ? panel.b : panel.gate) + slot % SLOTS * SLOT_STRIDE;
}

// Copies a panel that may reach past the last column, or end within a vector.
static void copy_ragged(vector copy[STEPS][TILE_N], Panel panel, long columns, int depth) {
    ROLLED for (int slot = 0; slot < TILE_N; slot++) {
        const long columns_left = columns - slot % SLOTS * WIDTH;
        ROLLED for (int step = 0; step * STEP < depth; step++) {
            const long count = B_KN ? columns_left : columns_left > 0 ? depth - step * STEP : 0;
            copy[step][slot] = load_some(slot_start(panel, slot) + step * STEP_STRIDE, count);
        }
    }
}

// Adds the product of one tile of rows and one panel to `totals`.
INLINE void multiply(total totals[TILE_M][TILE_N], const vector_lanes rows[][TILE_M], int steps,
                     vector copy[STEPS][TILE_N], bool copied, Panel panel, Panel next, int tile) {
    const __global input *ahead[PREFETCHES];
    UNROLL for (int i = 0; i < PREFETCHES; i++) {
        ahead[i] = slot_start(next, (tile * PREFETCHES + i) % TILE_N);
    }
    vector sums[TILE_M][TILE_N];
    UNROLL for (int i = 0; i < TILE_M * TILE_N; i++) {
        sums[i / TILE_N][i % TILE_N] = 0;
    }
    ROLLED for (size_t step = 0; step < steps; step++) {
        UNROLL for (int i = 0; i < PREFETCHES; i++) {
            PREFETCH(ahead[i] + step * STEP_STRIDE);
        }
        vector weights[TILE_N];
        UNROLL for (int slot = 0; slot < TILE_N; slot++) {
            weights[slot] = copied ? copy[step][slot]
                                   : load_vector(slot_start(panel, slot) + step * STEP_STRIDE);
            if (!copied && TILES > 1)
                copy[step][slot] = weights[slot];
        }
        UNROLL for (int row = 0; row < TILE_M; row++) {
            const vector x = B_KN ? (vector)(rows[step / LANES][row].lanes[step % LANES])
                                  : rows[step][row].whole;
            UNROLL for (int slot = 0; slot < TILE_N; slot++) {
                sums[row][slot] += x * weights[slot];
            }
        }
    }
    UNROLL for (int i = 0; i < TILE_M * TILE_N; i++) {
        totals[i / TILE_N][i % TILE_N] += total_of(sums[i / TILE_N][i % TILE_N]);
    }
}

__kernel __attribute__((reqd_work_group_size(1, 1, 1))) void matmul(MATMUL_PARAMETERS) {
    MATMUL_OPERANDS(get_group_id(0), BLOCK_M);
    const long first_row = tile.first;
    const long first_column = get_group_id(1) * (BLOCK_PANELS * PANEL_N);
    const int rows = min(tile.end - tile.first, BLOCK_M);
    const int columns =
        N - first_column < BLOCK_PANELS * PANEL_N ? N - first_column : BLOCK_PANELS * PANEL_N;
    const int tiles = CEIL_DIV(rows, TILE_M), panels = CEIL_DIV(columns, PANEL_N);

    vector_lanes a_copy[TILES][BLOCK_K / LANES][TILE_M];
    vector b_copy[STEPS][TILE_N];
    union {
        total tiles[BLOCK_PANELS][TILES][TILE_M][TILE_N];
        float elements[BLOCK_PANELS][BLOCK_M][TILE_N * WIDTH];
    } totals;
    ROLLED for (int p = 0; p < panels; p++) {
        ROLLED for (int i = 0; i < tiles * TILE_M * TILE_N * WIDTH; i++) {
            ((float *)totals.elements[p])[i] = 0;
        }
    }

    ROLLED for (long k = 0; k < K; k += BLOCK_K) {
        const int depth = K - k < BLOCK_K ? K - k : BLOCK_K, steps = CEIL_DIV(depth, STEP);
        ROLLED for (int row = 0; row < tiles * TILE_M; row++) {
            const __global input *from = a + (first_row + row) * LDA + k;
            ROLLED for (int i = 0; i * LANES < depth; i++) {
                a_copy[row / TILE_M][i][row % TILE_M].whole =
                    load_some(from + i * LANES, row < rows ? depth - i * LANES : 0);
            }
        }
        const long block = B_KN ? k * LDB + first_column : first_column * LDB + k;
        ROLLED for (int p = 0; p < panels; p++) {
            const long start = block + p * SLOTS * SLOT_STRIDE;
            const long next_start =
                p + 1 < panels ? start + SLOTS * SLOT_STRIDE : block + STEPS * STEP_STRIDE;
            const Panel panel = {b + start, gate + start};
            const Panel next = {b + next_start, gate + next_start};
            const int columns_left = columns - p * PANEL_N;
            const bool ragged = (N % PANEL_N != 0 && columns_left < PANEL_N) ||
                                (K % STEP != 0 && depth % STEP != 0);
            if (ragged)
                copy_ragged(b_copy, panel, columns_left, depth);
            else
                multiply(totals.tiles[p][0], a_copy[0], steps, b_copy, false, panel, next, 0);
            ROLLED for (int t = !ragged; t < tiles && t < TILES; t++) {
                multiply(totals.tiles[p][t], a_copy[t], steps, b_copy, true, panel, next, t);
            }
        }
    }

    ROLLED for (int row = 0; row < rows; row++) {
        ROLLED for (uint column = 0; column < columns; column++) {
            const float *sum = &totals.elements[column / PANEL_N][row][column % PANEL_N];
            store_result(&epilogue, first_row + row, first_column + column, sum[0],
                         sum[GATED * PANEL_N]);
        }
    }
}
