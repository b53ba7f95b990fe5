/* One executable at every size of batch. */
#include "backends/graph.h"
#include "common.h"
#include "core/device/device.h"
#include "core/graph/batch_cache.h"

#include <string.h>

enum { ROWS = 40, WIDTH = 256, ELEMENTS = ROWS * WIDTH, MANY = 1000 };

static const char source[] =
    "#include <lathe/kernel.h>\n"
    "LATHE_KERNEL void add(LATHE_GLOBAL int *x, int count, int amount) {\n"
    "    if (lathe_global_id(0) < count) x[lathe_global_id(0)] += amount;\n"
    "}\n"
    "LATHE_KERNEL void measure(LATHE_GLOBAL int *out, int64_t count) {\n"
    "    out[0] = lathe_global_size(0), out[1] = lathe_global_size(1), out[2] = count;\n"
    "}\n";

static lathe_program *program;
static lathe_kernel *add, *measure;
static lathe_matmul *plan;

/* The device's backend, with its graphs counted. */
static const graph_backend *real_graphs;
static int created, alive, launched;

static lathe_status count_create(backend_device *device, const graph_step *steps, size_t count,
                                 backend_graph **graph, size_t *failed) {
    created++, alive++;
    return real_graphs->create(device, steps, count, graph, failed);
}

static void count_destroy(backend_graph *graph) {
    alive--;
    real_graphs->destroy(graph);
}

static lathe_status count_launch(backend_graph *graph, backend_stream *stream, size_t *next) {
    launched++;
    return real_graphs->launch(graph, stream, next);
}

static int set_up(void **state) {
    const fixture *f = *state;
    static backend layer;
    static graph_backend graphs;
    if (f->device->backend != &layer) {
        layer = *f->device->backend, real_graphs = layer.graphs, graphs = *real_graphs;
        graphs.create = count_create, graphs.destroy = count_destroy, graphs.launch = count_launch;
        layer.graphs = &graphs;
        f->device->backend = &layer;
    }
    created = alive = launched = 0;
    assert_ok(lathe_program_build(f->device, LATHE_PROGRAM_DESC(.source = source), &program, NULL));
    assert_ok(lathe_program_kernel(program, "add", &add));
    assert_ok(lathe_program_kernel(program, "measure", &measure));
    assert_ok(lathe_matmul_create(f->device,
                                  LATHE_MATMUL_DESC(.m = ROWS, .min_m = 1, .n = WIDTH, .k = WIDTH,
                                                    .dtype = LATHE_BF16,
                                                    .flags = LATHE_MATMUL_OWN_KERNELS),
                                  &plan));
    return 0;
}

static int tear_down(void **state) {
    lathe_program_release(program);
    lathe_matmul_release(plan);
    assert_ok(lathe_device_synchronize(((const fixture *)*state)->device));
    assert_int_equal(alive, 0);
    return 0;
}

static lathe_buffer *random_matrix(const fixture *f, size_t rows, uint64_t seed) {
    static uint16_t bits[WIDTH * WIDTH];
    for (size_t i = 0; i < rows * WIDTH; i++) {
        const float value = random_signed_unit(&seed) / 4;
        assert_ok(lathe_dtype_convert(&bits[i], LATHE_BF16, &value, LATHE_F32, 1));
    }
    lathe_buffer *buffer;
    assert_ok(lathe_buffer_create(
        f->stream, LATHE_BUFFER_DESC(.size = rows * WIDTH * sizeof *bits, .data = bits), &buffer));
    return buffer;
}

/* hidden = input·Wᵀ for the tokens, and output = alpha·hidden·Wᵀ for the sequences. */
typedef struct layers {
    lathe_buffer *input, *weights, *hidden, *output;
} layers;

static layers new_layers(const fixture *f) {
    const layers made = {random_matrix(f, ROWS, 1), random_matrix(f, WIDTH, 2),
                         random_matrix(f, ROWS, 3), random_matrix(f, ROWS, 4)};
    assert_ok(lathe_buffer_freeze(made.weights));
    return made;
}

static void release_layers(const layers *it) {
    lathe_buffer_release(it->input);
    lathe_buffer_release(it->weights);
    lathe_buffer_release(it->hidden);
    lathe_buffer_release(it->output);
}

#define SECOND_LAYER(it, rows)                                                                     \
    LATHE_MATMUL_ARGS(.a = (it)->hidden, .b = (it)->weights, .c = (it)->output, .m = (rows))

static void run_layers(const fixture *f, const layers *it, int64_t tokens, int64_t sequences,
                       float alpha) {
    if (tokens)
        assert_ok(lathe_matmul_run(
            plan, f->stream,
            LATHE_MATMUL_ARGS(.a = it->input, .b = it->weights, .c = it->hidden, .m = tokens), 1,
            0));
    if (sequences)
        assert_ok(lathe_matmul_run(plan, f->stream, SECOND_LAYER(it, sequences), alpha, 0));
}

static void take_results(const fixture *f, const layers *it, uint16_t results[2][ELEMENTS]) {
    lathe_buffer *const buffers[] = {it->hidden, it->output};
    for (int i = 0; i < 2; i++) {
        assert_ok(lathe_buffer_read(f->stream, buffers[i], 0, results[i], sizeof results[i]));
        assert_ok(lathe_buffer_fill(f->stream, buffers[i], 0, sizeof results[i], "<", 1));
    }
}

/* The rows past the batch must be untouched too. */
static void expect_same_as_plain_runs(const fixture *f, lathe_executable *step, const layers *it,
                                      const int64_t sizes[2], size_t count, float alpha) {
    static uint16_t got[2][ELEMENTS], wanted[2][ELEMENTS];
    take_results(f, it, got);
    assert_ok(lathe_executable_launch_batch(step, f->stream, sizes, count));
    take_results(f, it, got);
    run_layers(f, it, sizes[0], sizes[1], alpha);
    take_results(f, it, wanted);
    assert_memory_equal(got, wanted, sizeof got);
}

static void every_size_gives_the_bits_of_a_plain_run(void **state) {
    const fixture *f = *state;
    const layers it = new_layers(f);
    assert_ok(lathe_stream_begin_capture(f->stream));
    run_layers(f, &it, LATHE_BATCH(0), LATHE_BATCH(0), 1);
    lathe_executable *step = end_and_instantiate(f->stream);
    for (int round = 0; round < 2; round++)
        for (int64_t size = 0; size <= ROWS; size++)
            expect_same_as_plain_runs(f, step, &it, (int64_t[]){size, size}, 1, 1);
    assert_int_equal(created, ROWS);
    assert_int_equal(launched, 2 * ROWS);

    assert_ok(lathe_buffer_thaw(it.weights));
    assert_fails(lathe_executable_launch_batch(step, f->stream, &(int64_t){3}, 1),
                 LATHE_ERROR_INVALID, "not frozen");
    lathe_executable_release(step);
    release_layers(&it);
}

static void two_sizes_and_updates_mix_at_random(void **state) {
    const fixture *f = *state;
    layers it = new_layers(f);
    assert_ok(lathe_stream_begin_capture(f->stream));
    run_layers(f, &it, LATHE_BATCH(0), LATHE_BATCH(1), 1);
    const lathe_node second = last_node(f->stream);
    lathe_executable *step = end_and_instantiate(f->stream);
    uint64_t seed = 7;
    float alpha = 1;
    for (int round = 0; round < 2 * BATCH_MOST_KEPT; round++) {
        if (random_below(&seed, 32) == 0) {
            alpha = (float)round;
            lathe_buffer_release(it.output);
            it.output = random_matrix(f, ROWS, seed);
            assert_ok(lathe_executable_update_matmul(step, second, plan,
                                                     SECOND_LAYER(&it, LATHE_BATCH(1)), alpha, 0));
        }
        const int64_t sizes[] = {(int64_t)random_below(&seed, ROWS + 1),
                                 (int64_t)random_below(&seed, ROWS + 1)};
        expect_same_as_plain_runs(f, step, &it, sizes, 2, alpha);
    }
    const int64_t others[] = {3, LATHE_BATCH(0)};
    for (size_t i = 0; i < 2; i++)
        assert_fails(
            lathe_executable_update_matmul(step, second, plan, SECOND_LAYER(&it, others[i]), 1, 0),
            LATHE_ERROR_INVALID, "LATHE_BATCH() just where the node has it");
    lathe_executable_release(step);
    release_layers(&it);
}

static void a_grid_and_an_argument_shrink_in_proportion(void **state) {
    const fixture *f = *state;
    lathe_buffer *out = new_zeros(f->stream, 3 * sizeof(int));
    static const struct {
        int32_t axis;
        uint64_t argument;
        int wanted[3];
    } cases[] = {{0, 0, {2, 10, 30}}, {1, 2, {4, 3, 9}}, {-1, 2, {4, 10, 9}}};
    for (size_t i = 0; i < 3; i++) {
        lathe_graph *graph;
        lathe_node node;
        assert_ok(lathe_graph_create(f->device, &graph));
        assert_ok(lathe_graph_add_launch(graph, NULL, measure,
                                         LATHE_SHAPE(.grid = {4, 10}, .block = {1}),
                                         LATHE_ARGS(out, lathe_arg_i64(30)), &node));
        assert_ok(lathe_graph_follow_batch(graph, node,
                                           LATHE_FOLLOW_DESC(.largest = 10, .axis = cases[i].axis,
                                                             .argument = cases[i].argument)));
        lathe_executable *step = instantiate(graph);
        int got[3];
        assert_ok(lathe_executable_launch_batch(step, f->stream, &(int64_t){3}, 1));
        assert_ok(lathe_buffer_read(f->stream, out, 0, got, sizeof got));
        assert_memory_equal(got, cases[i].wanted, sizeof got);
        assert_ok(lathe_executable_launch(step, f->stream));
        assert_ok(lathe_buffer_read(f->stream, out, 0, got, sizeof got));
        assert_memory_equal(got, ((int[]){4, 10, 30}), sizeof got);
        lathe_executable_release(step);
        lathe_graph_release(graph);
    }
    lathe_buffer_release(out);
}

static void more_sizes_than_are_kept_need_no_more_graphs(void **state) {
    const fixture *f = *state;
    const size_t bytes = MANY * sizeof(int);
    lathe_buffer *x = new_zeros(f->stream, bytes), *y = new_zeros(f->stream, bytes);
    const lathe_shape *shape = LATHE_BLOCKS(MANY / 32 + 1, 32);
    assert_ok(lathe_stream_begin_capture(f->stream));
    assert_ok(lathe_buffer_fill(f->stream, x, 0, bytes, &(int){5}, sizeof(int)));
    assert_ok(lathe_stream_follow_batch(f->stream, LATHE_FOLLOW_DESC(.largest = MANY)));
    assert_ok(LATHE_LAUNCH(f->stream, add, shape, x, MANY, 1));
    assert_ok(
        lathe_stream_follow_batch(f->stream, LATHE_FOLLOW_DESC(.largest = MANY, .argument = 2)));
    const lathe_node adding = last_node(f->stream);
    assert_ok(lathe_buffer_copy(f->stream, y, 0, x, 0, bytes));
    assert_ok(lathe_stream_follow_batch(f->stream, LATHE_FOLLOW_DESC(.largest = MANY)));
    lathe_executable *step = end_and_instantiate(f->stream);

    /* Each launch leaves its mark in the one element that no later launch reaches. */
    for (int size = MANY; size > 0; size--) {
        assert_ok(lathe_executable_update_launch(step, adding, add, shape,
                                                 LATHE_ARGS(x, MANY, size / 50)));
        assert_ok(lathe_executable_launch_batch(step, f->stream, &(int64_t){size}, 1));
    }
    int got[MANY];
    assert_ok(lathe_buffer_read(f->stream, y, 0, got, bytes));
    for (int i = 0; i < MANY; i++)
        assert_int_equal(got[i], 5 + (i + 1) / 50);
    assert_ok(lathe_device_synchronize(f->device));
    assert_int_equal(alive, 1 + BATCH_MOST_KEPT);
    assert_in_range(created, alive + 1, alive + 10); /* one more for each band */
    assert_fails(lathe_executable_update_launch(step, adding, add, shape, LATHE_ARGS(x, 7, 1)),
                 LATHE_ERROR_INVALID, "multiple of 1000");
    lathe_executable_release(step);
    lathe_buffer_release(x);
    lathe_buffer_release(y);
}

static void an_empty_batch_runs_nothing_and_a_node_left_out_keeps_the_order(void **state) {
    const fixture *f = *state;
    const test_kernels kernels = build_kernels(f->device);
    lathe_buffer *x = new_int(f->stream, 0);
    const lathe_shape *shape =
        LATHE_SHAPE(.grid = {1}, .block = {1}, .flags = LATHE_LAUNCH_DEPENDENT);
    assert_ok(lathe_stream_begin_capture(f->stream));
    for (int digit = 1; digit <= 5; digit++) {
        assert_ok(LATHE_LAUNCH(f->stream, kernels.append, shape, x, digit));
        if (digit != 2)
            assert_ok(lathe_stream_follow_batch(
                f->stream, LATHE_FOLLOW_DESC(.largest = 2, .index = digit == 4 ? 0 : 2)));
    }
    lathe_executable *step = end_and_instantiate(f->stream);
    assert_ok(lathe_executable_launch_batch(step, f->stream, (int64_t[]){0, 9, 0}, 3));
    assert_int_equal(launched, 0);
    assert_ok(lathe_executable_prepare_batch(step, (int64_t[]){1, 0, 0}, 3));
    assert_int_equal(created, 2);
    assert_ok(lathe_executable_launch_batch(step, f->stream, (int64_t[]){1, 0, 0}, 3));
    assert_int_equal(created, 2);
    assert_ok(lathe_executable_launch_batch(step, f->stream, (int64_t[]){0, 0, 1}, 3));
    assert_int_equal(read_int(f->stream, x), 241235);
    lathe_executable_release(step);
    lathe_buffer_release(x);
    lathe_program_release(kernels.program);
}

static void a_look_up_of_rows_follows_the_batch(void **state) {
    const fixture *f = *state;
    static float table[4][WIDTH], got[3][WIDTH];
    for (int row = 0; row < 4; row++)
        table[row][WIDTH - 1] = (float)row;
    lathe_weights *weights;
    assert_ok(lathe_weights_create(
        f->stream,
        LATHE_WEIGHTS_DESC(.format = LATHE_WEIGHTS_DENSE, .dtype = LATHE_F32, .n = 4, .k = WIDTH,
                           .values = {.data = table, .size = sizeof table}),
        &weights));
    lathe_buffer *to = new_zeros(f->stream, sizeof got), *numbers = new_zeros(f->stream, 12);
    assert_ok(lathe_buffer_write(f->stream, numbers, 0, (int[]){3, 1, 2}, 12));
    assert_ok(lathe_stream_begin_capture(f->stream));
    assert_ok(lathe_weights_expand(
        weights, f->stream, LATHE_EXPAND_ARGS(.to = to, .row_numbers = numbers, .row_count = 3)));
    assert_ok(lathe_stream_follow_batch(f->stream, LATHE_FOLLOW_DESC(.largest = 3)));
    lathe_executable *step = end_and_instantiate(f->stream);
    assert_ok(lathe_executable_launch_batch(step, f->stream, &(int64_t){2}, 1));
    assert_ok(lathe_buffer_read(f->stream, to, 0, got, sizeof got));
    for (int row = 0; row < 3; row++)
        assert_memory_equal(got[row], table[((int[]){3, 1, 0})[row]], sizeof *got);
    lathe_executable_release(step);
    lathe_weights_release(weights);
    lathe_buffer_release(to);
    lathe_buffer_release(numbers);
}

#define REFUSED(call, text) assert_fails(call, LATHE_ERROR_INVALID, text)
#define FOLLOW(...) lathe_stream_follow_batch(f->stream, LATHE_FOLLOW_DESC(__VA_ARGS__))

static void what_cannot_follow_is_refused(void **state) {
    const fixture *f = *state;
    const layers it = new_layers(f);
    REFUSED(lathe_matmul_run(plan, f->stream, SECOND_LAYER(&it, LATHE_BATCH(0)), 1, 0),
            "LATHE_BATCH() is for the nodes");
    REFUSED(FOLLOW(.largest = 2), "not capturing");
    assert_ok(lathe_stream_begin_capture(f->stream));
    REFUSED(lathe_matmul_run(plan, f->stream, SECOND_LAYER(&it, LATHE_BATCH(4)), 1, 0), "m is");
    run_layers(f, &it, 1, 0, 1);
    REFUSED(FOLLOW(.largest = 2), "it is a plan's");
    assert_ok(lathe_buffer_fill(f->stream, it.output, 0, 12, &(int){0}, sizeof(int)));
    REFUSED(FOLLOW(.largest = 2), "must be a multiple of 8");
    REFUSED(FOLLOW(.largest = 3, .argument = 1), "only a launch");
    assert_ok(LATHE_LAUNCH(f->stream, add, ONE_THREAD, it.output, 6, 1));
    REFUSED(lathe_stream_follow_batch(f->stream, NULL), "largest is 0");
    REFUSED(FOLLOW(.largest = 2, .index = 4), "index is 4");
    REFUSED(FOLLOW(.largest = 2, .axis = 3), "axis is 3");
    REFUSED(FOLLOW(.largest = 2, .argument = 1), "not an integer");
    REFUSED(FOLLOW(.largest = 2, .argument = 4), "the launch has 3");
    REFUSED(FOLLOW(.largest = 4, .argument = 2), "must be a multiple of 4");
    lathe_executable *step = end_and_instantiate(f->stream);
    REFUSED(lathe_executable_launch_batch(step, f->stream, &(int64_t){1}, 1), "no node follows");
    lathe_executable_release(step);
    release_layers(&it);
}

static void sizes_outside_any_nodes_range_are_refused(void **state) {
    const fixture *f = *state;
    const layers it = new_layers(f);
    lathe_matmul *narrow = new_plan(f, NULL);
    lathe_graph *graph;
    lathe_node node, failed;
    assert_ok(lathe_graph_create(f->device, &graph));
    assert_ok(
        lathe_graph_add_matmul(graph, NULL, plan, SECOND_LAYER(&it, LATHE_BATCH(0)), 1, 0, &node));
    assert_ok(lathe_graph_add_matmul(graph, LATHE_AFTER(node), narrow,
                                     SECOND_LAYER(&it, LATHE_BATCH(0)), 1, 0, NULL));
    char drawing[1024];
    assert_ok(lathe_graph_to_dot(graph, drawing, sizeof drawing, NULL));
    assert_non_null(strstr(drawing, "\\nmatmul 40x256x256 in bf16"));
    assert_non_null(strstr(drawing, "\\nfollows size 0 of the batch, 1 to 40"));

    lathe_executable *step = instantiate(graph);
    assert_ok(lathe_executable_prepare_batch(step, &(int64_t){PLAN_M}, 1));
    REFUSED(lathe_executable_prepare_batch(step, &(int64_t){9}, 1), "size 0 is 9, but node 1");
    REFUSED(lathe_executable_prepare_batch(step, &(int64_t){7}, 1), "min_m = 1");
    REFUSED(lathe_executable_prepare_batch(step, &(int64_t){-1}, 1), "negative");
    REFUSED(lathe_executable_prepare_batch(step, (int64_t[]){8, 8}, 2), "has 1 size");
    REFUSED(lathe_executable_prepare_batch(step, NULL, 1), "sizes is NULL");
    lathe_executable_release(step);

    assert_ok(lathe_graph_add_copy(graph, NULL, it.input, 0, it.hidden, 0, 4, &node));
    assert_ok(lathe_graph_follow_batch(graph, node, LATHE_FOLLOW_DESC(.largest = 4)));
    REFUSED(lathe_graph_instantiate(graph, &step, &failed), "the nodes before it 8 to 8");
    assert_int_equal(failed, node);
    lathe_graph_release(graph);
    lathe_matmul_release(narrow);
    release_layers(&it);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(every_size_gives_the_bits_of_a_plain_run),
        TEST(two_sizes_and_updates_mix_at_random),
        TEST(a_grid_and_an_argument_shrink_in_proportion),
        TEST(more_sizes_than_are_kept_need_no_more_graphs),
        TEST(an_empty_batch_runs_nothing_and_a_node_left_out_keeps_the_order),
        TEST(a_look_up_of_rows_follows_the_batch),
        TEST(what_cannot_follow_is_refused),
        TEST(sizes_outside_any_nodes_range_are_refused),
    };
    return RUN_ON_EVERY_DEVICE(tests);
}
