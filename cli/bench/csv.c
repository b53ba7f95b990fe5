#include "csv.h"

#include <errno.h>
#include <iconv.h>
#include <stdlib.h>
#include <string.h>

static bool convert(const char *encoding, const char *from, size_t size, char *to, size_t *length) {
    iconv_t converter = iconv_open("UTF-8", encoding);
    if (converter == (iconv_t)-1)
        return false;
    char *in = (char *)from, *out = to;
    size_t room = 3 * size;
    const bool whole = iconv(converter, &in, &size, &out, &room) != (size_t)-1;
    iconv_close(converter);
    *length = (size_t)(out - to);
    return whole;
}

static bool starts_with(const char *text, size_t length, const char *prefix) {
    return length >= strlen(prefix) && memcmp(text, prefix, strlen(prefix)) == 0;
}

static bool convert_any(const char *from, size_t size, char *to, size_t *length) {
    if (starts_with(from, size, "\xff\xfe") || (size >= 2 && from[0] && !from[1]))
        return convert("UTF-16LE", from, size, to, length);
    if (starts_with(from, size, "\xfe\xff") || (size >= 2 && !from[0] && from[1]))
        return convert("UTF-16BE", from, size, to, length);
    return convert("UTF-8", from, size, to, length) ||
           convert("WINDOWS-1252", from, size, to, length);
}

char *csv_decode(const void *bytes, size_t size, size_t *length) {
    char *text = malloc(3 * size + 1);
    if (!text)
        return NULL;
    *length = 0;
    if (size && (!convert_any(bytes, size, text, length) || memchr(text, 0, *length))) {
        free(text);
        errno = EILSEQ;
        return NULL;
    }
    while (starts_with(text, *length, "\xef\xbb\xbf")) {
        *length -= 3;
        memmove(text, text + 3, *length);
    }
    if (*length && text[*length - 1] == '\x1a') /* DOS's end of file */
        --*length;
    return text;
}

static bool is_blank(char c) {
    return c == ' ' || c == '\t';
}

static bool is_line_end(char c) {
    return c == '\n' || c == '\r';
}

static bool ends_field(const csv_cursor *cursor) {
    return cursor->at == cursor->end || is_line_end(*cursor->at) ||
           (cursor->delimiter == ' ' ? is_blank(*cursor->at) : *cursor->at == cursor->delimiter);
}

static char take(csv_cursor *cursor) {
    const char c = *cursor->at++;
    if (c == '\n' || (c == '\r' && (cursor->at == cursor->end || *cursor->at != '\n')))
        cursor->line++;
    return c;
}

/* Copies what follows an opening quote, and returns the end of the copy. */
static char *read_quoted(csv_cursor *cursor, char *to, csv_row *row) {
    while (cursor->at < cursor->end) {
        const char c = take(cursor);
        if (c == '"') {
            if (cursor->at == cursor->end || *cursor->at != '"')
                return to;
            cursor->at++;
        }
        *to++ = c;
    }
    row->fault = "a quote is never closed";
    return to;
}

/* Drops spaces from both ends, no-break ones too. */
static csv_field trimmed(const char *start, const char *end) {
    for (;;) {
        if (start < end && (is_blank(*start) || is_line_end(*start)))
            start++;
        else if (start < end && (is_blank(end[-1]) || is_line_end(end[-1])))
            end--;
        else if (starts_with(start, (size_t)(end - start), "\xc2\xa0"))
            start += 2;
        else if (end - start >= 2 && starts_with(end - 2, 2, "\xc2\xa0"))
            end -= 2;
        else
            return (csv_field){start, (size_t)(end - start)};
    }
}

static csv_field read_field(csv_cursor *cursor, char **scratch, csv_row *row) {
    while (cursor->at < cursor->end && is_blank(*cursor->at) &&
           (cursor->delimiter == ' ' || *cursor->at != cursor->delimiter))
        cursor->at++;
    char *const start = *scratch, *end = start;
    if (cursor->at < cursor->end && *cursor->at == '"') {
        cursor->at++;
        end = read_quoted(cursor, end, row);
    }
    while (!ends_field(cursor))
        *end++ = *cursor->at++;
    *scratch = end;
    return trimmed(start, end);
}

bool csv_next_row(csv_cursor *cursor, csv_row *row) {
    if (cursor->at == cursor->end)
        return false;
    row->count = 0;
    row->line = cursor->line + 1;
    row->fault = NULL;
    char *scratch = cursor->scratch;
    for (size_t i = 0;; i++) {
        const csv_field field = read_field(cursor, &scratch, row);
        if (i < CSV_MAX_FIELDS) {
            row->fields[i] = field;
            row->count = field.length ? i + 1 : row->count;
        } else if (field.length) {
            row->fault = "there are more than 256 columns";
        }
        if (cursor->at == cursor->end)
            return true;
        const char separator = take(cursor);
        if (separator == '\r' && cursor->at < cursor->end && *cursor->at == '\n')
            take(cursor);
        if (is_line_end(separator))
            return true;
    }
}
