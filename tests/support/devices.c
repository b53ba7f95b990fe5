/* Runs one list of tests on each device. */
#include "support/harness.h"
#include "support/process.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void use_test_cache(void) {
    if (!getenv("LATHE_CACHE_DIR"))
        setenv("LATHE_CACHE_DIR", beside_tests("cache"), 1);
}

bool is_on_pocl(const fixture *f) {
    return f->info.kind == LATHE_KIND_CPU && strstr(f->info.platform, "Portable Computing");
}

/* cmocka gives a group's functions no argument of their own. */
static const char *group_selector;
static lathe_backend absent_backend;

static int close_fixture(void **state) {
    fixture *f = *state;
    if (f) {
        lathe_stream_release(f->stream);
        lathe_device_release(f->device);
    }
    *state = NULL;
    return 0;
}

static int open_fixture(void **state) {
    static fixture f;
    f = (fixture){.info.struct_size = sizeof f.info};
    *state = &f;
    if (lathe_device_open(group_selector, &f.device) == LATHE_OK &&
        lathe_device_get_info(f.device, &f.info) == LATHE_OK &&
        lathe_stream_create(f.device, NULL, &f.stream) == LATHE_OK) {
        print_message("on %s: %s, %s\n", f.info.selector, f.info.name, f.info.platform);
        return 0;
    }
    print_error("%s\n", lathe_last_error());
    close_fixture(state);
    return -1;
}

static bool is_required(lathe_backend backend) {
    const char *required = getenv("LATHE_TEST_REQUIRE");
    return required && strstr(required, lathe_backend_name(backend));
}

static void backend_has_a_device(void **state) {
    (void)state;
    const char *name = lathe_backend_name(absent_backend);
    lathe_backend_check(absent_backend);
    if (is_required(absent_backend))
        fail_msg("LATHE_TEST_REQUIRE names %s: %s", name, lathe_last_error());
    skip_because("no %s device: %s", name, lathe_last_error());
}

static void some_backend_has_a_device(void **state) {
    (void)state;
    fail_msg("no device was found, so nothing was tested; `make test` installs PoCL for the CPU");
}

static int run_on(const char *selector, const struct CMUnitTest *tests, size_t count) {
    group_selector = selector;
    return _cmocka_run_group_tests(selector, tests, count, open_fixture, close_fixture);
}

int run_on_every_device(const struct CMUnitTest *tests, size_t count) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    use_test_cache();
    const char *only = getenv("LATHE_DEVICE");
    if (only && *only)
        return run_on(format_text("%s", only), tests, count) != 0;

    bool failed = false, found = false;
    for (lathe_backend backend = LATHE_BACKEND_CUDA; backend <= LATHE_BACKEND_OPENCL; backend++) {
        const lathe_device_filter *filter = LATHE_DEVICE_FILTER(.backend = backend);
        lathe_device_info info = {.struct_size = sizeof info};
        size_t index = 0;
        for (; lathe_device_describe(filter, index, &info) == LATHE_OK; index++)
            failed |= run_on(info.selector, tests, count) != 0;
        found |= index > 0;
        if (!index) {
            const struct CMUnitTest absent[] = {cmocka_unit_test(backend_has_a_device)};
            absent_backend = backend;
            failed |=
                cmocka_run_group_tests_name(lathe_backend_name(backend), absent, NULL, NULL) != 0;
        }
    }
    const struct CMUnitTest none[] = {cmocka_unit_test(some_backend_has_a_device)};
    return found ? failed : cmocka_run_group_tests(none, NULL, NULL) != 0;
}
