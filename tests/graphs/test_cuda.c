/* What only CUDA has: overlapping kernels, and capture by the caller. */
#include "backends/cuda/driver.h"
#include "base/system/clock.h"
#include "common.h"

#include <pthread.h>

#define assert_cuda(function, ...) assert_ok(CUDA_CALL(function, __VA_ARGS__))

/* The first kernel waits, for a few seconds at most, for a sign that the second has started. */
static const char overlap_source[] =
    "#include <lathe/kernel.h>\n"
    "LATHE_KERNEL void first(volatile int *sign, int *seen) {\n"
    "    lathe_dependent_release();\n"
    "    lathe_dependent_wait();\n"
    "    for (long long start = clock64(); !*sign && clock64() - start < 5000000000;) {}\n"
    "    *seen = *sign;\n"
    "}\n"
    "LATHE_KERNEL void second(int *sign, int value) {\n"
    "    atomicExch(sign, value);\n"
    "    lathe_dependent_wait();\n"
    "}\n";

static void dependent_launches_overlap_in_a_graph(void **state) {
    const fixture *test = *state;
    if (test->info.backend != LATHE_BACKEND_CUDA || test->info.compute_capability < 90 ||
        cuda.version < 12030)
        skip_because("needs CUDA 12.3 on sm_90 or later");
    lathe_program *program;
    lathe_kernel *first, *second;
    assert_ok(lathe_program_build(test->device, LATHE_PROGRAM_DESC(.source = overlap_source),
                                  &program, NULL));
    assert_ok(lathe_program_kernel(program, "first", &first));
    assert_ok(lathe_program_kernel(program, "second", &second));
    lathe_buffer *sign = new_int(test->stream, 0), *seen = new_int(test->stream, 0);
    const lathe_shape *shape =
        LATHE_SHAPE(.grid = {1}, .block = {1}, .flags = LATHE_LAUNCH_DEPENDENT);

    /* An unrelated node between the two makes the lowering go back for the first. */
    lathe_buffer *unrelated = new_int(test->stream, 0);
    for (int interleaved = 0; interleaved < 2; interleaved++) {
        lathe_graph *graph;
        lathe_node cleared, waiting, node;
        assert_ok(lathe_graph_create(test->device, &graph));
        assert_ok(lathe_graph_add_fill(graph, NULL, sign, 0, 4, &(int){0}, 4, &cleared));
        assert_ok(lathe_graph_add_launch(graph, &(lathe_after){&cleared, 1}, first, shape,
                                         LATHE_ARGS(sign, seen), &waiting));
        if (interleaved)
            assert_ok(lathe_graph_add_fill(graph, NULL, unrelated, 0, 4, &(int){1}, 4, NULL));
        assert_ok(lathe_graph_add_launch(graph, &(lathe_after){&waiting, 1}, second, shape,
                                         LATHE_ARGS(sign, 1), &node));
        lathe_executable *executable = instantiate(graph);
        assert_ok(lathe_executable_launch(executable, test->stream));
        assert_int_equal(read_int(test->stream, seen), 1);
        assert_ok(
            lathe_executable_update_launch(executable, node, second, shape, LATHE_ARGS(sign, 2)));
        assert_ok(lathe_executable_launch(executable, test->stream));
        assert_int_equal(read_int(test->stream, seen), 2);
        lathe_executable_release(executable);
        lathe_graph_release(graph);
    }
    lathe_buffer_release(unrelated);
    lathe_buffer_release(sign);
    lathe_buffer_release(seen);
    lathe_program_release(program);
}

static void enter_context(const fixture *test) {
    void *context;
    assert_ok(lathe_device_native(test->device, &context, NULL));
    assert_cuda(cuCtxSetCurrent, context);
}

static lathe_stream *wrap(const fixture *test, CUstream native) {
    lathe_stream *stream;
    assert_ok(lathe_stream_wrap(test->device, LATHE_WRAP_DESC(.handle = native), &stream));
    return stream;
}

static void executables_run_on_stream_0(void **state) {
    const fixture *test = *state;
    if (test->info.backend != LATHE_BACKEND_CUDA)
        skip_because("needs CUDA");
    const test_kernels kernels = build_kernels(test->device);
    lathe_stream *stream = wrap(test, NULL);
    lathe_buffer *x = new_int(stream, 1);
    assert_ok(lathe_stream_begin_capture(stream));
    assert_ok(LATHE_LAUNCH(stream, kernels.append, ONE_THREAD, x, 2));
    lathe_executable *executable = end_and_instantiate(stream);
    assert_ok(lathe_executable_launch(executable, stream));
    assert_int_equal(read_int(stream, x), 12);

    lathe_executable_release(executable);
    lathe_buffer_release(x);
    lathe_stream_release(stream);
    lathe_program_release(kernels.program);
}

/* Unguarded, each of these would end a capture in global mode. */
static void *disturb(void *device) {
    lathe_stream *stream = new_stream(device);
    const test_kernels kernels = build_kernels(device);
    lathe_buffer *x = new_zeros(stream, 8 << 20);
    assert_ok(lathe_stream_begin_capture(stream));
    assert_ok(LATHE_LAUNCH(stream, kernels.append, ONE_THREAD, x, 3));
    lathe_executable *executable = end_and_instantiate(stream);
    assert_ok(lathe_executable_launch(executable, stream));
    assert_int_equal(read_int(stream, x), 3);
    lathe_executable_release(executable);
    lathe_buffer_release(x);
    lathe_program_release(kernels.program);
    lathe_stream_release(stream);
    return NULL;
}

static void check_callers_capture(const fixture *test, lathe_matmul *plan) {
    enter_context(test);
    CUstream native;
    assert_cuda(cuStreamCreateWithPriority, &native, CU_STREAM_NON_BLOCKING, 0);
    lathe_stream *stream = wrap(test, native);
    const test_kernels kernels = build_kernels(test->device);
    lathe_buffer *x = new_int(test->stream, 1), *c = new_matrix(test->stream, 0);
    lathe_buffer *ones = new_matrix(test->stream, 1);
    assert_ok(lathe_buffer_freeze(ones));
    bool released;
    lathe_buffer *watched = watch_release(x, &released);
    assert_ok(lathe_stream_begin_capture(test->stream));
    lathe_executable *ours = end_and_instantiate(test->stream);

    int value;
    assert_cuda(cuStreamBeginCapture, native, CU_STREAM_CAPTURE_MODE_GLOBAL);
    assert_ok(LATHE_LAUNCH(stream, kernels.append, ONE_THREAD, watched, 2));
    for (int i = 0; i < 2; i++)
        assert_ok(
            lathe_matmul_run(plan, stream, LATHE_MATMUL_ARGS(.a = ones, .b = ones, .c = c), 1, 1));
    assert_fails(lathe_buffer_read(stream, x, 0, &value, 4), LATHE_ERROR_INVALID, "captured");
    assert_fails(lathe_stream_synchronize(stream), LATHE_ERROR_INVALID, "caller's own capture");
    assert_fails(lathe_executable_launch(ours, stream), LATHE_ERROR_INVALID,
                 "caller's own capture");
    lathe_buffer_release(watched);
    lathe_buffer_release(ones);
    lathe_matmul_release(plan);
    lathe_program_release(kernels.program);
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, disturb, test->device), 0);
    assert_int_equal(pthread_join(thread, NULL), 0);
    lathe_pool *pool = lathe_device_pool(test->device);
    assert_fails(lathe_pool_trim(pool, 0), LATHE_ERROR_INVALID, "caller's own capture");

    CUgraph graph;
    CUgraphExec executable;
    assert_cuda(cuStreamEndCapture, native, &graph);
    assert_cuda(cuGraphInstantiateWithParams, &executable, graph,
                &(CUDA_GRAPH_INSTANTIATE_PARAMS){0});
    assert_cuda(cuGraphDestroy, graph);
    assert_int_equal(read_int(stream, x), 1);
    for (int i = 0; i < 2; i++) {
        disturb(test->device);
        assert_ok(lathe_pool_trim(pool, 0));
        assert_cuda(cuGraphLaunch, executable, native);
        assert_ok(lathe_stream_synchronize(stream));
    }
    assert_int_equal(read_int(stream, x), 122);
    assert_float_equal(read_bf16(stream, c), 4 * PLAN_K, 0);
    assert_false(released);

    /* The driver tells of the graph's end from a thread of its own, in its own time. */
    assert_cuda(cuGraphExecDestroy, executable);
    for (int i = 0; i < 1000 && !released; i++) {
        clock_sleep(0.01);
        assert_ok(lathe_stream_synchronize(stream));
    }
    assert_true(released);

    lathe_executable_release(ours);
    lathe_buffer_release(x);
    lathe_buffer_release(c);
    lathe_stream_release(stream);
    assert_ok(lathe_device_synchronize(test->device));
    assert_cuda(cuStreamDestroy, native);
    assert_cuda(cuCtxSetCurrent, NULL);
}

static void the_callers_graph_keeps_what_it_uses(void **state) {
    const fixture *test = *state;
    if (test->info.backend != LATHE_BACKEND_CUDA)
        skip_because("needs CUDA");
    check_callers_capture(test, new_plan(test, NULL));
}

static void so_it_does_with_cublaslt(void **state) {
    lathe_matmul *plan = new_plan(*state, "cublaslt");
    if (!plan)
        skip_because("needs CUDA and cuBLASLt");
    check_callers_capture(*state, plan);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(dependent_launches_overlap_in_a_graph),
        cmocka_unit_test(executables_run_on_stream_0),
        cmocka_unit_test(the_callers_graph_keeps_what_it_uses),
        cmocka_unit_test(so_it_does_with_cublaslt),
    };
    return RUN_ON_EVERY_DEVICE(tests);
}
