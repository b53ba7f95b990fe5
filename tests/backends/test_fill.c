/* How a fill is cut into pieces that drivers accept. */
#include "backends/cuda/objects.h"
#include "support/harness.h"

#include <string.h>

static void check_fill(uint32_t period, size_t offset, size_t size) {
    _Alignas(4) uint8_t got[32] = {0}, wanted[sizeof got] = {0};
    const op_fill fill = {
        .to = {got, offset}, .size = size, .pattern = {1, 2, 3, 4}, .pattern_size = period};
    for (size_t i = 0; i < size; i++)
        wanted[offset + i] = fill.pattern[i % period];

    CUDA_MEMSET_NODE_PARAMS pieces[CUDA_MAX_FILL_PIECES];
    const size_t count = cuda_fill_pieces(&fill, pieces);
    assert_in_range(count, 1, offset % period ? CUDA_MAX_FILL_PIECES : 1);
    for (size_t i = 0; i < count; i++) {
        const size_t element = pieces[i].elementSize;
        assert_int_equal(pieces[i].dst % element, 0);
        for (size_t j = 0; j < pieces[i].width; j++)
            memcpy((uint8_t *)(uintptr_t)pieces[i].dst + j * element, &pieces[i].value, element);
    }
    assert_memory_equal(got, wanted, sizeof got);
}

static void aligned_pieces_cover_any_fill(void **state) {
    (void)state;
    for (uint32_t period = 1; period <= 4; period *= 2)
        for (size_t offset = 0; offset < 8; offset++)
            for (size_t size = period; size <= 20; size += period)
                check_fill(period, offset, size);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(aligned_pieces_cover_any_fill)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
