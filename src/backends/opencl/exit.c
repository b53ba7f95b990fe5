/* A CPU driver compiles at a kernel's first launch, on a thread of its own, and crashes if exit()
 * takes its compiler apart meanwhile. So the process first gives such streams a moment to end. */
#include "backends/opencl/table.h"
#include "base/system/clock.h"
#include "base/system/fork_guard.h"
#include "base/util.h"

#include <stdlib.h>

static const double PATIENCE_SECONDS = 5;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static list streams;

static void let_streams_end(void) {
    if (is_forked_child())
        return;
    const double deadline = clock_seconds() + PATIENCE_SECONDS;
    error_mute();
    pthread_mutex_lock(&lock);
    for (list_link *link = streams.first; link; link = link->next)
        while (opencl_stream_query(CONTAINER_OF(link, backend_stream, at_exit)) ==
                   LATHE_ERROR_NOT_READY &&
               clock_seconds() < deadline)
            clock_sleep(0.001);
    pthread_mutex_unlock(&lock);
    error_unmute();
}

/* Handlers run last first, and the compiler registers its own as it first needs each part. */
void opencl_exit_arm(void) {
    enum { MOST_HANDLERS = 16 };
    static atomic_ulong handlers;
    if (handlers++ < MOST_HANDLERS)
        atexit(let_streams_end);
}

static bool is_watched(const backend_stream *stream) {
    return stream->device->entry->info.kind == LATHE_KIND_CPU;
}

void opencl_exit_watch(backend_stream *stream) {
    if (!is_watched(stream))
        return;
    pthread_mutex_lock(&lock);
    list_append(&streams, &stream->at_exit);
    pthread_mutex_unlock(&lock);
}

void opencl_exit_forget(backend_stream *stream) {
    if (!is_watched(stream))
        return;
    pthread_mutex_lock(&lock);
    list_remove(&streams, &stream->at_exit);
    pthread_mutex_unlock(&lock);
}
