/* `lathe matmul` and `lathe bench --model` on quantised layers. */
#include "support/checkpoints.h"
#include "support/harness.h"
#include "support/process.h"

#include <jansson.h>
#include <string.h>

/* The experts' rows are 2 and -4, and 12 and 16, in every column. */
static const char *put_model(void) {
    return put_model_folder(
        "{'quant_method': 'compressed-tensors', 'format': 'int-quantized', "
        "'config_groups': {'g': {'weights': {'type': 'int', 'num_bits': 8, "
        "'strategy': 'tensor', 'symmetric': true}}}}",
        "experts.0.up.weight I8 2x2=1,1,-2,-2; experts.0.up.weight_scale F32 -=2;"
        "experts.1.up.weight I8 2x2=3,3,4,4; experts.1.up.weight_scale F32 -=4;"
        "dense.weight F32 2x2; x F32 2=1,10");
}

/* The last floats of a .npy file. */
static void assert_output(const char *path, const float *wanted, size_t size) {
    size_t length;
    const char *bytes = get_file(path, &length);
    assert_true(length > size);
    assert_memory_equal(bytes + length - size, wanted, size);
}

#define MATMUL(...) RUN_LATHE("matmul", "--device", f->info.selector, "-o", output, __VA_ARGS__)

static void matmul_takes_quantised_layers_and_experts(void **state) {
    const fixture *f = *state;
    const char *model = put_model(), *output = format_text("%s/y.npy", model);
    const char *x = format_text("%s:x", model), *bank = format_text("%s:experts.up", model);
    const char *first = format_text("%s:experts.0.up", model);
    assert_exit(MATMUL(x, first), 0);
    assert_output(output, (float[]){22, -44}, 8);
    assert_exit(MATMUL(x, bank, "--expert", "1"), 0);
    assert_output(output, (float[]){132, 176}, 8);
    assert_exit(MATMUL(x, first, "--gate", format_text("%s:experts.1.up.weight", model)), 0);
    assert_output(output, (float[]){22 * 132, -44 * 176}, 8);

    assert_contains(MATMUL(x, bank).err, "choose one with --expert");
    assert_contains(MATMUL(first, x).err, "which only B and --gate can be");
    assert_contains(MATMUL(x, first, "--gate", format_text("%s:dense", model)).err,
                    "the other is not");
    assert_contains(MATMUL(x, first, "--b-layout", "kn").err, "leave out --b-layout");
    assert_contains(MATMUL(x, first, "--activations", "fp8").err, "needs a layer of fp8 weights");
}

/* The weights are all 2, and beside 448 fp8 has no 17. */
static void activations_are_quantised_only_on_request(void **state) {
    const fixture *f = *state;
    const char *model =
        put_model_folder("{'quant_method': 'fp8'}",
                         "up.weight F8_E4M3 1x2=56; up.weight_scale F32 -=2; x F32 2=448,17");
    const char *output = format_text("%s/y.npy", model);
    const char *x = format_text("%s:x", model), *up = format_text("%s:up", model);
    assert_exit(MATMUL(x, up), 0);
    assert_output(output, (float[]){2 * (448 + 17)}, 4);
    assert_exit(MATMUL(x, up, "--activations", "fp8"), 0);
    assert_output(output, (float[]){2 * (448 + 16)}, 4);
}

static void bench_checks_and_reports_fp8_activations(void **state) {
    const fixture *f = *state;
    assert_exit(RUN_LATHE("bench", "--weights", "int4", "--activations", "fp8"), 2);
    const process_result result =
        RUN_LATHE("bench", "--device", f->info.selector, "--shape", "3x32x384", "--weights",
                  "fp8-block", "--activations", "fp8", "--hot", "--seconds", "0.01", "--json");
    assert_exit(result, 0);
    json_t *report = json_loads(result.out, 0, NULL), *alone;
    const char *activations;
    assert_int_equal(json_unpack(report, "{s[{ss so}!]}", "cases", "activations", &activations,
                                 "quantising_us", &alone),
                     0);
    assert_string_equal(activations, "fp8");
    assert_true(f->info.backend == LATHE_BACKEND_CUDA ? json_number_value(alone) > 0
                                                      : json_is_null(alone));
    json_decref(report);
}

/* Every code is 1, and the scales are 1, 2, 4 and 8. */
static void alternating_rows_keep_the_files_order(void **state) {
    const fixture *f = *state;
    const char *model = put_model_folder("{'quant_method': 'mxfp4'}",
                                         "mlp.experts.gate_up_proj_blocks U8 1x4x1x16=34;"
                                         "mlp.experts.gate_up_proj_scales U8 1x4x1=127,128,129,130;"
                                         "x F32 32=1");
    const char *output = format_text("%s/y.npy", model);
    assert_exit(MATMUL(format_text("%s:x", model),
                       format_text("%s:mlp.experts.gate_up_proj", model), "--expert", "0"),
                0);
    assert_output(output, (float[]){32, 64, 128, 256}, 16);
}

static void bench_times_each_distinct_layer_in_its_format(void **state) {
    const fixture *f = *state;
    const char *gguf =
        put_bytes(temp_folder(), "m.gguf",
                  make_gguf("", "blk.0.up.weight Q4_K 8x256; blk.1.up.weight Q4_K 8x256;"
                                "blk.2.up.weight Q8_0 8x256; norm.weight F32 256"));
    const process_result result = RUN_LATHE("bench", "--device", f->info.selector, "--model", gguf,
                                            "--hot", "--seconds", "0.01", "--json");
    assert_exit(result, 0);
    json_t *report = json_loads(result.out, 0, NULL);
    const char *formats[2], *dtype;
    int n, k;
    assert_int_equal(json_unpack(report, "{s[{ss ss si si} {ss}!]}", "cases", "weights",
                                 &formats[0], "dtype", &dtype, "n", &n, "k", &k, "weights",
                                 &formats[1]),
                     0);
    assert_string_equal(format_text("%s %s %s %d %d", formats[0], formats[1], dtype, n, k),
                        "q4_k q8_0 bf16 8 256");
    json_decref(report);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(matmul_takes_quantised_layers_and_experts),
        cmocka_unit_test(activations_are_quantised_only_on_request),
        cmocka_unit_test(bench_checks_and_reports_fp8_activations),
        cmocka_unit_test(alternating_rows_keep_the_files_order),
        cmocka_unit_test(bench_times_each_distinct_layer_in_its_format),
    };
    return RUN_ON_EVERY_DEVICE(tests);
}
