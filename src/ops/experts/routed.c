#include "ops/experts/routed.h"

#include "core/device/device.h"
#include "ops/matmul/packed/operands.h"

#include <string.h>

lathe_status routed_create(lathe_device *device, const operator_spec *spec,
                           const routed_problem *problem, plan_band tokens,
                           operator_plan *const products[PLAN_MAX_PARTS], const char *caller,
                           operator_plan **plan) {
    operator_plan *made;
    TRY(plan_create(&(plan_request){.caller = caller,
                                    .device = device,
                                    .task = {spec, device->info, problem, tokens},
                                    .families = routed_families,
                                    .untuned = true},
                    &made));
    const lathe_status status = plan_set_parts(made, products);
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

static lathe_status shape_product(const operator_plan *plan, size_t index, routed_args *args,
                                  const char *caller, operand_shape *shapes) {
    const matmul_problem *problem = plan->parts[index]->task.problem;
    const lathe_status status = weights_into_args(problem, &args->products[index], caller);
    if (status != LATHE_OK && plan->parts[1])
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
    for (size_t i = 0; i < PLAN_MAX_PARTS && plan->parts[i]; i++)
        TRY(shape_product(plan, i, args, caller, shapes));

    routed_call *call = &run->call;
    memset(call, 0, plan->task.spec->call_size);
    TRY(run_place(&run->base, args, shapes, call));
    call->plan = plan;
    call->m = args->m;
    call->beta = args->beta;
    call->ld_residual = has_residual ? problem->ld_residual : problem->ld_out;
    if (!has_residual && args->beta != 0)
        call->residual = call->out;
    for (size_t i = 0; i < PLAN_MAX_PARTS && plan->parts[i]; i++) {
        const matmul_problem *product = plan->parts[i]->task.problem;
        weights_into_call(product, &args->products[i], &call->products[i]);
        call->products[i].ldr = product->ldc;
        call->products[i].alpha = i ? 1 : args->alpha;
        call->products[i].weights_frozen = run->base.weights_frozen;
        call->products[i].counts_settled = i > 0;
    }
    return run_finish(&run->base, call);
}
