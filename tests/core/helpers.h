/* What the core's tests share. */
#pragma once

#include "support/harness.h"
#include "support/process.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

lathe_stream *new_stream(lathe_device *device);
lathe_event *new_event(lathe_device *device, uint64_t flags);
lathe_pool *new_pool(lathe_device *device, uint64_t release_threshold);

/* `pool` may be NULL. */
lathe_buffer *new_buffer(lathe_stream *stream, size_t size, lathe_pool *pool, uint64_t flags);

lathe_pool_stats stats_of(lathe_pool *pool);
void *handle_of(lathe_buffer *buffer);

/* Asynchronous, over the whole buffer. */
void fill_with(lathe_stream *stream, lathe_buffer *buffer, uint8_t byte);

#define assert_filled(stream, buffer, byte) expect_filled(stream, buffer, byte, __FILE__, __LINE__)
void expect_filled(lathe_stream *stream, lathe_buffer *buffer, uint8_t byte, const char *file,
                   int line);

/* Holds a stream up, so that what is enqueued behind is certainly outstanding. It gives way by
 * itself after a few seconds, since a driver may block another call on it. One at a time. */
void hold(lathe_stream *stream);
bool hold_gave_way(void);

/* First leaves other streams time to overtake the held one, if they wrongly can. */
void let_go(void);

/* The same from another thread, so that this one can block meanwhile. Follow it with let_go(). */
void let_go_soon(void);
bool hold_is_over(void);

#define assert_while_held(condition) assert_true((condition) || hold_gave_way())
