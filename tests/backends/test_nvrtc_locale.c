/* NVRTC 12.0 changes the process's locale as it compiles. CI runs this under that release too. */
#include "support/harness.h"
#include "support/process.h"

#include <locale.h>

static void compiling_keeps_the_locale(void **state) {
    (void)state;
    if (!setlocale(LC_ALL, "C.UTF-8"))
        skip_because("there is no C.UTF-8 locale");
    const char *before = format_text("%s", setlocale(LC_ALL, NULL));
    lathe_program *program;
    const lathe_status status =
        lathe_program_compile(LATHE_PROGRAM_DESC(.source = "__global__ void k() {}",
                                                 .target = "sm_80", .flags = LATHE_BUILD_NO_CACHE),
                              &program, NULL);
    if (status == LATHE_ERROR_UNSUPPORTED)
        skip_because("%s", lathe_last_error());
    assert_ok(status);
    lathe_program_release(program);
    assert_string_equal(setlocale(LC_ALL, NULL), before);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(compiling_keeps_the_locale)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
