/* The one-page examples, run as a user would run them. */
#include "support/harness.h"
#include "support/process.h"

static const char *output_of(const fixture *test, const char *example) {
    const char *environment[] = {format_text("LATHE_DEVICE=%s", test->info.selector), NULL};
    const char *argv[] = {beside_tests(format_text("../examples/%s", example)), NULL};
    const process_result result = run_process(argv, &(process_options){.environment = environment});
    assert_exit(result, 0);
    return result.out;
}

static void first_kernel(void **state) {
    assert_string_equal(output_of(*state, "first_kernel"), "y = 10.5 21 31.5 42\n");
}

static void matmul(void **state) {
    assert_contains(output_of(*state, "matmul"), "y[0] = 10.5 0 3\ny[1] = 10.5 4 5\n");
}

static void graph_update(void **state) {
    const char *output = output_of(*state, "graph_update");
    assert_contains(output, "n0 -> n1;");
    assert_contains(output, "x = 12345\n");
}

static void energy(void **state) {
    const char *output = output_of(*state, "energy");
    assert_contains(output, " us a copy");
    assert_contains(output, "energy: ");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(first_kernel),
        cmocka_unit_test(matmul),
        cmocka_unit_test(graph_update),
        cmocka_unit_test(energy),
    };
    return RUN_ON_EVERY_DEVICE(tests);
}
