#include "names.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SUGGESTIONS = 5, COMPARED_LENGTH = 200 };

bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

bool ends_with(const char *text, const char *end) {
    const size_t length = strlen(text), end_length = strlen(end);
    return length >= end_length && strcmp(text + length - end_length, end) == 0;
}

static int compare_named(const void *left, const void *right) {
    return strcmp(((const named *)left)->name, ((const named *)right)->name);
}

const char *names_sort(name_table *table) {
    qsort(table->items, table->count, sizeof *table->items, compare_named);
    for (size_t i = 1; i < table->count; i++)
        if (compare_named(&table->items[i - 1], &table->items[i]) == 0)
            return table->items[i].name;
    return NULL;
}

static int compare_joined(const char *name, const char *start, size_t length, const char *end) {
    const int order = strncmp(name, start, length);
    return order ? order : strcmp(name + length, end);
}

size_t names_lower_bound(const name_table *table, const char *start, size_t start_length,
                         const char *end) {
    size_t low = 0, high = table->count;
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        if (compare_joined(table->items[middle].name, start, start_length, end) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

const named *names_find(const name_table *table, const char *start, size_t start_length,
                        const char *end) {
    const size_t place = names_lower_bound(table, start, start_length, end);
    if (place == table->count || compare_joined(table->items[place].name, start, start_length, end))
        return NULL;
    return &table->items[place];
}

static size_t least(size_t a, size_t b) {
    return a < b ? a : b;
}

/* The edits that turn `wanted` into some part of `name`, in any case: people often leave out a
 * name's "model." or ".weight". Ties go to the name of the nearest length. */
static size_t distance(const char *wanted, const char *name) {
    const size_t rows = strnlen(wanted, COMPARED_LENGTH), columns = strnlen(name, COMPARED_LENGTH);
    size_t edits[COMPARED_LENGTH + 1] = {0};
    for (size_t row = 1; row <= rows; row++) {
        const int letter = tolower((unsigned char)wanted[row - 1]);
        size_t diagonal = edits[0];
        edits[0] = row;
        for (size_t column = 1; column <= columns; column++) {
            const size_t replaced = diagonal + (letter != tolower((unsigned char)name[column - 1]));
            diagonal = edits[column];
            edits[column] = least(replaced, least(diagonal, edits[column - 1]) + 1);
        }
    }
    size_t fewest = rows;
    for (size_t column = 0; column <= columns; column++)
        fewest = least(fewest, edits[column]);
    return fewest * (COMPARED_LENGTH + 1) + (rows > columns ? rows - columns : columns - rows);
}

const char *names_near(const name_table *table, const char *name, char text[NEAR_NAMES_TEXT]) {
    struct {
        const char *name;
        size_t distance;
    } nearest[SUGGESTIONS + 1];
    size_t count = 0;
    for (size_t i = 0; i < table->count; i++) {
        const size_t apart = *name ? distance(name, table->items[i].name) : 0;
        size_t place = count;
        for (; place > 0 && nearest[place - 1].distance > apart; place--)
            nearest[place] = nearest[place - 1];
        nearest[place].name = table->items[i].name;
        nearest[place].distance = apart;
        count = least(count + 1, SUGGESTIONS);
    }
    *text = '\0';
    for (size_t i = 0; i < count; i++) {
        const size_t used = strlen(text);
        snprintf(text + used, NEAR_NAMES_TEXT - used, "\n  %.*s", COMPARED_LENGTH, nearest[i].name);
    }
    return text;
}
