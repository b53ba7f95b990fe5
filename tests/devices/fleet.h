/* Several devices to test between: a fixture's, and one more open of each that the machine has, up
 * to three. Where one is OpenCL's, a last one shares its context. */
#pragma once

#include "core/helpers.h"

enum { FLEET_MOST = 5 };

typedef struct fleet {
    size_t count;
    fixture members[FLEET_MOST]; /* the first is the test's own */
} fleet;

/* Has PoCL show two devices. Call it first. */
void fleet_prepare(void);

const fleet *fleet_of(void **state);

/* Call it last. */
void fleet_close(void);

/* NOLINTBEGIN(bugprone-macro-parentheses): `it` is a declarator */
#define FOR_EACH_MEMBER(it, all)                                                                   \
    for (const fixture *it = (all)->members; it < (all)->members + (all)->count; it++)
/* NOLINTEND(bugprone-macro-parentheses) */

bool has_peer_access(const fixture *member, const fixture *peer);

/* Whether a graph of `member` can copy such a buffer of `owner`. */
bool reaches(const fixture *member, const fixture *owner, bool pinned);

/* Waits for a stream, and compares all of a buffer of its device, pinned or not. */
void expect_bytes(lathe_stream *stream, lathe_buffer *buffer, const uint8_t *wanted,
                  const char *what);
