/* The tuner's operands: random data, with enough copies of the weights to keep them out of the
 * cache, and the right answers for a sample of C. */
#pragma once

#include "ops/matmul/family.h"

typedef struct testbed testbed;

lathe_status testbed_create(lathe_device *device, const matmul_problem *problem, int64_t m,
                            testbed **bed);

/* Takes NULL. */
void testbed_destroy(testbed *bed);

lathe_stream *testbed_stream(const testbed *bed);
uint64_t testbed_copies(const testbed *bed);

/* Runs a plan on the copy of the weights whose turn it is. */
lathe_status testbed_run(const testbed *bed, lathe_matmul *plan, lathe_stream *stream,
                         uint64_t iteration);

/* Runs a plan once. If it is not right, the thread's message says where. */
lathe_status testbed_verify(testbed *bed, lathe_matmul *plan, bool *right);
