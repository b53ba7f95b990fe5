/* A caller's description of an expert block, checked and made into a plan. */
#include "base/sized.h"
#include "core/device/device.h"
#include "ops/experts/routed.h"
#include "ops/matmul/modes.h"
#include "weights/weights.h"

#include <string.h>

static const char CALLER[] = "lathe_experts_create";

#define REFUSE(format, ...) FAIL(LATHE_ERROR_INVALID, "%s: " format, CALLER, __VA_ARGS__)

enum {
    KNOWN_FLAGS = LATHE_EXPERTS_RENORMALISE | LATHE_EXPERTS_BIAS | LATHE_EXPERTS_INTERLEAVED_BIAS |
                  LATHE_EXPERTS_TUNE | LATHE_EXPERTS_UNTUNED
};

/* 0 means `least`. */
static lathe_status read_number(const char *name, int64_t given, int64_t least, int64_t most,
                                int64_t *value) {
    *value = given ? given : least;
    if (*value < least || *value > most)
        return REFUSE("%s is %lld, but must be %lld to %lld", name, (long long)*value,
                      (long long)least, (long long)most);
    return LATHE_OK;
}

static lathe_status read_dtype(const char *name, lathe_dtype given, lathe_dtype inputs,
                               lathe_dtype *dtype) {
    *dtype = given ? given : inputs;
    if (*dtype != inputs && *dtype != LATHE_F32)
        return REFUSE("%s must be the inputs' type (%s) or f32", name, lathe_dtype_name(inputs));
    return LATHE_OK;
}

static lathe_status check_bank(const char *name, const lathe_weights *bank,
                               const lathe_weights *down, int64_t rows) {
    const lathe_weights_info *it = &bank->info;
    if (it->matrices == down->info.matrices && it->n == rows && it->k == down->info.n)
        return LATHE_OK;
    return REFUSE(
        "%s is %lld matrices of [%lld,%lld], but to go with down it must be %lld of [%lld,%lld]%s",
        name, (long long)it->matrices, (long long)it->n, (long long)it->k,
        (long long)down->info.matrices, (long long)rows, (long long)down->info.n,
        rows == down->info.k ? "" : ", the gate's rows and then its own, unless gate is given");
}

static lathe_status check_banks(const lathe_experts_desc *desc) {
    if (!desc->up || !desc->down)
        return REFUSE("%s is NULL", desc->up ? "down" : "up");
    const lathe_weights_info *down = &desc->down->info;
    if (down->matrices > MATMUL_MAX_GROUPS)
        return REFUSE("there are %lld experts, and the limit is %d", (long long)down->matrices,
                      MATMUL_MAX_GROUPS);
    if (desc->gate)
        TRY(check_bank("gate", desc->gate, desc->down, down->k));
    return check_bank("up", desc->up, desc->down, desc->gate ? down->k : 2 * down->k);
}

static lathe_status check_options(const lathe_experts_desc *desc) {
    if (!lathe_dtype_size(desc->dtype))
        return REFUSE("dtype is %d, but must be LATHE_F32, LATHE_F16 or LATHE_BF16", desc->dtype);
    if ((unsigned)desc->routing > LATHE_ROUTING_GIVEN)
        return REFUSE("routing is %d, which is no LATHE_ROUTING_*", desc->routing);
    if (desc->flags & ~(uint64_t)KNOWN_FLAGS)
        return REFUSE("flags has unknown bits, 0x%llx",
                      (unsigned long long)(desc->flags & ~(uint64_t)KNOWN_FLAGS));
    if (desc->flags & LATHE_EXPERTS_RENORMALISE && desc->routing == LATHE_ROUTING_GIVEN)
        return REFUSE("%s", "LATHE_EXPERTS_RENORMALISE is for weights that come from logits");
    if (!__builtin_isfinite(desc->scale))
        return REFUSE("scale is %g, but must be finite", desc->scale);
    if (!desc->top_k || !desc->m)
        return REFUSE("%s is 0, but must be at least 1", desc->m ? "top_k" : "m");
    return LATHE_OK;
}

static lathe_status read_problem(const lathe_experts_desc *desc, routed_problem *p,
                                 plan_band *tokens) {
    TRY(check_options(desc));
    TRY(check_banks(desc));
    const lathe_weights_info *down = &desc->down->info;
    *p = (routed_problem){.experts = down->matrices,
                          .x_width = down->n,
                          .out_width = down->n,
                          .ld_sorted = sorted_stride(down->n),
                          .ld_hidden = sorted_stride(down->k),
                          .ld_result = sorted_stride(down->n),
                          .dtype = desc->dtype,
                          .result_dtype = desc->dtype,
                          .routing = (int32_t)desc->routing,
                          .renormalise = desc->flags & LATHE_EXPERTS_RENORMALISE,
                          .product_count = 2};
    memcpy(&p->scale, &(float){desc->scale != 0 ? desc->scale : 1}, sizeof p->scale);
    const int64_t choosable = desc->routing == LATHE_ROUTING_GIVEN ? ROUTED_MAX_TOP_K : p->experts;
    TRY(read_number("top_k", desc->top_k, 1, MIN(choosable, ROUTED_MAX_TOP_K), &p->top_k));
    TRY(read_number("m", desc->m, 1, INT32_MAX / p->top_k, &tokens->max_m));
    TRY(read_number("min_m", desc->min_m ? desc->min_m : desc->m, 1, desc->m, &tokens->min_m));
    TRY(read_number("ld_x", desc->ld_x, down->n, INT32_MAX, &p->ld_x));
    TRY(read_number("ld_logits", desc->ld_logits, p->experts, INT32_MAX, &p->ld_logits));
    TRY(read_number("ld_out", desc->ld_out, down->n, INT32_MAX, &p->ld_out));
    TRY(read_number("ld_residual", desc->ld_residual ? desc->ld_residual : p->ld_out, down->n,
                    INT32_MAX, &p->ld_residual));
    TRY(read_dtype("out_dtype", desc->out_dtype, desc->dtype, &p->out_dtype));
    return read_dtype("logits_dtype", desc->logits_dtype, desc->dtype, &p->logits_dtype);
}

static lathe_matmul_desc describe_product(const lathe_experts_desc *desc, const routed_problem *p,
                                          bool down) {
    lathe_matmul_desc product = {
        .dtype = p->dtype,
        .flags = (desc->flags & LATHE_EXPERTS_BIAS ? LATHE_MATMUL_BIAS : 0U) |
                 (desc->flags & LATHE_EXPERTS_TUNE ? LATHE_MATMUL_TUNE : 0U) |
                 (desc->flags & LATHE_EXPERTS_UNTUNED ? LATHE_MATMUL_UNTUNED : 0U),
        .lda = down ? p->ld_hidden : p->ld_sorted,
        .ldc = down ? p->ld_result : p->ld_hidden,
        .kernel = down ? desc->down_kernel : desc->up_kernel,
        .on_trial = desc->on_trial,
        .user = desc->user,
        .weights = down ? desc->down : desc->up,
        .groups = p->experts};
    if (!down) {
        product.flags |=
            LATHE_MATMUL_GATED |
            (desc->flags & LATHE_EXPERTS_INTERLEAVED_BIAS ? LATHE_MATMUL_INTERLEAVED_BIAS : 0U);
        product.gate_weights = desc->gate;
        product.activation = desc->activation ? desc->activation : LATHE_ACTIVATION_SILU;
        product.swiglu_alpha = desc->swiglu_alpha, product.swiglu_limit = desc->swiglu_limit;
    }
    return product;
}

/* A kernel that runs the whole block is named for either product, or for both. */
static lathe_status move_pin_to_block(routed_request *request) {
    const char **up = &request->products[0].kernel, **down = &request->products[1].kernel;
    const plan_family *const whole[] = {&hopper_experts_family, NULL};
    for (const char *const *name = (const char *[]){*up ? *up : "", *down, NULL}; *name; name++)
        if (family_find(whole, LATHE_BACKEND_ANY, *name))
            request->kernel = *name;
    if (!request->kernel)
        return LATHE_OK;
    if (*up && **up && *down && **down && strcmp(*up, *down) != 0)
        return REFUSE("%s runs both projections, so up_kernel and down_kernel cannot differ",
                      hopper_experts_family.name);
    *up = *down = NULL;
    return LATHE_OK;
}

lathe_status lathe_experts_create(lathe_device *device, const lathe_experts_desc *desc,
                                  lathe_experts **plan) {
    REQUIRE_OUTPUT(plan);
    REQUIRE(device);
    REQUIRE(desc);
    TRY(device_check(device, __func__));
    lathe_experts_desc options;
    TRY(SIZED_READ(&options, desc));
    routed_request request = {.caller = CALLER, .device = device, .spec = &experts_spec};
    TRY(read_problem(&options, &request.problem, &request.tokens));
    for (size_t i = 0; i < request.problem.product_count; i++)
        request.products[i] = describe_product(&options, &request.problem, i);
    TRY(move_pin_to_block(&request));
    operator_plan *made;
    TRY(routed_create(&request, &made));
    *plan = (lathe_experts *)made;
    return LATHE_OK;
}
