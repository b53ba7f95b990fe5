#include "samples.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const float six[] = {1, 2, 3, 4, 5, 6};

static const char *header(const char *type, const char *order, const char *shape) {
    return format_text("{'descr': '%s', 'fortran_order': %s, 'shape': %s, }   \n", type, order,
                       shape);
}

static void expect_values(const char *path, tensor_type as, const char *shape, const void *wanted,
                          size_t size) {
    const tensor *array = tensor_open(path);
    if (!array) {
        fail_msg("%s", lathe_last_error());
        return;
    }
    char text[TENSOR_SHAPE_TEXT];
    assert_string_equal(tensor_shape_text(&array->shape, text), shape);
    assert_int_equal(array->count * tensor_type_size(as), size);
    void *values = tensor_load(array, as);
    assert_non_null(values);
    assert_memory_equal(values, wanted, size);
    free(values);
    tensor_close(array);
}

static void reads_every_version_and_spelling(void **state) {
    (void)state;
    const char *const headers[] = {
        header("<f4", "False", "(2, 3)"),
        header("=f4", "False", "(2L, 3L)"),
        "{\"shape\":(2,3,),\"fortran_order\":False,\"descr\":\"f4\"}",
    };
    for (int version = 1; version <= 3; version++)
        for (size_t i = 0; i < 3; i++)
            expect_values(put_npy(version, headers[i], six, sizeof six), TENSOR_F32, "[2, 3]", six,
                          sizeof six);
    expect_values(put_npy(1, header("<f4", "False", "()"), six, 4), TENSOR_F32, "[]", six, 4);
    expect_values(put_npy(1, header("<f4", "True", "(0, 3)"), six, 0), TENSOR_F32, "[0, 3]", six,
                  0);
}

static void converts_every_type_in_both_byte_orders(void **state) {
    (void)state;
    static const struct {
        const char *code, *big_endian_bytes;
        float value;
    } cases[] = {
        {"f2", "\xc1\x00", -2.5F},
        {"f4", "\xc0\x20\0\0", -2.5F},
        {"f8", "\xc0\x04\0\0\0\0\0\0", -2.5F},
        {"i1", "\xfe", -2},
        {"u1", "\xfe", 254},
        {"i2", "\xfe\x00", -512},
        {"u2", "\xfe\x00", 65024},
        {"i4", "\xff\0\0\0", -0x1p24F},
        {"u4", "\x80\0\0\0", 0x1p31F},
        {"i8", "\x80\0\0\0\0\0\0\0", -0x1p63F},
        {"u8", "\x80\0\0\0\0\0\0\0", 0x1p63F},
        {"b1", "\x02", 1},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const size_t size = (size_t)(cases[i].code[1] - '0');
        for (int big = 0; big < 2; big++) {
            char bytes[8];
            for (size_t byte = 0; byte < size; byte++)
                bytes[byte] = cases[i].big_endian_bytes[big ? byte : size - 1 - byte];
            const char *type = format_text("%c%s", big ? '>' : '<', cases[i].code);
            expect_values(put_npy(1, header(type, "False", "(1,)"), bytes, size), TENSOR_F32, "[1]",
                          &cases[i].value, 4);
        }
    }
}

static void rounds_only_once(void **state) {
    (void)state;
    /* The first two are ties for bf16 once they have been rounded to f32. */
    const double values[] = {
        1 + 0x1p-8 + 0x1p-40, -(1 + 0x3p-8 - 0x1p-40), 1 + 0x1p-8, 1e300, -1e-300, -INFINITY};
    const uint16_t wanted[] = {0x3f81, 0xbf81, 0x3f80, 0x7f80, 0x8000, 0xff80};
    expect_values(put_npy(1, header("<f8", "False", "(6,)"), values, sizeof values), TENSOR_BF16,
                  "[6]", wanted, sizeof wanted);
}

static void reorders_fortran_arrays_across_chunks(void **state) {
    (void)state;
    enum { X = 37, Y = 41, Z = 53, COUNT = X * Y * Z };
    static int32_t stored[COUNT], raw[COUNT];
    static float converted[COUNT];
    for (int i = 0; i < COUNT; i++) {
        stored[i / (Y * Z) + X * (i / Z % Y + Y * (i % Z))] = raw[i] = i;
        converted[i] = (float)i;
    }
    const char *path = put_npy(1, header("<i4", "True", "(37, 41, 53)"), stored, sizeof stored);
    expect_values(path, TENSOR_I32, "[37, 41, 53]", raw, sizeof raw);
    expect_values(path, TENSOR_F32, "[37, 41, 53]", converted, sizeof converted);
}

static void names_the_damage(void **state) {
    (void)state;
    const char *const cases[][2] = {
        {header("<f4", "False", "(2, 4)"), "f32 [2, 4] needs 32 bytes, and only 24"},
        {header("<f4", "False", "(1000000000, 1000000000)"), "needs 4000000000000000000 bytes"},
        {header("<f4", "False", "(4294967296, 4294967296)"), "impossibly large"},
        {header("<f4", "False", "(0, 99999999999999999999)"), "impossibly large"},
        {header("<f4", "False", "(-2, 3)"), "not a tuple of sizes"},
        {header("<f4", "False", "(2 3)"), "not a tuple of sizes"},
        {header("<f4", "0", "(2, 3)"), "not True or False"},
        {"{'descr': '<f4', 'shape': (2, 3)}", "not a dictionary of"},
        {"{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3)}\r", "text mode"},
        {"{'descr': [('x', '<f4')], 'fortran_order': False, 'shape': (2,)}", "structured"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const char *path = put_npy(1, cases[i][0], six, sizeof six);
        assert_refused(tensor_open(path), cases[i][1]);
        assert_contains(lathe_last_error(), path);
    }
    assert_refused(tensor_open(put_npy(4, cases[0][0], six, 0)), "version 4.0");
}

static void refuses_types_by_name(void **state) {
    (void)state;
    const char *const cases[][2] = {{"<c8", "'<c8'"}, {"|O", "'|O'"}, {"<V2", "bfloat16"}};
    for (size_t i = 0; i < 3; i++) {
        const tensor *array = tensor_open(put_npy(1, header(cases[i][0], "False", "(1,)"), six, 8));
        assert_non_null(array);
        assert_refused(tensor_load(array, TENSOR_F32), cases[i][1]);
        tensor_close(array);
    }
}

static void writes_what_numpy_writes(void **state) {
    (void)state;
    const uint16_t bf16[] = {0x3f80, 0x4000, 0x4040, 0x4080, 0x40a0, 0x40c0};
    const char *path = format_text("%s/y.npy", temp_folder());
    assert_true(tensor_write(path, "", TENSOR_BF16, &(tensor_shape){1, {6}}, bf16));
    size_t size;
    const char *bytes = get_file(path, &size);
    assert_int_equal(size, 128 + sizeof six);
    assert_memory_equal(bytes, "\x93NUMPY\1\0\x76\0", 10);
    assert_memory_equal(
        bytes + 10,
        format_text("%-117s\n", "{'descr': '<f4', 'fortran_order': False, 'shape': (6,), }"), 118);
    assert_memory_equal(bytes + 128, six, sizeof six);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_every_version_and_spelling),
        cmocka_unit_test(converts_every_type_in_both_byte_orders),
        cmocka_unit_test(rounds_only_once),
        cmocka_unit_test(reorders_fortran_arrays_across_chunks),
        cmocka_unit_test(names_the_damage),
        cmocka_unit_test(refuses_types_by_name),
        cmocka_unit_test(writes_what_numpy_writes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
