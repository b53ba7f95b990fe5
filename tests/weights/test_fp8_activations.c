/* Activations that are quantised to fp8. Through weights that are the identity, C is the quantised
 * A itself. */
#include "base/util.h"
#include "conformance/guarded.h"
#include "fp8.h"
#include "support/random_weights.h"
#include "weights/expanded.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { N = 160, E4M3_ONE = 0x38 };

/* Row i picks the element of A that is `N - i` from the end. */
static lathe_weights *identity(const fixture *f, int64_t k) {
    uint8_t *codes = memset(allocate_or_abort((size_t)(N * k)), 0, (size_t)(N * k));
    for (int64_t i = 0; i < N; i++)
        codes[i * k + k - N + i] = E4M3_ONE;
    lathe_weights *weights;
    assert_ok(lathe_weights_create(
        f->stream,
        LATHE_WEIGHTS_DESC(.format = LATHE_WEIGHTS_FP8, .dtype = LATHE_F32, .n = N, .k = k,
                           .group_rows = N, .values = {.data = codes, .size = (size_t)(N * k)},
                           .scales = {.data = &(float){1}, .size = sizeof(float)}),
        &weights));
    free(codes);
    return weights;
}

static void pass_through(const fixture *f, lathe_matmul_desc desc, const float *a, float *c) {
    const size_t a_bytes = (size_t)(desc.m * desc.k) * sizeof *a;
    const size_t c_bytes = (size_t)desc.m * N * sizeof *c;
    lathe_buffer *in, *out;
    lathe_matmul *plan;
    desc.dtype = LATHE_F32;
    desc.weights = identity(f, desc.k);
    assert_ok(lathe_buffer_create(f->stream, LATHE_BUFFER_DESC(.size = a_bytes, .data = a), &in));
    assert_ok(lathe_buffer_create(f->stream, LATHE_BUFFER_DESC(.size = c_bytes), &out));
    assert_ok(lathe_matmul_create(f->device, &desc, &plan));
    assert_ok(lathe_matmul_run(
        plan, f->stream, LATHE_MATMUL_ARGS(.a = in, .c = out, .weights = desc.weights), 1, 0));
    assert_ok(lathe_buffer_read(f->stream, out, 0, c, c_bytes));
    lathe_matmul_release(plan);
    lathe_buffer_release(in);
    lathe_buffer_release(out);
    lathe_weights_release(desc.weights);
}

/* The default kernel, and on CUDA also the one that any card has. */
static size_t list_kernels(const fixture *f, const char *kernels[2]) {
    kernels[0] = NULL, kernels[1] = "cuda-packed-fma";
    return f->info.backend == LATHE_BACKEND_CUDA ? 2 : 1;
}

static void elements_round_to_the_nearest_or_the_even(void **state) {
    static const float pairs[][2] = {{448, 448},
                                     {17, 16},
                                     {19, 20},
                                     {-17, -16},
                                     {17.001F, 18},
                                     {432, 448},
                                     {431, 416},
                                     {0x1p-10F, 0},
                                     {0x3p-10F, 0x1p-8F},
                                     {15.5F, 16},
                                     {0x1.1p-10F, 0x1p-9F},
                                     {0x1.ep-7F, 0x1p-6F}};
    float a[N] = {0}, c[N];
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        a[i] = pairs[i][0] / 4;
    const char *kernels[2];
    for (size_t turn = list_kernels(*state, kernels); turn--;) {
        pass_through(*state,
                     *LATHE_MATMUL_DESC(.m = 1, .k = N, .flags = LATHE_MATMUL_FP8_PER_ROW,
                                        .kernel = kernels[turn]),
                     a, c);
        for (size_t i = 0; i < COUNT_OF(pairs); i++) {
            assert_true(c[i] == pairs[i][1] / 4);
            assert_true(reference_e4m3(pairs[i][0]) == pairs[i][1]);
        }
    }
}

enum { ZEROS, HAS_NAN, HAS_INFINITY, TINY, HUGE_ONES, M = 19 };

/* Elements have few bits, as bf16's do, so many quotients are all but ties. */
static void assert_as_reference(const fixture *f, int64_t k, uint64_t flags) {
    float *a = allocate_or_abort((size_t)(M * k) * sizeof *a), c[M][N];
    double *wanted = allocate_or_abort((size_t)k * sizeof *wanted);
    uint64_t seed = (uint64_t)k;
    for (int64_t i = 0; i < M * k; i++) {
        const int64_t row = i / k;
        const int power = row == TINY ? -100 : row == HUGE_ONES ? 110 : (int)(i % k / 128 % 3);
        a[i] = row == ZEROS ? 0
                            : ldexpf((float)random_below(&seed, 193) - 96,
                                     power - (int)random_below(&seed, 3) * 6);
    }
    a[HAS_NAN * k + 5] = NAN;
    a[HAS_INFINITY * k + k - 1] = -INFINITY;
    const char *kernels[2];
    for (size_t turn = list_kernels(f, kernels); turn--;) {
        pass_through(f, *LATHE_MATMUL_DESC(.m = M, .k = k, .flags = flags, .kernel = kernels[turn]),
                     a, *c);
        for (int row = 0; row < M; row++) {
            for (int64_t i = 0; i < k; i++)
                wanted[i] = a[row * k + i];
            reference_quantise(wanted, k, flags & LATHE_MATMUL_FP8_PER_128 ? 128 : k);
            for (int i = 0; i < N; i++)
                if (row == HAS_NAN || row == HAS_INFINITY ? !isnan(c[row][i])
                                                          : c[row][i] != (float)wanted[k - N + i])
                    fail_msg("C[%d][%d] is %a, not %a", row, i, c[row][i], wanted[k - N + i]);
        }
    }
    free(a);
    free(wanted);
}

static void a_scale_a_row_gives_the_references_bits(void **state) {
    assert_as_reference(*state, 4500, LATHE_MATMUL_FP8_PER_ROW);
}

static void so_does_a_row_too_long_for_registers(void **state) {
    assert_as_reference(*state, 17001, LATHE_MATMUL_FP8_PER_ROW);
}

static void so_does_a_scale_for_each_128(void **state) {
    assert_as_reference(*state, 2100, LATHE_MATMUL_FP8_PER_128);
}

static void count_trial(const lathe_matmul_trial *trial, void *user) {
    if (trial->outcome != LATHE_TRIAL_TIMED)
        fail_msg("%s: %s", trial->kernel, trial->reason);
    ++*(int *)user;
}

static void the_tuner_finds_every_kernel_right(void **state) {
    int trials = 0;
    float a[2 * N] = {448, 17}, c[2 * N];
    pass_through(*state,
                 *LATHE_MATMUL_DESC(.m = 2, .k = N,
                                    .flags = LATHE_MATMUL_FP8_PER_128 | LATHE_MATMUL_TUNE,
                                    .on_trial = count_trial, .user = &trials),
                 a, c);
    assert_true(trials > 0);
    assert_true(c[1] == 16);
}

static void other_weights_are_refused(void **state) {
    const fixture *f = *state;
    weights_sample sample =
        weights_sample_draw(weights_variant_named("int8-row"), 16, 128, 1, &(uint64_t){1});
    lathe_weights *weights = weights_from(f, &sample);
    lathe_matmul_desc desc = *LATHE_MATMUL_DESC(.m = 1, .n = 16, .k = 128, .dtype = LATHE_BF16,
                                                .flags = LATHE_MATMUL_FP8_PER_ROW);
    lathe_matmul *plan;
    assert_fails(lathe_matmul_create(f->device, &desc, &plan), LATHE_ERROR_UNSUPPORTED,
                 "need fp8 weights");
    desc.weights = weights;
    assert_fails(lathe_matmul_create(f->device, &desc, &plan), LATHE_ERROR_UNSUPPORTED,
                 "B is int8");
    desc.flags |= LATHE_MATMUL_FP8_PER_128;
    assert_fails(lathe_matmul_create(f->device, &desc, &plan), LATHE_ERROR_INVALID,
                 "cannot go with");
    lathe_weights_release(weights);
    weights_sample_free(&sample);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(elements_round_to_the_nearest_or_the_even),
        cmocka_unit_test(a_scale_a_row_gives_the_references_bits),
        cmocka_unit_test(so_does_a_row_too_long_for_registers),
        cmocka_unit_test(so_does_a_scale_for_each_128),
        cmocka_unit_test(other_weights_are_refused),
        cmocka_unit_test(the_tuner_finds_every_kernel_right),
    };
    return RUN_ON_EVERY_DEVICE(tests);
}
