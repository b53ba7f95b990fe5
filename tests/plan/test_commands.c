/* Commands of several operations with scratch, on streams, in graphs and in a caller's capture. */
#include "backends/cuda/driver.h"
#include "backends/graph.h"
#include "base/util.h"
#include "core/graph/graph.h"
#include "core/memory/buffer.h"
#include "core/program/program.h"
#include "core/stream/stream.h"
#include "graphs/common.h"
#include "support/process.h"

#define assert_cuda(function, ...) assert_ok(CUDA_CALL(function, __VA_ARGS__))

/* Zeroes the scratch, copies `from` over it if that is set, appends the digits to it a launch at a
 * time, and copies it to `to`. Any step that is lost, out of order or elsewhere shows. */
typedef struct spelling {
    lathe_buffer *to, *from;
    const char *digits;
    size_t scratch_size;
} spelling;

static test_kernels kernels;
static const resource owner;
static void *last_scratch;

static op_memory memory_of(const lathe_buffer *buffer) {
    return (op_memory){buffer->allocation->handle, buffer->offset};
}

static void encode_copy(encoding *out, op_memory to, op_memory from) {
    *encode_op(out) = (op){.kind = OP_COPY, .copy = {.to = to, .from = from, .size = sizeof(int)}};
}

static lathe_status spell(const encoder *self, op_memory scratch, encoding *out) {
    const spelling *it = self->state;
    last_scratch = scratch.handle;
    encode_zeroing(out, scratch, self->scratch_size);
    if (it->from)
        encode_copy(out, scratch, memory_of(it->from));
    for (const char *digit = it->digits; *digit; digit++) {
        encode_launch(out, kernel_backend(kernels.append), 1, 1, 1)->flags = LATHE_LAUNCH_DEPENDENT;
        encode_memory(out, scratch);
        ENCODE(out, int, *digit - '0');
    }
    encode_copy(out, memory_of(it->to), scratch);
    return LATHE_OK;
}

typedef struct spelling_command {
    command command;
    command_use uses[2];
} spelling_command;

static const command *command_for(spelling_command *room, const spelling *it) {
    room->uses[0] = (command_use){buffer_resource(it->to), ACCESS_WRITE};
    room->uses[1] = (command_use){it->from ? buffer_resource(it->from) : NULL, ACCESS_ANY};
    room->command =
        (command){.encoder = {.encode = spell,
                              .state = it,
                              .state_size = sizeof *it,
                              .scratch_size = it->scratch_size ? it->scratch_size : 256},
                  .name = "spell",
                  .owner = &owner,
                  .uses = room->uses,
                  .use_count = it->from ? 2 : 1};
    return &room->command;
}

#define SPELL(...) command_for(&(spelling_command){0}, &(spelling){__VA_ARGS__})

static int build(void **state) {
    kernels = build_kernels(((const fixture *)*state)->device);
    return 0;
}

static int release(void **state) {
    assert_ok(lathe_device_synchronize(((const fixture *)*state)->device));
    lathe_program_release(kernels.program);
    return 0;
}

static int launch_and_read(const fixture *f, lathe_executable *executable, lathe_buffer *x) {
    assert_ok(lathe_executable_launch(executable, f->stream));
    return read_int(f->stream, x);
}

static void each_stream_has_scratch_of_its_own(void **state) {
    const fixture *f = *state;
    lathe_stream *other = new_stream(f->device);
    lathe_buffer *x = new_int(f->stream, 0), *y = new_int(other, 0);
    for (size_t size = 4; size <= 64 << 20; size *= 16) {
        assert_ok(stream_submit(f->stream, SPELL(x, NULL, "123", size)));
        const void *first = last_scratch;
        assert_ok(stream_submit(other, SPELL(y, NULL, "456", size)));
        assert_ptr_not_equal(last_scratch, first);
        assert_ok(stream_submit(f->stream, SPELL(x, x, "789", 4)));
        assert_ptr_equal(last_scratch, first);
        assert_int_equal(read_int(f->stream, x), 123789);
        assert_int_equal(read_int(other, y), 456);
    }
    lathe_buffer_release(x);
    lathe_buffer_release(y);
    lathe_stream_release(other);
}

static void work_that_does_not_fit_is_refused_whole(void **state) {
    const fixture *f = *state;
    lathe_buffer *x = new_int(f->stream, 7);
    const command *nine = SPELL(x, NULL, "1234567", 0);
    assert_fails(stream_submit(f->stream, nine), LATHE_ERROR_UNSUPPORTED, "1 to 8 operations");
    assert_int_equal(read_int(f->stream, x), 7);

    lathe_graph *graph;
    lathe_executable *executable;
    lathe_node node, failed;
    assert_ok(lathe_graph_create(f->device, &graph));
    assert_ok(graph_add(graph, NULL, SPELL(x, NULL, "123456", 0), NULL));
    executable = instantiate(graph);
    assert_int_equal(launch_and_read(f, executable, x), 123456);
    lathe_executable_release(executable);
    assert_ok(graph_add(graph, NULL, nine, &node));
    assert_fails(lathe_graph_instantiate(graph, &executable, &failed), LATHE_ERROR_UNSUPPORTED,
                 "node 1 (spell)");
    assert_int_equal(failed, node);
    lathe_graph_release(graph);
    lathe_buffer_release(x);
}

static lathe_status encode_values(const encoder *self, op_memory scratch, encoding *out) {
    (void)scratch;
    const size_t *count_and_size = self->state;
    encode_launch(out, NULL, 1, 1, 1);
    for (size_t i = 0; i < count_and_size[0]; i++)
        encode_room(out, count_and_size[1], 1);
    return LATHE_OK;
}

static void arguments_are_refused_past_their_limits(void **state) {
    (void)state;
    static const size_t cases[][3] = {
        {256, 8, true}, {257, 8, false}, {4, 4096, true}, {5, 4096, false}, {1, 4097, false}};
    static encoding out;
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_int_equal(encoder_run(&(encoder){.encode = encode_values, .state = cases[i]},
                                     (op_memory){0}, &out),
                         cases[i][2] ? LATHE_OK : LATHE_ERROR_UNSUPPORTED);
}

static void a_captured_command_is_one_node(void **state) {
    const fixture *f = *state;
    lathe_buffer *x = new_int(f->stream, 1);
    assert_ok(lathe_stream_begin_capture(f->stream));
    assert_ok(LATHE_LAUNCH(f->stream, kernels.append, ONE_THREAD, x, 2));
    assert_ok(stream_submit(f->stream, SPELL(x, x, "34", 0)));
    assert_ok(stream_submit(f->stream, SPELL(x, x, "5", 1024)));
    assert_ok(LATHE_LAUNCH(f->stream, kernels.append, ONE_THREAD, x, 6));
    const lathe_node last = last_node(f->stream);
    lathe_graph *graph;
    assert_ok(lathe_stream_end_capture(f->stream, &graph));
    assert_int_equal(lathe_graph_node_count(graph), 4);
    char dot[1024];
    assert_ok(lathe_graph_to_dot(graph, dot, sizeof dot, NULL));
    assert_contains(dot, "2: spell\\n1024 bytes of workspace");

    lathe_executable *one = instantiate(graph);
    const void *first = last_scratch;
    lathe_executable *two = instantiate(graph);
    assert_ptr_not_equal(last_scratch, first);
    lathe_graph_release(graph);
    assert_ok(
        lathe_executable_update_launch(two, last, kernels.append, ONE_THREAD, LATHE_ARGS(x, 9)));
    assert_int_equal(launch_and_read(f, one, x), 123456);
    assert_ok(lathe_buffer_write(f->stream, x, 0, &(int){7}, sizeof(int)));
    assert_int_equal(launch_and_read(f, two, x), 723459);
    lathe_executable_release(one);
    lathe_executable_release(two);
    lathe_buffer_release(x);
}

static void a_node_waits_for_all_of_those_before_it(void **state) {
    const fixture *f = *state;
    lathe_buffer *x = new_int(f->stream, 0), *y = new_int(f->stream, 0);
    lathe_graph *graph;
    lathe_node left, right, joined;
    assert_ok(lathe_graph_create(f->device, &graph));
    assert_ok(graph_add(graph, NULL, SPELL(x, NULL, "123", 1 << 20), &left));
    assert_ok(graph_add(graph, NULL, SPELL(y, NULL, "456", 0), &right));
    assert_ok(graph_add(graph, LATHE_AFTER(left, right), SPELL(y, x, "78", 0), &joined));
    assert_ok(graph_add(graph, LATHE_AFTER(joined), SPELL(x, y, "9", 0), NULL));
    lathe_executable *executable = instantiate(graph);
    for (int i = 0; i < 3; i++)
        assert_int_equal(launch_and_read(f, executable, x), 123789);
    lathe_executable_release(executable);
    lathe_graph_release(graph);
    lathe_buffer_release(x);
    lathe_buffer_release(y);
}

/* A node of five steps, behind one of three. */
static lathe_executable *two_nodes(const fixture *f, lathe_buffer *x, lathe_node *second) {
    assert_ok(lathe_stream_begin_capture(f->stream));
    assert_ok(stream_submit(f->stream, SPELL(x, NULL, "1", 0)));
    assert_ok(stream_submit(f->stream, SPELL(x, x, "23", 0)));
    *second = last_node(f->stream);
    return end_and_instantiate(f->stream);
}

static void an_update_is_taken_or_refused_whole(void **state) {
    const fixture *f = *state;
    lathe_buffer *x = new_int(f->stream, 0), *y = new_int(f->stream, 0);
    lathe_node node;
    lathe_executable *executable = two_nodes(f, x, &node);
    assert_ok(executable_update(executable, node, SPELL(y, x, "45", 128)));
    assert_int_equal(launch_and_read(f, executable, y), 145);
    assert_int_equal(read_int(f->stream, x), 1);

#define REFUSED(text, ...)                                                                         \
    assert_fails(executable_update(executable, node, SPELL(__VA_ARGS__)), LATHE_ERROR_INVALID, text)
    REFUSED("another kind of launch", x, x, "678", 0);
    REFUSED("another kind of launch", x, x, "6", 0);
    REFUSED("another kind of launch", x, NULL, "678", 0);
    assert_fails(lathe_executable_update_copy(executable, node, x, 0, y, 0, 4), LATHE_ERROR_INVALID,
                 "another kind of node");
    assert_ok(lathe_buffer_write(f->stream, y, 0, &(int){0}, sizeof(int)));
    assert_int_equal(launch_and_read(f, executable, y), 145);
    assert_int_equal(read_int(f->stream, x), 1);
    lathe_executable_release(executable);
    lathe_buffer_release(x);
    lathe_buffer_release(y);
}

static void an_update_gets_the_scratch_that_it_needs(void **state) {
    const fixture *f = *state;
    lathe_buffer *x = new_int(f->stream, 0);
    lathe_node nodes[2];
    assert_ok(lathe_stream_begin_capture(f->stream));
    for (int i = 0; i < 2; i++) {
        assert_ok(stream_submit(f->stream, SPELL(x, x, "1", 0)));
        nodes[i] = last_node(f->stream);
    }
    lathe_executable *executable = end_and_instantiate(f->stream);
    const void *first = last_scratch;
    assert_int_equal(launch_and_read(f, executable, x), 11);

    assert_fails(executable_update(executable, nodes[0], SPELL(x, x, "23", 4 << 20)),
                 LATHE_ERROR_INVALID, "another kind of launch");
    assert_ok(executable_update(executable, nodes[0], SPELL(x, x, "2", 0)));
    assert_ptr_equal(last_scratch, first);

    assert_ok(executable_update(executable, nodes[1], SPELL(x, x, "3", 4 << 20)));
    const void *larger = last_scratch;
    assert_ptr_not_equal(larger, first);
    assert_int_equal(launch_and_read(f, executable, x), 1123);
    assert_ok(executable_update(executable, nodes[0], SPELL(x, x, "4", 4 << 20)));
    assert_ptr_equal(last_scratch, larger);
    assert_int_equal(launch_and_read(f, executable, x), 112343);
    lathe_executable_release(executable);
    lathe_buffer_release(x);
}

static const graph_backend *real_graphs;
static unsigned failing_updates; /* a bit for each of the next calls */

static lathe_status failing_update(backend_graph *graph, size_t step, const op *work) {
    const bool fails = failing_updates & 1;
    failing_updates >>= 1;
    return fails ? FAIL(LATHE_ERROR_DRIVER, "the driver balked")
                 : real_graphs->update(graph, step, work);
}

static void an_update_that_fails_half_way_is_undone(void **state) {
    const fixture *f = *state;
    static backend layer;
    static graph_backend layer_graphs;
    const backend *real = f->device->backend;
    layer = *real, real_graphs = real->graphs, layer_graphs = *real_graphs;
    layer_graphs.update = failing_update, layer.graphs = &layer_graphs;
    lathe_buffer *x = new_int(f->stream, 0), *y = new_int(f->stream, 9);
    lathe_node node;
    f->device->backend = &layer;
    lathe_executable *executable = two_nodes(f, x, &node);
    f->device->backend = real;

    assert_ok(executable_update(executable, node, SPELL(x, x, "45", 0)));
    for (int step = 0; step < 5; step++) {
        failing_updates = 1U << step;
        assert_fails(executable_update(executable, node, SPELL(y, y, "67", 128)),
                     LATHE_ERROR_DRIVER, "the driver balked");
        assert_int_equal(launch_and_read(f, executable, x), 145);
        assert_int_equal(read_int(f->stream, y), 9);
    }

    failing_updates = 3U << 3; /* the fourth step, and then putting the third back */
    assert_fails(executable_update(executable, node, SPELL(y, y, "67", 128)), LATHE_ERROR_DRIVER,
                 "the driver balked");
    assert_fails(lathe_executable_launch(executable, f->stream), LATHE_ERROR_INVALID,
                 "update it again");
    assert_ok(executable_update(executable, node, SPELL(y, y, "88", 0)));
    assert_int_equal(launch_and_read(f, executable, y), 988);
    lathe_executable_release(executable);
    lathe_buffer_release(x);
    lathe_buffer_release(y);
}

static void the_callers_graph_gets_scratch_of_its_own(void **state) {
    const fixture *f = *state;
    if (f->info.backend != LATHE_BACKEND_CUDA)
        skip_because("needs CUDA");
    void *context, *native;
    lathe_stream *stream = new_stream(f->device);
    lathe_buffer *x = new_int(stream, 1), *y = new_int(stream, 0);
    assert_ok(lathe_device_native(f->device, &context, NULL));
    assert_ok(lathe_stream_native(stream, &native));
    assert_ok(stream_submit(stream, SPELL(y, NULL, "9", 0)));
    const void *streams_own = last_scratch;
    assert_ok(device_reserve_scratch(f->device, 1 << 20));
    assert_ok(lathe_stream_synchronize(stream));

    CUgraph graph;
    CUgraphExec executable;
    assert_cuda(cuCtxSetCurrent, context);
    assert_cuda(cuStreamBeginCapture, native, CU_STREAM_CAPTURE_MODE_GLOBAL);
    assert_ok(stream_submit(stream, SPELL(x, x, "23", 0)));
    assert_ptr_not_equal(last_scratch, streams_own);
    assert_ok(stream_submit(stream, SPELL(x, x, "4", 8 << 20))); /* more than the reserve */
    assert_cuda(cuStreamEndCapture, native, &graph);
    assert_cuda(cuGraphInstantiateWithParams, &executable, graph,
                &(CUDA_GRAPH_INSTANTIATE_PARAMS){0});
    assert_cuda(cuGraphDestroy, graph);
    assert_int_equal(read_int(stream, x), 1);
    for (int i = 0; i < 2; i++) {
        assert_cuda(cuGraphLaunch, executable, native);
        assert_ok(stream_submit(stream, SPELL(y, y, "8", 0)));
    }
    assert_int_equal(read_int(stream, x), 1234234);
    assert_int_equal(read_int(stream, y), 988);
    assert_cuda(cuGraphExecDestroy, executable);
    assert_cuda(cuCtxSetCurrent, NULL);
    lathe_buffer_release(x);
    lathe_buffer_release(y);
    lathe_stream_release(stream);
}

/* Each launch says that it has started, and then waits, for a few seconds at most, for the last to
 * say so. They all see it only if every one overlaps the next. */
static const char overlap_source[] =
    "#include <lathe/kernel.h>\n"
    "LATHE_KERNEL void meet(int *counts, int launches) {\n"
    "    volatile int *started = counts;\n"
    "    atomicAdd(counts, 1);\n"
    "    lathe_dependent_release();\n"
    "    for (long long t = clock64(); *started < launches && clock64() - t < 5000000000;) {}\n"
    "    atomicAdd(counts + 1, *started == launches);\n"
    "    lathe_dependent_wait();\n"
    "}\n";

enum { MEETING = 4 };

static lathe_status encode_two_meetings(const encoder *self, op_memory scratch, encoding *out) {
    (void)scratch;
    for (int i = 0; i < 2; i++) {
        encode_launch(out, kernel_backend(self->context), 1, 1, 1)->flags = LATHE_LAUNCH_DEPENDENT;
        encode_memory(out, *(const op_memory *)self->state);
        ENCODE(out, int, MEETING);
    }
    return LATHE_OK;
}

static void launches_overlap_inside_and_between_nodes(void **state) {
    const fixture *f = *state;
    if (f->info.backend != LATHE_BACKEND_CUDA || f->info.compute_capability < 90 ||
        cuda.version < 12030)
        skip_because("needs CUDA 12.3 on sm_90 or later");
    lathe_program *program;
    lathe_kernel *meet;
    assert_ok(lathe_program_build(f->device, LATHE_PROGRAM_DESC(.source = overlap_source), &program,
                                  NULL));
    assert_ok(lathe_program_kernel(program, "meet", &meet));
    int counts[2];
    lathe_buffer *buffer = new_zeros(f->stream, sizeof counts);
    const op_memory memory = memory_of(buffer);
    const command pair = {
        .encoder = {encode_two_meetings, meet, &memory, sizeof memory, .scratch_size = 256},
        .name = "two meetings",
        .owner = &owner,
        .uses = &(command_use){buffer_resource(buffer), ACCESS_WRITE},
        .use_count = 1};
    assert_ok(lathe_stream_begin_capture(f->stream));
    assert_ok(lathe_buffer_fill(f->stream, buffer, 0, sizeof counts, &(int){0}, sizeof(int)));
    for (int i = 0; i < MEETING / 2; i++)
        assert_ok(stream_submit(f->stream, &pair));
    const lathe_node node = last_node(f->stream);
    lathe_executable *executable = end_and_instantiate(f->stream);
    for (int updated = 0; updated < 2; updated++) {
        assert_ok(lathe_executable_launch(executable, f->stream));
        assert_ok(lathe_buffer_read(f->stream, buffer, 0, counts, sizeof counts));
        assert_int_equal(counts[1], MEETING);
        assert_ok(executable_update(executable, node, &pair));
    }
    lathe_executable_release(executable);
    lathe_buffer_release(buffer);
    lathe_program_release(program);
}

#define WITH_KERNELS(test) cmocka_unit_test_setup_teardown(test, build, release)

int main(void) {
    const struct CMUnitTest tests[] = {WITH_KERNELS(each_stream_has_scratch_of_its_own),
                                       WITH_KERNELS(work_that_does_not_fit_is_refused_whole),
                                       cmocka_unit_test(arguments_are_refused_past_their_limits),
                                       WITH_KERNELS(a_captured_command_is_one_node),
                                       WITH_KERNELS(a_node_waits_for_all_of_those_before_it),
                                       WITH_KERNELS(an_update_is_taken_or_refused_whole),
                                       WITH_KERNELS(an_update_gets_the_scratch_that_it_needs),
                                       WITH_KERNELS(an_update_that_fails_half_way_is_undone),
                                       WITH_KERNELS(the_callers_graph_gets_scratch_of_its_own),
                                       cmocka_unit_test(launches_overlap_inside_and_between_nodes)};
    return RUN_ON_EVERY_DEVICE(tests);
}
