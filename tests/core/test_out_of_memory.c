/* With the card full of idle pool memory, calls that need some of it still work. It takes all the
 * card's memory for a moment, so nothing else may run beside it. */
#include "helpers.h"

enum { STACK_WORDS = 1024, GLOBAL_BYTES = 64 << 20 };

/* A launch of `deep` makes the driver set its stack aside for every thread that the card holds. */
static const char deep_source[] = "extern \"C\" __global__ void deep(int *out, int at) {\n"
                                  "    volatile int stack[WORDS];\n"
                                  "    for (int i = 0; i < WORDS; i++) stack[i] = i;\n"
                                  "    *out = stack[at];\n"
                                  "}\n";
static const char large_source[] = "__device__ char table[64 << 20];\n"
                                   "extern \"C\" __global__ void touch(int *out, int at) {\n"
                                   "    *out = ++table[at];\n"
                                   "}\n";

/* Leaves a few MiB at most. The memory is idle, but the stream has yet to be seen to finish. */
static lathe_pool *fill_the_card(const fixture *f) {
    lathe_pool *pool = new_pool(f->device, UINT64_MAX);
    lathe_buffer *all;
    assert_ok(lathe_buffer_create_largest(
        f->stream, LATHE_BUFFER_DESC(.size = SIZE_MAX, .pool = pool), 0, 0, &all));
    assert_ok(lathe_buffer_fill(f->stream, all, 0, 1, "", 1));
    lathe_buffer_release(all);
    uint64_t left;
    assert_ok(lathe_device_free_memory(f->device, &left));
    assert_in_range(left, 0, GLOBAL_BYTES / 2);
    return pool;
}

static void expect_given_back(const fixture *f, lathe_pool *pool, lathe_buffer *out, int wanted) {
    int got;
    assert_ok(lathe_buffer_read(f->stream, out, 0, &got, sizeof got));
    assert_int_equal(got, wanted);
    assert_int_equal(stats_of(pool).reserved_bytes, 0);
    lathe_pool_release(pool);
    lathe_buffer_release(out);
}

static lathe_kernel *build(const fixture *f, const char *source, const char *name, int words) {
    lathe_program *program;
    lathe_kernel *kernel;
    const char *text = format_text("#define WORDS %d\n%s", words, source);
    assert_ok(lathe_program_build(f->device, LATHE_PROGRAM_DESC(.source = text), &program, NULL));
    assert_ok(lathe_program_kernel(program, name, &kernel));
    return kernel;
}

static void a_module_with_a_large_global_loads(void **state) {
    const fixture *f = *state;
    if (f->info.backend != LATHE_BACKEND_CUDA)
        skip_because("needs CUDA");
    lathe_buffer *out = new_buffer(f->stream, sizeof(int), NULL, 0);
    lathe_pool *pool = fill_the_card(f);
    lathe_kernel *touch = build(f, large_source, "touch", 0);
    assert_ok(LATHE_LAUNCH(f->stream, touch, LATHE_BLOCKS(1, 1), out, 5));
    expect_given_back(f, pool, out, 1);
    lathe_program_release(lathe_kernel_program(touch));
    assert_ok(lathe_stream_synchronize(f->stream));
}

static void a_kernel_with_a_large_stack_launches(void **state) {
    const fixture *f = *state;
    if (f->info.backend != LATHE_BACKEND_CUDA)
        skip_because("needs CUDA");
    lathe_buffer *out = new_buffer(f->stream, sizeof(int), NULL, 0);
    lathe_kernel *deep = build(f, deep_source, "deep", STACK_WORDS);
    lathe_pool *pool = fill_the_card(f);
    assert_ok(LATHE_LAUNCH(f->stream, deep, LATHE_BLOCKS(1, 1), out, 7));
    expect_given_back(f, pool, out, 7);
    lathe_program_release(lathe_kernel_program(deep));
}

/* The driver keeps the stacks of the test before, so these are larger. */
static void so_does_a_graph_of_one(void **state) {
    const fixture *f = *state;
    if (f->info.backend != LATHE_BACKEND_CUDA)
        skip_because("needs CUDA");
    lathe_buffer *out = new_buffer(f->stream, sizeof(int), NULL, 0);
    lathe_kernel *deep = build(f, deep_source, "deep", 3 * STACK_WORDS);
    lathe_graph *graph;
    lathe_executable *executable;
    assert_ok(lathe_graph_create(f->device, &graph));
    assert_ok(
        lathe_graph_add_launch(graph, NULL, deep, LATHE_BLOCKS(1, 1), LATHE_ARGS(out, 9), NULL));
    lathe_pool *pool = fill_the_card(f);
    assert_ok(lathe_graph_instantiate(graph, &executable, NULL));
    assert_ok(lathe_executable_launch(executable, f->stream));
    expect_given_back(f, pool, out, 9);
    lathe_executable_release(executable);
    lathe_graph_release(graph);
    lathe_program_release(lathe_kernel_program(deep));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_module_with_a_large_global_loads),
        cmocka_unit_test(a_kernel_with_a_large_stack_launches),
        cmocka_unit_test(so_does_a_graph_of_one),
    };
    return RUN_ON_EVERY_DEVICE(tests);
}
