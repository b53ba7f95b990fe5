/* The CUDA driver's table of functions, and its errors as statuses. */
#pragma once

#include "backends/cuda/functions.h"
#include "base/dynlib.h"
#include "base/error.h"
#include "cuda_types.h"

typedef struct cuda_api {
    CUDA_FUNCTIONS(DYNLIB_FIELD)
    int version; /* 12040 for 12.4 */
} cuda_api;

/* Filled before any CUDA device is listed, and constant from then on. */
extern cuda_api cuda;

/* Loads and initialises the driver, or says why not and what to install. */
lathe_status cuda_load(void);

/* "CUDA_ERROR_INVALID_VALUE". */
const char *cuda_error_name(CUresult result);

/* Sets the message from what was tried and the driver's name for the error. Errors that poison the
 * context become LATHE_ERROR_DEVICE_LOST. */
__attribute__((cold)) lathe_status cuda_fail(CUresult result, const char *tried);

static inline lathe_status cuda_check(CUresult result, const char *tried) {
    if (result == CUDA_SUCCESS)
        return LATHE_OK;
    const lathe_status status = cuda_fail(result, tried);
    if (status == LATHE_OK)
        __builtin_unreachable();
    return status;
}

/* `TRY(CUDA_CALL(cuEventRecord, event, stream))` */
#define CUDA_CALL(function, ...) cuda_check(cuda.function(__VA_ARGS__), #function)

/* `TRY(CUDA_HAS(cuMemHostRegister))`, for an optional function. */
#define CUDA_HAS(function)                                                                         \
    (cuda.function ? LATHE_OK                                                                      \
                   : FAIL(LATHE_ERROR_UNSUPPORTED,                                                 \
                          "the CUDA driver lacks " #function "; install a newer one"))
