/* The file formats in f64, row by row and block by block. It shares nothing with the library. */
#include "base/util.h"
#include "support/random_weights.h"

#include <math.h>
#include <string.h>

static double float_at(const void *array, lathe_dtype dtype, int64_t index) {
    float value;
    assert_ok(lathe_dtype_convert(&value, LATHE_F32,
                                  (const char *)array + (size_t)index * lathe_dtype_size(dtype),
                                  dtype, 1));
    return value;
}

static uint32_t word_at(const void *array, int64_t index) {
    uint32_t word;
    memcpy(&word, (const char *)array + 4 * index, sizeof word);
    return word;
}

static double e2m1(int code) {
    static const double sizes[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
    return code & 8 ? -sizes[code & 7] : sizes[code & 7];
}

static double e4m3(int code) {
    const int exponent = code >> 3 & 15, fraction = code & 7;
    const double size = (code & 127) == 127 ? NAN
                        : exponent          ? ldexp(8 + fraction, exponent - 10)
                                            : ldexp(fraction, -9);
    return code & 128 ? -size : size;
}

static double e8m0(int code) {
    return code == 255 ? NAN : ldexp(1, code - 127);
}

/* Q8_0, Q4_0, Q5_0 and MXFP4. These return the next block. */
static const uint8_t *small_block(lathe_weights_format format, const uint8_t *block, double *to) {
    const bool fp4 = format == LATHE_WEIGHTS_GGUF_MXFP4, five = format == LATHE_WEIGHTS_Q5_0;
    const double d = fp4 ? e8m0(block[0]) : float_at(block, LATHE_F16, 0);
    const uint8_t *codes = block + (fp4 ? 1 : five ? 6 : 2);
    if (format == LATHE_WEIGHTS_Q8_0) {
        for (int j = 0; j < 32; j++)
            to[j] = d * (int8_t)codes[j];
        return codes + 32;
    }
    for (int j = 0; j < 32; j++) {
        const int q = j < 16 ? codes[j] & 15 : codes[j - 16] >> 4;
        to[j] = d * (fp4 ? e2m1(q) : five ? q - (word_at(block + 2, 0) >> j & 1 ? 0 : 16) : q - 8);
    }
    return codes + 16;
}

static const uint8_t *q4_k_block(bool five, const uint8_t *block, double *to) {
    const double d = float_at(block, LATHE_F16, 0), dmin = float_at(block, LATHE_F16, 1);
    const uint8_t *p = block + 4, *high = block + 16, *low = five ? high + 32 : high;
    for (int i = 0; i < 8; i++) {
        const int sc = i < 4 ? p[i] & 63 : (p[i + 4] & 15) + 16 * (p[i - 4] >> 6);
        const int m = i < 4 ? p[i + 4] & 63 : (p[i + 4] >> 4) + 16 * (p[i] >> 6);
        for (int j = 0; j < 32; j++) {
            const int pair = low[i / 2 * 32 + j];
            const int q = (i % 2 ? pair >> 4 : pair & 15) + (five && high[j] >> i & 1 ? 16 : 0);
            *to++ = d * sc * q - dmin * m;
        }
    }
    return low + 128;
}

static const uint8_t *q6_k_block(const uint8_t *block, double *to) {
    const double d = float_at(block + 208, LATHE_F16, 0);
    for (int h = 0; h < 2; h++) {
        const uint8_t *low = block + 64 * h, *high = block + 128 + 32 * h;
        for (int j = 0; j < 128; j++) {
            const int q = (j < 64 ? low[j] & 15 : low[j - 64] >> 4) +
                          16 * (high[j % 32] >> (2 * (j / 32)) & 3);
            *to++ = d * (int8_t)block[192 + 8 * h + j / 16] * (q - 32);
        }
    }
    return block + 210;
}

static void gguf_row(const lathe_weights_desc *desc, int64_t row, int64_t rows, double *to) {
    const uint8_t *block = desc->values.data;
    block += desc->values.size / (size_t)rows * (size_t)row;
    const bool five = desc->format == LATHE_WEIGHTS_Q5_K, six = desc->format == LATHE_WEIGHTS_Q6_K;
    const bool large = five || six || desc->format == LATHE_WEIGHTS_Q4_K;
    for (int64_t k = 0; k < desc->k; k += large ? 256 : 32)
        block = six     ? q6_k_block(block, to + k)
                : large ? q4_k_block(five, block, to + k)
                        : small_block(desc->format, block, to + k);
}

static double fp4_weight(const lathe_weights_desc *desc, int64_t matrix, int64_t index) {
    const uint8_t *values = desc->values.data, *scales = desc->scales.data;
    const double code = e2m1(index % 2 ? values[index / 2] >> 4 : values[index / 2] & 15);
    if (desc->format == LATHE_WEIGHTS_MXFP4)
        return code * e8m0(scales[index / 32]);
    const double global =
        float_at(desc->global_scale.data, LATHE_F32, desc->global_scale.size > 4 ? matrix : 0);
    const double value = code * e4m3(scales[index / 16]);
    return desc->flags & LATHE_WEIGHTS_GLOBAL_DIVIDES ? value / global : value * global;
}

static int nibble_of(uint32_t word, int64_t place) {
    return (int)(word >> (4 * place) & 15);
}

static double int4_weight(const lathe_weights_desc *desc, int64_t matrix, int64_t row, int64_t k,
                          int64_t group, int64_t groups) {
    static const int awq_places[8] = {0, 4, 1, 5, 2, 6, 3, 7};
    const int64_t n = desc->n, n_words = CEIL_DIV(n, 8), k_words = CEIL_DIV(desc->k, 8);
    const void *values = desc->values.data;
    int64_t scale = (matrix * groups + group) * n + row;
    int64_t zero_word = (matrix * groups + group) * n_words + row / 8, zero_place = row % 8;
    int q;
    if (desc->format == LATHE_WEIGHTS_INT4) {
        q = nibble_of(word_at(values, (matrix * n + row) * k_words + k / 8), k % 8);
        scale = (matrix * n + row) * groups + group;
        zero_word = (matrix * n_words + row / 8) * groups + group;
    } else if (desc->format == LATHE_WEIGHTS_AWQ) {
        zero_place = awq_places[row % 8];
        q = nibble_of(word_at(values, (matrix * desc->k + k) * n_words + row / 8), zero_place);
    } else {
        q = nibble_of(word_at(values, (matrix * k_words + k / 8) * n + row), k % 8);
    }
    const uint32_t less = desc->format == LATHE_WEIGHTS_GPTQ ? 0x11111111 : 0;
    const int zero =
        desc->zeros.data ? nibble_of(word_at(desc->zeros.data, zero_word) + less, zero_place) : 8;
    return (q - zero) * float_at(desc->scales.data, desc->dtype, scale);
}

static double weight(const lathe_weights_desc *desc, int64_t matrix, int64_t row, int64_t k) {
    const int64_t index = (matrix * desc->n + row) * desc->k + k;
    if (desc->format == LATHE_WEIGHTS_DENSE)
        return float_at(desc->values.data, desc->dtype, index);
    if (desc->format == LATHE_WEIGHTS_MXFP4 || desc->format == LATHE_WEIGHTS_NVFP4)
        return fp4_weight(desc, matrix, index);
    const int64_t size = desc->group ? desc->group : desc->k, groups = CEIL_DIV(desc->k, size);
    const int64_t group =
        desc->group_index.data ? word_at(desc->group_index.data, matrix * desc->k + k) : k / size;
    const bool packed = desc->format == LATHE_WEIGHTS_INT8_PACKED;
    if (desc->format != LATHE_WEIGHTS_FP8 && desc->format != LATHE_WEIGHTS_INT8 && !packed)
        return int4_weight(desc, matrix, row, k, group, groups);
    const int64_t rows = MAX(desc->group_rows, 1);
    const int64_t scale = (matrix * CEIL_DIV(desc->n, rows) + row / rows) * groups + group;
    const uint8_t code =
        ((const uint8_t *)desc->values
             .data)[packed ? (matrix * desc->n + row) * ROUND_UP(desc->k, 4) + k : index];
    return (desc->format == LATHE_WEIGHTS_FP8 ? e4m3(code)
            : packed                          ? code - 128
                                              : (int8_t)code) *
           float_at(desc->scales.data, desc->dtype, scale);
}

void weights_dequantise(const lathe_weights_desc *desc, double *values) {
    const int64_t n = desc->n, matrices = MAX(desc->matrices, 1);
    const bool gguf =
        desc->format >= LATHE_WEIGHTS_Q8_0 && desc->format <= LATHE_WEIGHTS_GGUF_MXFP4;
    for (int64_t matrix = 0; matrix < matrices; matrix++) {
        for (int64_t row = 0; row < n; row++) {
            const int64_t place =
                desc->flags & LATHE_WEIGHTS_INTERLEAVED ? row % 2 * (n / 2) + row / 2 : row;
            double *to = values + (matrix * n + place) * desc->k;
            if (gguf)
                gguf_row(desc, matrix * n + row, matrices * n, to);
            else
                for (int64_t k = 0; k < desc->k; k++)
                    to[k] = weight(desc, matrix, row, k);
        }
    }
}
