/* The tensor-core order, spelled out as the fragment layouts of the PTX manual give it. */
#include "support/harness.h"
#include "weights/weights.h"

static void assert_place(bit_place got, unsigned word, unsigned shift) {
    assert_int_equal(got.word, word);
    assert_int_equal(got.shift, shift);
}

static void a_lane_has_its_own_fragments(void **state) {
    (void)state;
    const weights_form four = {.bits = 4}, five = {.bits = 5}, six = {.bits = 6},
                       eight = {.bits = 8};
    for (unsigned i = 0; i < STRIP_ROWS * PIECE_DEPTH; i++) {
        const unsigned lane = i / 32, step = i / 8 % 4, reg = i / 2 % 4, half = i % 2;
        const unsigned row = lane / 4 + 8 * (reg % 2);
        const unsigned k = 16 * step + 8 * (reg / 2) + 2 * (lane % 4) + half;
        assert_place(low_place(four, row, k), 4 * lane + step, 4 * reg + 16 * half);
        assert_place(low_place(six, row, k), 4 * lane + step, 4 * reg + 16 * half);
        assert_place(high_place(five, row, k), 128 + lane, 4 * step + reg + 16 * half);
        assert_place(high_place(six, row, k), 128 + 2 * lane + step / 2,
                     2 * (4 * (step % 2) + reg) + 16 * half);
        assert_place(low_place(eight, row, k), 16 * row + 4 * (lane % 4 ^ row / 2 % 4) + step,
                     8 * (reg / 2 + 2 * half));
    }
}

static void a_lane_has_its_scales_side_by_side(void **state) {
    (void)state;
    const weights_form form = {.order = ORDER_MMA};
    unsigned slot = 0, word = 0;
    for (unsigned g = 0; g < 8; g++) {
        for (unsigned i = 0; i < 8; i++) {
            assert_int_equal(scale_slot(form, g + 8 * (i % 2), i / 2, 4), slot++);
            assert_int_equal(q4_k_word(form, g + 8 * (i / 4), i % 4), word++);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_lane_has_its_own_fragments),
        cmocka_unit_test(a_lane_has_its_scales_side_by_side),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
