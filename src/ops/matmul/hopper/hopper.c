#include "ops/matmul/hopper/hopper.h"

#include "backends/cuda/objects.h"
#include "base/util.h"
#include "core/device/device.h"
#include "ops/matmul/cuda/epilogue.h"

#include <string.h>

enum { FROZEN = 1, INPUTS_MAPPED = 2, COUNTS_SETTLED = 4 };
enum { MAP_ALIGNMENT = 16 };

/* TMA's coordinates are 32-bit, and the last tile reaches past the edge. */
static const int64_t LARGEST_SIZE = INT32_MAX - 4096;

/* The kernels' Inputs, and their QuantInputs. */
typedef struct dense_inputs {
    uint64_t a, b, gate;
} dense_inputs;

typedef struct quant_inputs {
    dense_inputs matrices;
    uint64_t b_row_scales, gate_row_scales;
} quant_inputs;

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

int64_t hopper_cluster_room(const lathe_device_info *device, int32_t cluster) {
    const int64_t units = device->compute_units;
    return MAX(1, (cluster > 2 ? units * 10 / 11 : units) / cluster);
}

lathe_status hopper_prepare_sharing(plan_kernel *kernel, int64_t blocks, int32_t shared_bytes) {
    kernel->shares_sms =
        blocks <= kernel->task.device->compute_units && shared_bytes <= SHARING_BYTES;
    if (!kernel->shares_sms)
        return LATHE_OK;
    /* An idle SM would set aside only enough for one spread block, and leave the rest to its L1. */
    cuda_scope scope;
    TRY(cuda_enter_relaxed(kernel->resource.device->handle, &scope));
    const lathe_status status = CUDA_CALL(cuFuncSetAttribute, kernel->programs->entry->function,
                                          CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, 100);
    cuda_leave(&scope);
    return status;
}

/* A matrix, and the box of it that one load moves. Sizes are in elements. */
typedef struct boxed_matrix {
    op_memory start;
    int64_t rows, columns, stride;
    int32_t box_rows, box_columns;
    int32_t element_bytes; /* 8 for packed weights; smaller ones are floats, which are swizzled */
    int64_t layer_stride;  /* to the next product's matrix, or 0 */
} boxed_matrix;

static lathe_status map_matrix(void *to, boxed_matrix of, int64_t layers, bool wide_fetches) {
    const uint64_t extents[] = {(uint64_t)of.columns, (uint64_t)of.rows, (uint64_t)layers};
    static const CUtensorMapDataType types[] = {[1] = CU_TENSOR_MAP_DATA_TYPE_UINT8,
                                                [2] = CU_TENSOR_MAP_DATA_TYPE_UINT16,
                                                [8] = CU_TENSOR_MAP_DATA_TYPE_UINT64};
    const uint64_t strides[] = {(uint64_t)(of.stride * of.element_bytes),
                                (uint64_t)(of.layer_stride * of.element_bytes)};
    const uint32_t box[] = {(uint32_t)of.box_columns, (uint32_t)of.box_rows, 1},
                   steps[] = {1, 1, 1};
    CUtensorMap map;
    TRY(CUDA_CALL(cuTensorMapEncodeTiled, &map, types[of.element_bytes], of.layer_stride ? 3 : 2,
                  (void *)(uintptr_t)cuda_address(of.start), extents, strides, box, steps,
                  CU_TENSOR_MAP_INTERLEAVE_NONE,
                  of.element_bytes == 8 ? CU_TENSOR_MAP_SWIZZLE_NONE : CU_TENSOR_MAP_SWIZZLE_128B,
                  wide_fetches ? CU_TENSOR_MAP_L2_PROMOTION_L2_256B
                               : CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                  CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
    memcpy(to, &map, sizeof map);
    return LATHE_OK;
}

/* Dense weights may have a second height of box, and quantised ones a box for their headers. */
static boxed_matrix boxed_weights(const matmul_problem *p, op_memory start, hopper_boxes boxes,
                                  bool second) {
    if (!p->form.codes)
        return (boxed_matrix){start, p->n, p->k,       p->ldb, boxes.weight_rows[second],
                              SLAB,  2,    p->stride_b};
    const int64_t words = strip_bytes(p->form, p->k) / 8;
    return (boxed_matrix){start,
                          CEIL_DIV(p->n, STRIP_ROWS),
                          words,
                          words,
                          boxes.weight_rows[0] / STRIP_ROWS,
                          (second ? header_bytes(p->form) : piece_bytes(p->form)) / 8,
                          8,
                          p->stride_b / 8};
}

static boxed_matrix boxed_a(const matmul_problem *p, const matmul_call *call, int32_t box_rows) {
    if (p->a_codes)
        return (boxed_matrix){
            call->a, fp8_rows((int)call->m), p->lda, p->lda, box_rows, FP8_GROUP, 1, 0};
    return (boxed_matrix){call->a, call->m, p->k, p->lda, box_rows, SLAB, 2, p->stride_a};
}

static lathe_status encode_maps(encoding *out, const matmul_problem *p, const matmul_call *call,
                                hopper_boxes boxes, bool mapped) {
    const int32_t matrices = weight_matrices(p);
    const int32_t weight_maps = matrices * (boxes.weight_rows[1] || header_bytes(p->form) ? 2 : 1);
    const size_t size = (size_t)(1 + weight_maps) * sizeof(CUtensorMap);
    char *maps = memset(encode_room(out, size, 64), 0, size);
    if (!mapped)
        return LATHE_OK;
    const int64_t layers = MAX(p->groups, p->batch);
    TRY(map_matrix(maps, boxed_a(p, call, boxes.a_rows), layers, boxes.wide_fetches));
    for (int32_t i = 0; i < weight_maps; i++)
        TRY(map_matrix(maps += sizeof(CUtensorMap),
                       boxed_weights(p, i % matrices ? call->gate : call->b, boxes, i >= matrices),
                       layers, boxes.wide_fetches));
    return LATHE_OK;
}

void hopper_encode_inputs(encoding *out, const matmul_problem *problem, const matmul_call *call) {
    const dense_inputs inputs = {cuda_address(call->a), cuda_address(call->b),
                                 cuda_address(call->gate)};
    if (problem->form.codes)
        ENCODE(out, quant_inputs,
               ((quant_inputs){inputs, cuda_address(call->b_row_scales),
                               cuda_address(call->gate_row_scales)}));
    else
        ENCODE(out, dense_inputs, inputs);
}

void hopper_encode_pointers(encoding *out, const matmul_problem *problem, const matmul_call *call,
                            bool mapped) {
    hopper_encode_inputs(out, problem, call);
    out->loads_early = mapped && call->weights_frozen;
    ENCODE(out, cuda_epilogue, cuda_epilogue_of(call));
    ENCODE(out, int32_t, (int32_t)call->m);
    ENCODE(out, int32_t,
           (mapped ? INPUTS_MAPPED : 0) | (out->loads_early ? FROZEN : 0) |
               (call->counts_settled ? COUNTS_SETTLED : 0));
    encode_memory(out, call->counts);
}

void hopper_encode_launch(encoding *out, backend_kernel *entry, hopper_grid grid) {
    op_launch *launch = encode_launch(out, entry, grid.blocks, grid.layers, (uint32_t)grid.threads);
    launch->shared_bytes = (uint32_t)grid.shared_bytes;
    launch->flags = LATHE_LAUNCH_DEPENDENT;
    if (grid.cluster > 1)
        memcpy(launch->cluster, (uint32_t[]){(uint32_t)grid.cluster, 1, 1}, sizeof launch->cluster);
}

lathe_status hopper_encode_operands(encoding *out, const plan_kernel *kernel,
                                    const matmul_call *call, hopper_boxes boxes) {
    const matmul_problem *problem = kernel->programs->problem;
    const uint64_t addresses =
        cuda_address(call->a) | cuda_address(call->b) | cuda_address(call->gate);
    const bool mapped = has_aligned_rows(problem) && addresses % MAP_ALIGNMENT == 0;
    cuda_scope scope;
    TRY(cuda_enter(kernel->resource.device->handle, &scope));
    const lathe_status status = encode_maps(out, problem, call, boxes, mapped);
    cuda_leave(&scope);
    hopper_encode_pointers(out, problem, call, mapped);
    return status;
}
