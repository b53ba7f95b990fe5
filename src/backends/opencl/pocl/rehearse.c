/* PoCL compiles a kernel again as it is first launched with each block size, with a narrow grid and
 * with a wide one. Lathe gives no global offsets, which would count too. */
#include "backends/opencl/pocl/pocl.h"
#include "backends/opencl/table.h"
#include "base/util.h"

static op least_of_its_kind(const op_launch *launch) {
    op least = {.kind = OP_LAUNCH, .launch = *launch};
    bool is_wide = false;
    for (size_t i = 0; i < COUNT_OF(launch->grid); i++) {
        const uint32_t wide = CEIL_DIV(POCL_WIDE_GRID, launch->block[i]);
        least.launch.grid[i] = !is_wide && launch->grid[i] >= wide ? wide : 1;
        is_wide |= launch->grid[i] >= wide;
    }
    return least;
}

/* On a stream of its own, so that it waits for no other work and holds none up. */
lathe_status opencl_rehearse(backend_device *device, const op_launch *launch) {
    if (!is_pocl(device))
        return LATHE_OK;
    backend_stream *stream;
    TRY(opencl_stream_create(device, 0, &stream));
    const op least = least_of_its_kind(launch);
    lathe_status status = opencl_submit(stream, &least);
    if (status == LATHE_OK)
        status = opencl_stream_synchronize(stream);
    opencl_stream_destroy(stream);
    return status;
}
