#include "ops/matmul/cublaslt/library.h"

#include "backends/cuda/driver.h"
#include "backends/cuda/toolkit.h"
#include "base/util.h"
#include "core/memory/reclaim.h"

#include <string.h>
#include <sys/stat.h>

enum { MAX_CARDS = 256 };

cublaslt_api cublaslt;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool loaded;
/* Kept for the life of the process, because destroying one waits for the whole card. */
static lt_handle handles[MAX_CARDS];

static lathe_status find(toolkit_library *found) {
    const toolkit_query query = {.library = "cublasLt",
                                 .variable = "LATHE_CUBLASLT",
                                 .package = "cublas",
                                 .driver_version = cuda.version};
    return toolkit_find(&query, found);
}

/* Its name and size tell releases apart, and cost far less than loading it to ask. */
lathe_status cublaslt_locate(hash128 *identity) {
    toolkit_library found;
    TRY(find(&found));
    struct stat file;
    hash_add_string(identity, strrchr(found.path, '/'));
    hash_add_number(identity, stat(found.path, &file) == 0 ? (uint64_t)file.st_size : 0);
    return LATHE_OK;
}

static lathe_status load(void) {
#define DYNLIB_TABLE cublaslt_api
    static const dynlib_symbol symbols[] = {CUBLASLT_FUNCTIONS(DYNLIB_SYMBOL)};
    toolkit_library found;
    TRY(find(&found));
    void *library;
    if (dynlib_open(found.path, &library) != LATHE_OK ||
        dynlib_bind(library, found.path, symbols, COUNT_OF(symbols), &cublaslt) != LATHE_OK)
        return LATHE_ERROR_UNSUPPORTED;
    const size_t major = cublaslt.version() / 10000;
    if (major < 12 || major > (size_t)cuda.version / 1000)
        return FAIL(LATHE_ERROR_UNSUPPORTED,
                    "%s is cuBLASLt %zu, but it must be from 12 to the driver's CUDA version, %d",
                    found.path, major, cuda.version / 1000);
    loaded = true;
    return LATHE_OK;
}

static lathe_status open_locked(lathe_device *device, lt_handle *handle) {
    const uint32_t card = device->info->id.index;
    if (!loaded)
        TRY(load());
    if (!handles[card]) {
        lt_handle made;
        int result = cublaslt.create(&made);
        /* On a full card it may also say that it is not initialised. */
        if (result != LT_SUCCESS) {
            device_reclaim(device);
            result = cublaslt.create(&made);
        }
        const lathe_status status = cublaslt_check(result, "cublasLtCreate");
        if (status != LATHE_OK)
            return status == LATHE_ERROR_OUT_OF_MEMORY ? status : LATHE_ERROR_UNSUPPORTED;
        handles[card] = made;
    }
    *handle = handles[card];
    return LATHE_OK;
}

lathe_status cublaslt_open(const lathe_device *device, lt_handle *handle) {
    if (device->info->id.index >= MAX_CARDS)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "cuBLASLt is used on the first %d cards", MAX_CARDS);
    pthread_mutex_lock(&lock);
    const lathe_status status = open_locked((lathe_device *)device, handle);
    pthread_mutex_unlock(&lock);
    return status;
}

lathe_status cublaslt_check(int status, const char *tried) {
    if (status == LT_SUCCESS)
        return LATHE_OK;
    return FAIL(status == LT_NOT_SUPPORTED  ? LATHE_ERROR_UNSUPPORTED
                : status == LT_ALLOC_FAILED ? LATHE_ERROR_OUT_OF_MEMORY
                                            : LATHE_ERROR_DRIVER,
                "%s: %s", tried, cublaslt.status_name(status));
}
