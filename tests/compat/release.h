/* The files that release 1.0.0 made. */
#pragma once

#include "support/harness.h"
#include "support/process.h"

#include <jansson.h>

const char *released_file(const char *name);

/* The caller releases these. */
json_t *released_report(const char *command);
json_t *parse_report(const char *json);
