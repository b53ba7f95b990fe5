/* What the OpenCL backend's memory files share. backends/memory.h has the table's contracts. */
#pragma once

#include "backends/memory.h"
#include "backends/opencl/objects.h"

lathe_status opencl_host_register(backend_device *device, void *host, size_t size, bool read_only,
                                  backend_pinned *pinned);
void opencl_host_unregister(backend_device *device, backend_pinned pinned);

lathe_status opencl_image_create(backend_device *device, const lathe_image_desc *desc, size_t size,
                                 backend_image *image);
void opencl_image_destroy(backend_device *device, backend_image image, size_t size);
lathe_status opencl_sampler(backend_device *device, uint32_t flags, op_arg *arg);

lathe_status opencl_enqueue_copy(cl_command_queue queue, const op_copy *copy);
lathe_status opencl_enqueue_strided(cl_command_queue queue, const op_strided *copy);

/* Like opencl_check(), for a call that finds memory. */
lathe_status opencl_check_room(cl_int error, const char *tried);

/* Counts bytes against the device's memory. Take them off `allocated_bytes` to give them back. */
lathe_status opencl_claim_bytes(backend_device *device, size_t size);

/* The flags for a new buffer or image in the device's memory. */
cl_mem_flags opencl_device_flags(const backend_device *device);
