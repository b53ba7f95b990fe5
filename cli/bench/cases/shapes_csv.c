#include "shapes_csv.h"

#include "csv.h"
#include "support/cli.h"
#include "support/text_file.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { COLUMN_M, COLUMN_N, COLUMN_K, COLUMN_NAME, COLUMN_DTYPE, COLUMN_COUNT };
enum { SIZE_COUNT = COLUMN_K + 1 };
static const char *const column_names[COLUMN_COUNT] = {"m", "n", "k", "name", "dtype"};

typedef struct table {
    csv_cursor cursor;
    csv_row row;
    size_t columns[COLUMN_COUNT]; /* SIZE_MAX for one that is missing */
    size_t width;
    bool needs_m;
    int64_t sums[SIZE_COUNT], subtotals[SIZE_COUNT]; /* of all rows, and since the last totals */
    const char *name;
    char *error;
} table;

#define REFUSE(error, ...) (snprintf(error, SHAPES_ERROR_BYTES, __VA_ARGS__), false)

static csv_field field_in(const table *source, int column) {
    const size_t index = source->columns[column];
    return index < source->row.count ? source->row.fields[index] : (csv_field){.text = ""};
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
    return csv_field_is(csv_without_prefix(csv_without_prefix(field, "#"), " "),
                        column_names[column]);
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
    size_t known = csv_field_is(row->fields[0], "#");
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

static bool take_columns(table *source) {
    csv_row *row = &source->row;
    /* In numpy.savetxt's "# m n k", the mark is no column. */
    if (source->cursor.delimiter == ' ' && csv_field_is(row->fields[0], "#"))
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

static const char *parse_size_in(const table *source, int column, int64_t *size) {
    return csv_parse_size(field_in(source, column), source->cursor.delimiter, size);
}

static bool read_size(const table *source, int column, int64_t *size) {
    const char *fault = parse_size_in(source, column, size);
    return !fault || refuse_field(source, column, fault);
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
    const csv_field field = csv_without_prefix(field_in(source, COLUMN_DTYPE), "torch.");
    for (size_t i = 0; i < sizeof spellings / sizeof *spellings; i++) {
        if (csv_field_is(field, spellings[i].name)) {
            *dtype = spellings[i].dtype;
            return true;
        }
    }
    return refuse_field(source, COLUMN_DTYPE, "it must be bf16, f16 or f32");
}

static void remark(const table *source, const char *what) {
    if (source->name)
        notice("%s: line %zu %s", source->name, source->row.line, what);
}

/* Such a row is never left out in silence, whatever it is called. */
static bool has_every_size(const table *source) {
    int64_t size;
    const bool has_m = source->needs_m || field_in(source, COLUMN_M).length;
    for (int column = has_m ? COLUMN_M : COLUMN_N; column < SIZE_COUNT; column++)
        if (parse_size_in(source, column, &size))
            return false;
    return true;
}

/* Neither a spreadsheet's "#N/A" or "#DIV/0!" nor a name such as "#2 proj" is a comment. */
static bool is_comment(const table *source) {
    const csv_field first = source->row.fields[0];
    if (!first.length || first.text[0] != '#' || csv_field_is(first, "#N/A") ||
        (first.length <= 8 && strchr("!?", first.text[first.length - 1])))
        return false;
    const bool numbered = first.length > 1 && isdigit((unsigned char)first.text[1]);
    const bool set_apart = first.length == 1 || strchr("# \t", first.text[1]);
    /* A name with a faulty size is to be refused, like any other. */
    if (!has_every_size(source))
        return set_apart || source->columns[COLUMN_NAME] != 0 || source->row.count < source->width;
    if (first.quoted || numbered)
        return false;
    remark(source, set_apart ? "is left out as a comment; put its first field in quotes to run it"
                             : "is run, though it starts with '#'; a comment starts with '# '");
    return set_apart;
}

static bool says_total(csv_field label) {
    return csv_field_is(label, "total") || csv_field_is(label, "totals") ||
           csv_field_is(label, "subtotal") || csv_field_is(label, "grand total") ||
           csv_field_is(label, "sum");
}

static bool adds_up_to(const table *source, const int64_t sums[SIZE_COUNT]) {
    for (int column = COLUMN_M; column < SIZE_COUNT; column++) {
        const csv_field field = field_in(source, column);
        int64_t size = 0;
        if (field.length && !says_total(field) &&
            (parse_size_in(source, column, &size) || size != sums[column]))
            return false;
    }
    return true;
}

/* A layer may be named "sum", so the sizes must be the sums too. */
static bool is_totals(table *source) {
    if (!(says_total(source->row.fields[0]) || says_total(field_in(source, COLUMN_NAME))) ||
        !(adds_up_to(source, source->sums) || adds_up_to(source, source->subtotals)))
        return false;
    if (has_every_size(source))
        remark(source, "is left out as the totals of the rows above; rename it to run it");
    memset(source->subtotals, 0, sizeof source->subtotals);
    return true;
}

/* Digits in a lone field may be a shape with another delimiter, which must not be lost. */
static bool is_heading(const table *source) {
    for (int column = COLUMN_M; column < SIZE_COUNT; column++)
        if (field_in(source, column).length && source->row.count > 1)
            return false;
    const csv_field first = source->row.fields[0];
    size_t spaced_numbers = 0;
    for (size_t i = 0; i < first.length; i++) {
        if (!isdigit((unsigned char)first.text[i]))
            continue;
        if (i == 0 || strchr(",;\t|", first.text[i - 1]))
            return false;
        spaced_numbers += strchr(" xX", first.text[i - 1]) != NULL;
    }
    if (spaced_numbers >= SIZE_COUNT)
        remark(source, "is left out as a heading, since it has no delimiter between its numbers");
    return true;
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

/* Titles are expected there, but sorting a sheet can also put shapes above its header. */
static void look_above_header(table above, const char *start) {
    const size_t header_line = above.row.line;
    above.cursor.at = start;
    above.cursor.line = 0;
    while (csv_next_row(&above.cursor, &above.row) && above.row.line < header_line)
        if (has_every_size(&above))
            remark(&above, "is left out, since it is above the header");
}

static bool read_header(table *source) {
    const char *start = source->cursor.at;
    if (!seek_header(source) || !take_columns(source))
        return false;
    look_above_header(*source, start);
    return true;
}

static bool read_rows(table *source, case_list *cases) {
    size_t count = 0;
    while (csv_next_row(&source->cursor, &source->row)) {
        if (source->row.fault)
            return REFUSE(source->error, "line %zu: %s", source->row.line, source->row.fault);
        if (is_header(&source->row) && !has_every_size(source)) {
            if (!take_columns(source)) /* which may come in another order now */
                return false;
            continue;
        }
        if (source->row.count == 0 || is_comment(source) || is_totals(source) || is_heading(source))
            continue;
        if (++count > MAX_CASES)
            return REFUSE(source->error, "it has more than %d shapes", MAX_CASES);
        bench_case item = {0};
        if (!read_case(source, &item))
            return false;
        const int64_t sizes[SIZE_COUNT] = {item.m, item.n, item.k};
        for (int column = COLUMN_M; column < SIZE_COUNT; column++) {
            source->sums[column] += sizes[column];
            source->subtotals[column] += sizes[column];
        }
        if (!case_list_add(cases, &item))
            return REFUSE(source->error, "out of host memory");
    }
    return count > 0 || REFUSE(source->error, "there are no shapes under the header");
}

bool shapes_csv_parse(const char *name, const void *bytes, size_t size, bool needs_m,
                      case_list *cases, char error[SHAPES_ERROR_BYTES]) {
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
                    .name = name,
                    .error = error};
    const bool parsed = scratch ? read_header(&source) && read_rows(&source, cases)
                                : REFUSE(error, "out of host memory");
    free(scratch);
    free(text);
    return parsed;
}
