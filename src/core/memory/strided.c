/* Copies of rows and slices. Axis 0 counts rows, and axis 1 slices. */
#include "core/memory/strided.h"

#include "base/sized.h"
#include "core/memory/crossing.h"
#include "core/stream/stream.h"

/* The axis whose steps are the shorter. */
static int inner_axis(const op_side *side, const op_strided *copy) {
    return copy->counts[1] > 1 && (copy->counts[0] == 1 || side->strides[1] < side->strides[0]);
}

/* Fills in the side, and checks that it fits in its buffer and does not overlap itself. */
static lathe_status place(const lathe_strided_side *given, const op_strided *copy, const char *what,
                          const char *caller, op_side *side, size_t *span) {
    const lathe_device *device = lathe_buffer_device(given->buffer);
    TRY(buffer_check_range(given->buffer, device, given->offset, 0, what, caller));
    *side = side_in(given->buffer, given->offset);
    side->strides[0] = given->row_stride ? given->row_stride : copy->row_bytes;
    side->strides[1] = given->slice_stride;
    bool overflows = !given->slice_stride && copy->counts[1] > 1 &&
                     __builtin_mul_overflow(side->strides[0], copy->counts[0], &side->strides[1]);
    *span = copy->row_bytes;
    for (int i = 0; i < 2 && !overflows; i++) {
        const int axis = i ^ inner_axis(side, copy);
        if (copy->counts[axis] > 1 && side->strides[axis] < *span)
            return FAIL(LATHE_ERROR_INVALID,
                        "%s: the %s of %s overlap: they are %zu bytes apart, and need %zu", caller,
                        axis ? "slices" : "rows", what, side->strides[axis], *span);
        size_t added;
        overflows = __builtin_mul_overflow(side->strides[axis], copy->counts[axis] - 1, &added) ||
                    __builtin_add_overflow(*span, added, span);
    }
    if (overflows)
        return FAIL(LATHE_ERROR_INVALID, "%s: the rows of %s reach past 2^64 bytes", caller, what);
    return buffer_check_range(given->buffer, device, given->offset, *span, what, caller);
}

static uintptr_t row_start(const op_side *side, const size_t at[2]) {
    return (uintptr_t)side->host + (uintptr_t)side->memory.handle + side->memory.offset +
           at[0] * side->strides[0] + at[1] * side->strides[1];
}

/* In the order of their addresses. False after the last. */
static bool next_row(const op_side *side, const op_strided *copy, size_t at[2]) {
    const int inner = inner_axis(side, copy);
    if (++at[inner] < copy->counts[inner])
        return true;
    at[inner] = 0;
    return ++at[!inner] < copy->counts[!inner];
}

/* The sides may interleave, as two sets of columns of one matrix do. */
static bool rows_meet(const op_strided *copy) {
    size_t written[2] = {0}, read[2] = {0};
    for (bool more = true; more;) {
        const uintptr_t to = row_start(&copy->to, written), from = row_start(&copy->from, read);
        if (to + copy->row_bytes <= from)
            more = next_row(&copy->to, copy, written);
        else if (from + copy->row_bytes <= to)
            more = next_row(&copy->from, copy, read);
        else
            return true;
    }
    return false;
}

static void swap(size_t pair[2]) {
    const size_t first = pair[0];
    pair[0] = pair[1];
    pair[1] = first;
}

static void swap_axes(op_strided *copy) {
    swap(copy->counts);
    swap(copy->to.strides);
    swap(copy->from.strides);
}

static bool steps_by(const op_strided *copy, int axis, size_t to_bytes, size_t from_bytes) {
    return copy->to.strides[axis] == to_bytes && copy->from.strides[axis] == from_bytes;
}

/* Drivers are fastest with few, long rows, so what runs on without a gap is joined. */
static void simplify(op_strided *copy) {
    if (inner_axis(&copy->to, copy))
        swap_axes(copy);
    const size_t rows = copy->counts[0];
    if (steps_by(copy, 1, rows * copy->to.strides[0], rows * copy->from.strides[0])) {
        copy->counts[0] *= copy->counts[1];
        copy->counts[1] = 1;
    }
    if (steps_by(copy, 0, copy->row_bytes, copy->row_bytes)) {
        copy->row_bytes *= copy->counts[0];
        copy->counts[0] = 1;
        swap_axes(copy);
    }
}

void strided_finish(strided_transfer *transfer, resource *to, resource *from, const char *name) {
    transfer->uses[0] = (command_use){to, ACCESS_WRITE};
    transfer->uses[1] = (command_use){from, ACCESS_ANY};
    transfer->command = (command){.op = {.kind = OP_STRIDED, .strided = &transfer->copy},
                                  .name = name,
                                  .uses = transfer->uses,
                                  .use_count = from ? 2 : 1};
}

lathe_status transfer_strided(lathe_device *device, const lathe_strided_desc *desc,
                              const char *caller, strided_transfer *transfer) {
    lathe_strided_desc given;
    TRY(sized_read(&given, sizeof given, desc, caller));
    if (!given.row_bytes || !given.rows)
        return FAIL(LATHE_ERROR_INVALID, "%s: %s is 0; a strided copy has at least 1 byte", caller,
                    given.rows ? "row_bytes" : "rows");
    op_strided *copy = &transfer->copy;
    *copy = (op_strided){.row_bytes = given.row_bytes,
                         .counts = {given.rows, given.slices ? given.slices : 1}};
    size_t to_span, from_span;
    TRY(place(&given.to, copy, "the destination", caller, &copy->to, &to_span));
    TRY(place(&given.from, copy, "the source", caller, &copy->from, &from_span));
    if (buffers_overlap(given.to.buffer, given.to.offset, to_span, given.from.buffer,
                        given.from.offset, from_span) &&
        rows_meet(copy))
        return FAIL(LATHE_ERROR_INVALID, "%s: the source and the destination overlap", caller);
    const bool crosses = is_crossing(device, given.to.buffer, given.from.buffer);
    if (copy->to.host && copy->from.host && !crosses) {
        buffer_range range;
        TRY(buffer_get_range(given.to.buffer, device, given.to.offset, to_span, "the destination",
                             caller, &range));
        copy->to.host = NULL;
        copy->to.memory = range.memory;
    }
    simplify(copy);
    strided_finish(transfer, buffer_resource(given.to.buffer), buffer_resource(given.from.buffer),
                   "strided copy");
    return crosses ? crossing_reach(device, transfer->uses, caller) : LATHE_OK;
}

lathe_status lathe_buffer_copy_strided(lathe_stream *stream, const lathe_strided_desc *desc) {
    REQUIRE(stream);
    TRY(device_check(stream->device, __func__));
    strided_transfer transfer;
    TRY(transfer_strided(stream->device, desc, __func__, &transfer));
    if (is_crossing(stream->device, desc->to.buffer, desc->from.buffer))
        return crossing_submit(stream, &transfer.command);
    return stream_submit(stream, &transfer.command);
}
