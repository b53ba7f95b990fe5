/* The options that `lathe compile` and `lathe run` share. */
#pragma once

#include "support/cli.h"

typedef struct build_settings {
    text_list defines, include_dirs, raw_options, instances, linked;
    const char *arch;
    int64_t max_registers, threads_per_block;
    int optimization, fallback;
    bool no_cache, verbose;
} build_settings;

extern const option build_options[];

/* The first of `files` is built, and the others are linked with it. The description borrows from
 * both, and is freed whatever the result. */
int describe_build(const build_settings *settings, text_list files, lathe_program_desc *desc);
void free_description(lathe_program_desc *desc);

/* Without a device it compiles for the target. A failure is explained with the whole error log.
 * The caller releases the log either way. */
int build_program(lathe_device *device, const lathe_program_desc *desc, lathe_program **program,
                  lathe_build_log **log);
