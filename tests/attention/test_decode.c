#include "styles.h"

// clang-format off
static const style styles[] = {
    {SCALE_TINY, HEADS_FIRST, {TOKENS(1, 1), HEADS(8, 2, 128, BF16), PAGED(5000, 16), HALVES,
                               .flags = APPEND | NORM}},
    {SCALE_TINY, SLOTS_FIRST, {TOKENS(65, 70), HEADS(6, 2, 64, F16), PAGED(400, 16), ADJACENT,
                               .flags = APPEND | SINKS | FP8, .window = 100}},
    {SCALE_SMALL, KV_IN_PAGE, {TOKENS(3, 4), HEADS(11, 1, 80, F32), PAGED(1500, 5), HALVES,
                               .flags = APPEND | NORM, .rotary_size = 20, .soft_cap = 2}},

    {SCALE_LARGE, HEADS_FIRST, {TOKENS(2, 2), HEADS(9, 3, 96, BF16), PAGED(1201, 0)}},
    {SCALE_LARGE, HEADS_FIRST, {TOKENS(33, 64), HEADS(32, 8, 128, BF16), PAGED(200, 16)}},
    {SCALE_LARGE, HEADS_FIRST, {TOKENS(1, 1), HEADS(32, 8, 64, BF16), PAGED(4500, 16), ADJACENT,
                                .flags = APPEND}},
    {SCALE_LARGE, KV_IN_HEAD, {TOKENS(2, 2), HEADS(8, 4, 256, BF16), PAGED(1300, 64), HALVES,
                               .flags = APPEND | SINKS, .window = 333, .soft_cap = 3}},
    {SCALE_LARGE, KV_IN_PAGE, {TOKENS(5, 8), HEADS(22, 2, 80, F16), PAGED(2000, 1), HALVES,
                               .flags = APPEND | NORM, .rotary_size = 20}},
    {SCALE_LARGE, SLOTS_FIRST, {TOKENS(1, 1), HEADS(16, 1, 128, BF16), PAGED(40000, 32), HALVES,
                                .flags = FP8 | NORM, .scale = 0.05F}},
    {SCALE_LARGE, HEADS_FIRST, {TOKENS(513, 700), HEADS(2, 2, 48, BF16), PAGED(70, 24),
                                .flags = APPEND | FP8}},
};
// clang-format on

static void every_kernel_conforms_in_decoding(void **state) {
    run_styles(*state, styles, COUNT_OF(styles));
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_kernel_conforms_in_decoding)};
    return RUN_ON_EVERY_DEVICE(tests);
}
