/* A call costs the same however many other objects there are, or once were. */
#include "base/util.h"
#include "reliability/child.h"
#include "reliability/cost.h"
#include "reliability/fake/machine.h"

enum { FEW = 100, MANY = 3000 };

static size_t population;

static workbench open_bench(const char *selector) {
    const fake_machine machine = fake_workstation();
    fake_install(&machine);
    return workbench_open(selector);
}

static lathe_stream *new_stream(const workbench *bench) {
    lathe_stream *stream;
    assert_ok(lathe_stream_create(bench->device, NULL, &stream));
    return stream;
}

static void add_on(const workbench *bench, lathe_stream *stream, lathe_buffer *buffer) {
    assert_ok(LATHE_LAUNCH(stream, bench->add, LATHE_BLOCKS(1, WORKBENCH_COUNTERS), buffer, 1));
}

static void use_a_buffer(const workbench *bench, lathe_stream *stream, lathe_pool *pool) {
    lathe_buffer *buffer;
    assert_ok(lathe_buffer_create(stream, LATHE_BUFFER_DESC(.size = 256, .pool = pool), &buffer));
    add_on(bench, stream, buffer);
    lathe_buffer_release(buffer);
}

static void synchronize(workbench *bench, size_t iteration) {
    (void)iteration;
    assert_ok(lathe_stream_synchronize(bench->stream));
}

static void live_as_a_stream(workbench *bench, size_t iteration) {
    (void)iteration;
    lathe_stream *stream = new_stream(bench);
    add_on(bench, stream, bench->counters);
    assert_ok(lathe_stream_synchronize(stream));
    lathe_stream_release(stream);
}

static void live_as_a_pool(workbench *bench, size_t iteration) {
    lathe_pool *pool;
    assert_ok(lathe_pool_create(bench->device, UINT64_MAX, &pool));
    use_a_buffer(bench, bench->stream, pool);
    lathe_pool_release(pool);
    synchronize(bench, iteration);
}

static void synchronize_the_device(workbench *bench, size_t iteration) {
    (void)iteration;
    assert_ok(lathe_device_synchronize(bench->device));
}

/* The last alone has to visit every live stream. */
static workbench_operation *const operations[] = {
    synchronize,      live_as_a_stream,   live_as_a_pool,        workbench_launch,
    workbench_replay, workbench_allocate, synchronize_the_device};

static void expect_all_level(void (*populate)(workbench *bench), size_t operation_count) {
    workbench bench = open_bench("cuda");
    cost few[COUNT_OF(operations)];
    population = FEW / 10;
    populate(&bench);
    for (size_t i = 0; i < operation_count; i++)
        few[i] = cost_of(&bench, operations[i], 1000);
    population = MANY;
    populate(&bench);
    for (size_t i = 0; i < operation_count; i++)
        expect_level(few[i], cost_of(&bench, operations[i], 1000), "an operation");
}

/* These leave what they make to the end of the process. */

static lathe_stream *streams[MANY];

static void make_live_streams(workbench *bench) {
    lathe_buffer *shared;
    assert_ok(lathe_buffer_create(bench->stream, LATHE_BUFFER_DESC(.size = 1), &shared));
    for (size_t i = 0; i < population; i++) {
        streams[i] = new_stream(bench);
        add_on(bench, streams[i], bench->counters);
        add_on(bench, streams[i], shared);
        assert_ok(lathe_executable_launch(bench->executable, streams[i]));
    }
    lathe_buffer_release(shared);
    assert_ok(lathe_device_synchronize(bench->device));
}

static void let_streams_come_and_go(workbench *bench) {
    make_live_streams(bench);
    for (size_t i = 0; i < population; i++)
        lathe_stream_release(streams[i]);
    assert_ok(lathe_device_synchronize(bench->device));
}

static void make_pools(workbench *bench) {
    for (size_t i = 0; i < population; i++) {
        lathe_pool *pool;
        assert_ok(lathe_pool_create(bench->device, i % 2 ? UINT64_MAX : 0, &pool));
        lathe_buffer *buffer;
        assert_ok(lathe_buffer_create(bench->stream, LATHE_BUFFER_DESC(.size = 1, .pool = pool),
                                      &buffer));
        lathe_buffer_release(buffer);
    }
    synchronize(bench, 0);
}

static void make_events_and_executables(workbench *bench) {
    for (size_t i = 0; i < population; i++) {
        lathe_event *event;
        lathe_executable *executable;
        assert_ok(lathe_event_create(bench->device, NULL, &event));
        assert_ok(lathe_graph_instantiate(bench->graph, &executable, NULL));
        assert_ok(lathe_executable_launch(executable, bench->stream));
        assert_ok(lathe_event_record(event, bench->stream));
    }
}

static void cost_is_level_with_many_live_streams(void) {
    expect_all_level(make_live_streams, COUNT_OF(operations) - 1);
}

static void cost_is_level_after_many_streams_have_gone(void) {
    expect_all_level(let_streams_come_and_go, COUNT_OF(operations));
}

static void cost_is_level_with_many_pools(void) {
    expect_all_level(make_pools, COUNT_OF(operations));
}

static void cost_is_level_with_many_events_and_executables(void) {
    expect_all_level(make_events_and_executables, COUNT_OF(operations));
}

/* The same work in batches of two sizes. */
static void expect_linear(workbench_operation *batch) {
    workbench bench = open_bench("cuda");
    fake_stall(true);
    assert_ok(lathe_event_record(bench.event, bench.stream));
    population = FEW;
    const cost few = cost_of(&bench, batch, MANY / FEW);
    population = MANY;
    const cost many = cost_of(&bench, batch, 1);
    expect_level(few, many, "a batch");
}

static void release_busy_streams(workbench *bench, size_t iteration) {
    for (size_t i = 0; i < population; i++) {
        lathe_stream *stream = new_stream(bench);
        assert_ok(lathe_stream_wait(stream, bench->event));
        lathe_stream_release(stream);
    }
    synchronize_the_device(bench, iteration);
}

static void streams_released_while_busy_cost_the_same_each(void) {
    expect_linear(release_busy_streams);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CHILD_TEST(cost_is_level_with_many_live_streams),
        CHILD_TEST(cost_is_level_after_many_streams_have_gone),
        CHILD_TEST(cost_is_level_with_many_pools),
        CHILD_TEST(cost_is_level_with_many_events_and_executables),
        CHILD_TEST(streams_released_while_busy_cost_the_same_each),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
