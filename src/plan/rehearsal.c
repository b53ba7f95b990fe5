#include "plan/rehearsal.h"

#include "base/util.h"
#include "core/device/device.h"
#include "plan/family.h"

#include <string.h>

static lathe_status encode(const encoder *self, op_memory scratch, encoding *out) {
    (void)scratch;
    return kernel_encode(self->context, (void *)self->state, out);
}

static lathe_status rehearse_at(const plan_kernel *kernel, int64_t m) {
    const lathe_device *device = kernel->resource.device;
    _Alignas(max_align_t) unsigned char call[PLAN_MAX_CALL_BYTES] = {0};
    memcpy(call + kernel->task.spec->m_at, &m, sizeof m);
    const encoder idle = {.encode = encode, .context = kernel, .state = call};
    encoding work;
    error_mute();
    const bool can_run = encoder_run(&idle, (op_memory){0}, &work) == LATHE_OK;
    error_unmute();
    for (size_t i = 0; can_run && i < work.op_count; i++)
        if (work.ops[i].kind == OP_LAUNCH)
            TRY(device->backend->rehearse(device->handle, &work.ops[i].launch));
    return LATHE_OK;
}

/* The least M comes first, since PoCL would serve it from memory with a wider grid's code, and
 * compile its own once that is evicted. An M that cannot be encoded is its run's to report. */
lathe_status kernel_rehearse(const plan_kernel *kernel) {
    if (!kernel->resource.device->backend->rehearse)
        return LATHE_OK;
    const plan_band band = kernel->task.band;
    for (int64_t m = band.min_m; m < band.max_m; m *= 2)
        TRY(rehearse_at(kernel, m));
    return rehearse_at(kernel, band.max_m);
}
