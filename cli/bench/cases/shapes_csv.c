#include "shapes_csv.h"

#include "csv.h"
#include "support/text_file.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { COLUMN_M, COLUMN_N, COLUMN_K, COLUMN_NAME, COLUMN_DTYPE, COLUMN_COUNT };
static const char *const column_names[COLUMN_COUNT] = {"m", "n", "k", "name", "dtype"};

typedef struct table {
    csv_cursor cursor;
    csv_row row;
    size_t columns[COLUMN_COUNT]; /* SIZE_MAX for one that is missing */
    size_t width;
    bool needs_m;
    char *error;
} table;

#define REFUSE(error, ...) (snprintf(error, SHAPES_ERROR_BYTES, __VA_ARGS__), false)

static bool field_is(csv_field field, const char *word) {
    return field.length == strlen(word) && strncasecmp(field.text, word, field.length) == 0;
}

static csv_field without_prefix(csv_field field, const char *prefix) {
    const size_t length = strlen(prefix);
    if (field.length >= length && strncasecmp(field.text, prefix, length) == 0)
        return (csv_field){field.text + length, field.length - length};
    return field;
}

static csv_field field_in(const table *source, int column) {
    const size_t index = source->columns[column];
    return index < source->row.count ? source->row.fields[index] : (csv_field){"", 0};
}

static bool refuse_field(const table *source, int column, const char *rule) {
    const csv_field field = field_in(source, column);
    bench_case printable;
    case_set_name(&printable, field.text, field.length < 40 ? field.length : 40);
    return REFUSE(source->error, "line %zu: %s is \"%s\": %s", source->row.line,
                  column_names[column], printable.name, rule);
}

/* NumPy writes its header as a comment. */
static bool names_column(csv_field field, int column) {
    return field_is(without_prefix(without_prefix(field, "#"), " "), column_names[column]);
}

static size_t find_column(const csv_row *row, int column, size_t from) {
    for (size_t i = from; i < row->count; i++)
        if (names_column(row->fields[i], column))
            return i;
    return SIZE_MAX;
}

static bool is_header(const csv_row *row) {
    return find_column(row, COLUMN_N, 0) != SIZE_MAX && find_column(row, COLUMN_K, 0) != SIZE_MAX;
}

/* Tells a header of words from a title that mentions n and k. */
static bool only_names_columns(const csv_row *row) {
    size_t known = field_is(row->fields[0], "#");
    for (int column = 0; column < COLUMN_COUNT; column++)
        known += find_column(row, column, 0) != SIZE_MAX;
    return known == row->count;
}

/* The header is the first line that names n and k, and its delimiter is the file's. */
static bool seek_header(table *source) {
    csv_cursor line = source->cursor;
    const char *const end = line.end;
    for (; line.at < end; line.line++) {
        line.end = line.at;
        while (line.end < end && *line.end != '\n' && *line.end != '\r')
            line.end++;
        if (line.end < end)
            line.end += end - line.end >= 2 && memcmp(line.end, "\r\n", 2) == 0 ? 2 : 1;
        for (const char *delimiter = ",;\t| "; *delimiter; delimiter++) {
            source->cursor = line;
            source->cursor.delimiter = *delimiter;
            if (csv_next_row(&source->cursor, &source->row) && is_header(&source->row) &&
                (*delimiter != ' ' || only_names_columns(&source->row))) {
                source->cursor.end = end;
                return true;
            }
        }
        line.at = line.end;
    }
    return REFUSE(source->error, "no line names the columns; start with one such as \"m,n,k\"");
}

static bool read_header(table *source) {
    if (!seek_header(source))
        return false;
    csv_row *row = &source->row;
    /* In numpy.savetxt's "# m n k", the mark is no column. */
    if (source->cursor.delimiter == ' ' && field_is(row->fields[0], "#"))
        memmove(row->fields, row->fields + 1, --row->count * sizeof *row->fields);
    source->width = row->count;
    for (int column = 0; column < COLUMN_COUNT; column++) {
        const size_t index = source->columns[column] = find_column(row, column, 0);
        if (index != SIZE_MAX && find_column(row, column, index + 1) != SIZE_MAX)
            return REFUSE(source->error, "line %zu: two columns are named %s", row->line,
                          column_names[column]);
    }
    if (source->needs_m && source->columns[COLUMN_M] == SIZE_MAX)
        return REFUSE(source->error, "line %zu: there is no column m; add it, or give --batch",
                      row->line);
    return true;
}

/* Copies a number, with one space for each kind that sets thousands apart. */
static bool plain_number(csv_field field, char *text, size_t room) {
    static const char *const gaps[] = {
        "\xc2\xa0", "\xe2\x80\xaf", "\xe2\x80\x89", "\xe2\x80\x99", "'", "_"};
    size_t used = 0;
    field = without_prefix(without_prefix(field, "'"), "+");
    while (field.length && used + 1 < room) {
        csv_field rest = field;
        for (size_t i = 0; i < sizeof gaps / sizeof *gaps && rest.text == field.text; i++)
            rest = without_prefix(field, gaps[i]);
        if (rest.text == field.text) {
            text[used++] = *field.text;
            rest = (csv_field){field.text + 1, field.length - 1};
        } else {
            text[used++] = ' ';
        }
        field = rest;
    }
    text[used] = '\0';
    return field.length == 0;
}

static const char DIGITS[] = "0123456789";
static const char NOT_A_SIZE[] = "it must be a whole number from 1 to 2147483647";

/* As "4.096e+03". A spreadsheet's "1.28E+05" has lost digits. */
static const char *parse_scientific(char *text, double *value) {
    if (text[1] == ',')
        text[1] = '.';
    const size_t decimals = text[1] == '.' ? strspn(text + 2, DIGITS) : 0;
    char *end;
    *value = strtod(text, &end);
    if (*end || !strchr("eE", text[decimals ? decimals + 2 : 1]))
        return NOT_A_SIZE;
    const long exponent = strtol(strpbrk(text, "eE") + 1, NULL, 10);
    return exponent > (long)decimals ? "digits may have been rounded away; write them all" : NULL;
}

/* Digits in groups of three or in one run, then perhaps a fraction of zeros. */
static const char *parse_grouped(const char *text, char delimiter, double *value) {
    size_t run = strspn(text, DIGITS);
    char mark = '\0';
    if (run <= 3 && text[0] != '0' && text[run] && strchr(",. ", text[run]) &&
        strspn(text + run + 1, DIGITS) == 3)
        mark = text[run];
    if (strcmp(text + run, ".000") == 0 || (strcmp(text + run, ",000") == 0 && delimiter != ','))
        if (mark)
            return "that mark may set off thousands or a fraction; write the number without it";
    for (*value = 0;; text++, run = 3) {
        for (; run > 0; run--)
            *value = *value * 10 + (*text++ - '0');
        if (!mark || *text != mark || strspn(text + 1, DIGITS) != 3)
            break;
    }
    if (*text != mark && (*text == '.' || *text == ','))
        text += 1 + strspn(text + 1, "0");
    return *text ? NOT_A_SIZE : NULL;
}

static bool read_size(const table *source, int column, int64_t *size) {
    char text[48] = "";
    double value = 0;
    if (!plain_number(field_in(source, column), text, sizeof text) ||
        !isdigit((unsigned char)text[0]))
        return refuse_field(source, column, NOT_A_SIZE);
    const char *fault = strpbrk(text, "eE") ? parse_scientific(text, &value)
                                            : parse_grouped(text, source->cursor.delimiter, &value);
    if (!fault && (value < 1 || value > INT32_MAX || value != (double)(int64_t)value))
        fault = NOT_A_SIZE;
    if (fault)
        return refuse_field(source, column, fault);
    *size = (int64_t)value;
    return true;
}

static bool read_dtype(const table *source, lathe_dtype *dtype) {
    static const struct {
        const char *name;
        lathe_dtype dtype;
    } spellings[] = {
        {"", LATHE_DTYPE_DEFAULT}, {"bf16", LATHE_BF16}, {"bfloat16", LATHE_BF16},
        {"f16", LATHE_F16},        {"fp16", LATHE_F16},  {"float16", LATHE_F16},
        {"half", LATHE_F16},       {"f32", LATHE_F32},   {"fp32", LATHE_F32},
        {"float32", LATHE_F32},    {"float", LATHE_F32},
    };
    const csv_field field = without_prefix(field_in(source, COLUMN_DTYPE), "torch.");
    for (size_t i = 0; i < sizeof spellings / sizeof *spellings; i++) {
        if (field_is(field, spellings[i].name)) {
            *dtype = spellings[i].dtype;
            return true;
        }
    }
    return refuse_field(source, COLUMN_DTYPE, "it must be bf16, f16 or f32");
}

/* A spreadsheet's "#N/A" or "#DIV/0!" is no comment. */
static bool is_comment(csv_field first) {
    return first.length && first.text[0] == '#' && !field_is(first, "#N/A") &&
           !(first.length <= 8 && strchr("!?", first.text[first.length - 1]));
}

static bool is_total(csv_field label) {
    return field_is(label, "total") || field_is(label, "totals") ||
           field_is(label, "grand total") || field_is(label, "sum");
}

/* Empty rows, comments, totals, headings between the shapes and the header again. */
static bool holds_no_shape(const table *source) {
    const csv_row *row = &source->row;
    if (row->count == 0 || is_comment(row->fields[0]) || is_header(row) ||
        is_total(row->fields[0]) || is_total(field_in(source, COLUMN_NAME)))
        return true;
    for (int column = COLUMN_M; column <= COLUMN_K; column++)
        if (field_in(source, column).length && row->count > 1)
            return false;
    /* Digits in a lone field may be a shape with another delimiter, which must not be lost. */
    const csv_field first = row->fields[0];
    size_t numbers = 0;
    for (size_t i = 0; i < first.length; i++)
        numbers +=
            isdigit((unsigned char)first.text[i]) && (i == 0 || strchr(",;\t|", first.text[i - 1]));
    return numbers == 0;
}

static bool read_case(const table *source, bench_case *item) {
    if (source->row.count > source->width)
        return REFUSE(source->error,
                      "line %zu has %zu fields and the header %zu; put quotes around a field that "
                      "contains '%c'",
                      source->row.line, source->row.count, source->width, source->cursor.delimiter);
    const csv_field name = field_in(source, COLUMN_NAME);
    case_set_name(item, name.text, name.length);
    const bool has_m = source->needs_m || field_in(source, COLUMN_M).length;
    return (!has_m || read_size(source, COLUMN_M, &item->m)) &&
           read_size(source, COLUMN_N, &item->n) && read_size(source, COLUMN_K, &item->k) &&
           read_dtype(source, &item->dtype);
}

static bool read_rows(table *source, case_list *cases) {
    size_t count = 0;
    while (csv_next_row(&source->cursor, &source->row)) {
        if (source->row.fault)
            return REFUSE(source->error, "line %zu: %s", source->row.line, source->row.fault);
        if (holds_no_shape(source))
            continue;
        if (++count > MAX_CASES)
            return REFUSE(source->error, "it has more than %d shapes", MAX_CASES);
        bench_case item = {0};
        if (!read_case(source, &item))
            return false;
        if (!case_list_add(cases, &item))
            return REFUSE(source->error, "out of host memory");
    }
    return count > 0 || REFUSE(source->error, "there are no shapes under the header");
}

bool shapes_csv_parse(const void *bytes, size_t size, bool needs_m, case_list *cases,
                      char error[SHAPES_ERROR_BYTES]) {
    if (size > SHAPES_MAX_BYTES)
        return REFUSE(error, "it is larger than 1 MiB, the limit for a table of shapes");
    size_t length;
    char *text = decode_text(bytes, size, &length);
    if (!text)
        return REFUSE(error, "%s",
                      errno == ENOMEM ? "out of host memory" : "it is not text; save it as CSV");
    char *scratch = malloc(length + 1);
    table source = {.cursor = {.at = text, .end = text + length, .scratch = scratch},
                    .needs_m = needs_m,
                    .error = error};
    const bool parsed = scratch ? read_header(&source) && read_rows(&source, cases)
                                : REFUSE(error, "out of host memory");
    free(scratch);
    free(text);
    return parsed;
}
