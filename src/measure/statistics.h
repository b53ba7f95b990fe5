/* The arithmetic of measuring. */
#pragma once

#include <lathe/status.h>

/* Room for one more item in an array that starts as NULL. On failure NULL, with `items` intact. */
void *make_room(void *items, size_t count, size_t item_size);

void sort_doubles(double *values, size_t count);

/* Interpolated between neighbours. There must be a value. */
double quantile(const double *sorted, size_t count, double share);

/* A reading of something that only grows, such as joules used or calls done. */
typedef struct point {
    double time;
    double slack; /* the true time is within this much either way; above 0 for a fit */
    double total;
} point;

typedef struct slope {
    double value;
    double error; /* one standard error */
} slope;

/* The rate, by least squares over two or more points, trusting each as its slack allows. */
slope fit_slope(const point *points, size_t count);

/* The total at `time`, on the line between the points around it, or the nearest two. */
double total_at(const point *points, size_t count, double time);

/* The library does without libm. */
double square_root(double value);
