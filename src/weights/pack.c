/* Making weights: a launch for each part of each matrix. */
#include "base/util.h"
#include "core/stream/stream.h"
#include "weights/packer.h"
#include "weights/stack.h"
#include "weights/weights.h"

#include <stdlib.h>

/* The tensors that the kernel reads come before this one. */
enum { KERNEL_TENSORS = TENSOR_GROUP_INDEX };

static pack_job job_for(const weights_part *part, packed_matrix to, int64_t first_row) {
    const lathe_weights_desc *desc = &part->desc;
    return (pack_job){.to = to,
                      .first_row = first_row,
                      .n = desc->n,
                      .row_bytes = part->row_bytes,
                      .group = (unsigned)desc->group,
                      .group_rows = (unsigned)desc->group_rows,
                      .groups = (unsigned)part->groups,
                      .arrangement = part->format->arrangement,
                      .block_depth = part->format->block_depth,
                      .block_bytes = part->format->block_bytes,
                      .dtype = (int)desc->dtype,
                      .has_zeros = to.form.zeros && part->tensors[TENSOR_ZEROS].size,
                      .code_flip = part->format->biased ? 128 : 0,
                      .zeros_bias = part->format->zeros_bias,
                      .global_scale_divides = !!(desc->flags & LATHE_WEIGHTS_GLOBAL_DIVIDES),
                      .interleaved = !!(desc->flags & LATHE_WEIGHTS_INTERLEAVED)};
}

/* Rounds the dense values that a launch of PACK names into a new buffer, as a file would hold the
 * codes and the scales, and makes the launch read those. */
static lathe_status round_values(lathe_stream *stream, const packer *shared, packer_launch *pack,
                                 pack_job *job, lathe_buffer **rounded) {
    const int64_t scales_at = ROUND_UP(job->n * job->row_bytes, (int64_t)sizeof(float));
    const int64_t groups = job->n * job->groups;
    TRY(lathe_buffer_create(
        stream, LATHE_BUFFER_DESC(.size = (size_t)scales_at + (size_t)groups * sizeof(float)),
        rounded));
    job->scales_at = scales_at;
    TRY(packer_submit(shared, stream,
                      &(packer_launch){.kernel = ROUND,
                                       .blocks = CEIL_DIV(groups, ROW_THREADS),
                                       .buffers = {*rounded, pack->buffers[1 + TENSOR_VALUES]},
                                       .job = job,
                                       .job_size = sizeof *job}));
    job->values_at = 0;
    pack->buffers[1 + TENSOR_VALUES] = pack->buffers[1 + TENSOR_SCALES] = *rounded;
    return LATHE_OK;
}

static lathe_status pack_part(lathe_stream *stream, const lathe_weights *weights,
                              const weights_part *part, int64_t matrix, int64_t first_row) {
    pack_job job = job_for(part, weights_matrix(weights, matrix), first_row);
    const int64_t strips = CEIL_DIV(first_row + job.n, STRIP_ROWS) - first_row / STRIP_ROWS;
    const bool dense = is_dense(weights->form);
    packer_launch launch = {.kernel = dense ? PACK_DENSE : PACK,
                            .blocks = dense ? job.n * CEIL_DIV(job.to.k, ROW_THREADS)
                                            : strips * CEIL_DIV(job.to.k, RECORD_DEPTH),
                            .buffers = {weights->buffer},
                            .job = &job,
                            .job_size = sizeof job};
    int64_t *const positions[KERNEL_TENSORS] = {&job.values_at, &job.scales_at, &job.zeros_at,
                                                &job.global_scale_at};
    lathe_buffer *copies[KERNEL_TENSORS] = {0};
    lathe_status status = LATHE_OK;
    for (unsigned role = 0; role < KERNEL_TENSORS && status == LATHE_OK; role++) {
        const lathe_weights_tensor tensor = part_tensor(part, role, matrix % part->desc.matrices);
        if (tensor.data && (role != TENSOR_ZEROS || job.has_zeros))
            status = lathe_buffer_create(
                stream, LATHE_BUFFER_DESC(.size = tensor.size, .data = tensor.data), &copies[role]);
        launch.buffers[1 + role] = tensor.data ? copies[role] : tensor.buffer;
        *positions[role] = packer_position(tensor.buffer, tensor.offset);
    }
    if (status == LATHE_OK && part_is_rounded(part))
        status = round_values(stream, weights->packer, &launch, &job, &copies[TENSOR_SCALES]);
    if (status == LATHE_OK)
        status = packer_submit(weights->packer, stream, &launch);
    for (size_t role = 0; role < KERNEL_TENSORS; role++)
        lathe_buffer_release(copies[role]);
    return status;
}

static lathe_status fill(const weights_stacks *stacks, lathe_weights *weights) {
    lathe_stream *stream = stacks->stream;
    weights->form = stacks->form;
    weights->act_order = stacks->columns != NULL;
    form_describe(weights->form, weights->act_order, weights->form_name);
    weights->info = (lathe_weights_info){.struct_size = sizeof weights->info,
                                         .format = stacks->parts->desc.format,
                                         .dtype = stacks->parts->desc.dtype,
                                         .n = stacks->n,
                                         .k = stacks->k,
                                         .matrices = stacks->matrices,
                                         .file_bytes = stacks->file_bytes,
                                         .form = weights->form_name};
    weights->info.bytes = weights_bytes(weights);
    TRY(packer_acquire(stream->device, &weights->packer));
    TRY(lathe_buffer_create(
        stream,
        LATHE_BUFFER_DESC(.size = weights->info.bytes,
                          .flags = is_dense(weights->form) ? 0 : LATHE_BUFFER_ZEROED),
        &weights->buffer));
    if (weights->act_order) {
        const size_t size = (size_t)(stacks->matrices * stacks->k) * sizeof *stacks->columns;
        weights->columns_hash = hash_bytes(stacks->columns, size);
        TRY(lathe_buffer_write(stream, weights->buffer,
                               (size_t)weights_matrix(weights, 0).columns_at, stacks->columns,
                               size));
    }
    for (int64_t matrix = 0; matrix < stacks->matrices; matrix++) {
        const weights_part *parts = stack_of(stacks, matrix);
        int64_t first_row = 0;
        for (size_t i = 0; i < stacks->part_count; first_row += parts[i++].desc.n)
            TRY(pack_part(stream, weights, &parts[i], matrix, first_row));
    }
    return lathe_buffer_freeze(weights->buffer);
}

lathe_status weights_pack(lathe_stream *stream, const lathe_weights_desc *const *parts,
                          size_t part_count, size_t stack_count, int order, const char *caller,
                          lathe_weights **weights) {
    TRY(device_check(stream->device, caller));
    TRY(stream_check_not_capturing(stream, caller));
    if (stream->device->info->big_endian)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "%s: weights need a little-endian device", caller);
    lathe_weights *made = calloc(1, sizeof *made);
    if (!made)
        return FAIL_NO_HOST_MEMORY();
    refcount_init(&made->references);
    weights_stacks stacks;
    lathe_status status =
        stacks_read(stream, parts, part_count, stack_count, order, caller, &stacks);
    if (status == LATHE_OK)
        status = fill(&stacks, made);
    stacks_free(&stacks);
    if (status == LATHE_OK)
        *weights = made;
    else
        lathe_weights_release(made);
    return status;
}

lathe_status lathe_weights_create(lathe_stream *stream, const lathe_weights_desc *desc,
                                  lathe_weights **weights) {
    REQUIRE_OUTPUT(weights);
    REQUIRE(stream);
    return weights_pack(stream, &desc, 1, 1, weights_order(stream->device), __func__, weights);
}

lathe_status lathe_weights_stack(lathe_stream *stream, const lathe_weights_desc *const *parts,
                                 size_t part_count, size_t stack_count, lathe_weights **weights) {
    REQUIRE_OUTPUT(weights);
    REQUIRE(stream);
    REQUIRE(parts);
    return weights_pack(stream, parts, part_count, stack_count, weights_order(stream->device),
                        __func__, weights);
}
