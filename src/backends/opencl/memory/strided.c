/* Strided copies, and those of images. */
#include "backends/strided.h"

#include "backends/opencl/memory/memory.h"

static lathe_status copy_box(void *queue, const op_strided *box) {
    if (box->counts[0] == 1) {
        const op_copy row = strided_first_row(box);
        return opencl_enqueue_copy(queue, &row);
    }
    const op_side *from = &box->from, *to = &box->to;
    const size_t from_origin[3] = {from->host ? 0 : from->memory.offset};
    const size_t to_origin[3] = {to->host ? 0 : to->memory.offset};
    const size_t region[] = {box->row_bytes, box->counts[0], box->counts[1]};
    if (from->host)
        return OPENCL_CALL(clEnqueueWriteBufferRect, queue, to->memory.handle, CL_FALSE, to_origin,
                           from_origin, region, to->strides[0], to->strides[1], from->strides[0],
                           from->strides[1], from->host, 0, NULL, NULL);
    if (to->host)
        return OPENCL_CALL(clEnqueueReadBufferRect, queue, from->memory.handle, CL_FALSE,
                           from_origin, to_origin, region, from->strides[0], from->strides[1],
                           to->strides[0], to->strides[1], to->host, 0, NULL, NULL);
    const cl_int error = opencl.clEnqueueCopyBufferRect(
        queue, from->memory.handle, to->memory.handle, from_origin, to_origin, region,
        from->strides[0], from->strides[1], to->strides[0], to->strides[1], 0, NULL, NULL);
    /* A driver may take sides that interleave for sides that overlap. */
    return error == CL_MEM_COPY_OVERLAP ? strided_split(box, 0, copy_box, queue)
                                        : opencl_check(error, "clEnqueueCopyBufferRect");
}

static lathe_status copy_image(cl_command_queue queue, const op_strided *copy) {
    const op_side *from = &copy->from, *to = &copy->to;
    const size_t region[] = {copy->row_bytes / copy->texel_size, copy->counts[0], copy->counts[1]};
    if (from->host)
        return OPENCL_CALL(clEnqueueWriteImage, queue, to->image, CL_FALSE, to->origin, region, 0,
                           0, from->host, 0, NULL, NULL);
    if (to->host)
        return OPENCL_CALL(clEnqueueReadImage, queue, from->image, CL_FALSE, from->origin, region,
                           0, 0, to->host, 0, NULL, NULL);
    if (to->image)
        return OPENCL_CALL(clEnqueueCopyBufferToImage, queue, from->memory.handle, to->image,
                           from->memory.offset, to->origin, region, 0, NULL, NULL);
    return OPENCL_CALL(clEnqueueCopyImageToBuffer, queue, from->image, to->memory.handle,
                       from->origin, region, to->memory.offset, 0, NULL, NULL);
}

/* Within one buffer, OpenCL takes only boxes with the same strides on both sides. */
lathe_status opencl_enqueue_strided(cl_command_queue queue, const op_strided *copy) {
    if (copy->texel_size)
        return copy_image(queue, copy);
    const op_side *from = &copy->from, *to = &copy->to;
    const bool by_rows = from->memory.handle == to->memory.handle &&
                         (from->strides[0] != to->strides[0] ||
                          (copy->counts[1] > 1 && from->strides[1] != to->strides[1]));
    return strided_split(copy, by_rows ? 0 : SIZE_MAX, copy_box, queue);
}
