/* lathe compare: what changed between two reports, beyond their noise. */
#include "support/cli.h"
#include "support/report.h"
#include "support/results.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct settings {
    bool json;
    double threshold_percent;
} settings;

typedef enum verdict { SLOWER, FASTER, MORE_ENERGY, LESS_ENERGY, REMOVED, ADDED, VERDICTS } verdict;

static const char *const verdict_names[VERDICTS] = {"slower",      "faster",  "more-energy",
                                                    "less-energy", "removed", "added"};

typedef struct comparison {
    const settings *given;
    json_t *changes;
    size_t compared, counts[VERDICTS];
} comparison;

/* Names come from a file, so they must not be able to steer the terminal. */
static void print_plain(const char *text) {
    for (; *text; text++)
        putchar((unsigned char)*text < ' ' || *text == '\x7f' ? '?' : *text);
}

static void print_change(verdict kind, const result *item, double before, double after,
                         double noise) {
    const bool is_time = kind <= FASTER;
    const double scale = is_time ? 1e-6 : 1;
    printf("%-12s ", verdict_names[kind]);
    print_plain(item->name);
    if (*item->shape) {
        fputs("  ", stdout);
        print_plain(item->shape);
    }
    if (kind < REMOVED)
        printf("  %s -> %s  %+.1f%% (noise %.1f%%)",
               report_quantity(before * scale, is_time ? "s" : "J").text,
               report_quantity(after * scale, is_time ? "s" : "J").text, 100 * (after / before - 1),
               100 * noise / before);
    putchar('\n');
}

static int add_change(comparison *self, verdict kind, const result *item, double before,
                      double after, double noise) {
    self->counts[kind]++;
    if (!self->given->json) {
        print_change(kind, item, before, after, noise);
        return EXIT_OK;
    }
    const char *key = kind <= FASTER ? "device_us" : kind < REMOVED ? "joules" : NULL;
    json_t *change = json_pack("{sssosss:s?sososo}", "name", item->name, "shape",
                               json_text(*item->shape ? item->shape : NULL), "change",
                               verdict_names[kind], "key", key, "old", report_number(before), "new",
                               report_number(after), "noise", report_number(noise));
    return json_array_append_new(self->changes, change) ? fail_no_memory() : EXIT_OK;
}

/* `rise` is the verdict for a higher figure, and the one after it is for a lower. */
static int judge(comparison *self, verdict rise, const result *item, double before, double after,
                 double scatter) {
    const double noise = fmax(scatter, before * self->given->threshold_percent / 100);
    if (!(before > 0 && fabs(after - before) > noise))
        return EXIT_OK;
    return add_change(self, after > before ? rise : rise + 1, item, before, after, noise);
}

static int compare_pair(comparison *self, const result *older, const result *newer) {
    self->compared++;
    CHECK(judge(self, SLOWER, newer, older->device_us, newer->device_us,
                older->device_us_spread + newer->device_us_spread));
    return judge(self, MORE_ENERGY, newer, older->joules, newer->joules,
                 older->joules_uncertainty + newer->joules_uncertainty);
}

/* Cases that repeat keep their order, and pair off in it. */
static int by_identity(const void *left, const void *right) {
    const result *a = *(const result *const *)left, *b = *(const result *const *)right;
    const int order = strcmp(a->identity, b->identity);
    return order ? order : (a > b) - (a < b);
}

static const result **sorted_cases(const results *report) {
    const result **list = calloc(report->count + 1, sizeof *list);
    if (!list)
        return NULL;
    for (size_t i = 0; i < report->count; i++)
        list[i] = &report->cases[i];
    qsort(list, report->count, sizeof *list, by_identity);
    return list;
}

static int compare_lists(comparison *self, const result **older, const result **newer) {
    while (*older || *newer) {
        const int order = !*older   ? 1
                          : !*newer ? -1
                                    : strcmp((*older)->identity, (*newer)->identity);
        if (order == 0)
            CHECK(compare_pair(self, *older++, *newer++));
        else
            CHECK(add_change(self, order < 0 ? REMOVED : ADDED, order < 0 ? *older++ : *newer++,
                             NAN, NAN, NAN));
    }
    return EXIT_OK;
}

static void notice_if_different(const json_t *older, const json_t *newer, const char *key,
                                const char *what) {
    const json_t *before = json_object_get(older, key), *after = json_object_get(newer, key);
    if (!before || !after || json_equal(before, after))
        return;
    char *was = json_dumps(before, JSON_ENCODE_ANY), *is = json_dumps(after, JSON_ENCODE_ANY);
    if (was && is)
        notice("the reports differ in %s: %s, then %s", what, was, is);
    free(was);
    free(is);
}

static void notice_other_conditions(const json_t *older, const json_t *newer) {
    const json_t *old_device = json_object_get(older, "device"),
                 *new_device = json_object_get(newer, "device");
    notice_if_different(old_device, new_device, "name", "device");
    notice_if_different(old_device, new_device, "backend", "backend");
    notice_if_different(old_device, new_device, "driver", "driver");
    const json_t *old_settings = json_object_get(older, "settings"),
                 *new_settings = json_object_get(newer, "settings");
    notice_if_different(old_settings, new_settings, "hot", "--hot");
    notice_if_different(old_settings, new_settings, "mutable_weights", "--mutable-weights");
    notice_if_different(old_settings, new_settings, "after_kernel", "--after-kernel");
    notice_if_different(older, newer, "cold", "whether the buffers were cold");
}

static int print_summary(const comparison *self) {
    const size_t slower = self->counts[SLOWER], faster = self->counts[FASTER];
    if (self->given->json)
        return print_json(stdout,
                          json_pack("{sisIsIsIsO}", "schema", 1, "compared",
                                    (json_int_t)self->compared, "slower", (json_int_t)slower,
                                    "faster", (json_int_t)faster, "changes", self->changes));
    printf("%zu compared: %zu slower, %zu faster, %zu within the noise\n", self->compared, slower,
           faster, self->compared - slower - faster);
    return EXIT_OK;
}

static int compare_reports(const settings *given, const results *older, const results *newer) {
    notice_other_conditions(older->root, newer->root);
    comparison self = {.given = given, .changes = json_array()};
    const result **before = sorted_cases(older), **after = sorted_cases(newer);
    int status = before && after ? compare_lists(&self, before, after) : fail_no_memory();
    if (status == EXIT_OK)
        status = print_summary(&self);
    free(before);
    free(after);
    json_decref(self.changes);
    CHECK(status);
    if (self.compared == 0)
        return fail("the reports share no case; cases match by name, shape, type and epilogue");
    return self.counts[SLOWER] ? EXIT_FAILED : EXIT_OK;
}

static int run(const void *given, text_list paths) {
    if (!strcmp(paths.items[0], "-") && !strcmp(paths.items[1], "-"))
        return fail_usage("only one report can come from standard input");
    results older = {0}, newer = {0};
    int status = results_read(paths.items[0], &older);
    if (status == EXIT_OK)
        status = results_read(paths.items[1], &newer);
    if (status == EXIT_OK)
        status = compare_reports(given, &older, &newer);
    results_free(&older);
    results_free(&newer);
    return status;
}

static const option options[] = {
    {"threshold", 0, "PERCENT", "the smallest change that counts (default 3)",
     NUMBER_OPTION(settings, threshold_percent, 0, 1000)},
    {"json", 0, NULL, "print JSON", FLAG_OPTION(settings, json)},
    {0},
};

const command compare_command = {
    .name = "compare",
    .summary = "list what changed between two benchmark reports",
    .operands = "OLD.json NEW.json",
    .description =
        "Reads two JSON reports of `lathe bench` or `lathe run --measure`, and lists the changes "
        "in time and energy that exceed both the threshold and the two reports' spreads together. "
        "The "
        "exit status is 1 if any case is slower. Either file may be -, for standard input.",
    .examples = "lathe compare main.json branch.json\n"
                "lathe bench --json | lathe compare --threshold 5 main.json -\n",
    .min_operands = 2,
    .max_operands = 2,
    .options = options,
    COMMAND_SETTINGS(settings, .threshold_percent = 3),
    .run = run,
};
