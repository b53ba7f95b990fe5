// Quantises A to fp8 e4m3, and leaves it as fp8_layout.h says. Places are in bytes.
//
// A thread takes a bundle of 16 elements in each of TURNS turns. With a scale a row a block has a
// whole row, and otherwise as many groups as make one turn.
#include <lathe/kernel.h>

#include "matmul/fp8_layout.h"
#include "matmul/packed.h"

#define BUNDLES (LDA / FP8_BUNDLE) // of a row
#define ROW_BLOCKS ((BUNDLES + THREADS * TURNS - 1) / (THREADS * TURNS))
#define SHARERS (A_SCALES == A_SCALES_ROW ? THREADS : FP8_GROUP / FP8_BUNDLE) // of a scale
#define HOLDS_ALL (TURNS <= 4) // in registers; a longer row is read twice

#ifdef LATHE_CUDA
#define atomic_max atomicMax
#endif

#if HOLDS_ALL
#define EACH_TURN UNROLL for (unsigned turn = 0; turn < TURNS; turn++)
#else
#define EACH_TURN ROLLED for (unsigned turn = 0; turn < TURNS; turn++)
#endif
#define EACH_ELEMENT UNROLL for (unsigned i = 0; i < FP8_BUNDLE; i++)

#define SIZE_OF(dtype) ((dtype) == SCALES_F32 ? 4 : 2)
#define WORD_ELEMENTS (4 / SIZE_OF(IN_TYPE))

// As A has them. Nothing waits for a load until it is widened.
typedef struct __attribute__((aligned(16))) raw_bundle {
    uint32_t words[FP8_BUNDLE / WORD_ELEMENTS];
} raw_bundle;

LATHE_FUNCTION raw_bundle load_bundle(global_bytes row, unsigned bundle) {
    if (bundle < K / FP8_BUNDLE && (size_t)row % 16 == 0)
        return ((const LATHE_GLOBAL raw_bundle *)row)[bundle];
    raw_bundle it = {{0}};
    const size_t first = (size_t)bundle * FP8_BUNDLE;
    if (first < K)
        EACH_ELEMENT {
            const uint32_t bits = first + i >= K ? 0
                                  : WORD_ELEMENTS == 1
                                      ? ((global_words)row)[first + i]
                                      : ((const LATHE_GLOBAL uint16_t *)row)[first + i];
            it.words[i / WORD_ELEMENTS] |= bits << i % WORD_ELEMENTS * 16;
        }
    return it;
}

// Division that rounds correctly on every device, at three instructions for each dividend.
typedef struct divisor {
    float lift; // keeps the remainder of a small number from underflowing
    float value, inverse;
} divisor;

LATHE_FUNCTION divisor make_divisor(float value, float typical_dividend) {
    divisor it;
    it.lift = typical_dividend < 0x1p-32f ? 0x1p64f : 1;
    it.value = value * it.lift;
    it.inverse = 1 / it.value;
    it.inverse = fma(fma(-it.value, it.inverse, 1.0f), it.inverse, it.inverse);
    return it;
}

LATHE_FUNCTION float divide(float dividend, divisor by) {
    const float lifted = dividend * by.lift, guess = lifted * by.inverse;
    return fma(fma(-guess, by.value, lifted), by.inverse, guess);
}

// NaN if `largest` is not finite.
LATHE_FUNCTION float scale_for(float largest) {
    const float scale = divide(largest, make_divisor(448, largest));
    return scale < 0x1p-126f ? 0x1p-126f : scale;
}

#if A_CODES
// For sm_89 and later. Word t of a bundle has what lane t of an mma would hold, and four neighbours
// trade words until each has one lane's.
LATHE_FUNCTION void store_bundle(uint8_t *to, size_t first, const float *values, float,
                                 bool inside) {
    uint32_t words[4];
    UNROLL for (unsigned t = 0; t < 4; t++) {
        const float *const x = values + 2 * t;
        asm("{ .reg .b16 low, high; cvt.rn.satfinite.e4m3x2.f32 low, %2, %1;\n"
            "cvt.rn.satfinite.e4m3x2.f32 high, %4, %3; mov.b32 %0, {low, high}; }"
            : "=r"(words[t])
            : "f"(x[0]), "f"(x[8]), "f"(x[1]), "f"(x[9]));
    }
    UNROLL for (unsigned i = 0; i < 4; i++) {
        const unsigned bit = 1 + i / 2, low = i % 2 * (3 - bit);
        const bool upper = threadIdx.x & bit;
        const uint32_t got = __shfl_xor_sync(~0u, upper ? words[low] : words[low + bit], bit);
        words[low] = upper ? got : words[low];
        words[low + bit] = upper ? words[low + bit] : got;
    }
    if (inside)
        *(uint4 *)(to + first) = {words[0], words[1], words[2], words[3]};
}
#else
// To nearest even, by adding a number whose last place is the result's.
LATHE_FUNCTION float round_to_e4m3(float x) {
    const float power = fmax(lathe_bits_float(lathe_float_bits(x) & 0x7f800000), 0x1p-6f);
    return fma(power, -0x1.8p20f, fma(power, 0x1.8p20f, x));
}

LATHE_FUNCTION void store_bundle(LATHE_GLOBAL uint8_t *to, size_t first, const float *values,
                                 float scale, bool inside) {
    if (!inside)
        return;
#ifdef LATHE_CUDA // in a few wide stores
    struct alignas(16) {
        uint8_t bytes[FP8_BUNDLE * SIZE_OF(A_TYPE)];
    } rounded;
    EACH_ELEMENT store_float(A_TYPE, rounded.bytes, i, round_to_e4m3(values[i]) * scale);
    ((decltype(rounded) *)to)[first / FP8_BUNDLE] = rounded;
#else
    EACH_ELEMENT store_float(A_TYPE, to, first + i, round_to_e4m3(values[i]) * scale);
#endif
}
#endif

LATHE_KERNEL void quantise_a(LATHE_GLOBAL uint8_t *to, uint64_t to_at,
                             const LATHE_GLOBAL uint8_t *a, uint64_t a_at, int m) {
    // As integers, sizes are in order, with infinity and NaN on top.
    LATHE_SHARED unsigned largest[THREADS / SHARERS];
    if (!to) // a rehearsal has no buffers
        return;
    lathe_dependent_release();
    const unsigned thread = lathe_local_id(0), row = lathe_group_id(0) / ROW_BLOCKS;
    const unsigned first = lathe_group_id(0) % ROW_BLOCKS * THREADS + thread;
    a += a_at + (size_t)row * GATHER_LDA * SIZE_OF(IN_TYPE);
    to += to_at;
    if (thread % SHARERS == 0)
        largest[thread / SHARERS] = 0;
    lathe_barrier();
    lathe_dependent_wait();

    raw_bundle held[HOLDS_ALL ? TURNS : 1];
    if (HOLDS_ALL)
        EACH_TURN held[turn] = load_bundle(a, first + turn * THREADS);
    unsigned own_largest = 0;
    EACH_TURN {
        const raw_bundle raw = HOLDS_ALL ? held[turn] : load_bundle(a, first + turn * THREADS);
        EACH_ELEMENT own_largest =
            max(own_largest, lathe_float_bits(widen_element(IN_TYPE, raw.words, i)) & 0x7fffffffu);
    }
    atomic_max(&largest[thread / SHARERS], own_largest);
    lathe_barrier();

    const float scale = scale_for(lathe_bits_float(largest[thread / SHARERS]));
    const divisor by = make_divisor(scale, scale);
    if (A_CODES && thread % SHARERS == 0 && first < BUNDLES) {
        LATHE_GLOBAL float *const scales = (LATHE_GLOBAL float *)(to + (size_t)fp8_rows(m) * LDA);
        scales[(size_t)(first / SHARERS) * fp8_rows(m) + fp8_row_place(row)] = scale;
    }
    EACH_TURN {
        const unsigned bundle = first + turn * THREADS;
        const raw_bundle raw = HOLDS_ALL ? held[turn] : load_bundle(a, bundle);
        float values[FP8_BUNDLE];
        EACH_ELEMENT values[i] = divide(widen_element(IN_TYPE, raw.words, i), by);
        store_bundle(to, (size_t)row * LDA + (size_t)bundle * FP8_BUNDLE, values, scale,
                     bundle < BUNDLES);
    }
    lathe_barrier(); // for PoCL, as in packed_fma.h
}
