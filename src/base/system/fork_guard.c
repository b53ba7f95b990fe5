#include "base/system/fork_guard.h"

#include <pthread.h>

atomic_bool fork_guard_tripped;

static void trip(void) {
    atomic_store(&fork_guard_tripped, true);
}

lathe_status fork_guard_arm(void) {
    /* Two threads may both register the handler, which is harmless. */
    static atomic_bool armed;
    if (!atomic_load(&armed) && pthread_atfork(NULL, NULL, trip))
        return FAIL_NO_HOST_MEMORY();
    atomic_store(&armed, true);
    return LATHE_OK;
}
