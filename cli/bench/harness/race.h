/* One case, with all its contestants. */
#pragma once

#include "runner.h"

/* Appends a row for each kernel that ran and was right. A kernel that did not fails the case, but
 * leaves the others their rows. */
int race_case(runner *self, const bench_case *item);
