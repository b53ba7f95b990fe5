#include "operands.h"

#include "base/util.h"
#include "contenders.h"

#include <math.h>

/* Multiplications that the reference may spend on one problem; past that, it samples. */
static const int64_t REFERENCE_BUDGET = 40000000;

static host_matrix weights_of(const lathe_matmul_desc *d, const float *values) {
    const bool kn = d->b_layout == LATHE_LAYOUT_KN;
    return (host_matrix){values, kn ? d->k : d->n, kn ? d->n : d->k, d->ldb, d->dtype, kn};
}

static host_matrix output_of(const reference *ref, int64_t rows, int64_t stride) {
    return (host_matrix){ref->residual, rows, ref->desc.n, stride, ref->desc.out_dtype, false};
}

void operands_create(const fixture *f, const lathe_matmul_desc *desc, uint64_t seed,
                     operands *ops) {
    *ops = (operands){.f = f};
    reference_create(desc, seed, &ops->ref);
    const reference *ref = &ops->ref;
    const lathe_matmul_desc *d = &ref->desc;
    const host_matrix weights[] = {weights_of(d, ref->gate), weights_of(d, ref->b)};
    const host_matrix residual = output_of(ref, d->m, d->ldr), c = output_of(ref, d->m, d->ldc);
    upload_both(f, &(host_matrix){ref->a, d->m, d->k, d->lda, d->dtype, false}, ops->a);
    reference_quantise_a(&ops->ref);
    upload_both(f, &(host_matrix){ref->bias, 1, d->n, d->n, d->dtype, false}, ops->bias);
    upload_both(f, &residual, ops->residual);
    if (ref->gate && !d->weights) {
        upload_guarded(f, weights, 2, false, (placed *[]){&ops->gate[0], &ops->b[0]});
        upload_guarded(f, &weights[0], 1, true, (placed *[]){&ops->gate[1]});
        upload_guarded(f, &weights[1], 1, true, (placed *[]){&ops->b[1]});
    } else if (!d->weights) {
        upload_both(f, &weights[1], ops->b);
    }

    output_create(f, &c, &ops->c);
}

void operands_release(operands *ops) {
    for (int i = 0; i < 2; i++) {
        lathe_buffer_release(ops->a[i].buffer);
        lathe_buffer_release(ops->b[i].buffer);
        lathe_buffer_release(ops->gate[i].buffer);
        lathe_buffer_release(ops->bias[i].buffer);
        lathe_buffer_release(ops->residual[i].buffer);
    }
    output_release(&ops->c);
    reference_release(&ops->ref);
}

void operands_expect_weights(operands *ops, const double *b, const double *gate) {
    reference *ref = &ops->ref;
    ref->rounds_weights = ops->f->info.backend == LATHE_BACKEND_CUDA;
    for (int64_t i = 0; i < ref->desc.n * ref->desc.k; i++) {
        ref->b[i] = (float)b[i];
        if (gate)
            ref->gate[i] = (float)gate[i];
    }
}

typedef struct run {
    trial base;
    operands *ops;
    const variant *how;
    lathe_matmul_args args;
    float alpha;
} run;

static void set_operands(run *it) {
    const operands *ops = it->ops;
    const unsigned off = it->how->misaligned;
    const placed a = ops->a[!!(off & OFF_A)], b = ops->b[!!(off & OFF_B)];
    const placed gate = ops->gate[!!(off & OFF_GATE)], bias = ops->bias[!!(off & OFF_BIAS)];
    const placed residual =
        it->how->separate_residual ? ops->residual[!!(off & OFF_RESIDUAL)] : (placed){0};
    it->args =
        *LATHE_MATMUL_ARGS(.a = a.buffer, .b = b.buffer, .bias = bias.buffer, .gate = gate.buffer,
                           .residual = residual.buffer, .m = it->args.m, .a_offset = a.offset,
                           .b_offset = b.offset, .bias_offset = bias.offset,
                           .gate_offset = gate.offset, .residual_offset = residual.offset,
                           .weights = ops->ref.desc.weights,
                           .gate_weights = ops->ref.desc.gate_weights, .matrix = ops->matrix);
    lathe_buffer *const weights[] = {b.buffer, gate.buffer};
    for (size_t i = 0; i < COUNT_OF(weights) && weights[i]; i++)
        if (lathe_buffer_is_frozen(weights[i]) == it->how->mutable_weights)
            assert_ok(
                (it->how->mutable_weights ? lathe_buffer_thaw : lathe_buffer_freeze)(weights[i]));
}

static lathe_status submit(trial *self, const submission *what) {
    const run *it = (run *)self;
    lathe_matmul *plan = self->who->plan;
    lathe_matmul_args args = it->args;
    args.c = what->output.buffer, args.c_offset = what->output.offset;
    args.workspace = what->workspace.buffer, args.workspace_offset = what->workspace.offset;
    const float beta = it->how->beta;
    if (what->stream)
        return lathe_matmul_run(plan, what->stream, &args, it->alpha, beta);
    if (what->graph)
        return lathe_graph_add_matmul(what->graph, NULL, plan, &args, 2, beta, what->node);
    return lathe_executable_update_matmul(what->executable, *what->node, plan, &args, it->alpha,
                                          beta);
}

static expectation expect(trial *self, int64_t row, int64_t column) {
    const run *it = (run *)self;
    return reference_expect(&it->ops->ref, row, column, it->alpha, it->how->beta,
                            self->who->vendor);
}

static void print_run(const trial *self) {
    const run *it = (const run *)self;
    print_message("alpha %g, beta %g, ", it->alpha, it->how->beta);
    print_problem(&it->ops->ref.desc);
}

bool operands_run(operands *ops, lathe_matmul *plan, int64_t m, const variant *how) {
    const lathe_matmul_desc *d = &ops->ref.desc;
    lathe_matmul_info info = {.struct_size = sizeof info};
    assert_ok(lathe_matmul_get_info(plan, m, &info));
    const contender who = {.plan = plan, .kernel = info.kernel, .vendor = info.vendor};
    run it = {.base = {.f = ops->f,
                       .who = &who,
                       .name = how->name,
                       .way = how->way,
                       .output = &ops->c,
                       .spacing = (d->m * d->n * d->k / REFERENCE_BUDGET) | 1,
                       .submit = submit,
                       .expect = expect,
                       .print_problem = print_run},
              .ops = ops,
              .how = how,
              .args.m = m,
              .alpha = -4.5F / sqrtf((float)d->k)};
    set_operands(&it);
    host_matrix c = output_of(&ops->ref, m, d->ldc);
    if (how->beta == 0 || how->separate_residual)
        c.values = NULL;
    output_reset(ops->f, &ops->c, &c, how->misaligned & OFF_C);
    return trial_run(&it.base);
}
