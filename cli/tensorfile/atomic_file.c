#include "atomic_file.h"
#include "internal.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_LINKS = 40, MAX_NAME_TRIES = 1000 };

static bool refuse_errno(const char *path) {
    return REFUSE("cannot write %s: %s", path, strerror(errno ? errno : EIO));
}

/* The path of `name` in the folder that holds `path`. */
static char *beside(const char *path, const char *name) {
    const char *slash = *name == '/' ? NULL : strrchr(path, '/');
    char *joined;
    return asprintf(&joined, "%.*s%s", slash ? (int)(slash + 1 - path) : 0, path, name) < 0
               ? NULL
               : joined;
}

/* Unlike realpath(), this also follows a link whose target does not exist yet. */
static char *follow_links(const char *path) {
    char *current = strdup(path);
    for (int links = 0; current && links < MAX_LINKS; links++) {
        char target[PATH_MAX] = {0};
        if (readlink(current, target, sizeof target - 1) < 0)
            return current;
        char *next = beside(current, target);
        free(current);
        current = next;
    }
    errno = current ? ELOOP : ENOMEM;
    free(current);
    return NULL;
}

bool atomic_file_is_stdout(const char *path) {
    return strcmp(path, "-") == 0 || strcmp(path, "/dev/stdout") == 0 ||
           strcmp(path, "/dev/fd/1") == 0;
}

static bool is_stream(const char *path) {
    struct stat status;
    return atomic_file_is_stdout(path) || strncmp(path, "/dev/std", 8) == 0 ||
           strncmp(path, "/dev/fd/", 8) == 0 ||
           (stat(path, &status) == 0 && !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode));
}

/* Gives an unnamed file a free temporary name or, for a descriptor of -1, creates a file with one.
 * Returns its descriptor, or -1. */
static int take_temporary_name(atomic_file *file, int descriptor) {
    for (int attempt = 0; attempt < MAX_NAME_TRIES; attempt++) {
        char name[48], source[32];
        snprintf(name, sizeof name, ".lathe-%d-%d.tmp", (int)getpid(), attempt);
        snprintf(source, sizeof source, "/proc/self/fd/%d", descriptor);
        char *path = beside(file->path, name);
        if (!path)
            return -1;
        const int result = descriptor < 0
                               ? open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)
                               : linkat(AT_FDCWD, source, AT_FDCWD, path, AT_SYMLINK_FOLLOW);
        if (result >= 0) {
            file->temporary = path;
            return descriptor < 0 ? result : descriptor;
        }
        free(path);
        if (errno != EEXIST)
            break;
    }
    return -1;
}

/* An unnamed file where the system has them, so that a killed process leaves nothing behind. */
static int create_temporary(atomic_file *file) {
    struct stat old;
    const bool replacing = stat(file->path, &old) == 0;
    if (replacing && S_ISDIR(old.st_mode)) {
        errno = EISDIR;
        return -1;
    }
    if (replacing ? access(file->path, W_OK) != 0 : errno != ENOENT)
        return -1;
    char *folder = beside(file->path, ".");
    int descriptor = folder && access("/proc/self/fd", X_OK) == 0
                         ? open(folder, O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666)
                         : -1;
    free(folder);
    if (descriptor < 0)
        descriptor = take_temporary_name(file, -1);
    if (descriptor >= 0 && replacing)
        fchmod(descriptor, old.st_mode & 0777);
    return descriptor;
}

static int open_stream(const char *path) {
    return atomic_file_is_stdout(path) ? fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)
                                       : open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
}

bool atomic_file_open(atomic_file *file, const char *path) {
    *file = (atomic_file){.direct = is_stream(path)};
    file->path = file->direct ? strdup(path) : follow_links(path);
    int descriptor = -1;
    if (file->path)
        descriptor = file->direct ? open_stream(path) : create_temporary(file);
    file->stream = descriptor < 0 ? NULL : fdopen(descriptor, "w");
    if (file->stream)
        return true;
    refuse_errno(path);
    if (descriptor >= 0)
        close(descriptor);
    atomic_file_discard(file);
    return false;
}

static bool publish(atomic_file *file) {
    if (fflush(file->stream) != 0 || ferror(file->stream))
        return false;
    if (file->direct)
        return true;
    const int descriptor = fileno(file->stream);
    if ((fsync(descriptor) != 0 && errno != EINVAL) ||
        (!file->temporary && take_temporary_name(file, descriptor) < 0) ||
        rename(file->temporary, file->path) != 0)
        return false;
    free(file->temporary);
    file->temporary = NULL;
    return true;
}

bool atomic_file_commit(atomic_file *file) {
    const bool published = publish(file) || refuse_errno(file->path);
    atomic_file_discard(file);
    return published;
}

void atomic_file_discard(atomic_file *file) {
    if (file->stream)
        fclose(file->stream);
    if (file->temporary)
        unlink(file->temporary);
    free(file->temporary);
    free(file->path);
    *file = (atomic_file){0};
}

bool atomic_file_check(const char *path) {
    atomic_file file = {0};
    /* Opening a pipe and closing it again would end its reader's input. */
    const bool writable = is_stream(path) || atomic_file_open(&file, path);
    atomic_file_discard(&file);
    return writable;
}

/* A file that may not exist yet is known by its folder and its name there. */
typedef struct place {
    struct stat folder;
    char name[NAME_MAX + 1];
} place;

static bool find_place(const char *path, place *found) {
    char *target = follow_links(path), *folder = target ? beside(target, ".") : NULL;
    const bool known = folder && stat(folder, &found->folder) == 0;
    if (known)
        snprintf(found->name, sizeof found->name, "%s", target + strlen(folder) - 1);
    free(target);
    free(folder);
    return known;
}

bool atomic_file_same(const char *first, const char *second) {
    if (is_stream(first) || is_stream(second))
        return strcmp(first, second) == 0 ||
               (atomic_file_is_stdout(first) && atomic_file_is_stdout(second));
    place a, b;
    return find_place(first, &a) && find_place(second, &b) && a.folder.st_dev == b.folder.st_dev &&
           a.folder.st_ino == b.folder.st_ino && strcmp(a.name, b.name) == 0;
}

bool atomic_file_write(const char *path, const void *data, size_t size) {
    atomic_file file;
    if (!atomic_file_open(&file, path))
        return false;
    fwrite(data, 1, size, file.stream);
    return atomic_file_commit(&file);
}
