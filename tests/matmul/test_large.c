/* Operands whose indices do not fit 31 bits. */
#include "base/util.h"
#include "contenders.h"
#include "ops/matmul/plan.h"
#include "reference.h"

#include <math.h>

enum { MAX_SIDE = 256 };

static const uint64_t GIB = UINT64_C(1) << 30;

static bool has_room(const fixture *f, uint64_t bytes) {
    return f->info.max_buffer_bytes >= bytes && f->info.memory_bytes >= 2 * bytes;
}

/* A, B and C are square, and neighbouring columns of one very wide matrix. */
static bool far_rows_are_right(const fixture *f, reference *ref, const contender *it,
                               lathe_buffer *buffer) {
    const size_t side = (size_t)ref->desc.m, pitch = (size_t)ref->desc.lda * sizeof(uint16_t);
    const size_t row_bytes = side * sizeof(uint16_t);
    const bool kn = ref->desc.b_layout == LATHE_LAYOUT_KN;
    float values[3 * MAX_SIDE];
    uint16_t bits[3 * MAX_SIDE];
    for (size_t row = 0; row < side; row++) {
        for (size_t i = 0; i < side; i++) {
            values[i] = ref->a[row * side + i];
            values[side + i] = ref->b[kn ? i * side + row : row * side + i];
            values[2 * side + i] = ref->residual[row * side + i];
        }
        assert_ok(lathe_dtype_convert(bits, LATHE_BF16, values, LATHE_F32, 3 * side));
        assert_ok(lathe_buffer_write(f->stream, buffer, row * pitch, bits, 3 * row_bytes));
    }
    assert_ok(lathe_matmul_run(it->plan, f->stream,
                               LATHE_MATMUL_ARGS(.a = buffer, .b = buffer, .c = buffer,
                                                 .b_offset = row_bytes, .c_offset = 2 * row_bytes),
                               1, 1));
    for (size_t row = 0; row < side; row++) {
        if (lathe_buffer_read(f->stream, buffer, row * pitch + 2 * row_bytes, bits, row_bytes))
            fail_msg("%s: %s", it->kernel, lathe_last_error());
        assert_ok(lathe_dtype_convert(values, LATHE_F32, bits, LATHE_BF16, side));
        for (size_t i = 0; i < side; i++) {
            const expectation wanted =
                reference_expect(ref, (int64_t)row, (int64_t)i, 1, 1, it->vendor);
            if (fabs(values[i] - wanted.value) <= wanted.tolerance)
                continue;
            print_message("FAILED %s: C[%zu][%zu] is %g, but should be %g\n  ", it->kernel, row, i,
                          values[i], wanted.value);
            print_problem(&ref->desc);
            return false;
        }
    }
    return true;
}

static void rows_may_lie_past_2_to_the_31_elements(void **state) {
    const fixture *f = *state;
    static const struct {
        int64_t side;
        lathe_layout layout;
    } cases[] = {{16, LATHE_LAYOUT_NK},
                 {16, LATHE_LAYOUT_KN},
                 {64, LATHE_LAYOUT_NK},
                 {MAX_SIDE, LATHE_LAYOUT_NK},
                 {MAX_SIDE, LATHE_LAYOUT_KN}};
    const size_t size = 9 * GIB / 2;
    if (!has_room(f, size))
        skip_because("it needs a buffer of 4.5 GiB");
    lathe_buffer *buffer;
    if (lathe_buffer_create(f->stream, LATHE_BUFFER_DESC(.size = size), &buffer) != LATHE_OK)
        skip_because("%s", lathe_last_error());
    size_t failures = 0;
    const bool large = scale_of(f) == SCALE_LARGE;
    for (size_t i = 0; i < (large ? COUNT_OF(cases) : 2); i++) {
        const int64_t side = cases[i].side,
                      stride = ROUND_UP((int64_t)(2 * GIB) / (side - 1) + 1, 64);
        reference ref;
        reference_create(LATHE_MATMUL_DESC(.m = side, .n = side, .k = side, .dtype = LATHE_BF16,
                                           .b_layout = cases[i].layout, .lda = stride,
                                           .ldb = stride, .ldc = stride),
                         test_seed(), &ref);
        contenders all;
        contenders_create(f, &ref.desc, (lineup){.best_only = !large && i > 0}, &all);
        failures += all.failures;
        for (size_t j = 0; j < all.count; j++)
            failures += !far_rows_are_right(f, &ref, &all.list[j], buffer);
        contenders_release(&all);
        reference_release(&ref);
    }
    lathe_buffer_release(buffer);
    assert_int_equal(failures, 0);
}

/* The tuner's operands check a sample of C that has the last row and column in it. */
static void matrices_may_have_over_2_to_the_31_elements(void **state) {
    const fixture *f = *state;
    static const int64_t shapes[][3] = {
        {8, 131200, 16384}, {96, 131200, 16384}, {33000, 65544, 64}, {131200, 64, 16384}};
    if (scale_of(f) != SCALE_LARGE)
        skip_because("it takes minutes on a CPU; LATHE_TEST_SCALE=large runs it");
    if (!has_room(f, 5 * GIB))
        skip_because("it needs a buffer of 5 GiB");
    size_t failures = 0;
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        const int64_t m = shapes[i][0], n = shapes[i][1], k = shapes[i][2];
        const lathe_matmul_desc desc =
            *LATHE_MATMUL_DESC(.m = m, .n = n, .k = k, .dtype = LATHE_BF16);
        const matmul_problem problem = {.n = n,
                                        .k = k,
                                        .lda = k,
                                        .ldb = k,
                                        .ldc = n,
                                        .ldr = n,
                                        .dtype = LATHE_BF16,
                                        .out_dtype = LATHE_BF16};
        const plan_task task = matmul_task(&f->info, &problem, (plan_band){m, m});
        testbed *bed;
        assert_ok(testbed_create(f->device, &task, NULL, &bed));
        contenders all;
        contenders_create(f, &desc, (lineup){0}, &all);
        failures += all.failures;
        for (size_t j = 0; j < all.count; j++) {
            bool right;
            if (matmul_testbed.verify(bed, matmul_plan(all.list[j].plan), &right) == LATHE_OK &&
                right)
                continue;
            print_message("FAILED %s: %s\n  ", all.list[j].kernel, lathe_last_error());
            print_problem(&desc);
            failures++;
        }
        contenders_release(&all);
        testbed_destroy(bed);
    }
    assert_int_equal(failures, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rows_may_lie_past_2_to_the_31_elements),
        cmocka_unit_test(matrices_may_have_over_2_to_the_31_elements),
    };
    return RUN_ON_EVERY_DEVICE(tests);
}
