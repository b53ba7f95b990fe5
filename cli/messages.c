#include "cli.h"

#include <stdarg.h>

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
