/* Strided copies, and those of images. */
#include "backends/strided.h"

#include "backends/cuda/memory/memory.h"

static CUmemorytype type_of(const op_side *side) {
    return side->image  ? CU_MEMORYTYPE_ARRAY
           : side->host ? CU_MEMORYTYPE_HOST
                        : CU_MEMORYTYPE_DEVICE;
}

static size_t rows_in_slice(const op_side *side) {
    return side->image ? 0 : side->strides[1] / side->strides[0];
}

static lathe_status copy_box(void *stream, const op_strided *box) {
    const op_side *from = &box->from, *to = &box->to;
    /* One row may be longer than any pitch. */
    if (!box->texel_size && box->counts[0] == 1) {
        const op_copy row = strided_first_row(box);
        return cuda_enqueue_copy(stream, &row);
    }
    const CUDA_MEMCPY3D params = {
        .srcXInBytes = from->origin[0] * box->texel_size,
        .srcY = from->origin[1],
        .srcZ = from->origin[2],
        .srcMemoryType = type_of(from),
        .srcHost = from->host,
        .srcDevice = cuda_address(from->memory),
        .srcArray = from->image,
        .srcPitch = from->strides[0],
        .srcHeight = rows_in_slice(from),
        .dstXInBytes = to->origin[0] * box->texel_size,
        .dstY = to->origin[1],
        .dstZ = to->origin[2],
        .dstMemoryType = type_of(to),
        .dstHost = to->host,
        .dstDevice = cuda_address(to->memory),
        .dstArray = to->image,
        .dstPitch = to->strides[0],
        .dstHeight = rows_in_slice(to),
        .WidthInBytes = box->row_bytes,
        .Height = box->counts[0],
        .Depth = box->counts[1],
    };
    return CUDA_CALL(cuMemcpy3DAsync, &params, stream);
}

lathe_status cuda_enqueue_strided(CUstream stream, const op_strided *copy) {
    enum { LONGEST_PITCH = INT32_MAX }; /* on every device since Fermi */
    TRY(CUDA_HAS(cuMemcpy3DAsync));
    return copy->texel_size ? copy_box(stream, copy)
                            : strided_split(copy, LONGEST_PITCH, copy_box, stream);
}
