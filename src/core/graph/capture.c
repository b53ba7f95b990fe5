#include "core/graph/capture.h"

#include "core/graph/graph.h"
#include "core/stream/stream.h"

#include <stdlib.h>

/* Streams and events that took part keep this shell until they next look at it. */
struct capture {
    refcount references;
    atomic_bool ended;
    pthread_mutex_t lock; /* for `graph` */
    lathe_graph *graph;   /* NULL once it has ended */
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
        free(point->capture);
    }
    point->capture = NULL;
    point->count = 0;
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
    leave(point);
    free(point->nodes);
    *point = (capture_point){0};
}

static lathe_status reserve(capture_point *point, size_t count) {
    if (count <= point->capacity)
        return LATHE_OK;
    lathe_node *nodes = realloc(point->nodes, 2 * count * sizeof *nodes);
    if (!nodes)
        return FAIL_NO_HOST_MEMORY();
    point->nodes = nodes;
    point->capacity = 2 * count;
    return LATHE_OK;
}

/* Adds another point's nodes, for which there is room. */
static void merge(capture_point *point, const capture_point *other) {
    const size_t own = point->count;
    for (size_t i = 0; i < other->count; i++) {
        size_t at = 0;
        while (at < own && point->nodes[at] != other->nodes[i])
            at++;
        if (at == own)
            point->nodes[point->count++] = other->nodes[i];
    }
}

lathe_status capture_record(capture_point *stream, const command *command) {
    TRY(reserve(stream, 1));
    capture *capture = stream->capture;
    const lathe_after after = {stream->nodes, stream->count};
    lathe_node node = 0;
    pthread_mutex_lock(&capture->lock);
    const lathe_status status =
        capture->graph
            ? graph_add(capture->graph, &after, command, &node)
            : FAIL(LATHE_ERROR_INVALID, "%s: another thread has just ended this stream's capture",
                   command->name);
    for (size_t i = 0; status == LATHE_OK && i < command->use_count; i++)
        atomic_fetch_add(&command->uses[i].resource->captures, 1);
    pthread_mutex_unlock(&capture->lock);
    TRY(status);
    stream->last = stream->nodes[0] = node;
    stream->count = 1;
    return LATHE_OK;
}

lathe_status capture_record_event(capture_point *event, const capture_point *stream) {
    TRY(reserve(event, stream->count));
    enter(event, stream->capture);
    merge(event, stream);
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
    TRY(reserve(stream, stream->count + event->count));
    if (joins)
        enter(stream, event->capture);
    merge(stream, event);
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
    for (size_t i = 0; i < end->count; i++)
        awaited[node_index(graph->serial, end->nodes[i])] = true;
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
