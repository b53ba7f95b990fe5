/* What the tests of profiles share. */
#pragma once

#include "graphs/common.h"

#include <jansson.h>

/* Quotes, a backslash, markup, an escape sequence, a line's end, and a byte that is not UTF-8. */
#define AWKWARD_NAME "a\"b\\N <i>&amp; \x1b[2J\n\xc3\xa9\xff"
#define AWKWARD_NAME_IN_UTF8 "a\"b\\N <i>&amp; \x1b[2J\n\xc3\xa9\xef\xbf\xbd"

/* An ended profile's only entry of that kind whose name and shape start like these. */
lathe_profile_entry find_entry(const lathe_profile *profile, lathe_profile_kind kind,
                               const char *name, const char *shape);

/* Fails unless the file is JSON whose spans nest on each track. */
json_t *load_trace(const char *path);

/* Of those with that value for a key. */
size_t count_objects(const json_t *array, const char *key, const char *value);
