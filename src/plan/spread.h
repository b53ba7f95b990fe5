/* A kernel that `shares_sms` wants one block on each SM, beside a block of the launch before it.
 * But a GPU puts two on any SM that has room for them, which doubles their time and passes the gaps
 * on to the next launch. A run is spread by taking just over half of an SM's shared memory. Two
 * such runs cannot overlap, so one is not spread where each SM should have room for exactly one
 * block: behind a spread run that `starts_next_early`, or in a chain of one kernel, which keeps in
 * step.
 *
 * Only the speed depends on any of this. */
#pragma once

#include "core/stream/stream.h"
#include "plan/run.h"

/* Submits the run. Its call has `spread`, which this sets first. */
static inline lathe_status submit_spreading(lathe_stream *stream, plan_run *run, bool *spread) {
    enum { LEFT_ONE_PLACE = 1 }; /* beside the kernel's address */
    const plan_kernel *kernel = run->band->kernel;
    if (!kernel->shares_sms)
        return stream_submit(stream, &run->command);
    const uintptr_t before = atomic_load_explicit(&stream->placement, memory_order_relaxed);
    *spread = !(before & LEFT_ONE_PLACE) && before != (uintptr_t)kernel;
    TRY(stream_submit(stream, &run->command));
    atomic_store_explicit(&stream->placement,
                          (uintptr_t)kernel | (*spread && kernel->starts_next_early),
                          memory_order_relaxed);
    return LATHE_OK;
}
