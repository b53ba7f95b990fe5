/* A capture gives a node an edge only from what no other edge already implies. */
#include "common.h"
#include "core/graph/graph.h"
#include "core/stream/stream.h"

static void add_node(lathe_stream *stream, lathe_buffer *buffer) {
    assert_ok(lathe_buffer_fill(stream, buffer, 0, 1, "", 1));
}

static void forks_and_joins_make_a_chain(void **state) {
    const fixture *test = *state;
    enum { ROUNDS = 1000 };
    lathe_buffer *buffer = new_zeros(test->stream, 4);
    for (int fresh_streams = 0; fresh_streams < 2; fresh_streams++) {
        lathe_stream *side = new_stream(test->device);
        assert_ok(lathe_stream_begin_capture(test->stream));
        for (int round = 0; round < ROUNDS; round++) {
            order_streams(test->stream, side);
            add_node(side, buffer);
            order_streams(side, test->stream);
            if (fresh_streams) {
                lathe_stream_release(side);
                side = new_stream(test->device);
            }
        }
        /* So each round costs the same as the first. */
        assert_int_equal(test->stream->capture.before.count, 1);
        lathe_graph *graph;
        assert_ok(lathe_stream_end_capture(test->stream, &graph));
        assert_int_equal(graph->count, ROUNDS);
        for (size_t i = 1; i < ROUNDS; i++) {
            assert_int_equal(graph->nodes[i].after_count, 1);
            assert_int_equal(graph->nodes[i].after[0], i - 1);
        }
        lathe_graph_release(graph);
        lathe_stream_release(side);
    }
    lathe_buffer_release(buffer);
}

enum { STREAMS = 6, EVENTS = 4, NODES = 64 };

/* The model: a bit for each node that a stream, an event or a node comes after. */
typedef uint64_t node_set;

static void expect_fewest_edges(const lathe_graph *graph, const node_set ancestors[NODES]) {
    for (size_t i = 0; i < NODES; i++) {
        node_set implied = 0, edges = 0;
        for (size_t earlier = 0; earlier < i; earlier++)
            implied |= ancestors[i] >> earlier & 1 ? ancestors[earlier] : 0;
        for (size_t edge = 0; edge < graph->nodes[i].after_count; edge++)
            edges |= (node_set)1 << graph->nodes[i].after[edge];
        assert_int_equal(edges, ancestors[i] & ~implied);
    }
}

static void capture_at_random(const fixture *test, lathe_buffer *buffer, uint64_t seed) {
    lathe_stream *streams[STREAMS] = {test->stream};
    lathe_event *events[EVENTS];
    node_set on_stream[STREAMS] = {0}, on_event[EVENTS] = {0}, ancestors[NODES];
    assert_ok(lathe_stream_begin_capture(streams[0]));
    for (size_t i = 1; i < STREAMS; i++)
        order_streams(streams[0], streams[i] = new_stream(test->device));
    for (size_t i = 0; i < EVENTS; i++)
        assert_ok(lathe_event_record(events[i] = new_event(test->device), streams[0]));

    for (size_t count = 0; count < NODES;) {
        const size_t s = random_below(&seed, STREAMS), e = random_below(&seed, EVENTS);
        const uint64_t choice = random_below(&seed, 20);
        if (choice < 5) {
            add_node(streams[s], buffer);
            ancestors[count] = on_stream[s];
            on_stream[s] |= (node_set)1 << count++;
        } else if (choice < 12) {
            assert_ok(lathe_event_record(events[e], streams[s]));
            on_event[e] = on_stream[s];
        } else {
            if (choice == 19 && s) {
                order_streams(streams[s], streams[0]);
                on_stream[0] |= on_stream[s];
                lathe_stream_release(streams[s]);
                streams[s] = new_stream(test->device);
                on_stream[s] = 0;
            }
            assert_ok(lathe_stream_wait(streams[s], events[e]));
            on_stream[s] |= on_event[e];
        }
    }
    for (size_t i = 1; i < STREAMS; i++) {
        order_streams(streams[i], streams[0]);
        lathe_stream_release(streams[i]);
    }
    lathe_graph *graph;
    assert_ok(lathe_stream_end_capture(streams[0], &graph));
    expect_fewest_edges(graph, ancestors);
    lathe_graph_release(graph);
    for (size_t i = 0; i < EVENTS; i++)
        lathe_event_release(events[i]);
}

static void random_captures_have_the_fewest_edges_that_keep_their_order(void **state) {
    const fixture *test = *state;
    lathe_buffer *buffer = new_zeros(test->stream, 4);
    for (uint64_t seed = 0; seed < 200; seed++)
        capture_at_random(test, buffer, seed);
    lathe_buffer_release(buffer);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(forks_and_joins_make_a_chain),
        cmocka_unit_test(random_captures_have_the_fewest_edges_that_keep_their_order),
    };
    return RUN_ON_EVERY_DEVICE(tests);
}
