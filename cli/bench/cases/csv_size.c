/* Sizes as people, spreadsheets and NumPy write them. */
#include "csv.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

/* Copies a number, with one space for each kind that sets thousands apart. */
static bool plain_number(csv_field field, char *text, size_t room) {
    static const char *const gaps[] = {
        "\xc2\xa0", "\xe2\x80\xaf", "\xe2\x80\x89", "\xe2\x80\x99", "'", "_"};
    size_t used = 0;
    field = csv_without_prefix(csv_without_prefix(field, "'"), "+");
    while (field.length && used + 1 < room) {
        csv_field rest = field;
        for (size_t i = 0; i < sizeof gaps / sizeof *gaps && rest.text == field.text; i++)
            rest = csv_without_prefix(field, gaps[i]);
        if (rest.text == field.text) {
            text[used++] = *field.text;
            rest = (csv_field){.text = field.text + 1, .length = field.length - 1};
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

const char *csv_parse_size(csv_field field, char delimiter, int64_t *size) {
    char text[48] = "";
    double value = 0;
    if (!plain_number(field, text, sizeof text) || !isdigit((unsigned char)text[0]))
        return NOT_A_SIZE;
    const char *fault = strpbrk(text, "eE") ? parse_scientific(text, &value)
                                            : parse_grouped(text, delimiter, &value);
    if (fault)
        return fault;
    if (value < 1 || value > INT32_MAX || value != (double)(int64_t)value)
        return NOT_A_SIZE;
    *size = (int64_t)value;
    return NULL;
}
