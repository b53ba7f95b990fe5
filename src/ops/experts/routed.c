#include "ops/experts/routed.h"

#include "core/device/device.h"
#include "ops/matmul/packed/operands.h"

#include <string.h>

const plan_family *const routed_families[] = {&hopper_experts_family, &cuda_routed_family,
                                              &opencl_routed_family, NULL};

/* Says which of a block's products the last error is about. */
static lathe_status blame(const routed_request *request, size_t index, lathe_status status) {
    if (status == LATHE_OK || request->problem.product_count == 1)
        return status;
    static const char prefix[] = "lathe_matmul_create: ";
    const char *cause = lathe_last_error();
    cause += strncmp(cause, prefix, strlen(prefix)) == 0 ? strlen(prefix) : 0;
    return FAIL(status, "%s: in the matmul for `%s`: %s", request->caller, index ? "down" : "up",
                cause);
}

static lathe_status read_products(routed_request *request) {
    for (size_t i = 0; i < request->problem.product_count; i++) {
        lathe_matmul_desc *desc = &request->products[i];
        desc->m = request->tokens.max_m * request->problem.top_k;
        desc->min_m = request->tokens.min_m * request->problem.top_k;
        TRY(blame(request, i,
                  matmul_read_request(request->device, desc, matmul_families,
                                      &request->problem.products[i], &(plan_request){0})));
    }
    return LATHE_OK;
}

/* From the first band that sorts its rows on. */
static lathe_status add_parts(routed_request *request, operator_plan *plan) {
    const band_choice *band = plan->bands;
    while (band->choice.family == &hopper_experts_family)
        if (++band == plan->bands + plan->band_count)
            return LATHE_OK;
    operator_plan *parts[PLAN_MAX_PARTS] = {0};
    lathe_status status = LATHE_OK;
    for (size_t i = 0; i < request->problem.product_count && status == LATHE_OK; i++) {
        request->products[i].min_m = band->rows.min_m * request->problem.top_k;
        status =
            blame(request, i, matmul_create(request->device, &request->products[i], &parts[i]));
    }
    if (status == LATHE_OK)
        status = plan_set_parts(plan, parts);
    for (size_t i = 0; i < PLAN_MAX_PARTS && parts[i]; i++)
        resource_release(&parts[i]->resource);
    return status;
}

static bool pins_kernel(const lathe_matmul_desc *product) {
    return product->kernel && *product->kernel;
}

lathe_status routed_create(routed_request *request, operator_plan **plan) {
    TRY(read_products(request));
    const bool must_sort = pins_kernel(&request->products[0]) || pins_kernel(&request->products[1]);
    plan_request whole = {
        .caller = request->caller,
        .device = request->device,
        .task = {request->spec, request->device->info, &request->problem, request->tokens},
        .families = routed_families + must_sort,
        .untuned = true};
    TRY(request_pin(&whole, request->kernel));
    operator_plan *made;
    TRY(plan_create(&whole, &made));
    const lathe_status status = add_parts(request, made);
    if (status == LATHE_OK)
        *plan = made;
    else
        resource_release(&made->resource);
    return status;
}

static void shape_tokens(const routed_problem *p, int64_t m, bool has_residual,
                         operand_shape *shapes) {
    const size_t out = lathe_dtype_size(p->out_dtype);
    const bool given = p->routing >= LATHE_ROUTING_GIVEN;
    shapes[ROUTED_X] = (operand_shape){m, p->x_width, p->ld_x, lathe_dtype_size(p->dtype)};
    shapes[ROUTED_LOGITS] =
        (operand_shape){m, p->experts, p->ld_logits, given ? 0 : lathe_dtype_size(p->logits_dtype)};
    shapes[ROUTED_CHOICES] = (operand_shape){m, p->top_k, p->top_k, given ? sizeof(int32_t) : 0};
    shapes[ROUTED_CHOICE_WEIGHTS] = (operand_shape){
        m, p->top_k, p->top_k, p->routing == LATHE_ROUTING_GIVEN ? sizeof(float) : 0};
    shapes[ROUTED_RESIDUAL] =
        (operand_shape){m, p->out_width, p->ld_residual, has_residual ? out : 0};
    shapes[ROUTED_OUT] = (operand_shape){m, p->out_width, p->ld_out, out};
}

static lathe_status shape_product(const routed_problem *p, size_t index, routed_args *args,
                                  const char *caller, operand_shape *shapes) {
    const matmul_problem *problem = &p->products[index];
    const lathe_status status = weights_into_args(problem, &args->products[index], caller);
    if (status != LATHE_OK && p->product_count > 1)
        return FAIL(status, "%s (for `%s`)", lathe_last_error(), index ? "down" : "up");
    TRY(status);
    operand_shape all[MATMUL_OPERANDS];
    matmul_shapes(problem, 1, false, all);
    shapes += ROUTED_PRODUCTS + 3 * index;
    shapes[0] = all[OPERAND_B], shapes[1] = all[OPERAND_GATE], shapes[2] = all[OPERAND_BIAS];
    return LATHE_OK;
}

lathe_status routed_prepare(routed_run *run, operator_plan *plan, routed_args *args,
                            bool may_load_early, const char *caller) {
    TRY(run_begin(&run->base, plan, &args->m, may_load_early, caller));
    const routed_problem *problem = plan->task.problem;
    const bool has_residual = args->residual && args->beta != 0;
    operand_shape shapes[ROUTED_OPERANDS];
    shape_tokens(problem, args->m, has_residual, shapes);
    for (size_t i = 0; i < problem->product_count; i++)
        TRY(shape_product(problem, i, args, caller, shapes));

    routed_call *call = &run->call;
    memset(call, 0, plan->task.spec->call_size);
    TRY(run_place(&run->base, args, shapes, call));
    call->plan = plan;
    call->m = args->m;
    call->beta = args->beta;
    call->ld_residual = has_residual ? problem->ld_residual : problem->ld_out;
    if (!has_residual && args->beta != 0)
        call->residual = call->out;
    for (size_t i = 0; i < problem->product_count; i++) {
        const matmul_problem *product = &problem->products[i];
        weights_into_call(product, &args->products[i], &call->products[i]);
        call->products[i].ldr = product->ldc;
        call->products[i].alpha = i ? 1 : args->alpha;
        call->products[i].weights_frozen = run->base.weights_frozen;
        call->products[i].counts_settled = i > 0;
    }
    return run_finish(&run->base, call);
}
