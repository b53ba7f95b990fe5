/* Which cases the options give. None is run. */
#include "bench/cases/selection.h"
#include "bench/matmul/describe.h"
#include "support/checkpoints.h"
#include "support/harness.h"
#include "support/process.h"

#include <stdlib.h>
#include <string.h>

#define ONE(text) ((text_list){(char *[]){(char *)(text), NULL}, 1})

static void assert_cases(selection chosen, const char *wanted) {
    case_list cases = {0};
    const char *got = "";
    assert_int_equal(select_cases(&chosen, &cases), EXIT_OK);
    for (const bench_case *item = cases.items; item < cases.items + cases.count; item++)
        got = format_text("%s%s %s %s\n", got, item->name, matmul_shape(item).text,
                          lathe_dtype_name(item->dtype));
    free(cases.items);
    assert_string_equal(got, wanted);
}

static void the_defaults_are_seven(void **state) {
    (void)state;
    assert_cases((selection){0}, "gemma4-dense-pair 16x4224x2816 bf16\n"
                                 "gemma4-dense-down 16x2816x2112 bf16\n"
                                 "gemma4-query 16x4096x2816 bf16\n"
                                 "gemma4-global-query 16x8192x2816 bf16\n"
                                 "decode-bf16 1x4096x4096 bf16\n"
                                 "prefill-bf16 512x4096x4096 bf16\n"
                                 "decode-f16 1x4096x4096 f16\n");
    assert_cases((selection){.names = ONE("decode-*"), .dtype = LATHE_F32},
                 "decode-bf16 1x4096x4096 f32\ndecode-f16 1x4096x4096 f32\n");
}

static void defaults_that_a_format_cannot_hold_are_left_out(void **state) {
    (void)state;
    assert_cases((selection){.weights = LATHE_WEIGHTS_Q4_K},
                 "gemma4-dense-pair 16x4224x2816 bf16\n"
                 "gemma4-query 16x4096x2816 bf16\n"
                 "gemma4-global-query 16x8192x2816 bf16\n"
                 "decode-bf16 1x4096x4096 bf16\n"
                 "prefill-bf16 512x4096x4096 bf16\n"
                 "decode-f16 1x4096x4096 f16\n");
    assert_cases((selection){.weights = LATHE_WEIGHTS_Q4_K, .names = ONE("*-down")},
                 "gemma4-dense-down 16x2816x2112 bf16\n");
}

static void batches_apply_to_every_shape(void **state) {
    (void)state;
    const char *table = put_text(temp_folder(), "shapes.csv", "name,n,k,dtype\nup,7,5,f16\n");
    assert_cases((selection){.mlps = ONE("9x8x6"), .tables = ONE(table), .batch = "1,16"},
                 "mlp-1x8x6 1x8x6 bf16\nmlp-16x8x6 16x8x6 bf16\n"
                 "up@1 1x7x5 f16\nup@16 16x7x5 f16\n");
}

static void a_model_gives_each_distinct_matrix_once(void **state) {
    (void)state;
    static const char header[] =
        "{\"0.up\":{\"dtype\":\"BF16\",\"shape\":[3,2],\"data_offsets\":[0,12]},"
        "\"0.down\":{\"dtype\":\"F16\",\"shape\":[2,3],\"data_offsets\":[12,24]},"
        "\"0.norm\":{\"dtype\":\"BF16\",\"shape\":[2],\"data_offsets\":[24,28]},"
        "\"1.up\":{\"dtype\":\"BF16\",\"shape\":[3,2],\"data_offsets\":[28,40]}}";
    unsigned char file[8 + sizeof header - 1 + 40] = {(sizeof header - 1) % 256,
                                                      (sizeof header - 1) / 256};
    memcpy(file + 8, header, sizeof header - 1);
    const char *model = put_file(temp_folder(), "model.safetensors", file, sizeof file);
    assert_cases((selection){.models = ONE(model)}, "0.up 1x3x2 bf16\n0.down 1x2x3 f16\n");
}

static void a_folder_or_a_gguf_file_gives_its_layers(void **state) {
    (void)state;
    const char *folder = put_model_folder(
        NULL, "experts.gate_up_proj F16 2x3x8; experts.down_proj F16 2x4x3; experts.bias F16 2x8");
    assert_cases((selection){.models = ONE(folder), .expert = "1"},
                 "experts.gate_up_proj 1x8x3 f16\nexperts.down_proj 1x3x4 f16\n");
    const char *apart = put_model_folder(NULL, "experts.0.up F16 2x3; experts.1.up F16 2x3");
    assert_cases((selection){.models = ONE(format_text("%s:experts.up", apart)), .expert = "1"},
                 "experts.up 1x2x3 f16\n");
    const char *gguf =
        put_bytes(folder, "m.gguf", make_gguf("", "a.weight Q8_0 2x32; b.weight F32 5x7"));
    assert_cases((selection){.models = ONE(format_text("%s:b", gguf))}, "b.weight 1x5x7 f32\n");
}

static void assert_bench_fails(const char *flag, const char *value, int status, const char *text) {
    const process_result result = RUN_LATHE("bench", flag, value);
    assert_exit(result, status);
    assert_contains(result.err, text);
    assert_string_equal(result.out, "");
}

static void bad_requests_are_named(void **state) {
    (void)state;
    assert_bench_fails("--shape", "16x4096", 2, "three sizes");
    assert_bench_fails("--mlp", "0x1x1", 2, "three sizes");
    assert_bench_fails("--batch", "1,,2", 2, "--batch 1,,2");
    assert_bench_fails("--case", "gemma", 2, "gemma4-query");
    assert_bench_fails("--shapes", format_text("%s/none.csv", temp_folder()), 1, "none.csv");
    assert_bench_fails("--svg", format_text("%s/no/x.svg", temp_folder()), 1, "x.svg");
    assert_contains(
        RUN_LATHE_WITH(&(process_options){.input = "m,n,k\n1,2,x\n"}, "bench", "--shapes", "-").err,
        "line 2");
    const char *experts = format_text("%s/experts.safetensors", temp_folder());
    assert_true(
        tensor_write(experts, "w", TENSOR_F32, &(tensor_shape){3, {2, 1, 1}}, (float[2]){0}));
    assert_bench_fails("--model", experts, 1, "left out 1 tensors of over two dimensions");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_defaults_are_seven),
        cmocka_unit_test(defaults_that_a_format_cannot_hold_are_left_out),
        cmocka_unit_test(batches_apply_to_every_shape),
        cmocka_unit_test(a_model_gives_each_distinct_matrix_once),
        cmocka_unit_test(a_folder_or_a_gguf_file_gives_its_layers),
        cmocka_unit_test(bad_requests_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
