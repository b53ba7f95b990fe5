/* Making, wrapping and releasing communicators. */
#include "comm/comm.h"

#include "backends/cuda/objects.h"
#include "base/sized.h"
#include "base/system/clock.h"
#include "base/util.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const double DEFAULT_TIMEOUT = 300;

lathe_status lathe_comm_id_create(lathe_comm_id *id) {
    REQUIRE(id);
    *id = (lathe_comm_id){0};
    TRY(nccl_load(__func__));
    return nccl_check(nccl.id_create((nccl_id *)id), __func__);
}

/* Without a watchdog it never joined, and only an abort ends the attempt. */
static void destroy(resource *destroyed) {
    lathe_comm *comm = CONTAINER_OF(destroyed, lathe_comm, resource);
    watchdog_stop(comm);
    if (comm->handle && !comm->wrapped) {
        cuda_scope scope;
        cuda_enter_to_release(destroyed->device->handle, &scope);
        (comm->watched && !destroyed->device->lost ? nccl.destroy : nccl.abort)(comm->handle);
        cuda_leave(&scope);
    }
    if (comm->release)
        comm->release(comm->user);
    pthread_mutex_destroy(&comm->lock);
    free(comm);
}

static lathe_status check_device(lathe_device *device, const char *caller) {
    if (!device)
        return FAIL(LATHE_ERROR_INVALID, "%s: a device is NULL", caller);
    TRY(device_check(device, caller));
    if (device->backend != &cuda_backend)
        return FAIL(LATHE_ERROR_UNSUPPORTED,
                    "%s: collectives need a CUDA device, not %s; lathe_buffer_copy() works "
                    "between any two",
                    caller, device->info->selector);
    return LATHE_OK;
}

static lathe_status allocate(lathe_device *device, int32_t rank, int32_t size, double timeout,
                             lathe_comm **result) {
    lathe_comm *comm = malloc(sizeof *comm);
    if (!comm)
        return FAIL_NO_HOST_MEMORY();
    *comm = (lathe_comm){.rank = rank,
                         .size = size,
                         .timeout = timeout,
                         .lock = PTHREAD_MUTEX_INITIALIZER,
                         .failing = ATOMIC_FLAG_INIT};
    resource_init(&comm->resource, device, destroy);
    *result = comm;
    return LATHE_OK;
}

/* Checks the options, and fills in the defaults. */
static lathe_status read_desc(const lathe_comm_desc *given, size_t count, const char *caller,
                              lathe_comm_desc *desc) {
    TRY(sized_read(desc, sizeof *desc, given, caller));
    if (!desc->id && !desc->size)
        desc->size = (int32_t)MIN(count, INT32_MAX);
    if (desc->size < 1)
        return FAIL(LATHE_ERROR_INVALID, "%s: size is %d; give the number of ranks in the group",
                    caller, desc->size);
    if (desc->rank < 0 || desc->rank >= desc->size || count > (size_t)(desc->size - desc->rank))
        return FAIL(LATHE_ERROR_INVALID, "%s: %zu from rank %d on do not fit in a group of %d",
                    caller, count, desc->rank, desc->size);
    if (!desc->id && count != (size_t)desc->size)
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: only %zu of the %d ranks are in this call, so it needs an id that they "
                    "share; see lathe_comm_id_create()",
                    caller, count, desc->size);
    static const lathe_comm_id unset;
    if (desc->id && !memcmp(desc->id, &unset, sizeof unset))
        return FAIL(LATHE_ERROR_INVALID, "%s: the id is all zeros; see lathe_comm_id_create()",
                    caller);
    if (!(desc->timeout_seconds >= 0))
        return FAIL(LATHE_ERROR_INVALID, "%s: timeout_seconds is %g; INFINITY waits for ever",
                    caller, desc->timeout_seconds);
    if (desc->timeout_seconds == 0)
        desc->timeout_seconds = DEFAULT_TIMEOUT;
    return LATHE_OK;
}

static lathe_status check_devices(lathe_device *const *devices, size_t count, const char *caller) {
    for (size_t i = 0; i < count; i++) {
        TRY(check_device(devices[i], caller));
        for (size_t earlier = 0; earlier < i; earlier++)
            if (devices[earlier]->entry == devices[i]->entry)
                return FAIL(LATHE_ERROR_INVALID,
                            "%s: %s is listed twice, and NCCL takes one rank for each device",
                            caller, devices[i]->info->selector);
    }
    return LATHE_OK;
}

static lathe_status begin_joining(lathe_comm *comm, const lathe_comm_id *id, const char *caller) {
    nccl_config config = {.size = sizeof config,
                          .magic = NCCL_CONFIG_MAGIC,
                          .version = NCCL_CONFIG_VERSION,
                          .blocking = false,
                          .cluster_size = NCCL_CONFIG_UNSET,
                          .min_blocks = NCCL_CONFIG_UNSET,
                          .max_blocks = NCCL_CONFIG_UNSET};
    nccl_id shared;
    memcpy(&shared, id, sizeof shared);
    cuda_scope scope;
    TRY(cuda_enter_relaxed(comm->resource.device->handle, &scope));
    const int result = nccl.join(&comm->handle, comm->size, shared, comm->rank, &config);
    cuda_leave(&scope);
    return nccl_check(result, caller);
}

static lathe_status join(lathe_comm **comms, size_t count, const lathe_comm_desc *desc,
                         const char *caller) {
    const double deadline = clock_seconds() + desc->timeout_seconds;
    TRY(nccl_check(nccl.group_start(), caller));
    lathe_status status = LATHE_OK;
    for (size_t i = 0; i < count && status == LATHE_OK; i++)
        status = begin_joining(comms[i], desc->id, caller);
    const int begun = nccl.group_end();
    TRY(status);
    for (size_t i = 0; i < count; i++) {
        const int result = comm_await(comms[i], begun, deadline);
        if (result == NCCL_IN_PROGRESS)
            return FAIL(LATHE_ERROR_RANK_LOST,
                        "%s: the group of %d was not complete after %g s; rank %d is here, and "
                        "each other needs the same id and size (NCCL_DEBUG=INFO shows more)",
                        caller, desc->size, desc->timeout_seconds, comms[i]->rank);
        TRY(nccl_check(result, caller));
    }
    for (size_t i = 0; i < count; i++)
        TRY(watchdog_start(comms[i]));
    return LATHE_OK;
}

static lathe_status make_all(lathe_device *const *devices, size_t count,
                             const lathe_comm_desc *given, const char *caller, lathe_comm **comms) {
    lathe_comm_desc desc;
    lathe_comm_id own_id;
    TRY(read_desc(given, count, caller, &desc));
    TRY(check_devices(devices, count, caller));
    TRY(nccl_load(caller));
    if (!desc.id) {
        TRY(nccl_check(nccl.id_create((nccl_id *)&own_id), caller));
        desc.id = &own_id;
    }
    for (size_t i = 0; i < count; i++)
        TRY(allocate(devices[i], desc.rank + (int32_t)i, desc.size, desc.timeout_seconds,
                     &comms[i]));
    cuda_scope scope;
    TRY(cuda_enter_relaxed(devices[0]->handle, &scope));
    const lathe_status status = join(comms, count, &desc, caller);
    cuda_leave(&scope);
    return status;
}

static lathe_status create(lathe_device *const *devices, size_t count, const lathe_comm_desc *desc,
                           const char *caller, lathe_comm **comms) {
    const lathe_status status = make_all(devices, count, desc, caller, comms);
    for (size_t i = 0; i < count && status != LATHE_OK; i++) {
        lathe_comm_release(comms[i]);
        comms[i] = NULL;
    }
    return status;
}

lathe_status lathe_comm_create(lathe_device *device, const lathe_comm_desc *desc,
                               lathe_comm **comm) {
    REQUIRE_OUTPUT(comm);
    REQUIRE(device);
    return create(&device, 1, desc, __func__, comm);
}

lathe_status lathe_comm_create_all(lathe_device *const *devices, size_t count,
                                   const lathe_comm_desc *desc, lathe_comm **comms) {
    REQUIRE(comms);
    for (size_t i = 0; i < count; i++)
        comms[i] = NULL;
    REQUIRE(devices);
    if (!count)
        return FAIL(LATHE_ERROR_INVALID, "%s: count is 0; give at least one device", __func__);
    return create(devices, count, desc, __func__, comms);
}

lathe_status lathe_comm_wrap(lathe_device *device, const lathe_wrap_desc *desc, lathe_comm **comm) {
    REQUIRE_OUTPUT(comm);
    REQUIRE(device);
    lathe_wrap_desc wrap;
    TRY(SIZED_READ(&wrap, desc));
    if (!wrap.handle)
        return FAIL(LATHE_ERROR_INVALID, "%s: the ncclComm_t is NULL", __func__);
    TRY(check_device(device, __func__));
    TRY(nccl_load(__func__));
    int rank, size, ordinal;
    TRY(nccl_check(nccl.rank(wrap.handle, &rank), __func__));
    TRY(nccl_check(nccl.size(wrap.handle, &size), __func__));
    TRY(nccl_check(nccl.device(wrap.handle, &ordinal), __func__));
    if (ordinal != device->handle->native)
        return FAIL(LATHE_ERROR_INVALID, "%s: the ncclComm_t is on cuda:%d, not on %s", __func__,
                    ordinal, device->info->selector);
    TRY(allocate(device, rank, size, INFINITY, comm));
    (*comm)->handle = wrap.handle;
    (*comm)->wrapped = true;
    (*comm)->release = wrap.release;
    (*comm)->user = wrap.user;
    return LATHE_OK;
}

lathe_status lathe_comm_native(lathe_comm *comm, void **handle) {
    REQUIRE_OUTPUT(handle);
    REQUIRE(comm);
    TRY(fork_check(__func__));
    pthread_mutex_lock(&comm->lock);
    *handle = comm->resource.revoked ? NULL : comm->handle;
    pthread_mutex_unlock(&comm->lock);
    return *handle ? LATHE_OK : comm_report(comm, __func__);
}

lathe_comm *lathe_comm_retain(lathe_comm *comm) {
    if (comm)
        resource_retain(&comm->resource);
    return comm;
}

void lathe_comm_release(lathe_comm *comm) {
    if (comm)
        resource_release(&comm->resource);
}

lathe_device *lathe_comm_device(const lathe_comm *comm) {
    return comm ? comm->resource.device : NULL;
}

int32_t lathe_comm_rank(const lathe_comm *comm) {
    return comm ? comm->rank : -1;
}

int32_t lathe_comm_size(const lathe_comm *comm) {
    return comm ? comm->size : 0;
}

lathe_status lathe_comm_check(lathe_comm *comm) {
    REQUIRE(comm);
    TRY(device_check(comm->resource.device, __func__));
    comm_poll(comm, "a collective");
    return comm_report(comm, __func__);
}
