#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* Fixed, so that reporting a failure cannot itself fail. */
enum { MESSAGE_CAPACITY = 4096 };

static _Thread_local char last_message[MESSAGE_CAPACITY];
static _Thread_local unsigned mutes;

void error_set(const char *format, ...) {
    if (mutes)
        return;
    char next[MESSAGE_CAPACITY];
    va_list args;
    va_start(args, format);
    const int length = vsnprintf(next, sizeof next, format, args);
    va_end(args);
    if (length >= MESSAGE_CAPACITY)
        memcpy(next + sizeof next - sizeof "...", "...", sizeof "...");
    memcpy(last_message, next, strlen(next) + 1);
}

void error_mute(void) {
    mutes++;
}

void error_unmute(void) {
    mutes--;
}

bool error_is_muted(void) {
    return mutes;
}

const char *lathe_last_error(void) {
    return last_message;
}

void lathe_set_last_error(const char *message) {
    error_set("%s", message ? message : "");
}

const char *lathe_status_name(lathe_status status) {
    switch (status) {
    case LATHE_OK: return "ok";
    case LATHE_ERROR_INVALID: return "invalid";
    case LATHE_ERROR_UNSUPPORTED: return "unsupported";
    case LATHE_ERROR_NOT_FOUND: return "not found";
    case LATHE_ERROR_OUT_OF_MEMORY: return "out of memory";
    case LATHE_ERROR_NOT_READY: return "not ready";
    case LATHE_ERROR_BUILD_FAILED: return "build failed";
    case LATHE_ERROR_DEVICE_LOST: return "device lost";
    case LATHE_ERROR_IO: return "input or output error";
    case LATHE_ERROR_DRIVER: return "driver error";
    case LATHE_ERROR_FORKED: return "forked";
    case LATHE_ERROR_RANK_LOST: return "rank lost";
    }
    return "unknown status";
}
