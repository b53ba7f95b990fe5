#include "common.h"
#include "core/graph/graph.h"
#include "core/memory/buffer.h"

static const lathe_status invalid = LATHE_ERROR_INVALID;

static lathe_graph *new_graph(lathe_device *device) {
    lathe_graph *graph;
    assert_ok(lathe_graph_create(device, &graph));
    return graph;
}

static void bad_nodes_are_refused(void **state) {
    const fixture *test = *state;
    lathe_buffer *x = new_zeros(test->stream, 8);
    lathe_graph *graph = new_graph(test->device), *other = new_graph(test->device);
    lathe_node own, foreign, node;
    assert_ok(lathe_graph_add_fill(graph, NULL, x, 0, 4, &(int){6}, 4, &own));
    assert_ok(lathe_graph_add_fill(other, NULL, x, 0, 4, &(int){6}, 4, &foreign));

    const lathe_node strangers[] = {0, foreign, own + 1};
    for (int i = 0; i < 3; i++) {
        assert_fails(
            lathe_graph_add_copy(graph, &(lathe_after){&strangers[i], 1}, x, 4, x, 0, 4, &node),
            invalid, "is not a node of this graph");
        assert_int_equal(node, 0);
    }
    assert_fails(lathe_graph_add_copy(graph, &(lathe_after){NULL, 1}, x, 4, x, 0, 4, NULL), invalid,
                 "NULL");
    assert_fails(lathe_graph_add_copy(graph, NULL, x, 4, x, 0, 0, NULL), invalid, "size is 0");
    assert_fails(lathe_graph_add_copy(graph, NULL, x, 5, x, 0, 4, NULL), invalid, "do not fit");
    assert_int_equal(lathe_graph_node_count(graph), 1);

    /* An executable is a snapshot. A dependency may be named twice. */
    lathe_executable *earlier = instantiate(graph);
    assert_ok(lathe_graph_add_copy(graph, LATHE_AFTER(own, own), x, 4, x, 0, 4, &node));
    lathe_executable *later = instantiate(graph);
    assert_fails(lathe_executable_update_copy(earlier, node, x, 4, x, 0, 4), invalid, "not a node");
    assert_fails(lathe_executable_update_copy(later, foreign, x, 4, x, 0, 4), invalid,
                 "not a node");
    int values[2];
    assert_ok(lathe_executable_launch(earlier, test->stream));
    assert_ok(lathe_buffer_read(test->stream, x, 0, values, 8));
    assert_true(values[0] == 6 && values[1] == 0);
    assert_ok(lathe_executable_launch(later, test->stream));
    assert_ok(lathe_buffer_read(test->stream, x, 0, values, 8));
    assert_int_equal(values[1], 6);

    lathe_device *second;
    assert_ok(lathe_device_open(test->info.selector, &second));
    lathe_stream *stream = new_stream(second);
    lathe_buffer *y = new_int(stream, 0);
    assert_fails(lathe_executable_launch(later, stream), invalid, "device");
    assert_fails(lathe_graph_add_fill(graph, NULL, y, 0, 4, "x", 1, NULL), invalid, "device");

    lathe_buffer_release(y);
    lathe_stream_release(stream);
    lathe_device_release(second);
    lathe_executable_release(earlier);
    lathe_executable_release(later);
    lathe_graph_release(graph);
    lathe_graph_release(other);
    lathe_buffer_release(x);
}

static void an_update_changes_one_executable_from_then_on(void **state) {
    const fixture *test = *state;
    const test_kernels kernels = build_kernels(test->device);
    lathe_buffer *x = new_int(test->stream, 0), *pinned;
    assert_ok(lathe_buffer_create(
        test->stream, LATHE_BUFFER_DESC(.size = 4, .flags = LATHE_BUFFER_PINNED), &pinned));
    lathe_buffer *copy = new_int(test->stream, 0);
    lathe_graph *graph = new_graph(test->device);
    lathe_node launch, save;
    assert_ok(
        lathe_graph_add_launch(graph, NULL, kernels.append, ONE_THREAD, LATHE_ARGS(x, 1), &launch));
    assert_ok(lathe_graph_add_copy(graph, &(lathe_after){&launch, 1}, pinned, 0, x, 0, 4, &save));
    lathe_executable *changed = instantiate(graph), *kept = instantiate(graph);

    assert_ok(lathe_executable_launch(changed, test->stream));
    assert_ok(lathe_executable_update_launch(changed, launch, kernels.append, ONE_THREAD,
                                             LATHE_ARGS(x, 2)));
    assert_ok(lathe_executable_launch(changed, test->stream));
    assert_ok(lathe_executable_launch(kept, test->stream));

    const lathe_shape *dependent =
        LATHE_SHAPE(.grid = {1}, .block = {1}, .flags = LATHE_LAUNCH_DEPENDENT);
    assert_fails(lathe_executable_update_launch(changed, launch, kernels.append, dependent,
                                                LATHE_ARGS(x, 3)),
                 invalid, "launch flags differ");
    assert_fails(
        lathe_executable_update_launch(changed, save, kernels.negate, ONE_THREAD, LATHE_ARGS(x)),
        invalid, "node 1 (copy) to negate: it is another kind of node");
    assert_fails(
        lathe_executable_update_launch(changed, launch, kernels.append, ONE_THREAD, LATHE_ARGS(x)),
        invalid, "append");
    assert_fails(lathe_executable_update_copy(changed, save, copy, 0, x, 0, 4), invalid,
                 "direction");
    assert_ok(lathe_executable_launch(changed, test->stream));

    assert_ok(
        lathe_executable_update_launch(changed, launch, kernels.negate, ONE_THREAD, LATHE_ARGS(x)));
    assert_ok(lathe_executable_launch(changed, test->stream));
    assert_ok(lathe_stream_synchronize(test->stream));
    assert_int_equal(*(int *)lathe_buffer_host(pinned), -1212);

    lathe_executable_release(changed);
    lathe_executable_release(kept);
    lathe_graph_release(graph);
    lathe_buffer_release(x);
    lathe_buffer_release(copy);
    lathe_buffer_release(pinned);
    lathe_program_release(kernels.program);
}

static void check_matmul_updates(const fixture *test, lathe_matmul *plan) {
    lathe_stream *stream = test->stream;
    lathe_buffer *one = new_matrix(stream, 1), *two = new_matrix(stream, 2);
    lathe_buffer *c = new_matrix(stream, 0), *d = new_matrix(stream, 32);
    lathe_matmul *stranger = new_plan(test, NULL);
    assert_ok(lathe_stream_begin_capture(stream));
    assert_ok(lathe_matmul_run(plan, stream, LATHE_MATMUL_ARGS(.a = one, .b = one, .c = c), 1, 0));
    assert_ok(lathe_matmul_run(plan, stream, LATHE_MATMUL_ARGS(.a = c, .b = one, .c = d), 1, 1));
    const lathe_node node = last_node(stream);
    lathe_executable *executable = end_and_instantiate(stream);

    const lathe_matmul_args *args = LATHE_MATMUL_ARGS(.a = c, .b = two, .c = d);
    assert_ok(lathe_executable_update_matmul(executable, node, plan, args, 1.0f / 64, 2));
    assert_fails(lathe_executable_update_matmul(executable, node, stranger, args, 1, 1), invalid,
                 "another plan");
    lathe_matmul_release(plan);
    assert_ok(lathe_executable_launch(executable, stream));
    assert_float_equal(read_bf16(stream, d), 2 * PLAN_K + 2 * 32, 0);

    lathe_executable_release(executable);
    lathe_matmul_release(stranger);
    lathe_buffer_release(one);
    lathe_buffer_release(two);
    lathe_buffer_release(c);
    lathe_buffer_release(d);
}

static void a_matmul_takes_new_operands_and_scalars(void **state) {
    check_matmul_updates(*state, new_plan(*state, NULL));
}

static void so_does_one_by_cublaslt(void **state) {
    lathe_matmul *plan = new_plan(*state, "cublaslt");
    if (!plan)
        skip_because("needs CUDA and cuBLASLt");
    check_matmul_updates(*state, plan);
}

/* A copy stands in for a matmul that loads early, which few devices have. */
static transfer *early_copy(transfer *copy, lathe_buffer *to, lathe_buffer *from) {
    assert_ok(transfer_copy(lathe_buffer_device(to), to, 0, from, 0, 4, __func__, copy));
    copy->uses[1].access = ACCESS_EARLY;
    return copy;
}

static void launches_honour_freezing(void **state) {
    const fixture *test = *state;
    lathe_buffer *x = new_int(test->stream, 0), *weights = new_int(test->stream, 3);
    lathe_buffer *loose = new_int(test->stream, 4);
    assert_ok(lathe_buffer_freeze(weights));
    lathe_graph *graph = new_graph(test->device);
    lathe_node node;
    transfer copy;
    assert_ok(graph_add(graph, NULL, &early_copy(&copy, x, weights)->command, &node));
    lathe_executable *executable = instantiate(graph);
    assert_ok(lathe_executable_launch(executable, test->stream));

    assert_fails(lathe_executable_update_copy(executable, node, x, 0, loose, 0, 4), invalid,
                 "loads its weights early");
    assert_ok(lathe_buffer_thaw(weights));
    assert_fails(lathe_executable_launch(executable, test->stream), invalid, "not frozen");
    assert_ok(lathe_buffer_write(test->stream, weights, 0, &(int){5}, 4));
    assert_ok(lathe_buffer_freeze(weights));
    assert_ok(lathe_buffer_freeze(x));
    assert_fails(lathe_executable_launch(executable, test->stream), invalid, "write is frozen");
    assert_int_equal(read_int(test->stream, x), 3);
    assert_ok(lathe_buffer_thaw(x));
    assert_ok(lathe_executable_launch(executable, test->stream));
    assert_int_equal(read_int(test->stream, x), 5);

    lathe_executable_release(executable);
    lathe_graph_release(graph);
    lathe_buffer_release(x);
    lathe_buffer_release(weights);
    lathe_buffer_release(loose);
}

static void an_executable_keeps_what_it_uses(void **state) {
    const fixture *test = *state;
    const test_kernels kernels = build_kernels(test->device);
    lathe_buffer *x = new_int(test->stream, 1), *y = new_int(test->stream, 2);
    bool x_released, y_released;
    lathe_buffer *first = watch_release(x, &x_released), *second = watch_release(y, &y_released);
    assert_ok(lathe_stream_begin_capture(test->stream));
    assert_ok(LATHE_LAUNCH(test->stream, kernels.append, ONE_THREAD, first, 7));
    const lathe_node node = last_node(test->stream);
    lathe_buffer_release(first);
    lathe_program_release(kernels.program);
    lathe_executable *executable = end_and_instantiate(test->stream);

    assert_ok(lathe_executable_launch(executable, test->stream));
    assert_ok(lathe_device_synchronize(test->device));
    assert_false(x_released);
    assert_ok(lathe_executable_launch(executable, test->stream));
    assert_ok(lathe_executable_update_launch(executable, node, kernels.append, ONE_THREAD,
                                             LATHE_ARGS(second, 8)));
    lathe_buffer_release(second);
    assert_ok(lathe_device_synchronize(test->device));
    assert_true(x_released);
    assert_false(y_released);

    assert_ok(lathe_executable_launch(executable, test->stream));
    lathe_executable_release(executable);
    assert_ok(lathe_device_synchronize(test->device));
    assert_true(y_released);
    assert_int_equal(read_int(test->stream, x), 177);
    assert_int_equal(read_int(test->stream, y), 28);
    lathe_buffer_release(x);
    lathe_buffer_release(y);
}

/* A new buffer would take the old one's memory, if the pool had it back before its time. */
static void memory_that_an_update_drops_outlives_earlier_launches(void **state) {
    const fixture *test = *state;
    lathe_stream *side = new_stream(test->device);
    lathe_buffer *ballast = new_zeros(side, 16 << 20), *result = new_int(side, 0);
    for (int round = 1; round <= 4; round++) {
        lathe_buffer *source = new_int(side, round), *replacement = new_int(side, 0);
        assert_ok(lathe_stream_begin_capture(test->stream));
        for (int i = 0; i < 8; i++)
            assert_ok(lathe_buffer_fill(test->stream, ballast, 0, 16 << 20, &i, sizeof i));
        assert_ok(lathe_buffer_copy(test->stream, result, 0, source, 0, 4));
        const lathe_node node = last_node(test->stream);
        lathe_executable *executable = end_and_instantiate(test->stream);
        lathe_buffer_release(source);

        assert_ok(lathe_executable_launch(executable, test->stream));
        assert_ok(lathe_executable_update_copy(executable, node, result, 0, replacement, 0, 4));
        lathe_buffer *successor = new_zeros(side, 4);
        assert_int_equal(read_int(test->stream, result), round);
        lathe_buffer_release(successor);
        lathe_buffer_release(replacement);
        lathe_executable_release(executable);
    }
    lathe_buffer_release(ballast);
    lathe_buffer_release(result);
    lathe_stream_release(side);
}

static lathe_status enqueue_failure(void *stream, const void *state) {
    (void)stream;
    return *(const lathe_status *)state;
}

/* CUDA meets a node's failure when it instantiates, and OpenCL when it replays. */
static void a_failure_names_its_node(void **state) {
    const fixture *test = *state;
    const lathe_status outcomes[] = {LATHE_OK, LATHE_ERROR_UNSUPPORTED, LATHE_OK};
    lathe_node nodes[3], failed;
    assert_ok(lathe_stream_begin_capture(test->stream));
    for (int i = 0; i < 3; i++) {
        assert_ok(lathe_stream_enqueue_native(
            test->stream,
            LATHE_NATIVE_DESC(.name = "guest", .enqueue = enqueue_failure, .state = &outcomes[i],
                              .state_size = sizeof *outcomes)));
        nodes[i] = last_node(test->stream);
    }
    lathe_graph *graph;
    assert_ok(lathe_stream_end_capture(test->stream, &graph));
    lathe_executable *executable;
    if (test->info.backend == LATHE_BACKEND_CUDA) {
        assert_fails(lathe_graph_instantiate(graph, &executable, &failed), outcomes[1],
                     "node 1 (guest)");
        assert_int_equal(failed, nodes[1]);
        assert_null(executable);
    } else {
        executable = instantiate(graph);
        assert_fails(lathe_executable_launch(executable, test->stream), outcomes[1], "node 1");
    }
    assert_ok(lathe_stream_synchronize(test->stream));
    lathe_executable_release(executable);
    lathe_graph_release(graph);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_nodes_are_refused),
        cmocka_unit_test(an_update_changes_one_executable_from_then_on),
        cmocka_unit_test(a_matmul_takes_new_operands_and_scalars),
        cmocka_unit_test(so_does_one_by_cublaslt),
        cmocka_unit_test(launches_honour_freezing),
        cmocka_unit_test(an_executable_keeps_what_it_uses),
        cmocka_unit_test(memory_that_an_update_drops_outlives_earlier_launches),
        cmocka_unit_test(a_failure_names_its_node),
    };
    return RUN_ON_EVERY_DEVICE(tests);
}
