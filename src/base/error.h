/* The calling thread's error message. */
#pragma once

#include <lathe/status.h>

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/* The arguments may include lathe_last_error(), to add context to an earlier failure. */
__attribute__((cold)) void error_set(const char *format, ...) PRINTF_LIKE(1);

/* `return FAIL(status, format, ...)`. A macro, so that analysers see which status comes back. */
#define FAIL(status, ...) (error_set(__VA_ARGS__), (lathe_status)(status))

#define FAIL_NO_HOST_MEMORY() FAIL(LATHE_ERROR_OUT_OF_MEMORY, "%s: out of host memory", __func__)

#define TRY(call)                                                                                  \
    do {                                                                                           \
        const lathe_status try_status = (call);                                                    \
        if (try_status != LATHE_OK)                                                                \
            return try_status;                                                                     \
    } while (0)

/* For public functions: refuses a NULL argument by name. */
#define REQUIRE(pointer)                                                                           \
    do {                                                                                           \
        if (!(pointer))                                                                            \
            return FAIL(LATHE_ERROR_INVALID, "%s: %s is NULL", __func__, #pointer);                \
    } while (0)

/* For public functions: requires a handle output and clears it, so any failure leaves it NULL. */
#define REQUIRE_OUTPUT(handle)                                                                     \
    do {                                                                                           \
        REQUIRE(handle);                                                                           \
        *(handle) = NULL;                                                                          \
    } while (0)

/* Between these, failures leave the message alone: for cleaning up after the one that matters. */
void error_mute(void);
void error_unmute(void);
bool error_is_muted(void);
