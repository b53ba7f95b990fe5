/* Runs one case: plans, the peer's best, the interleaved timing and the check. */
#pragma once

#include "findings.h"
#include "peer.h"

typedef struct runner {
    device_context context;
    random_runs data;
    helper copier;
    vendor_library *library; /* opened after the first plans, whose times include any loading */
    lathe_meter *meter;
    bool wants_peer, own_kernels, warm;
    double seconds;
    size_t case_index, case_count;
    findings found; /* with room for every row */
} runner;

/* Appends a row for each kernel that ran and was right. A kernel that did not fails the case, but
 * leaves the others their rows. */
int run_case(runner *self, const bench_case *item);
