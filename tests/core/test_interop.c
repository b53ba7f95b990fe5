#include "base/system/clock.h"
#include "helpers.h"

static void count_release(void *count) {
    ++*(int *)count;
}

#define COUNTED(native, count, bytes)                                                              \
    LATHE_WRAP_DESC(.handle = (native), .size = (bytes), .release = count_release, .user = (count))

static void a_wrapped_buffer_is_given_back_after_its_last_use(void **state) {
    const fixture *f = *state;
    lathe_buffer *owner = new_buffer(f->stream, 256, NULL, 0), *wrapped, *view;
    int releases = 0;
    assert_ok(lathe_buffer_wrap(f->device, COUNTED(handle_of(owner), &releases, 256), &wrapped));
    assert_ptr_equal(handle_of(wrapped), handle_of(owner));
    assert_fails(lathe_buffer_copy(f->stream, wrapped, 8, owner, 0, 16), LATHE_ERROR_INVALID,
                 "overlap");
    assert_ok(lathe_buffer_view(wrapped, 0, 256, &view));
    lathe_buffer_release(wrapped);
    hold(f->stream);
    fill_with(f->stream, view, 3);
    lathe_buffer_release(view);
    assert_false(hold_gave_way());
    assert_int_equal(releases, 0);
    let_go();
    assert_ok(lathe_stream_synchronize(f->stream));
    assert_int_equal(releases, 1);
    assert_filled(f->stream, owner, 3);
    lathe_buffer_release(owner);
}

static void releases_alone_give_memory_back(void **state) {
    const fixture *f = *state;
    lathe_buffer *owner = new_buffer(f->stream, 256, NULL, 0), *wrapped;
    int releases = 0, wraps = 0;
    for (; releases < 50 && wraps < 10000; wraps++) {
        assert_ok(
            lathe_buffer_wrap(f->device, COUNTED(handle_of(owner), &releases, 256), &wrapped));
        fill_with(f->stream, wrapped, 1);
        lathe_buffer_release(wrapped);
        clock_sleep(0.001);
    }
    assert_true(releases >= 50);
    assert_ok(lathe_stream_synchronize(f->stream));
    assert_int_equal(releases, wraps);
    lathe_buffer_release(owner);
}

static void a_failed_wrap_calls_nothing(void **state) {
    const fixture *f = *state;
    lathe_buffer *owner = new_buffer(f->stream, 256, NULL, 0), *wrapped;
    int releases = 0;
    assert_fails(lathe_buffer_wrap(f->device, COUNTED(NULL, &releases, 8), &wrapped),
                 LATHE_ERROR_INVALID, "handle is NULL");
    assert_fails(lathe_buffer_wrap(f->device, COUNTED(handle_of(owner), &releases, 0), &wrapped),
                 LATHE_ERROR_INVALID, "size is 0");
    assert_fails(
        lathe_buffer_wrap(f->device, COUNTED(handle_of(owner), &releases, SIZE_MAX), &wrapped),
        LATHE_ERROR_INVALID, "cannot wrap");
    assert_int_equal(releases, 0);
    lathe_buffer_release(owner);
}

static void a_wrapped_stream_shares_the_order_of_its_owner(void **state) {
    const fixture *f = *state;
    lathe_stream *owner = new_stream(f->device), *wrapped;
    lathe_buffer *buffer = new_buffer(owner, 64, NULL, 0);
    void *native, *again;
    int releases = 0;
    assert_ok(lathe_stream_native(owner, &native));
    assert_ok(lathe_stream_wrap(f->device, COUNTED(native, &releases, 0), &wrapped));
    assert_ok(lathe_stream_native(wrapped, &again));
    assert_ptr_equal(again, native);
    assert_ok(lathe_stream_synchronize(wrapped));

    hold(owner);
    fill_with(owner, buffer, 1);
    fill_with(wrapped, buffer, 2);
    assert_while_held(lathe_stream_query(wrapped) == LATHE_ERROR_NOT_READY);
    lathe_stream_release(wrapped);
    assert_while_held(releases == 0);
    let_go();
    assert_ok(lathe_device_synchronize(f->device));
    assert_int_equal(releases, 1);
    assert_filled(owner, buffer, 2);
    lathe_buffer_release(buffer);
    lathe_stream_release(owner);
}

static void stream_zero_wraps_on_cuda_only(void **state) {
    const fixture *f = *state;
    lathe_stream *stream;
    const lathe_status status = lathe_stream_wrap(f->device, LATHE_WRAP_DESC(), &stream);
    if (f->info.backend != LATHE_BACKEND_CUDA) {
        assert_fails(status, LATHE_ERROR_INVALID, "NULL");
        return;
    }
    assert_ok(status);
    lathe_buffer *buffer = new_buffer(stream, 64, NULL, 0);
    fill_with(stream, buffer, 8);
    assert_filled(stream, buffer, 8);
    lathe_stream_release(stream);
    lathe_buffer_release(buffer);
}

static void handles_of_views_and_events(void **state) {
    const fixture *f = *state;
    lathe_buffer *buffer = new_buffer(f->stream, 256, NULL, 0), *view;
    assert_ok(lathe_buffer_view(buffer, 33, 8, &view));
    void *handle;
    size_t offset;
    assert_ok(lathe_buffer_native(view, &handle, &offset));
    assert_int_equal((uintptr_t)handle + offset, (uintptr_t)handle_of(buffer) + 33);
    assert_int_equal(offset, f->info.backend == LATHE_BACKEND_CUDA ? 0 : 33);
    if (offset)
        assert_fails(lathe_buffer_native(view, &handle, NULL), LATHE_ERROR_INVALID,
                     "33 bytes into");

    lathe_event *event = new_event(f->device, 0);
    assert_ok(lathe_event_record(event, f->stream));
    assert_ok(lathe_event_native(event, &handle));
    assert_non_null(handle);
    lathe_event_release(event);
    lathe_buffer_release(view);
    lathe_buffer_release(buffer);
}

/* The context's callback shows when the device really closes: after its last object, in any order
 * of release, with an executable still in flight. */
static void a_wrapped_context_outlives_all_that_uses_it(void **state) {
    const fixture *f = *state;
    if (f->info.backend != LATHE_BACKEND_OPENCL)
        skip_because("only OpenCL contexts are wrapped");
    void *context, *id;
    assert_ok(lathe_device_native(f->device, &context, &id));
    lathe_buffer *owner = new_buffer(f->stream, 64, NULL, 0);
    uint64_t seed = 9;
    for (uint8_t round = 0; round < 30; round++) {
        lathe_device *device;
        lathe_buffer *buffer;
        lathe_graph *graph;
        lathe_executable *executable;
        int closes = 0;
        assert_ok(
            lathe_device_wrap_opencl(COUNTED(context, &closes, 0), round % 2 ? id : NULL, &device));
        lathe_stream *stream = new_stream(device);
        lathe_pool *pool = new_pool(device, 0);
        assert_ok(lathe_buffer_wrap(device, LATHE_WRAP_DESC(.handle = handle_of(owner), .size = 64),
                                    &buffer));
        assert_ok(lathe_graph_create(device, &graph));
        assert_ok(lathe_graph_add_fill(graph, NULL, buffer, 0, 64, &round, 1, NULL));
        assert_ok(lathe_graph_instantiate(graph, &executable, NULL));
        hold(stream);
        assert_ok(lathe_executable_launch(executable, stream));
        let_go_soon();

        for (unsigned left = 63; left;) {
            const unsigned next = left & 1U << random_below(&seed, 6);
            assert_int_equal(closes, 0);
            lathe_device_release(next == 1 ? device : NULL);
            lathe_stream_release(next == 2 ? stream : NULL);
            lathe_pool_release(next == 4 ? pool : NULL);
            lathe_buffer_release(next == 8 ? buffer : NULL);
            lathe_graph_release(next == 16 ? graph : NULL);
            lathe_executable_release(next == 32 ? executable : NULL);
            left -= next;
        }
        assert_int_equal(closes, 1);
        assert_filled(f->stream, owner, round);
        let_go();
    }
    lathe_buffer_release(owner);
}

static lathe_status return_state(void *stream, const void *state) {
    return stream ? *(const lathe_status *)state : LATHE_ERROR_DRIVER;
}

static void a_native_command_keeps_its_buffers_and_reports_failure(void **state) {
    const fixture *f = *state;
    lathe_buffer *owner = new_buffer(f->stream, 64, NULL, 0), *wrapped;
    int releases = 0;
    assert_ok(lathe_buffer_wrap(f->device, COUNTED(handle_of(owner), &releases, 64), &wrapped));
    lathe_status answer = LATHE_ERROR_IO;
    lathe_native_desc native =
        *LATHE_NATIVE_DESC(.name = "theirs", .enqueue = return_state, .state = &answer,
                           .state_size = sizeof answer, .uses = &wrapped, .use_count = 1);
    assert_fails(lathe_stream_enqueue_native(f->stream, &native), LATHE_ERROR_IO, "theirs");
    assert_ok(lathe_stream_synchronize(f->stream));
    answer = LATHE_OK;
    hold(f->stream);
    assert_ok(lathe_stream_enqueue_native(f->stream, &native));
    lathe_buffer_release(wrapped);
    assert_while_held(releases == 0);
    let_go();
    assert_ok(lathe_stream_synchronize(f->stream));
    assert_int_equal(releases, 1);

    native.state_size = 4097;
    assert_fails(lathe_stream_enqueue_native(f->stream, &native), LATHE_ERROR_INVALID, "4096");
    assert_fails(lathe_stream_enqueue_native(f->stream, NULL), LATHE_ERROR_INVALID,
                 "enqueue is NULL");
    lathe_buffer_release(owner);
}

static void a_captured_native_command_keeps_a_copy_of_its_name(void **state) {
    const fixture *f = *state;
    char name[] = "all-reduce", dot[1024];
    const lathe_status answer = LATHE_OK;
    lathe_graph *graph;
    assert_ok(lathe_stream_begin_capture(f->stream));
    assert_ok(lathe_stream_enqueue_native(
        f->stream, LATHE_NATIVE_DESC(.name = name, .enqueue = return_state, .state = &answer,
                                     .state_size = sizeof answer)));
    name[0] = '-';
    assert_ok(lathe_stream_end_capture(f->stream, &graph));
    size_t length;
    assert_ok(lathe_graph_to_dot(graph, dot, sizeof dot, &length));
    assert_contains(dot, "all-reduce");
    lathe_graph_release(graph);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_wrapped_buffer_is_given_back_after_its_last_use),
        cmocka_unit_test(releases_alone_give_memory_back),
        cmocka_unit_test(a_failed_wrap_calls_nothing),
        cmocka_unit_test(a_wrapped_stream_shares_the_order_of_its_owner),
        cmocka_unit_test(stream_zero_wraps_on_cuda_only),
        cmocka_unit_test(handles_of_views_and_events),
        cmocka_unit_test(a_wrapped_context_outlives_all_that_uses_it),
        cmocka_unit_test(a_native_command_keeps_its_buffers_and_reports_failure),
        cmocka_unit_test(a_captured_native_command_keeps_a_copy_of_its_name),
    };
    return RUN_ON_EVERY_DEVICE(tests);
}
