/* What the commands share. A function that returns int gives an exit status, and has already
 * explained a failure on stderr. Standard output is checked once, when the command ends. */
#pragma once

#include "atomic_file.h"
#include "support/command.h"
#include "tensorfile.h"

#include <jansson.h>
#include <lathe/lathe.h>

#define CLI_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/* Messages (messages.c) */

enum { EXIT_OK = 0, EXIT_FAILED = 1, EXIT_USAGE = 2 };

/* Prints "lathe COMMAND: ..." and a newline on stderr. */
void notice(const char *format, ...) CLI_PRINTF(1);
void point_to_help(void);

/* Macros, so that analysers see which status comes back. */
#define fail(...) (notice(__VA_ARGS__), EXIT_FAILED)
#define fail_usage(...) (notice(__VA_ARGS__), point_to_help(), EXIT_USAGE)
#define fail_lathe() fail("%s", lathe_last_error())
#define fail_file() fail_lathe() /* after tensorfile.h and atomic_file.h */
#define fail_no_memory() fail("out of host memory")

/* Return from the caller if a step fails: one that gives an exit status, or a library call. */
#define CHECK(step)                                                                                \
    do {                                                                                           \
        const int check_status = (step);                                                           \
        if (check_status != EXIT_OK)                                                               \
            return check_status;                                                                   \
    } while (0)
#define CHECK_LATHE(call) CHECK((call) == LATHE_OK ? EXIT_OK : fail_lathe())

/* Names the running command in messages. */
void messages_set_command(const char *name);

/* Sends what is printed to stderr, so that standard output can carry a file or a report alone.
 * Returns what restore_stdout() takes; it does nothing for -1. */
int divert_stdout(void);
void restore_stdout(int saved);

/* Values (values.c). The whole text must be the value: no spaces, no trailing characters, nothing
 * out of range. These print nothing. */

bool parse_integer(const char *text, int64_t min, int64_t max, int64_t *value); /* 12, -3, 0x1f */
bool parse_unsigned(const char *text, uint64_t max, uint64_t *value);
bool parse_number(const char *text, double *value); /* finite */
bool parse_choice(const char *text, const choice *choices, int *value);
const char *choice_name(const choice *choices, int value); /* NULL if there is none */

/* Decimal integers from 1 to `max` between any of `separators`, as in "16x4096x2816" or "1,16".
 * Returns how many, or 0 if the text is malformed or has more than `capacity`. */
size_t parse_sizes(const char *text, const char *separators, int64_t max, int64_t *values,
                   size_t capacity);

/* Writes "512 B" or "79.2 GiB" into `text`, and returns it. */
enum { BYTES_TEXT = 16 };
const char *bytes_text(uint64_t bytes, char text[BYTES_TEXT]);

/* The device (device_choice.c) */

/* What --device or else LATHE_DEVICE names; NULL if neither does. */
const char *chosen_selector(void);
void choose_selector(const char *selector);

/* If CUDA lacks what is needed, and was not asked for by name, the same card is opened through
 * OpenCL and a notice says why. */
typedef enum device_need {
    NEED_NOTHING,
    NEED_MATMUL,   /* NVRTC or cuBLASLt */
    NEED_COMPILER, /* NVRTC */
    NEED_OPENCL,
} device_need;

/* What building that file needs, by its extension. */
device_need need_to_build(const char *path);

typedef struct device_context {
    lathe_device *device;
    lathe_stream *stream;
    lathe_device_info info;
} device_context;

/* Opens the chosen device, or the best, with a stream. A failure leaves the context zeroed, and
 * closing a zeroed context does nothing. */
int open_device(device_need need, device_context *context);
void close_device(device_context *context);

/* JSON (json.c). The makers return NULL only when memory runs out. */

json_t *json_text(const char *text); /* U+FFFD for bytes that are not UTF-8; null for NULL */
json_t *json_device(const lathe_device_info *info);

/* Prints the value and a newline, and releases it. NULL is reported as out of memory. */
int print_json(FILE *stream, json_t *value);

/* Random data (random.c): the same for the same seed. Floating-point types are uniform in
 * [-1, 1], integers in [0, 100), and bool is 0 or 1. A lathe_dtype may be cast to the type. */
void fill_random(void *data, tensor_type type, size_t count, uint64_t seed);
void fill_random_bits(void *data, size_t size, uint64_t seed);

/* What --activations fp8 asks of a plan whose weights have a scale for each `group` of K. */
static inline uint64_t fp8_flag(int64_t group, int64_t k) {
    return group && group < k ? LATHE_MATMUL_FP8_PER_128 : LATHE_MATMUL_FP8_PER_ROW;
}
