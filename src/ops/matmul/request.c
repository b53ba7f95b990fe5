/* A caller's description of a matmul, checked. */
#include "core/device/device.h"
#include "ops/matmul/modes.h"
#include "ops/matmul/norm.h"
#include "ops/matmul/packed/operands.h"
#include "ops/matmul/packed/quantise.h"
#include "ops/matmul/plan.h"

#include <string.h>

#define REFUSE(format, ...) FAIL(LATHE_ERROR_INVALID, "lathe_matmul_create: " format, __VA_ARGS__)

enum {
    KNOWN_FLAGS = LATHE_MATMUL_BIAS | LATHE_MATMUL_GATED | LATHE_MATMUL_OWN_KERNELS |
                  LATHE_MATMUL_TUNE | LATHE_MATMUL_UNTUNED | LATHE_MATMUL_FP8_PER_ROW |
                  LATHE_MATMUL_FP8_PER_128 | LATHE_MATMUL_INTERLEAVED_BIAS | LATHE_MATMUL_RMS_NORM
};

static lathe_status check_size(const char *name, int64_t value, int64_t most) {
    if (value < 1 || value > most)
        return REFUSE("%s is %lld, but must be 1 to %lld", name, (long long)value, (long long)most);
    return LATHE_OK;
}

/* With these limits, a matrix's size in bytes fits 64 bits. */
static lathe_status read_stride(const char *name, int64_t given, int64_t fallback, int64_t row,
                                int64_t *stride) {
    *stride = given ? given : fallback;
    if (*stride < row || *stride > INT32_MAX)
        return REFUSE("%s is %lld, but must be from the row's length, %lld, to %d", name,
                      (long long)*stride, (long long)row, INT32_MAX);
    return LATHE_OK;
}

static lathe_status check_options(const lathe_matmul_desc *desc) {
    if (!lathe_dtype_size(desc->dtype))
        return REFUSE("dtype is %d, but must be LATHE_F32, LATHE_F16 or LATHE_BF16", desc->dtype);
    if (desc->out_dtype && desc->out_dtype != desc->dtype && desc->out_dtype != LATHE_F32)
        return REFUSE("out_dtype is %s, but must be the inputs' type (%s) or f32",
                      lathe_dtype_size(desc->out_dtype) ? lathe_dtype_name(desc->out_dtype)
                                                        : "unknown",
                      lathe_dtype_name(desc->dtype));
    if ((unsigned)desc->b_layout > LATHE_LAYOUT_KN)
        return REFUSE("b_layout is %d, but must be LATHE_LAYOUT_NK or LATHE_LAYOUT_KN",
                      desc->b_layout);
    if ((unsigned)desc->activation > LATHE_ACTIVATION_SWIGLU_CLAMPED)
        return REFUSE("activation is %d, which is no LATHE_ACTIVATION_*", desc->activation);
    if (desc->flags & ~(uint64_t)KNOWN_FLAGS)
        return REFUSE("flags has unknown bits, 0x%llx",
                      (unsigned long long)(desc->flags & ~(uint64_t)KNOWN_FLAGS));
    if (desc->flags & LATHE_MATMUL_INTERLEAVED_BIAS &&
        !(desc->flags & LATHE_MATMUL_BIAS && desc->flags & LATHE_MATMUL_GATED))
        return REFUSE("%s", "an interleaved bias is for a gated plan with a bias");
    return LATHE_OK;
}

static lathe_status read_swiglu(const lathe_matmul_desc *desc, matmul_problem *problem) {
    if (desc->activation != LATHE_ACTIVATION_SWIGLU_CLAMPED) {
        if (desc->swiglu_alpha != 0 || desc->swiglu_limit != 0)
            return REFUSE("%s", "swiglu_alpha and swiglu_limit are for "
                                "LATHE_ACTIVATION_SWIGLU_CLAMPED");
        return LATHE_OK;
    }
    if (!problem->gated)
        return REFUSE("%s", "LATHE_ACTIVATION_SWIGLU_CLAMPED needs LATHE_MATMUL_GATED");
    const float alpha = desc->swiglu_alpha != 0 ? desc->swiglu_alpha : 1.702F;
    const float limit = desc->swiglu_limit != 0 ? desc->swiglu_limit : 7;
    if (!(alpha > 0 && __builtin_isfinite(alpha) && limit > 0))
        return REFUSE("swiglu_alpha is %g and swiglu_limit %g, but both must be positive, and the "
                      "first finite",
                      alpha, limit);
    memcpy(&problem->swiglu_alpha, &alpha, sizeof alpha);
    memcpy(&problem->swiglu_limit, &limit, sizeof limit);
    return LATHE_OK;
}

static lathe_status read_problem(const lathe_matmul_desc *desc, matmul_problem *problem) {
    TRY(check_size("n", desc->n, INT32_MAX));
    TRY(check_size("k", desc->k, INT32_MAX));
    TRY(check_options(desc));
    *problem = (matmul_problem){.n = desc->n,
                                .k = desc->k,
                                .dtype = desc->dtype,
                                .out_dtype = desc->out_dtype ? desc->out_dtype : desc->dtype,
                                .b_layout = desc->b_layout,
                                .activation = desc->activation,
                                .bias = desc->flags & LATHE_MATMUL_BIAS,
                                .gated = desc->flags & LATHE_MATMUL_GATED,
                                .bias_interleaved = desc->flags & LATHE_MATMUL_INTERLEAVED_BIAS};
    TRY(read_swiglu(desc, problem));
    const int64_t b_row = desc->b_layout == LATHE_LAYOUT_KN ? desc->n : desc->k;
    TRY(read_stride("lda", desc->lda, desc->k, desc->k, &problem->lda));
    TRY(read_stride("ldb", desc->ldb, b_row, b_row, &problem->ldb));
    TRY(read_stride("ldc", desc->ldc, desc->n, desc->n, &problem->ldc));
    return read_stride("ldr", desc->ldr, problem->ldc, desc->n, &problem->ldr);
}

static void report_trial(const plan_trial *trial, const void *context) {
    const lathe_matmul_desc *desc = context;
    desc->on_trial(&(lathe_matmul_trial){.struct_size = sizeof(lathe_matmul_trial),
                                         .kernel = trial->kernel,
                                         .reason = trial->reason,
                                         .m = trial->m,
                                         .device_us = trial->device_us,
                                         .index = trial->index,
                                         .count = trial->count,
                                         .vendor = trial->vendor,
                                         .outcome = trial->outcome},
                   desc->user);
}

lathe_status matmul_read_request(lathe_device *device, const lathe_matmul_desc *desc,
                                 const plan_family *const *families, matmul_problem *problem,
                                 plan_request *request) {
    const plan_band range = {desc->min_m ? desc->min_m : desc->m, desc->m};
    TRY(check_size("m", range.max_m, INT32_MAX));
    TRY(check_size("min_m", range.min_m, range.max_m));
    lathe_matmul_desc shaped = *desc;
    weights_default_shape(&shaped);
    TRY(read_problem(&shaped, problem));
    TRY(modes_into_problem(desc, problem));
    TRY(weights_into_problem(device, desc, problem));
    TRY(quantising_into_problem(desc, problem));
    TRY(norm_into_problem(desc, problem));
    if (problem->batch && problem->gather_lda)
        return FAIL(LATHE_ERROR_UNSUPPORTED,
                    "lathe_matmul_create: a batch cannot go with %s; groups can",
                    problem->a_scales ? "fp8 activations" : "act-order weights");
    *request = (plan_request){.caller = "lathe_matmul_create",
                              .device = device,
                              .task = matmul_task(device->info, problem, range),
                              .families = families,
                              .own_kernels = desc->flags & LATHE_MATMUL_OWN_KERNELS,
                              .tune = desc->flags & LATHE_MATMUL_TUNE,
                              .untuned = desc->flags & LATHE_MATMUL_UNTUNED,
                              .on_trial = desc->on_trial ? report_trial : NULL,
                              .context = desc};
    return request_pin(request, desc->kernel);
}
