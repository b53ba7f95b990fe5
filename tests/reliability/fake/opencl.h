/* What the files of the fake OpenCL driver share. */
#pragma once

#include "backends/opencl/driver.h"
#include "reliability/fake/internal.h"

/* Weak, so that a function which the library lists and never calls needs no fake. */
#define DECLARE_FAKE(need, name) __attribute__((weak)) __typeof__(name) fake_##name;
OPENCL_FUNCTIONS(DECLARE_FAKE)

cl_int fake_opencl_error(fault_kind injected);

/* These start a function, and return from it if it is to fail. The second sets `*error`. */
#define OPENCL_FAKE()                                                                              \
    FAKE_CALL();                                                                                   \
    if (injected != FAULT_NONE)                                                                    \
    return fake_opencl_error(injected)
#define OPENCL_FAKE_CREATE()                                                                       \
    FAKE_CALL();                                                                                   \
    if (error)                                                                                     \
        *error = fake_opencl_error(injected);                                                      \
    if (injected != FAULT_NONE)                                                                    \
    return NULL

/* Whole functions. A release happens even when it reports a failure. */
#define OPENCL_FAKE_RETAIN(handle, kind)                                                           \
    OPENCL_FAKE();                                                                                 \
    fake_retain(handle, kind);                                                                     \
    return CL_SUCCESS
#define OPENCL_FAKE_RELEASE(handle, kind)                                                          \
    FAKE_CALL();                                                                                   \
    fake_release(handle, kind);                                                                    \
    return fake_opencl_error(injected)

/* The last three parameters of every query, and the ways to answer through them. */
#define QUERY_OUTPUT size_t capacity, void *value, size_t *size
#define ANSWER(type, ...) fake_answer(&(type){__VA_ARGS__}, sizeof(type), capacity, value, size)
#define ANSWER_TEXT(text) fake_answer(text, strlen(text) + 1, capacity, value, size)
cl_int fake_answer(const void *answer, size_t answer_size, QUERY_OUTPUT);

/* The last three parameters of every command, and the way to end one. */
#define COMMAND_EVENTS cl_uint wait_count, const cl_event *waits, cl_event *event
#define ENQUEUED(queue) fake_opencl_enqueued(queue, wait_count, waits, event)
cl_int fake_opencl_enqueued(cl_command_queue handle, COMMAND_EVENTS);

/* A new buffer, over `host` unless that is NULL. The second gives it its memory, if there is room,
 * and the third aborts unless it has that. */
cl_mem fake_opencl_buffer(cl_context context, size_t size, void *host);
bool fake_opencl_back(cl_mem handle);
char *fake_opencl_bytes(cl_mem handle, size_t offset, size_t size);
