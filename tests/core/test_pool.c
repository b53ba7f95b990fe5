#include "base/util.h"
#include "helpers.h"

enum { SIZE = 4096, MIB = 1 << 20 };

static void a_stream_reuses_its_own_busy_memory(void **state) {
    const fixture *f = *state;
    lathe_pool *pool = new_pool(f->device, 0);
    lathe_buffer *results = new_buffer(f->stream, 100, NULL, 0);
    lathe_buffer_release(new_buffer(f->stream, SIZE, pool, 0));
    hold(f->stream);
    uint8_t expected[100], got[100];
    for (uint8_t i = 0; i < 100; i++) {
        lathe_buffer *buffer = new_buffer(f->stream, SIZE - i, pool, 0);
        fill_with(f->stream, buffer, expected[i] = i);
        assert_ok(lathe_buffer_copy(f->stream, results, i, buffer, i, 1));
        lathe_buffer_release(buffer);
    }
    let_go();
    assert_ok(lathe_buffer_read(f->stream, results, 0, got, 100));
    assert_memory_equal(got, expected, 100);
    const lathe_pool_stats stats = stats_of(pool);
    assert_int_equal(stats.allocations, 101);
    assert_int_equal(stats.driver_allocations, 1);
    assert_int_equal(stats.used_bytes, 0);
    assert_int_equal(stats.peak_used_bytes, SIZE);
    lathe_buffer_release(results);
    lathe_pool_release(pool);
}

/* Leaves one idle block in the pool, which the held `reader` has yet to copy into the result. */
static lathe_buffer *release_while_read(lathe_stream *reader, lathe_pool *pool, void **memory) {
    lathe_buffer *source = new_buffer(reader, SIZE, pool, 0);
    lathe_buffer *result = new_buffer(reader, SIZE, NULL, LATHE_BUFFER_ZEROED);
    fill_with(reader, source, 1);
    assert_ok(lathe_stream_synchronize(reader));
    hold(reader);
    assert_ok(lathe_buffer_copy(reader, result, 0, source, 0, SIZE));
    *memory = handle_of(source);
    lathe_buffer_release(source);
    assert_false(hold_gave_way());
    return result;
}

static void another_stream_gets_memory_only_when_it_is_finished(void **state) {
    const fixture *f = *state;
    lathe_pool *pool = new_pool(f->device, UINT64_MAX);
    lathe_stream *reader = new_stream(f->device);
    void *memory;
    lathe_buffer *result = release_while_read(reader, pool, &memory);
    assert_ok(lathe_pool_trim(pool, 0));
    assert_while_held(stats_of(pool).reserved_bytes == SIZE);
    lathe_buffer *early = new_buffer(f->stream, SIZE, pool, LATHE_BUFFER_ZEROED);
    assert_while_held(handle_of(early) != memory);
    let_go();
    assert_filled(reader, result, 1);
    lathe_buffer *late = new_buffer(f->stream, SIZE, pool, 0);
    assert_while_held(handle_of(late) == memory);

    lathe_buffer_release(early);
    lathe_buffer_release(late);
    lathe_buffer_release(result);
    lathe_stream_release(reader);
    lathe_pool_release(pool);
}

typedef enum first_use { BY_COMMAND, BY_EXECUTABLE, AFTER_STREAM_RELEASE } first_use;

static void check_first_use_is_ordered(const fixture *f, first_use how) {
    lathe_pool *pool = new_pool(f->device, UINT64_MAX);
    lathe_stream *reader = new_stream(f->device);
    void *memory;
    lathe_buffer *result = release_while_read(reader, pool, &memory);
    lathe_buffer *reused = new_buffer(reader, SIZE, pool, 0);
    assert_ptr_equal(handle_of(reused), memory);
    if (how == AFTER_STREAM_RELEASE)
        lathe_stream_release(reader);
    if (how == BY_EXECUTABLE) {
        lathe_graph *graph;
        lathe_executable *executable;
        assert_ok(lathe_graph_create(f->device, &graph));
        assert_ok(lathe_graph_add_fill(graph, NULL, reused, 0, SIZE, "\2", 1, NULL));
        assert_ok(lathe_graph_instantiate(graph, &executable, NULL));
        assert_ok(lathe_executable_launch(executable, f->stream));
        lathe_executable_release(executable);
        lathe_graph_release(graph);
    } else {
        fill_with(f->stream, reused, 2);
    }
    let_go();
    assert_ok(lathe_device_synchronize(f->device));
    assert_filled(f->stream, result, 1);
    assert_filled(f->stream, reused, 2);
    if (how != AFTER_STREAM_RELEASE)
        lathe_stream_release(reader);
    lathe_buffer_release(reused);
    lathe_buffer_release(result);
    lathe_pool_release(pool);
}

static void reused_memory_is_ordered_for_another_stream(void **state) {
    check_first_use_is_ordered(*state, BY_COMMAND);
}

static void reused_memory_is_ordered_for_an_executable(void **state) {
    check_first_use_is_ordered(*state, BY_EXECUTABLE);
}

static void reused_memory_is_ordered_behind_a_released_stream(void **state) {
    check_first_use_is_ordered(*state, AFTER_STREAM_RELEASE);
}

static void zeroing_is_ordered_for_many_streams(void **state) {
    const fixture *f = *state;
    lathe_stream *streams[12];
    lathe_buffer_release(new_buffer(f->stream, COUNT_OF(streams), NULL, 0));
    for (size_t i = 0; i < COUNT_OF(streams); i++)
        streams[i] = new_stream(f->device);
    hold(f->stream);
    lathe_buffer *buffer = new_buffer(f->stream, COUNT_OF(streams), NULL, LATHE_BUFFER_ZEROED);
    for (size_t i = 0; i < COUNT_OF(streams); i++) {
        assert_ok(lathe_buffer_fill(streams[i], buffer, i, 1, "\4", 1));
        lathe_stream_release(streams[i]);
    }
    let_go();
    assert_ok(lathe_device_synchronize(f->device));
    assert_filled(f->stream, buffer, 4);
    lathe_buffer_release(buffer);
}

static void data_does_not_overwrite_busy_memory(void **state) {
    const fixture *f = *state;
    static const uint8_t zeros[SIZE];
    lathe_pool *pool = new_pool(f->device, UINT64_MAX);
    void *memory;
    lathe_buffer *result = release_while_read(f->stream, pool, &memory), *buffer;
    assert_ok(lathe_buffer_create(
        f->stream, LATHE_BUFFER_DESC(.size = SIZE, .data = zeros, .pool = pool), &buffer));
    let_go();
    assert_filled(f->stream, result, 1);
    lathe_buffer_release(buffer);
    lathe_buffer_release(result);
    lathe_pool_release(pool);
}

static void the_threshold_and_trimming_give_memory_back(void **state) {
    const fixture *f = *state;
    lathe_pool *pool = new_pool(f->device, 3 * MIB);
    lathe_buffer *buffers[6];
    for (size_t i = 0; i < 6; i++)
        buffers[i] = new_buffer(f->stream, MIB, pool, LATHE_BUFFER_ZEROED);
    for (size_t i = 1; i < 6; i++)
        lathe_buffer_release(buffers[i]);
    assert_int_equal(stats_of(pool).used_bytes, MIB);
    assert_int_equal(stats_of(pool).reserved_bytes, 6 * MIB);
    assert_ok(lathe_stream_synchronize(f->stream));
    assert_int_equal(stats_of(pool).reserved_bytes, 4 * MIB);
    assert_ok(lathe_pool_trim(pool, 2 * MIB));
    assert_int_equal(stats_of(pool).reserved_bytes, 3 * MIB);

    assert_ok(lathe_pool_set_release_threshold(pool, 0));
    lathe_buffer *small = new_buffer(f->stream, SIZE, pool, 0);
    const lathe_pool_stats stats = stats_of(pool);
    assert_int_equal(stats.reserved_bytes, MIB + SIZE);
    assert_int_equal(stats.peak_reserved_bytes, 6 * MIB);
    assert_int_equal(stats.release_threshold, 0);

    lathe_pool_release(pool);
    assert_filled(f->stream, buffers[0], 0);
    lathe_buffer_release(buffers[0]);
    lathe_buffer_release(small);
    assert_int_equal(stats_of(lathe_device_pool(f->device)).release_threshold, 256 * MIB);
    assert_ptr_equal(lathe_pool_device(lathe_device_pool(f->device)), f->device);
    assert_null(lathe_pool_device(NULL));
}

static void little_is_wasted_and_every_size_is_reused(void **state) {
    const fixture *f = *state;
    lathe_pool *pool = new_pool(f->device, UINT64_MAX);
    uint64_t seed = 3;
    for (size_t round = 0; round < 24 * 6; round++) {
        const size_t power = (size_t)1 << round % 24;
        const size_t size = round < 48 ? power + round / 24 : power + random_below(&seed, power);
        lathe_buffer_release(new_buffer(f->stream, size, pool, 0));
        lathe_buffer_release(new_buffer(f->stream, size, pool, 0));
        const lathe_pool_stats stats = stats_of(pool);
        assert_int_equal(stats.driver_allocations, round + 1);
        assert_in_range(stats.reserved_bytes, size, size + 255 + (size < MIB ? size / 8 : 0));
        assert_ok(lathe_pool_trim(pool, 0));
    }
    lathe_pool_release(pool);
}

/* The producer runs ahead of a consumer that is stuck, and nothing is ever synchronised. */
static void a_backlog_on_another_stream_is_bounded(void **state) {
    const fixture *f = *state;
    enum { ROUNDS = 400 };
    lathe_pool *pool = new_pool(f->device, UINT64_MAX);
    lathe_stream *consumer = new_stream(f->device);
    lathe_buffer *results = new_buffer(f->stream, 2 * ROUNDS, NULL, 0);
    lathe_event *produced = new_event(f->device, 0);
    uint16_t expected[ROUNDS], got[ROUNDS];
    hold(consumer);
    for (size_t i = 0; i < ROUNDS; i++) {
        lathe_buffer *buffer = new_buffer(f->stream, 2, pool, 0);
        expected[i] = (uint16_t)i;
        assert_ok(lathe_buffer_fill(f->stream, buffer, 0, 2, &expected[i], 2));
        assert_ok(lathe_event_record(produced, f->stream));
        assert_ok(lathe_stream_wait(consumer, produced));
        assert_ok(lathe_buffer_copy(consumer, results, 2 * i, buffer, 0, 2));
        lathe_buffer_release(buffer);
    }
    let_go();
    assert_ok(lathe_buffer_read(consumer, results, 0, got, sizeof got));
    assert_memory_equal(got, expected, sizeof got);
    assert_in_range(stats_of(pool).driver_allocations, 1, 256);
    lathe_event_release(produced);
    lathe_buffer_release(results);
    lathe_stream_release(consumer);
    lathe_pool_release(pool);
}

/* Each round makes a buffer on one stream, fills and copies it on another, and lets it go. Streams
 * come and go, and only the pool orders them against each other. */
static void random_lifetimes_never_share_memory(void **state) {
    const fixture *f = *state;
    enum { ROUNDS = 3000, STREAMS = 5 };
    static uint32_t expected[ROUNDS], got[ROUNDS];
    lathe_pool *pool = new_pool(f->device, 2048);
    lathe_buffer *results = new_buffer(f->stream, sizeof got, NULL, 0);
    lathe_stream *streams[STREAMS];
    for (size_t i = 0; i < STREAMS; i++)
        streams[i] = new_stream(f->device);
    uint64_t seed = 5;
    for (uint32_t round = 0; round < ROUNDS; round++) {
        lathe_stream **maker = &streams[random_below(&seed, STREAMS)];
        lathe_stream *user = streams[random_below(&seed, STREAMS)];
        const size_t size = 4 + 4 * random_below(&seed, 200);
        const uint64_t choice = random_below(&seed, 100);
        lathe_buffer *buffer =
            new_buffer(*maker, size, pool, choice < 30 ? LATHE_BUFFER_ZEROED : 0);
        expected[round] = choice < 15 ? 0 : round + 1;
        if (expected[round])
            assert_ok(lathe_buffer_fill(user, buffer, 0, size, &expected[round], 4));
        assert_ok(lathe_buffer_copy(user, results, 4 * (size_t)round, buffer, size - 4, 4));
        lathe_buffer_release(buffer);
        if (choice == 50)
            assert_ok(lathe_stream_synchronize(user));
        if (choice % 40 == 0) {
            lathe_stream_release(*maker);
            *maker = new_stream(f->device);
        }
    }
    for (size_t i = 0; i < STREAMS; i++)
        lathe_stream_release(streams[i]);
    assert_ok(lathe_device_synchronize(f->device));
    assert_ok(lathe_buffer_read(f->stream, results, 0, got, sizeof got));
    assert_memory_equal(got, expected, sizeof got);
    assert_int_equal(stats_of(pool).used_bytes, 0);
    assert_ok(lathe_pool_trim(pool, 0));
    assert_int_equal(stats_of(pool).reserved_bytes, 0);
    lathe_buffer_release(results);
    lathe_pool_release(pool);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_stream_reuses_its_own_busy_memory),
        cmocka_unit_test(another_stream_gets_memory_only_when_it_is_finished),
        cmocka_unit_test(reused_memory_is_ordered_for_another_stream),
        cmocka_unit_test(reused_memory_is_ordered_for_an_executable),
        cmocka_unit_test(reused_memory_is_ordered_behind_a_released_stream),
        cmocka_unit_test(zeroing_is_ordered_for_many_streams),
        cmocka_unit_test(data_does_not_overwrite_busy_memory),
        cmocka_unit_test(the_threshold_and_trimming_give_memory_back),
        cmocka_unit_test(little_is_wasted_and_every_size_is_reused),
        cmocka_unit_test(a_backlog_on_another_stream_is_bounded),
        cmocka_unit_test(random_lifetimes_never_share_memory),
    };
    return RUN_ON_EVERY_DEVICE(tests);
}
