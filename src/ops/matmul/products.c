#include "ops/matmul/products.h"

#include "base/util.h"

/* Groups are taken to have from half to one and a half times their mean. */
enum { SAMPLES = 16 };

/* A group stays empty with a chance of 1 in e to the power of the mean. Rounding up matters with a
 * few rows, which come from one token and so never share a group. */
double likely_products(const matmul_problem *problem, int64_t m) {
    if (!problem->groups)
        return (double)product_count(problem);
    const double mean = (double)m / (double)problem->groups;
    const double one_in = 1 + mean * (1 + mean / 2 * (1 + mean / 3));
    return MIN(whole_above((double)problem->groups * (1 - 1 / one_in)), (double)m);
}

static int64_t sampled_rows(const matmul_problem *problem, int64_t m, int32_t sample) {
    const double mean = (double)m / likely_products(problem, m);
    return MIN((int64_t)(mean * (0.5 + (sample + 0.5) / SAMPLES)) + 1, m);
}

int64_t likely_rows(const matmul_problem *problem, int64_t m) {
    if (problem->groups <= 1)
        return m;
    return likely_products(problem, m) < (double)m ? sampled_rows(problem, m, SAMPLES - 1) : 1;
}

double likely_tile_rows(const matmul_problem *problem, int64_t m, int64_t height) {
    if (problem->groups <= 1)
        return (double)(row_tile_count(problem, m, height));
    int64_t tiles = 0;
    for (int32_t sample = 0; sample < SAMPLES; sample++)
        tiles += CEIL_DIV(sampled_rows(problem, m, sample), height);
    return MIN(likely_products(problem, m) * (double)tiles / SAMPLES,
               (double)row_tile_count(problem, m, height));
}

matmul_problem side_by_side(const matmul_problem *problem, int64_t *m, int64_t height,
                            int64_t width) {
    const double rows = likely_tile_rows(problem, *m, height);
    const int64_t tall = (int64_t)(rows / likely_products(problem, *m) + 0.5);
    const int64_t columns = CEIL_DIV(problem->n, width);
    const double tiles = rows * (double)columns;
    matmul_problem plain = *problem;
    plain.groups = plain.batch = 0;
    plain.n = (int64_t)(tiles / (double)tall + 0.5) * width;
    if (problem->groups)
        *m = MIN(*m, tall * height);
    return plain;
}
