/* lathe_measure() on real devices, with a kernel that logs what ran and in which order. */
#include "backends/opencl/driver.h"
#include "base/system/clock.h"
#include "fake_meter.h"

#include <math.h>

enum { LOG_ENTRIES = 1 << 18, TAG_SHIFT = 16 };

static const char source[] = "#include <lathe/kernel.h>\n"
                             "LATHE_KERNEL void note(LATHE_GLOBAL unsigned *log, unsigned room, "
                             "unsigned entry, int spin) {\n"
                             "    unsigned noise = entry;\n"
                             "    for (int i = 0; i < spin; i++)\n"
                             "        noise = (noise ^ noise >> 7) * 2654435761u + 1;\n"
                             "    log[1] = noise;\n"
                             "    const unsigned at = 2 + log[0]++;\n"
                             "    if (at < room)\n"
                             "        log[at] = entry;\n"
                             "}\n";

typedef struct job {
    lathe_program *program;
    lathe_kernel *kernel;
    lathe_buffer *log;
    uint64_t period;
    unsigned tag;
    int spin;
    double host_seconds;
    lathe_status (*native)(void *native_stream, const void *state);
    bool synchronizes;
    uint64_t fails_from; /* 0 for never */
    const char *fake_words;
    uint64_t callbacks;
    lathe_measurement result;
} job;

static lathe_status call(void *user, uint64_t iteration, lathe_stream *stream) {
    job *work = user;
    if (work->fake_words && work->callbacks == 0)
        fake_set(work->fake_words);
    work->callbacks++;
    if (work->fails_from && iteration >= work->fails_from)
        return LATHE_ERROR_IO;
    clock_sleep(work->host_seconds);
    if (work->synchronizes)
        TRY(lathe_stream_synchronize(stream));
    if (work->native)
        TRY(lathe_stream_enqueue_native(
            stream, LATHE_NATIVE_DESC(.name = "library", .enqueue = work->native)));
    return LATHE_LAUNCH(stream, work->kernel, LATHE_BLOCKS(1, 1), work->log, (unsigned)LOG_ENTRIES,
                        work->tag << TAG_SHIFT | (unsigned)(iteration % work->period), work->spin);
}

static job make_job(const fixture *on, uint64_t period) {
    job work = {.period = period, .result.struct_size = sizeof work.result};
    assert_ok(
        lathe_program_build(on->device, LATHE_PROGRAM_DESC(.source = source), &work.program, NULL));
    assert_ok(lathe_program_kernel(work.program, "note", &work.kernel));
    assert_ok(lathe_buffer_create(
        on->stream,
        LATHE_BUFFER_DESC(.size = LOG_ENTRIES * sizeof(unsigned), .flags = LATHE_BUFFER_ZEROED),
        &work.log));
    return work;
}

static void free_job(const job *work) {
    lathe_buffer_release(work->log);
    lathe_program_release(work->program);
}

static lathe_status measure(const fixture *on, job *work, const lathe_measure_desc *desc) {
    return lathe_measure(on->stream, desc, &(lathe_contender){call, work, &work->result}, 1);
}

#define QUICK(...) LATHE_MEASURE_DESC(.warmup_seconds = -1, .seconds = 0.03, __VA_ARGS__)

/* Checks that the device saw an unbroken rotation, and returns how often the contender changed. */
static size_t check_log(const fixture *on, const job *work, uint64_t timed_calls) {
    static unsigned log[LOG_ENTRIES];
    assert_ok(lathe_buffer_read(on->stream, work->log, 0, log, sizeof log));
    assert_in_range(log[0], timed_calls + 1, LOG_ENTRIES - 2);
    const unsigned *entries = log + 2;
    size_t turns = 0;
    for (size_t i = 0; i < log[0]; i++) {
        assert_int_equal(entries[i] % (1 << TAG_SHIFT), i % work->period);
        turns += i && entries[i] >> TAG_SHIFT != entries[i - 1] >> TAG_SHIFT;
    }
    return turns;
}

static void check_times(const lathe_measurement *result, lathe_timing timing) {
    print_message("%s: %.3f us, spread %.3f, enqueue %.3f, %llu calls in %llu batches\n",
                  lathe_timing_name(result->timing), result->device_us, result->device_us_spread,
                  result->enqueue_us, (unsigned long long)result->calls,
                  (unsigned long long)result->batches);
    assert_int_equal(result->timing, timing);
    assert_true(result->device_us > 0 && result->device_us_spread >= 0 && result->enqueue_us > 0);
    assert_true(result->batches >= 3 && result->calls >= result->batches);
}

static void race(const fixture *on, job *first, job *second) {
    const lathe_contender both[] = {{call, first, &first->result}, {call, second, &second->result}};
    second->tag = 1;
    assert_ok(lathe_measure(on->stream, QUICK(.period = first->period), both, 2));
    check_times(&first->result, LATHE_TIMING_REPLAY);
    check_times(&second->result, LATHE_TIMING_REPLAY);
    assert_int_equal(first->result.batches, second->result.batches);
    assert_true(check_log(on, first, first->result.calls + second->result.calls) >
                first->result.batches);
}

static void contenders_take_turns_in_one_rotation(void **state) {
    job first = make_job(*state, 7), second = first;
    race(*state, &first, &second);
    assert_int_equal(first.result.calls / first.result.batches % 7, 0);
    assert_true(isnan(first.result.joules) && isnan(first.result.watts));
    assert_int_equal(first.result.method, LATHE_METHOD_NONE);
    free_job(&first);
}

static void slow_work_runs_in_slices_of_the_rotation(void **state) {
    job fast = make_job(*state, 101), slow = fast;
    slow.spin = 1000000;
    race(*state, &fast, &slow);
    assert_true(slow.result.calls / slow.result.batches < 101);
    assert_true(slow.result.device_us > fast.result.device_us);
    free_job(&fast);
}

static void the_longest_period_is_timed_without_gaps(void **state) {
    job work = make_job(*state, LATHE_MEASURE_MAX_PERIOD);
    assert_ok(measure(*state, &work, QUICK(.period = work.period)));
    check_times(&work.result, LATHE_TIMING_REPLAY);
    check_log(*state, &work, work.result.calls);
    free_job(&work);
}

static lathe_status dawdle(void *native_stream, const void *state) {
    (void)native_stream, (void)state;
    clock_sleep(0.01);
    return LATHE_OK;
}

static void host_time_is_kept_apart_from_device_time(void **state) {
    job work = make_job(*state, 1);
    work.host_seconds = 0.002;
    assert_ok(measure(*state, &work, QUICK(.flags = LATHE_MEASURE_PLAIN_CALLS)));
    check_times(&work.result, LATHE_TIMING_PLAIN_CALLS);
    assert_true(work.result.enqueue_us >= 2000);

    /* On OpenCL this sleep comes again in every replay, and only the hold keeps it out. */
    const bool replayed_by_host = ((fixture *)*state)->info.backend == LATHE_BACKEND_OPENCL;
    work.native = replayed_by_host ? dawdle : NULL;
    assert_ok(measure(*state, &work, QUICK(.period = 1)));
    check_times(&work.result, LATHE_TIMING_REPLAY);
    assert_true(work.result.device_us < work.result.enqueue_us / 2);
    free_job(&work);
}

static lathe_status finish_queue(void *native_stream, const void *state) {
    (void)state;
    return OPENCL_CALL(clFinish, native_stream);
}

static void a_library_that_waits_for_a_held_queue_is_let_go(void **state) {
    if (((fixture *)*state)->info.backend != LATHE_BACKEND_OPENCL)
        skip_because("only OpenCL queues are held");
    job work = make_job(*state, 3);
    work.native = finish_queue;
    assert_ok(measure(*state, &work, QUICK(.period = 3)));
    check_times(&work.result, LATHE_TIMING_REPLAY_WITH_GAPS);
    check_log(*state, &work, work.result.calls);
    free_job(&work);
}

static lathe_status enqueue_nothing(void *user, uint64_t iteration, lathe_stream *stream) {
    (void)user, (void)iteration, (void)stream;
    return LATHE_OK;
}

static void work_that_cannot_be_captured_is_called_plainly(void **state) {
    const fixture *on = *state;
    job work = make_job(on, 5);
    work.synchronizes = true;
    assert_ok(measure(on, &work, QUICK(.period = 5)));
    check_times(&work.result, LATHE_TIMING_PLAIN_CALLS);
    check_log(on, &work, work.result.calls);

    assert_ok(lathe_measure(on->stream, QUICK(.period = 1),
                            &(lathe_contender){enqueue_nothing, NULL, &work.result}, 1));
    assert_int_equal(work.result.timing, LATHE_TIMING_PLAIN_CALLS);
    free_job(&work);
}

static void it_stops_on_a_small_spread_or_at_the_budget(void **state) {
    job work = make_job(*state, 1);
    assert_ok(measure(*state, &work,
                      LATHE_MEASURE_DESC(.warmup_seconds = -1, .seconds = 3600, .spread = 1)));
    assert_true(work.result.batches >= 9);

    const double began = clock_seconds();
    assert_ok(measure(*state, &work,
                      LATHE_MEASURE_DESC(.warmup_seconds = -1, .seconds = 0.2, .spread = -1)));
    assert_true(clock_seconds() - began >= 0.2);
    free_job(&work);
}

static void a_failing_call_ends_it_and_leaves_the_stream_usable(void **state) {
    const fixture *on = *state;
    job work = make_job(on, 1);
    for (work.fails_from = 1; work.fails_from < 1000; work.fails_from *= 3) {
        work.synchronizes = work.fails_from > 100; /* so that the callback keeps being called */
        const lathe_status status = measure(on, &work, QUICK(.flags = LATHE_MEASURE_NO_ENQUEUE));
        if (status == LATHE_OK && work.fails_from > 1)
            continue;
        assert_fails(status, LATHE_ERROR_IO,
                     format_text("iteration %llu", (unsigned long long)work.fails_from));
        assert_true(isnan(work.result.device_us));
        assert_false(lathe_stream_is_capturing(on->stream));
        assert_ok(lathe_stream_query(on->stream));
    }
    free_job(&work);
}

static void bad_requests_are_refused(void **state) {
    const fixture *on = *state;
    job work = {.result.struct_size = sizeof work.result};
    assert_fails(measure(on, &work, LATHE_MEASURE_DESC(.seconds = -1)), LATHE_ERROR_INVALID,
                 "seconds is -1");
    assert_fails(measure(on, &work, LATHE_MEASURE_DESC(.spread = NAN)), LATHE_ERROR_INVALID,
                 "spread is nan");
    assert_fails(measure(on, &work, LATHE_MEASURE_DESC(.energy_seconds = INFINITY)),
                 LATHE_ERROR_INVALID, "at most 3600");
    assert_fails(measure(on, &work, LATHE_MEASURE_DESC(.period = 1 << 20)), LATHE_ERROR_INVALID,
                 "at most 16384");
    assert_fails(measure(on, &work, LATHE_MEASURE_DESC(.flags = 64)), LATHE_ERROR_INVALID, "flags");
    assert_fails(lathe_measure(on->stream, NULL, &(lathe_contender){call, NULL, NULL}, 1),
                 LATHE_ERROR_INVALID, "result of contender 0");
    assert_fails(lathe_measure(on->stream, NULL, &(lathe_contender){0}, 0), LATHE_ERROR_INVALID,
                 "count is 0");
    lathe_graph *graph;
    assert_ok(lathe_stream_begin_capture(on->stream));
    assert_int_not_equal(measure(on, &work, NULL), LATHE_OK);
    assert_contains(lathe_last_error(), "captur");
    assert_ok(lathe_stream_end_capture(on->stream, &graph));
    lathe_graph_release(graph);
    assert_int_equal(work.callbacks, 0);
}

/* The fake card draws 80 W until the work's first call, and 400 W from then on. */
static void energy_is_power_times_the_time_of_a_call(void **state) {
    lathe_meter *meter = fake_meter("watts=80 latency=0.004 reasons=4 mig=1");
    job work = make_job(*state, 1);
    work.fake_words = "watts=400";
    work.host_seconds = 0.002;
    const lathe_measurement *result = &work.result;
    const double began = clock_seconds();
    assert_ok(
        measure(*state, &work,
                QUICK(.meter = meter, .energy_seconds = 0.4, .flags = LATHE_MEASURE_PLAIN_CALLS)));
    const double mean_us = (clock_seconds() - began) * 1e6 / (double)work.callbacks;
    assert_true(result->metered_us > 1900 && result->metered_us < 2 * mean_us);
    assert_int_equal(result->method, LATHE_METHOD_COUNTER_STEPS);
    assert_near(result->joules, 400e-6 * result->metered_us,
                result->joules_uncertainty + 0.02 * result->joules);
    assert_near(result->idle_watts, 80, 4);
    assert_near(result->joules - result->joules_above_idle,
                result->idle_watts * 1e-6 * result->metered_us, 1e-9);
    assert_int_equal(result->energy_flags, LATHE_ENERGY_MIG);
    assert_int_equal(result->throttling, LATHE_THROTTLE_POWER);
    assert_int_equal(result->core_clock_mhz, 1980);
    assert_int_equal(result->memory_clock_mhz, 2619);

    /* Replayed this time, with a counter that has failed. Idle power is remembered. */
    work.host_seconds = 0;
    const double idle_watts = result->idle_watts;
    fake_set("fail:counter=999");
    assert_ok(measure(*state, &work, QUICK(.meter = meter, .energy_seconds = 0.1)));
    assert_int_equal(result->method, LATHE_METHOD_POWER);
    assert_near(result->watts, 400, 1e-3);
    assert_near(result->idle_watts, idle_watts, 0);

    assert_ok(measure(*state, &work, QUICK(.meter = meter, .energy_seconds = -1)));
    assert_true(isnan(result->joules));
    assert_int_equal(result->core_clock_mhz, 1980);

    fake_set("fail:fields=15");
    assert_fails(measure(*state, &work, QUICK(.meter = meter)), LATHE_ERROR_DEVICE_LOST,
                 "GPU is lost");
    lathe_meter_release(meter);
    free_job(&work);
}

int main(void) {
    fake_install();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(contenders_take_turns_in_one_rotation),
        cmocka_unit_test(the_longest_period_is_timed_without_gaps),
        cmocka_unit_test(slow_work_runs_in_slices_of_the_rotation),
        cmocka_unit_test(host_time_is_kept_apart_from_device_time),
        cmocka_unit_test(a_library_that_waits_for_a_held_queue_is_let_go),
        cmocka_unit_test(work_that_cannot_be_captured_is_called_plainly),
        cmocka_unit_test(it_stops_on_a_small_spread_or_at_the_budget),
        cmocka_unit_test(a_failing_call_ends_it_and_leaves_the_stream_usable),
        cmocka_unit_test(bad_requests_are_refused),
        cmocka_unit_test(energy_is_power_times_the_time_of_a_call),
    };
    return RUN_ON_EVERY_DEVICE(tests);
}
