/* lathe profile. Each process that opens a device writes a trace into a folder of ours, which
 * $LATHE_PROFILE names, and this joins them. */
#include "bench/harness/helpers.h"
#include "commands/profile_table.h"
#include "support/child.h"
#include "support/cli.h"
#include "support/report.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MEMORY_SECONDS 0.1
enum { SCHEMA = 1 };

typedef struct settings {
    const char *output, *report;
    bool json;
    int64_t rows;
    double memory_gbps;
} settings;

typedef struct joined {
    atomic_file trace, report;
    size_t event_count;
    json_t *processes;
    json_t *speeds; /* of the memory, by selector */
} joined;

static void copy_event(joined *all, const char *line, size_t length) {
    json_error_t where;
    json_t *event = json_loadb(line, length, JSON_DISABLE_EOF_CHECK, &where);
    if (event)
        fprintf(all->trace.stream, "%s\n%.*s", all->event_count++ ? "," : "", where.position, line);
    json_decref(event);
}

/* It has a line for each event, and then one for its totals, which this returns. */
static json_t *read_trace(joined *all, FILE *file) {
    static const char event_start[] = "{\"ph\":", totals_start[] = "\"lathe\":";
    json_t *totals = NULL;
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t length; !totals && (length = getline(&line, &capacity, file)) > 0;) {
        if (all->trace.stream && strncmp(line, event_start, strlen(event_start)) == 0)
            copy_event(all, line, (size_t)length);
        else if (strncmp(line, totals_start, strlen(totals_start)) == 0)
            totals = json_loads(line + strlen(totals_start), JSON_DISABLE_EOF_CHECK, NULL);
    }
    free(line);
    return totals;
}

static int add_process(joined *all, const char *path, long process) {
    FILE *file = fopen(path, "re");
    if (!file)
        return fail("cannot read the profile of process %ld: %s", process, strerror(errno));
    json_t *totals = read_trace(all, file);
    fclose(file);
    json_t *own = json_object_get(totals, "processes");
    const json_int_t schema = json_integer_value(json_object_get(totals, "schema"));
    const json_int_t left_out =
        json_integer_value(json_object_get(json_array_get(own, 0), "events_left_out"));
    int status = EXIT_OK;
    if (schema > SCHEMA)
        status = fail("process %ld uses a later Lathe; profile it with that release", process);
    else if (json_array_extend(all->processes, own) != 0)
        status = fail("the profile of process %ld was cut short; is $TMPDIR full?", process);
    else if (left_out && all->trace.stream)
        notice("the trace lacks the last %lld events of process %ld; the totals count them",
               (long long)left_out, process);
    if (json_is_false(json_object_get(json_array_get(own, 0), "ended")))
        notice("process %ld was killed, left by _exit() or exec, or still runs, so its last work "
               "may be missing",
               process);
    json_decref(totals);
    return status;
}

static int is_visible(const struct dirent *entry) {
    return entry->d_name[0] != '.';
}

/* Removes the folder too. */
static int read_folder(joined *all, const char *folder) {
    struct dirent **names;
    const int count = scandir(folder, &names, is_visible, versionsort);
    if (count < 0)
        return fail("cannot read %s: %s", folder, strerror(errno));
    int status = EXIT_OK;
    for (int i = 0; i < count; i++) {
        char path[PATH_MAX + NAME_MAX + 1];
        snprintf(path, sizeof path, "%s/%s", folder, names[i]->d_name);
        if (add_process(all, path, strtol(names[i]->d_name, NULL, 10)) != EXIT_OK)
            status = EXIT_FAILED;
        unlink(path);
        free(names[i]);
    }
    free(names);
    rmdir(folder);
    return status;
}

/* NaN, after a notice, if it cannot be measured. */
static double measure_speed(const char *selector) {
    device_context context = {0};
    random_runs data = {0};
    double gbps = NAN;
    choose_selector(selector);
    if (open_device(NEED_COMPILER, &context) != EXIT_OK ||
        measure_memory(&context, &data, MEMORY_SECONDS, &gbps) != EXIT_OK)
        notice("the memory's speed is unknown; --memory-gbps gives it");
    random_runs_free(&data);
    close_device(&context);
    choose_selector(NULL);
    return gbps;
}

/* The command may have seen the cards in another order, so they are found by UUID. */
static json_t *find_speed(joined *all, const json_t *device) {
    const char *seen = text_at(device, "device"), *uuid = text_at(device, "uuid");
    char selector[128];
    if (*uuid)
        snprintf(selector, sizeof selector, "%.*s:%s", (int)strcspn(seen, ":"), seen, uuid);
    else
        snprintf(selector, sizeof selector, "%s", seen);
    if (!json_object_get(all->speeds, selector))
        json_object_set_new(all->speeds, selector, report_number(measure_speed(selector)));
    return json_incref(json_object_get(all->speeds, selector));
}

static void add_speeds(joined *all, double given) {
    for (size_t i = 0; i < json_array_size(all->processes); i++) {
        const json_t *entries = json_object_get(json_array_get(all->processes, i), "entries");
        json_t *entry;
        for (size_t at = 0; (entry = json_array_get(entries, at)); at++)
            if (strcmp(text_at(entry, "kind"), "device") == 0)
                json_object_set_new(entry, "memory_gbps",
                                    given > 0 ? json_real(given) : find_speed(all, entry));
    }
}

static int write_results(const settings *given, joined *all) {
    json_t *report = json_pack("{sisO}", "schema", SCHEMA, "processes", all->processes);
    if (!report)
        return fail_no_memory();
    FILE *out = given->report ? all->report.stream : stderr;
    int status = EXIT_OK;
    if (given->json)
        status = print_json(out, json_incref(report));
    else
        print_profile(out, report, (size_t)given->rows);
    if (status == EXIT_OK && given->report && !atomic_file_commit(&all->report))
        status = fail_file();
    if (given->output) {
        fputs("\n],\n\"lathe\":", all->trace.stream);
        const bool written =
            json_dumpf(report, all->trace.stream, JSON_COMPACT | JSON_REAL_PRECISION(15)) == 0;
        fputs("}\n", all->trace.stream);
        if (!written || !atomic_file_commit(&all->trace))
            status = fail("cannot write %s: %s", given->output,
                          written ? lathe_last_error() : strerror(errno));
    }
    json_decref(report);
    return status;
}

/* The command may change its folder, so the path is absolute. */
static int make_folder(char folder[PATH_MAX]) {
    const char *parent = getenv("TMPDIR");
    parent = parent && *parent ? parent : "/tmp";
    char absolute[PATH_MAX];
    if (!realpath(parent, absolute) ||
        snprintf(folder, PATH_MAX, "%s/lathe-profile-XXXXXX", absolute) >= PATH_MAX ||
        !mkdtemp(folder))
        return fail("cannot make a folder in %s: %s", parent, strerror(errno));
    return EXIT_OK;
}

static int profile(const settings *given, joined *all, text_list argv, child *running) {
    char folder[PATH_MAX];
    if (!all->processes || !all->speeds ||
        (chosen_selector() && setenv("LATHE_DEVICE", chosen_selector(), 1)))
        return fail_no_memory();
    CHECK(make_folder(folder));
    child_prepare(running);
    const bool is_set = setenv("LATHE_PROFILE", folder, 1) == 0;
    if (!is_set || !child_start(running, argv.items)) {
        rmdir(folder);
        return is_set ? running->exit_status : fail_no_memory();
    }
    unsetenv("LATHE_PROFILE");
    while (!child_wait(running, 1)) {
    }
    if (given->output)
        fputs("{\"traceEvents\":[", all->trace.stream);
    const int read = read_folder(all, folder);
    add_speeds(all, given->memory_gbps);
    const int written = write_results(given, all);
    return running->exit_status ? running->exit_status : read ? read : written;
}

static int run(const void *context, text_list argv) {
    const settings *given = context;
    if (given->output && given->report && atomic_file_same(given->output, given->report))
        return fail_usage("-o and --report both name %s", given->output);
    joined all = {.processes = json_array(), .speeds = json_object()};
    child running = {0};
    /* Opened first, so that a wrong path costs no run. */
    const bool opened = (!given->output || atomic_file_open(&all.trace, given->output)) &&
                        (!given->report || atomic_file_open(&all.report, given->report));
    const int status = opened ? profile(given, &all, argv, &running) : fail_file();
    atomic_file_discard(&all.trace);
    atomic_file_discard(&all.report);
    json_decref(all.processes);
    json_decref(all.speeds);
    child_share_fate(&running);
    return status;
}

static const option options[] = {
    {"output", 'o', "FILE", "write a Chrome trace, for Perfetto", TEXT_OPTION(settings, output)},
    {"report", 0, "FILE", "write the report here, in place of stderr",
     TEXT_OPTION(settings, report)},
    {"json", 0, NULL, "report in JSON", FLAG_OPTION(settings, json)},
    {"rows", 0, "N", "the most rows in a table (default 25)",
     INTEGER_OPTION(settings, rows, 1, 1000000)},
    {"memory-gbps", 0, "GBPS", "the memory's speed; by default it is measured afterwards",
     NUMBER_OPTION(settings, memory_gbps, 0.001, 1e9)},
    {0},
};

const command profile_command = {
    .name = "profile",
    .summary = "run a command, and report where the devices' time went",
    .operands = "-- COMMAND...",
    .description =
        "Times all the work that the command and its children give to Lathe, with the nodes "
        "inside executables. It reports device time by kernel or plan, by range and by "
        "executable, on stderr. Work that overlaps is counted once. The command's input, output, "
        "signals and exit status pass through.",
    .examples = "lathe profile -- ./engine model.gguf\n"
                "lathe profile -o trace.json -- python serve.py\n"
                "lathe profile --json --report profile.json -- ./simulate\n",
    .min_operands = 1,
    .max_operands = ANY_NUMBER,
    .operands_end_options = true,
    .options = options,
    COMMAND_SETTINGS(settings, .rows = 25),
    .run = run,
};
