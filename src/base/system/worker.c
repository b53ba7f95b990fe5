#include "base/system/worker.h"

#include "base/error.h"
#include "base/system/clock.h"

#include <signal.h>
#include <string.h>
#include <time.h>

static void destroy(worker *self) {
    pthread_cond_destroy(&self->changed);
    pthread_mutex_destroy(&self->lock);
}

lathe_status worker_start(worker *self, void *(*run)(void *context), void *context) {
    self->stopping = false;
    pthread_mutex_init(&self->lock, NULL);
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&self->changed, &attributes);
    pthread_condattr_destroy(&attributes);

    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const int error = pthread_create(&self->thread, NULL, run, context);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!error)
        return LATHE_OK;
    destroy(self);
    return FAIL(LATHE_ERROR_OUT_OF_MEMORY, "cannot start a thread: %s", strerror(error));
}

void worker_stop(worker *self) {
    pthread_mutex_lock(&self->lock);
    self->stopping = true;
    pthread_cond_signal(&self->changed);
    pthread_mutex_unlock(&self->lock);
    pthread_join(self->thread, NULL);
    destroy(self);
}

bool worker_sleep(worker *self, double seconds) {
    if (!self) {
        clock_sleep(seconds);
        return true;
    }
    const double end = clock_seconds() + seconds;
    struct timespec deadline = {.tv_sec = (time_t)end};
    deadline.tv_nsec = (long)((end - (double)deadline.tv_sec) * 1e9);
    pthread_mutex_lock(&self->lock);
    while (!self->stopping && !pthread_cond_timedwait(&self->changed, &self->lock, &deadline)) {
    }
    const bool go_on = !self->stopping;
    pthread_mutex_unlock(&self->lock);
    return go_on;
}
