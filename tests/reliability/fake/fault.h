/* Makes the Nth host allocation or driver call fail. For one thread at a time. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef enum fault_site { SITE_HEAP, SITE_DRIVER } fault_site;

typedef enum fault_kind {
    FAULT_NONE,
    FAULT_ERROR,     /* an error that says nothing of memory or of the device */
    FAULT_NO_MEMORY, /* out of memory */
    FAULT_LOST,      /* a kernel's illegal access */
} fault_kind;

typedef struct fault {
    const char *name;
    fault_site site;
    fault_kind kind;
    bool lasting; /* every later call fails too */
} fault;

/* `passes` calls succeed first. */
void fault_arm(const fault *planned, size_t passes);
void fault_disarm(void);

/* The function that failed first since arming, or NULL. */
const char *fault_victim(void);

/* Asked by each function that can fail. */
fault_kind fault_strikes(fault_site site, const char *function);
