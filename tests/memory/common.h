/* What the tests of memory share. */
#pragma once

#include "base/util.h"
#include "core/helpers.h"
#include "programs/helpers.h"

#define assert_invalid(call, text) assert_fails(call, LATHE_ERROR_INVALID, text)

#define NEED_FEATURE(f, feature)                                                                   \
    if (!((f)->info.features & (feature)))                                                         \
    skip_because("%s lacks " #feature, (f)->info.selector)

void fill_with_noise(void *bytes, size_t size, uint64_t *seed);
lathe_buffer *buffer_with(const fixture *f, const void *data, size_t size, uint64_t flags);

/* Waits for the fixture's stream, and compares the start of a buffer, pinned or not. `what` says in
 * a failure which case it was. */
void expect_contents(const fixture *f, lathe_buffer *buffer, const void *wanted, size_t size,
                     const char *what);

/* Ends the capture of the fixture's stream. */
lathe_executable *end_capture(const fixture *f);

/* Instantiates the graph, and releases it. */
lathe_executable *instantiate(lathe_graph *graph);

/* Launches it once on the fixture's stream, and releases it. */
void replay(const fixture *f, lathe_executable *executable);
