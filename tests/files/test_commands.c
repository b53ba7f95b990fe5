/* Checkpoints in `lathe inspect`, `lathe matmul` and `lathe bench`. */
#include "samples.h"

#include <jansson.h>
#include <string.h>

static const char *put_gptq(void) {
    return put_model_folder("{'quant_method': 'gptq', 'bits': 4, 'group_size': 32}",
                            "l.10.qweight I32 8x16; l.10.scales F16 2x16; l.10.qzeros I32 2x2;"
                            "l.9.weight F32 2x4; l.\\u001b.qweight I32 8x16; norm.weight F32 4");
}

static void inspect_lists_layers(void **state) {
    (void)state;
    const process_result result = RUN_LATHE("inspect", put_gptq());
    assert_exit(result, 0);
    assert_string_equal(
        result.out, "Layer      [Ex]NxK           Format       Bits\n"
                    "l.?        16x64             gptq         4.00  refused: l.?.qweight comes "
                    "without its scales\n"
                    "l.9        2x4               f32         32.00\n"
                    "l.10       16x64             gptq         4.62  groups of 32\n"
                    "\n2 layers with 1032 weights in 624 B, 4.84 bits a weight; 1 more refused\n");
    assert_contains(RUN_LATHE("inspect", "--tensors", put_gptq()).out, "64 B  [2, 16]\n");
    assert_exit(RUN_LATHE("inspect", temp_folder()), 1);
}

static void inspect_prints_json(void **state) {
    (void)state;
    json_t *report = json_loads(RUN_LATHE("inspect", "--json", put_gptq()).out, 0, NULL);
    json_t *wanted = json_loads(
        json_quotes("{'name': 'l.10', 'format': 'gptq', 'n': 16, 'k': 64, 'experts': null, "
                    "'bits_per_weight': 4.625, 'bytes': 592, 'group': 32, 'group_rows': 1, "
                    "'act_order': false, 'layout': 'nk', 'bank': null, 'problem': null}"),
        0, NULL);
    assert_true(json_equal(json_array_get(json_object_get(report, "layers"), 2), wanted));
    assert_int_equal(json_array_size(json_object_get(report, "tensors")), 6);
    json_decref(wanted);
    json_decref(report);
}

/* Multiplies [1, 10] by the layer. `option` and `value` may be NULL. */
static process_result multiply(const char *path, const char *name, const char *output,
                               const char *option, const char *value) {
    const char *x = put_bytes(temp_folder(), "x", make_safetensors("x F32 2=1,10"));
    return RUN_LATHE("matmul", x, format_text("%s:%s", path, name), "-o", output, option, value);
}

static void expect_product(const char *path, const char *name, const char *expert, float first,
                           float second) {
    const char *output = format_text("%s/y.npy", temp_folder());
    assert_exit(multiply(path, name, output, expert ? "--expert" : NULL, expert), 0);
    lathe_checkpoint *result = open_checkpoint(output);
    assert_int_equal(tensor_named(result, "").count, 2);
    assert_memory_equal(tensor_named(result, "").data, ((float[]){first, second}), 8);
    lathe_checkpoint_release(result);
}

static const char *put_experts(void) {
    return put_model_folder(
        NULL, "mlp.down.weight F32 2x2=1,2,3,4;"
              "a.experts.0.up.weight F32 2x2=0; a.experts.1.up.weight F32 2x2=5,6,7,8;"
              "b.experts.down_proj F32 2x2x2=0,0,0,0,1,2,3,4;"
              "b.experts.gate_up_proj F32 2x2x4");
}

static void matmul_takes_dense_layers(void **state) {
    (void)state;
    const char *folder = put_experts();
    expect_product(folder, "mlp.down", NULL, 21, 43);
    expect_product(folder, "mlp.down.weight", NULL, 21, 43);
    expect_product(folder, "a.experts.up", "1", 65, 87);
    expect_product(folder, "a.experts.1.up", NULL, 65, 87);
    expect_product(folder, "b.experts.down_proj", "1", 31, 42); /* stored as [K, N] */
    const char *gguf = put_bytes(temp_folder(), "m.gguf",
                                 make_gguf("", "up_exps.weight F32 2x2x2=0,0,0,0,1,2,3,4"));
    expect_product(gguf, "up_exps.weight", "1", 21, 43);
}

static void expect_refusal(process_result result, const char *text) {
    assert_exit(result, 1);
    assert_contains(result.err, text);
    assert_string_equal(result.out, "");
}

static void matmul_names_what_it_cannot_take(void **state) {
    (void)state;
    const char *experts = put_experts(), *output = format_text("%s/y.npy", experts);
    const char *gguf = put_bytes(temp_folder(), "m.gguf", make_gguf("", "w.weight Q2_K 2x256"));
    const char *const cases[][4] = {
        {put_gptq(), "l.10.qweight", NULL, "is [16, 64]"},
        {put_gptq(), "l.", NULL, "without its scales"},
        {gguf, "w.weight", NULL, "GGUF's q2_k"},
        {experts, "a.experts.up", NULL, "is a bank of 2 experts: choose one with --expert"},
        {experts, "a.experts.up", "2", "has experts 0 to 1, and no expert 2"},
        {experts, "mlp.down", "0", "is not a bank of experts"},
        {experts, "mlp.dwn", NULL, "The nearest names are:\n  mlp.down\n"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        expect_refusal(multiply(cases[i][0], cases[i][1], output, cases[i][2] ? "--expert" : NULL,
                                cases[i][2]),
                       cases[i][3]);
}

static void bench_never_times_scale_tables(void **state) {
    (void)state;
    const char *folder = put_gptq(), *file = format_text("%s/model.safetensors", folder);
    expect_refusal(RUN_LATHE("bench", "--model", folder), "without its scales");
    expect_refusal(RUN_LATHE("bench", "--model", file, "--dtype", "f16"), "without its scales");
    expect_refusal(RUN_LATHE("bench", "--model", put_experts(), "--expert", "2"), "no expert 2");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(inspect_lists_layers),
        cmocka_unit_test(inspect_prints_json),
        cmocka_unit_test(matmul_takes_dense_layers),
        cmocka_unit_test(matmul_names_what_it_cannot_take),
        cmocka_unit_test(bench_never_times_scale_tables),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
