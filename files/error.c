#include "error.h"

#include <stdarg.h>
#include <stdio.h>

void hide_control_characters(char *text) {
    for (; *text; text++)
        if (((unsigned char)*text < ' ' && *text != '\n') || *text == '\x7f')
            *text = '?';
}

void explain(const char *format, ...) {
    char message[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    hide_control_characters(message);
    lathe_set_last_error(message);
}
