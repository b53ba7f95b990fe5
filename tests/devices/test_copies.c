/* Copies and waits between devices. */
#include "devices/fleet.h"

enum { SIZE = 4096, MIB = 1 << 20 };

static const char *name_of(const fleet *all, const fixture *member, bool pinned) {
    return format_text("%s%s (member %td)", pinned ? "pinned memory of " : "",
                       member->info.selector, member - all->members);
}

static uint8_t *random_bytes(size_t size) {
    static uint64_t seed;
    uint64_t *words = malloc(size + sizeof *words);
    if (!words)
        abort();
    for (size_t i = 0; i <= size / sizeof *words; i++)
        words[i] = random_next(&seed);
    return (uint8_t *)words;
}

static lathe_buffer *buffer_with(const fixture *member, const uint8_t *bytes, size_t size,
                                 bool pinned) {
    lathe_buffer *buffer;
    assert_ok(lathe_buffer_create(
        member->stream,
        LATHE_BUFFER_DESC(.size = size, .data = bytes, .flags = pinned ? LATHE_BUFFER_PINNED : 0),
        &buffer));
    return buffer;
}

typedef enum sides { NEITHER_PINNED, TO_PINNED, FROM_PINNED, BOTH_PINNED } sides;

/* At odd offsets, and from a view, leaving the bytes on either side alone. */
static void check_copy(const fleet *all, const fixture *on, const fixture *to, const fixture *from,
                       sides pinned, size_t size) {
    uint8_t *source = random_bytes(size + 16), *wanted = random_bytes(size + 16);
    lathe_buffer *whole = buffer_with(from, source, size + 16, pinned & FROM_PINNED), *view;
    lathe_buffer *target = buffer_with(to, wanted, size + 16, pinned & TO_PINNED);
    assert_ok(lathe_buffer_view(whole, 2, size + 5, &view));
    assert_ok(lathe_buffer_copy(on->stream, target, 3, view, 5, size));
    lathe_buffer_release(whole);
    lathe_buffer_release(view);
    assert_ok(lathe_stream_synchronize(on->stream));
    memcpy(wanted + 3, source + 7, size);
    expect_bytes(to->stream, target, wanted,
                 format_text("on %s, to %s from %s", name_of(all, on, false),
                             name_of(all, to, pinned & TO_PINNED),
                             name_of(all, from, pinned & FROM_PINNED)));
    lathe_buffer_release(target);
    free(source);
    free(wanted);
}

static void any_stream_copies_between_any_two_buffers(void **state) {
    const fleet *all = fleet_of(state);
    FOR_EACH_MEMBER(on, all)
    FOR_EACH_MEMBER(to, all)
    FOR_EACH_MEMBER(from, all)
    for (sides pinned = 0; pinned < BOTH_PINNED; pinned++)
        check_copy(all, on, to, from, pinned, 1001);
}

static void a_large_copy_goes_in_chunks(void **state) {
    const fleet *all = fleet_of(state);
    const fixture *home = all->members;
    size_t turn = 0;
    FOR_EACH_MEMBER(other, all) {
        const size_t sizes[] = {17 * MIB + 1, 4 * MIB, 8 * MIB, 4 * MIB + 1, 12 * MIB};
        for (sides pinned = 0; pinned < BOTH_PINNED && other != home; pinned++) {
            if (pinned && reaches(home, other, true))
                continue;
            check_copy(all, home, pinned == TO_PINNED ? other : home,
                       pinned == TO_PINNED ? home : other, pinned, sizes[0]);
            if (!pinned)
                check_copy(all, home, other, home, pinned, sizes[1 + turn++ % 4]);
        }
    }
}

/* The source has gaps between its rows and slices, and the destination has its two axes swapped. */
static void check_strided(const fixture *on, const fixture *to, const fixture *from, bool pinned,
                          const size_t shape[3]) {
    const size_t bytes = shape[0], rows = shape[1], slices = shape[2];
    const size_t row = bytes + 3, slice = rows * row + 5, size = slices * slice + 1;
    uint8_t *source = random_bytes(size), *wanted = random_bytes(size);
    lathe_buffer *origin = buffer_with(from, source, size, pinned);
    lathe_buffer *target = buffer_with(to, wanted, size, false);
    assert_ok(lathe_buffer_copy_strided(
        on->stream,
        LATHE_STRIDED_DESC(
                .to = {.buffer = target, .row_stride = slices * bytes, .slice_stride = bytes},
                .from = {.buffer = origin, .offset = 1, .row_stride = row, .slice_stride = slice},
                .row_bytes = bytes, .rows = rows, .slices = slices)));
    lathe_buffer_release(origin);
    assert_ok(lathe_stream_synchronize(on->stream));
    for (size_t i = 0; i < rows * slices; i++)
        memcpy(wanted + i * bytes, source + 1 + i / slices * row + i % slices * slice, bytes);
    expect_bytes(to->stream, target, wanted,
                 format_text("%zu by %zu by %zu, to %s from %s", bytes, rows, slices,
                             to->info.selector, from->info.selector));
    lathe_buffer_release(target);
    free(source);
    free(wanted);
}

/* The large ones are cut between slices, between rows, and within rows. */
static void strided_copies_cross_too(void **state) {
    static const size_t shapes[][3] = {
        {7, 5, 3}, {300000, 5, 6}, {900000, 2, 6}, {4 * MIB + 9, 2, 1}};
    const fleet *all = fleet_of(state);
    const fixture *home = all->members;
    FOR_EACH_MEMBER(other, all) {
        check_strided(home, other, home, false, shapes[0]);
        check_strided(home, home, other, true, shapes[0]);
    }
    for (size_t i = 1; i < sizeof shapes / sizeof *shapes; i++)
        check_strided(home, home, &all->members[all->count - 1], false, shapes[i]);
}

static void peer_access_is_within_a_context_or_between_cuda_cards(void **state) {
    const fleet *all = fleet_of(state);
    FOR_EACH_MEMBER(one, all)
    FOR_EACH_MEMBER(other, all) {
        void *contexts[2];
        assert_ok(lathe_device_native(one->device, &contexts[0], NULL));
        assert_ok(lathe_device_native(other->device, &contexts[1], NULL));
        if (contexts[0] == contexts[1])
            assert_true(has_peer_access(one, other));
        else if (one->info.backend != LATHE_BACKEND_CUDA ||
                 other->info.backend != LATHE_BACKEND_CUDA)
            assert_false(has_peer_access(one, other));
    }
    bool direct = true;
    assert_fails(lathe_device_peer_access(all->members->device, NULL, &direct), LATHE_ERROR_INVALID,
                 "peer is NULL");
    assert_false(direct);
}

/* Once without a hold, since a driver may wait while it allocates. */
static void check_wait(const fixture *producer, const fixture *consumer, bool held) {
    lathe_buffer *from = new_buffer(producer->stream, SIZE, NULL, 0);
    lathe_buffer *to = new_buffer(consumer->stream, SIZE, NULL, 0);
    lathe_event *filled = new_event(producer->device, 0);
    assert_ok(lathe_stream_wait(consumer->stream, filled));
    if (held)
        hold(producer->stream);
    fill_with(producer->stream, from, held ? 7 : 1);
    assert_ok(lathe_event_record(filled, producer->stream));
    assert_ok(lathe_stream_wait(consumer->stream, filled));
    lathe_event_release(filled);
    if (held)
        assert_int_equal(lathe_stream_query(consumer->stream), LATHE_ERROR_NOT_READY);
    assert_ok(lathe_buffer_copy(consumer->stream, to, 0, from, 0, SIZE));
    if (held) {
        if (hold_gave_way())
            fail_msg("%s waited on the host for %s", consumer->info.selector,
                     producer->info.selector);
        let_go();
    }
    assert_filled(consumer->stream, to, held ? 7 : 1);
    lathe_buffer_release(from);
    lathe_buffer_release(to);
}

static void waits_and_copies_leave_the_host_free(void **state) {
    const fleet *all = fleet_of(state);
    FOR_EACH_MEMBER(producer, all)
    FOR_EACH_MEMBER(consumer, all) {
        check_wait(producer, consumer, false);
        check_wait(producer, consumer, true);
    }
}

/* Each check below runs between the test's device and every other. */
static void with_each_other(void **state,
                            void (*check)(const fixture *home, const fixture *other)) {
    const fleet *all = fleet_of(state);
    for (size_t i = 1; i < all->count; i++)
        check(all->members, &all->members[i]);
}

static void check_reuse(const fixture *home, const fixture *other) {
    lathe_pool *pool = new_pool(other->device, UINT64_MAX);
    lathe_buffer *from = new_buffer(other->stream, SIZE, pool, 0);
    lathe_buffer *to = new_buffer(home->stream, SIZE, NULL, 0);
    fill_with(other->stream, from, 5);
    assert_ok(lathe_stream_synchronize(other->stream));
    hold(home->stream);
    assert_ok(lathe_buffer_copy(home->stream, to, 0, from, 0, SIZE));
    lathe_buffer_release(from);
    lathe_buffer *next = new_buffer(other->stream, SIZE, pool, 0);
    fill_with(other->stream, next, 9);
    let_go();
    assert_filled(home->stream, to, 5);

    /* The first block comes back once the copy has ended. */
    assert_ok(lathe_device_synchronize(other->device));
    lathe_buffer *again = new_buffer(other->stream, SIZE, pool, 0);
    assert_in_range(stats_of(pool).driver_allocations, 1, 2);
    lathe_buffer_release(again);
    lathe_buffer_release(next);
    lathe_buffer_release(to);
    lathe_pool_release(pool);
}

static void a_released_source_is_not_reused_under_the_copy(void **state) {
    with_each_other(state, check_reuse);
}

static void check_zeroing(const fixture *home, const fixture *other) {
    lathe_buffer *to = new_buffer(home->stream, SIZE, NULL, 0);
    lathe_buffer *old = new_buffer(other->stream, SIZE, NULL, 0);
    fill_with(other->stream, old, 3);
    lathe_buffer_release(old);
    hold(other->stream);
    lathe_buffer *from = new_buffer(other->stream, SIZE, NULL, LATHE_BUFFER_ZEROED);
    assert_ok(lathe_buffer_copy(home->stream, to, 0, from, 0, SIZE));
    let_go();
    assert_filled(home->stream, to, 0);
    lathe_buffer_release(from);
    lathe_buffer_release(to);
}

static void a_copy_comes_after_its_source_was_made(void **state) {
    with_each_other(state, check_zeroing);
}

static void check_freezing(const fixture *home, const fixture *other) {
    lathe_buffer *from = new_buffer(home->stream, SIZE, NULL, 0);
    lathe_buffer *to = new_buffer(other->stream, SIZE, NULL, LATHE_BUFFER_ZEROED);
    fill_with(home->stream, from, 4);
    hold(home->stream);
    assert_ok(lathe_buffer_copy(home->stream, to, 0, from, 0, SIZE));
    let_go_soon();
    assert_ok(lathe_buffer_freeze(to));
    assert_true(hold_is_over());
    assert_filled(other->stream, to, 4);
    let_go();
    assert_fails(lathe_buffer_copy(home->stream, to, 0, from, 0, SIZE), LATHE_ERROR_INVALID,
                 "frozen");
    assert_fails(lathe_buffer_copy(home->stream, from, 1, to, 0, SIZE), LATHE_ERROR_INVALID,
                 "do not fit in the destination");
    assert_fails(lathe_buffer_copy(home->stream, to, 1, to, 0, 2), LATHE_ERROR_INVALID, "overlap");
    assert_ok(lathe_buffer_copy(home->stream, from, 0, to, 0, 0));
    lathe_buffer_release(from);
    lathe_buffer_release(to);
}

static void freezing_waits_for_a_copy_and_refuses_the_next(void **state) {
    with_each_other(state, check_freezing);
}

/* Each of the other device's three objects goes last once, with the copy still to run. */
static void a_device_may_be_released_under_a_copy(void **state) {
    const fixture *home = *state;
    for (int last = 0; last < 3; last++) {
        lathe_device *device;
        assert_ok(lathe_device_open(home->info.selector, &device));
        lathe_stream *stream = new_stream(device);
        lathe_buffer *from = new_buffer(stream, SIZE, NULL, LATHE_BUFFER_ZEROED);
        lathe_buffer *to = new_buffer(home->stream, SIZE, NULL, 0);
        fill_with(home->stream, to, 1);
        if (last == 2) {
            lathe_stream_release(stream);
            lathe_device_release(device);
        }
        hold(home->stream);
        assert_ok(lathe_buffer_copy(home->stream, to, 0, from, 0, SIZE));
        let_go_soon();
        lathe_buffer_release(from);
        if (last == 0)
            lathe_stream_release(stream);
        if (last < 2)
            lathe_device_release(device);
        if (last == 1)
            lathe_stream_release(stream);
        let_go();
        assert_filled(home->stream, to, 0);
        lathe_buffer_release(to);
    }
}

/* More streams than the other device has deputies, each behind the one before. */
static void many_streams_share_the_deputies(void **state) {
    enum { STREAMS = 20 };
    const fleet *all = fleet_of(state);
    const fixture *home = all->members, *other = &all->members[all->count - 1];
    lathe_buffer *from = new_buffer(home->stream, STREAMS, NULL, 0);
    lathe_buffer *to = new_buffer(other->stream, STREAMS, NULL, LATHE_BUFFER_ZEROED);
    lathe_event *filled = new_event(home->device, 0);
    hold(home->stream);
    fill_with(home->stream, from, 6);
    assert_ok(lathe_event_record(filled, home->stream));
    lathe_stream *streams[STREAMS];
    for (size_t i = 0; i < STREAMS; i++) {
        streams[i] = new_stream(home->device);
        assert_ok(lathe_stream_wait(streams[i], filled));
        assert_ok(lathe_buffer_copy(streams[i], to, i, from, i, 1));
    }
    let_go();
    for (size_t i = 0; i < STREAMS; i++)
        lathe_stream_release(streams[i]);
    assert_ok(lathe_device_synchronize(home->device));
    assert_filled(other->stream, to, 6);
    lathe_event_release(filled);
    lathe_buffer_release(from);
    lathe_buffer_release(to);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_stream_copies_between_any_two_buffers),
        cmocka_unit_test(a_large_copy_goes_in_chunks),
        cmocka_unit_test(strided_copies_cross_too),
        cmocka_unit_test(peer_access_is_within_a_context_or_between_cuda_cards),
        cmocka_unit_test(waits_and_copies_leave_the_host_free),
        cmocka_unit_test(a_released_source_is_not_reused_under_the_copy),
        cmocka_unit_test(a_copy_comes_after_its_source_was_made),
        cmocka_unit_test(freezing_waits_for_a_copy_and_refuses_the_next),
        cmocka_unit_test(a_device_may_be_released_under_a_copy),
        cmocka_unit_test(many_streams_share_the_deputies),
    };
    fleet_prepare();
    const int status = RUN_ON_EVERY_DEVICE(tests);
    fleet_close();
    return status;
}
