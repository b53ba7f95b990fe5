#include "plan/settings.h"

#include "base/util.h"

#include <stdio.h>
#include <string.h>

/* Release 1.0.0 took this many numbers for any family, if those past its settings were 0. */
enum { PADDED_LENGTH = 8 };

enum { RANGE_TEXT_SIZE = 80 };

bool pins_apply(const setting_pins *pins, plan_settings *settings) {
    bool agreed = true;
    for (uint32_t left = pins->which; left; left &= left - 1) {
        const int i = __builtin_ctz(left);
        agreed &= settings->values[i] == pins->settings.values[i];
        settings->values[i] = pins->settings.values[i];
    }
    return agreed;
}

bool settings_equal(const plan_settings *a, const plan_settings *b) {
    return memcmp(a, b, sizeof *a) == 0;
}

bool setting_allows(const setting *it, int64_t value) {
    return value >= it->min && value <= it->max && value % MAX(it->multiple, 1) == 0 &&
           !(it->power_of_two && (value & (value - 1)));
}

static const char *range_text(const setting *it, char range[RANGE_TEXT_SIZE]) {
    if (it->power_of_two)
        snprintf(range, RANGE_TEXT_SIZE, "a power of two from %d to %d", it->min, it->max);
    else if (it->multiple > 1)
        snprintf(range, RANGE_TEXT_SIZE, "a multiple of %d from %d to %d", it->multiple, it->min,
                 it->max);
    else
        snprintf(range, RANGE_TEXT_SIZE, "%d %s %d", it->min, it->max == it->min + 1 ? "or" : "to",
                 it->max);
    return range;
}

static lathe_status check_value(const setting *it, int32_t value) {
    char range[RANGE_TEXT_SIZE];
    if (setting_allows(it, value))
        return LATHE_OK;
    return FAIL(LATHE_ERROR_INVALID, "%s is %d, but must be %s", it->name, value,
                range_text(it, range));
}

lathe_status settings_check(setting_table table, const plan_settings *settings) {
    for (size_t i = 0; i < table.count; i++)
        TRY(check_value(&table.items[i], settings->values[i]));
    return LATHE_OK;
}

/* Adds the table to the thread's message. */
static lathe_status list_settings(setting_table table) {
    error_set("%s. Its settings are, in order:", lathe_last_error());
    for (const setting *it = table.items; it < table.items + table.count; it++) {
        char range[RANGE_TEXT_SIZE];
        error_set("%s\n  %s (%s): %s", lathe_last_error(), it->name, range_text(it, range),
                  it->help);
    }
    return LATHE_ERROR_INVALID;
}

/* Reads a number that ends at a comma or at the end, and stops there. */
static bool read_value(const char **cursor, int32_t *value) {
    const char *const digits = *cursor;
    int64_t number = 0;
    while (**cursor >= '0' && **cursor <= '9' && number <= INT32_MAX)
        number = number * 10 + (*(*cursor)++ - '0');
    *value = (int32_t)MIN(number, INT32_MAX);
    return *cursor != digits && number <= INT32_MAX && (**cursor == ',' || **cursor == '\0');
}

static lathe_status parse_numbers(setting_table table, const char *cursor, setting_pins *pins) {
    pins->which = pins_for_all(table);
    for (size_t i = 0; i < table.count; i++)
        pins->settings.values[i] = table.items[i].omitted;
    for (size_t i = 0; i < MAX(table.count, PADDED_LENGTH); i++) {
        int32_t value;
        if (!read_value(&cursor, &value) || (i >= table.count && value != 0))
            break;
        pins->settings.values[i] = value;
        if (*cursor++ == '\0')
            return LATHE_OK;
    }
    error_set("give up to %zu whole numbers, or NAME=NUMBER pairs, with commas between them",
              table.count);
    return list_settings(table);
}

static lathe_status parse_pair(setting_table table, const char **cursor, setting_pins *pins) {
    const char *name = *cursor + strspn(*cursor, " ");
    const size_t length = strcspn(name, "=,");
    size_t index = 0;
    while (index < table.count && (strlen(table.items[index].name) != length ||
                                   memcmp(table.items[index].name, name, length) != 0))
        index++;
    if (name[length] != '=' || index == table.count) {
        error_set(name[length] == '=' ? "it has no setting \"%.*s\""
                                      : "\"%.*s\" is no NAME=NUMBER pair, as the others are",
                  (int)MIN(length, 40), name);
        return list_settings(table);
    }
    const setting *it = &table.items[index];
    if (is_pinned(pins, index))
        return FAIL(LATHE_ERROR_INVALID, "%s is given twice", it->name);
    const char *value = *cursor = name + length + 1;
    char range[RANGE_TEXT_SIZE];
    if (!read_value(cursor, &pins->settings.values[index]))
        return FAIL(LATHE_ERROR_INVALID, "%s is \"%.*s\", but must be %s", it->name,
                    (int)MIN(strcspn(value, ","), 40), value, range_text(it, range));
    pins->which |= UINT32_C(1) << index;
    return check_value(it, pins->settings.values[index]);
}

lathe_status settings_parse(setting_table table, const char *list, setting_pins *pins) {
    *pins = (setting_pins){0};
    if (!strchr(list, '='))
        return parse_numbers(table, list, pins);
    do
        TRY(parse_pair(table, &list, pins));
    while (*list++);
    return LATHE_OK;
}

void settings_format(setting_table table, const plan_settings *settings,
                     char list[SETTINGS_TEXT_SIZE]) {
    size_t count = table.count, used = 0;
    while (count > 1 && settings->values[count - 1] == table.items[count - 1].omitted)
        count--;
    for (size_t i = 0; i < count; i++)
        used += (size_t)snprintf(list + used, SETTINGS_TEXT_SIZE - used, "%s%d", i ? "," : "",
                                 settings->values[i]);
}
