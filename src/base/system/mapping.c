#include "base/system/mapping.h"

#include "base/error.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define MAPS "/proc/self/maps"

lathe_status mapping_check(const void *start, size_t size, bool *read_only) {
    FILE *maps = fopen(MAPS, "re");
    if (!maps)
        return FAIL(LATHE_ERROR_IO, "cannot read " MAPS ": %s", strerror(errno));
    *read_only = false;
    uintptr_t reached = (uintptr_t)start, from, to;
    char access[5];
    /* NOLINTNEXTLINE(cert-err34-c): the kernel writes these numbers, in rising order */
    while (fscanf(maps, "%" SCNxPTR "-%" SCNxPTR " %4s%*[^\n]", &from, &to, access) == 3 &&
           reached - (uintptr_t)start < size && from <= reached) {
        if (to <= reached)
            continue;
        if (access[0] != 'r')
            break;
        *read_only |= access[1] != 'w';
        reached = to;
    }
    fclose(maps);
    if (reached - (uintptr_t)start < size)
        return FAIL(LATHE_ERROR_INVALID, "the process can read only the first %zu of them",
                    (size_t)(reached - (uintptr_t)start));
    return LATHE_OK;
}
