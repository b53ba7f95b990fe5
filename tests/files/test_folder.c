/* Hugging Face folders, and the conventions of the checkpoint's functions. */
#include "samples.h"

#include <float.h>
#include <string.h>
#include <unistd.h>

#define FIRST "model-00001-of-00002.safetensors"
#define SECOND "model-00002-of-00002.safetensors"

static void put_index(const char *folder, const char *weight_map) {
    put_text(folder, "model.safetensors.index.json",
             json_quotes(format_text("{'weight_map': {%s}}", weight_map)));
}

/* One layer lies across the two. */
static const char *put_shards(void) {
    const char *folder = temp_folder();
    put_bytes(folder, FIRST, make_safetensors("w.weight F8_E4M3 2x16; old F32 1=1"));
    put_bytes(folder, SECOND, make_safetensors("w.weight_scale F32 -; old F32 1=2"));
    return folder;
}

static void the_index_chooses_the_shards(void **state) {
    (void)state;
    const char *folder = put_shards();
    expect_no_checkpoint(folder, LATHE_ERROR_IO, "\"old\" is in both");
    put_text(folder, "consolidated.safetensors", "not in the index");
    put_index(folder,
              "'w.weight': '" FIRST "', 'w.weight_scale': '" SECOND "', 'old': '" SECOND "'");
    const char *const paths[] = {folder, format_text("%s/model.safetensors.index.json", folder)};
    for (size_t i = 0; i < 2; i++) {
        lathe_checkpoint *model = open_checkpoint(paths[i]);
        assert_int_equal(lathe_checkpoint_tensor_count(model), 3);
        assert_memory_equal(tensor_named(model, "old").data, &(float){2}, 4);
        assert_string_equal(layer_at(model, 0).format, "fp8");
        assert_null(layer_at(model, 0).problem);
        lathe_checkpoint_release(model);
    }
}

static void a_wrong_index_is_named(void **state) {
    (void)state;
    const char *folder = put_shards();
    put_index(folder, "'lost': '" FIRST "'");
    expect_no_checkpoint(folder, LATHE_ERROR_IO, "lists \"lost\" in " FIRST ", which does not");
    put_index(folder, "'old': 'gone.safetensors'");
    expect_no_checkpoint(folder, LATHE_ERROR_NOT_FOUND, "gone.safetensors: No such file");
    put_text(folder, "gone.safetensors", "version https://git-lfs.github.com/spec/v1");
    expect_no_checkpoint(folder, LATHE_ERROR_UNSUPPORTED, "git lfs pull");
    put_index(folder, "'old': '../" FIRST "'");
    expect_no_checkpoint(folder, LATHE_ERROR_IO, "a file inside the folder");
    put_text(folder, "model.safetensors.index.json", "{}");
    expect_no_checkpoint(folder, LATHE_ERROR_IO, "no \"weight_map\"");
}

static void without_an_index_every_file_counts(void **state) {
    (void)state;
    const char *folder = temp_folder();
    put_text(folder, "pytorch_model.bin", "");
    expect_no_checkpoint(folder, LATHE_ERROR_NOT_FOUND, "safetensors.torch.save_file");
    put_bytes(folder, SECOND, make_safetensors("b F32 1"));
    expect_no_checkpoint(folder, LATHE_ERROR_NOT_FOUND, "lacks the shard " FIRST);
    /* As in a hub's cache, and in a copy from macOS. */
    const char *blob = put_bytes(temp_folder(), "blob", make_safetensors("a F32 1"));
    assert_int_equal(symlink(blob, format_text("%s/" FIRST, folder)), 0);
    put_text(folder, "._" FIRST, "attributes");
    lathe_checkpoint *model = open_checkpoint(format_text("%s/", folder));
    assert_int_equal(lathe_checkpoint_tensor_count(model), 2);
    lathe_checkpoint_release(model);
}

static void the_config_is_metadata(void **state) {
    (void)state;
    const char *folder = put_model_folder(NULL, "w F32 1x1");
    put_text(
        folder, "config.json",
        json_quotes("\xef\xbb\xbf{'model_type': 'NaN', 'rope': {'factor': 8}, 'window': null,\r\n"
                    "'limits': [NaN, -Infinity, 1000000000000000000000000000000]}"));
    lathe_checkpoint *model = open_checkpoint(folder);
    assert_string_equal(text_of(model, "model_type"), "NaN");
    assert_string_equal(text_of(model, "rope"), "{\"factor\": 8}");
    assert_true(number_of(model, "rope.factor") == 8);
    assert_true(number_of(model, "limits.1") == -DBL_MAX && number_of(model, "limits.2") == 1e30);
    double number = 5;
    assert_fails(lathe_checkpoint_get_number(model, "window", &number), LATHE_ERROR_NOT_FOUND,
                 "no \"window\"");
    assert_fails(lathe_checkpoint_get_number(model, "limits.3", &number), LATHE_ERROR_NOT_FOUND,
                 "");
    assert_fails(lathe_checkpoint_get_number(model, "rope", &number), LATHE_ERROR_INVALID,
                 "not a number");
    assert_true(number == 5);
    lathe_checkpoint_release(model);

    put_text(folder, "config.json", "{\n\"a\": }");
    expect_no_checkpoint(folder, LATHE_ERROR_IO, "config.json is damaged");
    model = open_checkpoint(format_text("%s/model.safetensors", folder));
    assert_null(layer_at(model, 0).problem);
    lathe_checkpoint_release(model);
}

static void arguments_are_checked(void **state) {
    (void)state;
    lathe_checkpoint *model = open_checkpoint(put_model_folder(NULL, "w F32 2x2"));
    lathe_checkpoint_release(lathe_checkpoint_retain(model));
    lathe_layer_info info = {0};
    assert_fails(lathe_checkpoint_get_layer(model, 0, &info), LATHE_ERROR_INVALID,
                 "struct_size is 0");
    info = (lathe_layer_info){.struct_size = offsetof(lathe_layer_info, n), .n = 77};
    assert_ok(lathe_checkpoint_get_layer(model, 0, &info));
    assert_string_equal(info.format, "f32");
    assert_int_equal(info.n, 77);
    assert_fails(lathe_checkpoint_get_layer(model, 1, &info), LATHE_ERROR_INVALID, "no layer 1");
    assert_fails(lathe_checkpoint_get_tensor(model, 0, NULL), LATHE_ERROR_INVALID, "info is NULL");
    float values[4];
    assert_fails(lathe_checkpoint_read_tensor(model, 0, 1, UINT64_MAX, 0, values),
                 LATHE_ERROR_INVALID, "pass the end");
    assert_fails(lathe_checkpoint_read_tensor(model, 0, 0, 1, (lathe_dtype)9, values),
                 LATHE_ERROR_INVALID, "9 is not");
    lathe_checkpoint_release(model);
    assert_fails(lathe_checkpoint_open(NULL, &model), LATHE_ERROR_INVALID, "path is NULL");
    assert_null(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_index_chooses_the_shards),
        cmocka_unit_test(a_wrong_index_is_named),
        cmocka_unit_test(without_an_index_every_file_counts),
        cmocka_unit_test(the_config_is_metadata),
        cmocka_unit_test(arguments_are_checked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
