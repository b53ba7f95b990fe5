// A thread's share of a row of N elements. The team takes a quad of four elements for each thread
// in a turn, and TURNS turns in a span. A row of one span stays in registers; a longer one is read
// again in each pass. Alignment changes only the width of the loads, and so never a result.
#pragma once

#include "formats/decode.h"
#include "rows/team.h"

#define SHARE (4 * TURNS)
#define SPAN (SHARE * TEAM_THREADS)
#define SPANS ((N + SPAN - 1) / SPAN)
#define SIZE_OF(dtype) ((dtype) == SCALES_F32 ? 4 : 2)

#define EACH_SPAN ROLLED for (unsigned span = 0; span < SPANS; span++)
#define EACH_QUAD UNROLL for (unsigned i = 0; i < SHARE; i += 4)
#define EACH_ELEMENT UNROLL for (unsigned i = 0; i < SHARE; i++)

LATHE_FUNCTION unsigned column_of(const team *it, unsigned span, unsigned i) {
    return span * SPAN + (i / 4 * TEAM_THREADS + it->thread % TEAM_THREADS) * 4 + i % 4;
}

// Most turns are known to be whole when compiling.
LATHE_FUNCTION bool is_in_row(const team *it, unsigned span, unsigned i) {
    return (SPANS - 1) * SPAN + (i / 4 + 1) * 4 * TEAM_THREADS <= N || column_of(it, span, i) < N;
}

typedef struct __attribute__((aligned(16))) wide_quad {
    uint32_t words[4];
} wide_quad;

typedef struct __attribute__((aligned(8))) narrow_quad {
    uint32_t words[2];
} narrow_quad;

// As memory has them, so that nothing waits for a load until it is widened.
typedef struct raw_share {
    uint32_t words[SHARE];
} raw_share;

LATHE_FUNCTION bool has_whole_quads(int dtype, global_bytes row) {
    return N % 4 == 0 && (size_t)row % (4 * SIZE_OF(dtype)) == 0;
}

// Zeros past the row's end.
LATHE_FUNCTION void load_share(raw_share *to, int dtype, global_bytes row, const team *it,
                               unsigned span) {
    EACH_ELEMENT to->words[i] = 0;
    if (!has_whole_quads(dtype, row)) {
        EACH_ELEMENT if (is_in_row(it, span, i)) {
            if (dtype == SCALES_F32)
                to->words[i] = ((global_words)row)[column_of(it, span, i)];
            else
                to->words[i / 2] |=
                    (uint32_t)((const LATHE_GLOBAL uint16_t *)row)[column_of(it, span, i)]
                    << i % 2 * 16;
        }
        return;
    }
    EACH_QUAD if (is_in_row(it, span, i)) {
        if (dtype == SCALES_F32) {
            const wide_quad quad =
                ((const LATHE_GLOBAL wide_quad *)row)[column_of(it, span, i) / 4];
            UNROLL for (unsigned j = 0; j < 4; j++) to->words[i + j] = quad.words[j];
        } else {
            const narrow_quad quad =
                ((const LATHE_GLOBAL narrow_quad *)row)[column_of(it, span, i) / 4];
            UNROLL for (unsigned j = 0; j < 2; j++) to->words[i / 2 + j] = quad.words[j];
        }
    }
}

LATHE_FUNCTION float widen(const raw_share *from, int dtype, unsigned i) {
    if (dtype == SCALES_F32)
        return lathe_bits_float(from->words[i]);
    const uint32_t word = from->words[i / 2];
    if (dtype == SCALES_BF16)
        return lathe_bits_float(i % 2 ? word & 0xffff0000 : word << 16);
    const uint16_t bits = (uint16_t)(word >> i % 2 * 16);
#ifdef LATHE_CUDA
    return lathe_load_f16(&bits, 0);
#else
    return vload_half(0, (const half *)&bits);
#endif
}

#if defined(LATHE_CUDA) && __CUDA_ARCH__ >= 800
LATHE_FUNCTION uint32_t narrow_pair(int dtype, float first, float second) {
    uint32_t pair;
    if (dtype == SCALES_F16)
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    else
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    return pair;
}

LATHE_FUNCTION void store_quad(int dtype, uint8_t *row, unsigned column, const float *x) {
    if (dtype == SCALES_F32)
        ((float4 *)row)[column / 4] = {x[0], x[1], x[2], x[3]};
    else
        ((uint2 *)row)[column / 4] = {narrow_pair(dtype, x[0], x[1]),
                                      narrow_pair(dtype, x[2], x[3])};
}
#else
LATHE_FUNCTION void store_quad(int dtype, LATHE_GLOBAL uint8_t *row, unsigned column,
                               const float *x) {
    UNROLL for (unsigned j = 0; j < 4; j++) store_float(dtype, row, (size_t)column + j, x[j]);
}
#endif

LATHE_FUNCTION void store_share(const float *values, int dtype, LATHE_GLOBAL uint8_t *row,
                                const team *it, unsigned span) {
    if (has_whole_quads(dtype, row)) {
        EACH_QUAD if (is_in_row(it, span, i))
            store_quad(dtype, row, column_of(it, span, i), values + i);
    } else {
        EACH_ELEMENT if (is_in_row(it, span, i))
            store_float(dtype, row, column_of(it, span, i), values[i]);
    }
}
