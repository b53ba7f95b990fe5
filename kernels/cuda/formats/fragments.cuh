// Packed weights (formats/layout.h) as the A operand of mma and wgmma. A lane holds rows g and
// g + 8 of a strip, called its halves, and a fragment is its share of 16 of K.
#pragma once

#include <stdint.h>

#include "arch/pair.cuh"
#include "formats/layout.h"

// A weights_form that templates can take.
template <int codes, int bits, int scales, int group, int zeros> struct Form {
    static constexpr weights_form IT = {codes, bits, scales, group, zeros, 0, ORDER_MMA};
    static constexpr int CODES = codes, BITS = bits, SCALES = scales, GROUP = group, ZEROS = zeros;
    static constexpr int HEADER_BYTES = header_bytes(IT), PIECE_BYTES = piece_bytes(IT);
    static constexpr int RECORD_BYTES = record_bytes(IT), SECOND_ARRAY = second_array(IT);
    static constexpr int SCALE_BYTES = scale_bytes(IT), FIXED_ZERO = fixed_zero(IT);
};

// A few bytes from an address that is a multiple of their count, in the widest loads.
template <int count> struct Bytes {
    struct alignas(count < 4 ? 4 : count < 16 ? count : 16) {
        u32 words[ceil_div(count, 4)];
    } all;

    INLINE void load(const char *from) {
        if constexpr (count == 2)
            all.words[0] = *(const u16 *)from;
        else
            all = *(const decltype(all) *)from;
    }

    INLINE u32 word(int i) const {
        return all.words[i];
    }

    // 2²³ + byte i. Real conversions are eight times slower than this and a subtraction.
    INLINE float above_2_23(int i, u32 flipped = 0) const {
        return __uint_as_float(__byte_perm(word(i / 4) ^ flipped, 0x4b000000, 0x7440 + i % 4));
    }
};

constexpr float TWO_TO_23 = 0x1p23f;

// A float of a few bits, with a sign and no infinity.
template <int bits, int fraction_bits> struct SmallFloat {
    // Moved into T's fields, subnormals too, it is 2 to this power too small.
    template <class T>
    static constexpr int SHORTFALL = EXPONENT_BIAS<T> + 1 - (1 << (bits - fraction_bits - 2));

    // Two of them, whose signs are at bits `sign` and 16 + `sign`.
    template <class T> static INLINE u32 move_pair(u32 word, int sign) {
        constexpr int LOWEST = FRACTION_BITS<T> - fraction_bits;
        constexpr u32 SIZES = twice(((1 << (bits - 1)) - 1) << LOWEST);
        // Where two copies do not overlap, a multiplication makes both, and spares the busy ALU.
        if constexpr (LOWEST + 2 * bits <= 16) {
            const int at = (sign + 1 - bits) % 8;
            const u32 codes = word >> sign / 8 * 8 & twice(((1 << bits) - 1) << at);
            return codes * ((1 << (16 - bits) | 1 << LOWEST) >> at) & (PAIR_SIGNS | SIZES);
        }
        const u32 sizes = move_bit(word, sign - bits + 1, LOWEST) & SIZES;
        return mask_onto(move_bit(word, sign, 15), PAIR_SIGNS, sizes);
    }

    template <class T> static INLINE u32 widen_pair(u32 word, int sign) {
        return pair_multiply<T>(move_pair<T>(word, sign), pair_of_power<T>(SHORTFALL<T>));
    }
};

using E2m1 = SmallFloat<4, 1>;
using E4m3 = SmallFloat<8, 3>;

// A lane's codes of one piece.
template <class T, class Form> struct PieceCodes {
    // An unsigned code goes under the exponent of a power of two, in one instruction.
    static constexpr int BASE_EXPONENT = is_same<T, f16> ? 6 : 7;
    static constexpr int BASE = Form::CODES == CODES_UNSIGNED ? 1 << BASE_EXPONENT : 0;

    Bytes<16> first;
    Bytes<Form::BITS == 8 ? 16 : Form::BITS == 6 ? 8 : 4> second; // the next plane, if any

    INLINE void load(const char *piece) {
        const int lane = Form::BITS == 8 ? byte_lane(threadIdx.x % 32) : threadIdx.x % 32;
        first.load(piece + lane * sizeof first);
        if (Form::BITS > 4)
            second.load(piece + 32 * sizeof first + lane * sizeof second);
    }

    // Exactly BASE more than the values of a register's two codes.
    INLINE u32 pair(int step, int r) const {
        if constexpr (Form::BITS == 8) {
            const u32 word = r % 2 ? second.word(step) : first.word(step);
            if (Form::CODES == CODES_E4M3)
                return E4m3::widen_pair<T>(word, r / 2 * 8 + 7);
            return signed_bytes(word >> r / 2 * 8);
        } else if constexpr (Form::CODES == CODES_E2M1) {
            return E2m1::widen_pair<T>(first.word(step), 4 * r + 3);
        } else {
            constexpr int LOWEST = FRACTION_BITS<T> - BASE_EXPONENT, MORE = Form::BITS - 4;
            const u32 low = mask_onto(move_bit(first.word(step), 4 * r, LOWEST),
                                      twice(15 << LOWEST), pair_of_power<T>(BASE_EXPONENT));
            const int at = (4 * step + r) * MORE;
            return MORE ? mask_onto(move_bit(second.word(at / 16), at % 16, LOWEST + 4),
                                    twice(((1 << MORE) - 1) << (LOWEST + 4)), low)
                        : low;
        }
    }

    // bf16 has room for seven bits, so the eighth doubles what is taken off.
    static INLINE u32 signed_bytes(u32 word) {
        constexpr u32 ONES = pair_of_power<T>(FRACTION_BITS<T>), EIGHTH = twice(128);
        if (is_same<T, f16>)
            return pair_subtract<T>(mask_onto(word, twice(255), ONES | EIGHTH), ONES | EIGHTH);
        return pair_subtract<T>(mask_onto(word, twice(127), ONES), mask_onto(word, EIGHTH, ONES));
    }

    // Calls change(pair, half) for each register.
    template <class Change> INLINE uint4 fragment(int step, Change change) const {
        return {change(pair(step, 0), 0), change(pair(step, 1), 1), change(pair(step, 2), 0),
                change(pair(step, 3), 1)};
    }
};

// A lane's scales for `span` of a record's K: 32, 64, 128 or 256. Groups count from the span's
// first.
template <class Form, int span> struct SpanScales {
    static constexpr int GROUPS = ceil_div(span, Form::GROUP);
    static constexpr bool HAS_MINIMUM = Form::SCALES == SCALES_Q4_K;
    static constexpr bool IS_ARRAY =
        Form::SCALES != SCALES_NONE && Form::SCALES != SCALES_BLOCK && !HAS_MINIMUM;

    Bytes<GROUPS *(IS_ARRAY ? 2 * Form::SCALE_BYTES : 4)> scales;
    Bytes<GROUPS * 2> zeros;
    float2 row_factors;
    // Q4_K's, for each half: d and dmin, and a byte a group of what they multiply.
    float2 d[2];
    Bytes<ceil_div(GROUPS, 4) * 4> sixes[2][2];

    // `first_k` counts within the record.
    INLINE void load(const char *header, u32 first_k) {
        const u32 g = threadIdx.x % 32 / 4, group = span < RECORD_DEPTH ? first_k / Form::GROUP : 0;
        const u32 slot = (g * (RECORD_DEPTH / Form::GROUP) + group) * 2;
        if (IS_ARRAY)
            scales.load(header + slot * Form::SCALE_BYTES);
        if (Form::SCALES == SCALES_BLOCK)
            scales.load(header + group * 4);
        if (Form::ZEROS)
            zeros.load(header + Form::SECOND_ARRAY + slot);
        if (Form::SCALES == SCALES_Q6_K)
            row_factors = widen_pair<f16>(((const u32 *)(header + Form::SECOND_ARRAY))[g]);
        if (HAS_MINIMUM) {
            load_q4_k(((const uint4 *)header)[2 * g], 0, group);
            load_q4_k(((const uint4 *)header)[2 * g + 1], 1, group);
        }
    }

    INLINE void load_q4_k(uint4 block, int half, u32 group) {
        d[half] = widen_pair<f16>(block.x);
#pragma unroll
        for (int i = 0; i < 2 * ceil_div(GROUPS, 4); i++) {
            const u32 word = i % 2 ? block.z : block.y, early = word & 0x3f3f3f3f;
            const u32 late = (block.w >> i % 2 * 4 & 0x0f0f0f0f) | (word >> 2 & 0x30303030);
            sixes[half][i % 2].all.words[i / 2] =
                (group + i / 2 * 4 < 4 ? early : late) >> (GROUPS < 4 ? group % 4 * 8 : 0);
        }
    }

    // factor × (value − 2²³ − less), in one rounding.
    static INLINE float times(float factor, float above_2_23, float less = 0) {
        return less ? factor * (above_2_23 - (TWO_TO_23 + less))
                    : fmaf(above_2_23, factor, factor * -TWO_TO_23);
    }

    INLINE float scale(int group, int half) const {
        const int slot = 2 * group + half;
        auto of_half = [=](float2 pair) { return half ? pair.y : pair.x; };
        switch (Form::SCALES) {
        case SCALES_F32: return __uint_as_float(scales.word(slot));
        case SCALES_F16: return of_half(widen_pair<f16>(scales.word(group)));
        case SCALES_BF16: return of_half(widen_pair<bf16>(scales.word(group)));
        case SCALES_BLOCK: return __uint_as_float(scales.word(group));
        case SCALES_E8M0:
            return __uint_as_float(move_bit(scales.word(slot / 4), slot % 4 * 8, 23) & 0x7f800000);
        case SCALES_E4M3: return of_half(widen_pair<bf16>(e4m3_pair<bf16>(group)));
        case SCALES_Q4_K: return times(d[half].x, sixes[half][0].above_2_23(group));
        case SCALES_Q6_K:
            return times(of_half(row_factors), scales.above_2_23(slot, 0x80808080), 128);
        default: return 1;
        }
    }

    template <class T> INLINE u32 e4m3_pair(int group) const {
        const u32 bytes = __byte_perm(scales.word(group / 2), 0, group % 2 ? 0x3020 : 0x1000);
        return E4m3::widen_pair<T>(bytes, 15);
    }

    // Both halves' scales, rounded to T.
    template <class T> INLINE u32 scale_pair(int group) const {
        if (Form::SCALES == (is_same<T, f16> ? SCALES_F16 : SCALES_BF16))
            return scales.word(group);
        if (Form::SCALES == SCALES_E4M3)
            return e4m3_pair<T>(group);
        if (Form::SCALES == SCALES_E8M0 && is_same<T, bf16>)
            return __byte_perm(scales.word(group / 2), 0, group % 2 ? 0x4342 : 0x4140)
                   << FRACTION_BITS<T>;
        return narrow_pair<T>(scale(group, 0), scale(group, 1));
    }

    INLINE float minimum(int group, int half) const {
        return HAS_MINIMUM ? times(d[half].y, sixes[half][1].above_2_23(group)) : 0;
    }

    // The weight of the MIDDLE code. Counted from there, both terms of a weight are small, which
    // halves the error of rounding them.
    static constexpr int MIDDLE = HAS_MINIMUM ? 1 << (Form::BITS - 1) : 0;

    INLINE float offset(int group, int half) const {
        return MIDDLE ? fmaf(MIDDLE, scale(group, half), -minimum(group, half)) : -0.0f;
    }

    // What dmin multiplies, in the one of four groups that the lane holds of an mma's K.
    INLINE float own_minimum_code(int quad, int half) const {
        const u32 choice = 0x7440 + threadIdx.x % 4;
        return __uint_as_float(__byte_perm(sixes[half][1].word(quad), 0x4b000000, choice)) -
               TWO_TO_23;
    }

    // `base` plus the zero point.
    INLINE float zero(int group, int half, int base) const {
        return Form::ZEROS ? zeros.above_2_23(2 * group + half) - (TWO_TO_23 - base)
                           : base + Form::FIXED_ZERO;
    }

    // The same for PieceCodes' BASE, twice in a word.
    template <class T> INLINE u32 zero_pair(int group, int half, int more = 0) const {
        constexpr int EXPONENT = PieceCodes<T, Form>::BASE_EXPONENT;
        const int slot = 2 * group + half;
        const u32 both = Form::ZEROS
                             ? __byte_perm(zeros.word(slot / 4), 0, 0x4040 + slot % 4 * 0x101)
                             : twice(Form::FIXED_ZERO + more);
        return (both << (FRACTION_BITS<T> - EXPONENT)) | pair_of_power<T>(EXPONENT);
    }
};

// A fragment's codes less their zero point and `middle`, exactly.
template <class T, class Form, int span>
INLINE uint4 centred_fragment(const PieceCodes<T, Form> &codes, int step,
                              const SpanScales<Form, span> &scales, int group, int middle = 0) {
    return codes.fragment(step, [&](u32 pair, int half) {
        return Form::CODES == CODES_UNSIGNED
                   ? pair_subtract<T>(pair, scales.template zero_pair<T>(group, half, middle))
                   : pair;
    });
}

// NVFP4's codes times their scales are exact in either type, so the multiplication that widens them
// can scale them too. The weights are this many times the result, which keeps its factor in range.
constexpr int NVFP4_EXPONENT = 8;

template <class T, class Form, int span>
INLINE uint4 nvfp4_fragment(const PieceCodes<T, Form> &codes, int step,
                            const SpanScales<Form, span> &scales, int group) {
    const u32 factors = pair_multiply<T>(scales.template e4m3_pair<T>(group),
                                         pair_of_power<T>(E2m1::SHORTFALL<T> - NVFP4_EXPONENT));
    auto pair = [&](int r) {
        return pair_multiply<T>(E2m1::move_pair<T>(codes.first.word(step), 4 * r + 3),
                                splat(factors, r % 2));
    };
    return {pair(0), pair(1), pair(2), pair(3)};
}

// What makes weights of a group's centred codes, for both halves, rounded to T.
struct Scaling {
    u32 scales, offsets;
};

template <class T, class Form, int span>
INLINE Scaling scaling_of(const SpanScales<Form, span> &scales, int group) {
    return {scales.template scale_pair<T>(group),
            narrow_pair<T>(scales.offset(group, 0), scales.offset(group, 1))};
}

// A fragment's weights, rounded to T, but for the row's scale.
template <class T, class Form, int span>
INLINE uint4 scaled_fragment(const PieceCodes<T, Form> &codes, int step,
                             const SpanScales<Form, span> &scales, int group, Scaling scaling) {
    auto scaled = [&](u32 pair, int half) {
        if (Form::SCALES == SCALES_NONE)
            return pair;
        // f16 can hold a weight and not its scale, so there the product is made in f32.
        if (is_same<T, f16> && Form::SCALES != SCALES_F16 && Form::SCALES != SCALES_E4M3) {
            const float2 wide = widen_pair<T>(pair);
            const float scale = scales.scale(group, half), offset = scales.offset(group, half);
            return narrow_pair<T>(fmaf(wide.x, scale, offset), fmaf(wide.y, scale, offset));
        }
        return pair_fma<T>(pair, splat(scaling.scales, half),
                           scales.HAS_MINIMUM ? splat(scaling.offsets, half) : PAIR_SIGNS);
    };
    const uint4 a = centred_fragment(codes, step, scales, group, scales.MIDDLE);
    return {scaled(a.x, 0), scaled(a.y, 1), scaled(a.z, 0), scaled(a.w, 1)};
}

template <class T, class Form, int span>
INLINE uint4 scaled_fragment(const PieceCodes<T, Form> &codes, int step,
                             const SpanScales<Form, span> &scales, int group) {
    return scaled_fragment(codes, step, scales, group, scaling_of<T>(scales, group));
}
