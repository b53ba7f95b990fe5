/* The fake CUDA driver's memory, which is the host's. */
#include "base/util.h"
#include "reliability/fake/cuda.h"

enum { ALIGNMENT = 512, PAGE = 4096 };

typedef struct allocation {
    fake_object object;
    void *block;
    CUdeviceptr start;
    size_t size;
    size_t mapped, accessible; /* of a reservation, from its start */
} allocation;

static const char DEVICE[] = "CUdeviceptr", PINNED[] = "pinned allocation",
                  REGISTERED[] = "registration";
static const char RESERVED[] = "reservation", PIECE[] = "CUmemGenericAllocationHandle";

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

static allocation *host_holder(CUdeviceptr address) {
    allocation *pinned = holder(PINNED, address);
    return pinned ? pinned : holder(REGISTERED, address);
}

void *fake_cuda_bytes(CUdeviceptr address, size_t size) {
    const allocation *memory = holder(DEVICE, address), *range = holder(RESERVED, address);
    memory = memory ? memory : host_holder(address);
    fake_require(range ? address + size <= range->start + range->accessible
                       : memory && size <= memory->start + memory->size - address,
                 "out of bounds");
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

CUresult fake_cuMemHostRegister(void *host, size_t size, unsigned flags) {
    CUDA_FAKE(NEEDS_RELAXED);
    fake_require(!host_holder((uintptr_t)host), "it is registered already");
    allocation *memory = fake_create(REGISTERED, sizeof *memory, NULL);
    memory->start = (uintptr_t)host;
    memory->size = size;
    return CUDA_SUCCESS;
}

CUresult fake_cuMemHostUnregister(void *host) {
    FAKE_CALL();
    release(REGISTERED, (uintptr_t)host);
    return fake_cuda_admit(NEEDS_RELAXED, injected);
}

CUresult fake_cuMemGetAllocationGranularity(size_t *page, const CUmemAllocationProp *properties,
                                            CUmemAllocationGranularity_flags which) {
    CUDA_FAKE(NEEDS_NOTHING);
    *page = PAGE;
    return CUDA_SUCCESS;
}

static allocation *reservation_at(CUdeviceptr address) {
    return fake_use(holder(RESERVED, address), RESERVED);
}

/* The reservation has all the memory, and a piece is only a handle. */
CUresult fake_cuMemAddressReserve(CUdeviceptr *start, size_t size, size_t alignment,
                                  CUdeviceptr wanted, unsigned long long flags) {
    CUDA_FAKE(NEEDS_RELAXED);
    fake_require(size % PAGE == 0, "the size is not whole pages");
    *start = allocate(RESERVED, size);
    return *start ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult fake_cuMemAddressFree(CUdeviceptr start, size_t size) {
    FAKE_CALL();
    const allocation *range = reservation_at(start);
    fake_require(range->size == size && !range->mapped, "another size, or still mapped");
    release(RESERVED, start);
    return fake_cuda_admit(NEEDS_RELAXED, injected);
}

CUresult fake_cuMemCreate(CUmemGenericAllocationHandle *piece, size_t size,
                          const CUmemAllocationProp *properties, unsigned long long flags) {
    CUDA_FAKE(NEEDS_RELAXED);
    fake_require(size && size % PAGE == 0, "the size is not whole pages");
    *piece = (uintptr_t)fake_create(PIECE, sizeof(fake_object), NULL);
    return CUDA_SUCCESS;
}

CUresult fake_cuMemRelease(CUmemGenericAllocationHandle piece) {
    CUDA_FAKE_RELEASE((void *)(uintptr_t)piece, PIECE);
}

CUresult fake_cuMemMap(CUdeviceptr start, size_t size, size_t offset,
                       CUmemGenericAllocationHandle piece, unsigned long long flags) {
    CUDA_FAKE(NEEDS_RELAXED);
    fake_use((void *)(uintptr_t)piece, PIECE);
    allocation *range = reservation_at(start + size - 1);
    fake_require(start == range->start + range->mapped, "not next in a reservation");
    range->mapped += size;
    return CUDA_SUCCESS;
}

CUresult fake_cuMemSetAccess(CUdeviceptr start, size_t size, const CUmemAccessDesc *access,
                             size_t count) {
    CUDA_FAKE(NEEDS_RELAXED);
    allocation *range = reservation_at(start);
    fake_require(start + size == range->start + range->mapped, "not what was mapped");
    range->accessible = range->mapped;
    return CUDA_SUCCESS;
}

CUresult fake_cuMemUnmap(CUdeviceptr start, size_t size) {
    FAKE_CALL();
    allocation *range = reservation_at(start);
    fake_require(start + size == range->start + range->mapped, "not what was mapped");
    range->accessible = range->mapped = start - range->start;
    return fake_cuda_admit(NEEDS_RELAXED, injected);
}

CUresult fake_cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes,
                                     void **answers, CUdeviceptr address) {
    CUDA_FAKE(NEEDS_CONTEXT);
    const allocation *host = host_holder(address), *memory = host ? host : holder(DEVICE, address);
    for (unsigned i = 0; memory && i < count; i++) {
        switch (attributes[i]) {
        case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
            *(unsigned *)answers[i] = host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
            break;
        case CU_POINTER_ATTRIBUTE_DEVICE_POINTER: *(CUdeviceptr *)answers[i] = address; break;
        case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
            *(CUdeviceptr *)answers[i] = memory->start;
            break;
        case CU_POINTER_ATTRIBUTE_RANGE_SIZE: *(size_t *)answers[i] = memory->size; break;
        default: *(int *)answers[i] = 0;
        }
    }
    return CUDA_SUCCESS;
}
