#include "backends/cuda/table.h"
#include "base/util.h"

lathe_status cuda_memory_allocate(backend_device *device, size_t size, void **handle) {
    CUdeviceptr address = 0;
    TRY(CUDA_CALL_RELAXED(device, cuMemAlloc, &address, size));
    *handle = (void *)(uintptr_t)address;
    return LATHE_OK;
}

void cuda_memory_free(backend_device *device, void *handle) {
    CUDA_RELEASE(device, cuMemFree, (uintptr_t)handle);
}

/* The range is the whole reservation, so memory that an allocator maps piecemeal passes too. */
lathe_status cuda_memory_wrap(backend_device *device, void *handle, size_t size) {
    const CUdeviceptr address = (uintptr_t)handle;
    unsigned type = 0, managed = 0;
    int ordinal = 0;
    CUdeviceptr start = 0;
    size_t length = 0;
    CUpointer_attribute attributes[] = {
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
        CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    void *answers[] = {&type, &managed, &ordinal, &start, &length};
    TRY(CUDA_CALL_RELAXED(device, cuPointerGetAttributes, COUNT_OF(attributes), attributes, answers,
                          address));

    if (type != CU_MEMORYTYPE_DEVICE && !managed)
        return FAIL(LATHE_ERROR_INVALID, "%p is not an address in CUDA device memory", handle);
    if (ordinal != device->native && !managed)
        return FAIL(LATHE_ERROR_INVALID, "%p is in the memory of cuda:%d, not of cuda:%d", handle,
                    ordinal, device->native);
    const size_t available = (size_t)(start + length - address);
    if (length && size > available)
        return FAIL(LATHE_ERROR_INVALID,
                    "cannot wrap %zu bytes at %p: its allocation ends after %zu bytes", size,
                    handle, available);
    return LATHE_OK;
}

/* CUDA counts no references to memory. */
void cuda_memory_unwrap(backend_device *device, void *handle) {
    (void)device;
    (void)handle;
}

lathe_status cuda_pinned_allocate(backend_device *device, size_t size, backend_pinned *pinned) {
    void *host = NULL;
    TRY(CUDA_CALL_RELAXED(device, cuMemHostAlloc, &host, size, CU_MEMHOSTALLOC_PORTABLE));
    *pinned = (backend_pinned){.host = host, .handle = host};
    return LATHE_OK;
}

void cuda_pinned_free(backend_device *device, backend_pinned pinned) {
    CUDA_RELEASE(device, cuMemFreeHost, pinned.host);
}
