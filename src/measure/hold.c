#include "measure/hold.h"

#include "core/stream/stream.h"

bool hold_is_needed(const lathe_stream *stream) {
    return stream->device->backend->gate_close;
}

static void *watch(void *context) {
    hold *self = context;
    self->expired = worker_sleep(&self->watchdog, self->patience);
    if (self->expired)
        self->opened = self->device->backend->gate_open(self->gate);
    return NULL;
}

lathe_status hold_begin(hold *self, lathe_stream *stream, double patience) {
    *self = (hold){.device = stream->device, .patience = patience};
    const backend *driver = self->device->backend;
    pthread_mutex_lock(&stream->lock);
    lathe_status status = driver->gate_close(stream->handle, &self->gate);
    pthread_mutex_unlock(&stream->lock);
    TRY(device_note(self->device, status));
    status = worker_start(&self->watchdog, watch, self);
    if (status != LATHE_OK)
        driver->gate_open(self->gate);
    return status;
}

lathe_status hold_end(hold *self) {
    worker_stop(&self->watchdog);
    if (!self->expired)
        return self->device->backend->gate_open(self->gate);
    if (self->opened != LATHE_OK)
        error_set("the driver failed to let a held stream go: %s", lathe_status_name(self->opened));
    return self->opened;
}
