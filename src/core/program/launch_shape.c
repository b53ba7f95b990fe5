#include "core/program/launch_shape.h"

#include "base/util.h"

#include <inttypes.h>
#include <string.h>

#define REFUSE(format, ...) LAUNCH_FAIL(LATHE_ERROR_INVALID, kernel, format, __VA_ARGS__)

enum { USUAL_BLOCK = 256, SMALLEST_GOOD_BLOCK = 64 };

static const char axis_names[] = "xyz";

static bool is_given(const uint32_t size[3]) {
    return size[0] | size[1] | size[2];
}

static lathe_status check_zeros(const lathe_kernel *kernel, const char *what, uint64_t x,
                                uint64_t y, uint64_t z) {
    if ((!x && y) || (!y && z))
        return REFUSE("the %s is %" PRIu64 " x %" PRIu64 " x %" PRIu64
                      "; only trailing sizes may be 0",
                      what, x, y, z);
    return LATHE_OK;
}

static lathe_status read_sizes(const lathe_kernel *kernel, const char *what, const uint32_t from[3],
                               uint32_t to[3]) {
    for (size_t axis = 0; axis < 3; axis++)
        to[axis] = MAX(from[axis], 1);
    return check_zeros(kernel, what, from[0], from[1], from[2]);
}

/* A divisor of `threads`, up to `limit`: a power of two that fills warps, else the largest. */
static uint32_t choose_extent(uint64_t threads, uint32_t limit) {
    const uint64_t power = threads & -threads;
    if (threads <= limit)
        return (uint32_t)threads;
    if (power >= SMALLEST_GOOD_BLOCK && limit >= SMALLEST_GOOD_BLOCK)
        return (uint32_t)MIN(power, 1U << (31 - __builtin_clz(limit)));
    while (threads % limit)
        limit--;
    return limit;
}

static void choose_block(const lathe_kernel *kernel, const backend_entry *device,
                         const uint64_t global[3], uint32_t block[3]) {
    uint32_t room = MAX(MIN(kernel->limits.max_block_size, USUAL_BLOCK), 1);
    for (size_t axis = 0; axis < 3; axis++) {
        block[axis] =
            choose_extent(MAX(global[axis], 1), MAX(MIN(room, device->max_block[axis]), 1));
        room /= block[axis];
    }
}

static lathe_status divide_global(const lathe_kernel *kernel, const backend_entry *device,
                                  const uint64_t global[3], op_launch *launch) {
    for (size_t axis = 0; axis < 3; axis++) {
        const uint64_t threads = MAX(global[axis], 1), blocks = threads / launch->block[axis];
        if (threads % launch->block[axis])
            return REFUSE("the local size %u does not divide the global size %" PRIu64 " along %c",
                          launch->block[axis], threads, axis_names[axis]);
        if (blocks > device->max_grid[axis])
            return REFUSE("the global size %" PRIu64 " along %c needs %" PRIu64
                          " blocks of %u, and the device allows %u",
                          threads, axis_names[axis], blocks, launch->block[axis],
                          device->max_grid[axis]);
        launch->grid[axis] = (uint32_t)blocks;
    }
    return LATHE_OK;
}

static lathe_status check_limits(const lathe_kernel *kernel, const backend_entry *device,
                                 const op_launch *launch) {
    const uint32_t *block = launch->block, *required = kernel->limits.required_block;
    if (required[0] && memcmp(block, required, sizeof launch->block) != 0)
        return REFUSE("the block is %u x %u x %u, and the kernel requires %u x %u x %u", block[0],
                      block[1], block[2], required[0], required[1], required[2]);
    for (size_t axis = 0; axis < 3; axis++) {
        if (block[axis] > device->max_block[axis])
            return REFUSE("the block has %u threads along %c, and the device allows %u",
                          block[axis], axis_names[axis], device->max_block[axis]);
        if (launch->grid[axis] > device->max_grid[axis])
            return REFUSE("the grid has %u blocks along %c, and the device allows %u",
                          launch->grid[axis], axis_names[axis], device->max_grid[axis]);
    }
    if ((uint64_t)block[0] * block[1] * block[2] > kernel->limits.max_block_size)
        return REFUSE("the block is %u x %u x %u, and the kernel allows %u threads", block[0],
                      block[1], block[2], kernel->limits.max_block_size);
    return LATHE_OK;
}

static lathe_status set_cluster(const lathe_kernel *kernel, const backend_entry *device,
                                const uint32_t cluster[3], op_launch *launch) {
    const program_backend *programs = kernel->program->backend;
    const uint32_t largest = programs->largest_cluster ? programs->largest_cluster(device) : 0;
    if (!largest)
        return LAUNCH_FAIL(LATHE_ERROR_UNSUPPORTED, kernel, "%s (%s) has no clusters of blocks",
                           device->info.selector, device->info.name);
    TRY(read_sizes(kernel, "cluster", cluster, launch->cluster));
    uint64_t blocks = 1;
    for (size_t axis = 0; axis < 3; axis++) {
        if (launch->grid[axis] % launch->cluster[axis])
            return REFUSE("the cluster size %u does not divide the grid's %u along %c",
                          launch->cluster[axis], launch->grid[axis], axis_names[axis]);
        blocks *= launch->cluster[axis];
        if (blocks > largest)
            return REFUSE("a cluster can have %u blocks", largest);
    }
    return LATHE_OK;
}

/* Code for an older target has no wait in it, so it must not start early on a newer device. */
static uint32_t usable_flags(const lathe_kernel *kernel, const lathe_shape *shape) {
    return shape->flags & ~(uint32_t)(kernel->limits.cannot_wait ? LATHE_LAUNCH_DEPENDENT : 0);
}

__attribute__((noinline)) static lathe_status set_any_shape(const lathe_kernel *kernel,
                                                            const backend_entry *device,
                                                            const lathe_shape *shape,
                                                            op_launch *launch) {
    const uint64_t *global = shape->global;
    const bool has_global = global[0] | global[1] | global[2];
    if (has_global == is_given(shape->grid))
        return REFUSE("the shape has %s; give one of them",
                      has_global ? "both a grid and a global size"
                                 : "neither a grid nor a global size above 0");
    if (is_given(shape->block))
        TRY(read_sizes(kernel, "block", shape->block, launch->block));
    else if (kernel->limits.required_block[0])
        TRY(read_sizes(kernel, "block", kernel->limits.required_block, launch->block));
    else if (has_global)
        choose_block(kernel, device, global, launch->block);
    else
        return REFUSE("the shape has %s", "a grid but no block");

    if (has_global) {
        TRY(check_zeros(kernel, "global size", global[0], global[1], global[2]));
        TRY(divide_global(kernel, device, global, launch));
    } else {
        TRY(read_sizes(kernel, "grid", shape->grid, launch->grid));
    }
    TRY(check_limits(kernel, device, launch));

    launch->flags = usable_flags(kernel, shape);
    if (shape->flags & ~(uint32_t)(LATHE_LAUNCH_DEPENDENT | LATHE_LAUNCH_COOPERATIVE))
        return REFUSE("flags is 0x%x, which has bits that are no LATHE_LAUNCH_*", shape->flags);
    if (shape->flags & LATHE_LAUNCH_COOPERATIVE &&
        !kernel->program->backend->has_cooperative_launch)
        return LAUNCH_FAIL(LATHE_ERROR_UNSUPPORTED, kernel, "%s has no cooperative launches",
                           device->info.selector);
    memset(launch->cluster, 0, sizeof launch->cluster);
    return is_given(shape->cluster) ? set_cluster(kernel, device, shape->cluster, launch)
                                    : LATHE_OK;
}

/* The commonest shape: a grid and a block along x alone, with nothing to refuse. */
static bool is_plain_line(const lathe_kernel *kernel, const backend_entry *device,
                          const lathe_shape *shape) {
    const uint32_t *grid = shape->grid, *block = shape->block;
    const uint64_t extras = shape->global[0] | shape->global[1] | shape->global[2] | grid[1] |
                            grid[2] | block[1] | block[2] | is_given(shape->cluster) |
                            (shape->flags & ~(uint32_t)LATHE_LAUNCH_DEPENDENT) |
                            kernel->limits.required_block[0];
    return !extras && grid[0] && grid[0] <= device->max_grid[0] && block[0] &&
           block[0] <= device->max_block[0] && block[0] <= kernel->limits.max_block_size;
}

lathe_status launch_set_shape(const lathe_kernel *kernel, const lathe_shape *shape,
                              op_launch *launch) {
    const backend_entry *device = kernel->program->resource.device->entry;
    if (!is_plain_line(kernel, device, shape))
        return set_any_shape(kernel, device, shape, launch);
    *launch = (op_launch){.grid = {shape->grid[0], 1, 1},
                          .block = {shape->block[0], 1, 1},
                          .flags = usable_flags(kernel, shape)};
    return LATHE_OK;
}
