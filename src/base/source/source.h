/* C and C++ source as text. */
#pragma once

#include "base/text.h"

bool source_is_wide(const char *source, size_t size); /* UTF-16 or UTF-32, by its mark */

/* Whether every compiler reads it alike: no byte order mark, no line that ends in CR alone, and no
 * closing Ctrl-Z. */
bool source_is_clean(const char *source, size_t size);
void source_clean(text *source);

size_t source_count_lines(const char *start, const char *end);

/* These add whole lines. A define is "NAME" or "NAME=VALUE". */
void source_add_define(text *out, const char *define);
void source_add_line_marker(text *out, size_t line, const char *name);
