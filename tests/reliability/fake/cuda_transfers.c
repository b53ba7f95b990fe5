/* The fake CUDA driver's copies and fills. */
#include "base/util.h"
#include "reliability/fake/cuda.h"

#include <string.h>

static void run_copy(const CUDA_MEMCPY3D *copy) {
    const size_t size = copy->WidthInBytes;
    for (size_t slice = 0; slice < MAX(copy->Depth, 1); slice++)
        for (size_t row = 0; row < MAX(copy->Height, 1); row++) {
            const size_t to = (slice * copy->dstHeight + row) * copy->dstPitch;
            const size_t from = (slice * copy->srcHeight + row) * copy->srcPitch;
            memmove(copy->dstHost ? (char *)copy->dstHost + to
                                  : fake_cuda_bytes(copy->dstDevice + to, size),
                    copy->srcHost ? (const char *)copy->srcHost + from
                                  : fake_cuda_bytes(copy->srcDevice + from, size),
                    size);
        }
}

static void run_fill(const CUDA_MEMSET_NODE_PARAMS *fill) {
    fake_require(fill->dst % fill->elementSize == 0, "the address is misaligned");
    for (size_t row = 0; row < MAX(fill->height, 1); row++) {
        char *bytes =
            fake_cuda_bytes(fill->dst + row * fill->pitch, fill->width * fill->elementSize);
        for (size_t i = 0; i < fill->width; i++)
            memcpy(bytes + i * fill->elementSize, &fill->value, fill->elementSize);
    }
}

void fake_cuda_run(const fake_work *work) {
    if (work->type == CU_GRAPH_NODE_TYPE_MEMCPY) {
        run_copy(&work->copy);
    } else if (work->type == CU_GRAPH_NODE_TYPE_MEMSET) {
        run_fill(&work->fill);
    } else if (work->kernel.func) {
        fake_use(work->kernel.func, "CUfunction");
    }
}

static CUresult copy(CUstream stream, CUDA_MEMCPY3D params) {
    fake_cuda_submit(stream, &(fake_work){.type = CU_GRAPH_NODE_TYPE_MEMCPY, .copy = params});
    return CUDA_SUCCESS;
}

CUresult fake_cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream stream) {
    CUDA_FAKE(NEEDS_CONTEXT);
    return copy(stream, (CUDA_MEMCPY3D){.dstDevice = to, .srcHost = from, .WidthInBytes = size});
}

CUresult fake_cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream stream) {
    CUDA_FAKE(NEEDS_CONTEXT);
    return copy(stream, (CUDA_MEMCPY3D){.dstHost = to, .srcDevice = from, .WidthInBytes = size});
}

CUresult fake_cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    CUDA_FAKE(NEEDS_CONTEXT);
    return copy(stream, (CUDA_MEMCPY3D){.dstDevice = to, .srcDevice = from, .WidthInBytes = size});
}

static CUresult fill(CUstream stream, CUdeviceptr to, unsigned value, unsigned size, size_t count) {
    const CUDA_MEMSET_NODE_PARAMS params = {
        .dst = to, .value = value, .elementSize = size, .width = count};
    fake_cuda_submit(stream, &(fake_work){.type = CU_GRAPH_NODE_TYPE_MEMSET, .fill = params});
    return CUDA_SUCCESS;
}

CUresult fake_cuMemsetD8Async(CUdeviceptr to, uint8_t value, size_t count, CUstream stream) {
    CUDA_FAKE(NEEDS_CONTEXT);
    return fill(stream, to, value, sizeof value, count);
}

CUresult fake_cuMemsetD16Async(CUdeviceptr to, uint16_t value, size_t count, CUstream stream) {
    CUDA_FAKE(NEEDS_CONTEXT);
    return fill(stream, to, value, sizeof value, count);
}

CUresult fake_cuMemsetD32Async(CUdeviceptr to, uint32_t value, size_t count, CUstream stream) {
    CUDA_FAKE(NEEDS_CONTEXT);
    return fill(stream, to, value, sizeof value, count);
}

CUresult fake_cuMemsetD2D32Async(CUdeviceptr to, size_t pitch, unsigned value, size_t width,
                                 size_t height, CUstream stream) {
    CUDA_FAKE(NEEDS_CONTEXT);
    const CUDA_MEMSET_NODE_PARAMS params = {to, pitch, value, sizeof value, width, height};
    fake_cuda_submit(stream, &(fake_work){.type = CU_GRAPH_NODE_TYPE_MEMSET, .fill = params});
    return CUDA_SUCCESS;
}
