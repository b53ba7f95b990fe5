/* The kernel that times the nodes of a graph. An event between two launches would keep them apart.
 * This lets the next one start at once, and only then waits for the one before:
 *
 *   before   ━━━━━━━━━━━━━━━┫
 *   clock         ┄┄┄┄┄┄┄┄┄┄━┫
 *   next           ━━━┄┄┄┄┄┄┄━━━━━━━━━━━━━
 *
 * It is PTX, so that profiling needs no compiler but the driver's. */
#include "backends/cuda/graph.h"

#define CLOCK_PTX(version, target, overlap)                                                        \
    ".version " version "\n.target " target "\n.address_size 64\n"                                 \
    ".visible .entry lathe_clock(.param .u64 place) {\n"                                           \
    "  .reg .u64 to, now;\n"                                                                       \
    "  ld.param.u64 to, [place];\n" overlap "  mov.u64 now, %globaltimer;\n"                       \
    "  st.global.u64 [to], now;\n"                                                                 \
    "}\n"

static const char plain_ptx[] = CLOCK_PTX("7.0", "sm_50", "");
static const char overlapping_ptx[] =
    CLOCK_PTX("7.8", "sm_90", "  griddepcontrol.launch_dependents;\n  griddepcontrol.wait;\n");

static lathe_status load(backend_device *device) {
    const bool overlaps = device->entry->info.compute_capability >= 90;
    if (!device->clock_module)
        TRY(CUDA_CALL(cuModuleLoadDataEx, &device->clock_module,
                      overlaps ? overlapping_ptx : plain_ptx, 0, NULL, NULL));
    CUfunction function;
    TRY(CUDA_CALL(cuModuleGetFunction, &function, device->clock_module, "lathe_clock"));
    /* Its multiprocessor must keep its shared memory for the launches on either side. */
    TRY(CUDA_CALL(cuFuncSetAttribute, function, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                  100));
    device->clock.function = function;
    return LATHE_OK;
}

lathe_status cuda_clock_kernel(backend_device *device, backend_kernel **kernel) {
    cuda_scope scope;
    TRY(cuda_enter_relaxed(device, &scope));
    pthread_mutex_lock(&device->clock_lock);
    const lathe_status status = device->clock.function ? LATHE_OK : load(device);
    pthread_mutex_unlock(&device->clock_lock);
    cuda_leave(&scope);
    *kernel = &device->clock;
    return status;
}
