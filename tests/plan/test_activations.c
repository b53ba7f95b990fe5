/* The one host reference for the activations, against their definitions in libm's terms. */
#include "activations.h"
#include "support/harness.h"

#include <math.h>

static void check(lathe_activation activation, double x, double wanted) {
    const double got = reference_activation(activation, x);
    if (!(fabs(got - wanted) <= 1e-11 * fabs(wanted) + 1e-290))
        fail_msg("activation %d of %.17g is %.17g, but should be %.17g", activation, x, got,
                 wanted);
}

static void they_agree_with_libm_at_every_magnitude(void **state) {
    (void)state;
    uint64_t seed = 1;
    for (int i = 0; i < 100000; i++) {
        const double x = ldexp(random_signed_unit(&seed), (int)random_below(&seed, 32) - 20);
        const double inner = sqrt(2 / M_PI) * (x + 0.044715 * x * x * x);
        check(LATHE_ACTIVATION_NONE, x, x);
        check(LATHE_ACTIVATION_RELU, x, fmax(x, 0));
        check(LATHE_ACTIVATION_GELU, x, x * erfc(-x / sqrt(2)) / 2);
        check(LATHE_ACTIVATION_SILU, x, x / (1 + exp(-x)));
        if (inner > -3) /* below, 1 + tanh cancels */
            check(LATHE_ACTIVATION_GELU_TANH, x, x * (1 + tanh(inner)) / 2);
        else
            check(LATHE_ACTIVATION_GELU_TANH, x, x * exp(2 * inner) / (1 + exp(2 * inner)));
    }
}

static void zero_and_nan_stay(void **state) {
    (void)state;
    for (lathe_activation it = LATHE_ACTIVATION_NONE; it <= LATHE_ACTIVATION_SILU; it++)
        assert_true(reference_activation(it, 0) == 0 && isnan(reference_activation(it, NAN)));
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(they_agree_with_libm_at_every_magnitude),
                                       cmocka_unit_test(zero_and_nan_stay)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
