/* What a run found, and the three forms that it is shown in. */
#pragma once

#include "workload.h"

enum { KERNEL_TEXT = 200, MAX_KERNELS = 64 };

/* One kernel on one case. An MLP's figures are for one block. */
typedef struct result {
    const bench_case *of;
    size_t request;           /* which --kernel asked for it */
    char kernel[KERNEL_TEXT]; /* an MLP's two are joined by " + " */
    bool vendor, tuned;
    double plan_ms;
    size_t workspace_bytes, rotation_bytes, blocks;
    lathe_measurement ours, peer;
    double error, peer_error;
    size_t peer_candidates; /* 0 if no peer ran */
} result;

typedef struct findings {
    const lathe_device_info *device;
    conditions under;
    bool energy;
    text_list kernels;                    /* as requested */
    const char *peer_name, *peer_version; /* NULL without --peer */
    double memory_gbps;                   /* NaN unless it was measured */
    result *rows;                         /* a case's are neighbours */
    size_t count;
} findings;

static inline double speedup(const result *row) {
    return row->peer.device_us / row->ours.device_us;
}

/* The geometric mean of the speed-ups of one request, over cases up to `max_m`. NaN over none. */
double mean_speedup(const findings *all, size_t request, int64_t max_m, size_t *count);

/* Whether the rotation was at least four times the last-level cache. */
bool ran_cold(const findings *all, const result *row);

/* "cold frozen weights, back to back" */
const char *conditions_text(conditions under, char text[80]);

const char *activation_name(lathe_activation activation);

void print_heading(const findings *all);
void print_rows(const findings *all, size_t first); /* the latest case's */
void print_means(const findings *all);

json_t *findings_json(const findings *all); /* NULL if memory ran out */
void draw_svg(FILE *out, const findings *all);

/* One line on stderr if that is a terminal, in place of the last. Clear it before other output. */
void show_progress(size_t index, size_t count, const char *name, const char *doing);
void clear_progress(void);
