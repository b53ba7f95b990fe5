#include "base/text.h"

#include "base/util.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

char *text_extend(text *out, size_t size) {
    if (out->failed || size > SIZE_MAX / 4 - out->size) {
        out->failed = true;
        return NULL;
    }
    const size_t needed = out->size + size + 1;
    if (!out->data || needed > out->capacity) {
        const size_t capacity = MAX(needed, 2 * out->capacity + 128);
        char *data = realloc(out->data, capacity);
        if (!data) {
            out->failed = true;
            return NULL;
        }
        out->data = data;
        out->capacity = capacity;
    }
    char *start = out->data + out->size;
    out->size += size;
    start[size] = '\0';
    return start;
}

void text_append(text *out, const void *bytes, size_t size) {
    char *start = size ? text_extend(out, size) : NULL;
    if (start)
        memcpy(start, bytes, size);
}

void text_add(text *out, const char *string) {
    text_append(out, string, strlen(string));
}

void text_format(text *out, const char *format, ...) {
    va_list args;
    va_start(args, format);
    const int length = vsnprintf(NULL, 0, format, args);
    va_end(args);
    char *start = text_extend(out, length < 0 ? SIZE_MAX : (size_t)length);
    if (!start)
        return;
    va_start(args, format);
    vsnprintf(start, (size_t)length + 1, format, args);
    va_end(args);
}

void text_truncate(text *out, size_t size) {
    if (size < out->size) {
        out->size = size;
        out->data[size] = '\0';
    }
}

const char *text_string(const text *in) {
    return in->data ? in->data : "";
}

lathe_status text_status(const text *in) {
    return in->failed ? FAIL(LATHE_ERROR_OUT_OF_MEMORY, "out of host memory") : LATHE_OK;
}

void text_free(text *in) {
    free(in->data);
    *in = (text){0};
}

const char *text_next_item(const text *list, const char *item) {
    const size_t offset = item ? (size_t)(item - list->data) + strlen(item) + 1 : 0;
    return offset < list->size ? list->data + offset : NULL;
}

bool starts_with(const char *string, const char *prefix) {
    return strncmp(string, prefix, strlen(prefix)) == 0;
}

bool bytes_start_with(const void *bytes, size_t size, const char *prefix) {
    return size >= strlen(prefix) && memcmp(bytes, prefix, strlen(prefix)) == 0;
}

bool ends_with(const char *string, const char *suffix) {
    const size_t length = strlen(string), tail = strlen(suffix);
    return length >= tail && strcmp(string + length - tail, suffix) == 0;
}
