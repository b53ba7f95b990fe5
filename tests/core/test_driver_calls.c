/* The core over the real backend, with a layer between them that counts calls, caps the memory and
 * plays a caller's capture. */
#include "backends/graph.h"
#include "base/util.h"
#include "core/stream/stream.h"
#include "helpers.h"

enum { MIB = 1 << 20, MAX_BLOCKS = 64 };

static const backend *real;
static backend layer;
static graph_backend layer_graphs;

static struct {
    lathe_device *device;
    lathe_stream *stream;
    size_t capacity, held;
    struct {
        void *handle;
        size_t size;
    } blocks[MAX_BLOCKS];
    size_t allocations, frees, touches; /* a touch is a record, a query or a wait */
    lathe_status submit_status;
    bool busy;        /* queries say so, and only a wait shows that work has ended */
    uint64_t capture; /* not 0 while "the caller" captures every exposed stream */
    struct {
        void (*finished)(void *);
        void *user;
    } watches[8];
    size_t watch_count;
} rig;

static lathe_status capped_allocate(backend_device *device, size_t size, void **handle) {
    rig.allocations++;
    if (size > rig.capacity - rig.held)
        return FAIL(LATHE_ERROR_OUT_OF_MEMORY, "the cap is reached");
    TRY(real->memory_allocate(device, size, handle));
    size_t slot = 0;
    while (rig.blocks[slot].handle)
        assert_true(++slot < MAX_BLOCKS);
    rig.blocks[slot].handle = *handle;
    rig.held += rig.blocks[slot].size = size;
    return LATHE_OK;
}

static void capped_free(backend_device *device, void *handle) {
    size_t slot = 0;
    while (rig.blocks[slot].handle != handle)
        assert_true(++slot < MAX_BLOCKS);
    rig.blocks[slot].handle = NULL;
    rig.held -= rig.blocks[slot].size;
    rig.frees++;
    real->memory_free(device, handle);
}

static lathe_status capped_free_memory(backend_device *device, uint64_t *bytes) {
    (void)device;
    *bytes = rig.capacity - rig.held;
    return LATHE_OK;
}

static lathe_status unknown_free_memory(backend_device *device, uint64_t *bytes) {
    (void)device;
    *bytes = 0;
    return LATHE_ERROR_UNSUPPORTED;
}

static lathe_status counted_record(backend_event *event, backend_stream *stream) {
    rig.touches += stream == rig.stream->handle;
    return real->event_record(event, stream);
}

static lathe_status counted_query(backend_stream *stream) {
    rig.touches += stream == rig.stream->handle;
    return rig.busy ? LATHE_ERROR_NOT_READY : real->stream_query(stream);
}

static lathe_status played_event_query(backend_event *event) {
    return rig.busy ? LATHE_ERROR_NOT_READY : real->event_query(event);
}

static lathe_status counted_synchronize(backend_stream *stream) {
    rig.touches += stream == rig.stream->handle;
    return real->stream_synchronize(stream);
}

static lathe_status failing_submit(backend_stream *stream, const op *work) {
    return rig.submit_status ? FAIL(rig.submit_status, "a kernel faulted")
                             : real->submit(stream, work);
}

static lathe_status played_is_capturing(backend_stream *stream, bool *capturing) {
    (void)stream;
    *capturing = rig.capture;
    return LATHE_OK;
}

static lathe_status played_capture_id(backend_stream *stream, uint64_t *id) {
    (void)stream;
    *id = rig.capture;
    return LATHE_OK;
}

static lathe_status played_watch(backend_stream *stream, void (*finished)(void *), void *user) {
    (void)stream;
    assert_true(rig.watch_count < COUNT_OF(rig.watches));
    rig.watches[rig.watch_count].finished = finished;
    rig.watches[rig.watch_count++].user = user;
    return LATHE_OK;
}

static void destroy_callers_graphs(void) {
    for (; rig.watch_count; rig.watch_count--)
        rig.watches[rig.watch_count - 1].finished(rig.watches[rig.watch_count - 1].user);
}

static int open_rig(void **state) {
    const fixture *f = *state;
    memset(&rig, 0, sizeof rig);
    rig.capacity = 40 * MIB;
    real = f->device->backend;
    layer = *real;
    layer.memory_allocate = capped_allocate;
    layer.memory_free = capped_free;
    layer.free_memory = capped_free_memory;
    layer.event_record = counted_record;
    layer.event_query = played_event_query;
    layer.stream_query = counted_query;
    layer.stream_synchronize = counted_synchronize;
    layer.submit = failing_submit;
    layer_graphs = *real->graphs;
    layer_graphs.is_capturing = played_is_capturing;
    layer_graphs.capture_id = played_capture_id;
    layer_graphs.watch_capture = played_watch;
    layer.graphs = &layer_graphs;
    assert_ok(device_open(&layer, f->device->entry, NULL, &rig.device));
    rig.stream = new_stream(rig.device);
    return 0;
}

/* Every test ends with all its memory back at the driver. */
static int close_rig(void **state) {
    (void)state;
    lathe_device_release(rig.device);
    lathe_stream_release(rig.stream);
    assert_int_equal(rig.held, 0);
    return 0;
}

static void a_warm_loop_only_enqueues(void **state) {
    (void)state;
    lathe_buffer_release(new_buffer(rig.stream, 1000, NULL, 0));
    for (int i = 0; i < 1000; i++) {
        lathe_buffer *buffer = new_buffer(rig.stream, 1000, NULL, LATHE_BUFFER_ZEROED);
        fill_with(rig.stream, buffer, 1);
        lathe_buffer_release(buffer);
    }
    assert_int_equal(rig.allocations, 1);
    assert_int_equal(rig.frees + rig.touches, 0);
}

static void out_of_memory_comes_after_a_trim_and_one_retry(void **state) {
    (void)state;
    lathe_pool *other = new_pool(rig.device, UINT64_MAX);
    lathe_buffer *busy = new_buffer(rig.stream, 30 * MIB, other, 0), *none;
    hold(rig.stream);
    fill_with(rig.stream, busy, 1);
    lathe_buffer_release(busy);
    let_go_soon();
    lathe_buffer *large = new_buffer(rig.stream, 20 * MIB, NULL, 0);
    assert_true(hold_is_over());
    let_go();
    assert_int_equal(stats_of(other).reserved_bytes, 0);

    rig.allocations = 0;
    assert_fails(lathe_buffer_create(rig.stream, LATHE_BUFFER_DESC(.size = 21 * MIB), &none),
                 LATHE_ERROR_OUT_OF_MEMORY, "cannot allocate 22020096 bytes");
    assert_contains(lathe_last_error(), "the cap is reached");
    assert_int_equal(rig.allocations, 2);
    lathe_buffer *small = new_buffer(rig.stream, 100, NULL, LATHE_BUFFER_ZEROED);
    assert_filled(rig.stream, small, 0);
    lathe_buffer_release(small);
    lathe_buffer_release(large);
    lathe_pool_release(other);
}

static size_t largest(size_t multiple, size_t headroom) {
    lathe_buffer *buffer;
    assert_ok(lathe_buffer_create_largest(rig.stream, LATHE_BUFFER_DESC(.size = SIZE_MAX), multiple,
                                          headroom, &buffer));
    const size_t size = lathe_buffer_size(buffer);
    assert_int_equal(size % multiple, 0);
    assert_true(rig.capacity - rig.held >= headroom);
    lathe_buffer_release(buffer);
    return size;
}

static void the_largest_buffer_takes_what_is_left(void **state) {
    (void)state;
    lathe_buffer *kept = new_buffer(rig.stream, 3 * MIB, NULL, 0);
    assert_int_equal(largest(1, 0), 37 * MIB);
    assert_int_equal(largest(5 * MIB, 4 * MIB), 30 * MIB);
    assert_in_range(largest(1001, 7 * MIB + 1), 27 * MIB, 30 * MIB);

    layer.free_memory = unknown_free_memory;
    assert_in_range(largest(4096, 0), 35 * MIB, 37 * MIB);
    assert_int_equal(largest(10 * MIB, 0), 30 * MIB);
    assert_ok(lathe_pool_trim(lathe_device_pool(rig.device), 0));
    rig.capacity = 3 * MIB + 5000;
    assert_in_range(largest(1, 0), 2000, 5000);
    lathe_buffer_release(kept);
}

static void a_lost_device_stays_lost_and_is_released(void **state) {
    (void)state;
    lathe_buffer *buffer = new_buffer(rig.stream, 64, NULL, LATHE_BUFFER_ZEROED), *none;
    lathe_event *event = new_event(rig.device, 0);
    assert_ok(real->stream_synchronize(rig.stream->handle));
    rig.submit_status = LATHE_ERROR_DEVICE_LOST;
    assert_fails(lathe_buffer_fill(rig.stream, buffer, 0, 1, "", 1), LATHE_ERROR_DEVICE_LOST,
                 "faulted");
    rig.submit_status = LATHE_OK;
    assert_fails(lathe_stream_synchronize(rig.stream), LATHE_ERROR_DEVICE_LOST, "a kernel faulted");
    assert_fails(lathe_event_query(event), LATHE_ERROR_DEVICE_LOST, "is lost");
    assert_fails(lathe_buffer_create(rig.stream, LATHE_BUFFER_DESC(.size = 1), &none),
                 LATHE_ERROR_DEVICE_LOST, "lathe_buffer_create");
    lathe_event_release(event);
    lathe_buffer_release(buffer);
}

static void set_flag(void *flag) {
    *(bool *)flag = true;
}

static void what_is_released_in_any_order_goes_as_the_stream_passes_it(void **state) {
    (void)state;
    enum { COUNT = 101, STRIDE = 37 };
    lathe_buffer *owner = new_buffer(rig.stream, 64, NULL, 0), *wrapped[COUNT];
    lathe_event *after[COUNT];
    bool gone[COUNT] = {0};
    rig.busy = true;
    for (size_t i = 0; i < COUNT; i++) {
        assert_ok(lathe_buffer_wrap(rig.device,
                                    LATHE_WRAP_DESC(.handle = handle_of(owner), .size = 64,
                                                    .release = set_flag, .user = &gone[i]),
                                    &wrapped[i]));
        fill_with(rig.stream, wrapped[i], 1);
        assert_ok(lathe_event_record(after[i] = new_event(rig.device, 0), rig.stream));
    }
    for (size_t i = 0; i < COUNT; i++)
        lathe_buffer_release(wrapped[i * STRIDE % COUNT]);
    for (size_t passed = 0; passed < COUNT; passed++) {
        assert_ok(lathe_event_synchronize(after[passed]));
        for (size_t i = 0; i < COUNT; i++)
            assert_int_equal(gone[i], i <= passed);
        lathe_event_release(after[passed]);
    }
    lathe_buffer_release(owner);
}

static void *last_scratch;

static lathe_status do_nothing(void *stream, const void *state) {
    (void)stream, (void)state;
    return LATHE_OK;
}

static lathe_status note_scratch(const encoder *self, op_memory scratch, encoding *out) {
    (void)self;
    last_scratch = scratch.handle;
    *encode_op(out) = (op){.kind = OP_NATIVE, .native.enqueue = do_nothing};
    return LATHE_OK;
}

static void *scratch_given(lathe_stream *stream, size_t size) {
    static const resource plan;
    const encoder work = {.encode = note_scratch, .scratch_size = size};
    assert_ok(stream_submit(stream, &(command){.encoder = work, .name = "a plan", .owner = &plan}));
    assert_non_null(last_scratch);
    return last_scratch;
}

static void each_stream_keeps_its_own_scratch(void **state) {
    (void)state;
    lathe_stream *other = new_stream(rig.device);
    void *first = scratch_given(rig.stream, MIB);
    assert_ptr_equal(scratch_given(rig.stream, 100), first);
    assert_ptr_not_equal(scratch_given(other, MIB), first);
    assert_int_equal(rig.allocations, 2);
    scratch_given(rig.stream, 4 * MIB);
    lathe_stream_release(other);
    assert_ok(lathe_device_synchronize(rig.device));
    assert_int_equal(rig.held, 4 * MIB);
}

static void a_callers_capture_is_left_undisturbed(void **state) {
    (void)state;
    lathe_pool *pool = new_pool(rig.device, 0);
    lathe_buffer *buffer = new_buffer(rig.stream, 64, pool, LATHE_BUFFER_ZEROED);
    void *native, *eager = scratch_given(rig.stream, MIB);
    assert_ok(lathe_stream_native(rig.stream, &native));
    assert_ok(device_reserve_scratch(rig.device, MIB));
    lathe_buffer_release(new_buffer(rig.stream, 5000, pool, LATHE_BUFFER_ZEROED));

    rig.capture = 1;
    rig.allocations = rig.frees = rig.touches = 0;
    void *captured = scratch_given(rig.stream, 100);
    assert_ptr_not_equal(captured, eager);
    assert_ptr_equal(scratch_given(rig.stream, MIB), captured);
    fill_with(rig.stream, buffer, 1);
    assert_int_equal(rig.allocations, 0);
    assert_fails(lathe_stream_synchronize(rig.stream), LATHE_ERROR_INVALID, "caller's own capture");
    assert_fails(lathe_device_synchronize(rig.device), LATHE_ERROR_INVALID, "caller's own capture");
    assert_fails(lathe_buffer_write(rig.stream, buffer, 0, "", 1), LATHE_ERROR_INVALID,
                 "cannot be captured");
    lathe_buffer_release(buffer);
    lathe_buffer_release(new_buffer(rig.stream, 5000, pool, LATHE_BUFFER_ZEROED));
    rig.capture = 2;
    assert_ptr_not_equal(scratch_given(rig.stream, MIB), captured);
    assert_int_equal(rig.frees + rig.touches, 0);

    rig.capture = 0;
    assert_ok(lathe_stream_synchronize(rig.stream));
    assert_int_equal(stats_of(pool).used_bytes, 64);
    destroy_callers_graphs();
    assert_ok(lathe_stream_synchronize(rig.stream));
    assert_int_equal(stats_of(pool).reserved_bytes, 0);
    lathe_pool_release(pool);
}

#define RIGGED(test) cmocka_unit_test_setup_teardown(test, open_rig, close_rig)

int main(void) {
    const struct CMUnitTest tests[] = {
        RIGGED(a_warm_loop_only_enqueues),
        RIGGED(out_of_memory_comes_after_a_trim_and_one_retry),
        RIGGED(the_largest_buffer_takes_what_is_left),
        RIGGED(a_lost_device_stays_lost_and_is_released),
        RIGGED(what_is_released_in_any_order_goes_as_the_stream_passes_it),
        RIGGED(each_stream_keeps_its_own_scratch),
        RIGGED(a_callers_capture_is_left_undisturbed),
    };
    return RUN_ON_EVERY_DEVICE(tests);
}
