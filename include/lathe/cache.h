/* The disk cache of compiled programs and tuning results. The environment sets it up:
 *
 *   LATHE_CACHE_DIR    its folder; else $XDG_CACHE_HOME/lathe, else ~/.cache/lathe
 *   LATHE_CACHE_SIZE   the cap on programs, in bytes or with K, M or G; 1G by default
 *   LATHE_CACHE=off    switches it off
 *
 * Any number of processes may share it. Whatever goes wrong with it, builds go on uncached. */
#ifndef LATHE_CACHE_H
#define LATHE_CACHE_H

#include <lathe/status.h>

/* The strings are never NULL, and are valid until this thread asks again. */
typedef struct lathe_cache_info {
    size_t struct_size;
    const char *path;    /* "" if there is no folder for it */
    const char *problem; /* why nothing can be stored; "" if all is well */
    uint64_t program_count;
    uint64_t program_bytes;
    uint64_t max_program_bytes; /* beyond it, the least recently used are dropped */
    uint64_t tuning_count;      /* tuning results are outside the cap, and never dropped */
    uint64_t tuning_bytes;
    /* Those of them that plans pass over, because the kernel that won or the vendor's library that
     * took part has changed since. Tuning again replaces them. */
    uint64_t stale_tuning_count;
} lathe_cache_info;

LATHE_API lathe_status lathe_cache_get_info(lathe_cache_info *info);

enum {
    LATHE_CACHE_PROGRAMS = 1 << 0,
    LATHE_CACHE_TUNING = 1 << 1,
};

/* Removes those parts. Files that Lathe did not write are left alone. */
LATHE_API lathe_status lathe_cache_clear(uint32_t parts);

#endif
