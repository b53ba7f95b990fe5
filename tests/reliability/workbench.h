/* A little of everything on one device, and the three operations that programs repeat for ever. */
#pragma once

#include "support/harness.h"

enum { WORKBENCH_COUNTERS = 64 };

/* Has `add(int *counters, int amount)`, and `poke(int *counters, uint64_t index)`. */
extern const char workbench_source[];

typedef struct workbench {
    lathe_device *device;
    lathe_stream *stream;
    lathe_event *event;
    lathe_program *program;
    lathe_kernel *add;
    lathe_buffer *counters; /* they start at 0 */
    lathe_graph *graph;     /* adds 1 */
    lathe_node node;
    lathe_executable *executable;
} workbench;

workbench workbench_open(const char *selector);
void workbench_close(workbench *bench);
int workbench_count(workbench *bench);

/* Each adds 1 to the counters. */
typedef void workbench_operation(workbench *bench, size_t iteration);
workbench_operation workbench_launch, workbench_allocate, workbench_replay;

/* Synchronises now and then, as a program must that outruns its device. */
void workbench_repeat(workbench *bench, workbench_operation *operation, size_t count);
