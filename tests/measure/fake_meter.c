#include "fake_meter.h"

#include <dlfcn.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static const char *fake_path(void) {
    return beside_tests("libfake_nvml.so");
}

void fake_install(void) {
    setenv("LATHE_NVML", fake_path(), 1);
}

void fake_set(const char *words) {
    void *library = dlopen(fake_path(), RTLD_NOW | RTLD_NODELETE);
    void *address = library ? dlsym(library, "fake_nvml_set") : NULL;
    if (!address) {
        fail_msg("%s", dlerror());
        return;
    }
    void (*set)(const char *);
    memcpy(&set, &address, sizeof set);
    set(words);
}

lathe_meter *fake_meter(const char *words) {
    fake_set("reset");
    fake_set(words);
    lathe_meter *meter;
    assert_ok(lathe_meter_open_index(0, &meter));
    return meter;
}

const char *fake_variable(void) {
    return format_text("LATHE_NVML=%s", fake_path());
}

void expect_near(const char *name, double value, double wanted, double tolerance, const char *file,
                 int line) {
    if (fabs(value - wanted) <= tolerance)
        return;
    print_error("%s is %.9g, and should be %.9g +/- %.3g\n", name, value, wanted, tolerance);
    _fail(file, line);
}
