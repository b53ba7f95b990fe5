#include "csv.h"

#include <string.h>
#include <strings.h>

bool csv_field_is(csv_field field, const char *word) {
    return field.length == strlen(word) && strncasecmp(field.text, word, field.length) == 0;
}

csv_field csv_without_prefix(csv_field field, const char *prefix) {
    const size_t length = strlen(prefix);
    if (field.length >= length && strncasecmp(field.text, prefix, length) == 0)
        return (csv_field){.text = field.text + length, .length = field.length - length};
    return field;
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
        else if (end - start >= 2 && memcmp(start, "\xc2\xa0", 2) == 0)
            start += 2;
        else if (end - start >= 2 && memcmp(end - 2, "\xc2\xa0", 2) == 0)
            end -= 2;
        else
            return (csv_field){.text = start, .length = (size_t)(end - start)};
    }
}

static csv_field read_field(csv_cursor *cursor, char **scratch, csv_row *row) {
    while (cursor->at < cursor->end && is_blank(*cursor->at) &&
           (cursor->delimiter == ' ' || *cursor->at != cursor->delimiter))
        cursor->at++;
    char *const start = *scratch, *end = start;
    const bool quoted = cursor->at < cursor->end && *cursor->at == '"';
    if (quoted) {
        cursor->at++;
        end = read_quoted(cursor, end, row);
    }
    while (!ends_field(cursor))
        *end++ = *cursor->at++;
    *scratch = end;
    csv_field field = trimmed(start, end);
    field.quoted = quoted;
    return field;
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
