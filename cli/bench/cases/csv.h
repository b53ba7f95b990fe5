/* Splits delimited text into rows, as people and spreadsheets save it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { CSV_MAX_FIELDS = 256 };

typedef struct csv_field {
    const char *text; /* without its quotes or the space around it; not terminated */
    size_t length;
    bool quoted;
} csv_field;

/* These two ignore case. */
bool csv_field_is(csv_field field, const char *word);
csv_field csv_without_prefix(csv_field field, const char *prefix);

/* Reads a whole number from 1 to INT32_MAX. Returns NULL, or what is wrong with the field. */
const char *csv_parse_size(csv_field field, char delimiter, int64_t *size);

typedef struct csv_row {
    csv_field fields[CSV_MAX_FIELDS];
    size_t count;      /* up to the last field that is not empty */
    size_t line;       /* where it starts, from 1 */
    const char *fault; /* what is wrong with it, or NULL */
} csv_row;

typedef struct csv_cursor {
    const char *at, *end;
    char *scratch;  /* as large as the text: holds the fields of the latest row */
    size_t line;    /* how many it has passed */
    char delimiter; /* a space stands for any run of spaces and tabs */
} csv_cursor;

/* False at the end of the text. */
bool csv_next_row(csv_cursor *cursor, csv_row *row);
