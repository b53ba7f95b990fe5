#include "core/device/peer.h"

#include "backends/peer.h"

bool devices_share_events(const lathe_device *device, const lathe_device *other) {
    return device->backend == other->backend &&
           device->backend->peers->shares_events(device->handle, other->handle);
}

bool device_reaches_pinned(const lathe_device *device, const lathe_device *other) {
    return device->backend == other->backend || device->backend->peers->takes_any_host_memory;
}

static lathe_status query(lathe_device *device, const lathe_device *other, bool *direct) {
    *direct = false;
    if (device->backend != other->backend)
        return LATHE_OK;
    return device_note(device,
                       device->backend->peers->query(device->handle, other->handle, direct));
}

lathe_status device_reach(lathe_device *device, const allocation *memory, bool *direct) {
    const lathe_device *owner = memory->resource.device;
    *direct = owner == device || (memory->host && device_reaches_pinned(device, owner));
    /* Memory that grows is mapped for its own card alone. */
    if (*direct || memory->host || (memory->grows && owner->entry != device->entry))
        return LATHE_OK;
    TRY(query(device, owner, direct));
    const peer_backend *driver = device->backend->peers;
    return *direct && driver->enable
               ? device_note(device, driver->enable(device->handle, owner->handle))
               : LATHE_OK;
}

lathe_status lathe_device_peer_access(lathe_device *device, lathe_device *peer, bool *direct) {
    REQUIRE(direct);
    *direct = false;
    REQUIRE(device);
    REQUIRE(peer);
    TRY(device_check(device, __func__));
    TRY(device_check(peer, __func__));
    return query(device, peer, direct);
}
