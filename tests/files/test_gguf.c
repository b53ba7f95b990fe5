#include "samples.h"

#include <string.h>
#include <unistd.h>

static const char *put_gguf(const char *keys, const char *tensors) {
    return put_bytes(temp_folder(), "model.gguf", make_gguf(keys, tensors));
}

static void every_block_type_is_a_layer(void **state) {
    (void)state;
    static const struct {
        const char *type;
        lathe_weights_format format;
        double bits;
    } cases[] = {
        {"Q8_0", LATHE_WEIGHTS_Q8_0, 8.5},         {"Q4_0", LATHE_WEIGHTS_Q4_0, 4.5},
        {"Q5_0", LATHE_WEIGHTS_Q5_0, 5.5},         {"Q4_K", LATHE_WEIGHTS_Q4_K, 4.5},
        {"Q5_K", LATHE_WEIGHTS_Q5_K, 5.5},         {"Q6_K", LATHE_WEIGHTS_Q6_K, 6.5625},
        {"MXFP4", LATHE_WEIGHTS_GGUF_MXFP4, 4.25}, {"BF16", LATHE_WEIGHTS_DENSE, 16},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        lathe_checkpoint *model = open_checkpoint(
            put_gguf("general.alignment u32 256",
                     format_text("norm.weight F32 3; up_exps.weight %s 2x3x256", cases[i].type)));
        assert_int_equal(lathe_checkpoint_layer_count(model), 1);
        const lathe_layer_info layer = layer_at(model, layer_index(model, "up_exps"));
        assert_true(layer.experts == 2 && layer.n == 3 && layer.k == 256);
        assert_true(layer.bits_per_weight == cases[i].bits);
        lathe_weights_desc desc = {.struct_size = sizeof desc};
        assert_ok(lathe_checkpoint_describe_weights(model, 0, 1, &desc));
        assert_int_equal(desc.format, cases[i].format);
        assert_ok(lathe_weights_check(&desc));
        const unsigned char *bytes = tensor_named(model, "up_exps.weight").data;
        assert_ptr_equal(desc.values.data, bytes + layer.size / 2);
        assert_true(bytes[0] == 2 && bytes[layer.size - 1] == 2);
        lathe_checkpoint_release(model);
    }
}

static void other_types_spoil_only_their_layer(void **state) {
    (void)state;
    lathe_checkpoint *model = open_checkpoint(
        put_gguf("", "a.weight Q2_K 2x256; b.weight FUTURE 2x8; c.weight F32 1x2=3,4"));
    lathe_weights_desc desc = {.struct_size = sizeof desc};
    assert_fails(lathe_checkpoint_describe_weights(model, 0, LATHE_WHOLE_LAYER, &desc),
                 LATHE_ERROR_UNSUPPORTED, "\"a\" cannot be used: it is in GGUF's q2_k");
    assert_int_equal(layer_at(model, 0).k, 256);
    assert_contains(layer_at(model, 1).problem, "type 99");
    assert_null(tensor_named(model, "b.weight").data);
    float values[84];
    assert_fails(lathe_checkpoint_read_tensor(model, 0, 0, 1, LATHE_F32, values),
                 LATHE_ERROR_UNSUPPORTED, "'q2_k'");
    assert_fails(lathe_checkpoint_read_tensor(model, 0, 8, 256, 0, values), LATHE_ERROR_INVALID,
                 "blocks of 256");
    assert_ok(lathe_checkpoint_read_tensor(model, 0, 256, 256, 0, values));
    assert_ok(lathe_checkpoint_read_tensor(model, 2, 1, 1, LATHE_F32, values));
    assert_true(values[0] == 4);
    lathe_checkpoint_release(model);
}

static void keys_are_metadata(void **state) {
    (void)state;
    lathe_checkpoint *model = open_checkpoint(put_gguf(
        "general.name string Tiny; llama.block_count u32 4000000000; a i32 -3; a.b f32 0.25;"
        "on bool 1; nan f32 nan; tokenizer.tokens strings \"x\",\xc3\xa9,\xff",
        ""));
    assert_string_equal(text_of(model, "general.name"), "Tiny");
    assert_true(number_of(model, "llama.block_count") == 4e9);
    assert_true(number_of(model, "a") == -3 && number_of(model, "a.b") == 0.25 &&
                number_of(model, "on") == 1);
    assert_string_equal(text_of(model, "tokenizer.tokens"), "[\"\\\"x\\\"\", \"\xc3\xa9\", \"?\"]");
    assert_ptr_equal(text_of(model, "tokenizer.tokens"), text_of(model, "tokenizer.tokens"));
    assert_string_equal(text_of(model, "tokenizer.tokens.1"), "\xc3\xa9");
    assert_contains(text_of(model, NULL), "\"nan\": null");
    lathe_checkpoint_release(model);
}

static const char *put_part(const char *folder, int number, int stated, int total) {
    const char *keys =
        format_text("split.no u16 %d; split.count u16 3; split.tensors.count i32 %d%s", stated - 1,
                    total, number == 1 ? "; general.name string Tiny" : "");
    return put_bytes(
        folder, format_text("m-%05d-of-00003.gguf", number),
        make_gguf(keys, number == 1 ? "" : format_text("t%d F32 1x1=%d", number, number)));
}

static void any_part_of_a_split_file_brings_the_rest(void **state) {
    (void)state;
    const char *folder = temp_folder();
    const char *const paths[] = {put_part(folder, 1, 1, 2), put_part(folder, 2, 2, 2),
                                 put_part(folder, 3, 3, 2), folder};
    for (size_t i = 0; i < 4; i++) {
        lathe_checkpoint *model = open_checkpoint(paths[i]);
        assert_int_equal(lathe_checkpoint_tensor_count(model), 2);
        assert_memory_equal(tensor_named(model, "t3").data, &(float){3}, 4);
        assert_string_equal(text_of(model, "general.name"), "Tiny");
        lathe_checkpoint_release(model);
    }
    put_part(folder, 3, 2, 2);
    expect_no_checkpoint(paths[0], LATHE_ERROR_IO, "it is part 2 of 3");
    put_part(folder, 3, 3, 5);
    expect_no_checkpoint(paths[0], LATHE_ERROR_IO, "belongs to another model");
    assert_int_equal(unlink(paths[2]), 0);
    expect_no_checkpoint(paths[0], LATHE_ERROR_NOT_FOUND, "m-00003-of-00003.gguf");
    const char *renamed = format_text("%s/a.gguf", folder);
    assert_int_equal(link(paths[0], renamed), 0);
    expect_no_checkpoint(renamed, LATHE_ERROR_NOT_FOUND, "is one of 3 parts");
    expect_no_checkpoint(folder, LATHE_ERROR_INVALID, "holds 2 GGUF models");
}

static void names_the_damage(void **state) {
    (void)state;
    /* The records start at 24 and at 57: a name, then rank, dimension, type and offset. */
    static const struct {
        size_t at;
        unsigned char byte;
        lathe_status status;
        const char *text;
    } cases[] = {
        {4, 4, LATHE_ERROR_UNSUPPORTED, "version 4"},
        {14, 1, LATHE_ERROR_IO, "tensors, more than it has room for"},
        {23, 1, LATHE_ERROR_IO, "keys, more than it has room for"},
        {27, 1, LATHE_ERROR_IO, "bytes in a name"},
        {33, 9, LATHE_ERROR_IO, "\"a\" claims 9 dimensions"},
        {37, 33, LATHE_ERROR_IO, "rows of 33, and q8_0 has blocks of 32"},
        {44, 0x80, LATHE_ERROR_IO, "impossible shape"},
        {43, 1, LATHE_ERROR_IO, "cut short"},
        {49, 8, LATHE_ERROR_IO, "not aligned to 32"},
        {56, 0xff, LATHE_ERROR_IO, "cut short"},
        {65, 'a', LATHE_ERROR_IO, "two tensors named \"a\""},
        {82, 32, LATHE_ERROR_IO, "\"a\" and \"b\" overlap"},
    };
    static file_bytes file;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        file = *make_gguf("", "a Q8_0 32; b F32 1");
        file.data[cases[i].at] = cases[i].byte;
        expect_no_checkpoint(put_bytes(temp_folder(), "x", &file), cases[i].status, cases[i].text);
    }
    memcpy(file.data + 4, "\0\0\0\3", 4);
    expect_no_checkpoint(put_bytes(temp_folder(), "x", &file), LATHE_ERROR_UNSUPPORTED,
                         "big-endian");
    expect_no_checkpoint(put_gguf("general.alignment u32 24", ""), LATHE_ERROR_IO, "power of two");
    expect_no_checkpoint(put_gguf("general.alignment u32 0", ""), LATHE_ERROR_IO, "power of two");
}

static void a_file_cut_anywhere_is_damaged(void **state) {
    (void)state;
    const file_bytes *file = make_gguf("a strings x,y; b u32 1", "w Q4_0 2x32");
    const char *path = put_bytes(temp_folder(), "x.gguf", file);
    for (size_t size = file->size; size--;) {
        assert_int_equal(truncate(path, (off_t)size), 0);
        expect_no_checkpoint(path, LATHE_ERROR_IO, "is damaged");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_block_type_is_a_layer),
        cmocka_unit_test(other_types_spoil_only_their_layer),
        cmocka_unit_test(keys_are_metadata),
        cmocka_unit_test(any_part_of_a_split_file_brings_the_rest),
        cmocka_unit_test(names_the_damage),
        cmocka_unit_test(a_file_cut_anywhere_is_damaged),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
