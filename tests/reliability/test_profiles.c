/* How a profile times an executable's nodes, with a driver that takes the clock's kernel and with
 * one that has no compiler for it. */
#include "backends/cuda/driver.h"
#include "reliability/child.h"
#include "reliability/fake/machine.h"
#include "reliability/workbench.h"

#include <string.h>

enum { LAUNCHES = 3 };

static size_t graph_launches, refusals;
static __typeof__(cuda.cuGraphLaunch) launch_graph;

static CUresult count_launch(CUgraphExec executable, CUstream stream) {
    graph_launches++;
    return launch_graph(executable, stream);
}

static CUresult refuse_module(CUmodule *module, const void *code, unsigned count,
                              CUjit_option *keys, void **values) {
    (void)module, (void)code, (void)count, (void)keys, (void)values;
    refusals++;
    return CUDA_ERROR_INVALID_VALUE;
}

static void profile_replays(workbench *bench) {
    lathe_profile *profile;
    assert_ok(lathe_profile_begin(NULL, &profile));
    workbench_repeat(bench, workbench_replay, LAUNCHES);
    assert_ok(lathe_profile_end(profile));
    lathe_profile_entry entry = {.struct_size = sizeof entry};
    assert_ok(lathe_profile_get_entry(profile, 0, &entry));
    assert_string_equal(entry.name, "add");
    assert_int_equal(entry.calls, LAUNCHES);
    lathe_profile_release(profile);
}

/* The update between the profiles outdates the first one's graph. */
static void profile_twice(bool has_compiler) {
    const fake_machine machine = fake_workstation();
    fake_install(&machine);
    workbench bench = workbench_open("cuda");
    launch_graph = cuda.cuGraphLaunch;
    cuda.cuGraphLaunch = count_launch;
    if (!has_compiler)
        cuda.cuModuleLoadDataEx = refuse_module;
    profile_replays(&bench);
    workbench_replay(&bench, 0);
    profile_replays(&bench);
    workbench_close(&bench);
    const char *kind;
    if (fake_live_objects(&kind))
        fail_msg("a %s was leaked", kind);
}

static void the_clock_times_nodes_inside_a_graph(void) {
    profile_twice(true);
    assert_int_equal(graph_launches, 2 * LAUNCHES + 1);
}

static void events_time_them_if_the_driver_refuses_it(void) {
    profile_twice(false);
    assert_int_equal(graph_launches, 1);
    assert_int_equal(refusals, 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {CHILD_TEST(the_clock_times_nodes_inside_a_graph),
                                       CHILD_TEST(events_time_them_if_the_driver_refuses_it)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
