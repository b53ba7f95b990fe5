/* The examples stop at the first failure. */
#pragma once

#include <lathe/lathe.h>
#include <stdio.h>
#include <stdlib.h>

static inline void check(lathe_status status) {
    if (status != LATHE_OK) {
        fprintf(stderr, "error: %s\n", lathe_last_error());
        exit(EXIT_FAILURE);
    }
}
