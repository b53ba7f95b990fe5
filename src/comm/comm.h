/* A communicator is a resource, so it outlasts the commands and executables that use it.
 *
 * NCCL has no timeouts. Its communicators are made non-blocking, so that the host can give up
 * waiting for a call. On the device, each collective sets a mark in pinned memory as it begins, and
 * clears it as it ends. That works in any graph, and a watchdog thread reads the marks without
 * calling the driver. When one has stood too long it aborts the communicator, which ends NCCL's
 * kernels. */
#pragma once

#include "base/system/worker.h"
#include "comm/library.h"
#include "core/device/device.h"
#include "core/stream/command.h"

#include <lathe/comm.h>

/* Collectives take them in turn, so that those on different streams have their own. */
enum { COMM_MARKS = 1024 };

struct lathe_comm {
    resource resource; /* revoked once it has failed */
    int32_t rank, size;
    double timeout;

    pthread_mutex_t lock; /* for the handle, and for NCCL's calls on it */
    nccl_comm *handle;    /* NULL once it is being aborted */

    atomic_flag failing; /* taken by the thread that sets the next two */
    lathe_status failure;
    char reason[DEVICE_REASON_SIZE];

    bool wrapped;
    void (*release)(void *user);
    void *user;

    bool watched;
    worker watchdog;
    _Atomic uint32_t *marks; /* NULL without a timeout */
    atomic_uint marks_taken;
    double seen_at[COMM_MARKS]; /* the watchdog's */
};

/* Makes `status`, with the thread's message, its failure, unless it has one. Returns `status`. */
lathe_status comm_fail(lathe_comm *comm, lathe_status status);

/* Gives its failure, if it has one. */
lathe_status comm_report(const lathe_comm *comm, const char *caller);

/* The checks that every command begins with. */
lathe_status comm_check_stream(const lathe_comm *comm, const lathe_stream *stream,
                               const char *caller);

/* Asks NCCL whether it has failed, unless another thread is in a call on it. */
void comm_poll(lathe_comm *comm, const char *caller);

/* Waits, until a time of clock_seconds(), for a call that gave `result` to end. Gives NCCL's
 * result, which is NCCL_IN_PROGRESS if the time ran out or the communicator failed first. */
int comm_await(lathe_comm *comm, int result, double deadline);

/* NCCL's calls for one command. Gives the first result that is not NCCL_SUCCESS. */
typedef int comm_calls(nccl_comm *handle, void *stream, const void *state);

/* Makes the calls between two marks, and waits until they are on the stream. */
lathe_status comm_enqueue(lathe_comm *comm, void *stream, comm_calls *calls, const void *state,
                          const char *name);

/* For a communicator of Lathe's own that has joined. Stop it after a failure too. */
lathe_status watchdog_start(lathe_comm *comm);
void watchdog_stop(lathe_comm *comm);
