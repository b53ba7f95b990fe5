/* Files and folders. An int result is 0 or an errno value; the error message is left alone. */
#pragma once

#include "base/hash.h"
#include "base/text.h"

#include <limits.h>

/* Appends the contents. EFBIG past `limit` bytes, at once for a regular file. */
int file_read(const char *path, size_t limit, text *contents);
int file_read_open(int file, size_t limit, text *contents);
int file_write_all(int file, const void *data, size_t size);

/* Writing past `ulimit -f` would kill the process. */
bool file_size_is_allowed(uint64_t size);

/* Makes the folder and its missing parents, private to the user. */
int folder_make(const char *path);

bool is_file(const char *path);
bool is_folder(const char *path);

/* False if the path does not fit. */
bool path_format(char path[PATH_MAX], const char *format, ...) PRINTF_LIKE(2);

/* What follows the last slash, and what precedes it ("." if there is none). */
const char *path_name(const char *path);
bool path_folder(char folder[PATH_MAX], const char *path);

/* Another name for a folder, free of spaces and quotes, until the set `aliases` is closed. */
bool folder_alias_open(const char *path, text *aliases, char alias[PATH_MAX]);
void folder_aliases_close(text *aliases);

/* Folds in which version of a file this is (its real path, size and time) without reading it. */
void hash_add_file_identity(hash128 *key, const char *path);

/* NULL if the variable is unset or empty. */
const char *environment_value(const char *name);
