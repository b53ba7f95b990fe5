#include "base/system/host_state.h"

#include "base/system/file.h"
#include "base/util.h"

#include <dlfcn.h>
#include <locale.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/* PoCL sets it, which would turn off the plugins of the program's own hwloc and its children's. */
#define HWLOC_PATH "HWLOC_PLUGINS_PATH"

/* <fenv.h> would need the maths library. */
#if defined(__x86_64__)
enum { DEFAULT_FLOAT_MODES = 0x1f80 };

static uint64_t swap_float_modes(uint64_t modes) {
    const uint64_t before = __builtin_ia32_stmxcsr();
    __builtin_ia32_ldmxcsr((unsigned)modes);
    return before;
}
#else
enum { DEFAULT_FLOAT_MODES = 0 };

static uint64_t swap_float_modes(uint64_t modes) {
    uint64_t before = modes;
#if defined(__aarch64__)
    __asm__ volatile("mrs %0, fpcr\n\tmsr fpcr, %1" : "=&r"(before) : "r"(modes));
#endif
    return before;
}
#endif

bool handler_is_in(const struct sigaction *action, const char *library) {
    Dl_info place;
    return dladdr((void *)(uintptr_t)action->sa_handler, &place) && place.dli_fname &&
           starts_with(path_name(place.dli_fname), library);
}

static void hold_signals(host_state *saved, host_call call) {
    /* Faults and profilers' ticks are about the thread that gets them, so they cannot wait. */
    static const int urgent[] = {SIGSEGV, SIGBUS,  SIGFPE,  SIGILL,   SIGTRAP,
                                 SIGSYS,  SIGABRT, SIGPROF, SIGVTALRM};
    sigset_t held;
    sigfillset(&held);
    for (size_t i = 0; i < COUNT_OF(urgent); i++)
        sigdelset(&held, urgent[i]);
    for (int number = 1; call == HOST_RUNS_COMPILER && number < HOST_STANDARD_SIGNALS; number++)
        if (saved->actions[number].sa_handler == SIG_DFL)
            sigdelset(&held, number);
    pthread_sigmask(SIG_BLOCK, &held, &saved->mask);
}

void host_state_save(host_state *saved, host_call call) {
    *saved = (host_state){.had_hwloc_path = getenv(HWLOC_PATH) != NULL};
    for (int number = 1; number < HOST_STANDARD_SIGNALS; number++)
        sigaction(number, NULL, &saved->actions[number]);
    hold_signals(saved, call);
    sigaltstack(NULL, &saved->alternate_stack);
    const char *locale = setlocale(LC_ALL, NULL);
    if (locale && strlen(locale) < sizeof saved->locale)
        memcpy(saved->locale, locale, strlen(locale));
    saved->float_modes = swap_float_modes(DEFAULT_FLOAT_MODES);
}

/* A handler that another of the program's threads has installed meanwhile stays. LLVM installs its
 * own only once, so it does not come back. */
static void restore_handlers(const host_state *saved) {
    for (int number = 1; number < HOST_STANDARD_SIGNALS; number++) {
        struct sigaction now;
        if (sigaction(number, NULL, &now) == 0 &&
            now.sa_handler != saved->actions[number].sa_handler &&
            (handler_is_in(&now, "libLLVM") || handler_is_in(&now, "libpocl")))
            sigaction(number, &saved->actions[number], NULL);
    }
}

void host_state_restore(const host_state *saved) {
    swap_float_modes(saved->float_modes);
    const char *locale = setlocale(LC_ALL, NULL);
    if (*saved->locale && locale && strcmp(locale, saved->locale) != 0)
        setlocale(LC_ALL, saved->locale);
    const char *hwloc_path = getenv(HWLOC_PATH);
    if (!saved->had_hwloc_path && hwloc_path && strcmp(hwloc_path, "/dev/null") == 0)
        unsetenv(HWLOC_PATH);
    stack_t stack;
    if (sigaltstack(NULL, &stack) == 0 && stack.ss_sp != saved->alternate_stack.ss_sp)
        sigaltstack(&saved->alternate_stack, NULL);
    restore_handlers(saved);
    pthread_sigmask(SIG_SETMASK, &saved->mask, NULL);
}
