#include "reliability/cost.h"

#include "base/util.h"
#include "reliability/fake/machine.h"

#include <time.h>

static double cpu_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

cost cost_of(workbench *bench, workbench_operation *operation, size_t count) {
    cost least = {1e9, SIZE_MAX};
    for (int attempt = 0; attempt < 5; attempt++) {
        const cost start = {cpu_seconds(), fake_call_count()};
        workbench_repeat(bench, operation, count);
        const cost taken = {cpu_seconds() - start.seconds, fake_call_count() - start.driver_calls};
        least =
            (cost){MIN(least.seconds, taken.seconds), MIN(least.driver_calls, taken.driver_calls)};
    }
    return least;
}

void expect_level(cost few, cost many, const char *what) {
    print_message("%s: %.0f us and %zu driver calls, then %.0f us and %zu\n", what,
                  few.seconds * 1e6, few.driver_calls, many.seconds * 1e6, many.driver_calls);
    assert_in_range(many.driver_calls, 0, few.driver_calls * 11 / 10);
    assert_true(many.seconds < 4 * few.seconds);
}
