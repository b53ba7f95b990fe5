/* Tables of shapes, with columns m, n and k and optional name and dtype. */
#pragma once

#include "case.h"

enum { SHAPES_MAX_BYTES = 1 << 20, SHAPES_ERROR_BYTES = 320 };

/* Appends the rows to `cases`, with 0 for an M or a type that is not given. A row that looks
 * like a shape and is left out gets a notice with the file's `name`, unless that is NULL. On
 * failure `error` has the line and the cause. */
bool shapes_csv_parse(const char *name, const void *bytes, size_t size, bool needs_m,
                      case_list *cases, char error[SHAPES_ERROR_BYTES]);
