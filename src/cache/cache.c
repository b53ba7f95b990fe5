#include "cache/cache.h"

#include "cache/layout.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

typedef struct tally {
    uint64_t count, bytes, stale;
    bool (*is_stale)(const char *result); /* NULL for programs */
} tally;

static int count_entry(void *user, int folder, const char *name, const struct stat *status) {
    tally *total = user;
    total->count += ends_with(name, ENTRY_SUFFIX);
    total->bytes += (uint64_t)status->st_size;
    text result = {0};
    if (total->is_stale && entry_peek(folder, name, &result))
        total->stale += total->is_stale(text_string(&result));
    text_free(&result);
    return 0;
}

static int remove_entry(void *user, int folder, const char *name, const struct stat *status) {
    (void)user, (void)status;
    return unlinkat(folder, name, 0) == 0 || errno == ENOENT ? 0 : errno;
}

static const char *describe_error(int error) {
    return error == EPERM ? "its folders belong to another user, or others may write to them"
                          : strerror(error);
}

static int count_section(const cache_settings *settings, store_section section, tally *total) {
    const int folder = section_open(settings, section, false);
    if (folder < 0)
        return errno == ENOENT ? 0 : errno;
    const int error = section_visit(folder, count_entry, total);
    close(folder);
    return error;
}

/* Whether the folder could be written to or made, found without making it. */
static int check_writable(const char *path) {
    char parent[PATH_MAX];
    if (access(path, W_OK | X_OK) == 0)
        return 0;
    const int error = errno;
    return error == ENOENT && path_folder(parent, path) && strcmp(parent, path) != 0
               ? check_writable(parent)
               : error;
}

lathe_status cache_get_info(bool (*is_stale)(const char *result), lathe_cache_info *info) {
    static _Thread_local cache_settings settings;
    cache_read_settings(&settings);
    tally programs = {0}, tuning = {.is_stale = is_stale};
    if (settings.path[0]) {
        char folder[PATH_MAX];
        int error = count_section(&settings, STORE_PROGRAMS, &programs);
        if (!error)
            error = count_section(&settings, STORE_TUNING, &tuning);
        if (error == ENOMEM)
            return FAIL_NO_HOST_MEMORY();
        if (!error && path_format(folder, "%s/programs", settings.path))
            error = check_writable(folder);
        if (error && !settings.problem)
            settings.problem = describe_error(error);
    }
    *info = (lathe_cache_info){
        .path = settings.path,
        .problem = settings.problem ? settings.problem : "",
        .program_count = programs.count,
        .program_bytes = programs.bytes,
        .max_program_bytes = settings.max_bytes,
        .tuning_count = tuning.count,
        .tuning_bytes = tuning.bytes,
        .stale_tuning_count = tuning.stale,
    };
    return LATHE_OK;
}

static lathe_status clear_section(const cache_settings *settings, store_section section) {
    const int folder = section_open(settings, section, false);
    int error = folder < 0 ? errno : section_visit(folder, remove_entry, NULL);
    if (folder >= 0) {
        if (!error)
            error = remove_entry(NULL, folder, LEDGER_NAME, NULL);
        close(folder);
    }
    if (error == ENOMEM)
        return FAIL_NO_HOST_MEMORY();
    if (error && error != ENOENT)
        return FAIL(LATHE_ERROR_IO, "cannot clear the cache in %s: %s", settings->path,
                    describe_error(error));
    return LATHE_OK;
}

lathe_status lathe_cache_clear(uint32_t parts) {
    if (!parts || parts & ~(uint32_t)(LATHE_CACHE_PROGRAMS | LATHE_CACHE_TUNING))
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: parts is 0x%x; give LATHE_CACHE_PROGRAMS, LATHE_CACHE_TUNING or both",
                    __func__, parts);
    cache_settings settings;
    cache_read_settings(&settings);
    if (settings.path[0] && parts & LATHE_CACHE_PROGRAMS)
        TRY(clear_section(&settings, STORE_PROGRAMS));
    if (settings.path[0] && parts & LATHE_CACHE_TUNING)
        TRY(clear_section(&settings, STORE_TUNING));
    return LATHE_OK;
}
