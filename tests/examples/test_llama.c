#include "support/harness.h"
#include "support/process.h"
#include "tiny_llama.h"

#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <tensorfile.h>
#include <unistd.h>

enum { NEW_TOKENS = 12, PROMPT = MAX_POSITIONS - NEW_TOKENS, STEPS = MAX_POSITIONS - 1, BATCH = 3 };

typedef struct run {
    const char *logits_path;
    int tokens[MAX_POSITIONS]; /* the prompt, with room for a sequence's new ones */
    process_result result;
} run;

/* `options` ends with NULL. */
static run run_example(const fixture *f, tiny_variant variant, int prompt_length,
                       const char *const *options) {
    const char *folder = tiny_llama_folder(variant);
    run it = {.logits_path = format_text("%s/logits.npy", folder)};
    const char *argv[MAX_POSITIONS + 20] = {beside_tests("../examples/llama"),
                                            "--device",
                                            f->info.selector,
                                            "--logits",
                                            it.logits_path,
                                            format_text("--tokens=%d", NEW_TOKENS),
                                            folder};
    int argc = 7;
    while (*options)
        argv[argc++] = *options++;
    uint64_t seed = 1;
    for (int i = 0; i < prompt_length; i++) {
        it.tokens[i] = (int)random_below(&seed, VOCABULARY);
        argv[argc++] = format_text("%d", it.tokens[i]);
    }
    it.result = run_process(argv, NULL);
    assert_exit(it.result, 0);
    return it;
}

/* Sets `ranks` to how many logits are above each new token's. */
static void check_logits(const run *it, tiny_variant variant, int prompt_length, double tolerance,
                         int *ranks) {
    static double exact[STEPS][VOCABULARY];
    static float logits[STEPS][VOCABULARY];
    const int steps = prompt_length + NEW_TOKENS - 1;
    tiny_llama_logits(variant, it->tokens, steps, exact);
    const tensor *saved = tensor_open(it->logits_path);
    assert_non_null(saved);
    assert_int_equal(saved->count, steps * VOCABULARY);
    assert_true(tensor_read(saved, TENSOR_F32, logits));
    tensor_close(saved);
    for (int position = 0; position < steps; position++) {
        const float *row = logits[position];
        double error = 0, size = 0;
        int above = 0;
        for (int token = 0; token < VOCABULARY; token++) {
            error += pow(row[token] - exact[position][token], 2);
            size += pow(exact[position][token], 2);
            above += row[token] > row[it->tokens[position + 1]];
        }
        if (!(sqrt(error / size) <= tolerance))
            fail_msg("position %d: the logits are off by %g", position, sqrt(error / size));
        if (position + 1 >= prompt_length)
            ranks[position + 1 - prompt_length] = above;
    }
}

/* Every sequence has the same prompt, so greedy ones agree. */
static void check_greedy(const fixture *f, tiny_variant variant, int prompt_length, int batch,
                         const char *const *options, double tolerance) {
    run it = run_example(f, variant, prompt_length, options);
    assert_contains(it.result.err, "tokens/s");
    assert_contains(it.result.err, "energy: ");
    char *rest = (char *)it.result.out;
    for (int sequence = 0; sequence < batch; sequence++) {
        for (int *token = it.tokens + prompt_length; token < it.tokens + prompt_length + NEW_TOKENS;
             token++) {
            const long printed = strtol(rest, &rest, 10);
            assert_in_range(printed, sequence ? *token : 0, sequence ? *token : VOCABULARY - 1);
            *token = (int)printed;
        }
        assert_int_equal(*rest++, '\n');
    }
    assert_string_equal(rest, "");
    int ranks[NEW_TOKENS];
    check_logits(&it, variant, prompt_length, tolerance, ranks);
    assert_memory_equal(ranks, (int[NEW_TOKENS]){0}, sizeof ranks);
}

/* The prompts of the batch cross the chunks. The variants share most of their kernels, and on a
 * CPU, which compiles slowly, so do the chunks and the steps. */
#define IN_F32(f)                                                                                  \
    "--dtype=f32", "--batch=3", (f)->info.kind == LATHE_KIND_CPU ? "--chunk=3" : "--chunk=120"

static void check_in_f32(const fixture *f, tiny_variant variant) {
    check_greedy(f, variant, PROMPT, BATCH, (const char *[]){IN_F32(f), NULL}, 1e-4);
}

static void llama_agrees_with_f64(void **state) {
    check_in_f32(*state, (tiny_variant){LLAMA, SHARDED, .llama3_rope = true, .quantised_v = true});
    check_in_f32(*state, (tiny_variant){LLAMA, GGUF, .tied = true, .llama3_rope = true,
                                        .quantised_v = true});
}

static void qwen_agrees_with_f64(void **state) {
    check_in_f32(*state, (tiny_variant){QWEN2, GGUF, .tied = false});
    check_in_f32(*state, (tiny_variant){QWEN3, ONE_FILE, .tied = true});
}

static void experts_agree_with_f64_however_they_are_stored(void **state) {
    check_in_f32(*state, (tiny_variant){QWEN3_MOE, ONE_FILE, .tied = false});
    check_in_f32(*state, (tiny_variant){QWEN3_MOE, FUSED_EXPERTS, .tied = false});
    check_in_f32(*state, (tiny_variant){QWEN3_MOE, GGUF, .tied = false});
}

static void the_last_chunk_may_be_short(void **state) {
    check_greedy(*state, (tiny_variant){0}, 5, BATCH,
                 (const char *[]){"--dtype=f32", "--batch=3", "--chunk=4", NULL}, 1e-4);
}

static void one_token_is_a_prompt_in_the_models_own_bf16(void **state) {
    check_greedy(*state, (tiny_variant){QWEN2, .tied = true}, 1, 1, (const char *[]){NULL}, 0.03);
}

static json_t *sample(const fixture *f, const char *seed, const char *stop, run *it) {
    *it = run_example(f, (tiny_variant){0}, PROMPT,
                      (const char *[]){IN_F32(f), "--json", "--temperature=2", "--top-k=5",
                                       "--top-p=0.99", seed, stop, NULL});
    json_t *object = json_loads(it->result.out, 0, NULL);
    assert_non_null(object);
    return object;
}

static void sampled_sequences_have_their_own_seeds(void **state) {
    run it;
    json_t *later = sample(*state, "--seed=8", NULL, &it),
           *object = sample(*state, "--seed=7", NULL, &it);
    json_t *tokens, *sequences[BATCH], *joules;
    double rate, prompt_rate;
    assert_int_equal(json_unpack(object, "{so s[ooo!] sF sF so!}", "tokens", &tokens, "sequences",
                                 &sequences[0], &sequences[1], &sequences[2], "tokens_per_s", &rate,
                                 "prompt_tokens_per_s", &prompt_rate, "joules_per_token", &joules),
                     0);
    assert_true(rate > 0 && prompt_rate > 0 && (json_is_null(joules) || json_is_number(joules)));
    assert_true(json_equal(tokens, sequences[0]) && !json_equal(tokens, sequences[1]));
    assert_true(json_equal(json_object_get(later, "tokens"), sequences[1]));

    int ranks[NEW_TOKENS], worst = 0;
    assert_int_equal(json_array_size(tokens), NEW_TOKENS);
    for (size_t i = 0; i < NEW_TOKENS; i++)
        it.tokens[PROMPT + i] = (int)json_integer_value(json_array_get(tokens, i));
    check_logits(&it, (tiny_variant){0}, PROMPT, 1e-4, ranks);
    for (int i = 0; i < NEW_TOKENS; i++)
        worst = ranks[i] > worst ? ranks[i] : worst;
    assert_in_range(worst, 1, 4);
    json_decref(object);
    json_decref(later);
}

static void each_sequence_ends_at_its_first_stop(void **state) {
    run it;
    json_t *whole = sample(*state, "--seed=7", NULL, &it);
    const json_t *stop = json_array_get(json_object_get(whole, "tokens"), 3);
    json_t *cut =
        sample(*state, "--seed=7", format_text("--stop=%d", (int)json_integer_value(stop)), &it);
    for (size_t i = 0; i < BATCH; i++) {
        json_t *wanted = json_array_get(json_object_get(whole, "sequences"), i);
        for (size_t at = 0; at < json_array_size(wanted); at++)
            while (json_equal(json_array_get(wanted, at), stop) &&
                   json_array_remove(wanted, at + 1) == 0)
                ;
        assert_true(json_equal(json_array_get(json_object_get(cut, "sequences"), i), wanted));
    }
    assert_in_range(json_array_size(json_object_get(cut, "tokens")), 1, 4);
    json_decref(cut);

    /* Greedy sequences all end at once, and no step follows. */
    it = run_example(*state, (tiny_variant){0}, PROMPT,
                     (const char *[]){IN_F32((const fixture *)*state), NULL});
    const long first = strtol(it.result.out, NULL, 10);
    it = run_example(
        *state, (tiny_variant){0}, PROMPT,
        (const char *[]){IN_F32((const fixture *)*state), format_text("--stop=%ld", first), NULL});
    assert_string_equal(it.result.out, format_text("%ld\n%ld\n%ld\n", first, first, first));
    const tensor *saved = tensor_open(it.logits_path);
    assert_non_null(saved);
    assert_int_equal(saved->count, PROMPT * VOCABULARY);
    tensor_close(saved);
    json_decref(whole);
}

static void expect_refusal(const char *folder, const char *option, const char *token, int status,
                           const char *message) {
    const char *argv[] = {beside_tests("../examples/llama"), option, folder, token, NULL};
    const process_result result = run_process(argv, NULL);
    assert_exit(result, status);
    assert_contains(result.err, message);
    assert_string_equal(result.out, "");
}

static void mistakes_are_refused_before_a_device_is_opened(void **state) {
    (void)state;
    const char *folder = tiny_llama_folder((tiny_variant){0});
    expect_refusal(folder, "--json", "100", 2, "it must be 0 to 99");
    expect_refusal(folder, "--json", NULL, 2, "usage:");
    expect_refusal(folder, "--batch=0", "1", 2, "--batch is \"0\"");
    expect_refusal(folder, "--top-p=1.5", "1", 2, "--top-p is \"1.5\"");
    expect_refusal(folder, "--temperature=nan", "1", 2, "--temperature is \"nan\"");
    expect_refusal(folder, "--dtype=i8", "1", 2, "--dtype is \"i8\"");
    expect_refusal(folder, "--tokens=272", "1", 1, "the model takes 272");
    assert_int_equal(truncate(format_text("%s/model.safetensors", folder), 5000), 0);
    expect_refusal(folder, "--json", "1", 1, "model.safetensors");
    expect_refusal(tiny_llama_folder((tiny_variant){.extra = "'model_type': 'gpt2'"}), "--json",
                   "1", 1, "\"model_type\" is gpt2");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(llama_agrees_with_f64),
        cmocka_unit_test(qwen_agrees_with_f64),
        cmocka_unit_test(experts_agree_with_f64_however_they_are_stored),
        cmocka_unit_test(the_last_chunk_may_be_short),
        cmocka_unit_test(one_token_is_a_prompt_in_the_models_own_bf16),
        cmocka_unit_test(sampled_sequences_have_their_own_seeds),
        cmocka_unit_test(each_sequence_ends_at_its_first_stop),
    };
    const struct CMUnitTest without_device[] = {
        cmocka_unit_test(mistakes_are_refused_before_a_device_is_opened)};
    use_test_cache();
    const int failures = cmocka_run_group_tests(without_device, NULL, NULL);
    return RUN_ON_EVERY_DEVICE(tests) || failures;
}
