#include "internal.h"

#include <stdarg.h>
#include <stdio.h>

char *make_printable(char *text) {
    for (char *at = text; *at; at++)
        if (((unsigned char)*at < ' ' && *at != '\n') || *at == '\x7f')
            *at = '?';
    return text;
}

void tensorfile_set_error(const char *format, ...) {
    char message[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    lathe_set_last_error(make_printable(message));
}
