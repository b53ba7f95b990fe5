/* A contender's calls in batches: captured once and replayed where possible, and always in the
 * order of the rotation that all contenders share. */
#pragma once

#include <lathe/measure.h>

typedef struct rotation {
    lathe_stream *stream;
    uint64_t period;
    uint64_t longest_batch; /* a longer period runs in slices */
    uint64_t next;          /* the iteration that the device sees next */
} rotation;

typedef struct batch {
    rotation *rotation;
    const lathe_contender *contender;
    lathe_timing timing;
    double call_us; /* an estimate */
    uint64_t calls;
    lathe_executable *executable;
    uint64_t first; /* the iteration that the executable starts with */
} batch;

/* Runs the callback directly for the next `calls` iterations. */
lathe_status batch_call(batch *self, uint64_t calls);

/* The number of calls that takes about `target_us`, but at most about `most`. */
uint64_t batch_size(const batch *self, double target_us, uint64_t most);
void batch_resize(batch *self, uint64_t calls);

/* Each enqueuing follows a preparation, which does all that must not be timed. */
lathe_status batch_prepare(batch *self);
lathe_status batch_enqueue(batch *self);

void batch_destroy(batch *self);
