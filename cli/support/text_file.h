/* Small text files, as editors, shells and spreadsheets save them. */
#pragma once

#include <stddef.h>

/* "-" is standard input. Returns an exit status; free the bytes after a failure too. */
int read_small_file(const char *path, size_t limit, char **bytes, size_t *size);

/* UTF-8 without a byte-order mark, from UTF-8, UTF-16 or Windows-1252. The caller frees it. NULL
 * with errno EILSEQ for what is not text, or ENOMEM. */
char *decode_text(const void *bytes, size_t size, size_t *length);
