/* Host callbacks, on streams and in graphs. */
#include "base/system/clock.h"
#include "core/helpers.h"

#include <pthread.h>

enum { SIZE = 4096 };

/* A device buffer whose bytes go up by one on the host in each round. */
typedef struct loop {
    lathe_buffer *device, *pinned;
    uint8_t *host;
} loop;

static loop loop_make(lathe_stream *stream) {
    loop made = {.device = new_buffer(stream, SIZE, NULL, LATHE_BUFFER_ZEROED),
                 .pinned = new_buffer(stream, SIZE, NULL, LATHE_BUFFER_PINNED)};
    made.host = lathe_buffer_host(made.pinned);
    return made;
}

static void loop_release(const loop *it) {
    lathe_buffer_release(it->device);
    lathe_buffer_release(it->pinned);
}

/* It dawdles, so that a command that does not wait for it is caught. */
static void add_one(void *user) {
    clock_sleep(0.001);
    for (size_t i = 0; i < SIZE; i++)
        ((uint8_t *)user)[i]++;
}

static void enqueue_round(lathe_stream *stream, const loop *it) {
    assert_ok(lathe_buffer_copy(stream, it->pinned, 0, it->device, 0, SIZE));
    assert_ok(lathe_stream_enqueue_callback(stream, add_one, it->host));
    assert_ok(lathe_buffer_copy(stream, it->device, 0, it->pinned, 0, SIZE));
}

static void it_runs_between_its_neighbours(void **state) {
    const fixture *f = *state;
    const loop it = loop_make(f->stream);
    for (int i = 0; i < 20; i++)
        enqueue_round(f->stream, &it);
    assert_filled(f->stream, it.device, 20);
    loop_release(&it);
}

static void count(void *calls) {
    ++*(atomic_int *)calls;
}

static void the_host_does_not_wait_for_it(void **state) {
    const fixture *f = *state;
    atomic_int calls = 0;
    hold(f->stream);
    assert_ok(lathe_stream_enqueue_callback(f->stream, count, &calls));
    clock_sleep(0.01);
    assert_false(hold_gave_way());
    assert_int_equal(calls, 0);
    assert_int_equal(lathe_stream_query(f->stream), LATHE_ERROR_NOT_READY);
    let_go();
    assert_ok(lathe_stream_synchronize(f->stream));
    assert_int_equal(calls, 1);
}

static void it_outlasts_its_stream_and_device(void **state) {
    const fixture *f = *state;
    lathe_device *device;
    assert_ok(lathe_device_open(f->info.selector, &device));
    lathe_stream *stream = new_stream(device);
    uint8_t bytes[SIZE] = {0};
    for (int i = 0; i < 5; i++)
        assert_ok(lathe_stream_enqueue_callback(stream, add_one, bytes));
    lathe_stream_release(stream);
    lathe_device_release(device);
    assert_int_equal(bytes[SIZE - 1], 5);
}

static void a_graph_calls_it_at_each_launch(void **state) {
    const fixture *f = *state;
    const loop it = loop_make(f->stream);
    lathe_graph *graph;
    lathe_node last, added;
    assert_ok(lathe_stream_begin_capture(f->stream));
    enqueue_round(f->stream, &it);
    enqueue_round(f->stream, &it);
    assert_ok(lathe_stream_last_node(f->stream, &last));
    assert_ok(lathe_stream_end_capture(f->stream, &graph));
    atomic_int calls = 0;
    assert_ok(lathe_graph_add_callback(graph, LATHE_AFTER(last), count, &calls, &added));
    char dot[1024];
    assert_ok(lathe_graph_to_dot(graph, dot, sizeof dot, NULL));
    assert_contains(dot, "6: callback");

    lathe_executable *executable;
    assert_ok(lathe_graph_instantiate(graph, &executable, NULL));
    assert_fails(lathe_executable_update_copy(executable, added, it.device, 0, it.pinned, 0, 1),
                 LATHE_ERROR_INVALID, "another kind of node");
    assert_int_equal(calls, 0);
    for (int i = 0; i < 3; i++)
        assert_ok(lathe_executable_launch(executable, f->stream));
    lathe_executable_release(executable);
    assert_filled(f->stream, it.device, 6);
    assert_int_equal(calls, 3);
    lathe_graph_release(graph);
    loop_release(&it);
}

enum { THREADS = 4, CALLS = 200 };

typedef struct shared_stream {
    lathe_stream *stream;
    int calls; /* not atomic: one stream's callbacks take turns */
    atomic_int failures;
} shared_stream;

static void count_plainly(void *user) {
    ((shared_stream *)user)->calls++;
}

static void *enqueue_many(void *user) {
    shared_stream *shared = user;
    for (int i = 0; i < CALLS; i++)
        shared->failures +=
            lathe_stream_enqueue_callback(shared->stream, count_plainly, shared) != LATHE_OK;
    return NULL;
}

static void threads_share_a_stream(void **state) {
    shared_stream shared = {.stream = ((const fixture *)*state)->stream};
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, enqueue_many, &shared), 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    assert_ok(lathe_stream_synchronize(shared.stream));
    assert_int_equal(shared.failures, 0);
    assert_int_equal(shared.calls, THREADS * CALLS);
}

static void null_is_refused(void **state) {
    const fixture *f = *state;
    assert_fails(lathe_stream_enqueue_callback(f->stream, NULL, NULL), LATHE_ERROR_INVALID,
                 "function is NULL");
    assert_fails(lathe_stream_enqueue_callback(NULL, count, NULL), LATHE_ERROR_INVALID,
                 "stream is NULL");
    assert_fails(lathe_graph_add_callback(NULL, NULL, count, NULL, NULL), LATHE_ERROR_INVALID,
                 "graph is NULL");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_runs_between_its_neighbours),
        cmocka_unit_test(the_host_does_not_wait_for_it),
        cmocka_unit_test(it_outlasts_its_stream_and_device),
        cmocka_unit_test(a_graph_calls_it_at_each_launch),
        cmocka_unit_test(threads_share_a_stream),
        cmocka_unit_test(null_is_refused),
    };
    return RUN_ON_EVERY_DEVICE(tests);
}
