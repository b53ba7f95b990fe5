/* Where the device's time goes. A profile times every command that the process gives to Lathe, on
 * all devices and streams, with the nodes inside executables. `lathe profile` does the same for a
 * whole program. Any thread may make these calls. */
#ifndef LATHE_PROFILE_H
#define LATHE_PROFILE_H

#include <lathe/status.h>

typedef struct lathe_profile lathe_profile;

/* Names the work that this thread enqueues, or records in a graph, until the matching pop. Ranges
 * nest up to 64 deep, and a name has 1 to 255 bytes. They also go to NVTX, for NVIDIA's tools. */
LATHE_API lathe_status lathe_range_push(const char *name);
LATHE_API lathe_status lathe_range_pop(void);

typedef struct lathe_profile_desc {
    size_t struct_size;
    const char *trace; /* a file for a Chrome trace, which is written as the work ends */
    /* Later events are left out of the trace, and still count in the totals. Default: 250,000. */
    uint64_t max_trace_events;
} lathe_profile_desc;
#define LATHE_PROFILE_DESC(...) LATHE_DESC(lathe_profile_desc, __VA_ARGS__)

/* Profiles may overlap. While any is running, a thread collects the times. */
LATHE_API lathe_status lathe_profile_begin(const lathe_profile_desc *desc, lathe_profile **profile);

/* Waits for the work that was enqueued since it began, and finishes the trace. The totals can be
 * read afterwards, also if writing the trace failed. */
LATHE_API lathe_status lathe_profile_end(lathe_profile *profile);

/* One that has not ended is stopped, without waiting. */
LATHE_API void lathe_profile_release(lathe_profile *profile);

typedef enum lathe_profile_kind {
    LATHE_PROFILE_WORK = 0,       /* a kernel, a plan, a copy and so on, at one shape */
    LATHE_PROFILE_RANGE = 1,      /* all the work in the ranges of one name */
    LATHE_PROFILE_EXECUTABLE = 2, /* all the nodes of an executable, at one size of batch */
    LATHE_PROFILE_DEVICE = 3,     /* all the work of a device */
} lathe_profile_kind;

/* Sums over all of an entry's calls. Strings are never NULL, and live as long as the profile. */
typedef struct lathe_profile_entry {
    size_t struct_size;
    const char *device; /* its selector */
    const char *name;   /* of the kernel, operator, range or device; or "executable 3" */
    const char *kernel; /* that a plan chose, or "" */
    const char *shape;
    uint64_t calls;
    uint64_t bytes; /* the least that it had to read and write; 0 if that is not known */
    /* Each moment at which the device was busy counts once, for the work that ended first. */
    double device_us;
    double elapsed_us; /* from start to end, whatever else ran or did not */
    double idle_us;    /* for which the device stood idle: just before some work, or in all */
    /* How much longer an executable took for being profiled: 0.02 is 2%. NaN if not measured. */
    double slowdown;
    /* These three are a device's. */
    double longest_idle_us;
    double host_us;  /* that profiling took from the threads that gave it commands */
    uint64_t missed; /* commands that could not be timed */
    lathe_profile_kind kind;
    uint32_t reserved;
} lathe_profile_entry;

/* An ended profile's entries in turn, from 0; LATHE_ERROR_NOT_FOUND past the last. They come by
 * kind, and then with the most device time first. */
LATHE_API lathe_status lathe_profile_get_entry(const lathe_profile *profile, size_t index,
                                               lathe_profile_entry *entry);

#endif
