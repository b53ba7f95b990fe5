/* The part of a backend for memory that no pool holds: the caller's own on the host, ranges that
 * grow, and images. The core calls a group only if the device has its LATHE_FEATURE_*. */
#pragma once

#include "backends/backend.h"

#include <lathe/image.h>
#include <lathe/tensor_map.h>

/* Addresses, of which the first `backed` bytes have memory. Both are whole pages of the device. */
typedef struct address_range {
    void *handle;
    size_t reserved, backed;
} address_range;

typedef struct backend_image {
    void *handle;      /* a CUarray or a cl_mem */
    uint64_t argument; /* what a kernel is given for it */
} backend_image;

enum { SAMPLER_COUNT = 2 * LATHE_IMAGE_SAMPLER_MIRROR, TENSOR_MAP_SIZE = 128 };

/* As kernels read it. */
static inline bool texel_is_integer(lathe_texel texel) {
    return texel >= LATHE_TEXEL_U8 && texel <= LATHE_TEXEL_I32;
}

struct memory_backend {
    /* For every device. `pinned` may begin before `host`, in the same page. */
    lathe_status (*host_register)(backend_device *device, void *host, size_t size, bool read_only,
                                  backend_pinned *pinned);
    void (*host_unregister)(backend_device *device, backend_pinned pinned);

    lathe_status (*range_reserve)(backend_device *device, size_t size, address_range *range);
    /* Backs at least `size` bytes, which is more than it has. A failure changes nothing. */
    lathe_status (*range_back)(backend_device *device, address_range *range, size_t size);
    void (*range_free)(backend_device *device, const address_range *range);

    /* The image has `size` bytes, and is really backed on return. desc->data is not read. */
    lathe_status (*image_create)(backend_device *device, const lathe_image_desc *desc, size_t size,
                                 backend_image *image);
    void (*image_destroy)(backend_device *device, backend_image image, size_t size);
    /* An argument's value, which lives as long as the device. NULL where kernels take no samplers.
     */
    lathe_status (*sampler)(backend_device *device, uint32_t flags, op_arg *arg);

    /* Every default in `desc` has been filled in. */
    lathe_status (*tensor_map)(backend_device *device, const lathe_tensor_map_desc *desc,
                               uint32_t rank, op_memory start, uint8_t map[TENSOR_MAP_SIZE]);
};
