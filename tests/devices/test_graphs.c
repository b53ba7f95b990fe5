/* Graphs that copy memory of other devices, and the example. */
#include "devices/fleet.h"

enum { SIZE = 4096 };

typedef void pair_check(const fixture *home, const fixture *other, uint64_t flags);

/* Between each two devices, with each kind of memory that a graph of the first can or cannot take.
 */
static void with_each_pair(void **state, bool reachable, pair_check *check) {
    const fleet *all = fleet_of(state);
    size_t count = 0;
    FOR_EACH_MEMBER(home, all)
    FOR_EACH_MEMBER(other, all)
    for (int pinned = 0; pinned < 2; pinned++)
        if (home != other && reaches(home, other, pinned) == reachable) {
            check(home, other, pinned ? LATHE_BUFFER_PINNED : 0);
            count++;
        }
    if (!count)
        skip_because("no two devices here are like that");
}

/* The bytes are set before it returns. */
static lathe_buffer *buffer_of(const fixture *owner, uint64_t flags, uint8_t byte) {
    uint8_t bytes[SIZE];
    memset(bytes, byte, SIZE);
    lathe_buffer *buffer;
    assert_ok(lathe_buffer_create(
        owner->stream, LATHE_BUFFER_DESC(.size = SIZE, .data = bytes, .flags = flags), &buffer));
    return buffer;
}

static lathe_executable *capture_copy(lathe_stream *stream, lathe_buffer *to, lathe_buffer *from,
                                      lathe_node *node) {
    lathe_graph *graph;
    lathe_executable *executable;
    assert_ok(lathe_stream_begin_capture(stream));
    assert_ok(lathe_buffer_copy(stream, to, 0, from, 0, SIZE));
    assert_ok(lathe_stream_last_node(stream, node));
    assert_ok(lathe_stream_end_capture(stream, &graph));
    assert_ok(lathe_graph_instantiate(graph, &executable, NULL));
    lathe_graph_release(graph);
    return executable;
}

/* The update drops a source that a held launch has yet to read. */
static void check_update(const fixture *home, const fixture *other, uint64_t flags) {
    lathe_buffer *first = buffer_of(other, flags, 1), *second = buffer_of(other, flags, 2);
    lathe_buffer *to = buffer_of(home, 0, 0), *kept = buffer_of(home, 0, 0);
    lathe_node node;
    lathe_executable *executable = capture_copy(home->stream, to, first, &node);
    lathe_buffer_release(first);
    hold(home->stream);
    assert_ok(lathe_executable_launch(executable, home->stream));
    assert_ok(lathe_buffer_copy(home->stream, kept, 0, to, 0, SIZE));
    assert_ok(lathe_executable_update_copy(executable, node, to, 0, second, 0, SIZE));
    let_go_soon();
    lathe_buffer *next = buffer_of(other, flags, 9);
    let_go();
    assert_ok(lathe_executable_launch(executable, home->stream));
    lathe_executable_release(executable);
    lathe_buffer_release(second);
    assert_filled(home->stream, kept, 1);
    assert_filled(home->stream, to, 2);
    lathe_buffer_release(next);
    lathe_buffer_release(kept);
    lathe_buffer_release(to);
}

static void a_node_keeps_what_its_launches_read(void **state) {
    with_each_pair(state, true, check_update);
}

static void check_freezing(const fixture *home, const fixture *other, uint64_t flags) {
    lathe_buffer *from = buffer_of(home, 0, 4), *to = buffer_of(other, flags, 0);
    lathe_node node;
    lathe_executable *executable = capture_copy(home->stream, to, from, &node);
    hold(home->stream);
    assert_ok(lathe_executable_launch(executable, home->stream));
    let_go_soon();
    assert_ok(lathe_buffer_freeze(to));
    assert_true(hold_is_over());
    let_go();
    uint8_t wanted[SIZE];
    expect_bytes(other->stream, to, memset(wanted, 4, SIZE), "the frozen buffer");
    assert_fails(lathe_executable_launch(executable, home->stream), LATHE_ERROR_INVALID,
                 "node 0: copy: the buffer to write is frozen");
    assert_ok(lathe_buffer_thaw(to));
    assert_ok(lathe_executable_launch(executable, home->stream));
    lathe_executable_release(executable);
    lathe_buffer_release(from);
    lathe_buffer_release(to);
}

static void freezing_waits_for_a_launch_and_refuses_the_next(void **state) {
    with_each_pair(state, true, check_freezing);
}

static void check_refusals(const fixture *home, const fixture *other, uint64_t flags) {
    lathe_buffer *from = buffer_of(other, flags, 1), *to = buffer_of(home, 0, 0);
    lathe_event *event = new_event(other->device, 0);
    lathe_graph *graph;
    assert_ok(lathe_event_record(event, other->stream));
    assert_ok(lathe_stream_begin_capture(home->stream));
    assert_fails(lathe_buffer_copy(home->stream, to, 0, from, 0, SIZE), LATHE_ERROR_UNSUPPORTED,
                 "a graph runs on one device");
    assert_fails(lathe_stream_wait(home->stream, event), LATHE_ERROR_INVALID, "is capturing");
    fill_with(home->stream, to, 5);
    assert_ok(lathe_stream_end_capture(home->stream, &graph));
    assert_fails(lathe_graph_add_copy(graph, NULL, from, 0, to, 0, SIZE, NULL),
                 LATHE_ERROR_UNSUPPORTED, "a graph runs on one device");
    assert_int_equal(lathe_graph_node_count(graph), 1);
    lathe_graph_release(graph);
    lathe_event_release(event);
    lathe_buffer_release(from);
    lathe_buffer_release(to);
}

static void a_staged_copy_is_refused_and_the_capture_goes_on(void **state) {
    with_each_pair(state, false, check_refusals);
}

static void no_stream_joins_a_capture_on_another_device(void **state) {
    const fleet *all = fleet_of(state);
    FOR_EACH_MEMBER(home, all) {
        lathe_event *event = new_event(home->device, 0);
        lathe_graph *graph;
        assert_ok(lathe_stream_begin_capture(home->stream));
        assert_ok(lathe_event_record(event, home->stream));
        FOR_EACH_MEMBER(other, all)
        if (other != home) {
            assert_fails(lathe_stream_wait(other->stream, event), LATHE_ERROR_INVALID,
                         "a capture on another device");
            assert_false(lathe_stream_is_capturing(other->stream));
        }
        assert_ok(lathe_stream_end_capture(home->stream, &graph));
        lathe_graph_release(graph);
        lathe_event_release(event);
    }
}

static void the_pipeline_gives_the_same_results_overlapped(void **state) {
    const fleet *all = fleet_of(state);
    const char *argv[] = {beside_tests("../examples/pipeline"), all->members->info.selector,
                          all->members[all->count - 1].info.selector, NULL};
    if (all->members->info.id.index)
        skip_because("it has run on this backend's first device");
    const process_result result = run_process(argv, NULL);
    print_message("%s", result.out);
    assert_exit(result, 0);
    assert_contains(result.out, "with the same results");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_node_keeps_what_its_launches_read),
        cmocka_unit_test(freezing_waits_for_a_launch_and_refuses_the_next),
        cmocka_unit_test(a_staged_copy_is_refused_and_the_capture_goes_on),
        cmocka_unit_test(no_stream_joins_a_capture_on_another_device),
        cmocka_unit_test(the_pipeline_gives_the_same_results_overlapped),
    };
    fleet_prepare();
    const int status = RUN_ON_EVERY_DEVICE(tests);
    fleet_close();
    return status;
}
