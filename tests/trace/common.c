#include "common.h"

#include "base/text.h"

#include <string.h>

lathe_profile_entry find_entry(const lathe_profile *profile, lathe_profile_kind kind,
                               const char *name, const char *shape) {
    lathe_profile_entry entry = {.struct_size = sizeof entry}, found = {0};
    int matches = 0;
    for (size_t i = 0; lathe_profile_get_entry(profile, i, &entry) == LATHE_OK; i++)
        if (entry.kind == kind && starts_with(entry.name, name) && starts_with(entry.shape, shape))
            found = entry, matches++;
    if (matches != 1)
        fail_msg("%d entries of kind %d are like \"%s\", \"%s\"", matches, (int)kind, name, shape);
    return found;
}

static double number_of(const json_t *object, const char *key) {
    return json_number_value(json_object_get(object, key));
}

static bool straddles(const json_t *a, const json_t *b) {
    const double slack = 0.0005, a_start = number_of(a, "ts"), b_start = number_of(b, "ts");
    const double a_end = a_start + number_of(a, "dur"), b_end = b_start + number_of(b, "dur");
    return number_of(a, "pid") == number_of(b, "pid") &&
           number_of(a, "tid") == number_of(b, "tid") && a_start + slack < b_start &&
           b_start + slack < a_end && a_end + slack < b_end;
}

json_t *load_trace(const char *path) {
    json_error_t error;
    json_t *trace = json_load_file(path, JSON_REJECT_DUPLICATES, &error);
    if (!trace)
        fail_msg("%s, line %d: %s", path, error.line, error.text);
    const json_t *events = json_object_get(trace, "traceEvents");
    assert_true(json_is_array(events));
    assert_true(number_of(json_object_get(trace, "lathe"), "schema") == 1);
    for (size_t i = 0; i < json_array_size(events); i++)
        for (size_t j = 0; j < json_array_size(events); j++)
            assert_false(straddles(json_array_get(events, i), json_array_get(events, j)));
    return trace;
}

size_t count_objects(const json_t *array, const char *key, const char *value) {
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(array); i++) {
        const char *text = json_string_value(json_object_get(json_array_get(array, i), key));
        count += text && strcmp(text, value) == 0;
    }
    return count;
}
