/* A real second rank that never joins, stalls or dies. */
#include "base/system/clock.h"
#include "base/util.h"
#include "comm/ranks.h"

#include <signal.h>

/* Joining has the same timeout, so it cannot be very short. The slack is for a busy machine. */
static const double TIMEOUT = 5, SLACK = 10;

static lathe_status add_up(lathe_comm *comm, lathe_stream *stream, lathe_buffer *buffer) {
    return lathe_comm_all_reduce(
        comm, stream, LATHE_COLLECTIVE(.to = buffer, .count = 16, .type = LATHE_COMM_I32));
}

static void expect_took(double began, double least, double most) {
    const double took = clock_seconds() - began;
    print_message("after %.2f s: %s\n", took, lathe_last_error());
    assert_true(took >= least && took <= most + SLACK);
}

static void expect_aftermath(const fixture *f, lathe_comm *comm, lathe_buffer *buffer) {
    void *handle;
    assert_fails(lathe_comm_check(comm), LATHE_ERROR_RANK_LOST, "the communicator has failed");
    assert_fails(add_up(comm, f->stream, buffer), LATHE_ERROR_RANK_LOST, "has failed");
    assert_fails(lathe_comm_native(comm, &handle), LATHE_ERROR_RANK_LOST, "has failed");
    assert_fails(lathe_device_synchronize(f->device), LATHE_ERROR_RANK_LOST, "are undefined");
    fill_with(f->stream, buffer, 3);
    assert_filled(f->stream, buffer, 3);
    lathe_buffer_release(buffer);
    lathe_comm_release(comm);
    assert_ok(lathe_device_synchronize(f->device));
}

static void a_rank_never_joins(void **state) {
    const fixture *f = *state;
    REQUIRE_NCCL(f);
    lathe_comm_id id;
    lathe_comm *comm;
    assert_ok(lathe_comm_id_create(&id));
    const double began = clock_seconds();
    assert_fails(lathe_comm_create(
                     f->device, LATHE_COMM_DESC(.id = &id, .size = 2, .timeout_seconds = 1), &comm),
                 LATHE_ERROR_RANK_LOST, "the group of 2 was not complete after 1 s");
    expect_took(began, 1, 1);
    assert_null(comm);
    assert_ok(lathe_stream_synchronize(f->stream));
}

static void do_nothing(const fixture *f, lathe_comm *comm) {
    (void)f;
    (void)comm;
}

/* Ranks connect at their first collective, so this one waits on the host. */
static void a_rank_never_makes_its_first_call(void **state) {
    const fixture *f = *state;
    REQUIRE_NCCL(f);
    lathe_comm *comm = ranks_join(f, do_nothing, TIMEOUT);
    lathe_buffer *buffer = new_buffer(f->stream, 64, NULL, LATHE_BUFFER_ZEROED);
    const double began = clock_seconds();
    const lathe_status status = add_up(comm, f->stream, buffer);
    assert_fails(status == LATHE_OK ? lathe_stream_synchronize(f->stream) : status,
                 LATHE_ERROR_RANK_LOST, "rank 0 of 2");
    expect_took(began, TIMEOUT, TIMEOUT);
    expect_aftermath(f, comm, buffer);
}

static lathe_executable *record_and_run(const fixture *f, lathe_comm *comm, lathe_buffer *buffer) {
    lathe_graph *graph;
    lathe_executable *executable;
    assert_ok(lathe_stream_begin_capture(f->stream));
    assert_ok(add_up(comm, f->stream, buffer));
    assert_ok(lathe_stream_end_capture(f->stream, &graph));
    assert_ok(lathe_graph_instantiate(graph, &executable, NULL));
    lathe_graph_release(graph);
    assert_ok(lathe_executable_launch(executable, f->stream));
    assert_ok(lathe_stream_synchronize(f->stream));
    return executable;
}

static void run_once(const fixture *f, lathe_comm *comm) {
    lathe_buffer *buffer = new_buffer(f->stream, 64, NULL, LATHE_BUFFER_ZEROED);
    lathe_executable_release(record_and_run(f, comm, buffer));
    lathe_buffer_release(buffer);
}

/* Three launches wait, and another stream behind them. */
static void a_rank_stalls_under_a_graph(void **state) {
    const fixture *f = *state;
    REQUIRE_NCCL(f);
    lathe_comm *comm = ranks_join(f, run_once, TIMEOUT);
    lathe_buffer *buffer = new_buffer(f->stream, 64, NULL, LATHE_BUFFER_ZEROED);
    lathe_executable *executable = record_and_run(f, comm, buffer);
    lathe_stream *behind = new_stream(f->device);
    lathe_event *reduced = new_event(f->device, 0);
    const double began = clock_seconds();
    for (int i = 0; i < 3; i++)
        assert_ok(lathe_executable_launch(executable, f->stream));
    assert_ok(lathe_event_record(reduced, f->stream));
    assert_ok(lathe_stream_wait(behind, reduced));
    assert_fails(lathe_stream_synchronize(behind), LATHE_ERROR_RANK_LOST, "waited over 5 s");
    expect_took(began, TIMEOUT, TIMEOUT);
    assert_fails(lathe_event_query(reduced), LATHE_ERROR_RANK_LOST, "waited over 5 s");
    assert_fails(lathe_executable_launch(executable, f->stream), LATHE_ERROR_RANK_LOST,
                 "node 0: all-reduce: the communicator has failed");
    lathe_executable_release(executable);
    lathe_event_release(reduced);
    lathe_stream_release(behind);
    expect_aftermath(f, comm, buffer);
}

static void run_once_and_die(const fixture *f, lathe_comm *comm) {
    run_once(f, comm);
    clock_sleep(0.5); /* for its last bytes to arrive */
    raise(SIGKILL);
}

static void a_rank_dies(void **state) {
    const fixture *f = *state;
    REQUIRE_NCCL(f);
    lathe_comm *comm = ranks_join(f, run_once_and_die, TIMEOUT);
    run_once(f, comm);
    lathe_buffer *buffer = new_buffer(f->stream, 64, NULL, LATHE_BUFFER_ZEROED);
    const double began = clock_seconds();
    const lathe_status status = add_up(comm, f->stream, buffer);
    assert_fails(status == LATHE_OK ? lathe_stream_synchronize(f->stream) : status,
                 LATHE_ERROR_RANK_LOST, "");
    expect_took(began, 0, TIMEOUT);
    assert_int_equal(ranks_finish(), 128 + SIGKILL);
    expect_aftermath(f, comm, buffer);
}

int main(int argc, char **argv) {
    static rank_role *const roles[] = {do_nothing, run_once, run_once_and_die};
    ranks_prepare(argc, argv, roles, COUNT_OF(roles));
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_rank_never_makes_its_first_call),
        cmocka_unit_test(a_rank_stalls_under_a_graph),
        cmocka_unit_test(a_rank_dies),
        cmocka_unit_test(a_rank_never_joins),
    };
    return RUN_ON_EVERY_DEVICE(tests);
}
