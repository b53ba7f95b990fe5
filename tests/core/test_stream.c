#include "base/system/clock.h"
#include "helpers.h"

static void queries_follow_the_work(void **state) {
    const fixture *f = *state;
    lathe_event *before = new_event(f->device, 0), *after = new_event(f->device, 0);
    assert_ptr_equal(lathe_event_device(before), f->device);
    assert_null(lathe_event_device(NULL));
    assert_ok(lathe_stream_query(f->stream));
    assert_ok(lathe_event_query(after));
    assert_ok(lathe_event_synchronize(after));
    assert_ok(lathe_stream_wait(f->stream, after));

    assert_ok(lathe_event_record(before, f->stream));
    assert_ok(lathe_event_synchronize(before));
    hold(f->stream);
    assert_ok(lathe_event_record(after, f->stream));
    assert_ok(lathe_event_query(before));
    assert_while_held(lathe_event_query(after) == LATHE_ERROR_NOT_READY);
    assert_while_held(lathe_stream_query(f->stream) == LATHE_ERROR_NOT_READY);
    let_go();

    /* Polling alone must see the end. */
    while (lathe_stream_query(f->stream) == LATHE_ERROR_NOT_READY)
        clock_sleep(0.001);
    assert_ok(lathe_stream_query(f->stream));
    assert_ok(lathe_event_query(after));
    lathe_event_release(before);
    lathe_event_release(after);
}

static void an_event_orders_two_streams(void **state) {
    const fixture *f = *state;
    lathe_stream *other = new_stream(f->device);
    lathe_event *event = new_event(f->device, 0);
    lathe_buffer *from = new_buffer(f->stream, 4096, NULL, LATHE_BUFFER_ZEROED);
    lathe_buffer *to = new_buffer(f->stream, 4096, NULL, LATHE_BUFFER_ZEROED);
    assert_ok(lathe_stream_synchronize(f->stream));

    hold(f->stream);
    fill_with(f->stream, from, 7);
    assert_ok(lathe_event_record(event, f->stream));
    assert_ok(lathe_stream_wait(other, event));
    /* Neither a later record nor the release undoes the wait. */
    assert_ok(lathe_event_record(event, other));
    lathe_event_release(event);
    assert_ok(lathe_buffer_copy(other, to, 0, from, 0, 4096));
    let_go();
    assert_filled(other, to, 7);
    lathe_buffer_release(from);
    lathe_buffer_release(to);
    lathe_stream_release(other);
}

static void timing_events_measure_what_lies_between(void **state) {
    const fixture *f = *state;
    lathe_event *start = new_event(f->device, LATHE_EVENT_TIMING);
    lathe_event *end = new_event(f->device, LATHE_EVENT_TIMING), *plain = new_event(f->device, 0);
    lathe_buffer *buffer = new_buffer(f->stream, 64, NULL, 0);
    double microseconds;
    assert_fails(lathe_event_elapsed(start, end, &microseconds), LATHE_ERROR_INVALID,
                 "start event has not been recorded");

    const double began = clock_seconds();
    fill_with(f->stream, buffer, 0);
    assert_ok(lathe_event_record(start, f->stream));
    assert_ok(lathe_event_synchronize(start));
    hold(f->stream);
    fill_with(f->stream, buffer, 1);
    assert_ok(lathe_event_record(end, f->stream));
    assert_ok(lathe_event_record(plain, f->stream));
    assert_while_held(lathe_event_elapsed(start, end, &microseconds) == LATHE_ERROR_NOT_READY);
    let_go();
    assert_ok(lathe_event_synchronize(end));
    assert_ok(lathe_event_elapsed(start, end, &microseconds));
    /* A hold lasts 20 ms at least, and the host's clock saw all of it. */
    assert_in_range((uint64_t)microseconds, 10000, (uint64_t)((clock_seconds() - began) * 1.1e6));

    assert_fails(lathe_event_elapsed(start, plain, &microseconds), LATHE_ERROR_INVALID,
                 "LATHE_EVENT_TIMING");
    lathe_buffer_release(buffer);
    lathe_event_release(start);
    lathe_event_release(end);
    lathe_event_release(plain);
}

static void any_priority_gives_a_working_stream(void **state) {
    const fixture *f = *state;
    const int64_t priorities[] = {INT64_MIN, -1, 1, INT64_MAX};
    for (size_t i = 0; i < 4; i++) {
        lathe_stream *stream;
        assert_ok(
            lathe_stream_create(f->device, LATHE_STREAM_DESC(.priority = priorities[i]), &stream));
        assert_ptr_equal(lathe_stream_device(stream), f->device);
        lathe_buffer *buffer = new_buffer(stream, 64, NULL, 0);
        fill_with(stream, buffer, (uint8_t)(i + 1));
        assert_filled(stream, buffer, (uint8_t)(i + 1));
        lathe_stream_release(stream);
        lathe_buffer_release(buffer);
    }
}

static void a_released_stream_finishes_and_the_device_waits_for_it(void **state) {
    const fixture *f = *state;
    lathe_stream *stream = new_stream(f->device);
    lathe_buffer *buffer = new_buffer(stream, 256, NULL, LATHE_BUFFER_ZEROED);
    assert_ok(lathe_stream_synchronize(stream));
    hold(stream);
    fill_with(stream, buffer, 9);
    lathe_stream_release(stream);
    assert_false(hold_gave_way());
    let_go_soon();
    assert_ok(lathe_device_synchronize(f->device));
    assert_true(hold_is_over());
    assert_filled(f->stream, buffer, 9);
    let_go();
    lathe_buffer_release(buffer);
}

/* Otherwise a host that is faster than the device would fill its memory with commands. */
static void a_full_stream_makes_the_host_wait(void **state) {
    const fixture *f = *state;
    lathe_buffer *buffer = new_buffer(f->stream, 64, NULL, 0);
    lathe_event *early = new_event(f->device, 0);
    hold(f->stream);
    assert_ok(lathe_event_record(early, f->stream));
    int count = 0;
    for (; count < 16000 && f->info.backend == LATHE_BACKEND_OPENCL && !hold_is_over(); count++)
        fill_with(f->stream, buffer, 1);
    let_go_soon();
    for (; count < 17000; count++)
        fill_with(f->stream, buffer, 2);
    assert_ok(lathe_event_query(early));
    let_go();
    assert_filled(f->stream, buffer, 2);
    lathe_event_release(early);
    lathe_buffer_release(buffer);
}

static void blocking_calls_are_refused_in_a_capture(void **state) {
    const fixture *f = *state;
    lathe_buffer *buffer = new_buffer(f->stream, 4, NULL, LATHE_BUFFER_ZEROED);
    lathe_event *event = new_event(f->device, 0);
    char bytes[4] = "";
    assert_ok(lathe_stream_begin_capture(f->stream));
    fill_with(f->stream, buffer, 5);
    assert_ok(lathe_event_record(event, f->stream));
    const lathe_status invalid = LATHE_ERROR_INVALID;
    assert_fails(lathe_stream_synchronize(f->stream), invalid,
                 "lathe_stream_synchronize: the stream is capturing");
    assert_fails(lathe_stream_query(f->stream), invalid,
                 "lathe_stream_query: the stream is capturing");
    assert_fails(lathe_event_synchronize(event), invalid, "recorded in a capture");
    assert_fails(lathe_buffer_read(f->stream, buffer, 0, bytes, 4), invalid,
                 "lathe_buffer_read cannot be captured");
    assert_fails(lathe_buffer_write_async(f->stream, buffer, 0, bytes, 4), invalid, "pinned");
    assert_fails(lathe_buffer_freeze(buffer), invalid, "a capture in progress");

    lathe_buffer *given, *zeroed = new_buffer(f->stream, 4, NULL, LATHE_BUFFER_ZEROED);
    assert_ok(
        lathe_buffer_create(f->stream, LATHE_BUFFER_DESC(.size = 4, .data = "\3\3\3\3"), &given));
    lathe_graph *graph;
    assert_ok(lathe_stream_end_capture(f->stream, &graph));
    assert_int_equal(lathe_graph_node_count(graph), 1);
    assert_filled(f->stream, buffer, 0);
    assert_filled(f->stream, zeroed, 0);
    assert_filled(f->stream, given, 3);
    assert_ok(lathe_buffer_freeze(buffer));
    assert_ok(lathe_event_record(event, f->stream));
    assert_ok(lathe_event_synchronize(event));

    lathe_graph_release(graph);
    lathe_event_release(event);
    lathe_buffer_release(buffer);
    lathe_buffer_release(zeroed);
    lathe_buffer_release(given);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(queries_follow_the_work),
        cmocka_unit_test(an_event_orders_two_streams),
        cmocka_unit_test(timing_events_measure_what_lies_between),
        cmocka_unit_test(any_priority_gives_a_working_stream),
        cmocka_unit_test(a_released_stream_finishes_and_the_device_waits_for_it),
        cmocka_unit_test(a_full_stream_makes_the_host_wait),
        cmocka_unit_test(blocking_calls_are_refused_in_a_capture),
    };
    return RUN_ON_EVERY_DEVICE(tests);
}
