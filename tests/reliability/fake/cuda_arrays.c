/* The fake CUDA driver's arrays, which are packed rows, and its copies of boxes. */
#include "base/util.h"
#include "reliability/fake/cuda.h"

struct CUarray_st {
    fake_object object;
    CUdeviceptr start;
    size_t pitch, height;
};

static void destroy(void *object) {
    fake_cuda_free(((CUarray)object)->start);
}

CUresult fake_cuArray3DCreate(CUarray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape) {
    CUDA_FAKE(NEEDS_RELAXED);
    /* The fake's texels all have the room of the largest. */
    const size_t pitch = shape->Width * shape->NumChannels * sizeof(float);
    const CUdeviceptr start = fake_cuda_allocate(pitch * shape->Height * MAX(shape->Depth, 1));
    if (!start)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *array = fake_create("CUarray", sizeof **array, destroy);
    (*array)->start = start;
    (*array)->pitch = pitch;
    (*array)->height = shape->Height;
    return CUDA_SUCCESS;
}

CUresult fake_cuArrayDestroy(CUarray array) {
    CUDA_FAKE_RELEASE(array, "CUarray");
}

CUresult fake_cuSurfObjectCreate(CUsurfObject *surface, const CUDA_RESOURCE_DESC *memory) {
    CUDA_FAKE(NEEDS_RELAXED);
    fake_use(memory->res.array.hArray, "CUarray");
    *surface = (uintptr_t)fake_create("CUsurfObject", sizeof(fake_object), NULL);
    return CUDA_SUCCESS;
}

CUresult fake_cuSurfObjectDestroy(CUsurfObject surface) {
    CUDA_FAKE_RELEASE((void *)(uintptr_t)surface, "CUsurfObject");
}

static void flatten(CUarray array, size_t x, size_t y, size_t z, CUdeviceptr *start, size_t *pitch,
                    size_t *height) {
    if (!array)
        return;
    fake_use(array, "CUarray");
    *start = array->start + (z * array->height + y) * array->pitch + x;
    *pitch = array->pitch;
    *height = array->height;
}

CUresult fake_cuMemcpy3DAsync(const CUDA_MEMCPY3D *params, CUstream stream) {
    CUDA_FAKE(NEEDS_CONTEXT);
    CUDA_MEMCPY3D box = *params;
    flatten(box.srcArray, box.srcXInBytes, box.srcY, box.srcZ, &box.srcDevice, &box.srcPitch,
            &box.srcHeight);
    flatten(box.dstArray, box.dstXInBytes, box.dstY, box.dstZ, &box.dstDevice, &box.dstPitch,
            &box.dstHeight);
    fake_require(MIN(box.srcPitch, box.dstPitch) >= box.WidthInBytes &&
                     MAX(box.srcPitch, box.dstPitch) <= INT32_MAX &&
                     MIN(box.srcHeight, box.dstHeight) >= box.Height,
                 "a pitch or a height is out of range");
    fake_cuda_submit(stream, &(fake_work){.type = CU_GRAPH_NODE_TYPE_MEMCPY, .copy = box});
    return CUDA_SUCCESS;
}
