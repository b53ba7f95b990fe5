#include "ops/experts/numbered.h"

#include <string.h>

static routed_problem problem_around(const matmul_problem *product) {
    routed_problem problem = {.experts = product->groups,
                              .top_k = 1,
                              .x_width = product->k,
                              .out_width = product->n,
                              .ld_x = callers_lda(product),
                              .ld_out = product->ldc,
                              .ld_residual = product->ldr,
                              .ld_sorted = sorted_stride(product->k),
                              .ld_result = sorted_stride(product->n),
                              .dtype = product->dtype,
                              .logits_dtype = product->dtype,
                              .result_dtype = product->out_dtype,
                              .out_dtype = product->out_dtype,
                              .routing = ROUTING_UNWEIGHTED,
                              .product_count = 1};
    memcpy(&problem.scale, &(float){1}, sizeof problem.scale);
    return problem;
}

lathe_status numbered_create(lathe_device *device, const lathe_matmul_desc *desc,
                             operator_plan **plan) {
    if (!desc->groups)
        return FAIL(LATHE_ERROR_INVALID,
                    "lathe_matmul_create: LATHE_MATMUL_GROUP_NUMBERS needs groups");
    if (desc->flags & LATHE_MATMUL_RMS_NORM)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "lathe_matmul_create: LATHE_MATMUL_RMS_NORM cannot go "
                                             "with group numbers; normalise A first");
    lathe_matmul_desc sorted = *desc;
    sorted.flags &= ~(uint64_t)LATHE_MATMUL_GROUP_NUMBERS;
    matmul_problem as_given;
    plan_request request;
    TRY(matmul_read_request(device, &sorted, matmul_families, &as_given, &request));

    const routed_problem problem = problem_around(&as_given);
    sorted.lda = problem.ld_sorted;
    sorted.ldc = sorted.ldr = problem.ld_result;
    return routed_create(&(routed_request){.caller = request.caller,
                                           .device = device,
                                           .spec = &numbered_matmul_spec,
                                           .problem = problem,
                                           .tokens = request.task.band,
                                           .products = {sorted}},
                         plan);
}

lathe_status numbered_prepare(routed_run *run, operator_plan *plan, const lathe_matmul_args *args,
                              float alpha, float beta, bool may_load_early, const char *caller) {
    if (args->counts || args->norm_weight)
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: %s was given, but the plan was made for group_numbers", caller,
                    args->counts ? "counts" : "norm_weight");
    routed_args routed = {.x = args->a,
                          .choices = args->group_numbers,
                          .residual = args->residual,
                          .out = args->c,
                          .workspace = args->workspace,
                          .x_offset = args->a_offset,
                          .choices_offset = args->group_numbers_offset,
                          .residual_offset = args->residual_offset,
                          .out_offset = args->c_offset,
                          .workspace_offset = args->workspace_offset,
                          .products = {*args},
                          .m = args->m,
                          .alpha = alpha,
                          .beta = beta};
    return routed_prepare(run, plan, &routed, may_load_early, caller);
}
