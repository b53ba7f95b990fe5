#include "common.h"
#include "support/process.h"

#include <pthread.h>
#include <string.h>

static void records_and_does_not_run(void **state) {
    const fixture *test = *state;
    const test_kernels kernels = build_kernels(test->device);
    lathe_buffer *x = new_int(test->stream, 1);
    lathe_stream *other = new_stream(test->device);

    assert_ok(lathe_stream_begin_capture(test->stream));
    assert_true(lathe_stream_is_capturing(test->stream));
    assert_false(lathe_stream_is_capturing(other));
    for (int digit = 2; digit <= 3; digit++)
        assert_ok(LATHE_LAUNCH(test->stream, kernels.append, ONE_THREAD, x, LATHE_STRUCT(digit)));
    lathe_executable *executable = end_and_instantiate(test->stream);
    assert_false(lathe_stream_is_capturing(test->stream));
    assert_int_equal(read_int(test->stream, x), 1);

    assert_ok(lathe_executable_launch(executable, test->stream));
    assert_ok(lathe_executable_launch(executable, other));
    assert_int_equal(read_int(other, x), 12323);

    lathe_executable_release(executable);
    lathe_stream_release(other);
    lathe_buffer_release(x);
    lathe_program_release(kernels.program);
}

static void forks_and_joins_become_edges(void **state) {
    const fixture *test = *state;
    const test_kernels kernels = build_kernels(test->device);
    lathe_buffer *x = new_int(test->stream, 0), *y = new_int(test->stream, 0);
    lathe_stream *side = new_stream(test->device);

    assert_ok(lathe_stream_begin_capture(test->stream));
    assert_ok(lathe_buffer_fill(test->stream, y, 0, 4, &(int){7}, 4));
    order_streams(test->stream, side);
    assert_true(lathe_stream_is_capturing(side));
    assert_ok(LATHE_LAUNCH(side, kernels.negate, ONE_THREAD, y));
    assert_ok(LATHE_LAUNCH(test->stream, kernels.append, ONE_THREAD, x, 1));
    order_streams(side, test->stream);
    assert_ok(lathe_buffer_copy(test->stream, x, 0, y, 0, 4));
    lathe_graph *graph;
    assert_fails(lathe_stream_end_capture(side, &graph), LATHE_ERROR_INVALID, "only joined");
    assert_ok(lathe_stream_end_capture(test->stream, &graph));
    assert_false(lathe_stream_is_capturing(side));

    char text[512];
    size_t length;
    assert_ok(lathe_graph_to_dot(graph, text, sizeof text, &length));
    assert_string_equal(text, "digraph lathe {\n"
                              "  node [shape=box];\n"
                              "  n0 [label=\"0: fill\\n4 bytes\"];\n"
                              "  n1 [label=\"1: negate\\ngrid 1, block 1\"];\n"
                              "  n0 -> n1;\n"
                              "  n2 [label=\"2: append\\ngrid 1, block 1\"];\n"
                              "  n0 -> n2;\n"
                              "  n3 [label=\"3: copy\\n4 bytes\"];\n"
                              "  n1 -> n3;\n"
                              "  n2 -> n3;\n"
                              "}\n");
    assert_int_equal(length, strlen(text));
    assert_int_equal(lathe_graph_node_count(graph), 4);

    lathe_executable *executable = instantiate(graph);
    assert_ok(lathe_executable_launch(executable, side));
    assert_int_equal(read_int(side, x), -7);

    lathe_executable_release(executable);
    lathe_graph_release(graph);
    lathe_stream_release(side);
    lathe_buffer_release(x);
    lathe_buffer_release(y);
    lathe_program_release(kernels.program);
}

static lathe_status enqueue_nothing(void *stream, const void *state) {
    (void)stream, (void)state;
    return LATHE_OK;
}

static void a_drawing_keeps_names_as_text(void **state) {
    const fixture *test = *state;
    char name[] = "a\"];\n\\N &lt;%s";
    assert_ok(lathe_stream_begin_capture(test->stream));
    assert_ok(lathe_stream_enqueue_native(
        test->stream, LATHE_NATIVE_DESC(.name = name, .enqueue = enqueue_nothing)));
    name[0] = 'b';
    lathe_graph *graph;
    assert_ok(lathe_stream_end_capture(test->stream, &graph));

    char text[128], cut[8];
    size_t length, measured;
    assert_ok(lathe_graph_to_dot(graph, text, sizeof text, &length));
    assert_contains(text, "[label=\"0: a\\\"]; \\\\N &amp;lt;%s\"];\n");
    assert_ok(lathe_graph_to_dot(graph, NULL, 0, &measured));
    assert_int_equal(measured, length);
    assert_ok(lathe_graph_to_dot(graph, cut, sizeof cut, &measured));
    assert_string_equal(cut, "digraph");
    assert_int_equal(measured, length);
    lathe_graph_release(graph);
}

static void refusals_leave_the_capture_going(void **state) {
    const fixture *test = *state;
    lathe_stream *stream = test->stream;
    const test_kernels kernels = build_kernels(test->device);
    lathe_buffer *x = new_int(stream, 4);
    lathe_event *before = new_event(test->device), *inside = new_event(test->device);
    assert_ok(lathe_event_record(before, stream));
    assert_ok(lathe_stream_begin_capture(stream));
    lathe_executable *empty = end_and_instantiate(stream);
    assert_ok(lathe_executable_launch(empty, stream));

    int value = 0;
    lathe_node node;
    const lathe_status invalid = LATHE_ERROR_INVALID;
    assert_ok(lathe_stream_begin_capture(stream));
    assert_fails(lathe_stream_last_node(stream, &node), invalid, "no command yet");
    assert_ok(LATHE_LAUNCH(stream, kernels.append, ONE_THREAD, x, 5));
    assert_ok(lathe_buffer_fill(stream, x, 0, 0, "", 1));
    assert_fails(lathe_stream_last_node(stream, &node), invalid, "made no node");
    assert_ok(lathe_event_record(inside, stream));
    assert_fails(lathe_stream_begin_capture(stream), invalid, "already capturing");
    assert_fails(lathe_buffer_read(stream, x, 0, &value, 4), invalid, "lathe_buffer_read");
    assert_fails(lathe_buffer_write(stream, x, 0, &value, 4), invalid, "lathe_buffer_write");
    assert_fails(lathe_buffer_read_async(stream, x, 0, &value, 4), invalid, "pinned");
    assert_fails(lathe_stream_synchronize(stream), invalid, "lathe_stream_synchronize");
    assert_fails(lathe_stream_query(stream), invalid, "lathe_stream_query");
    assert_fails(lathe_event_synchronize(inside), invalid, "lathe_event_synchronize");
    assert_fails(lathe_stream_wait(stream, before), invalid, "outside the capture");
    assert_fails(lathe_executable_launch(empty, stream), invalid, "lathe_executable_launch");
    assert_fails(lathe_buffer_freeze(x), invalid, "capture");
    assert_ok(LATHE_LAUNCH(stream, kernels.append, ONE_THREAD, x, 6));
    lathe_executable *executable = end_and_instantiate(stream);

    assert_fails(lathe_stream_wait(stream, inside), invalid, "capture that has ended");
    assert_fails(lathe_stream_last_node(stream, &node), invalid, "not capturing");
    assert_ok(lathe_executable_launch(executable, stream));
    assert_int_equal(read_int(stream, x), 456);
    assert_ok(lathe_buffer_freeze(x));

    lathe_executable_release(executable);
    lathe_executable_release(empty);
    lathe_event_release(before);
    lathe_event_release(inside);
    lathe_buffer_release(x);
    lathe_program_release(kernels.program);
}

static void broken_captures_leave_the_streams_usable(void **state) {
    const fixture *test = *state;
    lathe_buffer *x = new_int(test->stream, 1);
    lathe_stream *side = new_stream(test->device), *second = new_stream(test->device);
    lathe_event *event = new_event(test->device);
    lathe_graph *graph;
    assert_fails(lathe_stream_end_capture(side, &graph), LATHE_ERROR_INVALID, "not capturing");

    assert_ok(lathe_stream_begin_capture(test->stream));
    assert_ok(lathe_stream_begin_capture(second));
    assert_ok(lathe_event_record(event, second));
    assert_fails(lathe_stream_wait(test->stream, event), LATHE_ERROR_INVALID, "different captures");
    order_streams(test->stream, side);
    assert_ok(lathe_buffer_fill(side, x, 0, 4, &(int){2}, 4));
    assert_fails(lathe_stream_end_capture(test->stream, &graph), LATHE_ERROR_INVALID,
                 "node 0 (fill) is on a stream that was not joined back");
    assert_null(graph);
    assert_int_equal(read_int(side, x), 1);

    /* Releasing the stream that began a capture abandons it. */
    assert_ok(lathe_stream_wait(side, event));
    assert_ok(lathe_buffer_fill(side, x, 0, 4, &(int){3}, 4));
    lathe_stream_release(second);
    assert_int_equal(read_int(side, x), 1);
    assert_ok(lathe_buffer_freeze(x));

    lathe_event_release(event);
    lathe_stream_release(side);
    lathe_buffer_release(x);
}

static lathe_pool_stats pool_stats(lathe_device *device) {
    lathe_pool_stats stats = {.struct_size = sizeof stats};
    assert_ok(lathe_pool_get_stats(lathe_device_pool(device), &stats));
    return stats;
}

static void allocating_in_a_capture_keeps_memory_flat(void **state) {
    const fixture *test = *state;
    lathe_buffer *x = new_int(test->stream, 0);
    assert_ok(lathe_stream_begin_capture(test->stream));
    lathe_buffer *temporary = new_int(test->stream, 9);
    assert_ok(lathe_buffer_copy(test->stream, x, 0, temporary, 0, 4));
    lathe_buffer_release(temporary);
    lathe_buffer *later = new_int(test->stream, 8);
    lathe_executable *executable = end_and_instantiate(test->stream);

    const lathe_pool_stats before = pool_stats(test->device);
    for (int i = 0; i < 1000; i++)
        assert_ok(lathe_executable_launch(executable, test->stream));
    assert_int_equal(read_int(test->stream, x), 9);
    assert_int_equal(read_int(test->stream, later), 8);
    const lathe_pool_stats after = pool_stats(test->device);
    assert_int_equal(after.allocations, before.allocations);
    assert_int_equal(after.used_bytes, before.used_bytes);

    lathe_executable_release(executable);
    lathe_buffer_release(later);
    lathe_buffer_release(x);
}

static void *work_beside(void *device) {
    for (int round = 0; round < 3; round++) {
        lathe_stream *stream = new_stream(device);
        const test_kernels kernels = build_kernels(device);
        lathe_buffer *x = new_zeros(stream, 4 << 20);
        assert_ok(lathe_stream_begin_capture(stream));
        assert_ok(LATHE_LAUNCH(stream, kernels.append, ONE_THREAD, x, round + 1));
        lathe_executable *executable = end_and_instantiate(stream);
        assert_ok(lathe_executable_launch(executable, stream));
        assert_int_equal(read_int(stream, x), round + 1);
        lathe_executable_release(executable);
        lathe_buffer_release(x);
        lathe_program_release(kernels.program);
        lathe_stream_release(stream);
        assert_ok(lathe_pool_trim(lathe_device_pool(device), 0));
    }
    return NULL;
}

static void other_threads_work_during_a_capture(void **state) {
    const fixture *test = *state;
    const test_kernels kernels = build_kernels(test->device);
    lathe_buffer *x = new_int(test->stream, 5);
    assert_ok(lathe_stream_begin_capture(test->stream));
    pthread_t threads[2];
    for (int i = 0; i < 2; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, work_beside, test->device), 0);
    for (int i = 0; i < 101; i++)
        assert_ok(LATHE_LAUNCH(test->stream, kernels.negate, ONE_THREAD, x));
    for (int i = 0; i < 2; i++)
        assert_int_equal(pthread_join(threads[i], NULL), 0);
    lathe_executable *executable = end_and_instantiate(test->stream);
    assert_ok(lathe_executable_launch(executable, test->stream));
    assert_int_equal(read_int(test->stream, x), -5);

    lathe_executable_release(executable);
    lathe_buffer_release(x);
    lathe_program_release(kernels.program);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(records_and_does_not_run),
        cmocka_unit_test(forks_and_joins_become_edges),
        cmocka_unit_test(a_drawing_keeps_names_as_text),
        cmocka_unit_test(refusals_leave_the_capture_going),
        cmocka_unit_test(broken_captures_leave_the_streams_usable),
        cmocka_unit_test(allocating_in_a_capture_keeps_memory_flat),
        cmocka_unit_test(other_threads_work_during_a_capture),
    };
    return RUN_ON_EVERY_DEVICE(tests);
}
