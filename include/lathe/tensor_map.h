/* Tensor maps: the descriptors with which a CUDA kernel on sm_90 or later has TMA, the tensor
 * memory accelerator, copy boxes of a tensor to and from shared memory. A kernel takes one as a
 * `const __grid_constant__ CUtensorMap`. */
#ifndef LATHE_TENSOR_MAP_H
#define LATHE_TENSOR_MAP_H

#include <lathe/dtype.h>

/* Axis 0 is the contiguous one. What a box has outside the tensor loads as 0, and is not stored. */
typedef struct lathe_tensor_map_desc {
    size_t struct_size;
    lathe_buffer *buffer;
    size_t offset;        /* the tensor must start at a multiple of 16 bytes */
    uint64_t extents[5];  /* in elements, up to 2^32 each; the first 0 ends them */
    uint64_t strides[4];  /* of axes 1 to 4, in multiples of 16 bytes; default: packed */
    size_t element_bytes; /* 1, 2, 4 or 8, for elements that are unsigned or are only copied */
    lathe_dtype dtype;    /* or their type, which a store that reduces needs */
    /* In elements, up to 256; default 1. Along axis 0 it has a multiple of 16 bytes. */
    uint32_t box[5];
    uint32_t swizzle_bytes;      /* 0, 32, 64 or 128; no less than the box has along axis 0 */
    uint32_t l2_promotion_bytes; /* how much a miss in L2 fetches: 0, 64, 128 or 256 */
} lathe_tensor_map_desc;
#define LATHE_TENSOR_MAP_DESC(...) LATHE_DESC(lathe_tensor_map_desc, __VA_ARGS__)

/* The device needs LATHE_FEATURE_TENSOR_MAPS. The tensor must lie within the buffer, which the map
 * and its launches keep alive. */
LATHE_API lathe_status lathe_tensor_map_create(const lathe_tensor_map_desc *desc,
                                               lathe_tensor_map **map);
LATHE_API lathe_tensor_map *lathe_tensor_map_retain(lathe_tensor_map *map);
LATHE_API void lathe_tensor_map_release(lathe_tensor_map *map);

#endif
