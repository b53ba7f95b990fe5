/* What every test program shares. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <lathe/lathe.h>

#define assert_ok(call) expect_status(call, LATHE_OK, "", __FILE__, __LINE__)

/* The call fails with `status`, and its message contains `text`. */
#define assert_fails(call, status, text) expect_status(call, status, text, __FILE__, __LINE__)

void expect_status(lathe_status got, lathe_status wanted, const char *text, const char *file,
                   int line);

/* Skips the running test, and prints why. */
#define skip_because(...)                                                                          \
    do {                                                                                           \
        print_message("skipped: " __VA_ARGS__);                                                    \
        print_message("\n");                                                                       \
        skip();                                                                                    \
        return;                                                                                    \
    } while (0)

/* The state of a test that runs on a device. */
typedef struct fixture {
    lathe_device *device;
    lathe_stream *stream;
    lathe_device_info info;
} fixture;

/* Skips the running test unless its fixture is on PoCL's CPU device. */
#define REQUIRE_POCL(state)                                                                        \
    do {                                                                                           \
        if (!is_on_pocl(*(state)))                                                                 \
            skip_because("it is about PoCL's CPU device");                                         \
    } while (0)
bool is_on_pocl(const fixture *f);

/* Skips the running test unless its device is a Hopper GPU under CUDA. */
static inline void require_hopper(const fixture *f) {
    if (f->info.backend != LATHE_BACKEND_CUDA || f->info.compute_capability != 90)
        skip_because("it needs a Hopper GPU under CUDA");
}

/* Runs the tests on every device found, or on the one that $LATHE_DEVICE names, each with a fixture
 * in *state. A backend without a device counts as a skip, or as a failure if $LATHE_TEST_REQUIRE
 * names it or no backend has one. Returns the exit status. */
int run_on_every_device(const struct CMUnitTest *tests, size_t count);
#define RUN_ON_EVERY_DEVICE(tests) run_on_every_device(tests, sizeof(tests) / sizeof *(tests))

/* Points $LATHE_CACHE_DIR, unless it is set, at a folder beside the test binaries.
 * run_on_every_device() and run_lathe() call it. */
void use_test_cache(void);

/* Seeded random numbers (SplitMix64). */
uint64_t random_next(uint64_t *seed);
uint64_t random_below(uint64_t *seed, uint64_t bound);
float random_signed_unit(uint64_t *seed);
