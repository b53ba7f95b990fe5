/* Turns timed work into a profile's totals and its trace's events. */
#pragma once

#include "trace/chrome.h"

typedef struct track track;

/* All zeros is empty. */
typedef struct profile_timeline {
    totals sums;
    chrome_trace trace;
    track **tracks; /* one for each stream that had work */
    size_t track_count;
} profile_timeline;

/* Each stream's work comes in its order. */
void profile_timeline_add(profile_timeline *timeline, const timed_work *work);

/* Ends the ranges that are still open, and frees the tracks. */
void profile_timeline_finish(profile_timeline *timeline);
