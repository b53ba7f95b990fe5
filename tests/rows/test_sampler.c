/* Sampling: the tokens that may be drawn and how often they are, against f64. */
#include "base/util.h"
#include "conformance/guarded.h"
#include "conformance/scale.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { ROWS = 10 };

/* A plan with its operands. Row r of the logits goes with settings[r]. */
typedef struct bench {
    const fixture *f;
    lathe_sampler *plan;
    host_matrix logits;
    float *values;
    lathe_sampling settings[ROWS];
} bench;

typedef struct shape {
    int64_t n, ld;
    lathe_dtype dtype;
    const char *cuda, *opencl;
} shape;

/* Blocks and clusters as on a GPU, of several spans and of one; then what a vocabulary gets. */
static const shape spanned = {3001, 3003, LATHE_BF16, "cuda-sample:64,1", "opencl-sample:64"};
static const shape clustered = {2000, 2000, LATHE_F16, "cuda-sample:32,4", NULL};
static const shape vocabulary = {128256, 128256, LATHE_F32, NULL, NULL};

static bench open_bench(const fixture *f, const shape *of, uint64_t seed) {
    bench it = {f, .logits = {NULL, ROWS, of->n, of->ld, of->dtype, false}};
    const char *kernel = f->info.backend != LATHE_BACKEND_CUDA                  ? of->opencl
                         : f->info.compute_capability >= 90 || of != &clustered ? of->cuda
                                                                                : NULL;
    assert_ok(lathe_sampler_create(f->device,
                                   LATHE_SAMPLER_DESC(.m = ROWS, .n = of->n, .ld = of->ld,
                                                      .dtype = of->dtype, .kernel = kernel),
                                   &it.plan));
    it.logits.values = it.values = random_elements(&seed, ROWS * of->n, of->dtype);
    return it;
}

static void close_bench(bench *it) {
    lathe_sampler_release(it->plan);
    free(it->values);
}

static lathe_buffer *upload(const fixture *f, const void *data, size_t size) {
    lathe_buffer *made;
    assert_ok(lathe_buffer_create(
        f->stream,
        LATHE_BUFFER_DESC(.size = size, .data = data, .flags = data ? 0 : LATHE_BUFFER_ZEROED),
        &made));
    return made;
}

/* Launches one executable `draws` times. The caller frees the history, [m][draws + 1], whose first
 * column is not written. */
static int32_t *draw(const bench *it, int64_t m, int draws, bool misaligned) {
    lathe_stream *stream = it->f->stream;
    placed logits;
    upload_guarded(it->f, &it->logits, 1, misaligned, (placed *[]){&logits});
    const size_t size = (size_t)m * (size_t)(draws + 1) * sizeof(int32_t);
    int32_t lengths[ROWS], tokens[ROWS], *history = allocate_or_abort(size);
    for (int r = 0; r < ROWS; r++)
        lengths[r] = 1;
    lathe_sampler_args args = {sizeof args,
                               logits.buffer,
                               upload(it->f, NULL, sizeof tokens),
                               upload(it->f, it->settings, sizeof it->settings),
                               upload(it->f, lengths, sizeof lengths),
                               upload(it->f, NULL, size),
                               draws + 1,
                               .m = 1,
                               .logits_offset = logits.offset};
    lathe_graph *graph;
    lathe_executable *step;
    lathe_node node;
    assert_ok(lathe_graph_create(it->f->device, &graph));
    assert_ok(lathe_graph_add_sampler(graph, NULL, it->plan, &args, &node));
    assert_ok(lathe_graph_instantiate(graph, &step, NULL));
    args.m = m;
    assert_ok(lathe_executable_update_sampler(step, node, it->plan, &args));
    for (int i = 0; i < draws; i++)
        assert_ok(misaligned ? lathe_sampler_run(it->plan, stream, &args)
                             : lathe_executable_launch(step, stream));
    assert_ok(lathe_buffer_read(stream, args.history, 0, history, size));
    assert_ok(lathe_buffer_read(stream, args.tokens, 0, tokens, sizeof tokens));
    assert_ok(lathe_buffer_read(stream, args.lengths, 0, lengths, sizeof lengths));
    for (int r = 0; r < ROWS; r++) {
        assert_int_equal(lengths[r], r < m ? draws + 1 : 1);
        assert_int_equal(tokens[r], r < m ? history[r * (draws + 1) + draws] : 0);
    }
    lathe_buffer *const buffers[] = {args.logits, args.tokens, args.sampling, args.lengths,
                                     args.history};
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        lathe_buffer_release(buffers[i]);
    lathe_executable_release(step);
    lathe_graph_release(graph);
    return history;
}

typedef struct entry {
    double logit, probability;
    int32_t token;
} entry;

static int by_logit(const void *left, const void *right) {
    const entry *a = left, *b = right;
    return a->logit != b->logit ? (a->logit < b->logit) - (a->logit > b->logit)
                                : a->token - b->token;
}

/* The header's definition, by sorting. Gives how many of the sorted tokens may be drawn. */
static int64_t distribution(const float *logits, int64_t n, lathe_sampling how, entry *sorted) {
    for (int32_t i = 0; i < n; i++)
        sorted[i] = (entry){isnan(logits[i]) ? -INFINITY : logits[i], 1, i};
    qsort(sorted, (size_t)n, sizeof *sorted, by_logit);
    if (!(how.temperature > 0) || isinf(sorted->logit))
        return 1;
    const double least = sorted[how.top_k > 0 && how.top_k < n ? how.top_k - 1 : n - 1].logit;
    int64_t count = 0, kept = 0;
    double all = 0, held = 0;
    for (; count < n && sorted[count].logit >= least && !isinf(sorted[count].logit); count++)
        all += sorted[count].probability =
            exp((sorted[count].logit - sorted->logit) / how.temperature);
    const double bar = how.top_p > 0 && how.top_p < 1 ? (how.top_p + 1e-6) * all : INFINITY;
    for (; kept < count && (held < bar || sorted[kept].logit == sorted[kept - 1].logit); kept++)
        held += sorted[kept].probability;
    for (int64_t i = 0; i < kept; i++)
        sorted[i].probability /= held;
    return kept;
}

/* Pearson's test, on runs of tokens that each expect 20 draws or more. */
static void check_row(const bench *it, int row, const int32_t *drawn, int draws) {
    const int64_t n = it->logits.columns;
    entry *sorted = allocate_or_abort((size_t)n * sizeof *sorted);
    int *counts =
        memset(allocate_or_abort((size_t)n * sizeof *counts), 0, (size_t)n * sizeof *counts);
    const int64_t kept = distribution(it->values + row * n, n, it->settings[row], sorted);
    for (int i = 0; i < draws; i++) {
        assert_in_range(drawn[i], 0, n - 1);
        counts[drawn[i]]++;
    }
    double statistic = 0, expected = 0, seen = 0, left = draws;
    int classes = 0, allowed = 0;
    for (int64_t i = 0; i < kept; i++) {
        expected += sorted[i].probability * draws, left -= sorted[i].probability * draws;
        seen += counts[sorted[i].token], allowed += counts[sorted[i].token];
        if (i + 1 == kept || (expected >= 20 && left >= 20)) {
            statistic += pow(seen - expected, 2) / expected;
            classes++, expected = seen = 0;
        }
    }
    /* Laurent and Massart's bound, which chance passes less than once in a million times. */
    const double limit = classes + 2 * sqrt(14.0 * classes) + 28;
    if (allowed != draws || statistic > limit)
        fail_msg(
            "n %lld, row %d: %d of %d draws are among the %lld tokens allowed; chi-squared is %.1f "
            "over %d classes; it drew %d first, and %d is likeliest",
            (long long)n, row, allowed, draws, (long long)kept, statistic, classes, *drawn,
            sorted->token);
    free(sorted);
    free(counts);
}

static void check_draws(const bench *it, int64_t m, int draws) {
    int32_t *history = draw(it, m, draws, false);
    for (int row = 0; row < m; row++)
        check_row(it, row, history + row * (draws + 1) + 1, draws);
    free(history);
}

static void check_distribution(const fixture *f, const shape *of, int draws) {
    static const lathe_sampling settings[ROWS] = {
        {.temperature = 1, .top_k = 5, .top_p = 0.7f},
        {.temperature = 0},
        {.temperature = 1},
        {.temperature = 0.5f, .top_p = 0.9f},
        {.temperature = 3, .top_k = 40},
        {.temperature = 2, .top_k = 3},
        {.temperature = 100, .top_p = 0.001f},
        {.temperature = 4, .top_k = 700, .top_p = 0.5f},
        {.temperature = 1, .top_k = 1},
        {.temperature = 1.5f, .top_k = INT32_MAX, .top_p = 1},
    };
    uint64_t seed = test_seed();
    bench it = open_bench(f, of, seed);
    for (int row = 0; row < ROWS; row++) {
        it.settings[row] = settings[row];
        it.settings[row].seed = test_seed() + (uint64_t)row;
        /* A few likely tokens, and a long tail. Some rows are all negative. */
        float *x = it.values + row * of->n;
        for (int64_t i = 0; i < of->n; i++)
            x[i] = row % 3 == 1 ? -4 * fabsf(x[i]) : 4 * x[i];
        for (int i = 0; i < 12 && row % 3 != 1; i++)
            x[i ? random_between(&seed, 0, of->n - 1) : of->n - 1] = 14 - (float)i / 2;
    }
    check_draws(&it, scale_of(f) == SCALE_TINY ? 2 : ROWS, draws);
    close_bench(&it);
}

static void tokens_are_drawn_as_often_as_f64_says(void **state) {
    const int draws[][3] = {[SCALE_TINY] = {1, 1, 0},
                            [SCALE_SMALL] = {200, 1500, 3},
                            [SCALE_LARGE] = {4000, 4000, 4000}};
    const shape *shapes[] = {&spanned, &clustered, &vocabulary};
    for (size_t i = 0; i < COUNT_OF(shapes) && draws[scale_of(*state)][i]; i++)
        check_distribution(*state, shapes[i], draws[scale_of(*state)][i]);
}

static void odd_logits_and_settings_do_as_the_header_says(void **state) {
    if (scale_of(*state) == SCALE_TINY)
        skip_because("it is too slow under a sanitizer");
    const shape *shapes[] = {&spanned, &clustered};
    for (size_t s = 0; s < COUNT_OF(shapes); s++) {
        const int64_t n = shapes[s]->n;
        bench it = open_bench(*state, shapes[s], test_seed());
        static const struct {
            float most, first, second, last;
            lathe_sampling how;
        } rows[ROWS] = {
            {NAN, NAN, -INFINITY, -NAN, {.temperature = 1, .top_k = 2, .top_p = 0.5f}},
            {NAN, -3, -INFINITY, -4, {.temperature = 1, .top_k = 50}},
            {-INFINITY, -60000, NAN, 1, {.temperature = INFINITY}},
            {1, NAN, INFINITY, INFINITY, {.temperature = 1}},
            {-1, -0.0f, 0.0f, 0.0f, {.temperature = 0}},
            {-1, 0.0f, -0.0f, 0.0f, {.temperature = 1, .top_k = 1}},
            {2, 2, 2, 2, {.temperature = 1, .top_k = 3, .top_p = 0.01f}},
            {0, 5, 6, 6, {.temperature = 1e-30f, .top_p = 1e-30f}},
            {0, 5, 6, 7, {.temperature = NAN}},
            {NAN, 5, 6, 7, {.temperature = 1, .top_k = -1, .top_p = NAN}},
        };
        for (int row = 0; row < ROWS; row++) {
            float *x = it.values + row * n;
            for (int64_t i = 0; i < n; i++)
                x[i] = rows[row].most;
            x[7] = rows[row].first, x[n / 2] = rows[row].second, x[n - 1] = rows[row].last;
            it.settings[row] = rows[row].how;
        }
        check_draws(&it, ROWS, 100);
        close_bench(&it);
    }
}

static void the_seed_alone_decides_the_tokens(void **state) {
    if (scale_of(*state) == SCALE_TINY)
        skip_because("it is too slow under a sanitizer");
    enum { DRAWS = 16, ROW_BYTES = (DRAWS + 1) * sizeof(int32_t) };
    bench it = open_bench(*state, &clustered, test_seed());
    for (int row = 0; row < ROWS; row++) {
        memmove(it.values + row * clustered.n, it.values, (size_t)clustered.n * sizeof(float));
        it.settings[row] =
            (lathe_sampling){row == 2, .temperature = 1, .top_p = 0.5f, .top_k = 999};
    }
    int32_t *first = draw(&it, ROWS, DRAWS, false), *again = draw(&it, 1, DRAWS, true);
    assert_memory_equal(first, again, ROW_BYTES);
    assert_memory_equal(first, first + DRAWS + 1, ROW_BYTES);
    assert_memory_not_equal(first, first + 2 * (DRAWS + 1), ROW_BYTES);
    free(first);
    free(again);
    close_bench(&it);
}

static void idle_and_full_rows_leave_the_history_alone(void **state) {
    const fixture *f = *state;
    bench it = open_bench(f, &clustered, test_seed());
    for (int row = 0; row < ROWS; row++)
        it.values[row * clustered.n + 100 + row] = 2;
    placed logits;
    upload_guarded(f, &it.logits, 1, false, (placed *[]){&logits});
    enum { TOKENS = 0, LENGTHS = 5, HISTORY = 10, WORDS = 26 };
    int32_t words[WORDS] = {[LENGTHS] = 0, -4, 2, 3, INT32_MAX};
    lathe_buffer *all = upload(f, words, sizeof words);
    lathe_sampler_args args = {
        sizeof args, logits.buffer, all,        NULL, all,         all,        3,
        5,           logits.offset, 4 * TOKENS, 0,    4 * LENGTHS, 4 * HISTORY};
    assert_ok(lathe_sampler_run(it.plan, f->stream, &args));
    assert_ok(lathe_buffer_read(f->stream, all, 0, words, sizeof words));
    const int32_t wanted[WORDS] = {
        100, 101, 102, 103, 104, 0, -4, 3, 4, INT32_MAX, [HISTORY + 8] = 102};
    assert_memory_equal(words, wanted, sizeof words);

    args.history_length = 0;
    assert_fails(lathe_sampler_run(it.plan, f->stream, &args), LATHE_ERROR_INVALID,
                 "history_length is 0");
    args.lengths = NULL;
    assert_fails(lathe_sampler_run(it.plan, f->stream, &args), LATHE_ERROR_INVALID,
                 "needs `lengths`");
    args.history = NULL, args.history_length = 3;
    assert_fails(lathe_sampler_run(it.plan, f->stream, &args), LATHE_ERROR_INVALID,
                 "there is no `history`");
    args.history_length = 0, args.sampling = all;
    assert_fails(lathe_sampler_run(it.plan, f->stream, &args), LATHE_ERROR_INVALID, "`sampling`");
    lathe_sampler *plan;
    assert_fails(
        lathe_sampler_create(f->device, LATHE_SAMPLER_DESC(.m = 1, .n = 9, .ld = 8), &plan),
        LATHE_ERROR_INVALID, "ld is 8");
    lathe_buffer_release(all);
    lathe_buffer_release(logits.buffer);
    close_bench(&it);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tokens_are_drawn_as_often_as_f64_says),
        cmocka_unit_test(odd_logits_and_settings_do_as_the_header_says),
        cmocka_unit_test(the_seed_alone_decides_the_tokens),
        cmocka_unit_test(idle_and_full_rows_leave_the_history_alone),
    };
    return RUN_ON_EVERY_DEVICE(tests);
}
