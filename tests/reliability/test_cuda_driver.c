/* Answers of the CUDA driver that a healthy card does not give on demand. */
#include "backends/cuda/driver.h"
#include "base/util.h"
#include "reliability/child.h"
#include "reliability/fake/machine.h"
#include "reliability/workbench.h"
#include "support/process.h"

#include <pthread.h>

static workbench open_bench(void) {
    const fake_machine machine = fake_workstation();
    fake_install(&machine);
    return workbench_open("cuda");
}

static CUresult answer;

static CUresult give_answer(CUstream stream) {
    (void)stream;
    return answer;
}

/* Every error after which cuda.h says that the process or its context must end. */
static void sticky_errors_lose_the_device(void) {
    static const int sticky[] = {226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911};
    workbench bench = open_bench();
    workbench_close(&bench);
    for (size_t i = 0; i < COUNT_OF(sticky); i++) {
        bench = workbench_open("cuda");
        CUresult (*const synchronize)(CUstream) = cuda.cuStreamSynchronize;
        cuda.cuStreamSynchronize = give_answer;
        answer = CUDA_ERROR_INVALID_HANDLE;
        assert_fails(lathe_stream_synchronize(bench.stream), LATHE_ERROR_DRIVER, "400");
        answer = (CUresult)sticky[i];
        assert_fails(lathe_stream_synchronize(bench.stream), LATHE_ERROR_DEVICE_LOST, "restarts");
        cuda.cuStreamSynchronize = synchronize;
        assert_fails(lathe_event_record(bench.event, bench.stream), LATHE_ERROR_DEVICE_LOST,
                     format_text("(%d,", sticky[i]));
        workbench_close(&bench);
    }
}

static lathe_stream *per_thread;

static void *address_of_a_new_buffer(void *stream) {
    lathe_buffer *buffer;
    void *address;
    assert_ok(lathe_buffer_create(stream, LATHE_BUFFER_DESC(.size = 4096), &buffer));
    assert_ok(lathe_buffer_native(buffer, &address, NULL));
    if (stream == per_thread)
        assert_ok(lathe_buffer_fill(stream, buffer, 0, 1, "", 1));
    lathe_buffer_release(buffer);
    return address;
}

static void an_idle_thread_does_not_answer_for_a_busy_one(void) {
    workbench bench = open_bench();
    fake_stall(true);
    assert_ok(lathe_stream_wrap(bench.device, LATHE_WRAP_DESC(.handle = CU_STREAM_PER_THREAD),
                                &per_thread));
    void *busy = address_of_a_new_buffer(per_thread), *theirs;
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, address_of_a_new_buffer, bench.stream), 0);
    assert_int_equal(pthread_join(thread, &theirs), 0);
    assert_ptr_not_equal(theirs, busy);
    lathe_stream_release(per_thread);
    workbench_close(&bench);
    const char *kind;
    assert_int_equal(fake_live_objects(&kind), 0);
}

static __typeof__(cuda.cuLaunchKernelEx) launch_kernel;
static __typeof__(cuda.cuGraphLaunch) launch_graph;
static __typeof__(cuda.cuModuleLoadDataEx) load_module;
static size_t refusals;

static bool is_full(void) {
    const bool full = fake_device_bytes() > FAKE_MEMORY_BYTES / 2;
    refusals += full;
    return full;
}

static CUresult launch_kernel_unless_full(const CUlaunchConfig *config, CUfunction function,
                                          void **params, void **extra) {
    return is_full() ? CUDA_ERROR_OUT_OF_MEMORY : launch_kernel(config, function, params, extra);
}

static CUresult launch_graph_unless_full(CUgraphExec graph, CUstream stream) {
    return is_full() ? CUDA_ERROR_OUT_OF_MEMORY : launch_graph(graph, stream);
}

static CUresult load_module_unless_full(CUmodule *module, const void *code, unsigned count,
                                        CUjit_option *keys, void **values) {
    return is_full() ? CUDA_ERROR_OUT_OF_MEMORY : load_module(module, code, count, keys, values);
}

static void build_from_the_cache(workbench *bench, size_t iteration) {
    (void)iteration;
    lathe_program *program;
    lathe_build_log *log;
    assert_ok(lathe_program_build(bench->device, LATHE_PROGRAM_DESC(.source = workbench_source),
                                  &program, &log));
    assert_true(lathe_build_log_cached(log));
    lathe_build_log_release(log);
    lathe_program_release(program);
}

static lathe_buffer *fill_the_card(lathe_stream *stream) {
    lathe_buffer *most;
    assert_ok(lathe_buffer_create(stream, LATHE_BUFFER_DESC(.size = FAKE_MEMORY_BYTES / 2), &most));
    assert_ok(lathe_buffer_fill(stream, most, 0, 1, "", 1));
    refusals = 0;
    return most;
}

/* The memory was released while still in use, on the caller's stream or on another. */
static void idle_memory_makes_way_for_the_driver(void) {
    workbench_operation *const operations[] = {workbench_launch, workbench_replay,
                                               build_from_the_cache};
    workbench bench = open_bench();
    fake_stall(true);
    launch_kernel = cuda.cuLaunchKernelEx;
    launch_graph = cuda.cuGraphLaunch;
    load_module = cuda.cuModuleLoadDataEx;
    cuda.cuLaunchKernelEx = launch_kernel_unless_full;
    cuda.cuGraphLaunch = launch_graph_unless_full;
    cuda.cuModuleLoadDataEx = load_module_unless_full;
    lathe_stream *streams[2] = {bench.stream};
    assert_ok(lathe_stream_create(bench.device, NULL, &streams[1]));
    for (size_t i = 0; i < 2 * COUNT_OF(operations); i++) {
        lathe_buffer_release(fill_the_card(streams[i % 2]));
        operations[i / 2](&bench, 1);
        assert_int_equal(refusals, 1);
    }
    lathe_buffer *live = fill_the_card(bench.stream);
    assert_fails(LATHE_LAUNCH(bench.stream, bench.add, LATHE_BLOCKS(1, 1), bench.counters, 1),
                 LATHE_ERROR_OUT_OF_MEMORY, "cuLaunchKernelEx");
    assert_int_equal(refusals, 2);
    lathe_buffer_release(live);
    workbench_launch(&bench, 1);
    lathe_stream_release(streams[1]);
    workbench_close(&bench);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CHILD_TEST(sticky_errors_lose_the_device),
        CHILD_TEST(an_idle_thread_does_not_answer_for_a_busy_one),
        CHILD_TEST(idle_memory_makes_way_for_the_driver),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
