/* The collectives between two real ranks, and the example. Both ranks run the same checks. */
#include "base/util.h"
#include "comm/ranks.h"

enum { RANKS = 2, COUNT = 1000, BLOCK = COUNT * sizeof(int32_t), PATIENCE_SECONDS = 120 };

static int32_t value_at(int32_t rank, int32_t block, int32_t index) {
    return 100000 * (rank + 1) + 10000 * block + index;
}

/* A block for each rank to send, and as much room to receive. */
typedef struct blocks {
    lathe_stream *stream;
    lathe_buffer *from, *to;
    int32_t got[RANKS][COUNT];
} blocks;

static void set_values(blocks *it, lathe_buffer *buffer, int32_t rank) {
    for (int32_t i = 0; i < RANKS * COUNT; i++)
        it->got[i / COUNT][i % COUNT] = value_at(rank, i / COUNT, i % COUNT);
    assert_ok(lathe_buffer_write(it->stream, buffer, 0, it->got, sizeof it->got));
}

static void blocks_init(blocks *it, const fixture *f, const lathe_comm *comm) {
    it->stream = f->stream;
    it->from = new_buffer(f->stream, sizeof it->got, NULL, 0);
    it->to = new_buffer(f->stream, sizeof it->got, NULL, LATHE_BUFFER_ZEROED);
    set_values(it, it->from, lathe_comm_rank(comm));
}

static void blocks_release(const blocks *it) {
    lathe_buffer_release(it->from);
    lathe_buffer_release(it->to);
}

/* Checks that each element of the blocks of `to` is an expression of `i`, and clears them. */
#define EXPECT_BLOCKS(it, first, second)                                                           \
    do {                                                                                           \
        assert_ok(lathe_buffer_read((it).stream, (it).to, 0, (it).got, sizeof(it).got));           \
        for (int32_t i = 0; i < COUNT; i++) {                                                      \
            assert_int_equal((it).got[0][i], first);                                               \
            assert_int_equal((it).got[1][i], second);                                              \
        }                                                                                          \
        fill_with((it).stream, (it).to, 0);                                                        \
    } while (0)

#define BLOCKS(...)                                                                                \
    LATHE_COLLECTIVE(.to = it.to, .count = COUNT, .type = LATHE_COMM_I32, __VA_ARGS__)

static void check_collectives(const fixture *f, lathe_comm *comm) {
    const int32_t rank = lathe_comm_rank(comm);
    assert_int_equal(lathe_comm_size(comm), RANKS);
    blocks it;
    blocks_init(&it, f, comm);
    assert_ok(lathe_comm_all_reduce(
        comm, f->stream, BLOCKS(.from = it.from, .from_offset = BLOCK, .to_offset = BLOCK)));
    EXPECT_BLOCKS(it, 0, value_at(0, 1, i) + value_at(1, 1, i));
    assert_ok(lathe_comm_all_gather(comm, f->stream, BLOCKS(.from = it.from)));
    EXPECT_BLOCKS(it, value_at(0, 0, i), value_at(1, 0, i));
    assert_ok(lathe_comm_reduce_scatter(comm, f->stream, BLOCKS(.from = it.from)));
    EXPECT_BLOCKS(it, value_at(0, rank, i) + value_at(1, rank, i), 0);
    assert_ok(lathe_comm_broadcast(comm, f->stream, BLOCKS(.from = it.from, .root = 1)));
    EXPECT_BLOCKS(it, value_at(1, 0, i), 0);
    assert_ok(lathe_comm_all_to_all(comm, f->stream, BLOCKS(.from = it.from)));
    EXPECT_BLOCKS(it, value_at(0, rank, i), value_at(1, rank, i));

    /* Two messages each way, which land crosswise, and an empty one. */
    const int32_t peer = 1 - rank;
    const lathe_message sends[] = {
        {peer, it.from, 0, BLOCK}, {peer, NULL, 0, 0}, {peer, it.from, BLOCK, BLOCK}};
    const lathe_message receives[] = {{peer, it.to, BLOCK, BLOCK}, {peer, it.to, 0, BLOCK}};
    assert_ok(lathe_comm_exchange(comm, f->stream, sends, 3, receives, 2));
    EXPECT_BLOCKS(it, value_at(peer, 1, i), value_at(peer, 0, i));
    blocks_release(&it);
}

static void check_in_place(const fixture *f, lathe_comm *comm) {
    const int32_t rank = lathe_comm_rank(comm);
    blocks it;
    blocks_init(&it, f, comm);
    set_values(&it, it.to, rank);
    assert_ok(lathe_comm_all_gather(comm, f->stream, BLOCKS()));
    EXPECT_BLOCKS(it, value_at(0, 0, i), value_at(1, 1, i));

    set_values(&it, it.to, rank);
    assert_ok(lathe_comm_reduce_scatter(
        comm, f->stream,
        BLOCKS(.from = it.to, .to_offset = (size_t)rank * BLOCK, .reduction = LATHE_REDUCE_MIN)));
    EXPECT_BLOCKS(it, value_at(rank, 0, i), value_at(0, 1, i));

    set_values(&it, it.to, rank);
    if (rank == 1)
        assert_ok(lathe_buffer_freeze(it.to));
    assert_ok(lathe_comm_broadcast(comm, f->stream, BLOCKS(.root = 1)));
    assert_ok(lathe_buffer_thaw(it.to));
    EXPECT_BLOCKS(it, value_at(1, 0, i), value_at(rank, 1, i));
    blocks_release(&it);
}

/* Little-endian, in the low bytes. */
static uint64_t encode(lathe_comm_type type, int value) {
    uint64_t bits = 0;
    const float single = (float)value;
    const double wide = value;
    if (type <= LATHE_COMM_BF16)
        assert_ok(lathe_dtype_convert(&bits, (lathe_dtype)type, &single, LATHE_F32, 1));
    else if (type == LATHE_COMM_F64)
        memcpy(&bits, &wide, sizeof wide);
    else
        bits = type <= LATHE_COMM_U32 ? (uint32_t)value : (uint64_t)value;
    return bits;
}

/* The ranks hold −2 and 8, so a maximum tells signed types from unsigned ones. */
static void check_types(const fixture *f, lathe_comm *comm) {
    static const struct {
        lathe_comm_type type;
        lathe_reduction reduction;
        int result;
    } cases[] = {
        {LATHE_COMM_F32, LATHE_REDUCE_PRODUCT, -16}, {LATHE_COMM_F16, LATHE_REDUCE_SUM, 6},
        {LATHE_COMM_BF16, LATHE_REDUCE_MEAN, 3},     {LATHE_COMM_F64, LATHE_REDUCE_SUM, 6},
        {LATHE_COMM_I32, LATHE_REDUCE_MAX, 8},       {LATHE_COMM_U32, LATHE_REDUCE_MAX, -2},
        {LATHE_COMM_I64, LATHE_REDUCE_MIN, -2},      {LATHE_COMM_U64, LATHE_REDUCE_MIN, 8},
    };
    lathe_buffer *buffer = new_buffer(f->stream, sizeof(uint64_t), NULL, 0);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        uint64_t bits = encode(cases[i].type, lathe_comm_rank(comm) ? 8 : -2);
        assert_ok(lathe_buffer_write(f->stream, buffer, 0, &bits, sizeof bits));
        assert_ok(
            lathe_comm_all_reduce(comm, f->stream,
                                  LATHE_COLLECTIVE(.to = buffer, .count = 1, .type = cases[i].type,
                                                   .reduction = cases[i].reduction)));
        assert_ok(lathe_buffer_read(f->stream, buffer, 0, &bits, sizeof bits));
        assert_int_equal(bits, encode(cases[i].type, cases[i].result));
    }
    lathe_buffer_release(buffer);
}

/* Each kind feeds the next, so that the result shows all six, and their order. */
static void check_graph(const fixture *f, lathe_comm *comm) {
    const int32_t rank = lathe_comm_rank(comm), peer = 1 - rank;
    blocks it;
    blocks_init(&it, f, comm);
    lathe_buffer *spare = new_buffer(f->stream, sizeof it.got, NULL, 0);
    lathe_graph *graph;
    assert_ok(lathe_stream_begin_capture(f->stream));
    assert_ok(lathe_comm_all_to_all(comm, f->stream, BLOCKS(.from = it.from)));
    assert_ok(lathe_comm_reduce_scatter(comm, f->stream,
                                        BLOCKS(.from = it.to, .to_offset = (size_t)rank * BLOCK)));
    assert_ok(lathe_comm_all_gather(comm, f->stream, BLOCKS()));
    assert_ok(lathe_comm_all_reduce(comm, f->stream, BLOCKS()));
    assert_ok(lathe_comm_broadcast(
        comm, f->stream,
        LATHE_COLLECTIVE(.to = spare, .from = it.from, .count = BLOCK, .root = 1)));
    assert_ok(lathe_comm_exchange(comm, f->stream, &(lathe_message){peer, spare, 0, BLOCK},
                                  rank == 1, &(lathe_message){peer, it.to, BLOCK, BLOCK},
                                  rank == 0));
    assert_ok(lathe_stream_end_capture(f->stream, &graph));
    assert_int_equal(lathe_graph_node_count(graph), 6);
    lathe_executable *executable;
    assert_ok(lathe_graph_instantiate(graph, &executable, NULL));
    lathe_graph_release(graph);
    lathe_buffer_release(spare);

    for (int32_t round = 0; round < 3; round++) {
        const int32_t zero = 2 * round, one = 2 * round + 1;
        set_values(&it, it.from, rank ? one : zero);
        assert_ok(lathe_executable_launch(executable, f->stream));
        EXPECT_BLOCKS(it, 2 * (value_at(zero, 0, i) + value_at(zero, 1, i)),
                      rank ? value_at(one, 0, i) + value_at(one, 1, i) : value_at(one, 0, i));
    }
    lathe_executable_release(executable);
    blocks_release(&it);
}

/* Under a profile too, which launches a graph of its own. */
static void check_batch(const fixture *f, lathe_comm *comm) {
    enum { ROWS = 8, ROW = COUNT / ROWS };
    const lathe_follow_desc *follow = LATHE_FOLLOW_DESC(.largest = ROWS);
    blocks it;
    blocks_init(&it, f, comm);
    lathe_graph *graph;
    assert_ok(lathe_stream_begin_capture(f->stream));
    assert_ok(lathe_comm_all_gather(comm, f->stream, BLOCKS()));
    assert_fails(lathe_stream_follow_batch(f->stream, follow), LATHE_ERROR_UNSUPPORTED, "in place");
    assert_ok(lathe_comm_all_reduce(comm, f->stream, BLOCKS(.from = it.from)));
    assert_fails(lathe_stream_follow_batch(f->stream, LATHE_FOLLOW_DESC(.largest = 16)),
                 LATHE_ERROR_INVALID, "a multiple of 64");
    assert_ok(lathe_stream_follow_batch(f->stream, follow));
    assert_ok(lathe_stream_end_capture(f->stream, &graph));
    lathe_executable *step;
    assert_ok(lathe_graph_instantiate(graph, &step, NULL));
    lathe_graph_release(graph);

    lathe_profile *profile = NULL;
    for (int64_t rows = 0; rows <= ROWS; rows += 2) {
        if (rows == ROWS - 2)
            assert_ok(lathe_profile_begin(NULL, &profile));
        assert_ok(lathe_executable_launch_batch(step, f->stream, &rows, 1));
        EXPECT_BLOCKS(it, i < rows * ROW ? value_at(0, 0, i) + value_at(1, 0, i) : 0, 0);
    }
    assert_ok(lathe_profile_end(profile));
    lathe_profile_entry entry = {.struct_size = sizeof entry};
    uint64_t reduced = 0;
    for (size_t i = 0; lathe_profile_get_entry(profile, i, &entry) == LATHE_OK; i++)
        reduced += strcmp(entry.name, "all-reduce") ? 0 : entry.bytes;
    assert_int_equal(reduced, sizeof(int32_t) * ROW * (2 * ROWS - 2));
    lathe_profile_release(profile);
    lathe_executable_release(step);
    blocks_release(&it);
}

static void count_release(void *count) {
    ++*(int *)count;
}

static void check_wrapped(const fixture *f, lathe_comm *own) {
    void *handle;
    lathe_comm *comm;
    int releases = 0;
    assert_ok(lathe_comm_native(own, &handle));
    assert_ok(lathe_comm_wrap(
        f->device, LATHE_WRAP_DESC(.handle = handle, .release = count_release, .user = &releases),
        &comm));
    assert_int_equal(lathe_comm_rank(comm), lathe_comm_rank(own));
    check_collectives(f, comm);
    lathe_comm_release(comm);
    assert_ok(lathe_device_synchronize(f->device));
    assert_int_equal(releases, 1);
}

/* None of these reaches NCCL, so the communicator is as good afterwards. */
static void check_refusals(const fixture *f, lathe_comm *comm) {
    blocks it;
    blocks_init(&it, f, comm);
    lathe_stream *stream = f->stream;
#define REFUSED(call, text) assert_fails(call, LATHE_ERROR_INVALID, text)
    REFUSED(lathe_comm_all_reduce(comm, stream, LATHE_COLLECTIVE(.to = it.to, .count = 1)),
            "bytes cannot be reduced");
    REFUSED(lathe_comm_all_gather(comm, stream, LATHE_COLLECTIVE(.to = it.to)), "count is 0");
    REFUSED(lathe_comm_all_gather(comm, stream, LATHE_COLLECTIVE(.count = SIZE_MAX)), "no buffer");
    REFUSED(lathe_comm_all_gather(comm, stream, LATHE_COLLECTIVE(.type = 9)), "unknown type");
    REFUSED(lathe_comm_all_reduce(comm, stream, BLOCKS(.reduction = 9)), "unknown reduction");
    REFUSED(lathe_comm_broadcast(comm, stream, BLOCKS(.reduction = 1)), "takes no reduction");
    REFUSED(lathe_comm_all_reduce(comm, stream, BLOCKS(.root = 1)), "takes no root");
    REFUSED(lathe_comm_broadcast(comm, stream, BLOCKS(.root = 2)), "the ranks are 0 to 1");
    REFUSED(lathe_comm_all_gather(comm, stream, BLOCKS(.to_offset = 4)), "do not fit in `to`");
    REFUSED(lathe_comm_all_reduce(comm, stream, BLOCKS(.to_offset = 2)), "not aligned");
    REFUSED(lathe_comm_reduce_scatter(comm, stream, BLOCKS()), "`from` is NULL");
    REFUSED(lathe_comm_all_reduce(comm, stream, BLOCKS(.from = it.to, .from_offset = 4)),
            "not in place");
    REFUSED(lathe_comm_all_to_all(comm, stream, BLOCKS(.from = it.to)), "no form in place");

    const int32_t rank = lathe_comm_rank(comm);
    const lathe_message out = {rank, it.from, 0, 8}, in = {rank, it.to, 0, 4}, far = {.rank = 2};
    REFUSED(lathe_comm_exchange(comm, stream, &far, 1, NULL, 0), "ranks are 0 to 1 (send 0)");
    REFUSED(lathe_comm_exchange(comm, stream, NULL, 0, NULL, 1), "receives is NULL");
    REFUSED(lathe_comm_exchange(comm, stream, &out, 1, &out, 1), "receive 0 overlaps send 0");
    REFUSED(lathe_comm_exchange(comm, stream, &out, 1, &in, 1), "sends itself 8 bytes");
    REFUSED(lathe_comm_exchange(comm, stream, &out, 513, NULL, 0), "the limit is 512");
    assert_ok(lathe_buffer_freeze(it.to));
    REFUSED(lathe_comm_all_reduce(comm, stream, BLOCKS()), "frozen");
    assert_ok(lathe_comm_exchange(comm, stream, NULL, 0, NULL, 0));
    assert_ok(lathe_comm_check(comm));
    blocks_release(&it);
}

static void check_all(const fixture *f, lathe_comm *comm) {
    check_refusals(f, comm);
    check_graph(f, comm); /* first, so that the ranks connect under a capture */
    check_collectives(f, comm);
    check_in_place(f, comm);
    check_types(f, comm);
    check_batch(f, comm);
    check_wrapped(f, comm);
}

static void two_ranks_agree(void **state) {
    const fixture *f = *state;
    REQUIRE_NCCL(f);
    lathe_comm *comm = ranks_join(f, check_all, PATIENCE_SECONDS);
    check_all(f, comm);
    lathe_comm_release(comm);
    assert_int_equal(ranks_finish(), 0);
}

/* One process, with each card that it has. With one card the group has one rank. */
static void all_the_cards_of_a_process_join(void **state) {
    const fixture *f = *state;
    REQUIRE_NCCL(f);
    enum { MOST = 8 };
    size_t count;
    assert_ok(lathe_device_count(LATHE_DEVICE_FILTER(.backend = LATHE_BACKEND_CUDA), &count));
    count = MIN(count, MOST);
    lathe_device *devices[MOST];
    lathe_comm *comms[MOST];
    for (size_t i = 0; i < count; i++)
        assert_ok(lathe_device_open(format_text("cuda:%zu", i), &devices[i]));
    assert_ok(lathe_comm_create_all(devices, count, NULL, comms));
    for (size_t i = 0; i < count; i++) {
        assert_int_equal(lathe_comm_rank(comms[i]), i);
        assert_int_equal(lathe_comm_size(comms[i]), count);
        assert_ptr_equal(lathe_comm_device(comms[i]), devices[i]);
        assert_fails(lathe_comm_exchange(comms[i], f->stream, NULL, 0, NULL, 0),
                     LATHE_ERROR_INVALID, "the communicator belongs to another device");
        lathe_device_release(devices[i]);
        lathe_comm_release(comms[i]);
    }
    lathe_device *const twice[] = {f->device, f->device};
    assert_fails(lathe_comm_create_all(twice, 2, NULL, comms), LATHE_ERROR_INVALID, "listed twice");
}

static void the_example_agrees_with_one_device(void **state) {
    const fixture *f = *state;
    REQUIRE_NCCL(f);
    const char *example = beside_tests("../examples/tensor_parallel");
    const char *id = format_text("%s/id", temp_folder());
    const char *environment[] = {format_text("LATHE_DEVICE=%s", f->info.selector),
                                 "OMPI_ALLOW_RUN_AS_ROOT=1",
                                 "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
                                 "OMPI_MCA_rmaps_base_oversubscribe=1",
                                 "OMPI_MCA_hwloc_base_binding_policy=none",
                                 "OMPI_MCA_oob_tcp_if_include=lo",
                                 NULL};
    const char *argv[] = {"env", "mpirun", "-n", "1", "env", "NCCL_HOSTID=rank-0", example,
                          id,    ":",      "-n", "1", "env", "NCCL_HOSTID=rank-1", example,
                          id,    NULL};
    const process_result result = run_process(argv, &(process_options){.environment = environment});
    if (result.status == 127)
        skip_because("needs mpirun");
    print_message("%s", result.out);
    assert_exit(result, 0);
    assert_contains(result.out, "rank 0 of 2 agrees with one device");
    assert_contains(result.out, "rank 1 of 2 agrees with one device");
}

int main(int argc, char **argv) {
    static rank_role *const roles[] = {check_all};
    ranks_prepare(argc, argv, roles, COUNT_OF(roles));
    const struct CMUnitTest tests[] = {cmocka_unit_test(two_ranks_agree),
                                       cmocka_unit_test(all_the_cards_of_a_process_join),
                                       cmocka_unit_test(the_example_agrees_with_one_device)};
    return RUN_ON_EVERY_DEVICE(tests);
}
