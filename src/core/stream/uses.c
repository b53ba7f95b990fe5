/* The check that streams, graphs and executables all make of a command. */
#include "core/device/device.h"
#include "core/stream/command.h"

static lathe_status refuse_other_device(const command *work, const lathe_device *device,
                                        const lathe_device *other) {
    if (work->owner || (work->op.kind != OP_COPY && work->op.kind != OP_STRIDED))
        return device_report_mixed(device, other, "an object that it uses", work->name);
    return FAIL(LATHE_ERROR_UNSUPPORTED,
                "%s: a graph runs on one device, and this %s cannot reach that memory of %s "
                "directly; copy between launches, or through a pinned buffer that both can reach",
                work->name, device->info->selector, other->info->selector);
}

static lathe_status check_access(const command *work, const command_use *use) {
    const bool frozen = resource_is_frozen(use->resource);
    if ((use->access == ACCESS_WRITE || use->access == ACCESS_REMOTE_WRITE) && frozen)
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: the buffer to write is frozen; lathe_buffer_thaw() allows writes again",
                    work->name);
    if (use->access == ACCESS_EARLY && !frozen)
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: a buffer that it loads early is not frozen; call lathe_buffer_freeze()",
                    work->name);
    if (use->access == ACCESS_UNTIL_REVOKED && use->resource->revoked)
        return FAIL(LATHE_ERROR_RANK_LOST, "%s: the communicator has failed: %s", work->name,
                    use->resource->revoked);
    return LATHE_OK;
}

lathe_status command_check_uses(const command *work, const lathe_device *device) {
    for (size_t i = 0; i < work->use_count; i++) {
        const command_use *use = &work->uses[i];
        if (use->resource->device != device && !is_remote(use))
            return refuse_other_device(work, device, use->resource->device);
        if (use->access != ACCESS_ANY)
            TRY(check_access(work, use));
    }
    return LATHE_OK;
}
