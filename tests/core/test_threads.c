/* Threads that share a pool, an event, a stream and a buffer, and that use each other's memory. */
#include "base/error.h"
#include "core/device/device.h"
#include "helpers.h"

#include <pthread.h>
#include <stdio.h>

enum { THREADS = 8, ROUNDS = 250 };

typedef struct worker {
    pthread_t thread;
    const fixture *shared;
    lathe_buffer *results;
    lathe_event *event;
    uint32_t index;
    char error[256];
} worker;

/* The buffer is made on the shared stream, and used on the thread's own. */
static lathe_status run_round(const worker *self, lathe_stream *own, uint32_t number) {
    lathe_buffer *buffer;
    const lathe_buffer_desc *desc =
        LATHE_BUFFER_DESC(.size = 4, .data = number % 5 ? NULL : &number,
                          .flags = number % 5 == 1 ? LATHE_BUFFER_ZEROED : 0);
    TRY(lathe_buffer_create(self->shared->stream, desc, &buffer));
    if (!desc->data)
        TRY(lathe_buffer_fill(own, buffer, 0, 4, &number, 4));
    TRY(lathe_buffer_copy(own, self->results, 4 * (size_t)number, buffer, 0, 4));
    lathe_buffer_release(buffer);
    TRY(lathe_event_record(self->event, own));
    if (number % 7 == 0)
        TRY(lathe_event_synchronize(self->event));
    if (number % 61 == 0)
        TRY(lathe_pool_trim(lathe_device_pool(self->shared->device), 0));
    return number % 97 ? LATHE_OK : lathe_device_synchronize(self->shared->device);
}

static lathe_status run_rounds(const worker *self) {
    for (uint32_t round = 0; round < ROUNDS;) {
        lathe_stream *own;
        TRY(lathe_stream_create(self->shared->device, NULL, &own));
        for (const uint32_t end = round + 25; round < end; round++)
            TRY(run_round(self, own, self->index * ROUNDS + round));
        lathe_stream_release(own);
    }
    return LATHE_OK;
}

static void *work(void *context) {
    worker *self = context;
    if (run_rounds(self) != LATHE_OK)
        snprintf(self->error, sizeof self->error, "failed: %.200s", lathe_last_error());
    return NULL;
}

static void threads_never_get_memory_that_is_in_use(void **state) {
    const fixture *f = *state;
    static uint32_t got[THREADS * ROUNDS];
    lathe_buffer *results = new_buffer(f->stream, sizeof got, NULL, LATHE_BUFFER_ZEROED);
    lathe_event *event = new_event(f->device, 0);
    worker workers[THREADS];
    for (uint32_t i = 0; i < THREADS; i++) {
        workers[i] = (worker){.shared = f, .results = results, .event = event, .index = i};
        assert_int_equal(pthread_create(&workers[i].thread, NULL, work, &workers[i]), 0);
    }
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(workers[i].thread, NULL);
    for (size_t i = 0; i < THREADS; i++)
        assert_string_equal(workers[i].error, "");
    assert_ok(lathe_device_synchronize(f->device));
    assert_ok(lathe_buffer_read(f->stream, results, 0, got, sizeof got));
    for (size_t i = 0; i < THREADS * ROUNDS; i++)
        assert_int_equal(got[i], i);
    lathe_event_release(event);
    lathe_buffer_release(results);
    assert_int_equal(stats_of(lathe_device_pool(f->device)).used_bytes, 0);
}

static const backend *real;

static lathe_status submit_or_run_out(backend_stream *stream, const op *work) {
    static _Thread_local unsigned calls;
    return ++calls % 16 ? real->submit(stream, work)
                        : FAIL(LATHE_ERROR_OUT_OF_MEMORY, "no room for this command");
}

/* Each empties the pools while it holds its stream's lock, and while others do the same. */
static void nor_do_threads_whose_commands_run_out_of_memory(void **state) {
    fixture starved = *(const fixture *)*state;
    real = starved.device->backend;
    backend layer = *real;
    layer.submit = submit_or_run_out;
    assert_ok(device_open(&layer, starved.device->entry, NULL, &starved.device));
    starved.stream = new_stream(starved.device);
    threads_never_get_memory_that_is_in_use(&(void *){&starved});
    lathe_stream_release(starved.stream);
    lathe_device_release(starved.device);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_never_get_memory_that_is_in_use),
        cmocka_unit_test(nor_do_threads_whose_commands_run_out_of_memory),
    };
    return RUN_ON_EVERY_DEVICE(tests);
}
