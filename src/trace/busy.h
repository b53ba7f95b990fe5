/* The stretches of time in which a device was busy. Work claims the part of its own time that no
 * other work has claimed, so the claims add up to the busy time, in whatever order they come. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { BUSY_STRETCHES = 4096 };

/* Times are in nanoseconds. */
typedef struct busy_stretch {
    int64_t start, end;
    int64_t *idle_before; /* a sum, which holds the gap before this stretch */
} busy_stretch;

/* All zeros is empty. It keeps the latest stretches, and nothing can be claimed before those. */
typedef struct busy_time {
    busy_stretch stretches[BUSY_STRETCHES];
    size_t count;
    int64_t first_start;  /* of all the work */
    int64_t longest_gone; /* gap between the stretches that it no longer keeps */
    int64_t floor;
} busy_time;

/* Returns how much of the time from `start` to `end`, which are above 0, was unclaimed. While the
 * device is known to have stood idle just before `start`, that gap is a part of `*idle_before`. */
int64_t busy_claim(busy_time *busy, int64_t start, int64_t end, int64_t *idle_before);

/* From the first start to the last end. */
int64_t busy_elapsed(const busy_time *busy);
int64_t busy_longest_gap(const busy_time *busy);
