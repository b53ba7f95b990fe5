/* A profile's report (docs/formats.md) as text. */
#pragma once

#include <jansson.h>
#include <stdio.h>

/* Each table gets up to `rows`, and then a row for the rest. */
void print_profile(FILE *out, const json_t *report, size_t rows);

static inline const char *text_at(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}
