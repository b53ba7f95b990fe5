#include "stages.h"

#include "bench/harness/random_weights.h"
#include "describe.h"

#include <math.h>
#include <stdlib.h>

enum { CHAIN_BLOCKS = 16, CHAIN_BYTES = 1 << 30, ALIGNED_ELEMENTS = 128 };

static size_t weight_elements(const stage *step) {
    const size_t count =
        (size_t)step->n * (size_t)step->k * (step->gated ? 2 : 1) * (size_t)step->products;
    return (count + ALIGNED_ELEMENTS - 1) / ALIGNED_ELEMENTS * ALIGNED_ELEMENTS;
}

size_t case_stages(const bench_case *item, stage stages[MAX_STAGES]) {
    const int64_t m = item->experts ? item->m * item->top_k : item->m;
    const int64_t products = item->experts ? item->experts : (int64_t)matmul_products(item);
    /* Inputs have a variance of 1/3, so this alpha gives sums a variance of 1: activations see both
     * signs, and f16 cannot overflow. */
    stages[0] =
        (stage){.m = m,
                .products = products,
                .grouped = item->experts,
                .b_layout = item->b_layout,
                .n = item->n,
                .k = item->k,
                .dtype = item->dtype,
                .activation = item->activation,
                .gated = item->gated,
                .alpha = 3 / sqrtf((float)item->k),
                .kind = item->weights,
                .fp8_flag = item->fp8_activations ? fp8_flag(item->weights.group, item->k) : 0};
    if (!item->mlp)
        return 1;
    /* A block changes its input by about a tenth: far above rounding, and far from diverging. */
    stages[1] =
        (stage){.m = m,
                .products = products,
                .grouped = item->experts,
                .b_layout = item->b_layout,
                .n = item->k,
                .k = item->n,
                .dtype = item->dtype,
                .alpha = 0.2F / sqrtf((float)item->n),
                .beta = 1,
                .first_weight = weight_elements(&stages[0]),
                .kind = item->weights,
                .fp8_flag = item->fp8_activations ? fp8_flag(item->weights.group, item->n) : 0};
    return 2;
}

int stage_make_bank(lathe_stream *stream, const char *case_name, stage *step, size_t blocks,
                    size_t copies) {
    if (!step->kind.format)
        return EXIT_OK;
    const int64_t multiple = weights_k_multiple(&step->kind);
    if (step->k % multiple)
        return fail("%s: %s needs K to be a multiple of %lld, and it is %lld", case_name,
                    weights_kind_name(&step->kind), (long long)multiple, (long long)step->k);
    return random_weights(stream, &step->kind, step->n << step->gated, step->k,
                          blocks * (size_t)step->products, copies, &step->bank);
}

lathe_matmul_desc stage_desc(const stage *step, bool own_kernels) {
    lathe_matmul_desc desc =
        *LATHE_MATMUL_DESC(.m = step->m, .n = step->n, .k = step->k, .dtype = step->dtype,
                           .b_layout = step->b_layout, .activation = step->activation,
                           .flags = step->fp8_flag | (step->gated ? LATHE_MATMUL_GATED : 0U) |
                                    (own_kernels ? LATHE_MATMUL_OWN_KERNELS : 0U),
                           .weights = step->bank);
    if (step->grouped) {
        desc.groups = step->products;
        /* As an expert block lays its rows out. */
        desc.lda = (step->k + 7) / 8 * 8, desc.ldc = (step->n + 7) / 8 * 8;
    } else if (step->products > 1) {
        desc.batch = step->products;
        desc.stride_a = step->m * step->k, desc.stride_c = step->m * step->n;
    }
    if (desc.groups || desc.batch)
        desc.stride_b = step->bank ? 1 : (step->n << step->gated) * step->k;
    return desc;
}

static double largest_buffer(const bench_case *item) {
    const double widest = fmax((double)item->n * (item->gated ? 2 : 1), (double)item->k);
    return fmax(matmul_weight_bytes(item), matmul_products(item) * (double)item->m * widest *
                                               (double)lathe_dtype_size(item->dtype));
}

static size_t dense_bytes(const matmul_workload *work) {
    return work->base.blocks * work->block_elements * lathe_dtype_size(work->stages->dtype);
}

static int make_dense_weights(matmul_workload *work) {
    workload *base = &work->base;
    workload_rotate(base, dense_bytes(work));
    work->dense_copies = base->copies;
    CHECK(random_buffer(base->site->context.stream, work->weight_values,
                        base->blocks * work->block_elements, base->copies, &work->weights));
    if (!base->site->under.mutable_weights)
        CHECK_LATHE(lathe_buffer_freeze(work->weights));
    return EXIT_OK;
}

/* A peer's dense weights fill as much memory with fewer copies, unless it has them in fp8 too. */
static int make_banks(matmul_workload *work, const bench_case *item) {
    workload *base = &work->base;
    if (base->site->under.mutable_weights)
        return fail("%s: quantised weights are always frozen; leave out --mutable-weights",
                    item->name);
    const size_t bytes = base->blocks * (size_t)matmul_weight_bytes(item);
    workload_rotate(base, bytes);
    const size_t ratio = item->fp8_activations
                             ? 1
                             : (size_t)fmax(1, fmin((double)base->copies,
                                                    (double)dense_bytes(work) / (double)bytes));
    work->dense_copies = (size_t)fmin(ceil((double)base->copies / (double)ratio),
                                      LATHE_MEASURE_MAX_PERIOD / (double)ratio);
    base->copies = work->dense_copies * ratio;
    base->rotation_bytes = base->copies * bytes;
    for (size_t i = 0; i < work->stage_count; i++)
        CHECK(stage_make_bank(base->site->context.stream, item->name, &work->stages[i],
                              base->blocks, base->copies));
    return EXIT_OK;
}

int expand_banks(const matmul_workload *work, lathe_buffer **dense) {
    lathe_stream *stream = work->base.site->context.stream;
    const size_t bytes = dense_bytes(work), element = lathe_dtype_size(work->stages->dtype);
    CHECK_LATHE(
        lathe_buffer_create(stream, LATHE_BUFFER_DESC(.size = work->dense_copies * bytes), dense));
    for (size_t block = 0; block < work->base.blocks; block++)
        for (const stage *step = work->stages; step < work->stages + work->stage_count; step++)
            CHECK_LATHE(lathe_weights_expand(
                step->bank, stream,
                LATHE_EXPAND_ARGS(.to = *dense,
                                  .to_offset =
                                      (block * work->block_elements + step->first_weight) * element,
                                  .dtype = step->dtype, .matrix = (int32_t)block)));
    return repeat_start(stream, *dense, bytes, work->dense_copies * bytes);
}

int matmul_workload_create(bench_site *site, const bench_case *item, workload **made) {
    CHECK(check_buffer_size(site, item->name, largest_buffer(item)));
    CHECK(random_runs_make(&site->data, item->dtype));
    matmul_workload *work = malloc(sizeof *work);
    if (!work)
        return fail_no_memory();
    *work = (matmul_workload){.base = {.site = site, .blocks = 1},
                              .input_values = &site->data.inputs[item->dtype],
                              .weight_values = &site->data.weights[item->dtype]};
    workload *base = *made = &work->base;

    work->stage_count = case_stages(item, work->stages);
    const stage *last = &work->stages[work->stage_count - 1];
    work->block_elements = last->first_weight + weight_elements(last);
    const size_t block_bytes = work->block_elements * lathe_dtype_size(item->dtype);
    if (item->mlp)
        base->blocks = (size_t)fmax(2, fmin(CHAIN_BLOCKS, CHAIN_BYTES / (double)block_bytes));
    CHECK(item->weights.format ? make_banks(work, item) : make_dense_weights(work));

    lathe_stream *stream = site->context.stream;
    const size_t input_elements = (size_t)(work->stages->products * item->m) * (size_t)item->k;
    CHECK(random_buffer(stream, work->input_values, input_elements, 1, &work->input));
    if (site->under.after_kernel)
        CHECK_LATHE(lathe_buffer_create(
            stream,
            LATHE_BUFFER_DESC(.size = lathe_buffer_size(work->input), .flags = LATHE_BUFFER_ZEROED),
            &work->staged));
    return EXIT_OK;
}

void matmul_workload_destroy(workload *base) {
    matmul_workload *work = (matmul_workload *)base;
    lathe_buffer_release(work->input);
    lathe_buffer_release(work->weights);
    lathe_buffer_release(work->staged);
    for (size_t i = 0; i < work->stage_count; i++)
        lathe_weights_release(work->stages[i].bank);
    free(work);
}

static lathe_status run_block(const multiplier *self, lathe_buffer *input, size_t matrix,
                              lathe_stream *stream) {
    const matmul_workload *work = matmul_work(self);
    const size_t first_weight =
        matrix % (work->dense_copies * work->base.blocks) * work->block_elements;
    lathe_buffer *a = work->staged ? work->staged : input;
    lathe_status status =
        work->staged ? launch_copy(work->base.site->copier.kernel, stream, a, input) : LATHE_OK;
    for (size_t i = 0; i < work->stage_count && status == LATHE_OK; i++) {
        const stage *step = &work->stages[i];
        lathe_buffer *c = self->base.outputs[i];
        const operands these = {
            .a = a,
            .b = self->weights,
            .c = c,
            .residual = step->beta != 0 && input != c ? input : NULL,
            .b_offset = (first_weight + step->first_weight) * lathe_dtype_size(step->dtype),
            .matrix = (int64_t)matrix * step->products,
        };
        status = self->multiply(self, i, &these, stream);
        a = c;
    }
    return status;
}

static lathe_status run_chain(const contestant *base, size_t copy, lathe_stream *stream) {
    const multiplier *self = (const multiplier *)base;
    const matmul_workload *work = matmul_work(self);
    const size_t blocks = work->base.blocks;
    lathe_status status = LATHE_OK;
    for (size_t i = 0; i < blocks && status == LATHE_OK; i++)
        status = run_block(self, i ? base->outputs[work->stage_count - 1] : work->input,
                           copy * blocks + i, stream);
    return status;
}

int multiplier_init(multiplier *self, const workload *work) {
    self->base.call = run_chain;
    self->base.work = work;
    self->weights = matmul_work(self)->weights;
    for (size_t i = 0; i < matmul_work(self)->stage_count; i++) {
        const stage *step = &matmul_work(self)->stages[i];
        const size_t elements = (size_t)(step->products * step->m) * (size_t)step->n;
        CHECK(contestant_add_output(&self->base, elements * lathe_dtype_size(step->dtype)));
    }
    return EXIT_OK;
}
