/* Attention on cards that are not here: its choices, and its CUDA kernels through NVRTC. A plan
 * falls back in silence from a kernel that does not compile. */
#include "conformance/absent_cards.h"
#include "ops/attention/plan.h"
#include "styles.h"

#include <string.h>

typedef struct target {
    uint32_t capability;
    const char *family; /* that is the default there */
    uint64_t most_stack;
    lathe_attention_desc desc;
} target;

// clang-format off
static const target targets[] = {
    {90, "mma-decode", 0, {TOKENS(1, 1), HEADS(32, 4, 128, BF16), PAGED(8192, 16), HALVES,
                           .flags = APPEND | NORM}},
    {90, "mma-decode", 0, {TOKENS(33, 64), HEADS(32, 8, 64, F16), PAGED(8192, 5), ADJACENT,
                           .flags = APPEND | SINKS | FP8, .window = 128, .soft_cap = 50}},
    {80, "mma-decode", 0, {TOKENS(2, 2), HEADS(8, 4, 256, BF16), PAGED(8192, 0), HALVES,
                           .flags = APPEND, .rotary_size = 64}},
    {120, "mma-prefill", 0, {TOKENS(513, 1024), HEADS(32, 8, 96, BF16), PAGED(8192, 16), HALVES,
                             .flags = RAGGED | CAUSAL | APPEND | NORM | FP8, .sequences = 1}},
    /* It all but fills its registers, and the newest NVRTC spills a few words. */
    {90, "hopper-prefill", 32, {TOKENS(1025, 2048), HEADS(32, 8, 128, BF16), PAGED(8192, 16),
                                .flags = RAGGED | CAUSAL, .sequences = 1}},
    {90, "hopper-prefill", 0, {TOKENS(4097, 8192), HEADS(32, 8, 128, BF16), PAGED(8192, 16),
                               .flags = RAGGED | CAUSAL, .sequences = 1}},
    {90, "hopper-prefill", 0, {TOKENS(33, 64), HEADS(24, 8, 80, F16), PAGED(8192, 0),
                               .flags = RAGGED | CAUSAL | SINKS | FP8, .sequences = 1,
                               .window = 1024, .soft_cap = 50}},
    {75, "cuda-attention", 0, {TOKENS(1, 1), HEADS(8, 2, 80, F16), PAGED(8192, 16), HALVES,
                               .flags = APPEND}},
};
// clang-format on

/* `problem` must outlive the request. */
static plan_request request_for(const lathe_device_info *card, lathe_attention_desc desc,
                                attention_problem *problem) {
    plan_band band;
    assert_ok(attention_read_problem(&desc, problem, &band));
    return (plan_request){.task = attention_task(card, problem, band),
                          .families = attention_families};
}

static plan_choice default_choice(const plan_request *request) {
    const plan_family *family = request_next_family(request, request->task.band, NULL);
    assert_non_null(family);
    plan_choice choice;
    assert_ok(choice_default(family, &request->task, NULL, &choice));
    return choice;
}

static void the_default_kernel_compiles(void **state) {
    const target *it = *state;
    const lathe_device_info card = absent_card(it->capability);
    require_compiler_for(&card);
    attention_problem problem;
    const plan_request request = request_for(&card, it->desc, &problem);
    const plan_choice choice = default_choice(&request);
    assert_string_equal(choice.family->name, it->family);
    assert_in_range(compile_choice(&choice, &request.task), 0, it->most_stack);
    if (attention_preparation.needed(&problem) && !choice.family->replaces)
        assert_int_equal(compile_prologue(&attention_preparation, &request.task), 0);
}

static void every_default_is_valid_on_every_card(void **state) {
    (void)state;
    uint64_t seed = test_seed();
    for (size_t turn = 0; turn < 4000; turn++) {
        const lathe_device_info card = absent_card(absent_capabilities[turn % ABSENT_CARDS]);
        const int64_t kv_heads = random_magnitude(&seed, 5);
        const bool ragged = random_below(&seed, 2);
        const lathe_attention_desc desc = {.m = random_magnitude(&seed, 20),
                                           .sequences = ragged ? random_magnitude(&seed, 16) : 0,
                                           .heads = kv_heads * random_magnitude(&seed, 5),
                                           .kv_heads = kv_heads,
                                           .head_size = 16 * random_between(&seed, 1, 16),
                                           .context = random_magnitude(&seed, 30),
                                           .page_size = random_magnitude(&seed, 8),
                                           .pages = 1000,
                                           .dtype = LATHE_BF16,
                                           .flags = (ragged ? RAGGED : 0) |
                                                    (random_next(&seed) & (CAUSAL | APPEND | FP8))};
        attention_problem problem;
        const plan_request request = request_for(&card, desc, &problem);
        const plan_choice choice = default_choice(&request);
        if (choice_check(&choice, &request.task) != LATHE_OK) {
            print_desc(&desc);
            fail_msg("%s on sm_%u: %s", choice.family->name, card.compute_capability,
                     lathe_last_error());
        }
        assert_true(card.compute_capability < 80 ||
                    strcmp(choice.family->name, "cuda-attention") != 0);
    }
}

int main(void) {
    use_test_cache();
    struct CMUnitTest tests[1 + COUNT_OF(targets)] = {
        cmocka_unit_test(every_default_is_valid_on_every_card)};
    for (size_t i = 0; i < COUNT_OF(targets); i++)
        tests[1 + i] = (struct CMUnitTest)cmocka_unit_test_prestate(the_default_kernel_compiles,
                                                                    (void *)&targets[i]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
