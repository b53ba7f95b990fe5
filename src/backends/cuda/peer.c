/* Peer access, and ordering against other drivers. Nothing that a stream waits for here calls the
 * driver or blocks its one thread for callbacks: cuMemFree holds a lock while it waits for the
 * streams, and a blocked callback would stop those of every other stream. */
#include "backends/peer.h"

#include "backends/cuda/table.h"
#include "backends/relay.h"
#include "base/util.h"

#include <semaphore.h>
#include <stdlib.h>

static bool shares_events(const backend_device *device, const backend_device *other) {
    (void)device;
    (void)other;
    return true;
}

static lathe_status query(backend_device *device, const backend_device *other, bool *direct) {
    int possible = device->context == other->context;
    if (!possible)
        TRY(CUDA_CALL(cuDeviceCanAccessPeer, &possible, device->native, other->native));
    *direct = possible;
    return LATHE_OK;
}

/* Past the hardware's number of peers, the driver stages the copy itself. */
static lathe_status enable(backend_device *device, const backend_device *other) {
    _Atomic uint64_t *known = &device->peers[(size_t)other->native % COUNT_OF(device->peers)];
    if (device->context == other->context || *known == other->serial)
        return LATHE_OK;
    cuda_scope scope;
    TRY(cuda_enter_relaxed(device, &scope));
    const CUresult result = cuda.cuCtxEnablePeerAccess(other->context, 0);
    cuda_leave(&scope);
    if (result != CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED && result != CUDA_ERROR_TOO_MANY_PEERS)
        TRY(cuda_check(result, "cuCtxEnablePeerAccess"));
    *known = other->serial;
    return LATHE_OK;
}

struct backend_signal {
    sem_t raised;
    bool sound;
};

static void on_reached(CUstream stream, CUresult result, void *user) {
    (void)stream;
    backend_signal *signal = user;
    signal->sound = result == CUDA_SUCCESS;
    sem_post(&signal->raised);
}

/* Unlike cuLaunchHostFunc, this calls back after a kernel's fault too. */
static lathe_status signal_raise(backend_stream *stream, backend_signal **result) {
    backend_signal *signal = malloc(sizeof *signal);
    if (!signal)
        return FAIL_NO_HOST_MEMORY();
    sem_init(&signal->raised, 0, 0);
    cuda_scope scope;
    lathe_status status = cuda_enter_relaxed(stream->device, &scope);
    if (status == LATHE_OK) {
        if (stream->per_thread)
            status = cuda_per_thread_begin(stream);
        if (status == LATHE_OK)
            status = CUDA_CALL(cuStreamAddCallback, stream->native, on_reached, signal, 0);
        cuda_leave(&scope);
    }
    if (status == LATHE_OK)
        *result = signal;
    else
        free(signal);
    return status;
}

static bool signal_await(backend_signal *signal) {
    while (sem_wait(&signal->raised)) {
    }
    const bool sound = signal->sound;
    sem_destroy(&signal->raised);
    free(signal);
    return sound;
}

/* A held stream waits for its ticket to show in a word of pinned memory. Freeing that would wait
 * for the whole card, so the device keeps it for a later stream. */
struct cuda_turnstile {
    relay relay;
    _Atomic uint32_t *served;
    uint32_t tickets;
    cuda_turnstile *next_spare;
};

typedef struct hold_job {
    relay_job job;
    op_host wait;
    _Atomic uint32_t *served;
    uint32_t ticket;
} hold_job;

static void run_hold(relay_job *self) {
    const hold_job *job = (hold_job *)self;
    job->wait.function(job->wait.user);
    *job->served = job->ticket;
}

static lathe_status take_turnstile(backend_device *device, cuda_turnstile **result) {
    pthread_mutex_lock(&device->lock);
    *result = device->spare_turnstiles;
    if (*result)
        device->spare_turnstiles = (*result)->next_spare;
    pthread_mutex_unlock(&device->lock);
    if (*result)
        return LATHE_OK;
    cuda_turnstile *made = calloc(1, sizeof *made);
    if (!made)
        return FAIL_NO_HOST_MEMORY();
    backend_pinned word;
    const lathe_status status = cuda_pinned_allocate(device, sizeof *made->served, &word);
    if (status != LATHE_OK) {
        free(made);
        return status;
    }
    made->served = word.host;
    *made->served = 0;
    *result = made;
    return LATHE_OK;
}

void cuda_turnstile_give_back(backend_device *device, cuda_turnstile *turnstile) {
    relay_stop(&turnstile->relay);
    pthread_mutex_lock(&device->lock);
    turnstile->next_spare = device->spare_turnstiles;
    device->spare_turnstiles = turnstile;
    pthread_mutex_unlock(&device->lock);
}

void cuda_turnstiles_free(backend_device *device) {
    for (cuda_turnstile *it = device->spare_turnstiles, *next; it; it = next) {
        next = it->next_spare;
        cuda_pinned_free(device, (backend_pinned){.host = (void *)it->served});
        free(it);
    }
}

static lathe_status post_hold(backend_stream *stream, op_host wait, bool *posted) {
    cuda_turnstile *turnstile = stream->turnstile;
    hold_job *job = malloc(sizeof *job);
    if (!job)
        return FAIL_NO_HOST_MEMORY();
    *job = (hold_job){{.run = run_hold}, wait, turnstile->served, ++turnstile->tickets};
    const lathe_status status =
        CUDA_CALL(cuStreamWaitValue32, stream->native, (uintptr_t)job->served, job->ticket,
                  CU_STREAM_WAIT_VALUE_GEQ);
    *posted = status == LATHE_OK;
    if (*posted)
        relay_post(&turnstile->relay, &job->job);
    else
        free(job);
    return status;
}

static lathe_status try_hold(backend_stream *stream, op_host wait, bool *posted) {
    if (!stream->turnstile)
        TRY(take_turnstile(stream->device, &stream->turnstile));
    TRY(relay_start(&stream->turnstile->relay));
    cuda_scope scope;
    TRY(cuda_enter(stream->device, &scope));
    const lathe_status status = CUDA_IN_ORDER(stream, post_hold(stream, wait, posted));
    cuda_leave(&scope);
    return status;
}

static lathe_status hold(backend_stream *stream, op_host wait) {
    bool posted = false;
    const lathe_status status = try_hold(stream, wait, &posted);
    if (!posted)
        wait.function(wait.user);
    return status;
}

const peer_backend cuda_peers = {
    .shares_events = shares_events,
    .query = query,
    .enable = enable,
    .signal_raise = signal_raise,
    .signal_await = signal_await,
    .hold = hold,
};
