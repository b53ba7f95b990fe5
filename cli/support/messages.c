#include "support/cli.h"

#include <fcntl.h>
#include <stdarg.h>
#include <unistd.h>

static char program_name[32] = "lathe";

void messages_set_command(const char *name) {
    snprintf(program_name, sizeof program_name, "lathe %s", name);
}

void notice(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "%s: ", program_name);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
}

void point_to_help(void) {
    fprintf(stderr, "Try '%s --help'.\n", program_name);
}

int divert_stdout(void) {
    fflush(stdout);
    const int saved = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (saved >= 0)
        dup2(STDERR_FILENO, STDOUT_FILENO);
    return saved;
}

void restore_stdout(int saved) {
    if (saved < 0)
        return;
    fflush(stdout);
    dup2(saved, STDOUT_FILENO);
    close(saved);
}
