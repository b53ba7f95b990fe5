/* Timeouts and failures. */
#include "backends/cuda/objects.h"
#include "base/system/clock.h"
#include "base/util.h"
#include "comm/comm.h"

#include <lathe/stream.h>
#include <math.h>
#include <sched.h>
#include <stdio.h>

/* The device writes the first two. A mark that stays seen belongs to one run of one collective. */
enum { MARK_ENDED, MARK_BEGUN, MARK_SEEN };

static const double LONGEST_TICK = 0.1, SHORTEST_TICK = 0.001;
static const double SPIN_SECONDS = 0.002, NAP_SECONDS = 0.0002;

static bool has_failed(const lathe_comm *comm) {
    return comm->resource.revoked;
}

/* The device hears first, since the abort that follows lets its waits return. */
lathe_status comm_fail(lathe_comm *comm, lathe_status status) {
    if (atomic_flag_test_and_set(&comm->failing))
        return status;
    lathe_device *device = comm->resource.device;
    comm->failure = status;
    snprintf(comm->reason, sizeof comm->reason, "%s",
             error_is_muted() ? "a collective failed" : lathe_last_error());
    device_add_fault(device, status, comm->reason);
    comm->resource.revoked = comm->reason;
    device->freeze_epoch++;
    return status;
}

lathe_status comm_report(const lathe_comm *comm, const char *caller) {
    if (!has_failed(comm))
        return LATHE_OK;
    return FAIL(comm->failure, "%s: the communicator has failed: %s", caller, comm->reason);
}

lathe_status comm_check_stream(const lathe_comm *comm, const lathe_stream *stream,
                               const char *caller) {
    if (!comm || !stream)
        return FAIL(LATHE_ERROR_INVALID, "%s: %s is NULL", caller, comm ? "stream" : "comm");
    lathe_device *device = lathe_stream_device(stream);
    TRY(device_check(device, caller));
    TRY(device_check_same(device, comm->resource.device, "the communicator", caller));
    return comm_report(comm, caller);
}

/* Once all ranks have joined, a failure of the system is a broken connection. */
static lathe_status note_result(lathe_comm *comm, int result, const char *caller) {
    const lathe_status status = nccl_check(result, caller);
    if (status == LATHE_OK)
        return LATHE_OK;
    return comm_fail(comm, result == NCCL_SYSTEM_ERROR ? LATHE_ERROR_RANK_LOST : status);
}

static int state_of(nccl_comm *handle) {
    int state = NCCL_SUCCESS;
    const int result = nccl.state(handle, &state);
    return result == NCCL_SUCCESS ? state : result;
}

void comm_poll(lathe_comm *comm, const char *caller) {
    if (pthread_mutex_trylock(&comm->lock))
        return;
    if (!has_failed(comm))
        note_result(comm, state_of(comm->handle), caller);
    pthread_mutex_unlock(&comm->lock);
}

int comm_await(lathe_comm *comm, int result, double deadline) {
    const double began = clock_seconds();
    while (result == NCCL_IN_PROGRESS && (result = state_of(comm->handle)) == NCCL_IN_PROGRESS) {
        const double now = clock_seconds();
        if (now > deadline || has_failed(comm))
            break;
        if (now - began < SPIN_SECONDS)
            sched_yield();
        else
            clock_sleep(NAP_SECONDS);
    }
    return result;
}

static lathe_status call_locked(lathe_comm *comm, void *stream, comm_calls *calls,
                                const void *state, const char *name) {
    TRY(comm_report(comm, name));
    const int begun = calls(comm->handle, stream, state);
    const int result = comm_await(comm, begun, clock_seconds() + comm->timeout);
    if (result != NCCL_IN_PROGRESS)
        return note_result(comm, result, name);
    TRY(comm_report(comm, name));
    return comm_fail(comm, FAIL(LATHE_ERROR_RANK_LOST,
                                "%s: rank %d of %d could not connect to the others within %g s; "
                                "each must make the same call, on its own thread or process",
                                name, comm->rank, comm->size, comm->timeout));
}

static lathe_status write_mark(void *stream, _Atomic uint32_t *mark, uint32_t value) {
    return mark ? CUDA_CALL(cuStreamWriteValue32, stream, (uintptr_t)mark, value, 0) : LATHE_OK;
}

/* The lock is not held for the marks: a full stream blocks them until the watchdog has aborted. */
lathe_status comm_enqueue(lathe_comm *comm, void *stream, comm_calls *calls, const void *state,
                          const char *name) {
    if (stream == CU_STREAM_PER_THREAD)
        return FAIL(LATHE_ERROR_UNSUPPORTED,
                    "%s: NCCL launches from a thread of its own, so it cannot use "
                    "CU_STREAM_PER_THREAD",
                    name);
    _Atomic uint32_t *mark = comm->marks ? &comm->marks[comm->marks_taken++ % COMM_MARKS] : NULL;
    TRY(write_mark(stream, mark, MARK_BEGUN));
    pthread_mutex_lock(&comm->lock);
    const lathe_status status = call_locked(comm, stream, calls, state, name);
    pthread_mutex_unlock(&comm->lock);
    TRY(status);
    const lathe_status marked = write_mark(stream, mark, MARK_ENDED);
    return marked == LATHE_OK ? LATHE_OK : comm_fail(comm, marked);
}

static void look_at_marks(lathe_comm *comm) {
    const double now = clock_seconds();
    for (size_t i = 0; i < COMM_MARKS; i++) {
        uint32_t mark = comm->marks[i];
        if (mark == MARK_BEGUN && atomic_compare_exchange_strong(&comm->marks[i], &mark, MARK_SEEN))
            comm->seen_at[i] = now;
        else if (mark == MARK_SEEN && now - comm->seen_at[i] >= comm->timeout)
            comm_fail(comm, FAIL(LATHE_ERROR_RANK_LOST,
                                 "rank %d of %d waited over %g s in a collective; another rank "
                                 "has died or stalled, or did not make the same call",
                                 comm->rank, comm->size, comm->timeout));
    }
}

/* Aborting ends the kernels at once, but returns only when the graphs that hold them are gone. So
 * it is this thread that does it. */
static void *watch(void *context) {
    lathe_comm *comm = context;
    const double tick = MAX(MIN(comm->timeout / 20, LONGEST_TICK), SHORTEST_TICK);
    while (!has_failed(comm) && worker_sleep(&comm->watchdog, tick)) {
        comm_poll(comm, "a collective");
        if (comm->marks)
            look_at_marks(comm);
    }
    if (!has_failed(comm))
        return NULL;
    pthread_mutex_lock(&comm->lock);
    nccl_comm *handle = comm->handle;
    comm->handle = NULL;
    pthread_mutex_unlock(&comm->lock);
    cuda_scope scope;
    cuda_enter_to_release(comm->resource.device->handle, &scope);
    nccl.abort(handle);
    cuda_leave(&scope);
    return NULL;
}

lathe_status watchdog_start(lathe_comm *comm) {
    const lathe_device *device = comm->resource.device;
    if (isfinite(comm->timeout)) {
        backend_pinned pinned;
        TRY(device->backend->pinned_allocate(device->handle, COMM_MARKS * sizeof *comm->marks,
                                             &pinned));
        comm->marks = pinned.host;
        for (size_t i = 0; i < COMM_MARKS; i++)
            atomic_init(&comm->marks[i], MARK_ENDED);
    }
    TRY(worker_start(&comm->watchdog, watch, comm));
    comm->watched = true;
    return LATHE_OK;
}

void watchdog_stop(lathe_comm *comm) {
    const lathe_device *device = comm->resource.device;
    if (comm->watched)
        worker_stop(&comm->watchdog);
    if (comm->marks)
        device->backend->pinned_free(device->handle, (backend_pinned){.host = (void *)comm->marks});
}
