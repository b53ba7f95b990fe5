/* The cache's folders and files, for the files of src/cache. docs/formats.md describes them. */
#pragma once

#include "base/system/file.h"
#include "cache/store.h"

#include <sys/stat.h>

#define LEDGER_NAME "ledger.lathe"
#define ENTRY_SUFFIX ".lathe"
#define TEMPORARY_SUFFIX ".lathe-part"

enum { ENTRY_NAME_SIZE = 80 };

typedef struct cache_settings {
    char path[PATH_MAX]; /* "" if there is none */
    uint64_t max_bytes;
    const char *problem; /* NULL if the cache is to be used */
} cache_settings;

void cache_read_settings(cache_settings *settings);

/* A descriptor of the section's folder, or -1 with errno set: EPERM if the folder is another
 * user's, or if others may write to it. */
int section_open(const cache_settings *settings, store_section section, bool create);

/* Calls `visit` for each of Lathe's own entries, finished or not. Returns 0 or an errno value, and
 * stops at the first that `visit` returns. */
typedef int entry_visitor(void *user, int folder, const char *name, const struct stat *status);
int section_visit(int folder, entry_visitor *visit, void *user);

/* Reads the entry of that name as store_load() would, without counting that as a use. */
bool entry_peek(int folder, const char *name, text *payload);

/* Counts a new file of that size, and drops the least recently used if the cap is passed. */
void ledger_add(int folder, uint64_t size, uint64_t max_bytes);
