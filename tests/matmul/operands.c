#include "operands.h"

#include "base/util.h"
#include "contenders.h"

#include <math.h>
#include <stdlib.h>

/* Multiplications that the reference may spend on one problem; past that, it samples. */
static const int64_t REFERENCE_BUDGET = 40000000;

static bool is_numbered(const lathe_matmul_desc *d) {
    return d->flags & LATHE_MATMUL_GROUP_NUMBERS;
}

static host_matrix weights_of(const lathe_matmul_desc *d, const float *values) {
    const bool kn = d->b_layout == LATHE_LAYOUT_KN;
    return (host_matrix){values, kn ? d->k : d->n, kn ? d->n : d->k, d->ldb, d->dtype, kn};
}

static host_matrix output_of(const reference *ref, int64_t rows, int64_t stride) {
    return (host_matrix){ref->residual, rows, ref->desc.n, stride, ref->desc.out_dtype, false};
}

/* All the products' matrices as one, with NaN between them. Each is like `x`, which has the values
 * of `distinct` ones. The caller frees the result's values. */
static host_matrix spread(const reference *ref, host_matrix x, int64_t stride, int64_t distinct) {
    const int64_t count = reference_matrices(ref, stride);
    if (!x.values)
        return x;
    const int64_t rows = x.rows + CEIL_DIV((count - 1) * stride, x.stride);
    const int64_t columns = count > 1 ? x.stride : x.columns;
    float *all = allocate_or_abort((size_t)(rows * columns) * sizeof *all);
    for (int64_t i = 0; i < rows * columns; i++)
        all[i] = NAN;
    for (int64_t i = 0; i < count; i++) {
        const float *from = x.values + i % distinct * x.rows * x.columns;
        for (int64_t r = 0; r < x.rows; r++)
            for (int64_t c = 0; c < x.columns; c++)
                all[i * stride + r * columns + c] =
                    from[x.transposed ? c * x.rows + r : r * x.columns + c];
    }
    return (host_matrix){all, rows, columns, x.stride, x.dtype, false};
}

static void upload_spread(operands *ops, host_matrix x, int64_t stride, placed places[2]) {
    x = spread(&ops->ref, x, stride, reference_matrices(&ops->ref, stride));
    upload_both(ops->f, &x, places);
    free((void *)x.values);
}

static void upload_weights(operands *ops) {
    const reference *ref = &ops->ref;
    const lathe_matmul_desc *d = &ref->desc;
    if (!ref->gate) {
        upload_spread(ops, weights_of(d, ref->b), d->stride_b, ops->b);
        return;
    }
    const int64_t count = reference_matrices(ref, d->stride_b);
    const host_matrix weights[] = {spread(ref, weights_of(d, ref->gate), d->stride_b, count),
                                   spread(ref, weights_of(d, ref->b), d->stride_b, count)};
    upload_guarded(ops->f, weights, 2, false, (placed *[]){&ops->gate[0], &ops->b[0]});
    upload_guarded(ops->f, &weights[0], 1, true, (placed *[]){&ops->gate[1]});
    upload_guarded(ops->f, &weights[1], 1, true, (placed *[]){&ops->b[1]});
    free((void *)weights[0].values);
    free((void *)weights[1].values);
}

void operands_create(const fixture *f, const lathe_matmul_desc *desc, uint64_t seed,
                     operands *ops) {
    *ops = (operands){.f = f};
    reference_create(desc, seed, &ops->ref);
    const reference *ref = &ops->ref;
    const lathe_matmul_desc *d = &ref->desc;
    const int64_t biases = ref->gate ? 2 * d->n : d->n;
    upload_spread(ops, (host_matrix){ref->a, d->m, d->k, d->lda, d->dtype, false}, d->stride_a,
                  ops->a);
    reference_prepare_a(&ops->ref);
    upload_spread(ops, (host_matrix){ref->norm_weight, 1, d->k, d->k, d->dtype, false}, 0,
                  ops->norm_weight);
    upload_spread(ops, (host_matrix){ref->bias, 1, biases, biases, d->dtype, false}, d->stride_bias,
                  ops->bias);
    upload_spread(ops, output_of(ref, d->m, d->ldr), d->stride_r, ops->residual);
    if (!d->weights)
        upload_weights(ops);
    if (d->groups)
        assert_ok(lathe_buffer_create(
            f->stream,
            LATHE_BUFFER_DESC(.size =
                                  (size_t)(is_numbered(d) ? d->m : d->groups) * sizeof(int32_t)),
            &ops->counts));
    ops->old_c = spread(ref, output_of(ref, d->m, d->ldc), d->stride_c,
                        reference_matrices(ref, d->stride_r));
    output_create(f, &ops->old_c, &ops->c);
}

void operands_route(operands *ops, int64_t m, routing_kind kind, uint64_t *seed) {
    if (!ops->counts)
        return;
    const size_t size = lathe_buffer_size(ops->counts);
    int32_t *counts = allocate_or_abort(size);
    const lathe_matmul_desc *d = &ops->ref.desc;
    if (is_numbered(d)) {
        draw_group_numbers(seed, kind, d->groups, d->m, counts);
        for (int64_t row = 0; row < m; row++)
            ops->ref.groups[row] = counts[row] >= 0 && counts[row] < d->groups ? counts[row] : -1;
    } else {
        draw_counts(seed, kind, d->groups, m, counts, ops->ref.groups);
    }
    assert_ok(lathe_buffer_write(ops->f->stream, ops->counts, 0, counts, size));
    assert_ok(lathe_stream_synchronize(ops->f->stream));
    free(counts);
    ops->routing = kind;
    reference_forget(&ops->ref);
}

void operands_release(operands *ops) {
    for (int i = 0; i < 2; i++) {
        lathe_buffer_release(ops->a[i].buffer);
        lathe_buffer_release(ops->b[i].buffer);
        lathe_buffer_release(ops->gate[i].buffer);
        lathe_buffer_release(ops->bias[i].buffer);
        lathe_buffer_release(ops->residual[i].buffer);
        lathe_buffer_release(ops->norm_weight[i].buffer);
    }
    lathe_buffer_release(ops->counts);
    free((void *)ops->old_c.values);
    output_release(&ops->c);
    reference_release(&ops->ref);
}

void operands_expect_weights(operands *ops, const double *b, const double *gate, int64_t stride) {
    reference *ref = &ops->ref;
    ref->rounds_weights = ops->f->info.backend == LATHE_BACKEND_CUDA;
    const int64_t each = ref->desc.n * ref->desc.k;
    for (int64_t i = 0; i < reference_matrices(ref, ref->desc.stride_b) * each; i++) {
        ref->b[i] = (float)b[i / each * stride + i % each];
        if (gate)
            ref->gate[i] = (float)gate[i / each * stride + i % each];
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
    const placed norm_weight = ops->norm_weight[!!(off & OFF_BIAS)];
    const placed residual =
        it->how->separate_residual ? ops->residual[!!(off & OFF_RESIDUAL)] : (placed){0};
    it->args =
        *LATHE_MATMUL_ARGS(.a = a.buffer, .b = b.buffer, .bias = bias.buffer, .gate = gate.buffer,
                           .residual = residual.buffer, .m = it->args.m, .a_offset = a.offset,
                           .b_offset = b.offset, .bias_offset = bias.offset,
                           .gate_offset = gate.offset, .residual_offset = residual.offset,
                           .weights = ops->ref.desc.weights,
                           .gate_weights = ops->ref.desc.gate_weights, .matrix = ops->matrix,
                           .norm_weight = norm_weight.buffer,
                           .norm_weight_offset = norm_weight.offset);
    *(is_numbered(&ops->ref.desc) ? &it->args.group_numbers : &it->args.counts) = ops->counts;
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

/* From a place in the output to the reference's row and column. False if the run has none there. */
static bool locate(const run *it, int64_t *row, int64_t *column) {
    const reference *ref = &it->ops->ref;
    const lathe_matmul_desc *d = &ref->desc;
    if (!d->batch)
        return ref->groups[*row] >= 0;
    const bool side_by_side = d->stride_c < d->ldc;
    const int64_t at = *row * d->ldc + *column;
    const int64_t product = (side_by_side ? *column : at) / d->stride_c;
    const int64_t rest = at - product * d->stride_c;
    *row = product * d->m + rest / d->ldc, *column = rest % d->ldc;
    return product < d->batch && rest / d->ldc < it->args.m && *column < d->n;
}

static bool writes(const trial *self, int64_t row, int64_t column) {
    return locate((const run *)self, &row, &column);
}

static expectation expect(trial *self, int64_t row, int64_t column) {
    const run *it = (run *)self;
    locate(it, &row, &column);
    return reference_expect(&it->ops->ref, row, column, it->alpha, it->how->beta,
                            self->who->vendor || is_numbered(&it->ops->ref.desc));
}

static void print_run(const trial *self) {
    const run *it = (const run *)self;
    print_message("alpha %g, beta %g, ", it->alpha, it->how->beta);
    print_problem(&it->ops->ref.desc);
    if (!it->ops->counts)
        return;
    print_message("  routing: %s; groups start at", routing_names[it->ops->routing]);
    const int32_t *groups = it->ops->ref.groups;
    for (int64_t row = 0; row < it->args.m; row++)
        if (row == 0 || groups[row] != groups[row - 1])
            print_message(" %d:%lld", groups[row], (long long)row);
    print_message("\n");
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
                       .spacing = (MAX(d->batch, 1) * d->m * d->n * d->k / REFERENCE_BUDGET) | 1,
                       .submit = submit,
                       .expect = expect,
                       .writes = d->batch || (d->groups && !is_numbered(d)) ? writes : NULL,
                       .print_problem = print_run},
              .ops = ops,
              .how = how,
              .args.m = m,
              .alpha = -4.5F / sqrtf((float)d->k)};
    set_operands(&it);
    host_matrix c = ops->old_c;
    c.rows = d->batch ? c.rows : m;
    if (how->beta == 0 || how->separate_residual)
        c.values = NULL;
    output_reset(ops->f, &ops->c, &c, how->misaligned & OFF_C);
    return trial_run(&it.base);
}
