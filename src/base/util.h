/* Arithmetic and array helpers. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))
#define CONTAINER_OF(pointer, type, member)                                                        \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

/* These evaluate their arguments twice. */
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define CEIL_DIV(value, step) (((value) + (step)-1) / (step))
#define ROUND_UP(value, step) (CEIL_DIV(value, step) * (step))

/* ceil() for a count, which would need the maths library. */
static inline double whole_above(double count) {
    const double below = (double)(int64_t)count;
    return below < count ? below + 1 : below;
}
