#include "conformance/routing.h"

#include "base/util.h"
#include "conformance/scale.h"

#include <string.h>

const char *const routing_names[ROUTING_KINDS] = {"uniform", "skewed", "one group", "empty",
                                                  "out of range"};

void draw_group_numbers(uint64_t *seed, routing_kind kind, int64_t groups, int64_t count,
                        int32_t *numbers) {
    const int32_t wild[] = {-1, (int32_t)groups, INT32_MIN, INT32_MAX, 1 << 16};
    const int64_t favourites[] = {random_between(seed, 0, groups - 1), groups - 1};
    for (int64_t i = 0; i < count; i++) {
        const bool rare = random_below(seed, 5) == 0;
        if (kind == ROUTING_EMPTY || (kind == ROUTING_OUT_OF_RANGE && rare))
            numbers[i] = wild[random_below(seed, COUNT_OF(wild))];
        else if (kind == ROUTING_ONE_GROUP || (kind == ROUTING_SKEWED && !rare))
            numbers[i] = (int32_t)favourites[kind == ROUTING_SKEWED && i % 3 == 0];
        else
            numbers[i] = (int32_t)random_between(seed, 0, groups - 1);
    }
}

/* Out of range, one count is negative, and every other time the later ones overflow 32 bits. */
void draw_counts(uint64_t *seed, routing_kind kind, int64_t groups, int64_t rows, int32_t *counts,
                 int32_t *numbers) {
    draw_group_numbers(seed, kind, groups, rows, numbers);
    memset(counts, 0, (size_t)groups * sizeof *counts);
    for (int64_t i = 0; i < rows; i++)
        if (numbers[i] >= 0 && numbers[i] < groups)
            counts[numbers[i]]++;
    if (kind == ROUTING_OUT_OF_RANGE) {
        const bool overflows = random_below(seed, 2);
        for (int64_t group = groups / 2; overflows && group < groups; group++)
            counts[group] = INT32_MAX;
        counts[random_below(seed, (uint64_t)groups)] = overflows ? INT32_MIN : -3;
    }
    int64_t row = 0;
    for (int32_t group = 0; group < groups; group++)
        for (int32_t i = 0; i < counts[group] && row < rows; i++)
            numbers[row++] = group;
    while (row < rows)
        numbers[row++] = -1;
}
