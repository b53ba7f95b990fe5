/* A thread that does a stream's work on the host, one job at a time and in order. Each stream has
 * its own, so a job that blocks holds up no other stream, as it would on a driver's thread. */
#pragma once

#include "base/list.h"
#include "base/system/worker.h"

/* The start of a block from malloc(), which the relay frees after `run`. */
typedef struct relay_job {
    list_link link;
    void (*run)(struct relay_job *self);
} relay_job;

/* All zeros has no thread yet. */
typedef struct relay {
    bool started;
    worker thread;
    list jobs; /* under the thread's lock */
} relay;

/* Does nothing if it has started. */
lathe_status relay_start(relay *self);

/* For one that has started. It cannot fail, so post a job once its stream is waiting for it. */
void relay_post(relay *self, relay_job *job);

/* Waits for the jobs that are left. */
void relay_stop(relay *self);
