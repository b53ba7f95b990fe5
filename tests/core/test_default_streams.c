/* CUDA's special stream handles, used from several threads. */
#include "backends/cuda/driver.h"
#include "base/util.h"
#include "helpers.h"

#include <pthread.h>

enum { SIZE = 4096 };

static void *const handles[] = {NULL, CU_STREAM_LEGACY, CU_STREAM_PER_THREAD};

static struct {
    lathe_stream *wrapped, *other;
    lathe_pool *pool;
    lathe_buffer *buffer;
    lathe_event *event;
    lathe_status status;
} shared;

static void on_another_thread(void *(*body)(void *)) {
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, body, NULL), 0);
    assert_int_equal(pthread_join(thread, NULL), 0);
}

static void with_each_handle(void **state, void (*check)(void)) {
    const fixture *f = *state;
    if (f->info.backend != LATHE_BACKEND_CUDA)
        skip_because("needs CUDA");
    for (size_t i = 0; i < COUNT_OF(handles); i++) {
        assert_ok(
            lathe_stream_wrap(f->device, LATHE_WRAP_DESC(.handle = handles[i]), &shared.wrapped));
        shared.other = f->stream;
        shared.pool = new_pool(f->device, UINT64_MAX);
        shared.event = new_event(f->device, 0);
        shared.buffer = new_buffer(shared.wrapped, SIZE, shared.pool, LATHE_BUFFER_ZEROED);
        assert_ok(lathe_stream_synchronize(shared.wrapped));
        hold(shared.wrapped);
        fill_with(shared.wrapped, shared.buffer, 1);
        check();
        lathe_buffer_release(shared.buffer);
        lathe_event_release(shared.event);
        lathe_pool_release(shared.pool);
        lathe_stream_release(shared.wrapped);
    }
}

static void *allocate(void *unused) {
    shared.status = lathe_buffer_create(
        shared.other,
        LATHE_BUFFER_DESC(.size = SIZE, .pool = shared.pool, .flags = LATHE_BUFFER_ZEROED),
        &shared.buffer);
    return unused;
}

static void check_reuse(void) {
    lathe_buffer_release(shared.buffer);
    on_another_thread(allocate);
    assert_ok(shared.status);
    let_go();
    assert_ok(lathe_stream_synchronize(shared.wrapped));
    assert_filled(shared.other, shared.buffer, 0);
}

static void another_thread_is_not_handed_busy_memory(void **state) {
    with_each_handle(state, check_reuse);
}

static void *fill(void *unused) {
    shared.status = lathe_buffer_fill(shared.wrapped, shared.buffer, 0, SIZE, "\2", 1);
    return unused;
}

static void check_order(void) {
    on_another_thread(fill);
    assert_ok(shared.status);
    let_go();
    assert_filled(shared.wrapped, shared.buffer, 2);
}

static void commands_of_two_threads_run_in_order(void **state) {
    with_each_handle(state, check_order);
}

static void *query(void *unused) {
    shared.status = lathe_stream_query(shared.wrapped);
    return unused;
}

static void *record(void *unused) {
    shared.status = lathe_event_record(shared.event, shared.wrapped);
    return unused;
}

static void *synchronize(void *unused) {
    shared.status = lathe_stream_synchronize(shared.wrapped);
    return unused;
}

static void check_waits(void) {
    on_another_thread(query);
    assert_while_held(shared.status == LATHE_ERROR_NOT_READY);
    on_another_thread(record);
    assert_ok(shared.status);
    assert_while_held(lathe_event_query(shared.event) == LATHE_ERROR_NOT_READY);
    let_go_soon();
    on_another_thread(synchronize);
    assert_ok(shared.status);
    assert_true(hold_is_over());
    let_go();
    assert_filled(shared.other, shared.buffer, 1);
}

static void another_thread_waits_for_the_same_work(void **state) {
    with_each_handle(state, check_waits);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(another_thread_is_not_handed_busy_memory),
        cmocka_unit_test(commands_of_two_threads_run_in_order),
        cmocka_unit_test(another_thread_waits_for_the_same_work),
    };
    return RUN_ON_EVERY_DEVICE(tests);
}
