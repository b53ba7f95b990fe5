/* lathe energy: `time`, for the energy of every card. */
#include "support/child.h"
#include "support/cli.h"
#include "support/report.h"

#include <math.h>
#include <pthread.h>
#include <string.h>
#include <time.h>

#define TRACE_SECONDS 0.1
enum { MOST_CARDS = 64, REASON_SIZE = 1024 };

typedef struct settings {
    bool json;
    const char *output, *trace;
    double idle_seconds;
} settings;

typedef struct board {
    lathe_meter *meter;
    lathe_meter_info info;
    lathe_region *region;
    lathe_energy energy;
    char failure[REASON_SIZE]; /* of an idle measurement */
} board;

typedef struct survey {
    board boards[MOST_CARDS];
    size_t count;
    char reason[REASON_SIZE]; /* why a meter is missing */
    double seconds;
    atomic_file output, trace;
} survey;

static const lathe_energy unmetered = {.struct_size = sizeof unmetered,
                                       .seconds = NAN,
                                       .joules = NAN,
                                       .joules_uncertainty = NAN,
                                       .watts = NAN,
                                       .peak_watts = NAN};

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

/* A meter's failure is noted for the report, and never stops the command. */
static bool worked(survey *all, lathe_status status) {
    if (status != LATHE_OK)
        snprintf(all->reason, sizeof all->reason, "%s", lathe_last_error());
    return status == LATHE_OK;
}

static void open_board(survey *all, size_t index) {
    board *next = &all->boards[all->count];
    *next = (board){.info.struct_size = sizeof next->info, .energy = unmetered};
    if (worked(all, lathe_meter_open_index(index, &next->meter))) {
        lathe_meter_get_info(next->meter, &next->info);
        all->count++;
    }
}

/* The device is closed again first, so that its context neither draws power nor takes memory. */
static void open_chosen_board(survey *all) {
    lathe_device *device = NULL;
    lathe_meter *meter = NULL;
    lathe_meter_info info = {.struct_size = sizeof info};
    const bool found = worked(all, lathe_device_open(chosen_selector(), &device)) &&
                       worked(all, lathe_meter_open(device, &meter)) &&
                       worked(all, lathe_meter_get_info(meter, &info));
    lathe_meter_release(meter);
    lathe_device_release(device);
    if (found)
        open_board(all, info.index);
}

static void open_boards(survey *all) {
    size_t count = 0;
    if (chosen_selector())
        open_chosen_board(all);
    else if (worked(all, lathe_meter_count(&count)) && count == 0)
        snprintf(all->reason, sizeof all->reason, "NVML lists no card");
    for (size_t i = 0; i < count && all->count < MOST_CARDS; i++)
        open_board(all, i);
}

static lathe_energy total_energy(const survey *all) {
    lathe_energy total = all->count ? all->boards[0].energy : unmetered;
    total.seconds = all->seconds;
    for (size_t i = 1; i < all->count; i++) {
        const lathe_energy *part = &all->boards[i].energy;
        total.joules += part->joules;
        total.joules_uncertainty += part->joules_uncertainty;
        total.watts += part->watts;
        total.peak_watts = NAN; /* the cards' peaks need not coincide */
        total.flags |= part->flags;
        if (part->method > total.method)
            total.method = part->method;
    }
    return total;
}

static json_t *board_json(const board *card) {
    json_t *object = json_pack("{sisososo}", "index", (int)card->info.index, "name",
                               json_text(card->info.name), "uuid", json_text(card->info.uuid),
                               "pci_address", json_text(card->info.pci_address));
    if (report_add_region(object, &card->energy))
        return object;
    json_decref(object);
    return NULL;
}

/* `ran` is NULL for an idle measurement. */
static int print_survey_json(FILE *out, const survey *all, text_list argv, const child *ran) {
    json_t *words = json_array(), *cards = json_array();
    bool complete = true;
    for (size_t i = 0; i < argv.count; i++)
        complete &= !json_array_append_new(words, json_text(argv.items[i]));
    for (size_t i = 0; i < all->count; i++)
        complete &= !json_array_append_new(cards, board_json(&all->boards[i]));
    json_t *report = json_pack("{sisososo}", "schema", 1, "command", words, "exit_status",
                               ran ? json_integer(ran->exit_status) : json_null(), "signal",
                               ran && ran->signal ? json_integer(ran->signal) : json_null());
    const lathe_energy total = total_energy(all);
    complete &= report_add_region(report, &total);
    complete &=
        !json_object_set_new(report, "reason", json_text(*all->reason ? all->reason : NULL));
    complete &= !json_object_set_new(report, "cards", cards);
    if (complete)
        return print_json(out, report);
    json_decref(report);
    return fail_no_memory();
}

static void print_survey_text(FILE *out, const survey *all, bool idle) {
    fprintf(out, "%.3f s %s\n", all->seconds, idle ? "idle" : "elapsed");
    for (const board *card = all->boards; card < all->boards + all->count; card++) {
        const lathe_energy *energy = &card->energy;
        fprintf(out, "card %u  %s  ", card->info.index, card->info.name);
        if (!isnan(energy->joules))
            fprintf(out, "%s +/- %s, mean %s, ", report_quantity(energy->joules, "J").text,
                    report_quantity(energy->joules_uncertainty, "J").text,
                    report_quantity(energy->watts, "W").text);
        fprintf(out, "peak %s (%s)\n", report_quantity(energy->peak_watts, "W").text,
                lathe_energy_method_name(energy->method));
        if (energy->flags)
            fprintf(out, "  %s\n", report_energy_caveats(energy->flags).text);
    }
    if (*all->reason)
        fprintf(out, "%s: %s\n", all->count ? "a card is not metered" : "no energy figures",
                all->reason);
}

static int write_report(const settings *given, survey *all, text_list argv, const child *ran) {
    FILE *out = given->output ? all->output.stream : ran ? stderr : stdout;
    if (given->json)
        CHECK(print_survey_json(out, all, argv, ran));
    else
        print_survey_text(out, all, !ran);
    int status = EXIT_OK;
    if (given->output && !atomic_file_commit(&all->output))
        status = fail_file();
    if (given->trace && !atomic_file_commit(&all->trace))
        status = fail_file();
    return status;
}

static void print_cell(FILE *out, double value) {
    if (isnan(value))
        fputc(',', out);
    else
        fprintf(out, ",%.3f", value);
}

static void add_trace_rows(const survey *all, double seconds) {
    FILE *out = all->trace.stream;
    for (const board *card = all->boards; card < all->boards + all->count; card++) {
        double watts;
        lathe_energy so_far = card->energy;
        lathe_meter_watts(card->meter, &watts);
        if (card->region)
            lathe_region_read(card->region, &so_far);
        fprintf(out, "%.3f,%u", seconds, card->info.index);
        print_cell(out, watts);
        print_cell(out, so_far.joules);
        fputc('\n', out);
    }
}

static void watch_child(const settings *given, survey *all, child *running, double began) {
    double next_row = 0;
    do {
        const double elapsed = now() - began;
        if (given->trace && elapsed >= next_row) {
            add_trace_rows(all, elapsed);
            next_row = elapsed + TRACE_SECONDS;
        }
    } while (!child_wait(running, TRACE_SECONDS));
}

static int meter_command(const settings *given, survey *all, text_list argv, child *running) {
    child_prepare(running);
    open_boards(all);
    for (size_t i = 0; i < all->count; i++)
        worked(all, lathe_region_begin(all->boards[i].meter, &all->boards[i].region));
    if (given->trace)
        fputs("seconds,card,watts,joules\n", all->trace.stream);

    const double began = now();
    if (!child_start(running, argv.items))
        return running->exit_status;
    watch_child(given, all, running, began);
    all->seconds = now() - began;

    for (board *card = all->boards; card < all->boards + all->count; card++) {
        if (card->region)
            worked(all, lathe_region_end(card->region, &card->energy));
        card->region = NULL;
    }
    if (given->trace)
        add_trace_rows(all, all->seconds);
    const int reported = write_report(given, all, argv, running);
    return running->exit_status ? running->exit_status : reported;
}

/* `energy.seconds` brings the wanted time. */
static void *meter_idle_board(void *context) {
    board *card = context;
    if (lathe_meter_idle(card->meter, card->energy.seconds, &card->energy) != LATHE_OK)
        snprintf(card->failure, sizeof card->failure, "%s", lathe_last_error());
    return NULL;
}

static int meter_idle(const settings *given, survey *all) {
    open_boards(all);
    if (all->count == 0)
        return fail("%s", all->reason);
    pthread_t threads[MOST_CARDS];
    size_t started = 0;
    for (size_t i = 0; i < all->count; i++) {
        all->boards[i].energy.seconds = given->idle_seconds;
        if (pthread_create(&threads[started], NULL, meter_idle_board, &all->boards[i]) == 0)
            started++;
        else
            meter_idle_board(&all->boards[i]);
    }
    while (started)
        pthread_join(threads[--started], NULL);
    for (const board *card = all->boards; card < all->boards + all->count; card++) {
        if (*card->failure)
            return fail("card %u: %s", card->info.index, card->failure);
        all->seconds += card->energy.seconds / (double)all->count;
    }
    return write_report(given, all, (text_list){0}, NULL);
}

static int check_usage(const settings *given, text_list argv) {
    const bool idle = given->idle_seconds > 0;
    if (!idle && !argv.count)
        return fail_usage("give a command to run, or --idle SECONDS");
    if (idle && argv.count)
        return fail_usage("--idle runs no command, but \"%s\" was given", argv.items[0]);
    if (idle && given->trace)
        return fail_usage("--trace needs a command; to trace an idle card, run `sleep`");
    if (given->output && given->trace && atomic_file_same(given->output, given->trace))
        return fail_usage("-o and --trace both name %s", given->output);
    return EXIT_OK;
}

static int run(const void *context, text_list argv) {
    const settings *given = context;
    CHECK(check_usage(given, argv));
    survey all = {0};
    child running = {0};
    int status;
    /* Opened first, so that a wrong path costs no run. */
    if ((given->output && !atomic_file_open(&all.output, given->output)) ||
        (given->trace && !atomic_file_open(&all.trace, given->trace)))
        status = fail_file();
    else
        status = argv.count ? meter_command(given, &all, argv, &running) : meter_idle(given, &all);
    atomic_file_discard(&all.output);
    atomic_file_discard(&all.trace);
    for (size_t i = 0; i < all.count; i++) {
        lathe_region_end(all.boards[i].region, NULL);
        lathe_meter_release(all.boards[i].meter);
    }
    child_share_fate(&running);
    return status;
}

static const option options[] = {
    {"json", 0, NULL, "report in JSON", FLAG_OPTION(settings, json)},
    {"output", 'o', "FILE", "write the report here", TEXT_OPTION(settings, output)},
    {"trace", 0, "FILE", "write seconds, card, watts and joules as CSV, ten times a second",
     TEXT_OPTION(settings, trace)},
    {"idle", 0, "SECONDS", "run nothing, and print the idle draw over this long",
     NUMBER_OPTION(settings, idle_seconds, 0.1, 3600)},
    {0},
};

const command energy_command = {
    .name = "energy",
    .summary = "run a command, and report the energy that the cards used",
    .operands = "[-- COMMAND...]",
    .description =
        "Like `time`, for GPU energy: seconds, joules, and mean and peak watts for each NVIDIA "
        "card, or for the chosen device's, on stderr. The command's input, output, signals and "
        "exit status pass through, and it runs even where there is no meter.",
    .examples = "lathe energy -- python train.py\n"
                "lathe energy --json -o energy.json --trace power.csv -- ./simulate\n"
                "lathe energy --idle 5\n",
    .max_operands = ANY_NUMBER,
    .operands_end_options = true,
    .options = options,
    COMMAND_SETTINGS(settings, .json = false),
    .run = run,
};
