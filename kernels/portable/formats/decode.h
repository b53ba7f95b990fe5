// Packed weights as floats, one at a time. Where the form is a constant, all its tests fold away.
#pragma once

#include <lathe/kernel.h>

#include "formats/layout.h"

typedef const LATHE_GLOBAL uint8_t *global_bytes;
typedef const LATHE_GLOBAL uint32_t *global_words;

// Element `index` of an aligned array of a lathe_dtype.
LATHE_FUNCTION float load_float(int dtype, global_bytes from, size_t index) {
    return dtype == SCALES_F32   ? ((const LATHE_GLOBAL float *)from)[index]
           : dtype == SCALES_F16 ? lathe_load_f16((const LATHE_GLOBAL lathe_f16 *)from, index)
                                 : lathe_load_bf16((const LATHE_GLOBAL lathe_bf16 *)from, index);
}

// The same from words that were loaded earlier. Nothing waits for a load until this.
LATHE_FUNCTION float widen_element(int dtype, const uint32_t *words, unsigned index) {
    if (dtype == SCALES_F32)
        return lathe_bits_float(words[index]);
    const uint32_t word = words[index / 2];
    if (dtype == SCALES_BF16)
        return lathe_bits_float(index % 2 ? word & 0xffff0000 : word << 16);
    const uint16_t bits = (uint16_t)(word >> index % 2 * 16);
#ifdef LATHE_CUDA
    return lathe_load_f16(&bits, 0);
#else
    return vload_half(0, (const half *)&bits);
#endif
}

LATHE_FUNCTION void store_float(int dtype, LATHE_GLOBAL uint8_t *to, size_t index, float value) {
    if (dtype == SCALES_F32)
        ((LATHE_GLOBAL float *)to)[index] = value;
    else if (dtype == SCALES_F16)
        lathe_store_f16((LATHE_GLOBAL lathe_f16 *)to, index, value);
    else
        lathe_store_bf16((LATHE_GLOBAL lathe_bf16 *)to, index, value);
}

// A finite float of a few bits. No step makes a subnormal f32, which some devices flush.
LATHE_FUNCTION float small_float(unsigned code, unsigned exponent_bits, unsigned fraction_bits) {
    const unsigned width = exponent_bits + fraction_bits, bias = (1u << (exponent_bits - 1)) - 1;
    const unsigned size = code & ((1u << width) - 1);
    const float value =
        size >> fraction_bits
            ? lathe_bits_float((size << (23 - fraction_bits)) + ((127 - bias) << 23))
            : (float)size * lathe_bits_float((128 - bias - fraction_bits) << 23);
    return lathe_bits_float(lathe_float_bits(value) | code >> width << 31);
}

LATHE_FUNCTION float e4m3_value(unsigned code) {
    return (code & 127) == 127 ? NAN : small_float(code, 4, 3);
}

LATHE_FUNCTION float e8m0_value(unsigned code) {
    return code == 255 ? NAN : lathe_bits_float(code ? code << 23 : 1u << 22);
}

typedef struct group_scale {
    float zero, scale, minimum;
} group_scale;

// Q4_K's 6-bit scale (`which` is 0) or minimum (1) of a group.
LATHE_FUNCTION unsigned q4_k_factor(weights_form form, global_bytes header, unsigned row,
                                    unsigned group, unsigned which) {
    const unsigned shift = group % 4 * 8;
    const unsigned first = ((global_words)header)[q4_k_word(form, row, 1 + which)] >> shift;
    const unsigned last = ((global_words)header)[q4_k_word(form, row, 3)] >> shift >> 4 * which;
    return group < 4 ? first & 63 : (last & 15) | (first >> 2 & 48);
}

LATHE_FUNCTION group_scale load_group_scale(weights_form form, global_bytes header, unsigned row,
                                            unsigned group) {
    const unsigned slot = scale_slot(form, row, group, record_groups(form));
    group_scale it = {(float)fixed_zero(form), 1, 0};
    switch (form.scales) {
    case SCALES_NONE: break;
    case SCALES_BLOCK: it.scale = load_float(SCALES_F32, header, group); break;
    case SCALES_E8M0: it.scale = e8m0_value(header[slot]); break;
    case SCALES_E4M3: it.scale = e4m3_value(header[slot]); break;
    case SCALES_Q4_K:
        it.scale = load_float(SCALES_F16, header, 2 * q4_k_word(form, row, 0)) *
                   (float)q4_k_factor(form, header, row, group, 0);
        it.minimum = load_float(SCALES_F16, header, 2 * q4_k_word(form, row, 0) + 1) *
                     (float)q4_k_factor(form, header, row, group, 1);
        break;
    case SCALES_Q6_K:
        it.scale =
            load_float(SCALES_F16, header + second_array(form), scale_slot(form, row, 0, 1)) *
            (float)(int8_t)header[slot];
        break;
    default:
        it.scale = load_float(form.scales, header, slot);
        if (form.zeros)
            it.zero = (float)header[second_array(form) + slot];
    }
    return it;
}

LATHE_FUNCTION unsigned load_code(weights_form form, global_words piece, unsigned row, unsigned k) {
    const bit_place low = low_place(form, row, k);
    const unsigned code = piece[low.word] >> low.shift & ((1u << low_bits(form)) - 1);
    if (form.bits == low_bits(form))
        return code;
    const bit_place high = high_place(form, row, k);
    return code | (piece[high.word] >> high.shift & ((1u << (form.bits - 4)) - 1)) << 4;
}

// Without the row's scale. Integers go under the exponent of 2²³, as conversions are slow on GPUs.
LATHE_FUNCTION float weight_value(weights_form form, unsigned code, group_scale group) {
    float value;
    switch (form.codes) {
    case CODES_E2M1: value = small_float(code, 2, 1); break;
    case CODES_E4M3: value = e4m3_value(code); break;
    case CODES_INT8: value = lathe_bits_float(code ^ 0x4b000080u) - (8388608.0f + 128); break;
    default: value = lathe_bits_float(code | 0x4b000000u) - (8388608.0f + group.zero);
    }
    return form.scales == SCALES_Q4_K ? fma(value, group.scale, -group.minimum)
                                      : value * group.scale;
}
