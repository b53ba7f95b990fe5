/* Random work on several devices, against a model that does it serially on the host. Each worker
 * has its own buffers, and orders their uses with events alone. All share the devices' streams. */
#include "base/util.h"
#include "devices/fleet.h"

#include <pthread.h>
#include <stdio.h>

enum { SLOTS = 6, SIZE = 2048, OWN_STREAMS = 2, WORKERS = 3, STEPS = 400 };

typedef struct slot {
    const fixture *owner;
    lathe_buffer *buffer;
    lathe_event *used; /* behind its latest use, on any device; NULL before the first */
    uint8_t model[SIZE];
} slot;

typedef struct worker {
    const fleet *all;
    uint64_t seed;
    slot slots[SLOTS];
    lathe_stream *streams[FLEET_MOST][OWN_STREAMS];
    char failure[512]; /* the first; cmocka's checks are for the main thread */
} worker;

#define MUST(call) must(self, call, __LINE__)

static bool must(worker *self, lathe_status status, int line) {
    if (status != LATHE_OK && !*self->failure)
        snprintf(self->failure, sizeof self->failure, "line %d: %s", line, lathe_last_error());
    return status == LATHE_OK;
}

static size_t pick(worker *self, size_t count) {
    return random_below(&self->seed, count);
}

static const fixture *pick_member(worker *self) {
    return &self->all->members[pick(self, self->all->count)];
}

static lathe_stream *pick_stream(worker *self, const fixture *member) {
    const size_t index = pick(self, OWN_STREAMS + 1);
    return index < OWN_STREAMS ? self->streams[member - self->all->members][index] : member->stream;
}

static void begin_use(worker *self, const slot *it, lathe_stream *stream) {
    if (it->used)
        MUST(lathe_stream_wait(stream, it->used));
}

static void end_use(worker *self, slot *it, lathe_stream *stream) {
    if (lathe_event_device(it->used) != lathe_stream_device(stream)) {
        lathe_event_release(it->used);
        MUST(lathe_event_create(lathe_stream_device(stream), NULL, &it->used));
    }
    MUST(lathe_event_record(it->used, stream));
}

static void empty(slot *it) {
    lathe_buffer_release(it->buffer);
    lathe_event_release(it->used);
    it->used = NULL;
}

/* Nothing waits for the old buffer's uses, or for the new one's zeroing. */
static void replace(worker *self, slot *it) {
    empty(it);
    it->owner = pick_member(self);
    const uint64_t flags = LATHE_BUFFER_ZEROED | (pick(self, 4) ? 0 : LATHE_BUFFER_PINNED);
    MUST(lathe_buffer_create(pick_stream(self, it->owner),
                             LATHE_BUFFER_DESC(.size = SIZE, .flags = flags), &it->buffer));
    memset(it->model, 0, SIZE);
}

static void scramble(void *user) {
    uint8_t *bytes = user;
    for (size_t i = 0; i < SIZE; i++)
        bytes[i] = (uint8_t)(3 * bytes[i] + i + 1);
}

/* A callback does not keep its memory alive, so a copy of that memory follows it. */
static void change_on_host(worker *self, slot *it) {
    lathe_stream *stream = pick_stream(self, pick_member(self));
    lathe_buffer *sink;
    MUST(lathe_buffer_create(stream, LATHE_BUFFER_DESC(.size = 1), &sink));
    begin_use(self, it, stream);
    MUST(lathe_stream_enqueue_callback(stream, scramble, lathe_buffer_host(it->buffer)));
    MUST(lathe_buffer_copy(stream, sink, 0, it->buffer, 0, 1));
    end_use(self, it, stream);
    lathe_buffer_release(sink);
    scramble(it->model);
}

static void fill(worker *self, slot *it) {
    lathe_stream *stream = pick_stream(self, it->owner);
    const size_t offset = pick(self, SIZE), size = pick(self, SIZE - offset + 1);
    const uint8_t byte = (uint8_t)pick(self, 256);
    begin_use(self, it, stream);
    MUST(lathe_buffer_fill(stream, it->buffer, offset, size, &byte, 1));
    end_use(self, it, stream);
    memset(it->model + offset, byte, size);
}

typedef struct copy_args {
    lathe_buffer *to, *from;
    size_t to_offset, from_offset, size;
} copy_args;

/* False if no graph of that device can hold it. */
static bool copy_in_graph(worker *self, lathe_stream *stream, const copy_args *copy) {
    lathe_graph *graph;
    lathe_executable *executable = NULL;
    MUST(lathe_graph_create(lathe_stream_device(stream), &graph));
    const lathe_status status = lathe_graph_add_copy(
        graph, NULL, copy->to, copy->to_offset, copy->from, copy->from_offset, copy->size, NULL);
    if (status != LATHE_ERROR_UNSUPPORTED && MUST(status) &&
        MUST(lathe_graph_instantiate(graph, &executable, NULL)))
        MUST(lathe_executable_launch(executable, stream));
    lathe_executable_release(executable);
    lathe_graph_release(graph);
    return status != LATHE_ERROR_UNSUPPORTED;
}

static void copy(worker *self, slot *to, slot *from) {
    if (to == from || (to->owner == from->owner && lathe_buffer_host(to->buffer) &&
                       lathe_buffer_host(from->buffer)))
        return;
    const fixture *const runners[] = {to->owner, from->owner, pick_member(self)};
    lathe_stream *stream = pick_stream(self, runners[pick(self, COUNT_OF(runners))]);
    copy_args args = {to->buffer, from->buffer, .size = 1 + pick(self, SIZE)};
    args.to_offset = pick(self, SIZE - args.size + 1);
    args.from_offset = pick(self, SIZE - args.size + 1);
    begin_use(self, to, stream);
    begin_use(self, from, stream);
    if (pick(self, 3) || !copy_in_graph(self, stream, &args))
        MUST(lathe_buffer_copy(stream, args.to, args.to_offset, args.from, args.from_offset,
                               args.size));
    end_use(self, to, stream);
    end_use(self, from, stream);
    memcpy(to->model + args.to_offset, from->model + args.from_offset, args.size);
}

static void compare(worker *self, slot *it) {
    lathe_stream *stream = pick_stream(self, it->owner);
    uint8_t read[SIZE];
    const uint8_t *host = lathe_buffer_host(it->buffer);
    begin_use(self, it, stream);
    if (MUST(host ? lathe_stream_synchronize(stream)
                  : lathe_buffer_read(stream, it->buffer, 0, read, SIZE)) &&
        memcmp(host ? host : read, it->model, SIZE) != 0 && !*self->failure)
        snprintf(self->failure, sizeof self->failure, "%s memory of %s differs from the model",
                 host ? "pinned" : "device", it->owner->info.selector);
}

static void renew_stream(worker *self, size_t member, size_t index) {
    lathe_stream **stream = &self->streams[member][index];
    lathe_stream_release(*stream);
    MUST(lathe_stream_create(self->all->members[member].device, NULL, stream));
}

static void step(worker *self) {
    slot *it = &self->slots[pick(self, SLOTS)];
    const size_t choice = pick(self, 40);
    if (choice < 22)
        copy(self, it, &self->slots[pick(self, SLOTS)]);
    else if (choice < 33)
        (lathe_buffer_host(it->buffer) ? change_on_host : fill)(self, it);
    else if (choice < 36)
        replace(self, it);
    else if (choice < 39)
        compare(self, it);
    else
        renew_stream(self, pick(self, self->all->count), pick(self, OWN_STREAMS));
}

static void *work(void *context) {
    worker *self = context;
    for (size_t i = 0; i < self->all->count * OWN_STREAMS; i++)
        renew_stream(self, i / OWN_STREAMS, i % OWN_STREAMS);
    for (size_t i = 0; i < SLOTS; i++)
        replace(self, &self->slots[i]);
    for (int i = 0; i < STEPS && !*self->failure; i++)
        step(self);
    for (size_t i = 0; i < SLOTS; i++) {
        compare(self, &self->slots[i]);
        empty(&self->slots[i]);
    }
    for (size_t i = 0; i < self->all->count * OWN_STREAMS; i++)
        lathe_stream_release(self->streams[i / OWN_STREAMS][i % OWN_STREAMS]);
    return NULL;
}

static void run_workers(const fleet *all, size_t count) {
    static uint64_t runs;
    static worker workers[WORKERS];
    const char *chosen = getenv("LATHE_TEST_SEED");
    const uint64_t seed = (chosen ? strtoull(chosen, NULL, 10) << 16 : 0) + WORKERS * runs++;
    pthread_t threads[WORKERS];
    for (size_t i = 0; i < count; i++) {
        workers[i] = (worker){.all = all, .seed = seed + i};
        assert_int_equal(pthread_create(&threads[i], NULL, work, &workers[i]), 0);
    }
    for (size_t i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    for (size_t i = 0; i < count; i++)
        if (*workers[i].failure)
            fail_msg("worker %zu: %s", i, workers[i].failure);
    FOR_EACH_MEMBER(member, all) {
        assert_ok(lathe_device_synchronize(member->device));
    }
    FOR_EACH_MEMBER(member, all) {
        assert_ok(lathe_pool_trim(lathe_device_pool(member->device), 0));
        assert_int_equal(stats_of(lathe_device_pool(member->device)).reserved_bytes, 0);
    }
}

static void one_thread_agrees_with_the_model(void **state) {
    run_workers(fleet_of(state), 1);
}

static void several_threads_agree_with_the_model(void **state) {
    run_workers(fleet_of(state), WORKERS);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(one_thread_agrees_with_the_model),
                                       cmocka_unit_test(several_threads_agree_with_the_model)};
    fleet_prepare();
    const int status = RUN_ON_EVERY_DEVICE(tests);
    fleet_close();
    return status;
}
