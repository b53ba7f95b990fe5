#include "helpers.h"

#include "backends/opencl/driver.h"
#include "base/system/clock.h"

#include <dlfcn.h>
#include <pthread.h>

lathe_stream *new_stream(lathe_device *device) {
    lathe_stream *stream;
    assert_ok(lathe_stream_create(device, NULL, &stream));
    return stream;
}

lathe_event *new_event(lathe_device *device, uint64_t flags) {
    lathe_event *event;
    assert_ok(lathe_event_create(device, LATHE_EVENT_DESC(.flags = flags), &event));
    return event;
}

lathe_pool *new_pool(lathe_device *device, uint64_t release_threshold) {
    lathe_pool *pool;
    assert_ok(lathe_pool_create(device, release_threshold, &pool));
    return pool;
}

lathe_buffer *new_buffer(lathe_stream *stream, size_t size, lathe_pool *pool, uint64_t flags) {
    lathe_buffer *buffer;
    assert_ok(lathe_buffer_create(
        stream, LATHE_BUFFER_DESC(.size = size, .pool = pool, .flags = flags), &buffer));
    return buffer;
}

lathe_pool_stats stats_of(lathe_pool *pool) {
    lathe_pool_stats stats = {.struct_size = sizeof stats};
    assert_ok(lathe_pool_get_stats(pool, &stats));
    return stats;
}

void *handle_of(lathe_buffer *buffer) {
    void *handle;
    assert_ok(lathe_buffer_native(buffer, &handle, NULL));
    return handle;
}

void fill_with(lathe_stream *stream, lathe_buffer *buffer, uint8_t byte) {
    assert_ok(lathe_buffer_fill(stream, buffer, 0, lathe_buffer_size(buffer), &byte, 1));
}

void expect_filled(lathe_stream *stream, lathe_buffer *buffer, uint8_t byte, const char *file,
                   int line) {
    const size_t size = lathe_buffer_size(buffer);
    uint8_t *bytes = calloc(size, 1);
    if (!bytes)
        abort();
    expect_status(lathe_buffer_read(stream, buffer, 0, bytes, size), LATHE_OK, "", file, line);
    size_t at = 0;
    while (at < size && bytes[at] == byte)
        at++;
    if (at < size)
        print_error("byte %zu of %zu is %#x, not %#x\n", at, size, bytes[at], byte);
    free(bytes);
    if (at < size)
        _fail(file, line);
}

static const double PATIENCE_SECONDS = 3, OVERTAKING_SECONDS = 0.02, TICK_SECONDS = 0.001;

static struct {
    pthread_t keeper;
    bool active;
    atomic_bool asked, over, gave_way;
    cl_event event; /* on OpenCL; CUDA is held by a host function */
} held;

static void *keep_hold(void *unused) {
    const double deadline = clock_seconds() + PATIENCE_SECONDS;
    while (!held.asked && clock_seconds() < deadline)
        clock_sleep(TICK_SECONDS);
    held.gave_way = !held.asked;
    clock_sleep(OVERTAKING_SECONDS);
    held.over = true;
    if (held.event) {
        opencl.clSetUserEventStatus(held.event, CL_COMPLETE);
        opencl.clReleaseEvent(held.event);
    }
    return unused;
}

/* Numbered, so that a host function that starts late does not wait for the next hold. */
static atomic_uintptr_t hold_number;

static void wait_until_over(void *number) {
    while (hold_number == (uintptr_t)number && !held.over)
        clock_sleep(TICK_SECONDS);
}

static lathe_status enqueue_hold(void *stream, const void *state) {
    (void)state;
    if (held.event)
        return OPENCL_CALL(clEnqueueBarrierWithWaitList, stream, 1, &held.event, NULL);
    int (*launch_host_function)(void *, void (*)(void *), void *);
    *(void **)&launch_host_function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuLaunchHostFunc");
    return launch_host_function(stream, wait_until_over, (void *)hold_number) ? LATHE_ERROR_DRIVER
                                                                              : LATHE_OK;
}

void hold(lathe_stream *stream) {
    let_go();
    hold_number++;
    held.asked = held.over = held.gave_way = false;
    held.event = NULL;
    lathe_device_info info = {.struct_size = sizeof info};
    assert_ok(lathe_device_get_info(lathe_stream_device(stream), &info));
    if (info.backend == LATHE_BACKEND_OPENCL) {
        void *context;
        assert_ok(lathe_device_native(lathe_stream_device(stream), &context, NULL));
        held.event = opencl.clCreateUserEvent(context, NULL);
        assert_non_null(held.event);
    }
    assert_int_equal(pthread_create(&held.keeper, NULL, keep_hold, NULL), 0);
    held.active = true;
    assert_ok(lathe_stream_enqueue_native(
        stream, LATHE_NATIVE_DESC(.name = "hold", .enqueue = enqueue_hold)));
}

bool hold_gave_way(void) {
    return held.gave_way;
}

bool hold_is_over(void) {
    return held.over;
}

void let_go_soon(void) {
    held.asked = true;
}

void let_go(void) {
    if (!held.active)
        return;
    let_go_soon();
    pthread_join(held.keeper, NULL);
    held.active = false;
    if (held.gave_way)
        print_message("a call blocked on the held stream, so the hold gave way\n");
}
