#include "reliability/workbench.h"

const char workbench_source[] =
    "#include <lathe/kernel.h>\n"
    "LATHE_KERNEL void add(LATHE_GLOBAL int *counters, int amount) {\n"
    "    counters[lathe_global_id(0)] += amount;\n"
    "}\n"
    "LATHE_KERNEL void poke(LATHE_GLOBAL int *counters, uint64_t index) {\n"
    "    counters[index] = 1;\n"
    "}\n";

#define SHAPE LATHE_BLOCKS(1, WORKBENCH_COUNTERS)

workbench workbench_open(const char *selector) {
    workbench b = {0};
    assert_ok(lathe_device_open(selector, &b.device));
    assert_ok(lathe_stream_create(b.device, NULL, &b.stream));
    assert_ok(lathe_event_create(b.device, NULL, &b.event));
    assert_ok(lathe_program_build(b.device, LATHE_PROGRAM_DESC(.source = workbench_source),
                                  &b.program, NULL));
    assert_ok(lathe_program_kernel(b.program, "add", &b.add));
    assert_ok(lathe_buffer_create(
        b.stream,
        LATHE_BUFFER_DESC(.size = WORKBENCH_COUNTERS * sizeof(int), .flags = LATHE_BUFFER_ZEROED),
        &b.counters));
    assert_ok(lathe_graph_create(b.device, &b.graph));
    assert_ok(
        lathe_graph_add_launch(b.graph, NULL, b.add, SHAPE, LATHE_ARGS(b.counters, 1), &b.node));
    assert_ok(lathe_graph_instantiate(b.graph, &b.executable, NULL));
    return b;
}

void workbench_close(workbench *bench) {
    lathe_device_release(bench->device);
    lathe_program_release(bench->program);
    lathe_buffer_release(bench->counters);
    lathe_graph_release(bench->graph);
    lathe_executable_release(bench->executable);
    lathe_event_release(bench->event);
    lathe_stream_release(bench->stream);
    *bench = (workbench){0};
}

int workbench_count(workbench *bench) {
    int count;
    assert_ok(lathe_buffer_read(bench->stream, bench->counters, 0, &count, sizeof count));
    return count;
}

void workbench_launch(workbench *bench, size_t iteration) {
    assert_ok(LATHE_LAUNCH(bench->stream, bench->add, SHAPE, bench->counters, 1));
    if (iteration % 16 == 0)
        assert_ok(lathe_event_record(bench->event, bench->stream));
}

/* The buffer is in use when it is released. */
void workbench_allocate(workbench *bench, size_t iteration) {
    lathe_buffer *buffer;
    assert_ok(lathe_buffer_create(bench->stream,
                                  LATHE_BUFFER_DESC(.size = 1 + iteration % 100 * 997), &buffer));
    assert_ok(LATHE_LAUNCH(
        bench->stream, bench->add,
        LATHE_SHAPE(.grid = {1}, .block = {WORKBENCH_COUNTERS}, .uses = &buffer, .use_count = 1),
        bench->counters, 1));
    lathe_buffer_release(buffer);
}

void workbench_replay(workbench *bench, size_t iteration) {
    if (iteration % 16 == 0)
        assert_ok(lathe_executable_update_launch(bench->executable, bench->node, bench->add, SHAPE,
                                                 LATHE_ARGS(bench->counters, 1)));
    assert_ok(lathe_executable_launch(bench->executable, bench->stream));
}

void workbench_repeat(workbench *bench, workbench_operation *operation, size_t count) {
    for (size_t i = 0; i < count; i++) {
        operation(bench, i);
        if (i % 1000 == 999)
            assert_ok(lathe_stream_synchronize(bench->stream));
    }
    assert_ok(lathe_stream_synchronize(bench->stream));
}
