#include "ops/matmul/hopper/hopper.h"

#include "backends/cuda/objects.h"
#include "base/util.h"
#include "core/device/device.h"
#include "ops/matmul/cuda/epilogue.h"

#include <string.h>

enum { FROZEN = 1, INPUTS_MAPPED = 2 };
enum { MAP_ALIGNMENT = 16 };

/* The copy engine's coordinates are 32-bit, and the last tile reaches past the edge. */
static const int64_t LARGEST_SIZE = INT32_MAX - 4096;

typedef struct hopper_inputs {
    uint64_t a, b, gate;
} hopper_inputs;

lathe_status hopper_check(const plan_task *task) {
    const matmul_problem *problem = task->problem;
    if (task->device->compute_capability != 90)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "it needs a Hopper GPU (sm_90), and this is sm_%u",
                    task->device->compute_capability);
    if (task->band.max_m > LARGEST_SIZE || problem->n > LARGEST_SIZE || problem->k > LARGEST_SIZE)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "it takes M, N and K up to %lld",
                    (long long)LARGEST_SIZE);
    return LATHE_OK;
}

static bool can_map_rows(int64_t stride, lathe_dtype dtype) {
    const int64_t size = (int64_t)lathe_dtype_size(dtype);
    return stride < ((int64_t)1 << 40) / size && stride * size % MAP_ALIGNMENT == 0;
}

static bool can_map_inputs(const matmul_problem *problem) {
    return can_map_rows(problem->lda, problem->dtype) && can_map_rows(problem->ldb, problem->dtype);
}

bool hopper_preferred(const plan_task *task) {
    return can_map_inputs(task->problem);
}

int64_t hopper_cluster_room(const lathe_device_info *device, int32_t cluster) {
    const int64_t units = device->compute_units;
    return MAX(1, (cluster > 2 ? units * 10 / 11 : units) / cluster);
}

typedef struct matrix {
    uint64_t address;
    int64_t rows, columns, stride;
} matrix;

static lathe_status map_matrix(void *to, matrix of, int32_t box_rows, bool wide_fetches) {
    const uint64_t extents[] = {(uint64_t)of.columns, (uint64_t)of.rows};
    const uint64_t row_bytes = (uint64_t)of.stride * sizeof(uint16_t);
    const uint32_t box[] = {SLAB, (uint32_t)box_rows}, steps[] = {1, 1};
    CUtensorMap map;
    TRY(CUDA_CALL(cuTensorMapEncodeTiled, &map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 2,
                  (void *)(uintptr_t)of.address, extents, &row_bytes, box, steps,
                  CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                  wide_fetches ? CU_TENSOR_MAP_L2_PROMOTION_L2_256B
                               : CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                  CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
    memcpy(to, &map, sizeof map);
    return LATHE_OK;
}

static lathe_status encode_arguments(encoding *out, const matmul_problem *p,
                                     const matmul_call *call, hopper_boxes boxes) {
    const hopper_inputs inputs = {cuda_address(call->a), cuda_address(call->b),
                                  cuda_address(call->gate)};
    const int32_t matrices = weight_matrices(p);
    const int32_t weight_maps = matrices * (boxes.weight_rows[1] ? 2 : 1);
    const size_t size = (size_t)(1 + weight_maps) * sizeof(CUtensorMap);
    char *maps = memset(encode_room(out, size, 64), 0, size);
    int32_t flags = 0;

    if (can_map_inputs(p) && (inputs.a | inputs.b | inputs.gate) % MAP_ALIGNMENT == 0) {
        TRY(map_matrix(maps, (matrix){inputs.a, call->m, p->k, p->lda}, boxes.a_rows,
                       boxes.wide_fetches));
        for (int32_t i = 0; i < weight_maps; i++)
            TRY(map_matrix(maps += sizeof(CUtensorMap),
                           (matrix){i % matrices ? inputs.gate : inputs.b, p->n, p->k, p->ldb},
                           boxes.weight_rows[i / matrices], boxes.wide_fetches));
        out->loads_early = call->weights_frozen;
        flags = INPUTS_MAPPED | (call->weights_frozen ? FROZEN : 0);
    }
    ENCODE(out, hopper_inputs, inputs);
    ENCODE(out, cuda_epilogue, cuda_epilogue_of(call));
    ENCODE(out, int32_t, (int32_t)call->m);
    ENCODE(out, int32_t, flags);
    return LATHE_OK;
}

lathe_status hopper_encode(encoding *out, const plan_kernel *kernel, size_t slot,
                           const matmul_call *call, hopper_boxes boxes, uint32_t blocks,
                           int32_t cluster, int32_t threads, int32_t shared_bytes) {
    op_launch *launch =
        encode_launch(out, kernel->programs[slot].entry, blocks, 1, (uint32_t)threads);
    launch->shared_bytes = (uint32_t)shared_bytes;
    launch->flags = LATHE_LAUNCH_DEPENDENT;
    if (cluster > 1)
        memcpy(launch->cluster, (uint32_t[]){(uint32_t)cluster, 1, 1}, sizeof launch->cluster);

    cuda_scope scope;
    TRY(cuda_enter(kernel->resource.device->handle, &scope));
    const lathe_status status = encode_arguments(out, kernel->programs[slot].problem, call, boxes);
    cuda_leave(&scope);
    return status;
}
