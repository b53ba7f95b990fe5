/* OpenCL C lets a kernel divide an integer by zero, and x86 traps on that, so PoCL needs a handler
 * that steps over the instruction. It would also swallow the program's own faults, or pass them to
 * LLVM. This handler stands before both, and tells them apart by whose code faulted. */
#include "backends/opencl/pocl/pocl.h"
#include "base/system/host_state.h"

#include <dlfcn.h>

static struct sigaction for_kernels, for_program;

static bool is_kernel_fault(const siginfo_t *info) {
    Dl_info place;
    return (info->si_code == FPE_INTDIV || info->si_code == FPE_INTOVF) &&
           dladdr(info->si_addr, &place) && place.dli_fname && pocl_is_kernel_file(place.dli_fname);
}

static void dispatch(int number, siginfo_t *info, void *context) {
    const struct sigaction action = is_kernel_fault(info) ? for_kernels : for_program;
    const bool was_sent = info->si_code <= 0; /* and is no fault, which cannot be ignored */
    if (action.sa_handler == SIG_IGN && was_sent)
        return;
    if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) {
        signal(number, SIG_DFL);
        if (was_sent)
            raise(number);
        return;
    }
    if ((unsigned)action.sa_flags & SA_RESETHAND)
        for_program.sa_handler = SIG_DFL;
    if (action.sa_flags & SA_SIGINFO)
        action.sa_sigaction(number, info, context);
    else
        action.sa_handler(number);
}

void pocl_share_sigfpe(const struct sigaction *programs) {
    struct sigaction now;
    if (sigaction(SIGFPE, NULL, &now) != 0 || now.sa_handler == programs->sa_handler ||
        !handler_is_in(&now, "libpocl"))
        return;
    for_kernels = now;
    for_program = *programs;
    struct sigaction shared = *programs;
    shared.sa_sigaction = dispatch;
    shared.sa_flags = SA_SIGINFO | (programs->sa_flags & (SA_ONSTACK | SA_NODEFER | SA_RESTART));
    sigaction(SIGFPE, &shared, NULL);
}
