/* Every variant of every format, packed in both orders and expanded again. */
#include "base/util.h"
#include "weights/expanded.h"
#include "weights/packer.h"
#include "weights/weights.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_PARTS = 3, MAX_STACKS = 2, TENSORS = 5 };

/* Moves some tensors into buffers, at odd offsets. */
static void move_tensors(const fixture *f, lathe_weights_desc *desc, lathe_buffer *made[TENSORS],
                         uint64_t *seed) {
    lathe_weights_tensor *const tensors[TENSORS] = {&desc->values, &desc->scales, &desc->zeros,
                                                    &desc->group_index, &desc->global_scale};
    for (size_t i = 0; i < TENSORS; i++) {
        lathe_weights_tensor *tensor = tensors[i];
        if (!tensor->size || random_below(seed, 2))
            continue;
        lathe_buffer *whole;
        assert_ok(
            lathe_buffer_create(f->stream, LATHE_BUFFER_DESC(.size = tensor->size + 7), &whole));
        assert_ok(lathe_buffer_write(f->stream, whole, 7, tensor->data, tensor->size));
        assert_ok(lathe_buffer_view(whole, 2, tensor->size + 5, &made[i]));
        lathe_buffer_release(whole);
        *tensor = (lathe_weights_tensor){.size = tensor->size, .buffer = made[i], .offset = 5};
    }
}

typedef struct drawn_stacks {
    size_t parts, stacks;
    int64_t k, matrices;
    weights_sample samples[MAX_STACKS * MAX_PARTS];
} drawn_stacks;

/* With `whole_strips`, the parts have multiples of 32 rows. */
static void draw_stacks(const weights_variant *variant, bool whole_strips, uint64_t *seed,
                        drawn_stacks *drawn) {
    drawn->k = weights_fit_k(variant, 1 + (int64_t)random_below(seed, 700));
    drawn->matrices = 1 + (int64_t)random_below(seed, 2);
    for (size_t i = 0; i < drawn->parts; i++) {
        weights_variant own = *variant;
        int64_t n = 1 + (int64_t)random_below(seed, random_below(seed, 4) ? 40 : 300);
        n = whole_strips ? ROUND_UP(n, 32) : n;
        if (n % 2 == 0 && random_below(seed, 2))
            own.flags |= LATHE_WEIGHTS_INTERLEAVED;
        if (own.zeros && i == 1)
            own.zeros = NO_ZEROS;
        for (size_t stack = 0; stack < drawn->stacks; stack++)
            drawn->samples[stack * drawn->parts + i] =
                weights_sample_draw(&own, n, drawn->k, drawn->matrices, seed);
    }
}

static void check_stacks(const fixture *f, const drawn_stacks *drawn, lathe_weights *weights,
                         const char *name) {
    const int ulps = drawn->samples->desc.flags & LATHE_WEIGHTS_GLOBAL_DIVIDES ? 3 : 0;
    assert_int_equal(weights->info.matrices, (int64_t)drawn->stacks * drawn->matrices);
    for (int32_t matrix = 0; matrix < weights->info.matrices; matrix++) {
        float *got = expanded(f, weights, matrix);
        const weights_sample *parts =
            drawn->samples + matrix / drawn->matrices * (int64_t)drawn->parts;
        int64_t start = 0;
        for (size_t i = 0; i < drawn->parts; i++) {
            const int64_t count = parts[i].desc.n * drawn->k;
            assert_rounded(got + start, parts[i].values + matrix % drawn->matrices * count, count,
                           ulps, name);
            start += count;
        }
        assert_int_equal(start, weights->info.n * weights->info.k);
        free(got);
    }
}

static void round_trip(const fixture *f, const weights_variant *variant, unsigned round) {
    uint64_t seed = round * 1000 + (uint64_t)(variant - weights_variants);
    drawn_stacks drawn = {.parts = 1 + round / 2 % MAX_PARTS, .stacks = round % 5 == 4 ? 2 : 1};
    draw_stacks(variant, round % 7 == 3 || round % 7 == 4, &seed, &drawn);
    const size_t count = drawn.parts * drawn.stacks;
    lathe_weights_desc descs[MAX_STACKS * MAX_PARTS];
    const lathe_weights_desc *parts[MAX_STACKS * MAX_PARTS];
    lathe_buffer *buffers[MAX_STACKS * MAX_PARTS][TENSORS] = {0};
    for (size_t i = 0; i < count; i++) {
        descs[i] = drawn.samples[i].desc;
        parts[i] = &descs[i];
        move_tensors(f, &descs[i], buffers[i], &seed);
    }
    char name[64];
    snprintf(name, sizeof name, "%s, round %u", variant->name, round);
    lathe_weights *weights;
    assert_ok(weights_pack(f->stream, parts, drawn.parts, drawn.stacks,
                           round % 2 ? ORDER_ROWS : ORDER_MMA, name, &weights));
    for (size_t i = 0; i < count * TENSORS; i++)
        lathe_buffer_release(buffers[i / TENSORS][i % TENSORS]);
    check_stacks(f, &drawn, weights, name);
    lathe_weights_release(weights);
    for (size_t i = 0; i < count; i++)
        weights_sample_free(&drawn.samples[i]);
}

static void packing_loses_nothing(void **state) {
    const fixture *f = *state;
    packer *kept;
    assert_ok(packer_acquire(f->device, &kept));
    for (size_t i = 0; i < weights_variant_count; i++)
        for (unsigned round = 0; round < 14; round++)
            round_trip(f, &weights_variants[i], round);
    packer_release(kept);
}

/* Scales of any bits: subnormal, infinite and NaN too. MXFP4's smallest would be subnormal as f32.
 */
static void every_scale_keeps_its_value(void **state) {
    const fixture *f = *state;
    static const char *const names[] = {"int8-g128", "int8-tensor", "gptq-g128", "nvfp4", "mxfp4"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        weights_variant variant = *weights_variant_named(names[i]);
        variant.group_rows = 0;
        variant.dtype = variant.dtype ? LATHE_F16 : LATHE_DTYPE_DEFAULT;
        uint64_t seed = i;
        weights_sample sample = weights_sample_draw(&variant, 1024, 256, 1, &seed);
        uint8_t *scales = (uint8_t *)sample.desc.scales.data;
        for (size_t j = 0; j < sample.desc.scales.size; j++)
            scales[j] = (uint8_t)MAX(random_next(&seed) & 255,
                                     variant.format == LATHE_WEIGHTS_MXFP4 ? 2 : 0);
        if (variant.dtype)
            memcpy(scales, (const uint16_t[]){0x7c00, 0xfc00, 0x0001, 0x8000}, 8);
        weights_dequantise(&sample.desc, sample.values);
        lathe_weights *weights = weights_from(f, &sample);
        float *got = expanded(f, weights, 0);
        assert_rounded(got, sample.values, 1024 * 256, 0, names[i]);
        free(got);
        lathe_weights_release(weights);
        weights_sample_free(&sample);
    }
}

/* Kernels multiply whole pieces and strips, so they read the padding. */
static void padding_is_weights_of_zero(void **state) {
    const fixture *f = *state;
    packer *kept;
    assert_ok(packer_acquire(f->device, &kept));
    for (size_t i = 0; i < 2 * weights_variant_count; i++) {
        const weights_variant *variant = &weights_variants[i / 2];
        if (variant->format == LATHE_WEIGHTS_DENSE || variant->group_index >= SCATTERED)
            continue;
        uint64_t seed = i;
        const int64_t n = 21, k = weights_fit_k(variant, 259);
        weights_sample sample = weights_sample_draw(variant, n, k, 1, &seed);
        lathe_weights *weights;
        assert_ok(weights_pack(f->stream, &(const lathe_weights_desc *){&sample.desc}, 1, 1,
                               i % 2 ? ORDER_ROWS : ORDER_MMA, variant->name, &weights));
        const int64_t rows = weights->info.n = ROUND_UP(n, STRIP_ROWS);
        const int64_t columns = weights->info.k = ROUND_UP(k, PIECE_DEPTH);
        float *got = expanded(f, weights, 0);
        for (int64_t j = 0; j < rows * columns; j++)
            if ((j / columns >= n || j % columns >= k) && got[j] != 0)
                fail_msg("%s: padding at %lld is %g", variant->name, (long long)j, got[j]);
        free(got);
        lathe_weights_release(weights);
        weights_sample_free(&sample);
    }
    packer_release(kept);
}

static void real_layers_take_little_more_than_their_files(void **state) {
    const fixture *f = *state;
    static const int64_t depths[] = {576, 1856, 2880, 4096};
    packer *kept;
    assert_ok(packer_acquire(f->device, &kept));
    for (size_t i = 0; i < weights_variant_count * COUNT_OF(depths); i++) {
        const weights_variant *variant = &weights_variants[i / COUNT_OF(depths)];
        /* The table has two variants that no checkpoint does. */
        if (variant->group == 16 || variant->group == 96)
            continue;
        uint64_t seed = i;
        const int64_t k = weights_fit_k(variant, depths[i % COUNT_OF(depths)]);
        weights_sample sample = weights_sample_draw(variant, 128, k, 1, &seed);
        lathe_weights *weights = weights_from(f, &sample);
        if ((double)weights->info.bytes > 1.1 * (double)weights->info.file_bytes)
            fail_msg("%s, K = %lld: %zu bytes from %zu", variant->name, (long long)k,
                     weights->info.bytes, weights->info.file_bytes);
        lathe_weights_release(weights);
        weights_sample_free(&sample);
    }
    packer_release(kept);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(packing_loses_nothing),
        cmocka_unit_test(every_scale_keeps_its_value),
        cmocka_unit_test(padding_is_weights_of_zero),
        cmocka_unit_test(real_layers_take_little_more_than_their_files),
    };
    return RUN_ON_EVERY_DEVICE(tests);
}
