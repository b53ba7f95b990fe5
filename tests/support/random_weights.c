#include "support/random_weights.h"

#include "base/util.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { ALL_ROWS = INT32_MAX };

const weights_variant weights_variants[] = {
    {"dense-bf16", LATHE_WEIGHTS_DENSE, .dtype = LATHE_BF16},
    {"dense-f16", LATHE_WEIGHTS_DENSE, .dtype = LATHE_F16},
    {"dense-f32", LATHE_WEIGHTS_DENSE, .dtype = LATHE_F32},
    {"fp8-tensor", LATHE_WEIGHTS_FP8, LATHE_F32, .group_rows = ALL_ROWS},
    {"fp8-row", LATHE_WEIGHTS_FP8, .dtype = LATHE_BF16},
    {"fp8-block", LATHE_WEIGHTS_FP8, LATHE_F32, 128, .group_rows = 128},
    {"fp8-block-bf16", LATHE_WEIGHTS_FP8, LATHE_BF16, 128, .group_rows = 128},
    {"fp8-block-64", LATHE_WEIGHTS_FP8, LATHE_F16, 64, .group_rows = 64},
    {"int8-tensor", LATHE_WEIGHTS_INT8, LATHE_F16, .group_rows = ALL_ROWS},
    {"int8-row", LATHE_WEIGHTS_INT8, .dtype = LATHE_F32},
    {"int8-block", LATHE_WEIGHTS_INT8, LATHE_F32, 128, .group_rows = 128},
    {"int8-g128", LATHE_WEIGHTS_INT8, LATHE_BF16, .group = 128},
    {"int8-packed", LATHE_WEIGHTS_INT8_PACKED, .dtype = LATHE_BF16},
    {"int4-g128", LATHE_WEIGHTS_INT4, LATHE_BF16, .group = 128},
    {"int4-g32-zeros", LATHE_WEIGHTS_INT4, LATHE_F16, 32, .zeros = RANDOM_ZEROS},
    {"int4-g16-zeros", LATHE_WEIGHTS_INT4, LATHE_F32, 16, .zeros = RANDOM_ZEROS},
    {"int4-g96", LATHE_WEIGHTS_INT4, LATHE_BF16, 96, .zeros = ALL_EIGHTS},
    {"int4-g512-zeros", LATHE_WEIGHTS_INT4, LATHE_BF16, 512, .zeros = RANDOM_ZEROS},
    {"int4-row", LATHE_WEIGHTS_INT4, .dtype = LATHE_F32},
    {"gptq-g128", LATHE_WEIGHTS_GPTQ, LATHE_F16, 128, 0, ALL_EIGHTS, .group_index = PLAIN_INDEX},
    {"gptq-g64-zeros", LATHE_WEIGHTS_GPTQ, LATHE_F16, 64, .zeros = RANDOM_ZEROS},
    {"gptq-act-order", LATHE_WEIGHTS_GPTQ, LATHE_F16, 128, 0, ALL_EIGHTS, .group_index = SCATTERED},
    {"gptq-v2-row-zeros", LATHE_WEIGHTS_GPTQ_V2, LATHE_F16, .zeros = RANDOM_ZEROS},
    {"gptq-v2-act-order", LATHE_WEIGHTS_GPTQ_V2, LATHE_BF16, 32, 0, RANDOM_ZEROS,
     .group_index = SCATTERED},
    {"awq-g128", LATHE_WEIGHTS_AWQ, LATHE_F16, 128, .zeros = RANDOM_ZEROS},
    {"awq-g64", LATHE_WEIGHTS_AWQ, LATHE_F16, 64, .zeros = ALL_EIGHTS},
    {"mxfp4", .format = LATHE_WEIGHTS_MXFP4},
    {"nvfp4", .format = LATHE_WEIGHTS_NVFP4},
    {"nvfp4-divides", LATHE_WEIGHTS_NVFP4, .flags = LATHE_WEIGHTS_GLOBAL_DIVIDES},
    {"q8_0", .format = LATHE_WEIGHTS_Q8_0},
    {"q4_0", .format = LATHE_WEIGHTS_Q4_0},
    {"q5_0", .format = LATHE_WEIGHTS_Q5_0},
    {"q4_k", .format = LATHE_WEIGHTS_Q4_K},
    {"q5_k", .format = LATHE_WEIGHTS_Q5_K},
    {"q6_k", .format = LATHE_WEIGHTS_Q6_K},
    {"gguf_mxfp4", .format = LATHE_WEIGHTS_GGUF_MXFP4},
};
const size_t weights_variant_count = COUNT_OF(weights_variants);

const weights_variant *weights_variant_named(const char *name) {
    size_t i = 0;
    while (i + 1 < weights_variant_count && strcmp(weights_variants[i].name, name) != 0)
        i++;
    assert_string_equal(weights_variants[i].name, name);
    return &weights_variants[i];
}

/* A block of weights that K is a multiple of, and where its scales are if it holds them. */
typedef struct block_shape {
    int64_t weights;
    size_t bytes, scale_at;
    double largest; /* what a scale of 1 lets a weight reach */
} block_shape;

static block_shape block_of(lathe_weights_format format) {
    switch (format) {
    case LATHE_WEIGHTS_FP8: return (block_shape){1, 0, 0, 448};
    case LATHE_WEIGHTS_INT8_PACKED:
    case LATHE_WEIGHTS_INT8: return (block_shape){1, 0, 0, 128};
    case LATHE_WEIGHTS_MXFP4: return (block_shape){32, 0, 0, 6};
    case LATHE_WEIGHTS_NVFP4: return (block_shape){16, 0, 0, 6 * 448};
    case LATHE_WEIGHTS_Q8_0: return (block_shape){32, 34, 0, 128};
    case LATHE_WEIGHTS_Q4_0: return (block_shape){32, 18, 0, 8};
    case LATHE_WEIGHTS_Q5_0: return (block_shape){32, 22, 0, 16};
    case LATHE_WEIGHTS_Q4_K: return (block_shape){256, 144, 0, 63 * 15};
    case LATHE_WEIGHTS_Q5_K: return (block_shape){256, 176, 0, 63 * 31};
    case LATHE_WEIGHTS_Q6_K: return (block_shape){256, 210, 208, 128 * 32};
    case LATHE_WEIGHTS_GGUF_MXFP4: return (block_shape){32, 17, 0, 6};
    default: return (block_shape){1, 0, 0, 15};
    }
}

int64_t weights_fit_k(const weights_variant *variant, int64_t k) {
    const int64_t multiple = block_of(variant->format).weights;
    return ROUND_UP(k, multiple);
}

/* Of exactly its size and at an odd address, so that a sanitizer sees any careless read. */
static uint8_t *draw_tensor(lathe_weights_tensor *tensor, int64_t size, uint64_t *seed) {
    uint8_t *memory = malloc((size_t)size + 1);
    assert_non_null(memory);
    for (int64_t i = 0; i < size; i += 8) {
        const uint64_t bits = random_next(seed);
        memcpy(memory + 1 + i, &bits, (size_t)MIN(8, size - i));
    }
    *tensor = (lathe_weights_tensor){.data = memory + 1, .size = (size_t)size};
    return memory + 1;
}

/* Of either sign, and from an eighth of `most` up to it. */
static void draw_float(uint8_t *to, lathe_dtype dtype, double most, uint64_t *seed) {
    const float unit = random_signed_unit(seed);
    const float value = (float)(most * copysign(0.125 + 0.875 * fabsf(unit), unit));
    assert_ok(lathe_dtype_convert(to, dtype, &value, LATHE_F32, 1));
}

static void draw_floats(lathe_weights_tensor *tensor, int64_t count, lathe_dtype dtype, double most,
                        uint64_t *seed) {
    const int64_t size = (int64_t)lathe_dtype_size(dtype);
    uint8_t *bytes = draw_tensor(tensor, count * size, seed);
    for (int64_t i = 0; i < count; i++)
        draw_float(bytes + i * size, dtype, most, seed);
}

static uint8_t draw_e8m0(uint64_t *seed) {
    return (uint8_t)(122 + random_below(seed, 4));
}

/* Without the two codes for NaN. */
static void draw_e4m3(lathe_weights_tensor *tensor, int64_t count, uint8_t mask, uint64_t *seed) {
    uint8_t *bytes = draw_tensor(tensor, count, seed);
    for (int64_t i = 0; i < count; i++)
        bytes[i] = (uint8_t)(bytes[i] - ((bytes[i] & 127) == 127)) & mask;
}

static void draw_gguf(lathe_weights_desc *desc, uint64_t *seed) {
    const block_shape block = block_of(desc->format);
    const int64_t count = desc->matrices * desc->n * desc->k / block.weights;
    uint8_t *bytes = draw_tensor(&desc->values, count * (int64_t)block.bytes, seed);
    for (int64_t i = 0; i < count; i++, bytes += block.bytes) {
        if (desc->format == LATHE_WEIGHTS_GGUF_MXFP4)
            bytes[0] = draw_e8m0(seed);
        else
            draw_float(bytes + block.scale_at, LATHE_F16, 1 / block.largest, seed);
        if (desc->format == LATHE_WEIGHTS_Q4_K || desc->format == LATHE_WEIGHTS_Q5_K)
            draw_float(bytes + 2, LATHE_F16, 0.5 / 63, seed);
    }
}

static void draw_fp4(lathe_weights_desc *desc, uint64_t *seed) {
    const block_shape block = block_of(desc->format);
    const int64_t count = desc->matrices * desc->n * desc->k, groups = count / block.weights;
    draw_tensor(&desc->values, count / 2, seed);
    if (desc->format == LATHE_WEIGHTS_NVFP4) {
        draw_e4m3(&desc->scales, groups, 127, seed);
        const bool divides = desc->flags & LATHE_WEIGHTS_GLOBAL_DIVIDES;
        draw_floats(&desc->global_scale, divides ? 1 : desc->matrices, LATHE_F32,
                    divides ? 4 * block.largest : 2 / block.largest, seed);
        return;
    }
    uint8_t *scales = draw_tensor(&desc->scales, groups, seed);
    for (int64_t i = 0; i < groups; i++)
        scales[i] = draw_e8m0(seed);
}

static void draw_group_index(const weights_variant *variant, lathe_weights_desc *desc) {
    uint64_t seed = variant->group_index;
    const int64_t k = desc->k, group = desc->group ? desc->group : k;
    uint8_t *bytes = draw_tensor(&desc->group_index, desc->matrices * k * 4, &seed);
    for (int64_t i = 0; i < desc->matrices * k; i++) {
        const int64_t column = i % k;
        const int64_t other = variant->group_index == PLAIN_INDEX
                                  ? i
                                  : i - (int64_t)random_below(&seed, (uint64_t)column + 1);
        memmove(bytes + 4 * i, bytes + 4 * other, 4);
        memcpy(bytes + 4 * other, &(int32_t){(int32_t)(column / group)}, 4);
    }
}

/* The formats whose scales have a dtype. */
static void draw_scaled(const weights_variant *variant, lathe_weights_desc *desc, uint64_t *seed) {
    const int64_t n = desc->n, k = desc->k, count = desc->matrices;
    const int64_t groups = desc->group ? CEIL_DIV(k, desc->group) : 1;
    const int64_t scale_rows = desc->group_rows ? CEIL_DIV(n, desc->group_rows) : n;
    draw_floats(&desc->scales, count * scale_rows * groups, desc->dtype,
                1 / block_of(desc->format).largest, seed);
    if (desc->format == LATHE_WEIGHTS_FP8)
        draw_e4m3(&desc->values, count * n * k, 255, seed);
    else if (desc->format == LATHE_WEIGHTS_INT8)
        draw_tensor(&desc->values, count * n * k, seed);
    else if (desc->format == LATHE_WEIGHTS_INT8_PACKED)
        draw_tensor(&desc->values, count * n * ROUND_UP(k, 4), seed);
    else if (desc->format == LATHE_WEIGHTS_AWQ)
        draw_tensor(&desc->values, count * k * CEIL_DIV(n, 8) * 4, seed);
    else
        draw_tensor(&desc->values, count * n * CEIL_DIV(k, 8) * 4, seed);
    if (variant->zeros) {
        uint8_t *zeros = draw_tensor(&desc->zeros, count * groups * CEIL_DIV(n, 8) * 4, seed);
        if (variant->zeros == ALL_EIGHTS)
            memset(zeros, desc->format == LATHE_WEIGHTS_GPTQ ? 0x77 : 0x88, desc->zeros.size);
        else /* so that even a single row's is not 8 */
            zeros[0] &= 0xf3;
    }
    if (variant->group_index)
        draw_group_index(variant, desc);
}

weights_sample weights_sample_draw(const weights_variant *variant, int64_t n, int64_t k,
                                   int64_t matrices, uint64_t *seed) {
    weights_sample sample = {
        .desc = *LATHE_WEIGHTS_DESC(.format = variant->format, .dtype = variant->dtype, .n = n,
                                    .k = k, .matrices = matrices, .group = variant->group,
                                    .group_rows = variant->group_rows, .flags = variant->flags),
        .values = malloc((size_t)(matrices * n * k) * sizeof(double))};
    assert_non_null(sample.values);
    if (variant->format == LATHE_WEIGHTS_DENSE)
        draw_floats(&sample.desc.values, matrices * n * k, variant->dtype, 1, seed);
    else if (variant->dtype)
        draw_scaled(variant, &sample.desc, seed);
    else if (block_of(variant->format).bytes)
        draw_gguf(&sample.desc, seed);
    else
        draw_fp4(&sample.desc, seed);
    weights_dequantise(&sample.desc, sample.values);
    return sample;
}

void weights_sample_free(weights_sample *sample) {
    const lathe_weights_desc *desc = &sample->desc;
    const void *const tensors[] = {desc->values.data, desc->scales.data, desc->zeros.data,
                                   desc->group_index.data, desc->global_scale.data};
    for (size_t i = 0; i < COUNT_OF(tensors); i++)
        if (tensors[i])
            free((char *)tensors[i] - 1);
    free(sample->values);
    *sample = (weights_sample){0};
}
