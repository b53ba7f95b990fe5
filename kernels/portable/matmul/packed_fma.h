// Matmul on weights of any form, with plain FMAs, for CUDA and OpenCL. The file that includes this
// supplies Epilogue and store_result().
//
// A block owns TILE_M rows of A, and STRIPS strips of B and of the gate. It goes along K by SHARES
// pieces at a time, with that much of A widened in local memory. A thread decodes rows g and g + 8
// of one piece, which are whole words in either order, and the shares are added up at the end.
#pragma once

#include "matmul/packed.h"
#include "matmul/row_tiles.h"

#define BLOCK_COLUMNS (STRIPS * STRIP_ROWS)
#define BLOCK_THREADS (8 * SHARES * STRIPS * (1 + GATED))
#define A_PITCH (PIECE_DEPTH + 4) // keeps the shares in different banks
#define SUM_PITCH (SHARES | 1)
#define A_FLOATS (TILE_M * SHARES * A_PITCH)
#define SUM_FLOATS ((1 + GATED) * TILE_M * BLOCK_COLUMNS * SUM_PITCH)
#define SHARED_FLOATS (A_FLOATS > SUM_FLOATS ? A_FLOATS : SUM_FLOATS)

// Unrolled, every code's place is a constant. A CPU would only take longer to compile it.
#if UNROLLED
#define ALONG_PIECE UNROLL
#else
#define ALONG_PIECE ROLLED
#endif

#ifdef LATHE_CUDA
#define ALIGNED_16(pointer) ((global_bytes)__builtin_assume_aligned(pointer, 16))
#else
#define ALIGNED_16(pointer) (pointer)
#endif

// One of a thread's two rows of weights.
typedef struct own_row {
    global_bytes start; // of its strip, or of a dense row
    unsigned index;     // in the strip
} own_row;

// Rows past the end repeat earlier ones, and their sums are dropped.
LATHE_FUNCTION own_row find_row(global_bytes strips, int64_t strip, unsigned row, unsigned shift) {
    const weights_form form = problem_form();
    own_row it = {strips, (row + shift) % STRIP_ROWS};
    if (is_dense(form)) {
        const int64_t wanted = strip * STRIP_ROWS + row;
        it.start += (wanted < N ? wanted : N - 1) * K * (W_BITS / 8);
    } else {
        const int64_t wanted = strip + (row + shift) / STRIP_ROWS;
        const int64_t last = ((int64_t)N - 1 + shift) / STRIP_ROWS;
        it.start += (wanted < last ? wanted : last) * strip_bytes(form, K);
    }
    return it;
}

LATHE_FUNCTION void add_piece(float sums[2][TILE_M], const LATHE_LOCAL float *a,
                              const own_row rows[2], unsigned piece) {
    const weights_form form = problem_form();
    const int64_t header = (int64_t)(piece / RECORD_PIECES) * record_bytes(form);
    const int64_t codes = header + header_bytes(form) + piece % RECORD_PIECES * piece_bytes(form);
    group_scale groups[2];
    ALONG_PIECE for (unsigned k = 0; k < PIECE_DEPTH; k++) {
        UNROLL for (int h = 0; h < 2; h++) {
            const own_row row = rows[h];
            float weight;
            if (is_dense(form)) {
                const unsigned column = piece * PIECE_DEPTH + k;
                weight = column < K ? load_float(W_CODES, row.start, column) : 0;
            } else {
                if (k % W_GROUP == 0)
                    groups[h] =
                        load_group_scale(form, ALIGNED_16(row.start + header), row.index,
                                         (piece % RECORD_PIECES * PIECE_DEPTH + k) / W_GROUP);
                const global_words words = (global_words)ALIGNED_16(row.start + codes);
                weight = weight_value(form, load_code(form, words, row.index, k), groups[h]);
            }
            UNROLL for (int i = 0; i < TILE_M; i++) {
                sums[h][i] = fma(a[i * SHARES * A_PITCH + k], weight, sums[h][i]);
            }
        }
    }
}

LATHE_FUNCTION float add_shares(const LATHE_LOCAL float *shared, unsigned matrix, unsigned index) {
    float total = 0;
    for (int share = 0; share < SHARES; share++)
        total += shared[(matrix * TILE_M * BLOCK_COLUMNS + index) * SUM_PITCH + share];
    return total;
}

LATHE_FUNCTION unsigned block_row_tile(void) {
    return lathe_group_id(0) % row_tile_count(BLOCK_COLUMNS);
}

// The operands are those of the tile's product. `shared` has SHARED_FLOATS.
LATHE_FUNCTION void multiply_block(global_bytes a, packed_operand b, packed_operand gate,
                                   const Epilogue *epilogue, row_tile tile,
                                   LATHE_LOCAL float *shared) {
    const unsigned thread = lathe_local_id(0);
    const int64_t first_row = tile.first;
    const int64_t first_strip =
        (int64_t)(lathe_group_id(0) / row_tile_count(BLOCK_COLUMNS)) * STRIPS;
    const unsigned g = thread % 8, share = thread / 8 % SHARES;
    const unsigned strip = thread / (8 * SHARES) % STRIPS;
    const unsigned matrix = GATED ? thread / (8 * SHARES * STRIPS) : 0;
    const global_bytes strips = matrix ? gate.strips : b.strips;
    const unsigned shift = matrix ? 0 : UP_SHIFT;
    const own_row rows[2] = {find_row(strips, first_strip + strip, g, shift),
                             find_row(strips, first_strip + strip, g + 8, shift)};

    float sums[2][TILE_M] = {{0}};
    const unsigned pieces = (unsigned)(((int64_t)K + PIECE_DEPTH - 1) / PIECE_DEPTH);
    ROLLED for (unsigned first = 0; first < pieces; first += SHARES) {
        for (unsigned i = thread; i < TILE_M * SHARES * PIECE_DEPTH; i += BLOCK_THREADS) {
            const int64_t row = first_row + i / (SHARES * PIECE_DEPTH);
            const unsigned k = first * PIECE_DEPTH + i % (SHARES * PIECE_DEPTH);
            shared[i / PIECE_DEPTH * A_PITCH + i % PIECE_DEPTH] =
                row < tile.end && k < K ? load_float(A_TYPE, a, row * LDA + k) : 0;
        }
        lathe_barrier();
        if (first + share < pieces)
            add_piece(sums, shared + share * A_PITCH, rows, first + share);
        lathe_barrier();
    }

    UNROLL for (int i = 0; i < 2 * TILE_M; i++) {
        const unsigned column = strip * STRIP_ROWS + g + i % 2 * 8;
        shared[((matrix * TILE_M + i / 2) * BLOCK_COLUMNS + column) * SUM_PITCH + share] =
            sums[i % 2][i / 2];
    }
    lathe_barrier();
    for (unsigned i = thread; i < TILE_M * BLOCK_COLUMNS; i += BLOCK_THREADS) {
        const int64_t row = first_row + i / BLOCK_COLUMNS;
        const int64_t column = first_strip * STRIP_ROWS + i % BLOCK_COLUMNS;
        if (row < tile.end && column < N)
            store_result(epilogue, row, column, row_scaled(b, column, add_shares(shared, 0, i)),
                         GATED ? row_scaled(gate, column, add_shares(shared, 1, i)) : 0);
    }
    // Without this, PoCL merges the loop's end with the kernel's early return, and then sends every
    // work-item the way that the first one took.
    lathe_barrier();
}
