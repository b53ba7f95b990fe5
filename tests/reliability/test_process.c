/* Forking, exiting and losing a real device. For the last two the program runs itself again. */
#include "base/util.h"
#include "reliability/child.h"
#include "reliability/workbench.h"
#include "support/process.h"

#include <stdlib.h>
#include <string.h>

static workbench bench;
static const lathe_matmul_desc small_product = {
    .struct_size = sizeof small_product, .m = 1, .n = 8, .k = 8, .dtype = LATHE_F32};

static void expect_all_to_fail(lathe_status status, const char *text) {
    lathe_stream *stream;
    lathe_event *event;
    lathe_buffer *buffer;
    lathe_program *program;
    lathe_executable *executable;
    lathe_matmul *plan;
    uint64_t word;
    const lathe_shape *shape = LATHE_BLOCKS(1, WORKBENCH_COUNTERS);
#define FAILS(call) assert_fails(call, status, text)
    FAILS(lathe_stream_synchronize(bench.stream));
    FAILS(lathe_stream_query(bench.stream));
    FAILS(lathe_stream_create(bench.device, NULL, &stream));
    FAILS(lathe_stream_wait(bench.stream, bench.event));
    FAILS(lathe_stream_begin_capture(bench.stream));
    FAILS(lathe_device_synchronize(bench.device));
    FAILS(lathe_device_free_memory(bench.device, &word));
    FAILS(lathe_event_create(bench.device, NULL, &event));
    FAILS(lathe_event_record(bench.event, bench.stream));
    FAILS(lathe_event_synchronize(bench.event));
    FAILS(lathe_event_query(bench.event));
    FAILS(lathe_buffer_create(bench.stream, LATHE_BUFFER_DESC(.size = 8), &buffer));
    FAILS(lathe_buffer_read(bench.stream, bench.counters, 0, &word, sizeof word));
    FAILS(lathe_buffer_fill(bench.stream, bench.counters, 0, 4, "", 1));
    FAILS(lathe_buffer_freeze(bench.counters));
    FAILS(lathe_pool_trim(lathe_device_pool(bench.device), 0));
    FAILS(lathe_program_build(bench.device, LATHE_PROGRAM_DESC(.source = workbench_source),
                              &program, NULL));
    FAILS(LATHE_LAUNCH(bench.stream, bench.add, shape, bench.counters, 1));
    FAILS(lathe_graph_instantiate(bench.graph, &executable, NULL));
    FAILS(lathe_executable_launch(bench.executable, bench.stream));
    FAILS(lathe_executable_update_launch(bench.executable, bench.node, bench.add, shape,
                                         LATHE_ARGS(bench.counters, 2)));
    FAILS(lathe_matmul_create(bench.device, &small_product, &plan));
}

static void enqueue_work(void) {
    for (size_t i = 0; i < 100; i++) {
        workbench_launch(&bench, i);
        workbench_allocate(&bench, i);
        workbench_replay(&bench, i);
    }
}

static int use_after_fork(const void *selector) {
    lathe_device *device;
    assert_fails(lathe_device_open(selector, &device), LATHE_ERROR_FORKED, "lathe_device_open");
    expect_all_to_fail(LATHE_ERROR_FORKED, "fork");
    workbench_close(&bench);
    return 0;
}

static void calls_fail_in_a_forked_child(void **state) {
    const fixture *f = *state;
    bench = workbench_open(f->info.selector);
    enqueue_work();
    run_in_child(use_after_fork, f->info.selector);
    assert_int_equal(workbench_count(&bench), 300);
    workbench_close(&bench);
}

static void close_bench(void) {
    workbench_close(&bench);
}

static void start_working(const char *selector) {
    bench = workbench_open(selector);
    enqueue_work();
}

static void exit_with_live_objects(const char *selector) {
    start_working(selector);
}

/* Handlers run last first, so this one runs after any that the driver registers. */
static void release_after_the_driver_has_left(const char *selector) {
    assert_int_equal(atexit(close_bench), 0);
    start_working(selector);
}

static void release_before_the_driver_leaves(const char *selector) {
    start_working(selector);
    assert_int_equal(atexit(close_bench), 0);
}

static void lose_the_device(const char *selector) {
    start_working(selector);
    lathe_kernel *poke;
    assert_ok(lathe_program_kernel(bench.program, "poke", &poke));
    assert_ok(
        LATHE_LAUNCH(bench.stream, poke, LATHE_BLOCKS(1, 1), bench.counters, (uint64_t)1 << 40));
    expect_all_to_fail(LATHE_ERROR_DEVICE_LOST, "CUDA_ERROR_ILLEGAL_ADDRESS");
    workbench_close(&bench);
}

#define ROLE(function)                                                                             \
    { #function, function }
static const struct {
    const char *name;
    void (*play)(const char *selector);
} roles[] = {ROLE(exit_with_live_objects), ROLE(release_after_the_driver_has_left),
             ROLE(release_before_the_driver_leaves), ROLE(lose_the_device)};

/* With a cold cache, PoCL is still compiling the kernel when the process exits. */
static void expect_silence(const fixture *f, const char *role) {
    const process_result result = run_process(
        (const char *[]){beside_tests("test_reliability_process"), role, f->info.selector, NULL},
        &(process_options){
            .environment = (const char *[]){
                "CMOCKA_TEST_ABORT=1", format_text("POCL_CACHE_DIR=%s", temp_folder()), NULL}});
    assert_exit(result, 0);
    assert_string_equal(result.out, "");
    assert_string_equal(result.err, "");
}

static void exiting_with_live_objects_is_silent(void **state) {
    expect_silence(*state, "exit_with_live_objects");
}

static void releasing_from_atexit_is_silent(void **state) {
    expect_silence(*state, "release_after_the_driver_has_left");
    expect_silence(*state, "release_before_the_driver_leaves");
}

static void an_illegal_access_loses_the_device(void **state) {
    const fixture *f = *state;
    if (f->info.backend != LATHE_BACKEND_CUDA)
        skip_because("OpenCL leaves an illegal access undefined");
    expect_silence(f, "lose_the_device");
}

int main(int argc, char **argv) {
    for (size_t i = 0; argc == 3 && i < COUNT_OF(roles); i++) {
        if (!strcmp(argv[1], roles[i].name)) {
            roles[i].play(argv[2]);
            return 0;
        }
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(calls_fail_in_a_forked_child),
        cmocka_unit_test(exiting_with_live_objects_is_silent),
        cmocka_unit_test(releasing_from_atexit_is_silent),
        cmocka_unit_test(an_illegal_access_loses_the_device),
    };
    return RUN_ON_EVERY_DEVICE(tests);
}
