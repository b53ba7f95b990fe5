/* Suggestions for a mistyped tensor name. */
#include "formats.h"

#include <ctype.h>
#include <string.h>

enum { SUGGESTIONS = 5, COMPARED_LENGTH = 200 };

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

void tensorfile_near_names(const tensorfile *file, const char *name, char *text, size_t size) {
    struct {
        const char *name;
        size_t distance;
    } nearest[SUGGESTIONS + 1];
    size_t count = 0;
    for (size_t i = 0; i < file->count; i++) {
        const size_t apart = *name ? distance(name, file->tensors[i].name) : 0;
        size_t place = count;
        for (; place > 0 && nearest[place - 1].distance > apart; place--)
            nearest[place] = nearest[place - 1];
        nearest[place].name = file->tensors[i].name;
        nearest[place].distance = apart;
        count = least(count + 1, SUGGESTIONS);
    }
    *text = '\0';
    for (size_t i = 0; i < count; i++) {
        const size_t used = strlen(text);
        snprintf(text + used, size - used, "\n  %.*s", COMPARED_LENGTH, nearest[i].name);
    }
}
