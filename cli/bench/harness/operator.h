/* What the harness asks of an operator. It does the rest: it times the contestants in turns on cold
 * weights, checks what the timed runs wrote, and reports. A run has one operator. */
#pragma once

#include "bench/cases/case.h"
#include "check.h"
#include "peer_library.h"

enum { KERNEL_TEXT = 200 };

/* How Lathe chose to run a case. */
typedef struct plan_facts {
    char kernel[KERNEL_TEXT]; /* several are joined by " + " */
    bool vendor, tuned;
    size_t workspace_bytes;
} plan_facts;

/* What a function makes is to be destroyed on failure too. */
typedef struct bench_operator {
    const char *title; /* "Matmul" */

    case_text (*shape)(const bench_case *item);   /* as its option takes it */
    case_text (*details)(const bench_case *item); /* the type, and whatever else sets it apart */
    json_t *(*json)(const bench_case *item);      /* the report's keys for the work */
    bool (*same_work)(const bench_case *a, const bench_case *b);
    double (*flops)(const bench_case *item); /* a block's arithmetic */
    double (*bytes)(const bench_case *item); /* what a block cannot avoid moving */

    int (*workload_create)(bench_site *site, const bench_case *item, workload **made);
    void (*workload_destroy)(workload *work);
    int (*expect)(const workload *work, sample *expected);

    /* Lathe's contestant, and then its plans, whose making is timed. A NULL kernel is the default.
     */
    int (*entrant_create)(const workload *work, contestant **made);
    lathe_status (*entrant_plan)(contestant *entrant, const char *kernel, plan_facts *facts);

    /* Whether a call's first launch, and no other, does. May be NULL. */
    bool (*quantises)(const workload *work);

    /* Returns how many peers a device has. The first is the report's `peer`. */
    size_t (*list_peers)(const lathe_device_info *device, const peer_kind *kinds[MAX_PEERS]);
    /* A peer at its best, which it may take `seconds` to find among its candidates. */
    int (*peer_create)(const workload *work, peer_library *library, double seconds,
                       contestant **made, size_t *candidates);
} bench_operator;
