/* The launch macros in their C++ form. */
#include <lathe/lathe.h>

extern "C" {
#include "support/harness.h"
}

#include "sources.h"

#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

static void the_macros_infer_arguments(void **state) {
    const fixture *f = static_cast<const fixture *>(*state);
    lathe_program *program;
    lathe_kernel *values, *count;
    lathe_buffer *out;
    int32_t got[7];
    assert_ok(lathe_program_build(f->device, LATHE_PROGRAM_DESC(.source = portable_source),
                                  &program, nullptr));
    assert_ok(lathe_program_kernel(program, "values", &values));
    assert_ok(lathe_program_kernel(program, "count", &count));
    assert_ok(lathe_buffer_create(f->stream, LATHE_BUFFER_DESC(.size = sizeof got), &out));
    const struct {
        int32_t a;
        float b;
        int64_t c;
    } record = {1, 20, 300};
    int evaluations = 0;
    assert_ok(LATHE_LAUNCH(f->stream, values, LATHE_THREADS(1), out, true, int16_t{-300},
                           ++evaluations, int64_t{9} << 32, 2.5f, LATHE_STRUCT(record),
                           lathe_arg_address(0)));
    assert_ok(
        lathe_kernel_launch(count, f->stream, LATHE_BLOCKS(evaluations + 1, 1), LATHE_ARGS(out)));
    assert_ok(lathe_buffer_read(f->stream, out, 0, got, sizeof got));
    const int32_t wanted[] = {2, -299, 1, 9, 10, 321, -1};
    assert_memory_equal(got, wanted, sizeof got);
    assert_fails(LATHE_LAUNCH(f->stream, count, LATHE_THREADS(1)), LATHE_ERROR_INVALID, "0 were");
    assert_fails(LATHE_LAUNCH(f->stream, count, LATHE_THREADS(1), 0.5), LATHE_ERROR_INVALID,
                 "floating-point number of 8");
    lathe_buffer_release(out);
    lathe_program_release(program);
}

int main() {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_macros_infer_arguments)};
    return RUN_ON_EVERY_DEVICE(tests);
}
