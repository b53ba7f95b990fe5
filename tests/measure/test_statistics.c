#include "fake_meter.h"
#include "measure/statistics.h"

#include <math.h>
#include <stdlib.h>

static void quantiles_interpolate(void **state) {
    (void)state;
    double values[] = {40, 10, 30, 20};
    sort_doubles(values, 4);
    assert_near(quantile(values, 4, 0.5), 25, 0);
    assert_near(quantile(values, 4, 0.25), 17.5, 0);
    assert_near(quantile(values, 4, 1), 40, 0);
    assert_near(quantile(values, 1, 0.75), 10, 0);
}

static void square_roots_match_libm(void **state) {
    (void)state;
    assert_near(square_root(0), 0, 0);
    for (int exponent = -200; exponent <= 200; exponent++) {
        const double value = ldexp(1.37, exponent);
        assert_near(square_root(value), sqrt(value), 1e-15 * sqrt(value));
    }
}

static void arrays_grow(void **state) {
    (void)state;
    size_t *items = NULL;
    for (size_t i = 0; i < 1000; i++) {
        items = make_room(items, i, sizeof *items);
        items[i] = i;
    }
    for (size_t i = 0; i < 1000; i++)
        assert_int_equal(items[i], i);
    free(items);
}

static void totals_interpolate(void **state) {
    (void)state;
    const point marks[] = {{1, 0, 100}, {2, 0, 300}, {4, 0, 400}};
    assert_near(total_at(marks, 3, 1.5), 200, 0);
    assert_near(total_at(marks, 3, 3), 350, 0);
    assert_near(total_at(marks, 3, 5), 450, 0);
}

/* One second of a 400 W board whose counter steps every 100 ms, read in 4 ms. One step in each
 * window is seen 60 ms late, by a reader that knows that it was away. */
static void fits_are_accurate_and_know_their_error(void **state) {
    (void)state;
    enum { WINDOWS = 1000, STEPS = 11 };
    uint64_t seed = 5;
    int covered = 0;
    for (int window = 0; window < WINDOWS; window++) {
        point points[STEPS];
        for (int i = 0; i < STEPS; i++)
            points[i] =
                (point){1e5 + 0.1 * i + 0.0045 * random_signed_unit(&seed), 0.0045, 3e9 + 40.0 * i};
        point *late = &points[random_below(&seed, STEPS)];
        late->time += 0.03;
        late->slack += 0.03;
        const slope fit = fit_slope(points, STEPS);
        assert_near(fit.value, 400, 400 * 0.01);
        assert_near(fit.error, 1.5, 0.8);
        covered += fabs(fit.value - 400) <= 2 * fit.error;
    }
    assert_in_range(covered, 0.94 * WINDOWS, WINDOWS);
}

static void scatter_beyond_the_slack_widens_the_error(void **state) {
    (void)state;
    const point even[] = {{0, 1e-3, 0}, {1, 1e-3, 10}, {2, 1e-3, 20}, {3, 1e-3, 30}};
    const point uneven[] = {{0, 1e-3, 0}, {1, 1e-3, 12}, {2, 1e-3, 18}, {3, 1e-3, 30}};
    assert_near(fit_slope(even, 4).value, 10, 1e-9);
    assert_near(fit_slope(even, 4).error, 0.0026, 0.0001);
    assert_near(fit_slope(uneven, 4).error, 0.86, 0.02);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(quantiles_interpolate),
        cmocka_unit_test(square_roots_match_libm),
        cmocka_unit_test(arrays_grow),
        cmocka_unit_test(totals_interpolate),
        cmocka_unit_test(fits_are_accurate_and_know_their_error),
        cmocka_unit_test(scatter_beyond_the_slack_widens_the_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
