/* The check that streams, graphs and executables all make of a command. */
#include "core/device/device.h"
#include "core/stream/command.h"

lathe_status command_check_uses(const command *work, const lathe_device *device) {
    for (size_t i = 0; i < work->use_count; i++) {
        const command_use *use = &work->uses[i];
        TRY(device_check_same(device, use->resource->device, "an object that it uses", work->name));
        if (use->access == ACCESS_WRITE && resource_is_frozen(use->resource))
            return FAIL(
                LATHE_ERROR_INVALID,
                "%s: the buffer to write is frozen; lathe_buffer_thaw() allows writes again",
                work->name);
        if (use->access == ACCESS_EARLY && !resource_is_frozen(use->resource))
            return FAIL(
                LATHE_ERROR_INVALID,
                "%s: a buffer that it loads early is not frozen; call lathe_buffer_freeze()",
                work->name);
    }
    return LATHE_OK;
}
