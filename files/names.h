/* Finding things by name. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct named {
    const char *name;
    size_t index;
} named;

typedef struct name_table {
    named *items;
    size_t count;
} name_table;

/* Sorts the table, as the look-ups need it. Returns a name that is there twice, or NULL. */
const char *names_sort(name_table *table);

/* The place of the first name that does not sort before `start` and `end` joined. */
size_t names_lower_bound(const name_table *table, const char *start, size_t start_length,
                         const char *end);

/* The name that is `start` and `end` joined, or NULL. */
const named *names_find(const name_table *table, const char *start, size_t start_length,
                        const char *end);

/* Writes the names that are nearest to a mistyped one, an indented line each. */
enum { NEAR_NAMES_TEXT = 2048 };
const char *names_near(const name_table *table, const char *name, char text[NEAR_NAMES_TEXT]);

bool starts_with(const char *text, const char *start);
bool ends_with(const char *text, const char *end);
