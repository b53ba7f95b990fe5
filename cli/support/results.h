/* The JSON reports of `lathe bench` and `lathe run --measure`, read back. */
#pragma once

#include <jansson.h>
#include <stddef.h>

enum { RESULTS_MAX_BYTES = 16 << 20 };

typedef struct result {
    const char *name;
    char *identity; /* the same for the same work, in any report */
    char shape[96]; /* "16x4096x2816 bf16", or "" */
    double device_us, device_us_spread;
    double joules, joules_uncertainty; /* NaN and 0 where not measured */
} result;

typedef struct results {
    json_t *root;
    result *cases;
    size_t count;
} results;

/* "-" is standard input. Returns an exit status; free the results after a failure too. */
int results_read(const char *path, results *report);
void results_free(results *report);
