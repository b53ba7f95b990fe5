/* What the benchmarks share. Any failure ends the program. */
#pragma once

#include <lathe/lathe.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define MUST(call) must(call, #call)

static inline void must(lathe_status status, const char *call) {
    if (status == LATHE_OK)
        return;
    fprintf(stderr, "%s: %s\n", call, lathe_last_error());
    exit(1);
}

static inline double now_us(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e6 + (double)time.tv_nsec * 1e-3;
}

static inline int compare_doubles(const void *left, const void *right) {
    const double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* Sorts the values. Their count is odd. */
static inline double median(double *values, size_t count) {
    qsort(values, count, sizeof *values, compare_doubles);
    return values[count / 2];
}

static inline const char *verdict(bool met) {
    return met ? "met" : "MISSED";
}
