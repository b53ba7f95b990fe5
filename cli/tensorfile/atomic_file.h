/* Output files that appear whole or not at all. Failures are explained by lathe_last_error(). */
#pragma once

#include <stdbool.h>
#include <stdio.h>

typedef struct atomic_file {
    FILE *stream; /* write here; errors are noticed at the commit */
    char *path;
    char *temporary; /* its name until the commit, where it needs one */
    bool direct;     /* a pipe or a device, which is written in place */
} atomic_file;

/* Follows symbolic links, and keeps the permissions of a file that it replaces. The descriptor is
 * closed on exec. "-" is standard output. */
bool atomic_file_open(atomic_file *file, const char *path);

/* Both end the file. Discarding one that is zeroed, or already ended, does nothing. */
bool atomic_file_commit(atomic_file *file);
void atomic_file_discard(atomic_file *file);

/* Whether atomic_file_open() is likely to succeed. It leaves nothing behind. */
bool atomic_file_check(const char *path);

bool atomic_file_is_stdout(const char *path);

/* Whether writing one would replace the other, however they are spelled. */
bool atomic_file_same(const char *first, const char *second);

/* Open, write and commit. */
bool atomic_file_write(const char *path, const void *data, size_t size);
