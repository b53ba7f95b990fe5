/* The fake CUDA driver's memory, which is the host's. */
#include "base/util.h"
#include "reliability/fake/cuda.h"

#include <string.h>

enum { ALIGNMENT = 512 };

typedef struct allocation {
    fake_object object;
    void *block;
    CUdeviceptr start;
    size_t size;
} allocation;

static const char DEVICE[] = "CUdeviceptr", PINNED[] = "pinned allocation";

static void destroy(void *object) {
    allocation *memory = object;
    fake_give_memory(memory->size);
    unwatched_free(memory->block);
}

static CUdeviceptr allocate(const char *kind, size_t size) {
    fake_require(size > 0, "the size is 0");
    if (!fake_take_memory(size))
        return 0;
    allocation *memory = fake_create(kind, sizeof *memory, destroy);
    memory->block = unwatched_allocate(size + ALIGNMENT);
    memory->start = ROUND_UP((uintptr_t)memory->block, ALIGNMENT);
    memory->size = size;
    return memory->start;
}

static allocation *holder(const char *kind, CUdeviceptr address) {
    for (fake_object *object = fake_objects(); object; object = object->older) {
        allocation *memory = (allocation *)object;
        if (object->kind == kind && address - memory->start < memory->size)
            return memory;
    }
    return NULL;
}

static void release(const char *kind, CUdeviceptr address) {
    allocation *memory = holder(kind, address);
    fake_require(memory && memory->start == address, "no allocation starts there");
    fake_release(memory, kind);
}

CUdeviceptr fake_cuda_allocate(size_t size) {
    return allocate(DEVICE, size);
}

void fake_cuda_free(CUdeviceptr address) {
    release(DEVICE, address);
}

void *fake_cuda_bytes(CUdeviceptr address, size_t size) {
    const allocation *memory = holder(DEVICE, address);
    fake_require(memory && size <= memory->start + memory->size - address, "out of bounds");
    return (void *)(uintptr_t)address;
}

CUresult fake_cuMemGetInfo(size_t *available, size_t *total) {
    CUDA_FAKE(NEEDS_RELAXED);
    *total = FAKE_MEMORY_BYTES;
    *available = FAKE_MEMORY_BYTES - fake_device_bytes();
    return CUDA_SUCCESS;
}

CUresult fake_cuMemAlloc(CUdeviceptr *address, size_t size) {
    CUDA_FAKE(NEEDS_RELAXED);
    *address = allocate(DEVICE, size);
    return *address ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult fake_cuMemFree(CUdeviceptr address) {
    FAKE_CALL();
    release(DEVICE, address);
    return fake_cuda_admit(NEEDS_RELAXED, injected);
}

CUresult fake_cuMemHostAlloc(void **host, size_t size, unsigned flags) {
    CUDA_FAKE(NEEDS_RELAXED);
    *host = (void *)(uintptr_t)allocate(PINNED, size);
    return *host ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult fake_cuMemFreeHost(void *host) {
    FAKE_CALL();
    release(PINNED, (uintptr_t)host);
    return fake_cuda_admit(NEEDS_RELAXED, injected);
}

CUresult fake_cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes,
                                     void **answers, CUdeviceptr address) {
    CUDA_FAKE(NEEDS_CONTEXT);
    const allocation *memory = holder(DEVICE, address);
    for (unsigned i = 0; memory && i < count; i++) {
        switch (attributes[i]) {
        case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
            *(unsigned *)answers[i] = CU_MEMORYTYPE_DEVICE;
            break;
        case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
            *(CUdeviceptr *)answers[i] = memory->start;
            break;
        case CU_POINTER_ATTRIBUTE_RANGE_SIZE: *(size_t *)answers[i] = memory->size; break;
        default: *(int *)answers[i] = 0;
        }
    }
    return CUDA_SUCCESS;
}

void fake_cuda_run(const fake_work *work) {
    if (work->type == CU_GRAPH_NODE_TYPE_MEMCPY) {
        const CUDA_MEMCPY3D *copy = &work->copy;
        const size_t size = copy->WidthInBytes;
        memmove(copy->dstHost ? copy->dstHost : fake_cuda_bytes(copy->dstDevice, size),
                copy->srcHost ? copy->srcHost : fake_cuda_bytes(copy->srcDevice, size), size);
    } else if (work->type == CU_GRAPH_NODE_TYPE_MEMSET) {
        const CUDA_MEMSET_NODE_PARAMS *fill = &work->fill;
        fake_require(fill->dst % fill->elementSize == 0, "the address is misaligned");
        char *bytes = fake_cuda_bytes(fill->dst, fill->width * fill->elementSize);
        for (size_t i = 0; i < fill->width; i++)
            memcpy(bytes + i * fill->elementSize, &fill->value, fill->elementSize);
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
