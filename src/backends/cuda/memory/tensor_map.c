#include "backends/cuda/memory/memory.h"

#include <string.h>

_Static_assert(sizeof(CUtensorMap) == TENSOR_MAP_SIZE, "a kernel is given the whole map");

static CUtensorMapDataType type_of(const lathe_tensor_map_desc *desc) {
    static const CUtensorMapDataType floats[] = {[LATHE_F32] = CU_TENSOR_MAP_DATA_TYPE_FLOAT32,
                                                 [LATHE_F16] = CU_TENSOR_MAP_DATA_TYPE_FLOAT16,
                                                 [LATHE_BF16] = CU_TENSOR_MAP_DATA_TYPE_BFLOAT16};
    static const CUtensorMapDataType integers[] = {[1] = CU_TENSOR_MAP_DATA_TYPE_UINT8,
                                                   [2] = CU_TENSOR_MAP_DATA_TYPE_UINT16,
                                                   [4] = CU_TENSOR_MAP_DATA_TYPE_UINT32,
                                                   [8] = CU_TENSOR_MAP_DATA_TYPE_UINT64};
    return desc->dtype ? floats[desc->dtype] : integers[desc->element_bytes];
}

lathe_status cuda_tensor_map(backend_device *device, const lathe_tensor_map_desc *desc,
                             uint32_t rank, op_memory start, uint8_t map[TENSOR_MAP_SIZE]) {
    static const CUtensorMapSwizzle swizzles[] = {
        CU_TENSOR_MAP_SWIZZLE_NONE, [1] = CU_TENSOR_MAP_SWIZZLE_32B,
        [2] = CU_TENSOR_MAP_SWIZZLE_64B, [4] = CU_TENSOR_MAP_SWIZZLE_128B};
    static const CUtensorMapL2promotion promotions[] = {
        CU_TENSOR_MAP_L2_PROMOTION_NONE, [1] = CU_TENSOR_MAP_L2_PROMOTION_L2_64B,
        [2] = CU_TENSOR_MAP_L2_PROMOTION_L2_128B, [4] = CU_TENSOR_MAP_L2_PROMOTION_L2_256B};
    static const uint32_t steps[] = {1, 1, 1, 1, 1};
    CUtensorMap encoded;
    TRY(CUDA_CALL_RELAXED(
        device, cuTensorMapEncodeTiled, &encoded, type_of(desc), rank,
        (void *)(uintptr_t)cuda_address(start), desc->extents, desc->strides, desc->box, steps,
        CU_TENSOR_MAP_INTERLEAVE_NONE, swizzles[desc->swizzle_bytes / 32],
        promotions[desc->l2_promotion_bytes / 64], CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
    memcpy(map, &encoded, sizeof encoded);
    return LATHE_OK;
}
