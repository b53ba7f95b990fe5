#include "support/harness.h"
#include "support/process.h"
#include "tiny_llama.h"

#include <math.h>
#include <stdlib.h>
#include <tensorfile.h>
#include <unistd.h>

enum { NEW_TOKENS = 12 };

static void check_logits(const float *logits, double (*exact)[VOCABULARY], const int *tokens,
                         int prompt_length, double tolerance) {
    double worst = 0;
    for (int position = 0; position < prompt_length + NEW_TOKENS - 1; position++) {
        const float *row = logits + position * VOCABULARY;
        double error = 0, size = 0;
        int best = 0;
        for (int token = 0; token < VOCABULARY; token++) {
            error += pow(row[token] - exact[position][token], 2);
            size += pow(exact[position][token], 2);
            best = row[token] > row[best] ? token : best;
        }
        if (!(sqrt(error / size) <= tolerance))
            fail_msg("position %d: the logits are off by %g", position, sqrt(error / size));
        worst = fmax(worst, sqrt(error / size));
        if (position + 1 >= prompt_length)
            assert_int_equal(tokens[position + 1], best);
    }
    print_message("off by at most %.2g\n", worst);
}

static void check_decoding(const fixture *test, tiny_variant variant, const char *dtype,
                           int prompt_length, double tolerance) {
    const char *folder = tiny_llama_folder(variant), *path = format_text("%s/logits.npy", folder);
    const char *argv[MAX_POSITIONS + 12] = {
        beside_tests("../examples/llama"),     "--device", test->info.selector, "--logits", path,
        format_text("--tokens=%d", NEW_TOKENS)};
    int argc = 6, tokens[MAX_POSITIONS];
    if (dtype)
        argv[argc++] = format_text("--dtype=%s", dtype);
    argv[argc++] = folder;
    uint64_t seed = 1;
    for (int i = 0; i < prompt_length; i++) {
        tokens[i] = (int)random_below(&seed, VOCABULARY);
        argv[argc++] = format_text("%d", tokens[i]);
    }
    const process_result result = run_process(argv, NULL);
    assert_exit(result, 0);
    assert_contains(result.err, "tokens/s");
    assert_contains(result.err, "energy: ");
    char *rest = (char *)result.out;
    for (int i = 0; i < NEW_TOKENS; i++) {
        tokens[prompt_length + i] = (int)strtol(rest, &rest, 10);
        assert_in_range(tokens[prompt_length + i], 0, VOCABULARY - 1);
    }
    assert_string_equal(rest, "\n");

    static double exact[MAX_POSITIONS][VOCABULARY];
    static float logits[MAX_POSITIONS * VOCABULARY];
    const int steps = prompt_length + NEW_TOKENS - 1;
    tiny_llama_logits(variant, tokens, steps, exact);
    const tensor *saved = tensor_open(path);
    assert_non_null(saved);
    assert_int_equal(saved->count, steps * VOCABULARY);
    assert_true(tensor_read(saved, TENSOR_F32, logits));
    tensor_close(saved);
    check_logits(logits, exact, tokens, prompt_length, tolerance);
}

/* Its positions cross into the cache's second tile. */
static void a_long_sharded_model_in_f32(void **state) {
    check_decoding(*state, (tiny_variant){.sharded = true, .llama3_rope = true}, "f32",
                   MAX_POSITIONS - NEW_TOKENS, 1e-4);
}

static void a_tied_model_in_its_own_bf16(void **state) {
    check_decoding(*state, (tiny_variant){.tied = true}, NULL, 1, 0.03);
}

static void expect_refusal(const char *folder, const char *option, const char *token, int status,
                           const char *message) {
    const char *argv[] = {beside_tests("../examples/llama"), option, folder, token, NULL};
    const process_result result = run_process(argv, NULL);
    assert_exit(result, status);
    assert_contains(result.err, message);
    assert_string_equal(result.out, "");
}

static void what_is_not_implemented_is_refused(void **state) {
    const fixture *test = *state;
    const char *device = format_text("--device=%s", test->info.selector);
    static const char *const cases[][2] = {
        {"\"model_type\": \"qwen2\"", "\"model_type\" is \"qwen2\", and only \"llama\""},
        {"\"hidden_act\": \"gelu\"", "\"hidden_act\" is \"gelu\""},
        {"\"attention_bias\": true", "\"attention_bias\" is true"},
        {"\"mlp_bias\": true", "\"mlp_bias\" is true"},
        {"\"sliding_window\": 128", "\"sliding_window\" is 128"},
        {"\"quantization_config\": {}", "\"quantization_config\""},
        {"\"partial_rotary_factor\": 0.5", "\"partial_rotary_factor\" is 0.5"},
        {"\"rope_scaling\": {\"type\": \"yarn\"}", "\"type\" is \"yarn\""},
        {"\"head_dim\": 80", "heads have 80 elements"},
        {"\"num_key_value_heads\": 3", "3 key-value heads"},
        {"\"hidden_size\": \"big\"", "\"hidden_size\" must be a positive number"},
        {"\"vocab_size\": 1e12", "up to 16777216"},
        {"\"vocab_size\": 301", "is [300, 48], but config.json makes it [301, 48]"},
        {"broken", "config.json"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        expect_refusal(tiny_llama_folder((tiny_variant){.extra_config = cases[i][0]}), device, "1",
                       1, cases[i][1]);

    const char *folder = tiny_llama_folder((tiny_variant){0});
    expect_refusal(folder, device, "300", 2, "it must be 0 to 299");
    expect_refusal(folder, device, NULL, 2, "usage:");
    expect_refusal(folder, "--tokens=272", "1", 1, "the model takes 272");
    assert_int_equal(truncate(format_text("%s/model.safetensors", folder), 5000), 0);
    expect_refusal(folder, device, "1", 1, "model.safetensors");
}

static void the_kernels_compile_for_cuda(void **state) {
    (void)state;
    static const char source[] = {
#include "kernels.cu.inc"
    };
    static const char *const builds[][2] = {{"sm_75", "F32"}, {"sm_80", "F16"}, {"sm_90a", "BF16"}};
    for (size_t i = 0; i < sizeof builds / sizeof *builds; i++) {
        const char *defines[] = {builds[i][1], "THREADS=256",  "HIDDEN=2048",       "HEADS=32",
                                 "KV_HEADS=8", "HEAD_SIZE=64", "VOCABULARY=128256", NULL};
        lathe_program *program;
        const lathe_status status = lathe_program_compile(
            LATHE_PROGRAM_DESC(.source = source, .defines = defines, .target = builds[i][0]),
            &program, NULL);
        if (status == LATHE_ERROR_UNSUPPORTED || status == LATHE_ERROR_NOT_FOUND)
            skip_because("%s", lathe_last_error());
        assert_ok(status);
        assert_int_equal(lathe_program_kernel_count(program), 5);
        lathe_program_release(program);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_long_sharded_model_in_f32),
        cmocka_unit_test(a_tied_model_in_its_own_bf16),
        cmocka_unit_test(what_is_not_implemented_is_refused),
    };
    const struct CMUnitTest without_device[] = {cmocka_unit_test(the_kernels_compile_for_cuda)};
    use_test_cache();
    const int failures = cmocka_run_group_tests(without_device, NULL, NULL);
    return RUN_ON_EVERY_DEVICE(tests) || failures;
}
