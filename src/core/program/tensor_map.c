/* The driver says only that a value is invalid, so each of its rules is checked here by name. */
#include "base/sized.h"
#include "base/util.h"
#include "core/memory/buffer.h"
#include "core/program/objects.h"

#include <inttypes.h>
#include <stdlib.h>

enum { ALIGNMENT = 16, LARGEST_BOX = 256 };

#define CALLER "lathe_tensor_map_create"
#define REFUSE(...) FAIL(LATHE_ERROR_INVALID, CALLER ": " __VA_ARGS__)

static bool is_power_between(uint64_t value, uint64_t least, uint64_t most) {
    return value >= least && value <= most && !(value & (value - 1));
}

static lathe_status check_elements(lathe_tensor_map_desc *desc) {
    const size_t typed = lathe_dtype_size(desc->dtype);
    if (desc->dtype && !typed)
        return REFUSE("dtype is %d, which is no lathe_dtype", (int)desc->dtype);
    if (typed && desc->element_bytes && desc->element_bytes != typed)
        return REFUSE("element_bytes is %zu, but %s has %zu", desc->element_bytes,
                      lathe_dtype_name(desc->dtype), typed);
    desc->element_bytes = typed ? typed : desc->element_bytes;
    if (!is_power_between(desc->element_bytes, 1, 8))
        return REFUSE("element_bytes is %zu; give 1, 2, 4 or 8, or a dtype", desc->element_bytes);
    return LATHE_OK;
}

/* Fills in the strides, and gives how many bytes the tensor reaches over. */
static lathe_status check_tensor(lathe_tensor_map_desc *desc, uint32_t *rank, size_t *span) {
    *rank = 0;
    *span = desc->element_bytes;
    uint64_t packed = desc->element_bytes;
    for (uint32_t axis = 0; axis < COUNT_OF(desc->extents); axis++) {
        const uint64_t extent = desc->extents[axis];
        if (!extent && axis)
            continue;
        if (!extent || extent > UINT64_C(1) << 32 || axis != (*rank)++)
            return REFUSE("extents[%u] is %" PRIu64
                          "; each is from 1 to 2^32, and only 0 follows 0",
                          axis, extent);
        if (axis && !desc->strides[axis - 1])
            desc->strides[axis - 1] = packed;
        const uint64_t stride = axis ? desc->strides[axis - 1] : packed;
        if (axis && (stride % ALIGNMENT || stride >> 40))
            return REFUSE("axis %u has a stride of %" PRIu64
                          " bytes; it must be a multiple of 16, below 2^40",
                          axis, stride);
        if (__builtin_mul_overflow(stride, extent, &packed) ||
            __builtin_add_overflow(*span, packed - stride, span))
            return REFUSE("the tensor reaches past 2^64 bytes");
    }
    return LATHE_OK;
}

static lathe_status check_box(lathe_tensor_map_desc *desc, uint32_t rank, uint64_t shared_bytes) {
    uint64_t bytes = desc->element_bytes;
    for (uint32_t axis = 0; axis < COUNT_OF(desc->box); axis++) {
        const uint32_t most = axis < rank ? LARGEST_BOX : 1;
        if (desc->box[axis] > most)
            return REFUSE("box[%u] is %u; in a tensor of %u axes it is at most %u", axis,
                          desc->box[axis], rank, most);
        desc->box[axis] = MAX(desc->box[axis], 1);
        bytes *= desc->box[axis];
    }
    const size_t row = desc->box[0] * desc->element_bytes;
    if (row % ALIGNMENT)
        return REFUSE("the box has %zu bytes along axis 0; it needs a multiple of 16", row);
    if (bytes > shared_bytes)
        return REFUSE("the box has %" PRIu64 " bytes, and a block's shared memory only %" PRIu64,
                      bytes, shared_bytes);
    if (desc->swizzle_bytes && !is_power_between(desc->swizzle_bytes, MAX(row, 32), 128))
        return REFUSE("swizzle_bytes is %u; it is 32, 64 or 128, and no less than the %zu bytes "
                      "that the box has along axis 0",
                      desc->swizzle_bytes, row);
    if (desc->l2_promotion_bytes && !is_power_between(desc->l2_promotion_bytes, 64, 256))
        return REFUSE("l2_promotion_bytes is %u, not 64, 128 or 256", desc->l2_promotion_bytes);
    return LATHE_OK;
}

static lathe_status encode(lathe_tensor_map_desc *desc, lathe_tensor_map *map) {
    if (!desc->buffer)
        return REFUSE("the buffer is NULL");
    lathe_device *device = lathe_buffer_device(desc->buffer);
    TRY(device_check(device, CALLER));
    TRY(device_require(device, LATHE_FEATURE_TENSOR_MAPS, "tensor maps", CALLER));
    uint32_t rank;
    size_t span;
    buffer_range range;
    TRY(check_elements(desc));
    TRY(check_tensor(desc, &rank, &span));
    TRY(check_box(desc, rank, device->info->max_shared_bytes));
    TRY(buffer_get_range(desc->buffer, device, desc->offset, span, "the buffer", CALLER, &range));
    const size_t past = ((uintptr_t)range.memory.handle + range.memory.offset) % ALIGNMENT;
    if (past)
        return REFUSE("the tensor starts %zu bytes past a multiple of 16", past);
    map->memory = range.resource;
    return device_note(device, device->backend->memory->tensor_map(device->handle, desc, rank,
                                                                   range.memory, map->bytes));
}

lathe_status lathe_tensor_map_create(const lathe_tensor_map_desc *desc, lathe_tensor_map **map) {
    REQUIRE_OUTPUT(map);
    lathe_tensor_map_desc ours;
    lathe_tensor_map encoded = {0};
    TRY(SIZED_READ(&ours, desc));
    TRY(encode(&ours, &encoded));
    *map = malloc(sizeof **map);
    if (!*map)
        return FAIL_NO_HOST_MEMORY();
    **map = encoded;
    refcount_init(&(*map)->references);
    resource_retain(encoded.memory);
    return LATHE_OK;
}

lathe_tensor_map *lathe_tensor_map_retain(lathe_tensor_map *map) {
    if (map)
        refcount_retain(&map->references);
    return map;
}

/* A launch copies the bytes and holds the memory, so it does not need the map. */
void lathe_tensor_map_release(lathe_tensor_map *map) {
    if (!map || is_forked_child() || !refcount_release(&map->references))
        return;
    resource_release(map->memory);
    free(map);
}
