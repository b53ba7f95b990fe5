/* The kernels of kernels/portable/formats/packing.cu, which a device's weights share. */
#pragma once

#include <lathe/program.h>

typedef struct packer packer;

typedef enum packer_kernel { PACK, PACK_DENSE, EXPAND, ROUND, PACKER_KERNELS } packer_kernel;

/* Builds them unless live weights of the device already have them. */
lathe_status packer_acquire(lathe_device *device, packer **shared);

/* Takes NULL. */
void packer_release(packer *shared);

/* Where a place in a buffer is for the kernels, which take whole allocations. */
int64_t packer_position(const lathe_buffer *buffer, size_t offset);

enum { PACKER_MAX_BUFFERS = 5 };

typedef struct packer_launch {
    packer_kernel kernel;
    int64_t blocks;
    /* The kernel writes the first. Any other may be NULL. */
    const lathe_buffer *buffers[PACKER_MAX_BUFFERS];
    const void *job;
    size_t job_size;
} packer_launch;

lathe_status packer_submit(const packer *shared, lathe_stream *stream, const packer_launch *launch);

/* Without a device, compiles them for `target`. */
lathe_status packer_build(lathe_device *device, const char *target, lathe_program **program);
