#include "core/graph/capture.h"

#include "core/graph/graph.h"
#include "core/stream/stream.h"

#include <stdlib.h>

typedef struct lane {
    lathe_node last;
    bool abandoned; /* its stream was released, so a stream that is behind `last` may go on in it */
} lane;

/* Streams and events that took part keep this shell until they next look at it. */
struct capture {
    refcount references;
    atomic_bool ended;
    pthread_mutex_t lock; /* for the rest */
    lathe_graph *graph;   /* NULL once it has ended */
    lane *lanes;          /* from index 1 */
    uint32_t lane_count, lane_capacity;
};

bool capture_has_ended(const capture *capture) {
    return atomic_load_explicit(&capture->ended, memory_order_acquire);
}

/* For the stream that began it, which then owns the graph. */
static lathe_graph *finish(capture *capture) {
    pthread_mutex_lock(&capture->lock);
    lathe_graph *graph = capture->graph;
    capture->graph = NULL;
    atomic_store_explicit(&capture->ended, true, memory_order_release);
    pthread_mutex_unlock(&capture->lock);
    for (size_t i = 0; i < graph->count; i++)
        for (size_t use = 0; use < graph->nodes[i].use_count; use++)
            atomic_fetch_sub(&graph->nodes[i].uses[use].resource->captures, 1);
    return graph;
}

static void leave(capture_point *point) {
    if (point->capture && refcount_release(&point->capture->references)) {
        pthread_mutex_destroy(&point->capture->lock);
        free(point->capture->lanes);
        free(point->capture);
    }
    point->capture = NULL;
    point->before.count = 0;
    point->lane = 0;
    point->last = 0;
    point->began = false;
}

static void enter(capture_point *point, capture *capture) {
    refcount_retain(&capture->references);
    leave(point);
    point->capture = capture;
}

void capture_point_clear(capture_point *point) {
    if (point->began)
        lathe_graph_release(finish(point->capture));
    if (point->lane) {
        pthread_mutex_lock(&point->capture->lock);
        point->capture->lanes[point->lane].abandoned = true;
        pthread_mutex_unlock(&point->capture->lock);
    }
    leave(point);
    frontier_free(&point->before);
    *point = (capture_point){0};
}

/* Needs the capture's lock, like the next. */
static lathe_status find_lane(capture_point *stream) {
    capture *capture = stream->capture;
    for (size_t i = 0; i < stream->before.count; i++) {
        const lane_mark *mark = &stream->before.marks[i];
        lane *known = &capture->lanes[mark->lane];
        if (known->abandoned && known->last == mark->node) {
            known->abandoned = false;
            stream->lane = mark->lane;
            return LATHE_OK;
        }
    }
    if (capture->lane_count + 1 >= capture->lane_capacity) {
        const uint32_t capacity = 2 * capture->lane_capacity + 4;
        lane *lanes = realloc(capture->lanes, capacity * sizeof *lanes);
        if (!lanes)
            return FAIL_NO_HOST_MEMORY();
        capture->lanes = lanes;
        capture->lane_capacity = capacity;
    }
    stream->lane = ++capture->lane_count;
    capture->lanes[stream->lane] = (lane){0};
    return LATHE_OK;
}

static lathe_status add_node(capture_point *stream, const command *command) {
    capture *capture = stream->capture;
    if (!capture->graph)
        return FAIL(LATHE_ERROR_INVALID, "%s: another thread has just ended this stream's capture",
                    command->name);
    if (!stream->lane)
        TRY(find_lane(stream));
    const lathe_after after = frontier_tips(&stream->before);
    lathe_node node;
    TRY(graph_add(capture->graph, &after, command, &node));
    for (size_t i = 0; i < command->use_count; i++)
        atomic_fetch_add(&command->uses[i].resource->captures, 1);
    stream->last = capture->lanes[stream->lane].last = node;
    frontier_advance(&stream->before, stream->lane, node);
    return LATHE_OK;
}

lathe_status capture_record(capture_point *stream, const command *command) {
    TRY(frontier_reserve(&stream->before, stream->before.count + 1));
    pthread_mutex_lock(&stream->capture->lock);
    const lathe_status status = add_node(stream, command);
    pthread_mutex_unlock(&stream->capture->lock);
    return status;
}

lathe_status capture_record_event(capture_point *event, const capture_point *stream) {
    TRY(frontier_reserve(&event->before, stream->before.count));
    enter(event, stream->capture);
    frontier_merge(&event->before, &stream->before);
    return LATHE_OK;
}

lathe_status capture_wait(capture_point *stream, const capture_point *event) {
    if (!event->capture)
        return FAIL(LATHE_ERROR_INVALID,
                    "lathe_stream_wait: the stream is capturing, and the event was recorded "
                    "outside the capture; wait for it before the capture, or before each launch");
    if (capture_has_ended(event->capture))
        return FAIL(LATHE_ERROR_INVALID, "lathe_stream_wait: the event was recorded in a capture "
                                         "that has ended; record it again");
    const bool joins = stream->capture != event->capture;
    if (joins && capture_is_active(stream))
        return FAIL(LATHE_ERROR_INVALID, "lathe_stream_wait: the stream and the event are in "
                                         "different captures, which cannot be merged");
    TRY(frontier_reserve(&stream->before, stream->before.count + event->before.count));
    if (joins)
        enter(stream, event->capture);
    frontier_merge(&stream->before, &event->before);
    return LATHE_OK;
}

static lathe_status begin(lathe_stream *stream) {
    if (capture_is_active(&stream->capture))
        return FAIL(LATHE_ERROR_INVALID,
                    "lathe_stream_begin_capture: the stream is already capturing");
    capture *begun = calloc(1, sizeof *begun);
    if (!begun)
        return FAIL_NO_HOST_MEMORY();
    const lathe_status status = lathe_graph_create(stream->device, &begun->graph);
    if (status != LATHE_OK) {
        free(begun);
        return status;
    }
    refcount_init(&begun->references);
    pthread_mutex_init(&begun->lock, NULL);
    leave(&stream->capture);
    stream->capture.capture = begun;
    stream->capture.began = true;
    return LATHE_OK;
}

lathe_status lathe_stream_begin_capture(lathe_stream *stream) {
    REQUIRE(stream);
    TRY(device_check(stream->device, __func__));
    pthread_mutex_lock(&stream->lock);
    const lathe_status status = begin(stream);
    pthread_mutex_unlock(&stream->lock);
    return status;
}

/* Every node must lead to the end of the stream that began the capture. */
static lathe_status check_joined(const lathe_graph *graph, const capture_point *end) {
    bool *awaited = calloc(graph->count + 1, sizeof *awaited);
    if (!awaited)
        return FAIL_NO_HOST_MEMORY();
    for (size_t i = 0; i < end->before.count; i++)
        awaited[node_index(graph->serial, end->before.marks[i].node)] = true;
    size_t left = graph->count;
    for (; left > 0 && awaited[left - 1]; left--)
        for (size_t edge = 0; edge < graph->nodes[left - 1].after_count; edge++)
            awaited[graph->nodes[left - 1].after[edge]] = true;
    free(awaited);
    if (left == 0)
        return LATHE_OK;
    return FAIL(LATHE_ERROR_INVALID,
                "lathe_stream_end_capture: node %zu (%s) is on a stream that was not joined back; "
                "record an event behind it, and wait for that before the end",
                left - 1, graph->nodes[left - 1].name);
}

static lathe_status end(capture_point *point, lathe_graph **graph) {
    if (!point->began)
        return FAIL(LATHE_ERROR_INVALID, "lathe_stream_end_capture: %s",
                    capture_is_active(point)
                        ? "the stream only joined this capture; end it on the one that began it"
                        : "the stream is not capturing");
    *graph = finish(point->capture);
    const lathe_status status = check_joined(*graph, point);
    leave(point);
    return status;
}

lathe_status lathe_stream_end_capture(lathe_stream *stream, lathe_graph **graph) {
    REQUIRE_OUTPUT(graph);
    REQUIRE(stream);
    TRY(fork_check(__func__));
    lathe_graph *captured = NULL;
    pthread_mutex_lock(&stream->lock);
    const lathe_status status = end(&stream->capture, &captured);
    pthread_mutex_unlock(&stream->lock);
    if (status == LATHE_OK)
        *graph = captured;
    else
        lathe_graph_release(captured);
    return status;
}

bool lathe_stream_is_capturing(lathe_stream *stream) {
    if (!stream || is_forked_child())
        return false;
    pthread_mutex_lock(&stream->lock);
    const bool capturing = capture_is_active(&stream->capture);
    pthread_mutex_unlock(&stream->lock);
    return capturing;
}

lathe_status lathe_stream_last_node(lathe_stream *stream, lathe_node *node) {
    REQUIRE(node);
    *node = 0;
    REQUIRE(stream);
    TRY(fork_check(__func__));
    pthread_mutex_lock(&stream->lock);
    const bool capturing = capture_is_active(&stream->capture);
    *node = capturing ? stream->capture.last : 0;
    pthread_mutex_unlock(&stream->lock);
    if (*node)
        return LATHE_OK;
    return FAIL(LATHE_ERROR_INVALID, "%s: the stream %s", __func__,
                capturing ? "has recorded no command yet, or its last had 0 bytes and made no node"
                          : "is not capturing");
}

lathe_status lathe_stream_follow_batch(lathe_stream *stream, const lathe_follow_desc *desc) {
    lathe_node node;
    lathe_status status = lathe_stream_last_node(stream, &node);
    if (status != LATHE_OK)
        return FAIL(status, "%s: %s", __func__, lathe_last_error());
    pthread_mutex_lock(&stream->lock);
    capture *capture = stream->capture.capture;
    lathe_graph *graph = NULL;
    if (capture) {
        pthread_mutex_lock(&capture->lock);
        graph = lathe_graph_retain(capture->graph);
        pthread_mutex_unlock(&capture->lock);
    }
    pthread_mutex_unlock(&stream->lock);
    status = graph ? graph_follow_batch(graph, node, desc, __func__)
                   : FAIL(LATHE_ERROR_INVALID, "%s: another thread has just ended the capture",
                          __func__);
    lathe_graph_release(graph);
    return status;
}
