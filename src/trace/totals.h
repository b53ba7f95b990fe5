/* A profile's entries: sums for each kind of work, range, executable and device. */
#pragma once

#include "trace/busy.h"
#include "trace/label.h"

#include <lathe/profile.h>

/* Past this many, the further entries of each kind and device are summed as one. */
enum { TOTALS_MAX_ENTRIES = 1 << 14 };

/* Times are in nanoseconds. */
typedef struct total {
    lathe_profile_kind kind;
    const lathe_device_info *device;
    label label;
    uint64_t calls, bytes;
    int64_t claimed, elapsed, idle;
    struct total *next; /* in its bucket */

    /* An executable's launches that were timed whole, and the launch before each of them. */
    int64_t latest, whole, before_whole;

    busy_time *busy; /* a device's, like the rest */
    int64_t host;
    uint64_t missed;
} total;

/* All zeros is empty. */
typedef struct totals {
    total **entries;
    size_t count, capacity;
    total *buckets[TOTALS_MAX_ENTRIES / 4];
} totals;

/* Finds or adds an entry. NULL if the host is out of memory. */
total *totals_find(totals *all, lathe_profile_kind kind, const lathe_device_info *device,
                   const label *name);

/* Puts the entries in the order of lathe_profile_get_entry(). */
void totals_sort(totals *all);

lathe_profile_entry total_as_entry(const total *sums);
void totals_free(totals *all);
