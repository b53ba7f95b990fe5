/* The rotation of the weights, and the check that a benchmark's figures rest on. */
#include "bench/matmul/reference.h"
#include "support/harness.h"

#include <math.h>
#include <stdlib.h>

enum { M = 3, N = 40, K = 24 };

static const bench_case small = {.name = "small", .m = M, .n = N, .k = K, .dtype = LATHE_F32};

typedef struct recorder {
    multiplier base;
    operands *next;
} recorder;

static lathe_status record(const multiplier *base, size_t stage_index, const operands *these,
                           lathe_stream *stream) {
    (void)stage_index, (void)stream;
    *((recorder *)base)->next++ = *these;
    return LATHE_OK;
}

typedef struct trial {
    bench_site site;
    matmul_workload *work;
    recorder *who;
} trial;

static void trial_begin(trial *it, const fixture *f, const bench_case *item, conditions under) {
    workload *work;
    it->site = (bench_site){.context = {f->device, f->stream, f->info}, .under = under};
    assert_int_equal(matmul_workload_create(&it->site, item, &work), EXIT_OK);
    it->work = (matmul_workload *)work;
    it->who = calloc(1, sizeof *it->who);
    if (!it->who)
        abort();
    it->who->base.multiply = record;
    assert_int_equal(multiplier_init(&it->who->base, work), EXIT_OK);
}

static void trial_end(trial *it) {
    contestant_free(&it->who->base.base);
    matmul_workload_destroy(&it->work->base);
    random_runs_free(&it->site.data);
}

static verdict judge(const fixture *f, const sample *expected, const contestant *who,
                     const float *c) {
    verdict worst;
    if (c)
        assert_ok(lathe_buffer_write(f->stream, who->outputs[0], 0, c, sizeof(float[M * N])));
    assert_int_equal(sample_check(expected, who, &worst), EXIT_OK);
    return worst;
}

static void one_wrong_or_unwritten_element_is_found(void **state) {
    const fixture *f = *state;
    trial it;
    trial_begin(&it, f, &small, (conditions){.hot = true});
    contestant *who = &it.who->base.base;
    sample expected;
    assert_int_equal(matmul_expect(&it.work->base, &expected), EXIT_OK);

    float a[M * K], b[N * K], c[M * N] = {0};
    assert_ok(lathe_buffer_read(f->stream, it.work->input, 0, a, sizeof a));
    assert_ok(lathe_buffer_read(f->stream, it.work->weights, 0, b, sizeof b));
    for (int i = 0; i < M * N; i++)
        for (int k = 0; k < K; k++)
            c[i] += it.work->stages[0].alpha * a[i / N * K + k] * b[i % N * K + k];
    assert_true(judge(f, &expected, who, c).error <= expected.limit);

    c[N + 17] += 0.001F;
    const verdict worst = judge(f, &expected, who, c);
    assert_true(worst.error > expected.limit);
    assert_int_equal(worst.row, 1);
    assert_int_equal(worst.column, 17);

    assert_int_equal(contestant_poison(who), EXIT_OK);
    assert_true(isinf(judge(f, &expected, who, NULL).error));

    free(expected.elements);
    trial_end(&it);
}

static void a_chain_reads_its_own_output_and_ever_new_weights(void **state) {
    const fixture *f = *state;
    const bench_case block = {
        .m = 2, .n = 256, .k = 512, .dtype = LATHE_BF16, .gated = true, .mlp = true};
    trial it;
    trial_begin(&it, f, &block, (conditions){0});
    const matmul_workload *work = it.work;
    assert_true(lathe_buffer_is_frozen(work->weights));
    assert_int_equal(lathe_buffer_size(work->weights), work->base.rotation_bytes);
    assert_true(work->base.rotation_bytes >= 4 * f->info.cache_bytes);
    assert_int_equal(work->base.blocks, 16);

    operands calls[32];
    size_t offset = 0;
    for (uint64_t iteration = 0; iteration < work->base.copies; iteration++) {
        it.who->next = calls;
        assert_ok(contestant_call(it.who, iteration, f->stream));
        assert_ptr_equal(it.who->next, calls + 32);
        assert_ptr_equal(calls[1].residual, work->input);
        for (size_t i = 0; i < 32; i++) {
            assert_ptr_equal(calls[i].a, i ? calls[i - 1].c : work->input);
            assert_int_equal(calls[i].b_offset, offset);
            offset += (i % 2 ? 1 : 2) * sizeof(uint16_t[256][512]);
        }
    }
    assert_int_equal(offset, work->base.rotation_bytes);
    trial_end(&it);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_wrong_or_unwritten_element_is_found),
        cmocka_unit_test(a_chain_reads_its_own_output_and_ever_new_weights),
    };
    return RUN_ON_EVERY_DEVICE(tests);
}
