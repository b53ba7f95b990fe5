#include "weights/stack.h"

#include "core/memory/buffer.h"
#include "core/stream/stream.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { BLOCK_DEPTH = 128 };

static lathe_status check_buffers(const weights_part *part, const lathe_device *device,
                                  const char *caller) {
    for (tensor_role role = 0; role < TENSOR_COUNT; role++) {
        const lathe_weights_tensor *tensor = &part->tensors[role];
        buffer_range range;
        if (tensor->buffer)
            TRY(buffer_get_range(tensor->buffer, device, tensor->offset, tensor->size,
                                 tensor_names[role], caller, &range));
    }
    return LATHE_OK;
}

static lathe_status check_alike(const weights_part *part, const weights_part *first,
                                const char *caller) {
    const lathe_weights_desc *own = &part->desc, *wanted = &first->desc;
    if (own->format != wanted->format || own->dtype != wanted->dtype)
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: it is %s%s%s, but part 0 is %s%s%s; make separate weights of them", caller,
                    part->format->name, own->dtype ? " with " : "",
                    own->dtype ? lathe_dtype_name(own->dtype) : "", first->format->name,
                    wanted->dtype ? " with " : "",
                    wanted->dtype ? lathe_dtype_name(wanted->dtype) : "");
    const struct {
        const char *name;
        int64_t own, wanted;
    } numbers[] = {{"K", own->k, wanted->k},
                   {"group", own->group, wanted->group},
                   {"matrices", own->matrices, wanted->matrices}};
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++)
        if (numbers[i].own != numbers[i].wanted)
            return FAIL(LATHE_ERROR_INVALID, "%s: %s is %" PRId64 ", but part 0 has %" PRId64,
                        caller, numbers[i].name, numbers[i].own, numbers[i].wanted);
    return LATHE_OK;
}

static lathe_status read_parts(weights_stacks *stacks, const lathe_weights_desc *const *descs,
                               size_t count) {
    int64_t rows = 0;
    for (size_t i = 0; i < count; i++) {
        weights_part *part = &stacks->parts[i];
        char caller[64];
        snprintf(caller, sizeof caller, count > 1 ? "%s: part %zu" : "%s", stacks->caller, i);
        TRY(part_read(descs[i], caller, part));
        TRY(check_buffers(part, stacks->stream->device, caller));
        TRY(check_alike(part, stacks->parts, caller));
        for (tensor_role role = 0; role < TENSOR_COUNT; role++)
            stacks->file_bytes += part->tensors[role].size;
        rows = (i % stacks->part_count ? rows : 0) + part->desc.n;
        if (i < stacks->part_count)
            stacks->n = rows;
        else if ((i + 1) % stacks->part_count == 0 && rows != stacks->n)
            return FAIL(LATHE_ERROR_INVALID,
                        "%s: stack %zu has %" PRId64 " rows, but stack 0 has %" PRId64,
                        stacks->caller, i / stacks->part_count, rows, stacks->n);
    }
    stacks->k = stacks->parts->desc.k;
    stacks->matrices = stacks->parts->desc.matrices * (int64_t)stacks->stack_count;
    if (stacks->n > INT32_MAX || stacks->matrices > INT32_MAX)
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: that makes %" PRId64 " matrices of %" PRId64 " rows; each may be up to %d",
                    stacks->caller, stacks->matrices, stacks->n, INT32_MAX);
    return LATHE_OK;
}

/* How to keep scales that several rows share: once for each strip, if no strip has two. */
static int shared_scales(const weights_stacks *stacks, int otherwise) {
    bool shared = false, by_strips = stacks->parts->desc.group == BLOCK_DEPTH;
    int64_t first_row = 0;
    for (size_t i = 0; i < stacks->part_count * stacks->stack_count; i++) {
        const lathe_weights_desc *desc = &stacks->parts[i].desc;
        const bool interleaved = desc->flags & LATHE_WEIGHTS_INTERLEAVED;
        const int64_t rows = STRIP_ROWS << interleaved;
        if (i % stacks->part_count == 0)
            first_row = 0;
        shared |= desc->group_rows > 1;
        by_strips &= first_row % STRIP_ROWS == 0 &&
                     (desc->group_rows == desc->n ||
                      (desc->group_rows % rows == 0 && (!interleaved || desc->n % rows == 0)));
        first_row += desc->n;
    }
    return !shared ? otherwise : by_strips ? SCALES_BLOCK : SCALES_F32;
}

static lathe_status choose_form(weights_stacks *stacks, int order) {
    const weights_part *first = stacks->parts;
    const weights_format *format = first->format;
    const lathe_dtype dtype = first->desc.dtype;
    weights_form *form = &stacks->form;
    if (!format->codes) {
        *form = (weights_form){
            .codes = (int)dtype, .bits = 8 * (int)lathe_dtype_size(dtype), .group = RECORD_DEPTH};
        return LATHE_OK;
    }
    /* The largest power of two that divides the group, up to a record. */
    const int64_t group = first->groups == 1 && !format->group ? 0 : first->desc.group;
    const int64_t bits = group | RECORD_DEPTH;
    *form = (weights_form){.codes = format->codes,
                           .bits = format->bits,
                           .scales = format->scales,
                           .group = (int)(bits & -bits),
                           .row_scales = format->scales == SCALES_E4M3,
                           .order = order};
    if (format->scales != SCALES_BY_DTYPE)
        return LATHE_OK;
    form->row_scales = format->bits == 8 && first->groups == 1;
    form->scales = form->row_scales ? SCALES_NONE : shared_scales(stacks, (int)dtype);
    bool zeros = false;
    for (size_t i = 0; i < stacks->part_count * stacks->stack_count && !zeros; i++)
        TRY(part_has_zeros(stacks->stream, &stacks->parts[i], &zeros));
    form->zeros = zeros;
    return LATHE_OK;
}

lathe_status stacks_read(lathe_stream *stream, const lathe_weights_desc *const *descs,
                         size_t part_count, size_t stack_count, int order, const char *caller,
                         weights_stacks *stacks) {
    *stacks = (weights_stacks){
        .stream = stream, .caller = caller, .part_count = part_count, .stack_count = stack_count};
    const size_t count = saturating_product(part_count, stack_count);
    if (!count || count > INT32_MAX)
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: there are %zu stacks of %zu parts; it takes 1 to %d parts in all", caller,
                    stack_count, part_count, INT32_MAX);
    stacks->parts = calloc(count, sizeof *stacks->parts);
    if (!stacks->parts)
        return FAIL_NO_HOST_MEMORY();
    TRY(read_parts(stacks, descs, count));
    TRY(choose_form(stacks, order));
    return stacks_sort_columns(stacks);
}

void stacks_free(weights_stacks *stacks) {
    free(stacks->parts);
    free(stacks->columns);
}
