#include "styles.h"

// clang-format off
static const style styles[] = {
    {SCALE_TINY, HEADS_FIRST, {TOKENS(129, 170), HEADS(4, 1, 128, BF16), PAGED(1100, 16), HALVES,
                               .flags = RAGGED | CAUSAL | APPEND | NORM, .sequences = 6}},
    {SCALE_TINY, SLOTS_FIRST, {TOKENS(65, 100), HEADS(6, 2, 64, F16), PAGED(600, 32), ADJACENT,
                               .flags = RAGGED | CAUSAL | APPEND | SINKS, .sequences = 3,
                               .window = 70, .soft_cap = 2}},
    {SCALE_SMALL, HEADS_FIRST, {TOKENS(33, 64), HEADS(2, 2, 72, F32), PAGED(301, 0),
                                .flags = RAGGED, .sequences = 4}},

    {SCALE_LARGE, KV_IN_HEAD, {TOKENS(5, 8), HEADS(10, 2, 96, BF16), PAGED(700, 16),
                               .flags = RAGGED | CAUSAL | APPEND | FP8, .sequences = 5}},
    {SCALE_LARGE, HEADS_FIRST, {TOKENS(1025, 1500), HEADS(32, 8, 128, BF16), PAGED(2100, 16), HALVES,
                                .flags = RAGGED | CAUSAL | APPEND, .sequences = 1}},
    {SCALE_LARGE, KV_IN_PAGE, {TOKENS(257, 400), HEADS(4, 2, 256, BF16), PAGED(900, 64),
                               .flags = RAGGED | CAUSAL, .sequences = 4, .window = 300}},
    {SCALE_LARGE, HEADS_FIRST, {TOKENS(257, 512), HEADS(7, 1, 80, F16), PAGED(777, 0),
                                .flags = RAGGED | SINKS, .sequences = 3}},
    {SCALE_LARGE, SLOTS_FIRST, {TOKENS(513, 900), HEADS(9, 3, 64, BF16), PAGED(500, 16), HALVES,
                                .flags = RAGGED | CAUSAL | APPEND, .sequences = 70,
                                .rotary_size = 32}},
    {SCALE_LARGE, HEADS_FIRST, {TOKENS(129, 256), HEADS(12, 1, 128, F16), PAGED(1000, 3), HALVES,
                                .flags = RAGGED | CAUSAL | NORM | FP8, .sequences = 2}},
};
// clang-format on

static void every_kernel_conforms_on_ragged_batches(void **state) {
    run_styles(*state, styles, COUNT_OF(styles));
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_kernel_conforms_on_ragged_batches)};
    return RUN_ON_EVERY_DEVICE(tests);
}
