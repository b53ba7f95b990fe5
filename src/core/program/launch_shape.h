#pragma once

#include "core/program/objects.h"

/* Refuses a launch, naming the kernel. */
#define LAUNCH_FAIL(status, kernel, format, ...)                                                   \
    FAIL(status, "cannot launch kernel '%s': " format, kernel_name(kernel), __VA_ARGS__)

/* Checks the shape against the kernel and its device, and sets the launch's grid, block, cluster
 * and flags. */
lathe_status launch_set_shape(const lathe_kernel *kernel, const lathe_shape *shape,
                              op_launch *launch);
