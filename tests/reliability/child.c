#include "reliability/child.h"

#include "base/util.h"
#include "support/process.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

/* Clear of the statuses with which sanitizers exit. */
enum { FIRST_RESULT = 128, HANG_SECONDS = 120 };

static void leave_cmocka(void) {
    static const int caught[] = {SIGFPE, SIGILL, SIGSEGV, SIGBUS, SIGSYS};
    for (size_t i = 0; i < COUNT_OF(caught); i++)
        signal(caught[i], SIG_DFL);
    setenv("CMOCKA_TEST_ABORT", "1", 1);
}

int run_in_child(int (*body)(const void *argument), const void *argument) {
    const char *folder = temp_folder();
    fflush(NULL);
    const pid_t child = fork();
    assert_true(child >= 0);
    if (!child) {
        leave_cmocka();
        alarm(HANG_SECONDS);
        setenv("TMPDIR", folder, 1);
        setenv("LATHE_CACHE_DIR", format_text("%s/cache", folder), 1);
        unsetenv("LATHE_CACHE");
        unsetenv("LATHE_DEVICE");
        const int result = body(argument);
        fflush(NULL);
        _exit(FIRST_RESULT +
              result); /* the exit handlers are the parent's, a driver's among them */
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    if (WIFSIGNALED(status))
        fail_msg("the child died of signal %d", WTERMSIG(status));
    assert_in_range(WEXITSTATUS(status), FIRST_RESULT, FIRST_RESULT + 63);
    return WEXITSTATUS(status) - FIRST_RESULT;
}

static int run_body(const void *test) {
    ((const child_test *)test)->body();
    return 0;
}

void run_child_test(void **state) {
    run_in_child(run_body, *state);
}
