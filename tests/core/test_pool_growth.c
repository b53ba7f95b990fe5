/* How much a pool reserves, and how often it asks the driver. A layer over the real backend can
 * keep the device "busy": work is then seen to end only when it is waited for. */
#include "base/util.h"
#include "core/device/device.h"
#include "core/memory/pool_state.h"
#include "helpers.h"

#include <math.h>

enum { STREAMS = 4, SLOTS = 64, STEPS = 200, SEEDS = 12 };

static const backend *real;
static backend layer;
static struct {
    lathe_device *device;
    lathe_stream *streams[STREAMS];
    lathe_pool *pool;
    lathe_buffer *slots[SLOTS];
    bool busy;
} rig;

static lathe_status query_stream(backend_stream *stream) {
    return rig.busy ? LATHE_ERROR_NOT_READY : real->stream_synchronize(stream);
}

static lathe_status query_event(backend_event *event) {
    return rig.busy ? LATHE_ERROR_NOT_READY : real->event_synchronize(event);
}

static int open_rig(void **state) {
    const fixture *f = *state;
    real = f->device->backend;
    layer = *real;
    layer.stream_query = query_stream;
    layer.event_query = query_event;
    memset(&rig, 0, sizeof rig);
    assert_ok(device_open(&layer, f->device->entry, NULL, &rig.device));
    for (size_t i = 0; i < STREAMS; i++)
        rig.streams[i] = new_stream(rig.device);
    return 0;
}

static void end_round(void) {
    for (size_t i = 0; i < SLOTS; i++) {
        lathe_buffer_release(rig.slots[i]);
        rig.slots[i] = NULL;
    }
    assert_ok(lathe_device_synchronize(rig.device));
}

static int close_rig(void **state) {
    (void)state;
    end_round();
    lathe_pool_release(rig.pool);
    for (size_t i = 0; i < STREAMS; i++)
        lathe_stream_release(rig.streams[i]);
    lathe_device_release(rig.device);
    return 0;
}

static void start_over(uint64_t release_threshold, bool busy) {
    end_round();
    lathe_pool_release(rig.pool);
    rig.pool = new_pool(rig.device, release_threshold);
    rig.busy = busy;
}

/* Puts a new buffer, whose last byte is written, in the place of the slot's. */
static void replace(size_t slot, size_t size, size_t stream) {
    lathe_buffer_release(rig.slots[slot]);
    rig.slots[slot] = new_buffer(rig.streams[stream], size, rig.pool, 0);
    assert_ok(lathe_buffer_fill(rig.streams[stream], rig.slots[slot], size - 1, 1, "", 1));
}

static uint64_t growths(void) {
    return stats_of(rig.pool).driver_allocations;
}

static void expect_within(double factor, size_t slack) {
    const lathe_pool_stats stats = stats_of(rig.pool);
    assert_in_range(stats.peak_reserved_bytes, stats.peak_used_bytes,
                    (uint64_t)(factor * (double)stats.peak_used_bytes) + slack);
}

static void the_same_buffers_come_from_the_driver_once(void **state) {
    (void)state;
    for (int variant = 0; variant < 4; variant++) {
        start_over(variant & 1 ? UINT64_MAX : 256 * MIB, variant & 2);
        for (int round = 0; round < 10; round++) {
            for (size_t i = 0; i < SLOTS; i++)
                replace(i, MIB + 4096 + i * 37 % SLOTS * 1024, 0);
            end_round();
        }
        assert_int_equal(growths(), SLOTS);
        expect_within(1, 0);
    }
}

/* From 1 MiB to 48 in 1,000 steps, as a cache grows with its sequence. */
static void sizes_that_creep_up_reuse_memory(void **state) {
    (void)state;
    for (int variant = 0; variant < 8; variant++) {
        const size_t live = variant & 1 ? 3 : 1, streams = variant & 2 ? STREAMS : 1;
        const bool busy = variant & 4;
        start_over(UINT64_MAX, busy);
        for (size_t step = 0; step < 1000; step++)
            replace(step % live, MIB + step * 48 * 1024, step % streams);
        assert_in_range(growths(), 1, 40 * live);
        expect_within(busy ? 4 : 2, busy ? 32 * MIB : MIB);
    }
}

/* No block of one phase can serve another. */
static void run_phase(size_t count) {
    for (size_t i = 0; i < count; i++)
        replace(i, 64 * MIB / count, 0);
    end_round();
}

static void phases_make_way_for_each_other_unless_they_repeat(void **state) {
    (void)state;
    start_over(UINT64_MAX, false);
    uint64_t settled = 0;
    for (int round = 0; round < 6; round++) {
        for (size_t count = 64; count; count /= 8)
            run_phase(count);
        if (round == 0)
            expect_within(2, MIB);
        if (round == 2)
            settled = growths();
    }
    assert_int_equal(growths(), settled);
    expect_within(3, 0);
}

/* Sizes are spread evenly over the powers of two in a range that the seed picks. */
static void run_random_round(uint64_t seed, size_t streams) {
    const size_t slots = 1 + random_below(&seed, SLOTS >> random_below(&seed, 6));
    const double top = 26 - log2((double)slots), span = 0.1 + (double)random_below(&seed, 16);
    for (int step = 0; step < STEPS; step++) {
        const double power = top - span * fabs((double)random_signed_unit(&seed));
        const size_t slot = random_below(&seed, slots);
        replace(slot, (size_t)exp2(power), random_below(&seed, streams));
    }
    end_round();
}

static void random_workloads_settle_within_the_limit(void **state) {
    (void)state;
    enum { FIRST_ROUNDS = 6, ROUNDS = 9 };
    for (uint64_t trial = 0; trial < 4 * SEEDS; trial++) {
        const size_t streams = trial & 1 ? STREAMS : 1;
        const bool busy = trial & 2;
        start_over(UINT64_MAX, busy);
        uint64_t settled = 0;
        for (int round = 1; round <= ROUNDS; round++) {
            run_random_round(trial / 4, streams);
            if (round == FIRST_ROUNDS)
                settled = growths();
        }
        assert_int_equal(growths(), settled);
        expect_within(4, 32 * MIB);
    }
}

static void use_the_devices_pool(void) {
    rig.pool = lathe_pool_retain(lathe_device_pool(rig.device));
}

static void run_large_round(size_t count) {
    for (size_t i = 0; i < count; i++)
        replace(i, 512 * MIB / count, 0);
    end_round();
}

static void the_devices_pool_keeps_what_every_round_uses(void **state) {
    (void)state;
    use_the_devices_pool();
    for (size_t count = 1; count <= SLOTS; count *= 8) {
        run_large_round(count);
        assert_in_range(stats_of(rig.pool).reserved_bytes, 0, 256 * MIB);
        run_large_round(count);
        const uint64_t settled = growths();
        for (int round = 0; round < 3; round++)
            run_large_round(count);
        assert_int_equal(growths(), settled);
        assert_in_range(stats_of(rig.pool).reserved_bytes, 512 * MIB,
                        stats_of(rig.pool).release_threshold);
        assert_ok(lathe_pool_trim(rig.pool, 0));
        assert_int_equal(stats_of(rig.pool).release_threshold, 256 * MIB);
    }
}

static void a_threshold_rises_only_for_the_same_sizes_and_never_once_set(void **state) {
    (void)state;
    use_the_devices_pool();
    run_large_round(1);
    run_large_round(8);
    assert_int_equal(stats_of(rig.pool).release_threshold, 256 * MIB);
    assert_ok(lathe_pool_set_release_threshold(rig.pool, 256 * MIB));
    for (int round = 0; round < 3; round++)
        run_large_round(8);
    assert_int_equal(stats_of(rig.pool).reserved_bytes, 256 * MIB);
}

static void pinned_memory_that_every_round_uses_is_kept_until_a_trim(void **state) {
    (void)state;
    lathe_pool *pinned = rig.device->pinned_pool;
    for (int round = 0; round < 5; round++) {
        rig.slots[0] = new_buffer(rig.streams[0], 80 * MIB, NULL, LATHE_BUFFER_PINNED);
        end_round();
    }
    assert_int_equal(stats_of(pinned).driver_allocations, 2);
    assert_ok(lathe_pool_trim(lathe_device_pool(rig.device), 0));
    assert_int_equal(stats_of(pinned).reserved_bytes, 0);
}

/* The same rounds as above, over a rising threshold that starts far too low for them. */
static void random_workloads_settle_under_a_rising_threshold(void **state) {
    (void)state;
    enum { FIRST_ROUNDS = 8, ROUNDS = 11 };
    for (uint64_t trial = 0; trial < 4 * SEEDS; trial++) {
        start_over(MIB, trial & 2);
        rig.pool->first_threshold = MIB;
        uint64_t settled = 0;
        for (int round = 1; round <= ROUNDS; round++) {
            run_random_round(trial / 4, trial & 1 ? STREAMS : 1);
            if (round == FIRST_ROUNDS)
                settled = growths();
        }
        assert_int_equal(growths(), settled);
        expect_within(4, 32 * MIB);
    }
}

#define RIGGED(test) cmocka_unit_test_setup_teardown(test, open_rig, close_rig)

int main(void) {
    const struct CMUnitTest tests[] = {
        RIGGED(the_same_buffers_come_from_the_driver_once),
        RIGGED(sizes_that_creep_up_reuse_memory),
        RIGGED(phases_make_way_for_each_other_unless_they_repeat),
        RIGGED(random_workloads_settle_within_the_limit),
        RIGGED(the_devices_pool_keeps_what_every_round_uses),
        RIGGED(a_threshold_rises_only_for_the_same_sizes_and_never_once_set),
        RIGGED(pinned_memory_that_every_round_uses_is_kept_until_a_trim),
        RIGGED(random_workloads_settle_under_a_rising_threshold),
    };
    return RUN_ON_EVERY_DEVICE(tests);
}
