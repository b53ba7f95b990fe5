#include "support/results.h"

#include "support/cli.h"
#include "support/text_file.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define EXPECTED "expected the output of `lathe bench --json` or `lathe run --measure --json`"

static int parse_contents(const char *path, const char *bytes, size_t size, json_t **root) {
    if (!size)
        return fail("%s is empty; did the benchmark fail?", path);
    size_t length;
    char *text = decode_text(bytes, size, &length);
    if (!text)
        return errno == EILSEQ ? fail("%s is not text; " EXPECTED, path) : fail_no_memory();
    json_error_t error;
    *root = json_loadb(text, length, JSON_REJECT_DUPLICATES | JSON_DECODE_INT_AS_REAL, &error);
    free(text);
    if (*root)
        return EXIT_OK;
    return fail("%s:%d:%d: %s; " EXPECTED, path, error.line, error.column, error.text);
}

/* Leaves `value` alone if the key is missing or null. */
static int read_figure(const char *path, const json_t *object, const result *item, const char *key,
                       double *value) {
    const json_t *field = json_object_get(object, key);
    if (!field || json_is_null(field))
        return EXIT_OK;
    if (!json_is_number(field) || json_number_value(field) < 0)
        return fail("%s: \"%s\" of case %s must be a number, without quotes, and not negative",
                    path, key, item->name);
    *value = json_number_value(field);
    return EXIT_OK;
}

static int identify(const json_t *object, result *item) {
    static const char *const keys[] = {"m", "n", "k", "dtype", "activation", "gated", "mlp"};
    json_t *parts = json_pack("[s]", item->name);
    bool complete = true;
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++) {
        json_t *part = json_object_get(object, keys[i]);
        const char *text = json_string_value(part);
        const bool is_default = !part || json_is_false(part) || (text && !strcmp(text, "none"));
        complete &= !json_array_append(parts, is_default ? json_null() : part);
    }
    item->identity = complete ? json_dumps(parts, JSON_COMPACT) : NULL;
    const char *dtype = json_string_value(json_array_get(parts, 4));
    if (json_is_number(json_array_get(parts, 1)))
        snprintf(item->shape, sizeof item->shape, "%.0fx%.0fx%.0f%s%.8s",
                 json_number_value(json_array_get(parts, 1)),
                 json_number_value(json_array_get(parts, 2)),
                 json_number_value(json_array_get(parts, 3)), dtype ? " " : "", dtype ? dtype : "");
    json_decref(parts);
    return item->identity ? EXIT_OK : fail_no_memory();
}

static int read_case(const char *path, const json_t *object, results *report) {
    result *item = &report->cases[report->count++];
    const json_t *name = json_object_get(object, "name");
    *item = (result){.name = json_string_value(name ? name : json_object_get(object, "kernel")),
                     .joules = NAN};
    if (!item->name)
        return fail("%s: case %zu has no \"name\" in quotes", path, report->count);
    CHECK(read_figure(path, object, item, "device_us", &item->device_us));
    CHECK(read_figure(path, object, item, "device_us_spread", &item->device_us_spread));
    CHECK(read_figure(path, object, item, "joules", &item->joules));
    CHECK(read_figure(path, object, item, "joules_uncertainty", &item->joules_uncertainty));
    if (item->device_us == 0)
        return fail("%s: case %s has no \"device_us\" above 0", path, item->name);
    return identify(object, item);
}

static int read_cases(const char *path, results *report) {
    const json_t *root = report->root, *cases = json_object_get(root, "cases");
    const json_t *schema = json_object_get(root, "schema");
    if (schema && !json_is_number(schema))
        return fail("%s: \"schema\" must be a number, without quotes", path);
    if (schema && json_number_value(schema) != 1)
        return fail("%s has schema %g, and this release reads only schema 1", path,
                    json_number_value(schema));
    const bool single = !cases && json_object_get(root, "device_us");
    const size_t count = single ? 1 : json_array_size(cases);
    if (count == 0)
        return fail("%s has no \"cases\"; " EXPECTED, path);
    report->cases = calloc(count, sizeof *report->cases);
    if (!report->cases)
        return fail_no_memory();
    for (size_t i = 0; i < count; i++)
        CHECK(read_case(path, single ? root : json_array_get(cases, i), report));
    return EXIT_OK;
}

int results_read(const char *path, results *report) {
    *report = (results){0};
    char *bytes;
    size_t size = 0;
    int status = read_small_file(path, RESULTS_MAX_BYTES, &bytes, &size);
    if (status == EXIT_OK)
        status = parse_contents(path, bytes, size, &report->root);
    free(bytes);
    return status == EXIT_OK ? read_cases(path, report) : status;
}

void results_free(results *report) {
    for (size_t i = 0; i < report->count; i++)
        free(report->cases[i].identity);
    free(report->cases);
    json_decref(report->root);
}
