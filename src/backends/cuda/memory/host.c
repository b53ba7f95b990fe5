/* The caller's host memory. The driver registers a byte only once in a process, so buffers over the
 * same memory share a registration, on whichever devices they are. */
#include "backends/cuda/memory/memory.h"
#include "base/list.h"
#include "base/util.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct registration {
    list_link link;
    backend_device owner; /* whose context is held, since the registration would end with it */
    char *start;
    size_t size, users;
    bool read_only;
} registration;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static list registrations;

static registration *find_overlap(const char *host, size_t size) {
    for (list_link *link = registrations.first; link; link = link->next) {
        registration *each = CONTAINER_OF(link, registration, link);
        if ((uintptr_t)host - (uintptr_t)each->start < each->size ||
            (uintptr_t)each->start - (uintptr_t)host < size)
            return each;
    }
    return NULL;
}

static void leave(registration *shared) {
    if (!shared || --shared->users)
        return;
    list_remove(&registrations, &shared->link);
    CUDA_RELEASE(&shared->owner, cuMemHostUnregister, shared->start);
    cuda.cuDevicePrimaryCtxRelease(shared->owner.native);
    free(shared);
}

/* Linux gives a private mapping its own copy of each page that it locks. Where a file is mapped
 * read-only in huge pages, it tries that for ever (seen on 6.18). */
static void avoid_huge_pages(char *host, size_t size) {
    const size_t lead = (uintptr_t)host % (size_t)sysconf(_SC_PAGESIZE);
    madvise(host - lead, lead + size, MADV_NOHUGEPAGE);
}

static lathe_status add(const backend_device *device, void *host, size_t size, bool read_only,
                        registration **added) {
    registration *fresh = malloc(sizeof *fresh);
    if (!fresh)
        return FAIL_NO_HOST_MEMORY();
    *fresh = (registration){
        .owner.native = device->native, .start = host, .size = size, .read_only = read_only};
    if (read_only)
        avoid_huge_pages(host, size);
    lathe_status status =
        CUDA_CALL(cuDevicePrimaryCtxRetain, &fresh->owner.context, device->native);
    if (status == LATHE_OK) {
        status = CUDA_CALL(cuMemHostRegister, host, size,
                           CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP |
                               (read_only ? CU_MEMHOSTREGISTER_READ_ONLY : 0));
        if (status != LATHE_OK)
            cuda.cuDevicePrimaryCtxRelease(device->native);
    }
    if (status != LATHE_OK) {
        free(fresh);
        return status;
    }
    list_append(&registrations, &fresh->link);
    *added = fresh;
    return LATHE_OK;
}

/* The device's address for a byte of the host's, or 0 unless it is page-locked. */
static lathe_status find_address(const char *host, CUdeviceptr *address) {
    unsigned type = 0;
    *address = 0;
    CUpointer_attribute attributes[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                        CU_POINTER_ATTRIBUTE_DEVICE_POINTER};
    void *answers[] = {&type, address};
    TRY(CUDA_CALL(cuPointerGetAttributes, COUNT_OF(attributes), attributes, answers,
                  (uintptr_t)host));
    if (type != CU_MEMORYTYPE_HOST)
        *address = 0;
    return LATHE_OK;
}

static lathe_status refuse_part(void) {
    return FAIL(LATHE_ERROR_INVALID, "a part of it is page-locked already; register the whole "
                                     "first, or make a view of the buffer that has it");
}

/* `shared` stays NULL for memory that another library has page-locked. */
static lathe_status find_or_add(const backend_device *device, char *host, size_t size,
                                bool read_only, registration **shared) {
    *shared = find_overlap(host, size);
    if (*shared) {
        if ((*shared)->read_only && !read_only)
            return FAIL(LATHE_ERROR_INVALID, "it is registered already, as read-only");
        const bool inside =
            (*shared)->start <= host && host + size <= (*shared)->start + (*shared)->size;
        return inside ? LATHE_OK : refuse_part();
    }
    CUdeviceptr first, last;
    TRY(find_address(host, &first));
    TRY(find_address(host + size - 1, &last));
    if (!first && !last)
        return add(device, host, size, read_only, shared);
    return first && last == first + size - 1 ? LATHE_OK : refuse_part();
}

static lathe_status join(const backend_device *device, void *host, size_t size, bool read_only,
                         backend_pinned *pinned) {
    registration *shared;
    TRY(find_or_add(device, host, size, read_only, &shared));
    if (shared)
        shared->users++;
    CUdeviceptr address;
    lathe_status status = find_address(host, &address);
    if (status == LATHE_OK && !address)
        status = FAIL(LATHE_ERROR_UNSUPPORTED, "the driver gives the device no address for it");
    if (status != LATHE_OK)
        leave(shared);
    *pinned = (backend_pinned){.host = host, .handle = (void *)(uintptr_t)address};
    return status;
}

lathe_status cuda_host_register(backend_device *device, void *host, size_t size, bool read_only,
                                backend_pinned *pinned) {
    TRY(CUDA_HAS(cuMemHostRegister));
    TRY(CUDA_HAS(cuMemHostUnregister));
    cuda_scope scope;
    TRY(cuda_enter_relaxed(device, &scope));
    pthread_mutex_lock(&lock);
    const lathe_status status = join(device, host, size, read_only, pinned);
    pthread_mutex_unlock(&lock);
    cuda_leave(&scope);
    return status;
}

void cuda_host_unregister(backend_device *device, backend_pinned pinned) {
    cuda_scope scope;
    cuda_enter_to_release(device, &scope);
    pthread_mutex_lock(&lock);
    leave(find_overlap(pinned.host, 1));
    pthread_mutex_unlock(&lock);
    cuda_leave(&scope);
}
