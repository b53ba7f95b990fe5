#include "support/harness.h"

#include <math.h>
#include <string.h>

static uint16_t narrow(float value, lathe_dtype type) {
    uint16_t bits;
    assert_ok(lathe_dtype_convert(&bits, type, &value, LATHE_F32, 1));
    return bits;
}

static float widen(unsigned bits, lathe_dtype type) {
    float value;
    assert_ok(lathe_dtype_convert(&value, LATHE_F32, &(uint16_t){(uint16_t)bits}, type, 1));
    return value;
}

/* For every finite value: its meaning by the format's definition, and the rounding on either side
 * of the midpoint to the next. */
static void check_every_value(lathe_dtype type, int fraction_bits, int bias) {
    const unsigned one = 1U << fraction_bits, infinity = 0x8000 - one;
    for (unsigned bits = 0; bits < infinity; bits++) {
        const int exponent = (int)(bits >> fraction_bits);
        const double step = ldexp(1, (exponent ? exponent : 1) - bias - fraction_bits);
        const double value = step * (bits % one + (exponent ? one : 0));
        assert_true(widen(bits, type) == value);
        assert_true(widen(bits | 0x8000, type) == -value);
        assert_int_equal(narrow((float)value, type), bits);
        assert_int_equal(narrow((float)-value, type), bits | 0x8000);

        const float midpoint = (float)(value + step / 2);
        assert_int_equal(narrow(nextafterf(midpoint, 0), type), bits);
        assert_int_equal(narrow(midpoint, type), bits + (bits & 1));
        assert_int_equal(narrow(nextafterf(midpoint, INFINITY), type), bits + 1);
    }
    assert_true(widen(infinity, type) == INFINITY);
    assert_int_equal(narrow(-INFINITY, type), infinity | 0x8000);
    assert_int_equal(narrow(0x1p-149F, type), 0);
    for (unsigned bits = infinity + 1; bits < 0x8000; bits++)
        assert_true(isnan(widen(bits, type)));
}

static void f16_is_exact_and_rounds_to_even(void **state) {
    (void)state;
    check_every_value(LATHE_F16, 10, 15);
    assert_int_equal(narrow(3e38F, LATHE_F16), 0x7c00);
}

static void bf16_is_exact_and_rounds_to_even(void **state) {
    (void)state;
    check_every_value(LATHE_BF16, 7, 127);
}

static void a_nan_stays_a_nan(void **state) {
    (void)state;
    const uint32_t nans[] = {0x7f800001, 0x7fffffff, 0xff800001, 0xffffffff};
    for (size_t i = 0; i < 4; i++) {
        float value;
        memcpy(&value, &nans[i], sizeof value);
        assert_true(isnan(widen(narrow(value, LATHE_F16), LATHE_F16)));
        assert_true(isnan(widen(narrow(value, LATHE_BF16), LATHE_BF16)));
    }
}

static void unaligned_arrays_convert_like_their_elements(void **state) {
    (void)state;
    enum { COUNT = 2500 };
    static uint8_t from[4 * COUNT + 1], to[4 * COUNT + 4];
    uint64_t seed = 1;
    for (size_t i = 0; i < sizeof from; i++)
        from[i] = (uint8_t)random_next(&seed);
    for (lathe_dtype in = LATHE_F32; in <= LATHE_BF16; in++) {
        for (lathe_dtype out = LATHE_F32; out <= LATHE_BF16; out++) {
            const size_t in_size = lathe_dtype_size(in), out_size = lathe_dtype_size(out);
            memset(to, 0xaa, sizeof to);
            assert_ok(lathe_dtype_convert(to + 3, out, from + 1, in, COUNT));
            assert_int_equal(to[2], 0xaa);
            assert_int_equal(to[3 + COUNT * out_size], 0xaa);
            for (size_t i = 0; i < COUNT; i++) {
                uint8_t one[4];
                assert_ok(lathe_dtype_convert(one, out, from + 1 + i * in_size, in, 1));
                assert_memory_equal(one, to + 3 + i * out_size, out_size);
            }
        }
    }
}

static void bad_conversions_are_refused(void **state) {
    (void)state;
    float x[4] = {0}, y[4];
    assert_fails(lathe_dtype_convert(y, LATHE_DTYPE_DEFAULT, x, LATHE_F32, 1), LATHE_ERROR_INVALID,
                 "type 0");
    assert_fails(lathe_dtype_convert(NULL, LATHE_F16, x, LATHE_F32, 1), LATHE_ERROR_INVALID,
                 "to is NULL");
    assert_fails(lathe_dtype_convert(x + 1, LATHE_F16, x, LATHE_F32, 2), LATHE_ERROR_INVALID,
                 "overlap");
    assert_fails(lathe_dtype_convert(y, LATHE_F16, x, LATHE_F32, SIZE_MAX), LATHE_ERROR_INVALID,
                 "cannot fit");
    assert_ok(lathe_dtype_convert(x + 2, LATHE_F16, x, LATHE_F32, 2));
    assert_ok(lathe_dtype_convert(NULL, LATHE_F16, NULL, LATHE_F32, 0));
    assert_int_equal(lathe_dtype_size(LATHE_DTYPE_DEFAULT), 0);
    assert_string_equal(lathe_dtype_name(LATHE_BF16), "bf16");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(f16_is_exact_and_rounds_to_even),
        cmocka_unit_test(bf16_is_exact_and_rounds_to_even),
        cmocka_unit_test(a_nan_stays_a_nan),
        cmocka_unit_test(unaligned_arrays_convert_like_their_elements),
        cmocka_unit_test(bad_conversions_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
