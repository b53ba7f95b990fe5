#include "backends/relay.h"

#include "base/error.h"
#include "base/util.h"

#include <stdlib.h>

/* NULL once there are none, and it is to stop. */
static relay_job *next_job(relay *self) {
    pthread_mutex_lock(&self->thread.lock);
    while (!self->jobs.first && !self->thread.stopping)
        pthread_cond_wait(&self->thread.changed, &self->thread.lock);
    list_link *link = self->jobs.first;
    if (link)
        list_remove(&self->jobs, link);
    pthread_mutex_unlock(&self->thread.lock);
    return link ? CONTAINER_OF(link, relay_job, link) : NULL;
}

static void *serve(void *self) {
    for (relay_job *job; (job = next_job(self)); free(job))
        job->run(job);
    return NULL;
}

lathe_status relay_start(relay *self) {
    if (!self->started)
        TRY(worker_start(&self->thread, serve, self));
    self->started = true;
    return LATHE_OK;
}

void relay_post(relay *self, relay_job *job) {
    pthread_mutex_lock(&self->thread.lock);
    list_append(&self->jobs, &job->link);
    pthread_cond_signal(&self->thread.changed);
    pthread_mutex_unlock(&self->thread.lock);
}

void relay_stop(relay *self) {
    if (self->started)
        worker_stop(&self->thread);
    self->started = false;
}
