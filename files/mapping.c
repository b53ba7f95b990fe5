/* Mapped files. No descriptor is kept, since a checkpoint may have hundreds of shards. */
#include "checkpoint.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static lathe_status fail_errno(const char *verb, const char *path) {
    const int error = errno;
    return FAIL(error == ENOENT   ? LATHE_ERROR_NOT_FOUND
                : error == ENOMEM ? LATHE_ERROR_OUT_OF_MEMORY
                                  : LATHE_ERROR_IO,
                "cannot %s %s: %s", verb, path, strerror(error));
}

static lathe_status map_descriptor(int descriptor, mapped_file *file) {
    struct stat status;
    if (fstat(descriptor, &status) != 0)
        return fail_errno("open", file->path);
    if (!S_ISREG(status.st_mode))
        return FAIL(LATHE_ERROR_IO, "cannot read %s: it is a %s, not a file", file->path,
                    S_ISDIR(status.st_mode) ? "folder" : "pipe or device");
    file->device = status.st_dev;
    file->inode = status.st_ino;
    file->size = (size_t)status.st_size;
    file->bytes =
        file->size ? mmap(NULL, file->size, PROT_READ, MAP_PRIVATE, descriptor, 0) : (void *)file;
    return file->bytes == MAP_FAILED ? fail_errno("map", file->path) : LATHE_OK;
}

lathe_status file_map(lathe_checkpoint *checkpoint, const char *path, const mapped_file **file) {
    mapped_file *mapped = arena_allocate(&checkpoint->memory, 1, sizeof *mapped);
    const char *kept_path = arena_format(&checkpoint->memory, "%s", path);
    if (!mapped || !kept_path)
        return FAIL_NO_MEMORY(path);
    mapped->path = kept_path;
    *file = mapped;
    /* O_NONBLOCK: a named pipe is refused, not waited for. */
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return fail_errno("open", path);
    const lathe_status status = map_descriptor(descriptor, mapped);
    close(descriptor);
    TRY(status);
    mapped->next = checkpoint->files;
    checkpoint->files = mapped;
    return LATHE_OK;
}

void files_unmap(lathe_checkpoint *checkpoint) {
    for (const mapped_file *file = checkpoint->files; file; file = file->next)
        if (file->size)
            munmap((void *)file->bytes, file->size);
}

lathe_status file_check_not_shortened(const mapped_file *file) {
    struct stat now;
    if (stat(file->path, &now) == 0 && now.st_dev == file->device && now.st_ino == file->inode &&
        (size_t)now.st_size < file->size)
        return FAIL_DAMAGED(file, "%s", "it ends too early, having been shortened while open");
    return LATHE_OK;
}

uint64_t little_endian(const unsigned char *bytes, size_t size) {
    uint64_t value = 0;
    while (size--)
        value = value << 8 | bytes[size];
    return value;
}
