#include "samples.h"

#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define ENTRY(name, type, shape, begin, end)                                                       \
    "\"" name "\":{\"dtype\":\"" type "\",\"shape\":" shape ",\"data_offsets\":[" #begin "," #end  \
    "]}"

#define FORTY_ONES                                                                                 \
    "1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,"

static const char *put_model(void) {
    /* clang-format off */
    return put_safetensors("{\"__metadata__\":{\"format\":\"pt\"},"
                           ENTRY("model.layers.0.q_proj.weight", "BF16", "[1,2]", 2, 6) ","
                           ENTRY("model.layers.0.k_proj.weight", "F8_E4M3", "[2]", 0, 2) ","
                           ENTRY("dense/kernel:0", "I8", "[]", 6, 7) ","
                           ENTRY("empty", "F32", "[0,4]", 7, 7) "}  ",
                           "\0\0\x80\x3f\x00\xc0\xfd", 7);
    /* clang-format on */
}

static void lists_and_reads_tensors(void **state) {
    (void)state;
    lathe_checkpoint *file = open_checkpoint(put_model());
    assert_int_equal(lathe_checkpoint_tensor_count(file), 4);
    float values[2];
    assert_ok(lathe_checkpoint_read_tensor(file, 0, 0, 2, LATHE_F32, values));
    assert_true(values[0] == 1 && values[1] == -2);
    assert_int_equal(tensor_named(file, "empty").count, 0);
    assert_int_equal(tensor_named(file, "dense/kernel:0").rank, 0);
    assert_string_equal(text_of(file, "format"), "pt");
    lathe_checkpoint_release(file);
}

/* The safetensors package, release 0.8.0, reads each of these. */
static void reads_what_the_formats_own_library_reads(void **state) {
    (void)state;
#define W ENTRY("w", "U8", "[4]", 0, 4)
#define W_WITH(more) "{'w':{'dtype':'U8','shape':[4],'data_offsets':[0,4]," more "}}"
    /* clang-format off */
    const char *const headers[] = {
        " \n{" W "}\t\r\n ",
        "{'__metadata__':null," W "}",
        "{" W ",'__metadata__':{}}",
        "{'__metadata__':{'a':'\\u0000','\\u0000':'','\\\\u0000':'\\ud83d\\ude00'}," W "}",
        "{'__metadata__':{'a':'1','a':'2'}," W "}",
        "{" ENTRY("w", "F32", "[]", 0, 4) "," W "}",
        "{'w':['U8',[4],[0,4]]}",
        "{'w':{'data_offsets':[0,4],'shape':[4],'dtype':{'U8':null}}}",
        W_WITH("'x':[18446744073709551616,-9223372036854775809,1e-9999999999999999999999]"),
        W_WITH("'x':{'\\u0000':true}"),
        "{" ENTRY("z", "F4", "[0,18446744073709551615]", 0, 0) "," W "}",
        "{" W "," ENTRY("z", "I64", "[0,4294967296,4294967296]", 4, 4) "}",
        "{" W "," ENTRY("", "U8", "[0]", 0, 0) "," ENTRY("\\u0000", "U8", "[0]", 0, 0) "}",
        format_text("{" ENTRY("w", "U8", "[%s%s4]", 0, 4) "}", FORTY_ONES, FORTY_ONES),
    };
    /* clang-format on */
    for (size_t i = 0; i < sizeof headers / sizeof *headers; i++) {
        lathe_checkpoint *file =
            open_checkpoint(put_safetensors(json_quotes(headers[i]), "abcd", 4));
        const lathe_tensor_info found = tensor_named(file, "w");
        assert_string_equal(found.type, "u8");
        assert_int_equal(found.count, 4);
        assert_memory_equal(found.data, "abcd", 4);
        lathe_checkpoint_release(file);
    }
    lathe_checkpoint *file =
        open_checkpoint(put_safetensors("{" ENTRY("a\\u0000b", "U8", "[]", 0, 1) "}", "x", 1));
    assert_int_equal(tensor_named(file, "a\u2400b").size, 1);
    lathe_checkpoint_release(file);
}

static void knows_every_narrow_type(void **state) {
    (void)state;
    static const struct {
        const char *type, *bytes;
        size_t size;
        float values[4]; /* none if it is only read as it is */
    } cases[] = {
        {"F8_E4M3", "\x01\x7e\xb8\xff", 4, {0x1p-9F, 448, -1, NAN}},
        {"F8_E5M2", "\x01\x7b\xfc\x7d", 4, {0x1p-16F, 57344, -INFINITY, NAN}},
        {"F8_E4M3FNUZ", "\x01\x7f\xc0\x80", 4, {0x1p-10F, 240, -1, NAN}},
        {"F8_E5M2FNUZ", "\x01\x7f\xc0\x80", 4, {0x1p-17F, 57344, -1, NAN}},
        {"F8_E8M0", "\x00\x7f\xfe\xff", 4, {0x1p-127F, 1, 0x1p127F, NAN}},
        {"F4", "\x71\x4b", 2, {0.5F, 6, -1.5F, 2}},
        {"F6_E2M3", "abc", 3, {0}},
        {"F6_E3M2", "abc", 3, {0}},
        {"C64", "0123456789abcdef0123456789abcdef", 32, {0}},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const char *header =
            format_text("{\"w\":[\"%s\",[4],[0,%zu]]}", cases[i].type, cases[i].size);
        const tensor *stored = tensor_open(put_safetensors(header, cases[i].bytes, cases[i].size));
        assert_non_null(stored);
        float values[8];
        assert_int_equal(tensor_read(stored, TENSOR_F32, values), cases[i].values[0] != 0);
        for (size_t at = 0; at < 4 && cases[i].values[0] != 0; at++)
            assert_true(isnan(cases[i].values[at]) ? isnan(values[at])
                                                   : values[at] == cases[i].values[at]);

        assert_true(tensor_read(stored, stored->type, values));
        const char *copy = format_text("%s/copy.safetensors", temp_folder());
        assert_true(tensor_write(copy, "w", stored->type, &stored->shape, values));
        size_t size;
        const char *written = get_file(copy, &size);
        assert_contains(written + 8, format_text("\"%s\"", cases[i].type));
        assert_memory_equal(written + size - cases[i].size, cases[i].bytes, cases[i].size);
        tensor_close(stored);
    }
}

static void takes_colons_in_paths_and_names(void **state) {
    (void)state;
    const char *path = format_text("%s/run-12:30.st", temp_folder());
    assert_int_equal(rename(put_model(), path), 0);
    const tensor *found = tensor_open(format_text("%s:dense/kernel:0", path));
    assert_non_null(found);
    int8_t value;
    assert_true(tensor_read(found, TENSOR_I8, &value));
    assert_true(value == -3);
    tensor_close(found);
    assert_refused(tensor_open("absent.safetensors:w"), "cannot open absent.safetensors: No such");
}

static void suggests_near_names(void **state) {
    (void)state;
    const char *path = put_model();
    assert_refused(tensor_open(format_text("%s:K_proj", path)),
                   "are:\n  model.layers.0.k_proj.weight\n");
    assert_refused(tensor_open(format_text("%s:model.layer.0.q_proj.wieght", path)),
                   "are:\n  model.layers.0.q_proj.weight\n");
    assert_refused(tensor_open(path), "holds 4 tensors: choose one");
    path = put_safetensors("{" ENTRY("\\u001b[2J", "U8", "[1]", 0, 1) "}", "x", 1);
    assert_refused(tensor_open(format_text("%s:w", path)), "\n  ?[2J");
}

static void reads_one_tensor_of_a_huge_file(void **state) {
    (void)state;
    const char header[] = "{" ENTRY("big", "U8", "[68719476736]", 0, 68719476736) "," ENTRY(
        "small", "F32", "[1]", 68719476736, 68719476740) "}";
    const char *path = put_safetensors(header, "", 0);
    const int descriptor = open(path, O_WRONLY);
    float value = 7;
    const ssize_t written = pwrite(descriptor, &value, 4, 8 + (off_t)strlen(header) + 68719476736);
    close(descriptor);
    if (written != 4)
        skip_because("the temporary folder cannot hold a sparse file of 64 GiB");
    const tensor *small = tensor_open(format_text("%s:small", path));
    assert_non_null(small);
    value = 0;
    assert_true(tensor_read(small, TENSOR_F32, &value));
    assert_true(value == 7);
    assert_int_equal(truncate(path, 100), 0);
    assert_refused(tensor_read(small, TENSOR_F32, &value), "ends too early");
    tensor_close(small);
}

static void names_the_damage(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"{" ENTRY("w", "F32", "[2]", 0, 8) "}", "need 8 bytes, and 4 are there. Was a download"},
        {"{" ENTRY("w", "U8", "[2]", 0, 2) "}", "need 2 bytes, and 4 are there"},
        {"{" ENTRY("w", "F32", "[2]", 0, 4) "}", "\"w\" has data_offsets that do not fit"},
        {"{" ENTRY("w", "F32", "[1]", -4, 0) "}", "do not fit"},
        {"{" ENTRY("w", "F32", "[-1]", 0, 4) "}", "impossible shape"},
        {"{" ENTRY("w", "F32", "[1.5]", 0, 4) "}", "impossible shape"},
        {"{" ENTRY("w", "F32", "[4611686018427387905]", 0, 4) "}", "impossible shape"},
        {"{" ENTRY("w", "F32", "[1]", 0, 4) "," ENTRY("v", "F32", "[1]", 0, 4) "}", "overlap"},
        {"{" ENTRY("w", "F16", "[1]", 0, 2) "," ENTRY("w", "F16", "[1]", 2, 4) "}", "duplicate"},
        {"{" ENTRY("w", "F4", "[9]", 0, 4) "}", "do not fit"},
        {"{\"w\":3}", "lacks a valid dtype"},
        {"{\"w\":", "not valid JSON"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const char *path = put_safetensors(cases[i][0], "abcd", 4);
        assert_refused(tensor_open(path), cases[i][1]);
        assert_contains(lathe_last_error(), format_text("%s is damaged", path));
    }
}

static void explains_what_is_no_tensor_file(void **state) {
    (void)state;
    const char *folder = temp_folder(), *pipe = format_text("%s/pipe", folder);
    assert_refused(tensor_open(put_text(folder, "a", "")), "it is empty");
    assert_refused(tensor_open(put_text(folder, "a", "1,2,3\n4,5,6\n")),
                   "does not start as one does");
    assert_refused(tensor_open(put_text(folder, "a", "PK\3\4....")), "zip archive");
    assert_refused(tensor_open(put_text(folder, "a", "version https://git-lfs.x")), "git lfs pull");
    assert_refused(tensor_open(folder), "it is a folder");
    assert_int_equal(mkfifo(pipe, 0600), 0);
    assert_refused(tensor_open(pipe), "it is a pipe");
}

static void writes_the_format_exactly(void **state) {
    (void)state;
    const char *path = format_text("%s/y.safetensors", temp_folder());
    assert_true(tensor_write(format_text("%s:\"q\"", path), "c", TENSOR_BF16,
                             &(tensor_shape){2, {1, 2}}, "abcd"));
    const char wanted[] =
        "\x40\0\0\0\0\0\0\0{" ENTRY("\\\"q\\\"", "BF16", "[1,2]", 0, 4) "}   abcd";
    size_t size;
    assert_memory_equal(get_file(path, &size), wanted, sizeof wanted - 1);
    assert_int_equal(size, sizeof wanted - 1);
}

static void never_replaces_a_checkpoint(void **state) {
    (void)state;
    const char *path = put_model();
    assert_refused(
        tensor_write(format_text("%s:empty", path), "c", TENSOR_U8, &(tensor_shape){0}, "x"),
        "would lose its tensor");
    lathe_checkpoint *file = open_checkpoint(path);
    assert_int_equal(lathe_checkpoint_tensor_count(file), 4);
    lathe_checkpoint_release(file);
    assert_refused(tensor_check_destination("y.bin", "c"), "end it in .npy or .safetensors");
    assert_refused(tensor_check_destination("y.safetensors:\xff", "c"), "must be UTF-8");
}

static void keeps_the_metadata_of_a_file_that_it_replaces(void **state) {
    (void)state;
    const char *path = format_text("%s/w.safetensors", temp_folder());
    const char *metadata = json_quotes("'__metadata__':{'format': 'pt}', '\\u0000':'\\u0000'}");
    const char *header = format_text("{" ENTRY("w", "U8", "[1]", 0, 1) ",%s}", metadata);
    assert_int_equal(rename(put_safetensors(header, "a", 1), path), 0);
    assert_true(tensor_write(path, "w", TENSOR_U8, &(tensor_shape){1, {1}}, "b"));
    size_t size;
    const char *bytes = get_file(path, &size);
    assert_contains(bytes + 8, metadata);
    assert_int_equal(bytes[size - 1], 'b');
}

static void random_tensors_survive_both_formats(void **state) {
    (void)state;
    uint64_t seed = 1;
    const char *folder = temp_folder();
    for (int round = 0; round < 100; round++) {
        const tensor_type type = (tensor_type)(1 + random_below(&seed, TENSOR_BOOL));
        tensor_shape shape = {.rank = (int)random_below(&seed, 4)};
        for (int axis = 0; axis < shape.rank; axis++)
            shape.dims[axis] = (int64_t)random_below(&seed, 32);
        static uint64_t data[32 * 32 * 32], back[32 * 32 * 32];
        for (size_t i = 0; i < sizeof data / sizeof *data; i++)
            data[i] = random_next(&seed);
        const char *path = format_text("%s/t.%s", folder,
                                       round % 2 || type == TENSOR_BF16 ? "safetensors" : "NPY");
        assert_true(tensor_write(path, "t", type, &shape, data));
        const tensor *read = tensor_open(path);
        assert_non_null(read);
        assert_int_equal(read->type, type);
        assert_int_equal(read->shape.rank, shape.rank);
        assert_memory_equal(read->shape.dims, shape.dims, sizeof shape.dims);
        assert_true(tensor_read(read, type, back));
        assert_memory_equal(back, data, read->count * tensor_type_size(type));
        tensor_close(read);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lists_and_reads_tensors),
        cmocka_unit_test(reads_what_the_formats_own_library_reads),
        cmocka_unit_test(knows_every_narrow_type),
        cmocka_unit_test(takes_colons_in_paths_and_names),
        cmocka_unit_test(suggests_near_names),
        cmocka_unit_test(reads_one_tensor_of_a_huge_file),
        cmocka_unit_test(names_the_damage),
        cmocka_unit_test(explains_what_is_no_tensor_file),
        cmocka_unit_test(writes_the_format_exactly),
        cmocka_unit_test(never_replaces_a_checkpoint),
        cmocka_unit_test(keeps_the_metadata_of_a_file_that_it_replaces),
        cmocka_unit_test(random_tensors_survive_both_formats),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
