/* Running a plan never compiles, not even inside the driver. PoCL writes a library into its cache
 * each time that it compiles, so this program gives it an empty one and counts them. */
#include "base/util.h"
#include "ops/matmul/matmul.h"
#include "support/harness.h"
#include "support/process.h"
#include "support/random_weights.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>

/* With so many rows, each family's grid passes the width at which PoCL compiles another variant. */
enum { N = 64, K = 128, MANY_ROWS = 66000, MANY_GROUP_ROWS = 17000, MOST_DECODE_ROWS = 128 };

static size_t count_compilations(void) {
    glob_t found;
    glob(format_text("%s/*/*/*/*/*.so", getenv("POCL_CACHE_DIR")), 0, NULL, &found);
    const size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

static lathe_buffer *zeros(const fixture *f, size_t floats) {
    lathe_buffer *buffer;
    assert_ok(lathe_buffer_create(f->stream, LATHE_BUFFER_DESC(.size = 4 * floats), &buffer));
    assert_ok(lathe_buffer_fill(f->stream, buffer, 0, 4 * floats, "", 1));
    return buffer;
}

static void run_in_a_graph(const fixture *f, lathe_matmul *plan, const lathe_matmul_args *args) {
    lathe_graph *graph;
    lathe_executable *executable;
    assert_ok(lathe_stream_begin_capture(f->stream));
    assert_ok(lathe_matmul_run(plan, f->stream, args, 1, 0));
    assert_ok(lathe_stream_end_capture(f->stream, &graph));
    assert_ok(lathe_graph_instantiate(graph, &executable, NULL));
    assert_ok(lathe_executable_launch(executable, f->stream));
    lathe_executable_release(executable);
    lathe_graph_release(graph);
}

/* Releases the plan. Without weights, B is a buffer. */
static void expect_no_compiling(const fixture *f, lathe_matmul *plan, lathe_weights *weights,
                                int64_t most) {
    const size_t before = count_compilations();
    assert_true(before > 0);
    lathe_buffer *a = zeros(f, (size_t)most * K), *b = weights ? NULL : zeros(f, N * K);
    lathe_buffer *c = zeros(f, (size_t)most * N);
    const int64_t rows[] = {1, 2, 3, 17, most / 3, most};
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        const lathe_matmul_args *args =
            LATHE_MATMUL_ARGS(.a = a, .b = b, .c = c, .m = rows[i], .weights = weights);
        run_in_a_graph(f, plan, args);
        assert_ok(lathe_matmul_run(plan, f->stream, args, 1, 0));
        assert_ok(lathe_stream_synchronize(f->stream));
        assert_int_equal(count_compilations(), before);
    }
    lathe_buffer_release(a);
    lathe_buffer_release(b);
    lathe_buffer_release(c);
    lathe_matmul_release(plan);
}

static lathe_status create(const fixture *f, lathe_weights *weights, const char *kernel, int64_t m,
                           lathe_matmul **plan) {
    return lathe_matmul_create(f->device,
                               LATHE_MATMUL_DESC(.min_m = 1, .m = m, .n = N, .k = K,
                                                 .dtype = LATHE_F32, .kernel = kernel,
                                                 .weights = weights),
                               plan);
}

static void the_default_plan_runs_without_compiling(void **state) {
    REQUIRE_POCL(state);
    lathe_matmul *plan;
    assert_ok(create(*state, NULL, NULL, 17, &plan));
    expect_no_compiling(*state, plan, NULL, 17);
}

static lathe_weights *draw_weights(const fixture *f, const char *variant, int64_t n) {
    uint64_t seed = 1;
    weights_sample sample = weights_sample_draw(weights_variant_named(variant), n, K, 1, &seed);
    lathe_weights *weights;
    assert_ok(lathe_weights_create(f->stream, &sample.desc, &weights));
    assert_ok(lathe_stream_synchronize(f->stream));
    weights_sample_free(&sample);
    return weights;
}

/* The settings for one row make the most blocks, and pinned they serve every M. */
static void every_family_runs_without_compiling(void **state) {
    REQUIRE_POCL(state);
    const fixture *f = *state;
    lathe_weights *packed = draw_weights(f, "gptq-act-order", N); /* adds a gather to each run */
    for (const plan_family *const *family = matmul_families; *family; family++) {
        if ((*family)->backend != LATHE_BACKEND_OPENCL)
            continue;
        lathe_matmul *single, *plan;
        lathe_weights *weights = NULL;
        if (create(f, weights, (*family)->name, 1, &single) != LATHE_OK)
            assert_ok(create(f, weights = packed, (*family)->name, 1, &single));
        lathe_matmul_info info = {.struct_size = sizeof info};
        assert_ok(lathe_matmul_get_info(single, 1, &info));
        int64_t most = (*family)->for_gpus ? MANY_GROUP_ROWS : MANY_ROWS;
        if (create(f, weights, info.kernel, most, &plan) != LATHE_OK)
            assert_ok(create(f, weights, info.kernel, most = MOST_DECODE_ROWS, &plan));
        expect_no_compiling(f, plan, weights, most);
        lathe_matmul_release(single);
    }
    lathe_weights_release(packed);
}

static void weights_expand_without_compiling(void **state) {
    REQUIRE_POCL(state);
    const fixture *f = *state;
    for (int64_t n = 8; n <= 1024; n *= 128) {
        lathe_weights *weights = draw_weights(f, "gptq-g128", n);
        lathe_buffer *to = zeros(f, (size_t)n * K);
        const size_t before = count_compilations();
        assert_ok(lathe_weights_expand(weights, f->stream, LATHE_EXPAND_ARGS(.to = to)));
        assert_ok(lathe_stream_synchronize(f->stream));
        assert_int_equal(count_compilations(), before);
        lathe_buffer_release(to);
        lathe_weights_release(weights);
    }
}

int main(void) {
    setenv("POCL_CACHE_DIR", temp_folder(), 1);
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_default_plan_runs_without_compiling),
                                       cmocka_unit_test(every_family_runs_without_compiling),
                                       cmocka_unit_test(weights_expand_without_compiling)};
    return RUN_ON_EVERY_DEVICE(tests);
}
