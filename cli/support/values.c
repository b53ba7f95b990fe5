/* Numbers, sizes and choices in text. */
#include "support/cli.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

const choice dtype_choices[] = {{"bf16", LATHE_BF16}, {"f16", LATHE_F16}, {"f32", LATHE_F32}, {0}};

const choice activation_choices[] = {
    {"none", LATHE_ACTIVATION_NONE}, {"relu", LATHE_ACTIVATION_RELU},
    {"gelu", LATHE_ACTIVATION_GELU}, {"gelu-tanh", LATHE_ACTIVATION_GELU_TANH},
    {"silu", LATHE_ACTIVATION_SILU}, {0},
};

const choice layout_choices[] = {{"nk", LATHE_LAYOUT_NK}, {"kn", LATHE_LAYOUT_KN}, {0}};

const choice fp8_choices[] = {{"fp8", 1}, {0}};

/* Advances past the digits at *text. */
static bool read_digits(const char **text, int base, uint64_t max, uint64_t *value) {
    if (!isdigit((unsigned char)**text))
        return false;
    char *end;
    errno = 0;
    *value = strtoull(*text, &end, base);
    *text = end;
    return errno == 0 && *value <= max;
}

bool parse_unsigned(const char *text, uint64_t max, uint64_t *value) {
    uint64_t parsed;
    if (!read_digits(&text, strncasecmp(text, "0x", 2) == 0 ? 16 : 10, max, &parsed) || *text)
        return false;
    *value = parsed;
    return true;
}

bool parse_integer(const char *text, int64_t min, int64_t max, int64_t *value) {
    const bool negative = *text == '-';
    uint64_t magnitude;
    if (!parse_unsigned(text + (negative || *text == '+'), (uint64_t)INT64_MAX + negative,
                        &magnitude))
        return false;
    const int64_t parsed = (int64_t)(negative ? 0 - magnitude : magnitude);
    if (parsed < min || parsed > max)
        return false;
    *value = parsed;
    return true;
}

bool parse_number(const char *text, double *value) {
    char *end;
    const double parsed = strtod(text, &end);
    if (end == text || *end || isspace((unsigned char)*text) || !isfinite(parsed))
        return false;
    *value = parsed;
    return true;
}

size_t parse_sizes(const char *text, const char *separators, int64_t max, int64_t *values,
                   size_t capacity) {
    for (size_t count = 0; count < capacity; text++) {
        uint64_t size;
        if (!read_digits(&text, 10, (uint64_t)max, &size) || size == 0)
            return 0;
        values[count++] = (int64_t)size;
        if (!*text)
            return count;
        if (!strchr(separators, *text))
            return 0;
    }
    return 0;
}

bool parse_choice(const char *text, const choice *choices, int *value) {
    for (; choices->name; choices++)
        if (strcasecmp(text, choices->name) == 0) {
            *value = choices->value;
            return true;
        }
    return false;
}

const char *choice_name(const choice *choices, int value) {
    while (choices->name && choices->value != value)
        choices++;
    return choices->name;
}

const char *bytes_text(uint64_t bytes, char text[BYTES_TEXT]) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    size_t unit = 0;
    while (bytes >> 10 * unit >= 1024)
        unit++;
    snprintf(text, BYTES_TEXT, "%.*f %s", unit > 0, ldexp((double)bytes, -10 * (int)unit),
             units[unit]);
    return text;
}
