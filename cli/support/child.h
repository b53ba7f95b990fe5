/* Another program, run as if nothing stood between it and our caller: it inherits the descriptors,
 * the signal mask and the dispositions, and signals that are sent to us go on to it. */
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <sys/types.h>

typedef struct child {
    pid_t pid;
    sigset_t caught, inherited_mask;
    struct sigaction inherited_on_child;
    int exit_status; /* as a shell gives it */
    int signal;      /* that ended it, or 0 */
} child;

/* Call before any thread starts, so that none of them takes a signal. */
void child_prepare(child *self);

/* If it cannot be run, this says why and sets the exit status to 127 or 126. */
bool child_start(child *self, char *const *argv);

/* Forwards signals for up to `seconds`. True once it has ended. */
bool child_wait(child *self, double seconds);

/* If a signal ended it, the same signal ends this process. */
void child_share_fate(const child *self);
