/* What the plans of all operators share.
 *
 * A plan runs a kernel with settings, such as tile sizes. Wherever a kernel is named, it is as:
 *
 *   "hopper-wgmma"                      the kernel, with the settings that Lathe chooses
 *   "hopper-wgmma:tile_m=128,stages=4"  those settings, and the best that go with them
 *   "hopper-wgmma:128,256,4,2,1,1,2"    every setting, in order; this is what plans report */
#ifndef LATHE_PLAN_H
#define LATHE_PLAN_H

#include <lathe/status.h>

typedef enum lathe_trial_outcome {
    LATHE_TRIAL_TIMED = 0,
    LATHE_TRIAL_WRONG = 1,  /* its results were, so it was not timed */
    LATHE_TRIAL_FAILED = 2, /* it could not be built or run */
} lathe_trial_outcome;

/* A value in its range may still be refused beside the other settings, or for a problem or a
 * device. The strings live as long as the process. */
typedef struct lathe_setting_info {
    size_t struct_size;
    const char *name;
    const char *help; /* what it sets, in a few words */
    int32_t min, max;
    int32_t multiple;      /* every value is a multiple of it */
    uint32_t power_of_two; /* 1 if every value is one */
    uint32_t has_value;    /* 1 if the kernel's name gives it a value */
    int32_t value;
} lathe_setting_info;

/* A kernel's settings in turn, from 0; LATHE_ERROR_NOT_FOUND past the last. It needs no device. */
LATHE_API lathe_status lathe_setting_get_info(const char *kernel, size_t index,
                                              lathe_setting_info *info);

#endif
