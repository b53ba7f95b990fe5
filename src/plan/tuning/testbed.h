/* The tuner's operands: random data, with enough copies of the weights to keep them out of the
 * cache, and the right answers for a sample of the results. An operator supplies a testbed_spec. */
#pragma once

#include "plan/plan.h"

#include <lathe/buffer.h>

typedef struct testbed {
    plan_task task;      /* it runs the band's largest M */
    const void *context; /* the request's */
    lathe_stream *stream;
    lathe_pool *pool; /* of its own, so that the memory goes back to the driver */
    uint64_t copies;  /* of the weights */
    text buffers;     /* pointers to all that it has allocated */
} testbed;

struct testbed_spec {
    size_t size; /* of the operator's struct, which starts with a testbed and is zeroed */
    lathe_status (*make)(testbed *bed);
    /* Frees host memory, after a failure too. May be NULL. */
    void (*release)(testbed *bed);
    /* Runs a plan on that copy of the weights. */
    lathe_status (*run)(const testbed *bed, operator_plan *plan, lathe_stream *stream,
                        uint64_t copy);
    /* Runs a plan once. If it is not right, the thread's message says where. */
    lathe_status (*verify)(testbed *bed, operator_plan *plan, bool *right);
};

/* The task's problem and the context must outlive it. */
lathe_status testbed_create(lathe_device *device, const plan_task *task, const void *context,
                            testbed **bed);

/* Takes NULL. */
void testbed_destroy(testbed *bed);

/* For an operator's `make` and `verify`. The testbed owns the buffers. */

lathe_status testbed_allocate(testbed *bed, size_t size, lathe_buffer **buffer);

/* Room for the copies of the weights, end to end; fewer if memory is short. Sets `copies`. */
lathe_status testbed_allocate_copies(testbed *bed, size_t copy_bytes, lathe_buffer **buffer);

/* Fills a buffer with one pattern over and over, so that the host never holds a whole operand. */
lathe_status testbed_repeat(const testbed *bed, lathe_buffer *buffer, const void *pattern,
                            size_t pattern_bytes);

/* Fills a buffer with what is NaN in every floating-point type. */
lathe_status testbed_poison(const testbed *bed, lathe_buffer *buffer);

/* The next of a sequence that `state` seeds. */
uint32_t testbed_random(uint64_t *state);
