#include "cache/layout.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

enum { DEFAULT_MAX_BYTES = 1 << 30 };

static bool is_any_of(const char *word, const char *const *choices) {
    for (; *choices; choices++)
        if (strcasecmp(word, *choices) == 0)
            return true;
    return false;
}

/* "500000", "64K", "512 MB", "2GiB". */
static bool parse_size(const char *string, uint64_t *bytes) {
    static const char units[] = "KMGT";
    char *end;
    errno = 0;
    const uint64_t number = strtoull(string, &end, 10);
    if (errno || !isdigit((unsigned char)*string))
        return false;
    end += *end == ' ';
    const char *unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
    const int shift = unit ? 10 * (int)(unit - units + 1) : 0;
    *bytes = number << shift;
    return *bytes >> shift == number &&
           is_any_of(unit ? end + 1 : end, (const char *const[]){"", "B", "iB", NULL});
}

static bool find_path(char path[PATH_MAX]) {
    const char *chosen = environment_value("LATHE_CACHE_DIR");
    const char *xdg = environment_value("XDG_CACHE_HOME");
    const char *home = environment_value("HOME");
    if (chosen)
        return path_format(path, "%s", chosen);
    if (xdg && *xdg == '/')
        return path_format(path, "%s/lathe", xdg);
    return home && is_folder(home) && path_format(path, "%s/.cache/lathe", home);
}

void cache_read_settings(cache_settings *settings) {
    const char *size = environment_value("LATHE_CACHE_SIZE");
    const char *mode = environment_value("LATHE_CACHE");
    settings->problem = NULL;
    settings->max_bytes = DEFAULT_MAX_BYTES;
    if (!find_path(settings->path)) {
        settings->path[0] = '\0';
        settings->problem = "there is no home folder; set LATHE_CACHE_DIR";
    }
    if (size && !parse_size(size, &settings->max_bytes)) {
        settings->max_bytes = 0;
        settings->problem = "LATHE_CACHE_SIZE is not a whole number of bytes, K, M or G";
    }
    if (mode && is_any_of(mode, (const char *const[]){"off", "0", "no", "false", NULL}))
        settings->problem = "LATHE_CACHE switches it off";
}

int section_open(const cache_settings *settings, store_section section, bool create) {
    char path[PATH_MAX];
    if (!path_format(path, "%s/%s", settings->path,
                     section == STORE_TUNING ? "tuning" : "programs")) {
        errno = ENAMETOOLONG;
        return -1;
    }
    const int error = create ? folder_make(path) : 0;
    if (error) {
        errno = error;
        return -1;
    }
    const int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct stat status;
    if (folder >= 0 && (fstat(folder, &status) != 0 || status.st_uid != geteuid() ||
                        status.st_mode & (S_IWGRP | S_IWOTH))) {
        close(folder);
        errno = EPERM;
        return -1;
    }
    return folder;
}

static bool is_entry_name(const char *name) {
    const size_t digits = strspn(name, "0123456789abcdef");
    return digits == HASH_HEX_SIZE - 1 && strlen(name) < ENTRY_NAME_SIZE &&
           (strcmp(name + digits, ENTRY_SUFFIX) == 0 || ends_with(name, TEMPORARY_SUFFIX));
}

int section_visit(int folder, entry_visitor *visit, void *user) {
    const int copy = openat(folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *listing = copy < 0 ? NULL : fdopendir(copy);
    if (!listing) {
        const int error = errno;
        if (copy >= 0)
            close(copy);
        return error;
    }
    int error = 0;
    for (const struct dirent *entry; !error && (entry = readdir(listing));) {
        struct stat status;
        if (is_entry_name(entry->d_name) &&
            fstatat(folder, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
            S_ISREG(status.st_mode))
            error = visit(user, folder, entry->d_name, &status);
    }
    closedir(listing);
    return error;
}
