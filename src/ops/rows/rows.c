#include "ops/rows/rows.h"

#include "base/util.h"
#include "core/device/device.h"

#include <inttypes.h>
#include <string.h>

enum { WARP = 32, HOPPER = 90, CPU_TURNS = 4 };

const setting team_settings[] = {
    [TEAM_THREADS] = {"threads", 1, 1024, .help = "in a block", .power_of_two = true},
    [TEAM_BLOCKS] = {"blocks", 1, 8, .help = "in the cluster that has a row", .power_of_two = true,
                     .omitted = 1},
};

int32_t team_threads(const lathe_device_info *device, int64_t n, int32_t turns, int32_t most) {
    if (device->kind == LATHE_KIND_CPU)
        return 1;
    /* An OpenCL kernel with many registers may not get the device's largest block. */
    most = MIN(device->backend == LATHE_BACKEND_CUDA ? most : 256, (int32_t)device->max_block_size);
    int32_t threads = 1;
    while (2 * threads <= most && (threads < WARP || (int64_t)4 * turns * threads < n))
        threads *= 2;
    return threads;
}

lathe_status team_source(const plan_task *task, const int32_t *settings, const char *path,
                         int64_t n, int32_t most_turns, source_sink *sink) {
    const lathe_device_info *device = task->device;
    const int32_t threads = settings[TEAM_THREADS], blocks = MAX(settings[TEAM_BLOCKS], 1);
    const int32_t least = device->backend == LATHE_BACKEND_CUDA ? WARP : 1;
    if (threads < least || threads > (int64_t)device->max_block_size)
        return FAIL(LATHE_ERROR_INVALID, "threads is %d, but %s takes %d to %u", threads,
                    device->selector, least, device->max_block_size);
    if (blocks > 1 && device->compute_capability < HOPPER)
        return FAIL(LATHE_ERROR_INVALID, "blocks is %d, but %s has no clusters", blocks,
                    device->selector);
    const int64_t all_turns = CEIL_DIV(n, (int64_t)4 * threads * blocks);
    const int64_t spans =
        CEIL_DIV(all_turns, device->kind == LATHE_KIND_CPU ? CPU_TURNS : most_turns);
    return source_add(
        sink, &(plan_source){.path = path,
                             .problem = task->problem,
                             .spec = task->spec,
                             .defines = SOURCE_DEFINES({"THREADS", threads}, {"BLOCKS", blocks},
                                                       {"TURNS", CEIL_DIV(all_turns, spans)})});
}

void team_encode_launch(backend_kernel *entry, const int32_t *settings, int64_t m, encoding *out) {
    const uint32_t blocks = (uint32_t)MAX(settings[TEAM_BLOCKS], 1);
    op_launch *launch =
        encode_launch(out, entry, (uint32_t)m * blocks, 1, (uint32_t)settings[TEAM_THREADS]);
    launch->flags = LATHE_LAUNCH_DEPENDENT;
    if (blocks > 1)
        memcpy(launch->cluster, (uint32_t[]){blocks, 1, 1}, sizeof launch->cluster);
}

lathe_status rows_read_size(const char *caller, const char *name, int64_t given, int64_t fallback,
                            int64_t least, int64_t *size) {
    *size = given ? given : fallback;
    if (*size < least || *size > ROWS_MAX_SIZE)
        return FAIL(LATHE_ERROR_INVALID, "%s: %s is %" PRId64 ", but must be %" PRId64 " to %d",
                    caller, name, *size, least, ROWS_MAX_SIZE);
    return LATHE_OK;
}

lathe_status rows_read_dtype(const char *caller, const char *name, lathe_dtype given,
                             lathe_dtype fallback, lathe_dtype *dtype) {
    *dtype = given ? given : fallback;
    if (!lathe_dtype_size(*dtype))
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: %s is %d, but must be LATHE_F32, LATHE_F16 or LATHE_BF16", caller, name,
                    *dtype);
    return LATHE_OK;
}

lathe_status rows_plan_create(const char *caller, lathe_device *device, const operator_spec *spec,
                              const void *problem, int64_t m, const char *kernel,
                              operator_plan **plan) {
    TRY(device_check(device, caller));
    if (m < 1 || m > ROWS_MAX_M)
        return FAIL(LATHE_ERROR_INVALID, "%s: m is %" PRId64 ", but must be 1 to %d", caller, m,
                    ROWS_MAX_M);
    plan_request request = {.caller = caller,
                            .device = device,
                            .task = {spec, device->info, problem, {1, m}},
                            .families = spec->families,
                            .untuned = true};
    TRY(request_pin(&request, kernel));
    return plan_create(&request, plan);
}
