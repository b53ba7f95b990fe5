/* Ragged batches that reach the corners of a kernel that takes many tokens at once. */
#include "styles.h"

// clang-format off
static const style styles[] = {
    /* Scores so far apart that a later tile's weights overflow, unless the softmax is rescaled. */
    {SCALE_SMALL, HEADS_FIRST, {TOKENS(17, 32), HEADS(4, 1, 64, F16), PAGED(3000, 8),
                                .flags = RAGGED | CAUSAL, .sequences = 2, .scale = 2}},
    {SCALE_LARGE, SLOTS_FIRST, {TOKENS(129, 200), HEADS(2, 2, 128, BF16), PAGED(1500, 48),
                                .flags = RAGGED | SINKS, .sequences = 2, .scale = 4}},
    /* Blocks have several works, of one tile or more. */
    {SCALE_TINY, HEADS_FIRST, {TOKENS(3, 4), HEADS(140, 140, 16, BF16), PAGED(150, 16),
                               .flags = RAGGED | CAUSAL | FP8, .sequences = 1}},
    {SCALE_TINY, HEADS_FIRST, {TOKENS(2, 2), HEADS(264, 264, 48, BF16), PAGED(136, 8),
                               .flags = RAGGED | CAUSAL, .sequences = 1}},
    {SCALE_LARGE, HEADS_FIRST, {TOKENS(1025, 1100), HEADS(24, 8, 96, BF16), PAGED(1200, 16),
                                .flags = RAGGED | CAUSAL, .sequences = 5, .window = 90}},
    {SCALE_LARGE, KV_IN_PAGE, {TOKENS(513, 700), HEADS(32, 4, 128, BF16), PAGED(900, 16),
                               .flags = RAGGED | CAUSAL | FP8, .sequences = 9}},
    /* Few tokens after a long context. */
    {SCALE_LARGE, HEADS_FIRST, {TOKENS(33, 40), HEADS(8, 2, 256, F16), PAGED(4000, 0),
                                .flags = RAGGED | CAUSAL | FP8, .sequences = 3, .window = 1500,
                                .soft_cap = 30}},
    {SCALE_LARGE, KV_IN_HEAD, {TOKENS(2, 2), HEADS(200, 1, 80, BF16), PAGED(2000, 256),
                               .flags = RAGGED | CAUSAL, .sequences = 1}},
};
// clang-format on

static void every_kernel_conforms_on_prompts(void **state) {
    run_styles(*state, styles, COUNT_OF(styles));
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_kernel_conforms_on_prompts)};
    return RUN_ON_EVERY_DEVICE(tests);
}
