#include "contenders.h"

plan_choice cuda_choice(const char *name) {
    const plan_family *family = family_find(matmul_families, LATHE_BACKEND_CUDA, name);
    assert_non_null(family);
    plan_pin pin;
    assert_ok(pin_parse(family, name, &pin));
    return (plan_choice){family, pin.settings.settings};
}

void print_problem(const lathe_matmul_desc *d) {
    print_message("M %lld..%lld N %lld K %lld, %s to %s, %s, ld a %lld b %lld c %lld r %lld, "
                  "activation %d%s%s\n",
                  (long long)(d->min_m ? d->min_m : d->m), (long long)d->m, (long long)d->n,
                  (long long)d->k, lathe_dtype_name(d->dtype),
                  lathe_dtype_name(d->out_dtype ? d->out_dtype : d->dtype),
                  d->b_layout == LATHE_LAYOUT_KN ? "kn" : "nk", (long long)d->lda,
                  (long long)d->ldb, (long long)d->ldc, (long long)d->ldr, d->activation,
                  d->flags & LATHE_MATMUL_BIAS ? ", bias" : "",
                  d->flags & LATHE_MATMUL_GATED ? ", gated" : "");
    if (d->batch || d->groups)
        print_message("  batch %lld, groups %lld, strides a %lld b %lld c %lld r %lld bias %lld\n",
                      (long long)d->batch, (long long)d->groups, (long long)d->stride_a,
                      (long long)d->stride_b, (long long)d->stride_c, (long long)d->stride_r,
                      (long long)d->stride_bias);
    lathe_weights_info info = {.struct_size = sizeof info};
    if (d->weights && lathe_weights_get_info(d->weights, &info) == LATHE_OK)
        print_message("  on %s weights, \"%s\"%s\n", lathe_weights_format_name(info.format),
                      info.form, d->gate_weights ? ", with the gate apart" : "");
}

void contenders_create(const fixture *f, const lathe_matmul_desc *desc, lineup wanted,
                       contenders *all) {
    matmul_problem problem;
    plan_request request;
    assert_ok(matmul_read_request(f->device, desc, matmul_families, &problem, &request));
    contenders_gather(&request, wanted, all);
    if (all->failures)
        print_problem(desc);
}
