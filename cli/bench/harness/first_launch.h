/* The time of a contestant's first kernel on CUDA, without those that follow it. */
#pragma once

#include "contestant.h"

/* Takes the kernel from a capture of one call, and times it back to back, as dependent launches.
 * Its input stays in the cache, so this is the least that it costs within a call. */
int time_first_launch(const contestant *who, double seconds, double *us);
