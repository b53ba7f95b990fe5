/* An open device. Wherever a function takes `caller`, that is the public call's name, for messages.
 *
 * Locks, outermost first: an executable's, a device's `deputy_lock`, streams' (by their device's
 * address, then by index), an event's, a capture's or a communicator's, then a device's other two,
 * then a roster's. A stream's lock is only tried, never waited for, on the way of a release. */
#pragma once

#include "backends/backend.h"
#include "base/error.h"
#include "base/roster.h"
#include "base/system/fork_guard.h"
#include "core/stream/resource.h"

#include <pthread.h>

/* The sets that a device sorts its streams into, so that a call visits only those that matter. */
typedef enum stream_set {
    STREAMS_OPEN,    /* with a stream of the driver's */
    STREAMS_VACANT,  /* the others, which later streams take the place of */
    STREAMS_EXPOSED, /* open ones that the caller may be capturing */
    STREAMS_WATCHED, /* released, or holding up something that is */
    STREAMS_POOLED,  /* perhaps still using an idle block */
    STREAM_SET_COUNT,
} stream_set;

/* A private stream that works for another device's; see core/stream/deputy.h. */
typedef struct deputy {
    lathe_stream *stream;
    const lathe_stream *master; /* whom it last served, who may be gone */
} deputy;

enum { DEVICE_REASON_SIZE = 256 };

struct lathe_device {
    const backend *backend;
    backend_device *handle;
    const backend_entry *entry;
    const lathe_device_info *info; /* the entry's */

    refcount references;
    void (*close)(lathe_device *device); /* at the last of them */
    /* The caller's references, and streams. When the last goes, the device finishes its work. */
    refcount owners;
    /* Moves whenever a buffer is frozen or thawed, or a resource revoked. */
    _Atomic uint64_t freeze_epoch;
    atomic_bool lost;
    /* Failures elsewhere that spoiled its work, and how many lathe_device_synchronize() has told.
     */
    atomic_uint faults, faults_told;

    pthread_mutex_t lock; /* for the reasons, `finished`, and streams' states and `released` */
    char lost_reason[DEVICE_REASON_SIZE], fault_reason[DEVICE_REASON_SIZE];
    lathe_status fault_status;
    roster streams[STREAM_SET_COUNT];
    atomic_uint stream_places;    /* open and vacant */
    lathe_stream *private_stream; /* sets the contents of new buffers */
    resource *finished;           /* released, and no longer in use */

    pthread_mutex_t pool_lock; /* for all that is in the pools */
    list pools, surplus_pools; /* all, and those that may hold more than they should keep */
    uint64_t reserved_bytes;   /* by all pools of device memory */
    lathe_pool *default_pool, *pinned_pool, *scratch_pool;
    lathe_pool *reserve_pool; /* scratch for callers' captures */
    atomic_size_t reserve_size;

    pthread_mutex_t deputy_lock;
    deputy deputies[16]; /* made as they are needed, in order */
    unsigned deputies_shared;

    void (*release_context)(void *user);
    void *release_user;
};

/* How the library's own objects hold a device; lathe_device_retain() is for callers alone. */
static inline lathe_device *device_retain(lathe_device *device) {
    refcount_retain(&device->references);
    return device;
}

static inline void device_release(lathe_device *device) {
    if (device && !is_forked_child() && refcount_release(&device->references))
        device->close(device);
}

lathe_status device_report_lost(lathe_device *device, const char *caller);
void device_mark_lost(lathe_device *device);

/* Fails in a forked child, and on a lost device. Every call that needs the driver starts here. */
static inline lathe_status device_check(lathe_device *device, const char *caller) {
    TRY(fork_check(caller));
    if (atomic_load_explicit(&device->lost, memory_order_acquire))
        return device_report_lost(device, caller);
    return LATHE_OK;
}

/* Pass a backend's status through this, so that a lost device stays lost. */
static inline lathe_status device_note(lathe_device *device, lathe_status status) {
    if (status == LATHE_ERROR_DEVICE_LOST)
        device_mark_lost(device);
    return status;
}

/* For work that ended, but with wrong results, since what it relied on elsewhere failed. Call it
 * before that work can be seen to have ended. Any thread may, with any lock but the device's. */
void device_add_fault(lathe_device *device, lathe_status status, const char *reason);

/* Gives the latest fault, unless `told` has counted it. */
lathe_status device_report_fault(lathe_device *device, atomic_uint *told, const char *caller);
static inline lathe_status device_tell_fault(lathe_device *device, atomic_uint *told,
                                             const char *caller) {
    return *told == device->faults ? LATHE_OK : device_report_fault(device, told, caller);
}

/* Refuses an object of another device. `what` names it: "the kernel". */
lathe_status device_report_mixed(const lathe_device *device, const lathe_device *other,
                                 const char *what, const char *caller);
static inline lathe_status device_check_same(const lathe_device *device, const lathe_device *other,
                                             const char *what, const char *caller) {
    return device == other ? LATHE_OK : device_report_mixed(device, other, what, caller);
}

/* Refuses a device that lacks a LATHE_FEATURE_*. `what` is its plural: "images". */
static inline lathe_status device_require(const lathe_device *device, uint32_t feature,
                                          const char *what, const char *caller) {
    if (device->info->features & feature)
        return LATHE_OK;
    return FAIL(LATHE_ERROR_UNSUPPORTED, "%s: there are no %s on %s", caller, what,
                device->info->selector);
}

/* Sets memory aside, so that a native command with this much scratch allocates nothing inside a
 * caller's capture. Call it when making a plan. */
lathe_status device_reserve_scratch(lathe_device *device, size_t size);

/* `context` is a caller's own to work in, or NULL. */
lathe_status device_open(const backend *driver, const backend_entry *entry, void *context,
                         lathe_device **result);
