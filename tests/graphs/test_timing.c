/* Timing events as nodes. */
#include "common.h"

#include <unistd.h>

static lathe_event *new_timing_event(lathe_device *device) {
    lathe_event *event;
    assert_ok(lathe_event_create(device, LATHE_EVENT_DESC(.flags = LATHE_EVENT_TIMING), &event));
    return event;
}

static void sleep_for(void *microseconds) {
    usleep(*(useconds_t *)microseconds);
}

static void each_launch_records_the_events_of_a_capture(void **state) {
    const fixture *f = *state;
    lathe_event *start = new_timing_event(f->device), *end = new_timing_event(f->device);
    static useconds_t pause;
    double elapsed;
    assert_ok(lathe_stream_begin_capture(f->stream));
    assert_ok(lathe_event_record(start, f->stream));
    assert_ok(lathe_stream_enqueue_callback(f->stream, sleep_for, &pause));
    const lathe_node sleeper = last_node(f->stream);
    assert_ok(lathe_event_record(end, f->stream));
    assert_int_equal(last_node(f->stream), sleeper);
    lathe_executable *step = end_and_instantiate(f->stream);
    assert_fails(lathe_event_elapsed(start, end, &elapsed), LATHE_ERROR_INVALID,
                 "launch the executable");

    lathe_profile *profile = NULL;
    for (pause = 2000; pause < 50000; pause *= 4) {
        if (pause > 10000)
            assert_ok(lathe_profile_begin(NULL, &profile));
        assert_ok(lathe_executable_launch(step, f->stream));
        assert_ok(lathe_event_synchronize(end));
        assert_ok(lathe_event_elapsed(start, end, &elapsed));
        assert_true(elapsed > 0.9 * pause);
    }
    lathe_profile_release(profile);

    pause = 0;
    lathe_event_release(start);
    lathe_event_release(end);
    assert_ok(lathe_executable_launch(step, f->stream));
    lathe_executable_release(step);
}

static void a_timing_event_still_forks_and_joins(void **state) {
    const fixture *f = *state;
    const test_kernels kernels = build_kernels(f->device);
    lathe_stream *streams[] = {f->stream, new_stream(f->device)};
    lathe_event *event = new_timing_event(f->device);
    lathe_buffer *x = new_int(f->stream, 0);
    assert_ok(lathe_stream_begin_capture(f->stream));
    for (int i = 0; i < 4; i++) {
        assert_ok(LATHE_LAUNCH(streams[i % 2], kernels.append,
                               LATHE_SHAPE(.global = {1}, .flags = LATHE_LAUNCH_DEPENDENT), x,
                               i + 1));
        assert_ok(lathe_event_record(event, streams[i % 2]));
        assert_ok(lathe_stream_wait(streams[1 - i % 2], event));
    }
    lathe_executable *step = end_and_instantiate(f->stream);
    assert_ok(lathe_executable_launch(step, f->stream));
    assert_ok(lathe_stream_wait(streams[1], event));
    assert_int_equal(read_int(streams[1], x), 1234);
    lathe_executable_release(step);
    lathe_buffer_release(x);
    lathe_event_release(event);
    lathe_stream_release(streams[1]);
    lathe_program_release(kernels.program);
}

static void events_can_be_added_by_hand(void **state) {
    const fixture *f = *state;
    lathe_event *start = new_timing_event(f->device), *end = new_timing_event(f->device);
    lathe_event *plain = new_event(f->device);
    lathe_buffer *x = new_zeros(f->stream, 1 << 22);
    lathe_graph *graph;
    lathe_node first, fill;
    assert_ok(lathe_graph_create(f->device, &graph));
    assert_fails(lathe_graph_add_event(graph, NULL, plain, NULL), LATHE_ERROR_INVALID,
                 "LATHE_EVENT_TIMING");
    assert_ok(lathe_graph_add_event(graph, NULL, start, &first));
    assert_ok(lathe_graph_add_fill(graph, LATHE_AFTER(first), x, 0, 1 << 22, "x", 1, &fill));
    assert_ok(lathe_graph_add_event(graph, LATHE_AFTER(fill), end, NULL));
    lathe_executable *step = instantiate(graph);
    assert_fails(lathe_executable_update_copy(step, first, x, 0, x, 4, 4), LATHE_ERROR_INVALID,
                 "another kind of node");
    double elapsed;
    assert_ok(lathe_executable_launch(step, f->stream));
    assert_ok(lathe_stream_synchronize(f->stream));
    assert_ok(lathe_event_elapsed(start, end, &elapsed));
    assert_true(elapsed > 0);
    lathe_executable_release(step);
    lathe_graph_release(graph);
    lathe_buffer_release(x);
    lathe_event_release(start);
    lathe_event_release(end);
    lathe_event_release(plain);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_launch_records_the_events_of_a_capture),
        cmocka_unit_test(a_timing_event_still_forks_and_joins),
        cmocka_unit_test(events_can_be_added_by_hand),
    };
    return RUN_ON_EVERY_DEVICE(tests);
}
