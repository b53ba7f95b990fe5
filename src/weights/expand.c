#include "base/sized.h"
#include "base/util.h"
#include "core/memory/buffer.h"
#include "core/stream/stream.h"
#include "weights/packer.h"
#include "weights/weights.h"

#include <inttypes.h>
#include <lathe/graph.h>

/* They fill any GPU. With more, starting them takes longer than their work. */
enum { ENOUGH_BLOCKS = 8192 };

static const char caller[] = "lathe_weights_expand";

/* Checks the numbers, and fills in the defaults. */
static lathe_status read_args(const lathe_weights *weights, lathe_expand_args *args) {
    args->dtype = args->dtype ? args->dtype : LATHE_F32;
    args->ld = args->ld ? args->ld : weights->info.k;
    if (!lathe_dtype_size(args->dtype))
        return FAIL(LATHE_ERROR_INVALID, "%s: dtype is %d; it must be f32, f16 or bf16", caller,
                    args->dtype);
    if (args->ld < weights->info.k || args->ld > INT32_MAX)
        return FAIL(LATHE_ERROR_INVALID, "%s: ld is %" PRId64 "; it must be K = %" PRId64 " to %d",
                    caller, args->ld, weights->info.k, INT32_MAX);
    if (args->row_count < LATHE_BATCH(LATHE_MAX_BATCH_SIZES))
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: LATHE_BATCH() is for plans; give the largest row_count, and then call "
                    "lathe_stream_follow_batch()",
                    caller);
    if (args->row_numbers ? args->row_count < 1 || args->row_count > INT32_MAX
                          : args->row_count != 0)
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: row_count is %" PRId64 "; it is 1 to %d with row_numbers, and 0 without",
                    caller, args->row_count, INT32_MAX);
    if (!args->row_numbers)
        args->row_count = weights->info.n;
    return weights_check_matrix(weights, args->matrix, caller);
}

static lathe_status place(const lathe_device *device, const lathe_buffer *buffer, size_t offset,
                          size_t size, size_t element, const char *what, buffer_range *range) {
    TRY(buffer_get_range(buffer, device, offset, size, what, caller, range));
    const uintptr_t base =
        device->backend->memory_is_addressed ? (uintptr_t)range->memory.handle : 0;
    if ((base + range->memory.offset) % element)
        return FAIL(LATHE_ERROR_INVALID, "%s: %s must start at a multiple of %zu bytes", caller,
                    what, element);
    return LATHE_OK;
}

static lathe_status check_buffers(const lathe_device *device, const lathe_expand_args *args,
                                  int64_t k) {
    const size_t element = lathe_dtype_size(args->dtype);
    const size_t written = (size_t)((args->row_count - 1) * args->ld + k) * element;
    const size_t read = (size_t)args->row_count * sizeof(int32_t);
    buffer_range to, numbers;
    TRY(place(device, args->to, args->to_offset, written, element, "the destination", &to));
    if (to.frozen)
        return FAIL(LATHE_ERROR_INVALID, "%s: the destination is frozen; thaw it to write it",
                    caller);
    if (!args->row_numbers)
        return LATHE_OK;
    TRY(place(device, args->row_numbers, args->row_numbers_offset, read, sizeof(int32_t),
              "row_numbers", &numbers));
    if (memory_overlaps(device, to.memory, written, numbers.memory, read))
        return FAIL(LATHE_ERROR_INVALID, "%s: the destination must not overlap row_numbers",
                    caller);
    return LATHE_OK;
}

lathe_status lathe_weights_expand(lathe_weights *weights, lathe_stream *stream,
                                  const lathe_expand_args *args) {
    REQUIRE(weights);
    REQUIRE(stream);
    REQUIRE(args);
    TRY(device_check(stream->device, caller));
    TRY(device_check_same(stream->device, lathe_weights_device(weights), "the weights", caller));
    lathe_expand_args own;
    TRY(SIZED_READ(&own, args));
    TRY(read_args(weights, &own));
    TRY(check_buffers(stream->device, &own, weights->info.k));
    const int64_t row_blocks =
        MIN(CEIL_DIV(weights->info.k, ROW_THREADS), CEIL_DIV(ENOUGH_BLOCKS, own.row_count));
    const expand_job job = {.from = weights_matrix(weights, own.matrix),
                            .to_at = packer_position(own.to, own.to_offset),
                            .row_numbers_at =
                                packer_position(own.row_numbers, own.row_numbers_offset),
                            .ld = own.ld,
                            .row_blocks = row_blocks,
                            .dtype = (int)own.dtype,
                            .has_row_numbers = own.row_numbers != NULL};
    return packer_submit(weights->packer, stream,
                         &(packer_launch){EXPAND,
                                          own.row_count * row_blocks,
                                          {own.to, weights->buffer, own.row_numbers},
                                          &job,
                                          sizeof job});
}
