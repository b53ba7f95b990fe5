/* Quantising dense weights with LATHE_WEIGHTS_ROUND. */
#include "base/util.h"
#include "fp8.h"
#include "weights/expanded.h"

#include <math.h>
#include <stdlib.h>

enum { N = 19, K = 141, COUNT = N * K };

static float through(lathe_dtype dtype, float value) {
    float narrow;
    assert_ok(lathe_dtype_convert(&narrow, dtype, &value, LATHE_F32, 1));
    assert_ok(lathe_dtype_convert(&value, LATHE_F32, &narrow, dtype, 1));
    return value;
}

static float nearest(lathe_weights_format format, float scaled) {
    if (format == LATHE_WEIGHTS_FP8)
        return reference_e4m3(fminf(fmaxf(scaled, -448), 448));
    return format == LATHE_WEIGHTS_INT8 ? fminf(fmaxf(rintf(scaled), -127), 127)
                                        : fminf(fmaxf(rintf(scaled), -8), 7);
}

/* A device's division may differ in its last places, so near a tie either neighbour is right. */
static void check_group(lathe_weights_format format, lathe_dtype dtype, const float *dense,
                        const float *got, int64_t count) {
    const float limit = format == LATHE_WEIGHTS_FP8    ? 448
                        : format == LATHE_WEIGHTS_INT8 ? 127
                                                       : 7.5F;
    float largest = 0;
    for (int64_t i = 0; i < count; i++)
        largest = fmaxf(largest, fabsf(dense[i]));
    const float scale = through(dtype, largest / limit), slack = 1e-5F;
    for (int64_t i = 0; i < count; i++) {
        const float scaled = scale > 0 ? dense[i] / scale : 0;
        const float under = nearest(format, scaled * (1 - slack)) * scale;
        const float over = nearest(format, scaled * (1 + slack)) * scale;
        if (!(fminf(fabsf(got[i] - under), fabsf(got[i] - over)) <= slack * fabsf(under)))
            fail_msg("%s: %g became %g, not %g", lathe_weights_format_name(format), dense[i],
                     got[i], under);
    }
}

/* The values are in a buffer, at an odd address. */
static float *round_and_expand(const fixture *f, lathe_weights_desc desc, const float *dense) {
    char bytes[1 + sizeof(float[COUNT])] = "";
    assert_ok(lathe_dtype_convert(bytes + 1, desc.dtype, dense, LATHE_F32, COUNT));
    desc.values = (lathe_weights_tensor){.size = COUNT * lathe_dtype_size(desc.dtype), .offset = 1};
    assert_ok(lathe_buffer_create(f->stream, LATHE_BUFFER_DESC(.size = sizeof bytes, .data = bytes),
                                  &desc.values.buffer));
    lathe_weights *weights;
    assert_ok(lathe_weights_create(f->stream, &desc, &weights));
    float *got = expanded(f, weights, 0);
    lathe_weights_release(weights);
    lathe_buffer_release(desc.values.buffer);
    return got;
}

#define ROUNDED(...) LATHE_WEIGHTS_DESC(.n = N, .k = K, .flags = LATHE_WEIGHTS_ROUND, __VA_ARGS__)

static void each_weight_takes_the_nearest_code(void **state) {
    uint64_t seed = 5;
    for (lathe_weights_format format = LATHE_WEIGHTS_FP8; format <= LATHE_WEIGHTS_INT4; format++)
        for (lathe_dtype dtype = LATHE_F32; dtype <= LATHE_BF16; dtype++) {
            const int64_t groups[] = {K, 32, 128}, group = groups[((int)format + (int)dtype) % 3];
            float dense[COUNT] = {0}; /* the first row stays so */
            for (size_t i = K; i < COUNT; i++)
                dense[i] = through(
                    dtype, ldexpf(random_signed_unit(&seed), 2 - (int)random_below(&seed, 16)));
            float *got = round_and_expand(
                *state, *ROUNDED(.format = format, .dtype = dtype, .group = group), dense);
            for (int64_t row = 0; row < COUNT; row += K)
                for (int64_t k = 0; k < K; k += group)
                    check_group(format, dtype, dense + row + k, got + row + k, MIN(group, K - k));
            free(got);
        }
}

static void a_weight_that_is_not_finite_spoils_only_its_group(void **state) {
    const float dense[COUNT] = {[1] = INFINITY, [33] = NAN, [34] = 1, [64] = 1};
    float *got = round_and_expand(
        *state, *ROUNDED(.format = LATHE_WEIGHTS_INT4, .dtype = LATHE_F32, .group = 32), dense);
    for (size_t i = 0; i < COUNT; i++)
        assert_int_equal(!!isnan(got[i]), i < 64);
    free(got);
}

static void what_cannot_be_rounded_is_refused(void **state) {
    (void)state;
    static const float dense[COUNT];
    lathe_weights_desc desc = *ROUNDED(.format = LATHE_WEIGHTS_FP8, .dtype = LATHE_F32,
                                       .values = {.data = dense, .size = sizeof dense});
    assert_ok(lathe_weights_check(&desc));
    desc.scales = desc.values;
    assert_fails(lathe_weights_check(&desc), LATHE_ERROR_INVALID, "scales was given");
    desc.values.size = COUNT;
    assert_fails(lathe_weights_check(&desc), LATHE_ERROR_INVALID, "a matrix to round");
    desc.group_rows = 2;
    assert_fails(lathe_weights_check(&desc), LATHE_ERROR_UNSUPPORTED, "group_rows is 2");
    desc.format = LATHE_WEIGHTS_AWQ;
    assert_fails(lathe_weights_check(&desc), LATHE_ERROR_UNSUPPORTED, "not to awq");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_weight_takes_the_nearest_code),
        cmocka_unit_test(a_weight_that_is_not_finite_spoils_only_its_group),
        cmocka_unit_test(what_cannot_be_rounded_is_refused),
    };
    return RUN_ON_EVERY_DEVICE(tests);
}
