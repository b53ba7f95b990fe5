#include "core/stream/resource.h"

#include "core/stream/collect.h"
#include "core/stream/timeline.h"

#include <string.h>

void resource_init(resource *self, lathe_device *device, void (*destroy)(resource *)) {
    memset(self, 0, sizeof *self);
    refcount_init(&self->references);
    self->device = device_retain(device);
    self->destroy = destroy;
    atomic_init(&self->stamps[0].next, &self->stamps[1]);
}

void resource_release(resource *self) {
    if (!self || is_forked_child() || !refcount_release(&self->references))
        return;
    lathe_device *device = self->device;
    if (self->recycled)
        self->destroy(self);
    else
        device_dispose(device, self);
    device_release(device);
}

void resource_revive(resource *self) {
    refcount_init(&self->references);
    device_retain(self->device);
    atomic_store_explicit(&self->frozen, false, memory_order_relaxed);
    resource_bar_old_uses(self);
}
