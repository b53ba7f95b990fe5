#include "plan/tuning/testbed.h"

#include "base/util.h"

#include <lathe/stream.h>

#include <stdlib.h>

enum { CACHES_TO_ROTATE = 4, MAX_COPIES = 1024 };

static lathe_status make(testbed *bed, lathe_device *device) {
    TRY(lathe_stream_create(device, NULL, &bed->stream));
    TRY(lathe_pool_create(device, 0, &bed->pool));
    return bed->task.spec->testbed->make(bed);
}

lathe_status testbed_create(lathe_device *device, const plan_task *task, const void *context,
                            testbed **bed) {
    testbed *made = calloc(1, task->spec->testbed->size);
    if (!made)
        return FAIL_NO_HOST_MEMORY();
    made->task = *task;
    made->context = context;
    made->copies = 1;
    const lathe_status status = make(made, device);
    if (status != LATHE_OK) {
        testbed_destroy(made);
        return FAIL(status, "making the tuner's operands: %s", lathe_last_error());
    }
    *bed = made;
    return LATHE_OK;
}

void testbed_destroy(testbed *bed) {
    if (!bed)
        return;
    lathe_buffer *const *buffers = (const void *)bed->buffers.data;
    for (size_t i = 0; i < bed->buffers.size / sizeof(lathe_buffer *); i++)
        lathe_buffer_release(buffers[i]);
    text_free(&bed->buffers);
    if (bed->pool) {
        error_mute();
        lathe_stream_synchronize(bed->stream);
        lathe_pool_trim(bed->pool, 0);
        error_unmute();
    }
    lathe_pool_release(bed->pool);
    lathe_stream_release(bed->stream);
    if (bed->task.spec->testbed->release)
        bed->task.spec->testbed->release(bed);
    free(bed);
}

static lathe_status keep(testbed *bed, lathe_buffer *buffer) {
    text_append(&bed->buffers, &buffer, sizeof(lathe_buffer *));
    if (bed->buffers.failed)
        lathe_buffer_release(buffer);
    return text_status(&bed->buffers);
}

static lathe_status check_size(const testbed *bed, size_t size) {
    if (size > bed->task.device->memory_bytes)
        return FAIL(LATHE_ERROR_OUT_OF_MEMORY, "an operand has %zu bytes, more than the device",
                    size);
    return LATHE_OK;
}

lathe_status testbed_allocate(testbed *bed, size_t size, lathe_buffer **buffer) {
    TRY(check_size(bed, size));
    TRY(lathe_buffer_create(bed->stream, LATHE_BUFFER_DESC(.size = size, .pool = bed->pool),
                            buffer));
    return keep(bed, *buffer);
}

lathe_status testbed_allocate_copies(testbed *bed, size_t copy_bytes, lathe_buffer **buffer) {
    TRY(check_size(bed, copy_bytes));
    const uint64_t wanted = CACHES_TO_ROTATE * bed->task.device->cache_bytes / copy_bytes + 1;
    TRY(lathe_buffer_create_largest(
        bed->stream,
        LATHE_BUFFER_DESC(.size = MIN(wanted, MAX_COPIES) * copy_bytes, .pool = bed->pool),
        copy_bytes, 0, buffer));
    bed->copies = lathe_buffer_size(*buffer) / copy_bytes;
    return keep(bed, *buffer);
}

lathe_status testbed_repeat(const testbed *bed, lathe_buffer *buffer, const void *pattern,
                            size_t pattern_bytes) {
    const size_t size = lathe_buffer_size(buffer);
    size_t done = MIN(size, pattern_bytes);
    TRY(lathe_buffer_write(bed->stream, buffer, 0, pattern, done));
    for (; done < size; done *= 2)
        TRY(lathe_buffer_copy(bed->stream, buffer, done, buffer, 0, MIN(done, size - done)));
    return LATHE_OK;
}

lathe_status testbed_poison(const testbed *bed, lathe_buffer *buffer) {
    const uint8_t ones = UINT8_MAX;
    return lathe_buffer_fill(bed->stream, buffer, 0, lathe_buffer_size(buffer), &ones, sizeof ones);
}

uint32_t testbed_random(uint64_t *state) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(*state >> 32);
}
