/* Profiles begin and end while other threads open devices, enqueue work and release them. */
#include "common.h"

#include <pthread.h>
#include <stdatomic.h>

enum { THREADS = 3, ROUNDS = 2, LAUNCHES = 20 };

static atomic_int failures, working;

static void *work(void *selector) {
    for (int round = 0; round < ROUNDS; round++) {
        lathe_device *device = NULL;
        lathe_stream *stream = NULL;
        lathe_buffer *x = NULL;
        lathe_graph *graph = NULL;
        lathe_executable *step = NULL;
        bool failed = lathe_device_open(selector, &device) ||
                      lathe_stream_create(device, NULL, &stream) ||
                      lathe_buffer_create(stream, LATHE_BUFFER_DESC(.size = 4), &x) ||
                      lathe_graph_create(device, &graph) ||
                      lathe_graph_add_fill(graph, NULL, x, 0, 4, "x", 1, NULL) ||
                      lathe_graph_instantiate(graph, &step, NULL);
        for (int i = 0; i < LAUNCHES && !failed; i++)
            failed = lathe_range_push("round") || lathe_executable_launch(step, stream) ||
                     lathe_buffer_fill(stream, x, 0, 4, "y", 1) || lathe_range_pop();
        failures += failed;
        lathe_device_release(device);
        lathe_stream_release(stream);
        lathe_executable_release(step);
        lathe_graph_release(graph);
        lathe_buffer_release(x);
    }
    working--;
    return NULL;
}

static void run_beside_profiles(const fixture *f) {
    pthread_t threads[THREADS];
    working = THREADS;
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, work, (void *)f->info.selector), 0);
    for (int round = 0; working; round++) {
        lathe_profile *brief;
        assert_ok(lathe_profile_begin(NULL, &brief));
        if (round % 2)
            assert_ok(lathe_profile_end(brief));
        lathe_profile_release(brief);
    }
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    assert_int_equal(failures, 0);
}

static void a_long_profile_misses_nothing(void **state) {
    run_beside_profiles(*state);
    lathe_profile *profile;
    assert_ok(lathe_profile_begin(NULL, &profile));
    run_beside_profiles(*state);
    assert_ok(lathe_profile_end(profile));
    assert_int_equal(find_entry(profile, LATHE_PROFILE_WORK, "fill", "4 bytes").calls,
                     2 * THREADS * ROUNDS * LAUNCHES);
    lathe_profile_release(profile);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_long_profile_misses_nothing)};
    return RUN_ON_EVERY_DEVICE(tests);
}
