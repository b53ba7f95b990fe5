/* The library's own costs, over fake drivers that have next to none. */
#include "base/util.h"
#include "reliability/child.h"
#include "reliability/cost.h"
#include "reliability/fake/heap.h"
#include "reliability/fake/machine.h"

#include <stdio.h>
#include <stdlib.h>

static const char *const selectors[] = {"cuda", "opencl"};
static workbench_operation *const operations[] = {workbench_launch, workbench_allocate,
                                                  workbench_replay};

static void install(void) {
    const fake_machine machine = fake_workstation();
    fake_install(&machine);
}

static void a_million_operations_keep_memory_flat(void) {
    install();
    heap_watch();
    for (size_t i = 0; i < COUNT_OF(selectors) * COUNT_OF(operations); i++) {
        workbench bench = workbench_open(selectors[i % COUNT_OF(selectors)]);
        workbench_operation *operation = operations[i / COUNT_OF(selectors)];
        workbench_repeat(&bench, operation, 20000);
        const char *kind;
        const size_t allocations = heap_now().allocations, bytes = fake_device_bytes(),
                     objects = fake_live_objects(&kind);
        workbench_repeat(&bench, operation, 1000000);
        assert_int_equal(heap_now().allocations, allocations);
        assert_int_equal(fake_device_bytes(), bytes);
        assert_int_equal(fake_live_objects(&kind), objects);
        workbench_close(&bench);
    }
}

static void cost_is_level_with_ten_times_the_buffers(void) {
    enum { FEW = 2000, MANY = 10 * FEW };
    static lathe_buffer *buffers[MANY];
    install();
    for (size_t i = 0; i < COUNT_OF(selectors); i++) {
        workbench bench = workbench_open(selectors[i]);
        cost few[COUNT_OF(operations)];
        for (size_t live = 1; live <= MANY; live++) {
            assert_ok(lathe_buffer_create(bench.stream, LATHE_BUFFER_DESC(.size = 1 + live % 2000),
                                          &buffers[live - 1]));
            for (size_t j = 0; j < COUNT_OF(operations) && live == FEW; j++)
                few[j] = cost_of(&bench, operations[j], 5000);
        }
        for (size_t j = 0; j < COUNT_OF(operations); j++)
            expect_level(few[j], cost_of(&bench, operations[j], 5000), selectors[i]);
        for (size_t live = MANY; live > 0; live--)
            lathe_buffer_release(buffers[live - 1]);
        workbench_close(&bench);
    }
}

static size_t graph_nodes;

/* Builds a chain, instantiates it, updates each node and launches it. */
static void live_as_a_graph(workbench *bench, size_t iteration) {
    (void)iteration;
    const lathe_shape *shape = LATHE_BLOCKS(1, WORKBENCH_COUNTERS);
    lathe_node *nodes = calloc(graph_nodes, sizeof *nodes);
    assert_non_null(nodes);
    assert_ok(lathe_stream_begin_capture(bench->stream));
    for (size_t i = 0; i < graph_nodes; i++) {
        assert_ok(LATHE_LAUNCH(bench->stream, bench->add, shape, bench->counters, 1));
        assert_ok(lathe_stream_last_node(bench->stream, &nodes[i]));
    }
    lathe_graph *graph;
    lathe_executable *executable;
    assert_ok(lathe_stream_end_capture(bench->stream, &graph));
    assert_ok(lathe_graph_instantiate(graph, &executable, NULL));
    for (size_t i = 0; i < graph_nodes; i++)
        assert_ok(lathe_executable_update_launch(executable, nodes[i], bench->add, shape,
                                                 LATHE_ARGS(bench->counters, 2)));
    assert_ok(lathe_executable_launch(executable, bench->stream));
    assert_ok(lathe_stream_synchronize(bench->stream));
    lathe_executable_release(executable);
    lathe_graph_release(graph);
    free(nodes);
}

static void cost_of_a_node_is_level_with_ten_times_the_nodes(void) {
    install();
    for (size_t i = 0; i < COUNT_OF(selectors); i++) {
        workbench bench = workbench_open(selectors[i]);
        graph_nodes = 1000;
        const cost few = cost_of(&bench, live_as_a_graph, 10);
        graph_nodes *= 10;
        expect_level(few, cost_of(&bench, live_as_a_graph, 1), selectors[i]);
        workbench_close(&bench);
    }
}

static void build_variant(workbench *bench, size_t variant, bool cached) {
    char source[128];
    snprintf(source, sizeof source, "__kernel void idle() {} /* %zu */", variant);
    lathe_program *program;
    lathe_build_log *log;
    assert_ok(
        lathe_program_build(bench->device, LATHE_PROGRAM_DESC(.source = source), &program, &log));
    assert_int_equal(lathe_build_log_cached(log), cached);
    lathe_build_log_release(log);
    lathe_program_release(program);
}

static size_t cache_entries;

static void miss(workbench *bench, size_t iteration) {
    (void)iteration;
    build_variant(bench, cache_entries++, false);
}

static void hit(workbench *bench, size_t iteration) {
    build_variant(bench, iteration, true);
}

static void cost_is_level_with_ten_times_the_cache_entries(void) {
    install();
    workbench bench = workbench_open("opencl");
    workbench_repeat(&bench, miss, 200);
    const cost few_misses = cost_of(&bench, miss, 20), few_hits = cost_of(&bench, hit, 100);
    workbench_repeat(&bench, miss, 9 * cache_entries);
    expect_level(few_misses, cost_of(&bench, miss, 20), "misses");
    expect_level(few_hits, cost_of(&bench, hit, 100), "hits");
    workbench_close(&bench);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CHILD_TEST(a_million_operations_keep_memory_flat),
        CHILD_TEST(cost_is_level_with_ten_times_the_buffers),
        CHILD_TEST(cost_of_a_node_is_level_with_ten_times_the_nodes),
        CHILD_TEST(cost_is_level_with_ten_times_the_cache_entries),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
