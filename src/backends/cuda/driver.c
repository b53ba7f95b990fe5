#include "backends/cuda/driver.h"

#include "base/util.h"

#define LIBRARY "libcuda.so.1"
#define INSTALL "install NVIDIA's driver, release 525 (CUDA 12.0) or later"

enum { OLDEST_VERSION = 12000 };

cuda_api cuda;

#define DYNLIB_TABLE cuda_api
static const dynlib_symbol symbols[] = {CUDA_FUNCTIONS(DYNLIB_SYMBOL)};

/* Enough to tell what is wrong with a library that lacks the rest. */
static const dynlib_symbol first_symbols[] = {
    DYNLIB_SYMBOL(REQUIRED, , cuInit, "cuInit", )
        DYNLIB_SYMBOL(REQUIRED, , cuDriverGetVersion, "cuDriverGetVersion", )
            DYNLIB_SYMBOL(REQUIRED, , cuGetErrorName, "cuGetErrorName", )
                DYNLIB_SYMBOL(REQUIRED, , cuGetErrorString, "cuGetErrorString", )};

static lathe_status initialise(void) {
    const CUresult result = cuda.cuInit(0);
    switch (result) {
    case CUDA_SUCCESS: return LATHE_OK;
    case CUDA_ERROR_STUB_LIBRARY:
        return FAIL(LATHE_ERROR_NOT_FOUND,
                    LIBRARY " is the toolkit's stub, not a driver (CUDA_ERROR_STUB_LIBRARY): take "
                            "its stubs folder out of LD_LIBRARY_PATH, or " INSTALL);
    case CUDA_ERROR_NO_DEVICE:
        return FAIL(LATHE_ERROR_NOT_FOUND,
                    "the CUDA driver found no GPU (CUDA_ERROR_NO_DEVICE): check nvidia-smi and "
                    "CUDA_VISIBLE_DEVICES, and in a container, that it was given the GPU");
    case CUDA_ERROR_SYSTEM_DRIVER_MISMATCH:
        return FAIL(LATHE_ERROR_DRIVER,
                    LIBRARY " and NVIDIA's kernel module are of different releases "
                            "(CUDA_ERROR_SYSTEM_DRIVER_MISMATCH): reboot, or reinstall the driver");
    default: return cuda_fail(result, "cuInit");
    }
}

lathe_status cuda_load(void) {
    void *library;
    if (dynlib_open(LIBRARY, &library) != LATHE_OK)
        return FAIL(LATHE_ERROR_NOT_FOUND, "no CUDA driver (%s): for an NVIDIA GPU, " INSTALL,
                    lathe_last_error());
    if (dynlib_bind(library, LIBRARY, first_symbols, COUNT_OF(first_symbols), &cuda) != LATHE_OK)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "%s: " INSTALL, lathe_last_error());
    TRY(initialise());
    TRY(CUDA_CALL(cuDriverGetVersion, &cuda.version));
    if (cuda.version < OLDEST_VERSION)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "the driver is too old, at CUDA %d.%d: " INSTALL,
                    cuda.version / 1000, cuda.version % 1000 / 10);
    if (dynlib_bind(library, LIBRARY, symbols, COUNT_OF(symbols), &cuda) != LATHE_OK)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "%s: " INSTALL, lathe_last_error());
    return LATHE_OK;
}

const char *cuda_error_name(CUresult result) {
    const char *name = NULL;
    return cuda.cuGetErrorName(result, &name) == CUDA_SUCCESS && name ? name : "unnamed CUDA error";
}

static lathe_status status_of(CUresult result) {
    switch (result) {
    case CUDA_ERROR_OUT_OF_MEMORY: return LATHE_ERROR_OUT_OF_MEMORY;
    case CUDA_ERROR_NOT_READY: return LATHE_ERROR_NOT_READY;
    case CUDA_ERROR_NOT_FOUND: return LATHE_ERROR_NOT_FOUND;
    case CUDA_ERROR_NOT_SUPPORTED:
    case CUDA_ERROR_CALL_REQUIRES_NEWER_DRIVER: return LATHE_ERROR_UNSUPPORTED;
    case CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES:
    case CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE:
    case CUDA_ERROR_INVALID_CLUSTER_SIZE: return LATHE_ERROR_INVALID;
    case CUDA_ERROR_ECC_UNCORRECTABLE:
    case CUDA_ERROR_NVLINK_UNCORRECTABLE:
    case CUDA_ERROR_CONTAINED:
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED:
    case CUDA_ERROR_TENSOR_MEMORY_LEAK:
    case CUDA_ERROR_MPS_CLIENT_TERMINATED:
    case CUDA_ERROR_EXTERNAL_DEVICE: return LATHE_ERROR_DEVICE_LOST;
    default: return LATHE_ERROR_DRIVER;
    }
}

static const char *advice_on_loss(CUresult result) {
    switch (result) {
    case CUDA_ERROR_ECC_UNCORRECTABLE:
    case CUDA_ERROR_NVLINK_UNCORRECTABLE:
    case CUDA_ERROR_MPS_CLIENT_TERMINATED:
    case CUDA_ERROR_EXTERNAL_DEVICE: return "; the device is lost until the process restarts";
    default:
        return "; the device is lost until the process restarts, and compute-sanitizer can find "
               "the kernel at fault";
    }
}

lathe_status cuda_fail(CUresult result, const char *tried) {
    const char *meaning = NULL;
    if (cuda.cuGetErrorString(result, &meaning) != CUDA_SUCCESS || !meaning)
        meaning = "no description";
    const lathe_status status = status_of(result);
    return FAIL(status, "%s failed: %s (%d, %s)%s", tried, cuda_error_name(result), (int)result,
                meaning, status == LATHE_ERROR_DEVICE_LOST ? advice_on_loss(result) : "");
}
