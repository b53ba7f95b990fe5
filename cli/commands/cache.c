#include "support/cli.h"

#include <inttypes.h>
#include <string.h>

typedef struct settings {
    bool keep_tuning, json;
} settings;

static int print_info(const lathe_cache_info *info, bool json) {
    if (json)
        return print_json(
            stdout,
            json_pack("{s:i, s:o, s:b, s:o, s:I, s:I, s:I, s:I, s:I, s:I}", "schema", 1, "path",
                      json_text(*info->path ? info->path : NULL), "enabled", !*info->problem,
                      "reason", json_text(*info->problem ? info->problem : NULL), "entries",
                      (json_int_t)info->program_count, "bytes", (json_int_t)info->program_bytes,
                      "max_bytes",
                      (json_int_t)(info->max_program_bytes < INT64_MAX ? info->max_program_bytes
                                                                       : INT64_MAX),
                      "tuning_entries", (json_int_t)info->tuning_count, "tuning_bytes",
                      (json_int_t)info->tuning_bytes, "stale_tuning_entries",
                      (json_int_t)info->stale_tuning_count));
    char used[BYTES_TEXT], cap[BYTES_TEXT];
    printf("folder    %s\n", *info->path ? info->path : "none");
    if (*info->problem)
        printf("unusable  %s\n", info->problem);
    printf("programs  %" PRIu64 ", in %s of at most %s\n", info->program_count,
           bytes_text(info->program_bytes, used), bytes_text(info->max_program_bytes, cap));
    printf("tunings   %" PRIu64 ", in %s\n", info->tuning_count,
           bytes_text(info->tuning_bytes, used));
    if (info->stale_tuning_count)
        printf("stale     %" PRIu64
               " of the tunings, whose kernels have changed; lathe tune replaces them\n",
               info->stale_tuning_count);
    return EXIT_OK;
}

static int run(const void *given, text_list operands) {
    const settings *wanted = given;
    const bool clear = strcmp(operands.items[0], "clear") == 0;
    if (!clear && strcmp(operands.items[0], "info") != 0)
        return fail_usage("'%s' is neither info nor clear", operands.items[0]);
    if (!clear && wanted->keep_tuning)
        return fail_usage("--keep-tuning goes with clear");
    lathe_cache_info info = {.struct_size = sizeof info};
    CHECK_LATHE(lathe_cache_get_info(&info));
    if (!clear)
        return print_info(&info, wanted->json);
    CHECK_LATHE(
        lathe_cache_clear(LATHE_CACHE_PROGRAMS | (wanted->keep_tuning ? 0 : LATHE_CACHE_TUNING)));
    if (wanted->json) {
        CHECK_LATHE(lathe_cache_get_info(&info));
        return print_info(&info, true);
    }
    printf("removed from %s: programs %" PRIu64 ", tunings %" PRIu64 "\n",
           *info.path ? info.path : "the cache", info.program_count,
           wanted->keep_tuning ? 0 : info.tuning_count);
    return EXIT_OK;
}

static const option options[] = {
    {"keep-tuning", 0, NULL, "clear only the programs", FLAG_OPTION(settings, keep_tuning)},
    {"json", 0, NULL, "print JSON", FLAG_OPTION(settings, json)},
    {0},
};

const command cache_command = {
    .name = "cache",
    .summary = "show or clear the cache of programs and tuning results",
    .operands = "info|clear",
    .description =
        "The cache is in LATHE_CACHE_DIR, else in the XDG cache folder. LATHE_CACHE_SIZE "
        "caps it (1G by default), and LATHE_CACHE=off switches it off. Clearing removes "
        "only Lathe's own files.",
    .words = "info clear",
    .min_operands = 1,
    .max_operands = 1,
    .options = options,
    COMMAND_SETTINGS(settings, 0),
    .examples = "lathe cache info --json\n"
                "lathe cache clear --keep-tuning\n",
    .run = run,
};
