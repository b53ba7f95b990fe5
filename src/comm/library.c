#include "comm/library.h"

#include "backends/cuda/toolkit.h"
#include "base/system/file.h"
#include "base/system/fork_guard.h"
#include "base/util.h"

#include <dlfcn.h>
#include <pthread.h>

#define SONAME "libnccl.so.2"
#define VARIABLE "LATHE_NCCL"

enum { MAJOR = 2, OLDEST_VERSION = 21800 };

nccl_api nccl;

/* One that the process already has comes first, since the caller's communicators are its own. */
static lathe_status open_library(toolkit_library *found, void **library) {
    *found = (toolkit_library){.path = SONAME};
    *library = environment_value(VARIABLE) ? NULL : dlopen(SONAME, RTLD_LAZY | RTLD_NOLOAD);
    if (*library)
        return LATHE_OK;
    const toolkit_query query = {.library = "nccl", .variable = VARIABLE, .package = "nccl"};
    TRY(toolkit_find_major(&query, MAJOR, found));
    return dynlib_open(found->path, library) == LATHE_OK ? LATHE_OK : LATHE_ERROR_UNSUPPORTED;
}

static lathe_status load(void) {
#define DYNLIB_TABLE nccl_api
    static const dynlib_symbol symbols[] = {NCCL_FUNCTIONS(DYNLIB_SYMBOL)};
    toolkit_library found;
    void *library;
    TRY(fork_guard_arm());
    TRY(open_library(&found, &library));
    TRY(dynlib_bind(library, found.path, symbols, COUNT_OF(symbols), &nccl));
    int version = 0;
    nccl.version(&version);
    if (version < OLDEST_VERSION)
        return FAIL(LATHE_ERROR_UNSUPPORTED,
                    "%s is version %d.%d, and 2.18 is the oldest that works", found.path,
                    version / 10000, version / 100 % 100);
    return LATHE_OK;
}

lathe_status nccl_load(const char *caller) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static bool loaded;
    TRY(fork_check(caller));
    pthread_mutex_lock(&lock);
    const lathe_status status = loaded ? LATHE_OK : load();
    loaded = status == LATHE_OK;
    pthread_mutex_unlock(&lock);
    if (status != LATHE_OK)
        return FAIL(status, "%s needs NCCL: %s", caller, lathe_last_error());
    return LATHE_OK;
}

lathe_status nccl_check(int result, const char *caller) {
    if (!nccl_has_failed(result))
        return LATHE_OK;
    const bool misused = result == NCCL_INVALID_ARGUMENT || result == NCCL_INVALID_USAGE;
    const char *detail = nccl.last_error(NULL);
    return FAIL(result == NCCL_REMOTE_ERROR ? LATHE_ERROR_RANK_LOST
                : misused                   ? LATHE_ERROR_INVALID
                                            : LATHE_ERROR_DRIVER,
                "%s: NCCL failed: %s%s%s", caller, nccl.error_name(result), *detail ? ": " : "",
                detail);
}
