/* Running a plan never compiles, not even inside the driver. PoCL writes a library into its cache
 * each time that it compiles, so this program gives it an empty one and counts them. */
#include "base/util.h"
#include "ops/matmul/matmul.h"
#include "support/harness.h"
#include "support/process.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>

/* With so many rows, each family's grid passes the width at which PoCL compiles another variant. */
enum { N = 64, K = 32, MANY_ROWS = 70000, MOST_DECODE_ROWS = 128 };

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

/* Releases the plan. */
static void expect_no_compiling(const fixture *f, lathe_matmul *plan, int64_t most) {
    const size_t before = count_compilations();
    assert_true(before > 0);
    lathe_buffer *a = zeros(f, (size_t)most * K), *b = zeros(f, N * K);
    lathe_buffer *c = zeros(f, (size_t)most * N);
    const int64_t rows[] = {1, 2, 3, 17, most / 3, most};
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        const lathe_matmul_args *args = LATHE_MATMUL_ARGS(.a = a, .b = b, .c = c, .m = rows[i]);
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

static lathe_status create(const fixture *f, const char *kernel, int64_t m, lathe_matmul **plan) {
    return lathe_matmul_create(
        f->device,
        LATHE_MATMUL_DESC(.min_m = 1, .m = m, .n = N, .k = K, .dtype = LATHE_F32, .kernel = kernel),
        plan);
}

static void the_default_plan_runs_without_compiling(void **state) {
    REQUIRE_POCL(state);
    lathe_matmul *plan;
    assert_ok(create(*state, NULL, 40, &plan));
    expect_no_compiling(*state, plan, 40);
}

/* The settings for one row make the most blocks, and pinning them makes one kernel serve every M.
 */
static void every_family_runs_without_compiling(void **state) {
    REQUIRE_POCL(state);
    size_t tested = 0;
    for (const plan_family *const *family = matmul_families; *family; family++) {
        lathe_matmul *single, *plan;
        if ((*family)->backend != LATHE_BACKEND_OPENCL ||
            create(*state, (*family)->name, 1, &single) != LATHE_OK)
            continue;
        lathe_matmul_info info = {.struct_size = sizeof info};
        assert_ok(lathe_matmul_get_info(single, 1, &info));
        int64_t most = MANY_ROWS;
        if (create(*state, info.kernel, most, &plan) != LATHE_OK)
            assert_ok(create(*state, info.kernel, most = MOST_DECODE_ROWS, &plan));
        expect_no_compiling(*state, plan, most);
        lathe_matmul_release(single);
        tested++;
    }
    assert_true(tested >= 3);
}

int main(void) {
    setenv("POCL_CACHE_DIR", temp_folder(), 1);
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_default_plan_runs_without_compiling),
                                       cmocka_unit_test(every_family_runs_without_compiling)};
    return RUN_ON_EVERY_DEVICE(tests);
}
