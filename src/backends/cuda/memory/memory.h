/* What the CUDA backend's memory files share. backends/memory.h has the contracts. */
#pragma once

#include "backends/cuda/objects.h"
#include "backends/memory.h"

lathe_status cuda_host_register(backend_device *device, void *host, size_t size, bool read_only,
                                backend_pinned *pinned);
void cuda_host_unregister(backend_device *device, backend_pinned pinned);

lathe_status cuda_range_reserve(backend_device *device, size_t size, address_range *range);
lathe_status cuda_range_back(backend_device *device, address_range *range, size_t size);
void cuda_range_free(backend_device *device, const address_range *range);

lathe_status cuda_image_create(backend_device *device, const lathe_image_desc *desc, size_t size,
                               backend_image *image);
void cuda_image_destroy(backend_device *device, backend_image image, size_t size);

lathe_status cuda_tensor_map(backend_device *device, const lathe_tensor_map_desc *desc,
                             uint32_t rank, op_memory start, uint8_t map[TENSOR_MAP_SIZE]);

/* Call these inside a scope. */
lathe_status cuda_enqueue_copy(CUstream stream, const op_copy *copy);
lathe_status cuda_enqueue_fill(CUstream stream, const op_fill *fill);
lathe_status cuda_enqueue_strided(CUstream stream, const op_strided *copy);
