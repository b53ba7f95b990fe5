/* Matmuls that each depend on the one before, with no wait between them. The weights are signed
 * permutations, so every kernel must give exactly the host's result. */
#include "base/util.h"
#include "contenders.h"
#include "reference.h"

#include <stdlib.h>
#include <string.h>

enum { MATRICES = 3, REWRITES = 8 };

typedef struct chain {
    const fixture *f;
    size_t m, width, steps;
    size_t *source[MATRICES]; /* the column of A that each output takes */
    lathe_buffer *weights[MATRICES];
    float *start;
    uint16_t *bits;
    lathe_buffer *x[2];
} chain;

static void *zeroed(size_t count, size_t size) {
    void *memory = calloc(count, size);
    if (!memory)
        abort();
    return memory;
}

static float sign_of(size_t column) {
    return column % 3 ? 1 : -1;
}

static float beta_at(size_t step) {
    return step % 5 == 4 ? 0.5F : 0;
}

static lathe_buffer *upload(const chain *it, const float *values, size_t count) {
    uint16_t *bits = zeroed(count, sizeof *bits);
    assert_ok(lathe_dtype_convert(bits, LATHE_BF16, values, LATHE_F32, count));
    lathe_buffer *buffer;
    assert_ok(lathe_buffer_create(
        it->f->stream, LATHE_BUFFER_DESC(.size = count * sizeof *bits, .data = bits), &buffer));
    free(bits);
    return buffer;
}

static void chain_create(const fixture *f, size_t m, size_t width, size_t steps, chain *it) {
    *it = (chain){.f = f, .m = m, .width = width, .steps = steps};
    uint64_t seed = test_seed();
    for (size_t w = 0; w < MATRICES; w++) {
        size_t *source = it->source[w] = zeroed(width, sizeof *source);
        for (size_t i = 0; i < width; i++) {
            const size_t j = random_below(&seed, i + 1);
            source[i] = source[j];
            source[j] = i;
        }
        float *matrix = zeroed(width * width, sizeof *matrix);
        for (size_t i = 0; i < width; i++)
            matrix[i * width + source[i]] = sign_of(i);
        it->weights[w] = upload(it, matrix, width * width);
        assert_ok(lathe_buffer_freeze(it->weights[w]));
        free(matrix);
    }
    it->start = random_elements(&seed, (int64_t)(m * width), LATHE_BF16);
    it->bits = zeroed(m * width, sizeof *it->bits);
}

static void chain_release(chain *it) {
    for (size_t w = 0; w < MATRICES; w++) {
        free(it->source[w]);
        lathe_buffer_release(it->weights[w]);
    }
    free(it->start);
    free(it->bits);
}

/* The caller frees it. */
static float *expected_end(const chain *it) {
    const size_t count = it->m * it->width;
    float *x[2] = {zeroed(count, sizeof(float)), zeroed(count, sizeof(float))};
    memcpy(x[0], it->start, count * sizeof(float));
    for (size_t step = 0; step < it->steps; step++) {
        const size_t *source = it->source[step % MATRICES];
        const float *from = x[step % 2], beta = beta_at(step);
        float *to = x[1 - step % 2];
        for (size_t row = 0; row < count; row += it->width)
            for (size_t i = 0; i < it->width; i++)
                to[row + i] = sign_of(i) * from[row + source[i]] + beta * to[row + i];
        if (beta == 0)
            continue;
        assert_ok(lathe_dtype_convert(it->bits, LATHE_BF16, to, LATHE_F32, count));
        assert_ok(lathe_dtype_convert(to, LATHE_F32, it->bits, LATHE_BF16, count));
    }
    free(x[1 - it->steps % 2]);
    return x[it->steps % 2];
}

static bool holds(const chain *it, lathe_buffer *buffer, size_t offset, const float *expected,
                  const char *kernel, const char *how) {
    const size_t count = it->m * it->width;
    const lathe_status status =
        lathe_buffer_read(it->f->stream, buffer, offset, it->bits, count * sizeof *it->bits);
    if (status != LATHE_OK)
        fail_msg("%s, m %zu, %s: %s", kernel, it->m, how, lathe_last_error());
    float *got = zeroed(count, sizeof *got);
    assert_ok(lathe_dtype_convert(got, LATHE_F32, it->bits, LATHE_BF16, count));
    size_t wrong = 0;
    for (size_t i = 0; i < count; i++)
        if (got[i] != expected[i] && wrong++ < 4)
            print_message("FAILED %s, %zux%zux%zu, %s: C[%zu][%zu] is %g, but should be %g\n",
                          kernel, it->m, it->width, it->width, how, i / it->width, i % it->width,
                          got[i], expected[i]);
    free(got);
    return wrong == 0;
}

/* The plans take turns. */
static bool chain_is_right(chain *it, const contender *plans, size_t count, bool in_graph,
                           const float *expected) {
    lathe_stream *stream = it->f->stream;
    for (int i = 0; i < 2; i++)
        it->x[i] = upload(it, it->start, it->m * it->width);
    if (in_graph)
        assert_ok(lathe_stream_begin_capture(stream));
    for (size_t step = 0; step < it->steps; step++)
        assert_ok(lathe_matmul_run(plans[step % count].plan, stream,
                                   LATHE_MATMUL_ARGS(.a = it->x[step % 2],
                                                     .b = it->weights[step % MATRICES],
                                                     .c = it->x[1 - step % 2]),
                                   1, beta_at(step)));
    if (in_graph) {
        lathe_graph *graph;
        lathe_executable *executable;
        assert_ok(lathe_stream_end_capture(stream, &graph));
        assert_ok(lathe_graph_instantiate(graph, &executable, NULL));
        assert_ok(lathe_executable_launch(executable, stream));
        lathe_executable_release(executable);
        lathe_graph_release(graph);
    }
    const bool right =
        holds(it, it->x[it->steps % 2], 0, expected, count > 1 ? "all in turn" : plans->kernel,
              in_graph ? "a chain in a graph" : "a chain");
    lathe_buffer_release(it->x[0]);
    lathe_buffer_release(it->x[1]);
    return right;
}

/* One matmul writes the first rows of the next one's weights, which must not be loaded early. */
static bool fresh_weights_are_seen(chain *it, const contender *plan) {
    lathe_stream *stream = it->f->stream;
    const size_t count = it->m * it->width, bytes = count * sizeof *it->bits;
    float *values = zeroed(count, sizeof *values);
    for (size_t row = 0; row < it->m; row++)
        values[row * it->width + row] = 1;
    lathe_buffer *identity = upload(it, values, count), *x = upload(it, it->start, count);
    lathe_buffer *weights, *results;
    assert_ok(lathe_buffer_create(
        stream, LATHE_BUFFER_DESC(.size = bytes / it->m * it->width, .flags = LATHE_BUFFER_ZEROED),
        &weights));
    assert_ok(lathe_buffer_create(stream, LATHE_BUFFER_DESC(.size = REWRITES * bytes), &results));
    for (size_t i = 0; i < REWRITES; i++) {
        assert_ok(lathe_matmul_run(plan->plan, stream,
                                   LATHE_MATMUL_ARGS(.a = x, .b = it->weights[0], .c = weights),
                                   (float)(1 << i), 0));
        assert_ok(lathe_matmul_run(
            plan->plan, stream,
            LATHE_MATMUL_ARGS(.a = identity, .b = weights, .c = results, .c_offset = i * bytes), 1,
            0));
    }
    bool right = true;
    for (size_t i = 0; right && i < REWRITES; i++) {
        for (size_t row = 0; row < it->m; row++)
            for (size_t column = 0; column < it->m; column++)
                values[row * it->width + column] =
                    (float)(1 << i) * sign_of(row) *
                    it->start[column * it->width + it->source[0][row]];
        right = holds(it, results, i * bytes, values, plan->kernel, "weights just written");
    }
    lathe_buffer_release(identity);
    lathe_buffer_release(x);
    lathe_buffer_release(weights);
    lathe_buffer_release(results);
    free(values);
    return right;
}

static void each_matmul_sees_the_one_before(void **state) {
    const fixture *f = *state;
    static const size_t widths[] = {256, 128, 2048}, steps[] = {6, 60, 200};
    static const size_t rows[] = {8, 64, 256, 1, 16};
    const test_scale scale = scale_of(f);
    const size_t row_counts[] = {3, 1, COUNT_OF(rows)};
    size_t plans = 0, failures = 0;
    for (size_t i = 0; i < row_counts[scale]; i++) {
        const int64_t width = (int64_t)widths[scale];
        contenders all;
        contenders_create(
            f,
            LATHE_MATMUL_DESC(.m = (int64_t)rows[i], .n = width, .k = width, .dtype = LATHE_BF16),
            (lineup){0}, &all);
        chain it;
        chain_create(f, rows[i], widths[scale], steps[scale], &it);
        float *expected = expected_end(&it);
        for (int in_graph = 0; in_graph < 2 && all.count; in_graph++) {
            for (size_t j = 0; j < all.count; j++)
                failures += !chain_is_right(&it, &all.list[j], 1, in_graph, expected);
            failures += !chain_is_right(&it, all.list, all.count, in_graph, expected);
        }
        for (size_t j = 0; j < all.count; j++)
            failures += !fresh_weights_are_seen(&it, &all.list[j]);
        plans += all.count;
        failures += all.failures;
        free(expected);
        chain_release(&it);
        contenders_release(&all);
    }
    assert_int_equal(failures, 0);
    if (plans == 0)
        skip_because("the kernel in LATHE_TEST_KERNEL accepts none of these problems here");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_matmul_sees_the_one_before)};
    return RUN_ON_EVERY_DEVICE(tests);
}
