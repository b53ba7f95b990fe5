#include "measure/batch.h"

#include "base/error.h"
#include "base/util.h"

#include <lathe/graph.h>

/* Slow work is not held to whole periods. It runs in slices of one, each captured afresh, which
 * takes the host less time than the slice before takes the device. */
#define SLOW_CALL_US 100.0
#define LONG_PERIOD_US 20000.0

static lathe_status call_from(const batch *self, uint64_t first, uint64_t calls) {
    const lathe_contender *contender = self->contender;
    for (uint64_t i = first; i < first + calls; i++) {
        const lathe_status status = contender->call(contender->user, i, self->rotation->stream);
        if (status != LATHE_OK)
            return FAIL(status, "lathe_measure: the work failed at iteration %llu (%s)%s%s",
                        (unsigned long long)i, lathe_status_name(status),
                        *lathe_last_error() ? ": " : "", lathe_last_error());
    }
    return LATHE_OK;
}

lathe_status batch_call(batch *self, uint64_t calls) {
    TRY(call_from(self, self->rotation->next, calls));
    self->rotation->next += calls;
    return LATHE_OK;
}

uint64_t batch_size(const batch *self, double target_us, uint64_t most) {
    const uint64_t period = self->rotation->period;
    const double fitting = target_us / self->call_us + 1;
    const uint64_t calls = fitting < (double)most ? (uint64_t)fitting : most;
    if (period > self->rotation->longest_batch)
        return calls;
    if (self->call_us > SLOW_CALL_US && self->call_us * (double)period > LONG_PERIOD_US)
        return calls;
    return ROUND_UP(calls, period);
}

void batch_resize(batch *self, uint64_t calls) {
    batch_destroy(self);
    self->calls = calls;
}

static lathe_status capture(batch *self) {
    lathe_stream *stream = self->rotation->stream;
    self->first = self->rotation->next;
    TRY(lathe_stream_begin_capture(stream));
    lathe_graph *graph = NULL;
    lathe_status status = call_from(self, self->first, self->calls);
    if (status == LATHE_OK) {
        status = lathe_stream_end_capture(stream, &graph);
    } else {
        error_mute();
        lathe_stream_end_capture(stream, &graph);
        error_unmute();
    }
    /* Work that went around the capture has run already, and a replay would time nothing. */
    if (status == LATHE_OK && !lathe_graph_node_count(graph))
        status = LATHE_ERROR_UNSUPPORTED;
    if (status == LATHE_OK)
        status = lathe_graph_instantiate(graph, &self->executable, NULL);
    lathe_graph_release(graph);
    return status;
}

lathe_status batch_prepare(batch *self) {
    const rotation *order = self->rotation;
    if (self->timing == LATHE_TIMING_PLAIN_CALLS)
        return LATHE_OK;
    if (self->executable) {
        const uint64_t behind =
            (order->period - (order->next - self->first) % order->period) % order->period;
        if (!behind || self->calls % order->period == 0)
            return batch_call(self, behind);
        batch_destroy(self);
    }
    const lathe_status status = capture(self);
    if (status == LATHE_OK || status == LATHE_ERROR_OUT_OF_MEMORY ||
        status == LATHE_ERROR_DEVICE_LOST)
        return status;
    /* If the capture was not to blame, the plain calls will fail in the same way. */
    error_set("%s", "");
    self->timing = LATHE_TIMING_PLAIN_CALLS;
    return LATHE_OK;
}

lathe_status batch_enqueue(batch *self) {
    if (!self->executable)
        return batch_call(self, self->calls);
    self->rotation->next += self->calls;
    return lathe_executable_launch(self->executable, self->rotation->stream);
}

void batch_destroy(batch *self) {
    lathe_executable_release(self->executable);
    self->executable = NULL;
}
