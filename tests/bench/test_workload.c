/* The rotation of the weights, and the check that a benchmark's figures rest on. */
#include "bench/reference.h"
#include "support/harness.h"

#include <math.h>

enum { M = 3, N = 40, K = 24 };

static const bench_case small = {.name = "small", .m = M, .n = N, .k = K, .dtype = LATHE_F32};

static device_context context_of(const fixture *f) {
    return (device_context){f->device, f->stream, f->info};
}

static verdict judge(const fixture *f, const reference *expected, const contestant *who,
                     const float *c) {
    verdict worst;
    if (c)
        assert_ok(lathe_buffer_write(f->stream, who->outputs[0], 0, c, sizeof(float[M * N])));
    assert_int_equal(reference_check(expected, who, f->stream, &worst), EXIT_OK);
    return worst;
}

static void one_wrong_or_unwritten_element_is_found(void **state) {
    const fixture *f = *state;
    const device_context context = context_of(f);
    random_runs data = {0};
    workload work;
    reference expected;
    contestant who = {0};
    assert_int_equal(
        workload_create(&context, &data, &small, (conditions){.hot = true}, NULL, &work), EXIT_OK);
    assert_int_equal(reference_create(&work, &expected), EXIT_OK);
    assert_int_equal(contestant_create(&who, &work, f->stream), EXIT_OK);

    float a[M * K], b[N * K], c[M * N] = {0};
    assert_ok(lathe_buffer_read(f->stream, work.input, 0, a, sizeof a));
    assert_ok(lathe_buffer_read(f->stream, work.weights, 0, b, sizeof b));
    for (int i = 0; i < M * N; i++)
        for (int k = 0; k < K; k++)
            c[i] += work.stages[0].alpha * a[i / N * K + k] * b[i % N * K + k];
    assert_true(judge(f, &expected, &who, c).error <= expected.limit);

    c[N + 17] += 0.001F;
    const verdict worst = judge(f, &expected, &who, c);
    assert_true(worst.error > expected.limit);
    assert_int_equal(worst.row, 1);
    assert_int_equal(worst.column, 17);

    assert_int_equal(contestant_poison(&who, f->stream), EXIT_OK);
    assert_true(isinf(judge(f, &expected, &who, NULL).error));

    contestant_destroy(&who);
    reference_destroy(&expected);
    workload_destroy(&work);
    random_runs_free(&data);
}

typedef struct recorder {
    contestant base;
    operands *next;
} recorder;

static lathe_status record(const contestant *base, size_t stage_index, const operands *these,
                           lathe_stream *stream) {
    (void)stage_index, (void)stream;
    *((recorder *)base)->next++ = *these;
    return LATHE_OK;
}

static void a_chain_reads_its_own_output_and_ever_new_weights(void **state) {
    const fixture *f = *state;
    const device_context context = context_of(f);
    const bench_case block = {
        .m = 2, .n = 256, .k = 512, .dtype = LATHE_BF16, .gated = true, .mlp = true};
    random_runs data = {0};
    workload work;
    assert_int_equal(workload_create(&context, &data, &block, (conditions){0}, NULL, &work),
                     EXIT_OK);
    assert_true(lathe_buffer_is_frozen(work.weights));
    assert_true(lathe_buffer_size(work.weights) >= 4 * f->info.cache_bytes);
    assert_int_equal(work.blocks, 16);

    operands calls[32];
    recorder who = {.base.multiply = record};
    assert_int_equal(contestant_create(&who.base, &work, f->stream), EXIT_OK);
    size_t offset = 0;
    for (uint64_t iteration = 0; iteration < work.copies; iteration++) {
        who.next = calls;
        assert_ok(contestant_call(&who, iteration, f->stream));
        assert_ptr_equal(who.next, calls + 32);
        assert_ptr_equal(calls[1].residual, work.input);
        for (size_t i = 0; i < 32; i++) {
            assert_ptr_equal(calls[i].a, i ? calls[i - 1].c : work.input);
            assert_int_equal(calls[i].b_offset, offset);
            offset += (i % 2 ? 1 : 2) * sizeof(uint16_t[256][512]);
        }
    }
    assert_int_equal(offset, lathe_buffer_size(work.weights));

    contestant_destroy(&who.base);
    workload_destroy(&work);
    random_runs_free(&data);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_wrong_or_unwritten_element_is_found),
        cmocka_unit_test(a_chain_reads_its_own_output_and_ever_new_weights),
    };
    return RUN_ON_EVERY_DEVICE(tests);
}
