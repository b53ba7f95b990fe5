/* Eight threads on one device, sharing all that may be shared. */
#include "base/error.h"
#include "reliability/workbench.h"

#include <pthread.h>
#include <stdio.h>

enum { THREADS = 8, ROUNDS = 40, WIDTH = WORKBENCH_COUNTERS };

#define SHAPE LATHE_BLOCKS(1, WIDTH)

static workbench shared;
static lathe_matmul *shared_plan;
static lathe_buffer *shared_weights; /* all 1 */

typedef struct worker {
    pthread_t thread;
    int index;
    lathe_stream *stream;
    lathe_program *program;
    lathe_kernel *add;
    lathe_event *event;
    lathe_buffer *numbers, *row, *product;
    lathe_graph *graph;
    lathe_executable *executable;
    char failure[1024]; /* cmocka's assertions are for the main thread alone */
} worker;

/* Adds 2 to the shared counters. */
static lathe_status use_shared_objects(worker *w, int round) {
    TRY(LATHE_LAUNCH(shared.stream, shared.add, SHAPE, shared.counters, 1));
    TRY(lathe_executable_update_launch(shared.executable, shared.node, w->add, SHAPE,
                                       LATHE_ARGS(shared.counters, 1)));
    TRY(lathe_executable_launch(shared.executable, shared.stream));
    TRY(lathe_event_record(shared.event, round % 2 ? shared.stream : w->stream));
    TRY(lathe_stream_wait(w->stream, shared.event));
    switch ((round + w->index) % 8) {
    case 0: return lathe_event_synchronize(shared.event);
    case 1: return lathe_stream_synchronize(shared.stream);
    case 2: return lathe_pool_trim(lathe_device_pool(shared.device), 0);
    case 3: return lathe_device_synchronize(shared.device);
    default: {
        const lathe_status status = lathe_stream_query(shared.stream);
        return status == LATHE_ERROR_NOT_READY ? LATHE_OK : status;
    }
    }
}

/* The numbers go from the worker's stream to the shared one and back, then through a graph. */
static lathe_status add_in_three_ways(worker *w, int amount) {
    const int zeros[WIDTH] = {0};
    TRY(lathe_buffer_create(w->stream, LATHE_BUFFER_DESC(.size = sizeof zeros, .data = zeros),
                            &w->numbers));
    TRY(LATHE_LAUNCH(w->stream, shared.add, SHAPE, w->numbers, amount));
    TRY(lathe_event_record(w->event, w->stream));
    TRY(lathe_stream_wait(shared.stream, w->event));
    TRY(LATHE_LAUNCH(shared.stream, shared.add, SHAPE, w->numbers, amount));
    TRY(lathe_event_record(w->event, shared.stream));
    TRY(lathe_stream_wait(w->stream, w->event));

    TRY(lathe_stream_begin_capture(w->stream));
    TRY(LATHE_LAUNCH(w->stream, w->add, SHAPE, w->numbers, amount));
    TRY(lathe_stream_end_capture(w->stream, &w->graph));
    TRY(lathe_graph_instantiate(w->graph, &w->executable, NULL));
    TRY(lathe_executable_launch(w->executable, w->stream));

    int last;
    TRY(lathe_buffer_read(w->stream, w->numbers, sizeof zeros - sizeof last, &last, sizeof last));
    if (last != 3 * amount)
        return FAIL(LATHE_ERROR_INVALID, "three times %d came to %d", amount, last);
    return LATHE_OK;
}

static lathe_status multiply(worker *w, float value) {
    const lathe_buffer_desc *desc = LATHE_BUFFER_DESC(.size = WIDTH * sizeof value);
    TRY(lathe_buffer_create(w->stream, desc, &w->row));
    TRY(lathe_buffer_create(w->stream, desc, &w->product));
    TRY(lathe_buffer_fill(w->stream, w->row, 0, desc->size, &value, sizeof value));
    TRY(lathe_matmul_run(shared_plan, w->stream,
                         LATHE_MATMUL_ARGS(.a = w->row, .b = shared_weights, .c = w->product), 1,
                         0));
    float sum;
    TRY(lathe_buffer_read(w->stream, w->product, 0, &sum, sizeof sum));
    if (sum != WIDTH * value)
        return FAIL(LATHE_ERROR_INVALID, "%d times %g came to %g", WIDTH, (double)value,
                    (double)sum);
    return LATHE_OK;
}

static lathe_status play_round(worker *w, int round) {
    const int own_number = round * THREADS + w->index;
    TRY(lathe_stream_create(shared.device, NULL, &w->stream));
    TRY(lathe_event_create(shared.device, NULL, &w->event));
    TRY(add_in_three_ways(w, own_number));
    TRY(multiply(w, (float)own_number));
    /* Still in use when they are released. */
    TRY(LATHE_LAUNCH(shared.stream, shared.add, SHAPE, w->row, 1));
    TRY(lathe_executable_launch(w->executable, w->stream));
    return use_shared_objects(w, round);
}

static void end_round(worker *w) {
    lathe_stream_release(w->stream);
    lathe_buffer_release(w->numbers);
    lathe_buffer_release(w->row);
    lathe_buffer_release(w->product);
    lathe_graph_release(w->graph);
    lathe_executable_release(w->executable);
    lathe_event_release(w->event);
}

static lathe_status play(worker *w) {
    TRY(lathe_program_build(shared.device, LATHE_PROGRAM_DESC(.source = workbench_source),
                            &w->program, NULL));
    TRY(lathe_program_kernel(w->program, "add", &w->add));
    lathe_kernel *first_asked_for_now;
    TRY(lathe_program_kernel(shared.program, "poke", &first_asked_for_now));
    for (int round = 0; round < ROUNDS; round++) {
        TRY(play_round(w, round));
        end_round(w);
    }
    lathe_program_release(w->program);
    return LATHE_OK;
}

static void *run_worker(void *context) {
    worker *w = context;
    if (play(w) != LATHE_OK)
        snprintf(w->failure, sizeof w->failure, "%s", lathe_last_error());
    return NULL;
}

static void eight_threads_share_a_device(void **state) {
    const fixture *f = *state;
    shared = workbench_open(f->info.selector);
    const float one = 1;
    const size_t bytes = sizeof one * WIDTH * WIDTH;
    assert_ok(
        lathe_buffer_create(shared.stream, LATHE_BUFFER_DESC(.size = bytes), &shared_weights));
    assert_ok(lathe_buffer_fill(shared.stream, shared_weights, 0, bytes, &one, sizeof one));
    assert_ok(lathe_buffer_freeze(shared_weights));
    assert_ok(lathe_matmul_create(
        shared.device, LATHE_MATMUL_DESC(.m = 1, .n = WIDTH, .k = WIDTH, .dtype = LATHE_F32),
        &shared_plan));

    worker workers[THREADS];
    for (int i = 0; i < THREADS; i++) {
        workers[i] = (worker){.index = i};
        assert_int_equal(pthread_create(&workers[i].thread, NULL, run_worker, &workers[i]), 0);
    }
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_join(workers[i].thread, NULL), 0);
    for (int i = 0; i < THREADS; i++)
        assert_string_equal(workers[i].failure, "");
    assert_int_equal(workbench_count(&shared), 2 * THREADS * ROUNDS);

    lathe_matmul_release(shared_plan);
    lathe_buffer_release(shared_weights);
    workbench_close(&shared);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(eight_threads_share_a_device)};
    return RUN_ON_EVERY_DEVICE(tests);
}
