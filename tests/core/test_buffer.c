#include "base/util.h"
#include "helpers.h"

#define assert_invalid(call, text) assert_fails(call, LATHE_ERROR_INVALID, text)

static void contents_are_set_at_creation(void **state) {
    const fixture *f = *state;
    static uint8_t data[70001];
    const size_t sizes[] = {1, 3, 256, 4097, sizeof data};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        lathe_buffer *buffer;
        memset(data, 0x5a, sizes[i]);
        assert_ok(lathe_buffer_create(f->stream, LATHE_BUFFER_DESC(.size = sizes[i], .data = data),
                                      &buffer));
        memset(data, 0, sizes[i]);
        assert_int_equal(lathe_buffer_size(buffer), sizes[i]);
        assert_ptr_equal(lathe_buffer_device(buffer), f->device);
        assert_null(lathe_buffer_host(buffer));
        assert_filled(f->stream, buffer, 0x5a);
        lathe_buffer_release(buffer);

        buffer = new_buffer(f->stream, sizes[i], NULL, LATHE_BUFFER_ZEROED);
        assert_filled(f->stream, buffer, 0);
        lathe_buffer_release(buffer);
    }
}

enum { SPAN = 3000, MARGIN = 37 };

/* Random transfers through a view at an odd offset, against the same on the host. */
static void transfers_agree_with_a_model(void **state) {
    const fixture *f = *state;
    lathe_stream *stream = f->stream;
    lathe_buffer *whole = new_buffer(stream, SPAN + 2 * MARGIN, NULL, LATHE_BUFFER_ZEROED);
    lathe_buffer *pinned = new_buffer(stream, SPAN, NULL, LATHE_BUFFER_PINNED), *outer, *view;
    assert_ok(lathe_buffer_view(whole, 30, SPAN + 20, &outer));
    assert_ok(lathe_buffer_view(outer, MARGIN - 30, SPAN, &view));
    lathe_buffer_release(outer);
    uint8_t expected[SPAN + 2 * MARGIN] = {0}, got[sizeof expected], noise[SPAN];
    uint8_t *model = expected + MARGIN, *staging = lathe_buffer_host(pinned);
    uint64_t seed = 11;
    for (size_t i = 0; i < SPAN; i++)
        noise[i] = (uint8_t)random_next(&seed);

    for (int step = 0; step < 600; step++) {
        size_t size = random_below(&seed, step % 2 ? 12 : SPAN / 2);
        const size_t to = random_below(&seed, SPAN - size + 1),
                     from = random_below(&seed, SPAN - size + 1);
        const uint64_t kind = random_below(&seed, 6);
        if (kind == 0) {
            assert_ok((step % 3 ? lathe_buffer_write_async
                                : lathe_buffer_write)(stream, view, to, noise + from, size));
            memcpy(model + to, noise + from, size);
        } else if (kind == 1) {
            const size_t width = (size_t)1 << random_below(&seed, 3);
            const uint8_t *pattern = noise + step;
            size -= size % width;
            assert_ok(lathe_buffer_fill(stream, view, to, size, pattern, width));
            for (size_t i = 0; i < size; i++)
                model[to + i] = pattern[i % width];
        } else if (kind == 2 && MAX(to, from) - MIN(to, from) < size) {
            assert_invalid(lathe_buffer_copy(stream, view, to, whole, MARGIN + from, size),
                           "overlap");
        } else if (kind == 2) {
            assert_ok(lathe_buffer_copy(stream, view, to, whole, MARGIN + from, size));
            memcpy(model + to, model + from, size);
        } else if (kind == 3) {
            assert_ok(lathe_buffer_copy(stream, pinned, to, view, from, size));
            assert_ok(lathe_buffer_copy(stream, view, to, pinned, to, size));
            assert_ok(lathe_stream_synchronize(stream));
            assert_memory_equal(staging + to, model + from, size);
            memmove(model + to, model + from, size);
        } else if (kind == 4) {
            assert_ok(lathe_buffer_read_async(stream, view, from, got, size));
            assert_ok(lathe_stream_synchronize(stream));
            assert_memory_equal(got, model + from, size);
        } else {
            assert_ok(lathe_buffer_read(stream, whole, 0, got, sizeof got));
            assert_memory_equal(got, expected, sizeof got);
        }
    }
    lathe_buffer_release(whole);
    lathe_buffer_release(pinned);
    assert_ok(lathe_buffer_read(stream, view, 0, got, SPAN));
    assert_memory_equal(got, model, SPAN);
    lathe_buffer_release(view);
}

static void bad_ranges_change_nothing(void **state) {
    const fixture *f = *state;
    lathe_stream *stream = f->stream;
    lathe_buffer *buffer = new_buffer(stream, 100, NULL, LATHE_BUFFER_ZEROED), *view;
    char bytes[128] = "\1\1\1\1";
    const size_t ranges[][2] = {{0, 101}, {100, 1}, {101, 0}, {SIZE_MAX, 2}, {2, SIZE_MAX}};
    for (size_t i = 0; i < COUNT_OF(ranges); i++) {
        const size_t at = ranges[i][0], size = ranges[i][1];
        const char *text = format_text("%zu bytes at offset %zu do not fit", size, at);
        assert_invalid(lathe_buffer_write(stream, buffer, at, bytes, size), text);
        assert_invalid(lathe_buffer_read_async(stream, buffer, at, bytes, size), text);
        assert_invalid(lathe_buffer_fill(stream, buffer, at, size, bytes, 1), text);
        assert_invalid(lathe_buffer_copy(stream, buffer, at, buffer, 0, size), text);
        assert_invalid(lathe_buffer_view(buffer, at, size, &view), text);
    }
    assert_ok(lathe_buffer_write(stream, buffer, 100, NULL, 0));
    assert_invalid(lathe_buffer_write(stream, buffer, 0, NULL, 1), "data is NULL");
    assert_invalid(lathe_buffer_fill(stream, buffer, 0, 6, bytes, 3), "not 1, 2, 4 or 8");
    assert_invalid(lathe_buffer_fill(stream, buffer, 0, 6, bytes, 4), "not a multiple");
    assert_ok(lathe_buffer_view(buffer, 10, 20, &view));
    assert_invalid(lathe_buffer_write(stream, view, 19, bytes, 2), "which has 20 bytes");
    assert_filled(stream, buffer, 0);
    lathe_buffer_release(view);
    lathe_buffer_release(buffer);
}

static void bad_options_are_refused(void **state) {
    const fixture *f = *state;
    lathe_buffer *buffer;
    assert_invalid(lathe_buffer_create(f->stream, NULL, &buffer), "size is 0");
    assert_invalid(
        lathe_buffer_create(f->stream, LATHE_BUFFER_DESC(.size = 1, .flags = 64), &buffer),
        "unknown flags 0x40");
    assert_invalid(
        lathe_buffer_create(f->stream,
                            LATHE_BUFFER_DESC(.size = 1, .data = "", .flags = LATHE_BUFFER_ZEROED),
                            &buffer),
        "not both");
    assert_fails(lathe_buffer_create(f->stream, LATHE_BUFFER_DESC(.size = SIZE_MAX), &buffer),
                 LATHE_ERROR_OUT_OF_MEMORY, "largest buffer");
    assert_fails(
        lathe_buffer_create(
            f->stream, LATHE_BUFFER_DESC(.size = SIZE_MAX, .flags = LATHE_BUFFER_PINNED), &buffer),
        LATHE_ERROR_OUT_OF_MEMORY, "cannot allocate");
    assert_null(buffer);
}

static void pinned_memory_belongs_to_the_host(void **state) {
    const fixture *f = *state;
    lathe_buffer *pinned, *view, *device = new_buffer(f->stream, 4, NULL, 0);
    assert_ok(lathe_buffer_create(
        f->stream,
        LATHE_BUFFER_DESC(.size = 8, .data = "abcd\6\6\6\6", .flags = LATHE_BUFFER_PINNED),
        &pinned));
    assert_ok(lathe_buffer_view(pinned, 4, 4, &view));
    assert_ptr_equal(lathe_buffer_host(view), (char *)lathe_buffer_host(pinned) + 4);
    if (!(f->info.features & LATHE_FEATURE_HOST_ACCESS)) {
        assert_invalid(lathe_buffer_copy(f->stream, view, 0, pinned, 0, 4),
                       "both buffers are pinned");
        assert_invalid(lathe_buffer_fill(f->stream, view, 0, 4, "", 1), "pinned host memory");
    }

    /* The host must not get the memory again while a copy has yet to read it. */
    hold(f->stream);
    assert_ok(lathe_buffer_copy(f->stream, device, 0, view, 0, 4));
    lathe_buffer_release(view);
    lathe_buffer_release(pinned);
    pinned = new_buffer(f->stream, 8, NULL, LATHE_BUFFER_PINNED | LATHE_BUFFER_ZEROED);
    assert_memory_equal(lathe_buffer_host(pinned), (char[8]){0}, 8);
    let_go();
    assert_filled(f->stream, device, 6);
    lathe_buffer_release(pinned);
    lathe_buffer_release(device);
}

static void a_frozen_allocation_refuses_writes(void **state) {
    const fixture *f = *state;
    lathe_stream *stream = f->stream;
    lathe_buffer *buffer = new_buffer(stream, 64, NULL, 0), *view;
    lathe_buffer *other = new_buffer(stream, 64, NULL, 0);
    fill_with(stream, buffer, 1);
    assert_ok(lathe_buffer_view(buffer, 8, 8, &view));
    assert_ok(lathe_buffer_freeze(view));
    assert_ok(lathe_buffer_freeze(buffer));
    assert_true(lathe_buffer_is_frozen(buffer));
    assert_invalid(lathe_buffer_write(stream, buffer, 0, "x", 1), "frozen");
    assert_invalid(lathe_buffer_fill(stream, view, 0, 1, "x", 1), "frozen");
    assert_invalid(lathe_buffer_copy(stream, buffer, 0, other, 0, 1), "frozen");
    assert_ok(lathe_buffer_copy(stream, other, 0, buffer, 0, 64));
    assert_filled(stream, other, 1);

    assert_ok(lathe_buffer_thaw(buffer));
    assert_false(lathe_buffer_is_frozen(view));
    fill_with(stream, view, 2);
    assert_filled(stream, view, 2);

    assert_ok(lathe_buffer_freeze(other));
    void *memory = handle_of(other);
    lathe_buffer_release(other);
    other = new_buffer(stream, 64, NULL, 0);
    assert_ptr_equal(handle_of(other), memory);
    assert_false(lathe_buffer_is_frozen(other));
    lathe_buffer_release(other);
    lathe_buffer_release(view);
    lathe_buffer_release(buffer);
}

static void expect_freeze_to_wait(lathe_buffer *buffer) {
    let_go_soon();
    assert_ok(lathe_buffer_freeze(buffer));
    assert_true(hold_is_over());
    assert_ok(lathe_buffer_thaw(buffer));
    let_go();
}

static void freezing_waits_for_every_kind_of_write(void **state) {
    const fixture *f = *state;
    lathe_stream *stream = new_stream(f->device);
    lathe_buffer *buffer = new_buffer(stream, 64, NULL, 0);
    hold(stream);
    fill_with(stream, buffer, 1);
    expect_freeze_to_wait(buffer);

    lathe_graph *graph;
    lathe_executable *executable;
    assert_ok(lathe_graph_create(f->device, &graph));
    assert_ok(lathe_graph_add_fill(graph, NULL, buffer, 0, 64, "\2", 1, NULL));
    assert_ok(lathe_graph_instantiate(graph, &executable, NULL));
    hold(stream);
    assert_ok(lathe_executable_launch(executable, stream));
    expect_freeze_to_wait(buffer);
    assert_filled(f->stream, buffer, 2);

    /* Once the caller has the handle, anything may be enqueued there. */
    void *native;
    assert_ok(lathe_stream_native(stream, &native));
    hold(stream);
    expect_freeze_to_wait(buffer);

    lathe_executable_release(executable);
    lathe_graph_release(graph);
    lathe_buffer_release(buffer);
    lathe_stream_release(stream);
}

static lathe_executable *executable_of(lathe_graph *graph) {
    lathe_executable *executable;
    assert_ok(lathe_graph_instantiate(graph, &executable, NULL));
    lathe_graph_release(graph);
    return executable;
}

/* The write goes through another handle, so Lathe does not see it, as with another library's. */
static void freezing_behind_a_stream_orders_every_reader(void **state) {
    const fixture *f = *state;
    lathe_stream *writer = new_stream(f->device), *replayer = new_stream(f->device);
    lathe_buffer *owner = new_buffer(f->stream, 64, NULL, LATHE_BUFFER_ZEROED), *wrapped;
    lathe_buffer *copied = new_buffer(f->stream, 64, NULL, 0);
    lathe_buffer *replayed = new_buffer(f->stream, 64, NULL, 0);
    assert_ok(lathe_buffer_wrap(f->device, LATHE_WRAP_DESC(.handle = handle_of(owner), .size = 64),
                                &wrapped));
    lathe_graph *graph;
    assert_ok(lathe_graph_create(f->device, &graph));
    assert_ok(lathe_graph_add_copy(graph, NULL, replayed, 0, wrapped, 0, 64, NULL));
    lathe_executable *older = executable_of(graph);
    assert_ok(lathe_executable_launch(older, replayer));
    assert_ok(lathe_device_synchronize(f->device));

    hold(writer);
    fill_with(writer, owner, 7);
    assert_ok(lathe_buffer_freeze_async(writer, wrapped));
    assert_true(lathe_buffer_is_frozen(wrapped));
    assert_invalid(lathe_buffer_fill(writer, wrapped, 0, 1, "x", 1), "frozen");
    assert_ok(lathe_buffer_copy(f->stream, copied, 0, wrapped, 0, 64));
    assert_ok(lathe_executable_launch(older, replayer));
    assert_while_held(!hold_is_over());
    let_go();
    assert_filled(f->stream, copied, 7);
    assert_filled(replayer, replayed, 7);

    /* An executable that writes it, on a stream other than the one given. */
    assert_ok(lathe_buffer_thaw(wrapped));
    assert_ok(lathe_graph_create(f->device, &graph));
    assert_ok(lathe_graph_add_fill(graph, NULL, wrapped, 0, 64, "\2", 1, NULL));
    lathe_executable *filler = executable_of(graph);
    hold(replayer);
    assert_ok(lathe_executable_launch(filler, replayer));
    assert_ok(lathe_buffer_freeze_async(f->stream, wrapped));
    assert_ok(lathe_buffer_copy(f->stream, copied, 0, wrapped, 0, 64));
    let_go();
    assert_filled(f->stream, copied, 2);

    assert_ok(lathe_stream_begin_capture(writer));
    assert_invalid(lathe_buffer_freeze_async(writer, copied), "captur");
    assert_false(lathe_buffer_is_frozen(copied));
    assert_ok(lathe_stream_end_capture(writer, &graph));
    lathe_graph_release(graph);
    lathe_executable_release(filler);
    lathe_executable_release(older);
    lathe_buffer_release(wrapped);
    assert_ok(lathe_device_synchronize(f->device));
    lathe_buffer_release(replayed);
    lathe_buffer_release(copied);
    lathe_buffer_release(owner);
    lathe_stream_release(replayer);
    lathe_stream_release(writer);
}

static void the_largest_buffer_keeps_to_its_limits(void **state) {
    const fixture *f = *state;
    lathe_buffer *buffer;
    const lathe_buffer_desc *desc = LATHE_BUFFER_DESC(.size = 10000, .flags = LATHE_BUFFER_ZEROED);
    assert_ok(lathe_buffer_create_largest(f->stream, desc, 0, 0, &buffer));
    assert_int_equal(lathe_buffer_size(buffer), 10000);
    lathe_buffer_release(buffer);
    assert_ok(lathe_buffer_create_largest(f->stream, desc, 3000, 1 << 20, &buffer));
    assert_int_equal(lathe_buffer_size(buffer), 9000);
    assert_filled(f->stream, buffer, 0);
    lathe_buffer_release(buffer);
    assert_invalid(lathe_buffer_create_largest(f->stream, desc, 10001, 0, &buffer), "no multiple");
    assert_fails(lathe_buffer_create_largest(f->stream, desc, 1, f->info.memory_bytes, &buffer),
                 LATHE_ERROR_OUT_OF_MEMORY, "not even 1 bytes");
    assert_fails(lathe_buffer_create_largest(f->stream, desc, 1, SIZE_MAX, &buffer),
                 LATHE_ERROR_OUT_OF_MEMORY, "to spare");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(contents_are_set_at_creation),
        cmocka_unit_test(transfers_agree_with_a_model),
        cmocka_unit_test(bad_ranges_change_nothing),
        cmocka_unit_test(bad_options_are_refused),
        cmocka_unit_test(pinned_memory_belongs_to_the_host),
        cmocka_unit_test(a_frozen_allocation_refuses_writes),
        cmocka_unit_test(freezing_waits_for_every_kind_of_write),
        cmocka_unit_test(freezing_behind_a_stream_orders_every_reader),
        cmocka_unit_test(the_largest_buffer_keeps_to_its_limits),
    };
    return RUN_ON_EVERY_DEVICE(tests);
}
