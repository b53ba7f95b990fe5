/* The process belongs to the program, and drivers forget that. The LLVM inside PoCL and Mesa takes
 * fifteen signals and the alternate stack, PoCL sets a variable, and NVRTC 12.0 changes the locale.
 * A call that starts a driver or runs its compiler goes between a save and a restore. */
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <stdint.h>

typedef enum host_call {
    /* Every signal waits, so the threads that the driver starts never take one of the program's. */
    HOST_STARTS_DRIVER,
    /* Only signals that have a handler wait, so Ctrl-C still ends a long build. */
    HOST_RUNS_COMPILER,
} host_call;

enum { HOST_STANDARD_SIGNALS = 32 };

typedef struct host_state {
    struct sigaction actions[HOST_STANDARD_SIGNALS];
    sigset_t mask;
    stack_t alternate_stack;
    uint64_t float_modes;
    char locale[512]; /* "" if its name is too long to keep */
    bool had_hwloc_path;
} host_state;

/* Until the restore, the thread also has the default floating-point modes. A driver's threads
 * inherit them, and neither compilers nor kernels expect traps. */
void host_state_save(host_state *saved, host_call call);
void host_state_restore(const host_state *saved);

/* Whether the action's handler is in a shared library whose file name starts so. */
bool handler_is_in(const struct sigaction *action, const char *library);
