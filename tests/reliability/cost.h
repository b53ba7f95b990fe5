/* What a piece of work costs the library, over fake drivers that cost next to nothing. */
#pragma once

#include "reliability/workbench.h"

typedef struct cost {
    double seconds; /* of this thread's CPU time */
    size_t driver_calls;
} cost;

/* The least of several tries, which other work on the machine can only raise. */
cost cost_of(workbench *bench, workbench_operation *operation, size_t count);

/* `many` is with ten times the population or more, so a cost in proportion to it fails. */
void expect_level(cost few, cost many, const char *what);
