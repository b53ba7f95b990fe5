#include "formats.h"

#include <stdarg.h>

static _Thread_local char message[4096];

void tensorfile_set_error(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    /* Messages quote files, which must not be able to drive the terminal. */
    for (char *at = message; *at; at++)
        if (((unsigned char)*at < ' ' && *at != '\n') || *at == '\x7f')
            *at = '?';
}

const char *tensorfile_error(void) {
    return message;
}
