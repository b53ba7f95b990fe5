/* Kernels and small helpers for the graph tests. Each fails the running test if it cannot work. */
#pragma once

#include "support/harness.h"

/* append(x, digit): *x = *x * 10 + digit, so a result spells the order in which launches ran.
 * negate(x)
 * mix(out, in, salt) and blend(out, in, salt): scramble words, keeping them tame as bf16 numbers.
 * All may be launched as dependent. */
typedef struct test_kernels {
    lathe_program *program;
    lathe_kernel *append, *negate, *mix, *blend;
} test_kernels;

test_kernels build_kernels(lathe_device *device);

#define ONE_THREAD LATHE_BLOCKS(1, 1)

lathe_buffer *new_zeros(lathe_stream *stream, size_t size);
lathe_buffer *new_int(lathe_stream *stream, int value);
int read_int(lathe_stream *stream, lathe_buffer *buffer);
lathe_stream *new_stream(lathe_device *device);
lathe_event *new_event(lathe_device *device);

/* Makes `later` wait for the work so far of `earlier`. */
void order_streams(lathe_stream *earlier, lathe_stream *later);

lathe_node last_node(lathe_stream *stream);
lathe_executable *instantiate(lathe_graph *graph);

/* Ends the capture, and instantiates its graph. */
lathe_executable *end_and_instantiate(lathe_stream *stream);

/* The memory of `owner` as a buffer of its own, whose end sets `*released`. */
lathe_buffer *watch_release(lathe_buffer *owner, bool *released);

/* A plan for bf16 matrices. With a kernel's name, NULL if the device lacks that kernel. */
enum { PLAN_M = 8, PLAN_N = 64, PLAN_K = 64, PLAN_BYTES = PLAN_N * PLAN_K * 2 };
lathe_matmul *new_plan(const fixture *test, const char *kernel);

/* PLAN_BYTES of one bf16 number, and the first number of such a buffer. */
lathe_buffer *new_matrix(lathe_stream *stream, float value);
float read_bf16(lathe_stream *stream, lathe_buffer *buffer);
