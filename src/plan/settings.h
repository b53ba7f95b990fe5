/* A family's settings, such as tile sizes. Its one table names, parses, checks and prints them. */
#pragma once

#include "base/error.h"

#include <stddef.h>

enum { PLAN_MAX_SETTINGS = 32 };

typedef struct setting {
    const char *name;
    int32_t min, max; /* neither is negative */
    const char *help;
    int32_t multiple; /* of which every value is one; 0 means 1 */
    bool power_of_two;
    /* Its value in a list of numbers that ends before it. For a setting that is appended after a
     * release, this is the value that runs the kernel as that release did. */
    int32_t omitted;
} setting;

/* Settings are only ever appended, since lists of numbers are stored and published. */
typedef struct setting_table {
    const setting *items;
    size_t count;
} setting_table;

/* Does not compile if the array is too long. */
#define SETTING_TABLE(array)                                                                       \
    {                                                                                              \
        array, sizeof(char[sizeof(array) <= PLAN_MAX_SETTINGS * sizeof(setting)                    \
                               ? (int)(sizeof(array) / sizeof(setting))                            \
                               : -1])                                                              \
    }

/* In the table's order, and 0 past its end. */
typedef struct plan_settings {
    int32_t values[PLAN_MAX_SETTINGS];
} plan_settings;

/* The values that a caller has fixed. */
typedef struct setting_pins {
    uint32_t which; /* a bit for each setting */
    plan_settings settings;
} setting_pins;

static inline bool is_pinned(const setting_pins *pins, size_t index) {
    return pins->which >> index & 1;
}

static inline uint32_t pins_for_all(setting_table table) {
    return (uint32_t)((UINT64_C(1) << table.count) - 1);
}

/* Gives the pinned settings their values. False if that changed any. */
bool pins_apply(const setting_pins *pins, plan_settings *settings);

bool settings_equal(const plan_settings *a, const plan_settings *b);
bool setting_allows(const setting *it, int64_t value);

/* LATHE_ERROR_INVALID, with its range, for the first that is outside it. */
lathe_status settings_check(setting_table table, const plan_settings *settings);

/* Reads "128,256,4", which pins every setting, or "tile_m=128,stages=4", which pins those. */
lathe_status settings_parse(setting_table table, const char *list, setting_pins *pins);

enum { SETTINGS_TEXT_SIZE = PLAN_MAX_SETTINGS * sizeof "-2147483648" };

/* As numbers. Those at the end that have their omitted values are left out, but for the first. */
void settings_format(setting_table table, const plan_settings *settings,
                     char list[SETTINGS_TEXT_SIZE]);
