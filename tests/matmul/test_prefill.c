#include "conformance.h"

static void every_kernel_conforms_for_over_128_rows(void **state) {
    run_conformance(*state, PART_PREFILL);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_kernel_conforms_for_over_128_rows)};
    return RUN_ON_EVERY_DEVICE(tests);
}
