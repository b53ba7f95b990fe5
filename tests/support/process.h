/* Temporary folders, files and child processes. Each of these fails the running test if it cannot
 * do its job. Strings that they return live until the test program ends. */
#pragma once

#include <stddef.h>

__attribute__((format(printf, 1, 2))) const char *format_text(const char *format, ...);

/* A path from the folder that holds the test binaries: "../lathe". */
const char *beside_tests(const char *relative_path);

/* A new, empty folder, which is removed with its contents when the test program ends. */
const char *temp_folder(void);

/* Writes FOLDER/NAME, making the folders on the way, and returns that path. */
const char *put_file(const char *folder, const char *name, const void *data, size_t size);
const char *put_text(const char *folder, const char *name, const char *text);

/* The contents, followed by a NUL. `size` may be NULL. */
const char *get_file(const char *path, size_t *size);

typedef struct process_options {
    const char *const *environment; /* "NAME=VALUE" sets and "NAME" unsets; ends with NULL */
    const char *folder;             /* to run in */
    const char *input;              /* default: none */
} process_options;

typedef struct process_result {
    int status; /* the exit status, or 128 plus the signal */
    const char *out, *err;
} process_result;

/* Runs a program, by path or from $PATH, with no shell. `argv` ends with NULL; `options` may be
 * NULL. */
process_result run_process(const char *const *argv, const process_options *options);

/* The same for the `lathe` command, whose name is left out: RUN_LATHE("devices", "--json"). */
process_result run_lathe(const char *const *args, const process_options *options);
#define RUN_LATHE(...) RUN_LATHE_WITH(NULL, __VA_ARGS__)
#define RUN_LATHE_WITH(options, ...) run_lathe((const char *const[]){__VA_ARGS__, NULL}, options)

/* These print what the process wrote, or the text, when they fail. */
#define assert_exit(result, status) expect_exit(result, status, __FILE__, __LINE__)
#define assert_contains(text, part) expect_contains(text, part, __FILE__, __LINE__)
void expect_exit(process_result result, int status, const char *file, int line);
void expect_contains(const char *text, const char *part, const char *file, int line);
