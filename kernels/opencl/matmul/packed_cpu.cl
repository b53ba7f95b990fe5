// Matmul on packed weights for CPUs. A vector holds a weight of each of a strip's 16 rows, which
// ORDER_ROWS keeps side by side, so decoding is a few operations a vector and no lanes are added
// up.
//
// A work-item is a core's worth of work: TILE_M rows of A by BLOCK_STRIPS strips. For each BLOCK_K
// of the depth it widens its rows into a private copy, and runs each strip past them.
#include "matmul/packed_operands.h"

#pragma OPENCL FP_CONTRACT ON

#define RUN 32 // of K. Every plane has whole words for it, so each code's shift is a constant.
#define BLOCK_RUNS (BLOCK_K / RUN)
#define RUNS CEIL_DIV((long)K, RUN)
#define CHAINS (TILE_M == 1 ? 4 : TILE_M == 2 ? 2 : 1) // sums a row, to hide the FMA's latency
#define GROUP_STEP (W_GROUP < RUN ? W_GROUP : RUN)
// With one row of A, it is less work to scale a group's sums than its weights.
#define SCALES_SUMS (TILE_M == 1 && W_SCALES != SCALES_Q4_K)
#define PREFETCH_BYTES 2048

#if defined(__clang__) && (defined(__x86_64__) || defined(__aarch64__))
#define PREFETCH(address) __builtin_prefetch((const void *)(size_t)(address), 0, 3)
#else
#define PREFETCH(address) prefetch(address, 1)
#endif

typedef struct {
    float16 zero, scale, minimum;
} Scales;

INLINE uint16 load_bytes(global_bytes from) {
    return convert_uint16(vload16(0, from));
}

INLINE float16 half_values(uint16 bits) {
    const ushort16 halves = convert_ushort16(bits);
    return vload_half16(0, (const half *)&halves);
}

// Like small_float(). `code` may have other bits above it. A subnormal one, read as if it were
// normal, is half-way from the least normal to the right value, and no normal one is below that.
INLINE float16 small_floats(uint16 code, uint exponent_bits, uint fraction_bits) {
    const uint width = exponent_bits + fraction_bits, bias = (1 << (exponent_bits - 1)) - 1;
    const float16 normal =
        as_float16(((code & ((1u << width) - 1)) << (23 - fraction_bits)) + ((127 - bias) << 23));
    const float16 subnormal = 2 * normal - as_float((128 - bias) << 23);
    return as_float16(as_uint16(subnormal < normal ? subnormal : normal) | code >> width << 31);
}

INLINE float16 e4m3_values(uint16 code) {
    return (code & 127) == 127 ? NAN : small_floats(code, 4, 3);
}

INLINE float16 q4_k_factors(global_words header, uint group, uint which) {
    const uint16 first =
        vload16(0, header + q4_k_word(problem_form(), 0, 1 + which)) >> group % 4 * 8;
    const uint16 last =
        vload16(0, header + q4_k_word(problem_form(), 0, 3)) >> (group % 4 * 8 + 4 * which);
    return convert_float16(as_int16(group < 4 ? first & 63 : (last & 15) | (first >> 2 & 48)));
}

// Like load_group_scale(), for all the rows.
INLINE Scales load_scales(global_bytes header, uint group) {
    const weights_form form = problem_form();
    const uint slot = scale_slot(form, 0, group, record_groups(form));
    const global_bytes first = header + slot * scale_bytes(form),
                       second = header + second_array(form);
    Scales it = {(float16)fixed_zero(form), (float16)1, (float16)0};
    if (W_ZEROS)
        it.zero = convert_float16(as_int16(load_bytes(second + slot)));
#if W_SCALES == SCALES_F32
    it.scale = vload16(0, (const __global float *)first);
#elif W_SCALES == SCALES_F16
    it.scale = vload_half16(0, (const __global half *)first);
#elif W_SCALES == SCALES_BF16
    it.scale = as_float16(convert_uint16(vload16(0, (const __global ushort *)first)) << 16);
#elif W_SCALES == SCALES_BLOCK
    it.scale = load_float(SCALES_F32, header, group);
#elif W_SCALES == SCALES_E8M0
    const uint16 codes = load_bytes(first);
    it.scale = codes == 255 ? NAN : as_float16(codes == 0 ? 1u << 22 : codes << 23);
#elif W_SCALES == SCALES_E4M3
    it.scale = e4m3_values(load_bytes(first));
#elif W_SCALES == SCALES_Q4_K
    const uint16 halves = vload16(0, (global_words)header);
    it.scale = half_values(halves) * q4_k_factors((global_words)header, group, 0);
    it.minimum = half_values(halves >> 16) * q4_k_factors((global_words)header, group, 1);
#elif W_SCALES == SCALES_Q6_K
    it.scale = vload_half16(0, (const __global half *)second) *
               convert_float16(convert_int16(vload16(0, (const __global char *)first)));
#endif
    return it;
}

// The words with a plane's bits moved from where they are to bit `to`.
INLINE uint16 load_moved(global_words words, bit_place place, uint to) {
    const uint16 bits = vload16(0, words + place.word);
    return place.shift >= to ? bits >> (place.shift - to) : bits << (to - place.shift);
}

// `low` and `high` point at a run's words of each plane, and `k` counts within the run. An integer
// stays at its place in a half of the word, under the exponent that makes that place worth 1.
INLINE float16 load_weights(global_words low, global_words high, uint k, Scales scales) {
    const weights_form form = problem_form();
    const bit_place place = plane_place(form, low_bits(form), 0, k);
#if W_CODES == CODES_E2M1 && defined(__AVX512F__)
    const float16 table = {0, 0.5f, 1, 1.5f, 2, 3, 4, 6, -0.0f, -0.5f, -1, -1.5f, -2, -3, -4, -6};
    const float16 value = __builtin_ia32_permvarsf512(table, as_int16(load_moved(low, place, 0)));
#elif W_CODES == CODES_E2M1
    const float16 value = small_floats(load_moved(low, place, 0), 2, 1);
#elif W_CODES == CODES_E4M3
    const float16 value = e4m3_values(load_moved(low, place, 0));
#else
    const uint at = place.shift % 16, bias = W_CODES == CODES_INT8 ? 128 : 0;
    const uint exponent = (150 - at) << 23 | bias << at;
    uint16 bits = (load_moved(low, place, at) & ((1u << low_bits(form)) - 1) << at) ^ exponent;
    if (W_BITS > low_bits(form))
        bits |= load_moved(high, plane_place(form, W_BITS - 4, 0, k), at + 4) &
                ((1u << (W_BITS - 4)) - 1) << (at + 4);
    const float16 value = as_float16(bits) - (as_float(exponent) + scales.zero);
#endif
    if (W_SCALES == SCALES_Q4_K)
        return value * scales.scale - scales.minimum;
    return SCALES_SUMS ? value : value * scales.scale;
}

// Adds a strip's product with `runs` of A, from run `first` on, to `totals`.
INLINE void multiply(float16 totals[TILE_M], const float a[][TILE_M][RUN], global_bytes strip,
                     uint first, uint runs) {
    const weights_form form = problem_form();
    float16 sums[CHAINS][TILE_M];
    UNROLL for (int i = 0; i < CHAINS * TILE_M; i++) {
        sums[i / TILE_M][i % TILE_M] = 0;
    }
    ROLLED for (uint run = 0; run < runs; run++) {
        const uint start = (first + run) * RUN, depth = start % RECORD_DEPTH;
        const global_bytes header = strip + (long)(start / RECORD_DEPTH) * record_bytes(form);
        const global_words piece =
            (global_words)(header + header_bytes(form) + depth / PIECE_DEPTH * piece_bytes(form));
        const global_words low = piece + low_place(form, 0, depth % PIECE_DEPTH).word;
        const global_words high = piece + high_place(form, 0, depth % PIECE_DEPTH).word;
        const int run_bytes = record_bytes(form) / (RECORD_DEPTH / RUN);
        UNROLL for (int line = 0; line < run_bytes; line += 64) {
            PREFETCH(header + depth / RUN * run_bytes + PREFETCH_BYTES + line);
        }
        UNROLL for (uint group = 0; group < RUN; group += GROUP_STEP) {
            const Scales scales = load_scales(header, (depth + group) / W_GROUP);
            float16 unscaled[2] = {(float16)-0.0f, (float16)-0.0f};
            UNROLL for (uint i = 0; i < GROUP_STEP; i++) {
                const uint k = group + i;
                const float16 weights = load_weights(low, high, k, scales);
                UNROLL for (int row = 0; row < TILE_M; row++) {
                    *(SCALES_SUMS ? &unscaled[k % 2] : &sums[k % CHAINS][row]) +=
                        a[run][row][k] * weights;
                }
            }
            if (SCALES_SUMS)
                sums[0][0] += (unscaled[0] + unscaled[1]) * scales.scale;
        }
    }
    UNROLL for (int i = 0; i < CHAINS * TILE_M; i++) {
        totals[i % TILE_M] += sums[i / TILE_M][i % TILE_M];
    }
}

// Zeros take the place of elements from `count` on.
INLINE void widen_run(float to[RUN], const __global input *a, long first, long count) {
    if (count >= RUN) {
        UNROLL for (int i = 0; i < RUN / 16; i++) {
            vstore16(A_TYPE == IN_TYPE ? load_input16(a + first + 16 * i)
                                       : vload16(i, (const __global float *)a + first),
                     i, to);
        }
        return;
    }
    ROLLED for (int k = 0; k < RUN; k++) {
        to[k] = k < count ? load_float(A_TYPE, (global_bytes)a, first + k) : 0;
    }
}

__kernel __attribute__((reqd_work_group_size(1, 1, 1))) void matmul(PACKED_PARAMETERS) {
    MATMUL_OPERANDS(get_group_id(0), TILE_M);
    const packed_operand matrices[2] = {PACKED_OPERAND(b), PACKED_OPERAND(gate)};
    const long first_row = tile.first, first_strip = get_group_id(1) * BLOCK_STRIPS;
    const int rows = min(tile.end - tile.first, TILE_M);
    const int columns = min(N - first_strip * STRIP_ROWS, (long)BLOCK_STRIPS * STRIP_ROWS);
    const int strips = CEIL_DIV(columns, STRIP_ROWS);

    float a_copy[BLOCK_RUNS][TILE_M][RUN] __attribute__((aligned(64)));
    union {
        float16 vectors[1 + GATED][BLOCK_STRIPS][TILE_M];
        float elements[1 + GATED][BLOCK_STRIPS][TILE_M][STRIP_ROWS];
    } totals;
    ROLLED for (int i = 0; i < (1 + GATED) * strips * TILE_M; i++) {
        totals.vectors[i / TILE_M / strips][i / TILE_M % strips][i % TILE_M] = 0;
    }

    ROLLED for (uint first = 0; first < RUNS; first += BLOCK_RUNS) {
        const uint runs = min(RUNS - first, (long)BLOCK_RUNS);
        ROLLED for (uint i = 0; i < runs * TILE_M; i++) {
            const long k = (long)(first + i / TILE_M) * RUN, row = i % TILE_M;
            widen_run(a_copy[i / TILE_M][row], a, (first_row + row) * LDA + k,
                      row < rows ? K - k : 0);
        }
        ROLLED for (int i = 0; i < (1 + GATED) * strips; i++) {
            const int matrix = GATED && i >= strips, strip = i - matrix * strips;
            multiply(totals.vectors[matrix][strip], a_copy,
                     matrices[matrix].strips +
                         (first_strip + strip) * strip_bytes(problem_form(), K),
                     first, runs);
        }
    }

    ROLLED for (int row = 0; row < rows; row++) {
        ROLLED for (uint i = 0; i < columns; i++) {
            const long column = first_strip * STRIP_ROWS + i;
            const float sum = totals.elements[0][i / STRIP_ROWS][row][i % STRIP_ROWS];
            const float other = totals.elements[GATED][i / STRIP_ROWS][row][i % STRIP_ROWS];
            store_result(&epilogue, first_row + row, column, row_scaled(matrices[0], column, sum),
                         row_scaled(matrices[GATED], column, other));
        }
    }
}
