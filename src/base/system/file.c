#include "base/system/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

enum { PIPE_CHUNK = 1 << 16 };

int file_read_open(int file, size_t limit, text *contents) {
    struct stat status;
    if (fstat(file, &status) != 0)
        return errno;
    const bool regular = S_ISREG(status.st_mode) && status.st_size > 0;
    if (regular && (uint64_t)status.st_size > limit)
        return EFBIG;
    const size_t start = contents->size, chunk = regular ? (size_t)status.st_size : PIPE_CHUNK;
    for (;;) {
        const size_t before = contents->size;
        char *room = text_extend(contents, regular ? chunk - (before - start) : chunk);
        if (!room)
            return ENOMEM;
        const ssize_t count = read(file, room, contents->size - before);
        const int error = count < 0 ? errno : 0;
        text_truncate(contents, before + (count > 0 ? (size_t)count : 0));
        if (error && error != EINTR)
            return error;
        if (contents->size - start > limit)
            return EFBIG;
        if (count == 0 || (regular && contents->size - start == chunk))
            return 0;
    }
}

int file_read(const char *path, size_t limit, text *contents) {
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return errno;
    const int error = file_read_open(file, limit, contents);
    close(file);
    return error;
}

int file_write_all(int file, const void *data, size_t size) {
    for (size_t done = 0; done < size;) {
        const ssize_t count = write(file, (const char *)data + done, size - done);
        if (count < 0 && errno != EINTR)
            return errno;
        done += count > 0 ? (size_t)count : 0;
    }
    return 0;
}

bool file_size_is_allowed(uint64_t size) {
    struct rlimit limit;
    return getrlimit(RLIMIT_FSIZE, &limit) != 0 || size <= limit.rlim_cur;
}

int folder_make(const char *path) {
    if (mkdir(path, S_IRWXU) == 0 || errno == EEXIST)
        return 0;
    const int error = errno;
    char parent[PATH_MAX];
    if (error != ENOENT || !path_folder(parent, path) || strlen(parent) >= strlen(path))
        return error;
    const int parent_error = folder_make(parent);
    if (parent_error)
        return parent_error;
    return mkdir(path, S_IRWXU) == 0 || errno == EEXIST ? 0 : errno;
}

bool is_file(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

bool is_folder(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool path_format(char path[PATH_MAX], const char *format, ...) {
    va_list args;
    va_start(args, format);
    const int length = vsnprintf(path, PATH_MAX, format, args);
    va_end(args);
    return length >= 0 && length < PATH_MAX;
}

const char *path_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

bool path_folder(char folder[PATH_MAX], const char *path) {
    const char *slash = strrchr(path, '/');
    if (!slash)
        return path_format(folder, ".");
    return path_format(folder, "%.*s", slash == path ? 1 : (int)(slash - path), path);
}

bool folder_alias_open(const char *path, text *aliases, char alias[PATH_MAX]) {
    const int folder = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return false;
    text_append(aliases, &folder, sizeof folder);
    if (aliases->failed)
        close(folder);
    return !aliases->failed && path_format(alias, "/proc/self/fd/%d", folder);
}

void folder_aliases_close(text *aliases) {
    for (size_t at = 0; at < aliases->size; at += sizeof(int)) {
        int folder;
        memcpy(&folder, aliases->data + at, sizeof folder);
        close(folder);
    }
    text_free(aliases);
}

void hash_add_file_identity(hash128 *key, const char *path) {
    char real[PATH_MAX];
    struct stat status = {0};
    hash_add_string(key, realpath(path, real) && stat(real, &status) == 0 ? real : path);
    hash_add_number(key, (uint64_t)status.st_size);
    hash_add_number(key, (uint64_t)status.st_mtim.tv_sec);
    hash_add_number(key, (uint64_t)status.st_mtim.tv_nsec);
}

const char *environment_value(const char *name) {
    const char *value = secure_getenv(name);
    return value && *value ? value : NULL;
}
