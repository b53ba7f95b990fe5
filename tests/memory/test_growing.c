/* Buffers that grow in place. */
#include "common.h"

static const size_t MIB = 1 << 20;

static void it_keeps_its_address_its_contents_and_its_graphs(void **state) {
    const fixture *f = *state;
    NEED_FEATURE(f, LATHE_FEATURE_GROWING_BUFFERS);
    lathe_buffer *cache, *head, *tail;
    /* Far more than the device has, so it cannot be backed at once. */
    assert_ok(lathe_buffer_create(f->stream,
                                  LATHE_BUFFER_DESC(.size = 100, .flags = LATHE_BUFFER_ZEROED,
                                                    .max_size = 4 * f->info.memory_bytes),
                                  &cache));
    assert_filled(f->stream, cache, 0);
    const void *address = handle_of(cache);
    assert_ok(lathe_buffer_view(cache, 0, 100, &head));
    assert_ok(lathe_stream_begin_capture(f->stream));
    fill_with(f->stream, head, 7);
    lathe_executable *executable = end_capture(f);
    assert_invalid(lathe_buffer_fill(f->stream, cache, 100, 1, "x", 1), "do not fit");

    const size_t sizes[] = {101, 2 * MIB, 2 * MIB + 1, 9 * MIB + 3};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        const size_t before = lathe_buffer_size(cache);
        hold(f->stream);
        assert_ok(lathe_executable_launch(executable, f->stream));
        assert_ok(lathe_buffer_grow(cache, sizes[i]));
        assert_false(hold_gave_way());
        let_go();
        assert_int_equal(lathe_buffer_size(cache), sizes[i]);
        assert_ptr_equal(handle_of(cache), address);
        assert_ok(lathe_buffer_view(cache, before, sizes[i] - before, &tail));
        assert_filled(f->stream, tail, 0);
        fill_with(f->stream, tail, 7);
        assert_filled(f->stream, cache, 7);
        lathe_buffer_release(tail);
    }
    assert_ok(lathe_buffer_grow(cache, 1));
    assert_fails(lathe_buffer_grow(cache, 2 * f->info.memory_bytes), LATHE_ERROR_OUT_OF_MEMORY,
                 "cannot grow");
    assert_int_equal(lathe_buffer_size(cache), 9 * MIB + 3);
    assert_filled(f->stream, cache, 7);
    lathe_buffer_release(cache);
    replay(f, executable);
    assert_filled(f->stream, head, 7);
    lathe_buffer_release(head);
}

static void its_addresses_and_memory_are_given_back(void **state) {
    const fixture *f = *state;
    NEED_FEATURE(f, LATHE_FEATURE_GROWING_BUFFERS);
    lathe_buffer *cache;
    assert_ok(lathe_buffer_create(
        f->stream, LATHE_BUFFER_DESC(.size = 4, .data = "abcd", .max_size = 5 * MIB), &cache));
    assert_ok(lathe_buffer_grow(cache, 5 * MIB));
    expect_contents(f, cache, "abcd", 4, "the data");
    char *start = handle_of(cache);
    lathe_buffer_release(cache);
    assert_ok(lathe_device_synchronize(f->device));
    assert_invalid(
        lathe_buffer_wrap(f->device, LATHE_WRAP_DESC(.handle = start + 4 * MIB, .size = 1), &cache),
        "not an address");
}

static void bad_requests_are_refused(void **state) {
    const fixture *f = *state;
    lathe_buffer *buffer, *view;
#define CREATE(...) lathe_buffer_create(f->stream, LATHE_BUFFER_DESC(__VA_ARGS__), &buffer)
    assert_invalid(CREATE(.size = 9, .max_size = 8), "max_size is 8");
    assert_invalid(CREATE(.size = 9, .max_size = SIZE_MAX), "2^47");
    assert_invalid(CREATE(.size = 1, .flags = LATHE_BUFFER_PINNED, .max_size = 8), "not pinned");
    assert_invalid(lathe_buffer_create_largest(
                       f->stream, LATHE_BUFFER_DESC(.size = 1, .max_size = 8), 0, 0, &buffer),
                   "no max_size");
    assert_ok(CREATE(.size = 1));
    assert_invalid(lathe_buffer_grow(buffer, 2), "made with a max_size");
    lathe_buffer_release(buffer);
    if (!(f->info.features & LATHE_FEATURE_GROWING_BUFFERS)) {
        assert_fails(CREATE(.size = 1, .max_size = 8), LATHE_ERROR_UNSUPPORTED,
                     "no buffers that grow");
        return;
    }
    assert_ok(CREATE(.size = 1, .max_size = 8));
    assert_ok(lathe_buffer_view(buffer, 0, 1, &view));
    assert_invalid(lathe_buffer_grow(view, 2), "no view");
    assert_invalid(lathe_buffer_grow(buffer, 9), "max_size of 8");
    assert_ok(lathe_buffer_freeze(buffer));
    assert_invalid(lathe_buffer_grow(buffer, 2), "frozen");
    lathe_buffer_release(view);
    lathe_buffer_release(buffer);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_keeps_its_address_its_contents_and_its_graphs),
        cmocka_unit_test(its_addresses_and_memory_are_given_back),
        cmocka_unit_test(bad_requests_are_refused),
    };
    return RUN_ON_EVERY_DEVICE(tests);
}
