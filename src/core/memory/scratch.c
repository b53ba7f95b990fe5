/* Working memory for plans' commands. The reserve is one idle block in a pool of its own. */
#include "backends/graph.h"
#include "base/util.h"
#include "core/memory/pool.h"

lathe_status scratch_allocate(lathe_device *device, size_t size, allocation **scratch) {
    return pool_allocate(device->scratch_pool, (pool_request){.size = size}, scratch);
}

lathe_status scratch_take_reserved(lathe_device *device, size_t size, allocation **scratch) {
    const size_t reserved = device->reserve_size;
    return pool_allocate(device->reserve_pool, (pool_request){.size = MAX(size, reserved)},
                         scratch);
}

lathe_status device_reserve_scratch(lathe_device *device, size_t size) {
    if (!size || !device->backend->graphs->is_capturing)
        return LATHE_OK;
    allocation *scratch;
    TRY(scratch_take_reserved(device, size, &scratch));
    size_t reserved = device->reserve_size;
    while (reserved < scratch->capacity &&
           !atomic_compare_exchange_weak(&device->reserve_size, &reserved, scratch->capacity)) {
    }
    const lathe_status status =
        lathe_pool_set_release_threshold(device->reserve_pool, device->reserve_size);
    resource_release(&scratch->resource);
    return status;
}
