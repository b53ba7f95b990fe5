/* A growing string, which may also hold bytes. It starts as {0}. A failed allocation is remembered
 * and later appends do nothing, so one text_status() at the end checks them all. */
#pragma once

#include "base/error.h"

typedef struct text {
    char *data; /* NULL while empty; otherwise followed by a NUL */
    size_t size, capacity;
    bool failed;
} text;

/* Adds `size` bytes for the caller to fill. NULL on failure. */
char *text_extend(text *out, size_t size);
void text_append(text *out, const void *bytes, size_t size);
void text_add(text *out, const char *string);
void text_format(text *out, const char *format, ...) PRINTF_LIKE(2);
void text_truncate(text *out, size_t size);

/* Never NULL. */
const char *text_string(const text *in);
lathe_status text_status(const text *in);
void text_free(text *in);

/* Strings kept end to end in a text, each with its NUL. */
#define text_add_item(list, ...) (text_format(list, __VA_ARGS__), text_append(list, "", 1))
/* The first for NULL; NULL after the last. */
const char *text_next_item(const text *list, const char *item);

bool starts_with(const char *string, const char *prefix);
bool bytes_start_with(const void *bytes, size_t size, const char *prefix);
bool ends_with(const char *string, const char *suffix);
