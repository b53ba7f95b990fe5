/* Failures, which reach the caller through lathe_last_error(). */
#pragma once

#include <lathe/status.h>

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/* The arguments may include lathe_last_error(). */
__attribute__((cold)) void explain(const char *format, ...) PRINTF_LIKE(1);

/* Messages quote files, which must not be able to drive the terminal. */
void hide_control_characters(char *text);

/* Macros, so that analysers see which status comes back. */
#define FAIL(status, ...) (explain(__VA_ARGS__), (lathe_status)(status))
#define FAIL_NO_MEMORY(path) FAIL(LATHE_ERROR_OUT_OF_MEMORY, "%s: out of host memory", path)
#define FAIL_DAMAGED(file, format, ...)                                                            \
    FAIL(LATHE_ERROR_IO, "%s is damaged: " format, (file)->path, __VA_ARGS__)

#define TRY(call)                                                                                  \
    do {                                                                                           \
        const lathe_status try_status = (call);                                                    \
        if (try_status != LATHE_OK)                                                                \
            return try_status;                                                                     \
    } while (0)

#define REQUIRE(pointer)                                                                           \
    TRY((pointer) ? LATHE_OK : FAIL(LATHE_ERROR_INVALID, "%s: %s is NULL", __func__, #pointer))
