#include "trace/probe.h"

#include "base/system/clock.h"

#include <stdlib.h>

int64_t host_nanoseconds(void) {
    return (int64_t)(clock_seconds() * 1e9);
}

lathe_status probe_mark(probe *self, backend_stream *stream, backend_event **mark) {
    const backend *driver = self->device->backend;
    pthread_mutex_lock(&self->spare_lock);
    *mark = self->spare_count ? self->spare_marks[--self->spare_count] : NULL;
    pthread_mutex_unlock(&self->spare_lock);
    if (!*mark)
        TRY(driver->event_create(self->device->handle, true, mark));
    return driver->event_record(*mark, stream);
}

void probe_drop_mark(probe *self, backend_event *mark) {
    if (!mark)
        return;
    pthread_mutex_lock(&self->spare_lock);
    const bool kept = self->spare_count < PROBE_SPARE_MARKS;
    if (kept)
        self->spare_marks[self->spare_count++] = mark;
    pthread_mutex_unlock(&self->spare_lock);
    if (!kept)
        self->device->backend->event_destroy(mark);
}

/* On a stream with nothing else to do, an event passes as soon as it is recorded. */
static lathe_status set_clock(probe *self) {
    const backend *driver = self->device->backend;
    backend_stream *idle;
    TRY(driver->stream_create(self->device->handle, 0, &idle));
    const lathe_status status = probe_mark(self, idle, &self->known);
    self->known_ns = (double)host_nanoseconds();
    driver->stream_destroy(idle);
    return status;
}

probe *probe_create(lathe_device *device) {
    probe *created = calloc(1, sizeof *created);
    if (!created)
        return NULL;
    refcount_init(&created->references);
    pthread_mutex_init(&created->spare_lock, NULL);
    created->device = device_retain(device);
    if (set_clock(created) == LATHE_OK)
        return created;
    probe_release(created);
    return NULL;
}

void probe_release(probe *self) {
    if (!refcount_release(&self->references))
        return;
    probe_drop_mark(self, self->known);
    while (self->spare_count)
        self->device->backend->event_destroy(self->spare_marks[--self->spare_count]);
    pthread_mutex_destroy(&self->spare_lock);
    lathe_meter_release(self->meter);
    device_release(self->device);
    free(self);
}

lathe_status probe_read(const probe *self, backend_event *mark, double *nanoseconds) {
    double microseconds;
    TRY(self->device->backend->event_elapsed(self->known, mark, &microseconds));
    *nanoseconds = self->known_ns + microseconds * 1e3;
    return LATHE_OK;
}

void probe_advance(probe *self, backend_event **mark, double nanoseconds) {
    backend_event *earlier = self->known;
    self->known = *mark;
    self->known_ns = nanoseconds;
    *mark = earlier;
}

bool probe_watts(probe *self, double *watts) {
    if (!self->meter_tried && self->device->info->vendor == LATHE_VENDOR_NVIDIA)
        lathe_meter_open(self->device, &self->meter);
    self->meter_tried = true;
    return self->meter && lathe_meter_watts(self->meter, watts) == LATHE_OK;
}
