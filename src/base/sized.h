/* Structs that start with struct_size, as a program built against any release may pass them. */
#pragma once

#include <lathe/status.h>

/* Copies the caller's options, with zeros for whatever it lacks; NULL gives all zeros. A newer
 * struct is accepted if the fields that this release does not know are zero. */
lathe_status sized_read(void *ours, size_t our_size, const void *theirs, const char *caller);
#define SIZED_READ(ours, theirs) sized_read(ours, sizeof *(1 ? (ours) : (theirs)), theirs, __func__)

/* Fills as much of the caller's struct as it has, and zeroes what this release does not know. */
lathe_status sized_write(void *theirs, const void *ours, size_t our_size, const char *caller);
#define SIZED_WRITE(theirs, ours)                                                                  \
    sized_write(theirs, ours, sizeof *(1 ? (ours) : (theirs)), __func__)
