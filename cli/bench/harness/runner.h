/* Runs cases: plans, the peers' best, the timing in turns and the check. */
#pragma once

#include "bench/report/findings.h"

typedef struct runner {
    bench_site site;
    double seconds;
    findings found;

    lathe_meter *meter;
    peer_library *libraries[MAX_PEERS];
    bool warm, peers_opened;
    size_t case_index, case_count;
} runner;

/* Opens the device, for a runner whose first group of fields says what is asked. Close it on
 * failure too. */
int runner_open(runner *self, device_need need, bool with_peers, const case_list *cases);
void runner_close(runner *self);

/* Finds a row for each kernel that ran and was right, and with `table` prints it. A case that fails
 * does not stop the rest, unless it took the device with it. */
int runner_run(runner *self, const case_list *cases, bool table);
