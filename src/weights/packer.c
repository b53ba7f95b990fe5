#include "weights/packer.h"

#include "base/util.h"
#include "core/memory/buffer.h"
#include "core/program/launch.h"
#include "core/program/program.h"
#include "weights/format.h"

#include <inttypes.h>
#include <stdlib.h>

static const struct {
    const char *name;
    size_t buffers;
    uint32_t threads, flags;
} kernels[PACKER_KERNELS] = {[PACK] = {"pack", 5, PACK_THREADS, 0},
                             [PACK_DENSE] = {"pack_dense", 2, ROW_THREADS, 0},
                             [EXPAND] = {"expand", 3, ROW_THREADS, LATHE_LAUNCH_DEPENDENT},
                             [ROUND] = {"round_to_codes", 2, ROW_THREADS, 0}};

struct packer {
    lathe_device *device;
    lathe_program *program;
    lathe_kernel *kernels[PACKER_KERNELS];
    size_t users; /* under the lock */
    packer *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static packer *packers;

lathe_status packer_build(lathe_device *device, const char *target, lathe_program **program) {
    lathe_kernel *first;
    return program_build_embedded(
        device, LATHE_PROGRAM_DESC(.path = "portable/formats/packing.cu", .target = target),
        kernels[0].name, program, &first, NULL);
}

/* Expanding must not compile, whether its grid is narrow or wide. */
static lathe_status rehearse_expand(const lathe_device *device, lathe_kernel *expand) {
    if (!device->backend->rehearse)
        return LATHE_OK;
    const op_arg null = {.kind = OP_ARG_MEMORY, .size = sizeof(void *)};
    const expand_job job = {0};
    const op_arg args[] = {null, null, null, {OP_ARG_VALUE, sizeof job, .value = &job}};
    op_launch launch = {.kernel = kernel_backend(expand),
                        .grid = {1, 1, 1},
                        .block = {ROW_THREADS, 1, 1},
                        .arg_count = COUNT_OF(args),
                        .args = args};
    TRY(device->backend->rehearse(device->handle, &launch));
    launch.grid[0] = INT32_MAX;
    return device->backend->rehearse(device->handle, &launch);
}

static packer *find(const lathe_device *device) {
    pthread_mutex_lock(&lock);
    packer *found = packers;
    while (found && found->device != device)
        found = found->next;
    if (found)
        found->users++;
    pthread_mutex_unlock(&lock);
    return found;
}

/* The lock is not held while building, so threads that race may each add one, which does no harm.
 */
lathe_status packer_acquire(lathe_device *device, packer **shared) {
    *shared = find(device);
    if (*shared)
        return LATHE_OK;
    packer *made = calloc(1, sizeof *made);
    if (!made)
        return FAIL_NO_HOST_MEMORY();
    lathe_status status = packer_build(device, NULL, &made->program);
    for (size_t i = 0; i < PACKER_KERNELS && status == LATHE_OK; i++)
        status = lathe_program_kernel(made->program, kernels[i].name, &made->kernels[i]);
    if (status == LATHE_OK)
        status = rehearse_expand(device, made->kernels[EXPAND]);
    if (status != LATHE_OK) {
        lathe_program_release(made->program);
        free(made);
        return status;
    }
    made->device = device;
    made->users = 1;
    pthread_mutex_lock(&lock);
    made->next = packers;
    *shared = packers = made;
    pthread_mutex_unlock(&lock);
    return LATHE_OK;
}

void packer_release(packer *shared) {
    if (!shared)
        return;
    pthread_mutex_lock(&lock);
    const bool last = --shared->users == 0;
    if (last) {
        packer **link = &packers;
        while (*link != shared)
            link = &(*link)->next;
        *link = shared->next;
    }
    pthread_mutex_unlock(&lock);
    if (last) {
        lathe_program_release(shared->program);
        free(shared);
    }
}

int64_t packer_position(const lathe_buffer *buffer, size_t offset) {
    return buffer ? (int64_t)(buffer->offset + offset) : 0;
}

lathe_status packer_submit(const packer *shared, lathe_stream *stream,
                           const packer_launch *launch) {
    if (launch->blocks > INT32_MAX)
        return FAIL(LATHE_ERROR_UNSUPPORTED,
                    "the matrix needs %" PRId64 " blocks of threads, and a launch takes up to %d",
                    launch->blocks, INT32_MAX);
    /* OpenCL cannot pass a buffer from just any offset, so the kernels add those. */
    lathe_arg args[PACKER_MAX_BUFFERS + 1];
    const size_t count = kernels[launch->kernel].buffers;
    const resource *written = buffer_resource(launch->buffers[0]);
    for (size_t i = 0; i < count; i++) {
        const lathe_buffer *buffer = launch->buffers[i];
        args[i] = buffer ? lathe_arg_buffer(&buffer->allocation->whole, 0) : lathe_arg_address(0);
    }
    args[count] = lathe_arg_bytes(launch->job, launch->job_size);

    launch_storage storage;
    TRY(launch_prepare(shared->device, shared->kernels[launch->kernel],
                       LATHE_SHAPE(.grid = {(uint32_t)launch->blocks},
                                   .block = {kernels[launch->kernel].threads},
                                   .flags = kernels[launch->kernel].flags),
                       args, count + 1, &storage));
    for (size_t i = 0; i < storage.command.use_count; i++)
        if (storage.uses[i].resource == written)
            storage.uses[i].access = ACCESS_WRITE;
    return stream_submit(stream, &storage.command);
}
