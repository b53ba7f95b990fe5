/* What a run found, and the three forms that it is shown in. */
#pragma once

#include "bench/harness/operator.h"

enum { MAX_KERNELS = 64 };

typedef struct peer_result {
    size_t candidates; /* 0 if it did not run */
    const char *form;  /* the contestant's */
    lathe_measurement time;
    double error;
} peer_result;

/* One kernel on one case. A chain's figures are for one block. */
typedef struct result {
    const bench_case *of;
    size_t request; /* which --kernel asked for it */
    plan_facts plan;
    double plan_ms, error;
    double quantising_us; /* that launch alone; NaN unless it was measured */
    size_t rotation_bytes, blocks;
    lathe_measurement ours;
    peer_result peers[MAX_PEERS];
} result;

typedef struct findings {
    const bench_operator *op;
    bool energy;
    text_list kernels; /* as requested */

    const lathe_device_info *device;
    conditions under;
    const peer_kind *peers[MAX_PEERS];
    const char *peer_versions[MAX_PEERS];
    size_t peer_count;  /* 0 without --peer */
    double memory_gbps; /* NaN unless it was measured */
    result *rows;       /* a case's are neighbours */
    size_t count;
} findings;

/* The peer's time over Lathe's; NaN if it did not run. */
double speedup(const result *row, size_t peer);

/* Several cases against one peer. Over none, the ratios are NaN. */
typedef struct summary {
    size_t count;
    double our_us, peer_us; /* summed */
    double summed_speedup, mean_speedup;
} summary;

/* Of the rows of one request, over the cases up to `max_m` that the peer ran. */
summary summarize(const findings *all, size_t request, size_t peer, int64_t max_m);

/* The same for all rows; over none if several kernels were asked for. */
summary summarize_run(const findings *all, size_t peer);

/* Whether the rotation was at least four times the last-level cache. */
bool ran_cold(const findings *all, const result *row);

/* "cold frozen weights, back to back" */
const char *conditions_text(conditions under, char text[80]);

void print_heading(const findings *all);
void print_rows(const findings *all, size_t first); /* the latest case's */
void print_summaries(const findings *all);

json_t *findings_json(const findings *all); /* NULL if memory ran out */
void draw_svg(FILE *out, const findings *all);

/* One line on stderr if that is a terminal, in place of the last. Clear it before other output. */
void show_progress(size_t index, size_t count, const char *name, const char *doing);
void clear_progress(void);
