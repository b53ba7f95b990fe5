#include "measure/statistics.h"

#include "base/util.h"

#include <stdlib.h>

void *make_room(void *items, size_t count, size_t item_size) {
    enum { FIRST_CAPACITY = 64 };
    const bool full = count == 0 ? !items : count >= FIRST_CAPACITY && !(count & (count - 1));
    return full ? realloc(items, MAX(2 * count, FIRST_CAPACITY) * item_size) : items;
}

static int compare_doubles(const void *left, const void *right) {
    const double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

void sort_doubles(double *values, size_t count) {
    qsort(values, count, sizeof *values, compare_doubles);
}

double quantile(const double *sorted, size_t count, double share) {
    const double position = share * (double)(count - 1);
    const size_t below = (size_t)position, above = MIN(below + 1, count - 1);
    return sorted[below] + (position - (double)below) * (sorted[above] - sorted[below]);
}

double square_root(double value) {
    if (value <= 0)
        return 0;
    /* From above, Newton's steps fall until they arrive. */
    for (double root = MAX(value, 1);;) {
        const double next = (root + value / root) / 2;
        if (!(next < root))
            return root;
        root = next;
    }
}

/* One over the variance of a time that is equally likely anywhere within its slack. */
static double weight(const point *p) {
    return 3 / (p->slack * p->slack);
}

/* The totals are exact and the times are not, so time is fitted against the total. */
slope fit_slope(const point *points, size_t count) {
    double weights = 0, mean_time = 0, mean_total = 0;
    for (size_t i = 0; i < count; i++) {
        weights += weight(&points[i]);
        mean_time += weight(&points[i]) / weights * (points[i].time - mean_time);
        mean_total += weight(&points[i]) / weights * (points[i].total - mean_total);
    }
    double totals = 0, products = 0, times = 0;
    for (size_t i = 0; i < count; i++) {
        const double time = points[i].time - mean_time, total = points[i].total - mean_total;
        totals += weight(&points[i]) * total * total;
        products += weight(&points[i]) * total * time;
        times += weight(&points[i]) * time * time;
    }
    const double rate = totals / products;
    /* Above 1 where the points scatter more than their slack explains. */
    const double scatter = count > 2 ? (times - products / rate) / (double)(count - 2) : 1;
    return (slope){rate, rate * rate * square_root(MAX(scatter, 1) / totals)};
}

double total_at(const point *points, size_t count, double time) {
    size_t after = 1;
    while (after + 1 < count && points[after].time < time)
        after++;
    const point *a = &points[after - 1], *b = &points[after];
    return a->total + (b->total - a->total) * (time - a->time) / (b->time - a->time);
}
