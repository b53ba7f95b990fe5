#include "base/sized.h"

#include "base/error.h"
#include "base/util.h"

#include <string.h>

/* Anything larger is an uninitialised field, not a future release. */
enum { LARGEST_STRUCT = 4096 };

static lathe_status read_size(const void *theirs, const char *caller, size_t *size) {
    memcpy(size, theirs, sizeof *size);
    if (*size < sizeof *size || *size > LARGEST_STRUCT || *size % sizeof *size)
        return FAIL(LATHE_ERROR_INVALID, "%s: struct_size is %zu; set it to the struct's sizeof",
                    caller, *size);
    return LATHE_OK;
}

lathe_status sized_read(void *ours, size_t our_size, const void *theirs, const char *caller) {
    size_t size = 0;
    if (theirs) {
        TRY(read_size(theirs, caller, &size));
        memcpy(ours, theirs, MIN(size, our_size));
    }
    if (size < our_size)
        memset((char *)ours + size, 0, our_size - size);
    for (size_t i = our_size; i < size; i++)
        if (((const char *)theirs)[i])
            return FAIL(LATHE_ERROR_UNSUPPORTED,
                        "%s: the option at byte %zu is newer than this library (%s)", caller, i,
                        lathe_version());
    return LATHE_OK;
}

lathe_status sized_write(void *theirs, const void *ours, size_t our_size, const char *caller) {
    if (!theirs)
        return FAIL(LATHE_ERROR_INVALID, "%s: the struct to fill is NULL", caller);
    size_t size;
    TRY(read_size(theirs, caller, &size));
    memset(theirs, 0, size);
    memcpy(theirs, ours, MIN(size, our_size));
    memcpy(theirs, &size, sizeof size);
    return LATHE_OK;
}
