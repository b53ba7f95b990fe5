/* Reserved addresses, which get memory piece by piece. */
#include "backends/cuda/memory/memory.h"
#include "base/util.h"

static CUmemAllocationProp memory_of(const backend_device *device) {
    return (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .location = {CU_MEM_LOCATION_TYPE_DEVICE, device->native}};
}

static lathe_status round_to_pages(const backend_device *device, size_t *size) {
    const CUmemAllocationProp properties = memory_of(device);
    size_t page = 1;
    TRY(CUDA_CALL_RELAXED(device, cuMemGetAllocationGranularity, &page, &properties,
                          CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    *size = ROUND_UP(*size, page);
    return LATHE_OK;
}

lathe_status cuda_range_reserve(backend_device *device, size_t size, address_range *range) {
    TRY(round_to_pages(device, &size));
    CUdeviceptr start = 0;
    TRY(CUDA_CALL_RELAXED(device, cuMemAddressReserve, &start, size, 0, 0, 0));
    *range = (address_range){.handle = (void *)(uintptr_t)start, .reserved = size};
    return LATHE_OK;
}

static lathe_status map_piece(const backend_device *device, CUdeviceptr start, size_t size) {
    const CUmemAllocationProp properties = memory_of(device);
    CUmemGenericAllocationHandle piece = 0;
    TRY(CUDA_CALL(cuMemCreate, &piece, size, &properties, 0));
    lathe_status status = CUDA_CALL(cuMemMap, start, size, 0, piece, 0);
    cuda.cuMemRelease(piece); /* the mapping holds it from here on */
    TRY(status);
    const CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    status = CUDA_CALL(cuMemSetAccess, start, size, &access, 1);
    if (status != LATHE_OK)
        cuda.cuMemUnmap(start, size);
    return status;
}

lathe_status cuda_range_back(backend_device *device, address_range *range, size_t size) {
    TRY(round_to_pages(device, &size));
    cuda_scope scope;
    TRY(cuda_enter_relaxed(device, &scope));
    const lathe_status status =
        map_piece(device, (uintptr_t)range->handle + range->backed, size - range->backed);
    cuda_leave(&scope);
    if (status == LATHE_OK)
        range->backed = size;
    return status;
}

void cuda_range_free(backend_device *device, const address_range *range) {
    if (range->backed)
        CUDA_RELEASE(device, cuMemUnmap, (uintptr_t)range->handle, range->backed);
    CUDA_RELEASE(device, cuMemAddressFree, (uintptr_t)range->handle, range->reserved);
}
