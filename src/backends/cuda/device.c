#include "backends/cuda/table.h"

#include <stdlib.h>

static CUresult relax(cuda_scope *scope) {
    scope->mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    const CUresult result = cuda.cuThreadExchangeStreamCaptureMode(&scope->mode);
    scope->relaxed = result == CUDA_SUCCESS;
    return result;
}

lathe_status cuda_enter_relaxed(const backend_device *device, cuda_scope *scope) {
    TRY(cuda_enter(device, scope));
    const lathe_status status = cuda_check(relax(scope), "cuThreadExchangeStreamCaptureMode");
    if (status != LATHE_OK)
        cuda_leave(scope);
    return status;
}

void cuda_enter_to_release(const backend_device *device, cuda_scope *scope) {
    scope->switched = cuda.cuCtxGetCurrent(&scope->previous) == CUDA_SUCCESS &&
                      scope->previous != device->context &&
                      cuda.cuCtxSetCurrent(device->context) == CUDA_SUCCESS;
    relax(scope);
}

lathe_status cuda_device_open(const backend_entry *entry, void *context, backend_device **device) {
    static _Atomic uint64_t serials;
    if (context)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "on CUDA, Lathe works only in the primary context");
    backend_device *opened = malloc(sizeof *opened);
    if (!opened)
        return FAIL_NO_HOST_MEMORY();
    *opened = (backend_device){.native = (CUdevice)(intptr_t)entry->native,
                               .entry = entry,
                               .serial = ++serials,
                               .lock = PTHREAD_MUTEX_INITIALIZER,
                               .clock_lock = PTHREAD_MUTEX_INITIALIZER};

    cuda_scope scope = {0};
    lathe_status status = cuda_check(relax(&scope), "cuThreadExchangeStreamCaptureMode");
    if (status == LATHE_OK)
        status = CUDA_CALL(cuDevicePrimaryCtxRetain, &opened->context, opened->native);
    cuda_leave(&scope);
    if (status != LATHE_OK) {
        free(opened);
        return status;
    }
    *device = opened;
    return LATHE_OK;
}

void cuda_device_close(backend_device *device) {
    cuda_turnstiles_free(device);
    if (device->clock_module)
        CUDA_RELEASE(device, cuModuleUnload, device->clock_module);
    cuda_scope scope = {0};
    relax(&scope);
    cuda.cuDevicePrimaryCtxRelease(device->native);
    cuda_leave(&scope);
    free(device);
}

void *cuda_device_context(backend_device *device) {
    return device->context;
}

lathe_status cuda_free_memory(backend_device *device, uint64_t *bytes) {
    size_t available = 0, total;
    TRY(CUDA_CALL_RELAXED(device, cuMemGetInfo, &available, &total));
    *bytes = available;
    return LATHE_OK;
}
