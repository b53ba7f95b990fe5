#include "support/harness.h"
#undef fail /* cmocka's */
#include "support/cli.h"

#include <math.h>
#include <string.h>

static void numbers_must_be_whole_texts(void **state) {
    (void)state;
    int64_t integer;
    double number;
    const char *const neither[] = {"",   " 1",  "1 ",  "1,5",   "--1", "+-1",
                                   "0x", "nan", "inf", "1e999", "1k"};
    for (size_t i = 0; i < sizeof neither / sizeof *neither; i++) {
        assert_false(parse_integer(neither[i], INT64_MIN, INT64_MAX, &integer));
        assert_false(parse_number(neither[i], &number));
    }
    assert_false(parse_integer("9223372036854775808", INT64_MIN, INT64_MAX, &integer));
    assert_false(parse_integer("11", 0, 10, &integer));
    assert_true(parse_integer("-9223372036854775808", INT64_MIN, 0, &integer) &&
                integer == INT64_MIN);
    assert_true(parse_integer("010", 0, 99, &integer) && integer == 10);
    assert_true(parse_integer("0x1F", 0, 99, &integer) && integer == 31);
    assert_true(parse_number("-2.5e-1", &number) && number == -0.25);
    uint64_t natural;
    assert_false(parse_unsigned("-1", UINT64_MAX, &natural));
    assert_false(parse_unsigned("18446744073709551616", UINT64_MAX, &natural));
}

static void sizes_are_positive_and_counted(void **state) {
    (void)state;
    int64_t sizes[3];
    assert_int_equal(parse_sizes("16x4096X7", "xX", 4096, sizes, 3), 3);
    assert_memory_equal(sizes, ((int64_t[]){16, 4096, 7}), sizeof sizes);
    const char *const wrong[] = {"", "x1", "1x", "0x10", "1xx2", "1x-2", "1,2", "1x2x3x4", "4097"};
    for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++)
        assert_int_equal(parse_sizes(wrong[i], "x", 4096, sizes, 3), 0);
}

static void bytes_get_a_unit(void **state) {
    (void)state;
    char text[BYTES_TEXT];
    assert_string_equal(bytes_text(1023, text), "1023 B");
    assert_string_equal(bytes_text(1536, text), "1.5 KiB");
    assert_string_equal(bytes_text(UINT64_MAX, text), "16.0 EiB");
}

static void any_bytes_become_a_json_string(void **state) {
    (void)state;
    json_t *string = json_text("caf\xe9 \xc3\xa9 \xf0\x9f\x98\x80 \xc0\xaf \xe2\x82");
    assert_string_equal(json_string_value(string),
                        "caf\ufffd \u00e9 \U0001f600 \ufffd\ufffd \ufffd\ufffd");
    json_decref(string);
    uint64_t seed = 2;
    for (int round = 0; round < 50000; round++) {
        char text[6] = "";
        for (size_t i = 0; i < 5; i++)
            text[i] = (char)(0x70 + random_below(&seed, 0x90));
        json_t *made = json_text(text), *strict = json_string(text);
        assert_non_null(made);
        assert_true(!strict || json_equal(made, strict));
        json_decref(made);
        json_decref(strict);
    }
}

static void random_data_is_seeded_and_spread(void **state) {
    (void)state;
    enum { COUNT = 10001 };
    static float values[COUNT + 1], other[COUNT];
    static uint16_t narrow[COUNT], rounded[COUNT];
    static int64_t integers[COUNT];
    fill_random(values, TENSOR_F32, COUNT, 1);
    fill_random(other, TENSOR_F32, COUNT, 2);
    fill_random(integers, TENSOR_I64, COUNT, 1);
    assert_true(values[COUNT] == 0);
    double sum = 0, squares = 0, products = 0, integer_sum = 0;
    for (size_t i = 0; i < COUNT; i++) {
        assert_true(fabsf(values[i]) <= 1);
        assert_in_range(integers[i], 0, 99);
        sum += values[i];
        squares += values[i] * values[i];
        products += values[i] * other[i];
        integer_sum += (double)integers[i];
    }
    assert_true(fabs(sum / COUNT) < 0.02 && fabs(squares / COUNT - 1.0 / 3) < 0.02);
    assert_true(fabs(products / COUNT) < 0.02 && fabs(integer_sum / COUNT - 49.5) < 1);
    fill_random(narrow, TENSOR_BF16, COUNT, 1);
    assert_ok(lathe_dtype_convert(rounded, LATHE_BF16, values, LATHE_F32, COUNT));
    assert_memory_equal(narrow, rounded, sizeof narrow);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(numbers_must_be_whole_texts),
        cmocka_unit_test(sizes_are_positive_and_counted),
        cmocka_unit_test(bytes_get_a_unit),
        cmocka_unit_test(any_bytes_become_a_json_string),
        cmocka_unit_test(random_data_is_seeded_and_spread),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
