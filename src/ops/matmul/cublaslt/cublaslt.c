/* cuBLASLt as a family. Its settings pick one of the library's own suggestions.
 *
 * The library is column-major, so it is asked for the transpose, Cᵀ = B·Aᵀ: its A is our B. */
#include "backends/cuda/objects.h"
#include "base/util.h"
#include "core/device/device.h"
#include "ops/matmul/cublaslt/library.h"
#include "ops/matmul/cublaslt/ranking.h"
#include "ops/matmul/cuda/unaligned.h"

enum { RANK, RERANK };
enum { RANKS = 8, FAST_ALIGNMENT = 16 };

static const setting named_settings[] = {
    [RANK] = {"rank", 0, RANKS - 1, .help = "which of the library's own suggestions to take"},
    [RERANK] = {"rerank", 0, 1,
                .help = "1 first puts the one that Lathe expects to be fastest at the head"},
};

/* What a run's operands can change about the algorithm that they need. */
enum { MISALIGNED = 1, OTHER_RESIDUAL = 2, VARIANTS = 4 };

typedef struct cublaslt_kernel {
    plan_kernel base;
    lt_handle handle;
    lt_algorithm algorithms[VARIANTS];
} cublaslt_kernel;

/* A native command's state. */
typedef struct cublaslt_work {
    const cublaslt_kernel *kernel;
    matmul_call call;
} cublaslt_work;

/* On the stack, so that threads share nothing and any M costs no allocation. */
typedef struct descriptors {
    lt_operation operation;
    lt_layout weights, a, residual, c;
} descriptors;

#define SET(kind, descriptor, attribute, type, value)                                              \
    cublaslt_check(cublaslt.kind##_set(descriptor, attribute, &(type){value}, sizeof(type)),       \
                   "setting " #attribute)

static lathe_status describe_matrix(lt_layout *layout, lathe_dtype dtype, int64_t rows,
                                    int64_t row_length, int64_t stride) {
    static const int types[] = {
        [LATHE_F32] = LT_TYPE_F32, [LATHE_F16] = LT_TYPE_F16, [LATHE_BF16] = LT_TYPE_BF16};
    return cublaslt_check(cublaslt.layout_init(layout, sizeof *layout, types[dtype],
                                               (uint64_t)row_length, (uint64_t)rows, stride),
                          "cublasLtMatrixLayoutInit");
}

static lathe_status describe_batch(const matmul_problem *p, int64_t stride_r, descriptors *d) {
    lt_layout *const layouts[] = {&d->weights, &d->a, &d->residual, &d->c};
    const int64_t strides[] = {p->stride_b, p->stride_a, stride_r, p->stride_c};
    for (size_t i = 0; i < COUNT_OF(layouts); i++) {
        TRY(SET(layout, layouts[i], LT_LAYOUT_BATCH, int32_t, (int32_t)p->batch));
        TRY(SET(layout, layouts[i], LT_LAYOUT_STRIDE, int64_t, strides[i]));
    }
    return p->bias
               ? SET(operation, &d->operation, LT_OPERATION_BIAS_STRIDE, int64_t, p->stride_bias)
               : LATHE_OK;
}

static lathe_status describe(const matmul_problem *p, int64_t m, unsigned variant, uint64_t bias,
                             descriptors *d) {
    const bool kn = p->b_layout == LATHE_LAYOUT_KN;
    TRY(cublaslt_check(
        cublaslt.operation_init(&d->operation, sizeof d->operation, LT_COMPUTE_F32, LT_TYPE_F32),
        "cublasLtMatmulDescInit"));
    TRY(SET(operation, &d->operation, LT_OPERATION_TRANSPOSE_A, int32_t,
            kn ? LT_PLAIN : LT_TRANSPOSED));
    if (p->bias) {
        TRY(SET(operation, &d->operation, LT_OPERATION_EPILOGUE, uint32_t, LT_EPILOGUE_BIAS));
        TRY(SET(operation, &d->operation, LT_OPERATION_BIAS, uint64_t, bias));
    }
    TRY(describe_matrix(&d->weights, p->dtype, kn ? p->k : p->n, kn ? p->n : p->k, p->ldb));
    TRY(describe_matrix(&d->a, p->dtype, m, p->k, p->lda));
    const bool other = variant & OTHER_RESIDUAL;
    TRY(describe_matrix(&d->residual, p->out_dtype, m, p->n, other ? p->ldr : p->ldc));
    TRY(describe_matrix(&d->c, p->out_dtype, m, p->n, p->ldc));
    return p->batch ? describe_batch(p, other ? p->stride_r : p->stride_c, d) : LATHE_OK;
}

static uint32_t alignment_of(unsigned variant, lathe_dtype dtype) {
    return variant & MISALIGNED ? (uint32_t)lathe_dtype_size(dtype) : FAST_ALIGNMENT;
}

/* The defaults assume 256-byte alignment, and allow partial sums in the output's type. */
static lathe_status suggest(const cublaslt_kernel *kernel, const descriptors *d, unsigned variant,
                            size_t workspace_bytes, lt_candidate candidates[RANKS], int *found) {
    const matmul_problem *p = kernel->base.task.problem;
    const uint32_t in = alignment_of(variant, p->dtype);
    const uint32_t out = alignment_of(variant, p->out_dtype);
    lt_preference limits;
    TRY(cublaslt_check(cublaslt.preference_init(&limits, sizeof limits),
                       "cublasLtMatmulPreferenceInit"));
    TRY(SET(preference, &limits, LT_PREFER_MAX_WORKSPACE, uint64_t, workspace_bytes));
    const bool any_reduction = p->out_dtype == LATHE_F32 && kernel->base.settings.values[RERANK];
    TRY(SET(preference, &limits, LT_PREFER_REDUCTIONS, uint32_t,
            any_reduction ? LT_REDUCE_ANY_WAY : LT_REDUCE_IN_COMPUTE_TYPE));
    TRY(SET(preference, &limits, LT_PREFER_ALIGNMENT_A, uint32_t, in));
    TRY(SET(preference, &limits, LT_PREFER_ALIGNMENT_B, uint32_t, in));
    TRY(SET(preference, &limits, LT_PREFER_ALIGNMENT_C, uint32_t, out));
    TRY(SET(preference, &limits, LT_PREFER_ALIGNMENT_D, uint32_t, out));
    if (p->dtype == LATHE_F32)
        TRY(SET(preference, &limits, LT_PREFER_NUMERICS, uint64_t, ~(uint64_t)LT_NUMERICS_TF32));
    *found = 0;
    return cublaslt_check(cublaslt.suggest(kernel->handle, &d->operation, &d->weights, &d->a,
                                           &d->residual, &d->c, &limits, RANKS, candidates, found),
                          "cublasLtMatmulAlgoGetHeuristic");
}

static lathe_status check(const plan_task *task) {
    const matmul_problem *problem = task->problem;
    if (problem->bias && problem->out_dtype != problem->dtype)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "its bias has the output's type, not the inputs'");
    if ((problem->stride_a | problem->stride_b | problem->stride_c | problem->stride_r |
         problem->stride_bias) *
        (int64_t)lathe_dtype_size(problem->dtype) % FAST_ALIGNMENT)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "its batches need strides in multiples of %d bytes",
                    FAST_ALIGNMENT);
    return LATHE_OK;
}

static void propose(const plan_task *task, proposal_list *list) {
    (void)task;
    proposals_add(list, (plan_settings){{[RERANK] = 1}});
    for (int32_t rank = 0; rank < RANKS; rank++)
        proposals_add(list, (plan_settings){{rank}});
}

static lathe_status choose_algorithms(cublaslt_kernel *kernel, const lathe_device *device,
                                      int64_t m, int32_t rank) {
    const matmul_problem *p = kernel->base.task.problem;
    const size_t allowed = (size_t)(device->info->compute_capability >= 90 ? 32 : 4) << 20;
    TRY(cublaslt_open(device, &kernel->handle));
    const bool like_c = p->ldr == p->ldc && p->stride_r == p->stride_c;
    for (unsigned variant = 0; variant < (like_c ? OTHER_RESIDUAL : VARIANTS); variant++) {
        descriptors d;
        const uint64_t bias_so_aligned = 256 + alignment_of(variant, p->dtype);
        TRY(describe(p, m, variant, bias_so_aligned, &d));
        lt_candidate candidates[RANKS];
        int found;
        const lathe_status status = suggest(kernel, &d, variant, allowed, candidates, &found);
        if (status != LATHE_OK)
            return status == LATHE_ERROR_DRIVER ? LATHE_ERROR_UNSUPPORTED : status;
        if (variant == 0 && kernel->base.settings.values[RERANK])
            cublaslt_rerank(&kernel->base.task, candidates, found);
        const int32_t wanted = variant == 0 ? rank : 0;
        if (wanted >= found)
            return FAIL(LATHE_ERROR_UNSUPPORTED, "cuBLASLt suggests %d algorithms for %s operands",
                        found, variant & MISALIGNED ? "misaligned" : "these");
        kernel->algorithms[variant] = candidates[wanted].algorithm;
        kernel->base.workspace_bytes =
            MAX(kernel->base.workspace_bytes, candidates[wanted].workspace_bytes);
    }
    return LATHE_OK;
}

static lathe_status prepare(plan_kernel *kernel) {
    const lathe_device *device = kernel->resource.device;
    cuda_scope scope;
    TRY(cuda_enter_relaxed(device->handle, &scope));
    const lathe_status status = choose_algorithms(
        (cublaslt_kernel *)kernel, device, kernel->task.band.max_m, kernel->settings.values[0]);
    cuda_leave(&scope);
    return status;
}

static void *pointer_to(op_memory memory) {
    return (void *)(uintptr_t)cuda_address(memory);
}

static int multiply(const cublaslt_work *work, const descriptors *d, const lt_algorithm *algorithm,
                    void *stream) {
    const matmul_call *call = &work->call;
    const op_memory residual = call->residual.handle ? call->residual : call->c;
    return cublaslt.matmul(work->kernel->handle, &d->operation, &call->alpha, pointer_to(call->b),
                           &d->weights, pointer_to(call->a), &d->a, &call->beta,
                           pointer_to(residual), &d->residual, pointer_to(call->c), &d->c,
                           algorithm, pointer_to(call->workspace),
                           work->kernel->base.workspace_bytes, stream);
}

static lathe_status enqueue_in_scope(const cublaslt_work *work, void *stream) {
    const cublaslt_kernel *kernel = work->kernel;
    const matmul_problem *p = kernel->base.task.problem;
    const matmul_call *call = &work->call;
    const uint64_t addresses = cuda_address(call->a) | cuda_address(call->b) |
                               cuda_address(call->c) | cuda_address(call->bias) |
                               cuda_address(call->residual);
    const bool other = call->ldr != p->ldc || call->stride_r != p->stride_c;
    const unsigned variant =
        (addresses % FAST_ALIGNMENT ? MISALIGNED : 0) | (other ? OTHER_RESIDUAL : 0);
    descriptors d;
    TRY(describe(p, call->m, variant, cuda_address(call->bias), &d));
    int status = multiply(work, &d, &kernel->algorithms[variant], stream);
    if (status == LT_NOT_SUPPORTED) {
        /* The algorithm was chosen for the band's largest M, with the residual in place. */
        lt_candidate candidates[RANKS];
        int found;
        TRY(suggest(kernel, &d, variant, kernel->base.workspace_bytes, candidates, &found));
        for (int i = 0; i < found && status == LT_NOT_SUPPORTED; i++)
            status = multiply(work, &d, &candidates[i].algorithm, stream);
    }
    return cublaslt_check(status, "cublasLtMatmul");
}

/* Relaxed, because the library loads a kernel at its first use, which may be inside a capture. */
static lathe_status enqueue(void *stream, const void *state) {
    const cublaslt_work *work = state;
    cuda_scope scope;
    TRY(cuda_enter_relaxed(work->kernel->base.resource.device->handle, &scope));
    const lathe_status status = enqueue_in_scope(work, stream);
    cuda_leave(&scope);
    return status;
}

static lathe_status encode(const plan_kernel *kernel, const void *call, encoding *out) {
    cublaslt_work *work = encode_bytes(out, sizeof *work, _Alignof(cublaslt_work));
    *work = (cublaslt_work){(const cublaslt_kernel *)kernel, *(const matmul_call *)call};
    *encode_op(out) =
        (op){.kind = OP_NATIVE,
             .native = {.enqueue = enqueue, .state = work, .state_size = sizeof *work}};
    return LATHE_OK;
}

/* It has no gated form, and adds the residual before an activation, where a plan adds it after. */
const plan_family cublaslt_family = {.name = "cublaslt",
                                     .backend = LATHE_BACKEND_CUDA,
                                     .revision = 1,
                                     .settings = SETTING_TABLE(named_settings),
                                     .supports = {[MATMUL_DTYPE] = SUPPORTS_FLOATS,
                                                  [MATMUL_OUT_DTYPE] = SUPPORTS_FLOATS,
                                                  [MATMUL_B_LAYOUT] = SUPPORTS_NK_AND_KN,
                                                  [MATMUL_BIAS] = SUPPORTS_EITHER,
                                                  [MATMUL_BATCH] = SUPPORTS_ANY},
                                     .vendor = true,
                                     .locate = cublaslt_locate,
                                     .check = check,
                                     .preferred = unless_unaligned_on_hopper,
                                     .propose = propose,
                                     .prepare = prepare,
                                     .kernel_size = sizeof(cublaslt_kernel),
                                     .encode = encode};
