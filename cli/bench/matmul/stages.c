#include "stages.h"

#include <math.h>
#include <stdlib.h>

enum { CHAIN_BLOCKS = 16, CHAIN_BYTES = 1 << 30, ALIGNED_ELEMENTS = 128 };

static size_t weight_elements(const stage *step) {
    const size_t count = (size_t)step->n * (size_t)step->k * (step->gated ? 2 : 1);
    return (count + ALIGNED_ELEMENTS - 1) / ALIGNED_ELEMENTS * ALIGNED_ELEMENTS;
}

size_t case_stages(const bench_case *item, stage stages[MAX_STAGES]) {
    /* Inputs have a variance of 1/3, so this alpha gives sums a variance of 1: activations see both
     * signs, and f16 cannot overflow. */
    stages[0] = (stage){.m = item->m,
                        .n = item->n,
                        .k = item->k,
                        .dtype = item->dtype,
                        .activation = item->activation,
                        .gated = item->gated,
                        .alpha = 3 / sqrtf((float)item->k)};
    if (!item->mlp)
        return 1;
    /* A block changes its input by about a tenth: far above rounding, and far from diverging. */
    stages[1] = (stage){.m = item->m,
                        .n = item->k,
                        .k = item->n,
                        .dtype = item->dtype,
                        .alpha = 0.2F / sqrtf((float)item->n),
                        .beta = 1,
                        .first_weight = weight_elements(&stages[0])};
    return 2;
}

lathe_matmul_desc stage_desc(const stage *step, bool own_kernels) {
    return *LATHE_MATMUL_DESC(.m = step->m, .n = step->n, .k = step->k, .dtype = step->dtype,
                              .activation = step->activation,
                              .flags = (step->gated ? LATHE_MATMUL_GATED : 0U) |
                                       (own_kernels ? LATHE_MATMUL_OWN_KERNELS : 0U));
}

static double largest_buffer(const bench_case *item) {
    const double widest = fmax((double)item->n * (item->gated ? 2 : 1), (double)item->k);
    const double weights = (double)item->n * (double)item->k * (1 + item->gated + item->mlp);
    return fmax(weights, (double)item->m * widest) * (double)lathe_dtype_size(item->dtype);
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
    workload_rotate(base, base->blocks * block_bytes);

    lathe_stream *stream = site->context.stream;
    const size_t input_elements = (size_t)item->m * (size_t)item->k;
    CHECK(random_buffer(stream, work->input_values, input_elements, 1, &work->input));
    CHECK(random_buffer(stream, work->weight_values, base->blocks * work->block_elements,
                        base->copies, &work->weights));
    if (!site->under.mutable_weights)
        CHECK_LATHE(lathe_buffer_freeze(work->weights));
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
    free(work);
}

static lathe_status run_block(const multiplier *self, lathe_buffer *input, size_t first_weight,
                              lathe_stream *stream) {
    const matmul_workload *work = matmul_work(self);
    lathe_buffer *a = work->staged ? work->staged : input;
    lathe_status status =
        work->staged ? launch_copy(work->base.site->copier.kernel, stream, a, input) : LATHE_OK;
    for (size_t i = 0; i < work->stage_count && status == LATHE_OK; i++) {
        const stage *step = &work->stages[i];
        lathe_buffer *c = self->base.outputs[i];
        const operands these = {
            .a = a,
            .b = work->weights,
            .c = c,
            .residual = step->beta != 0 && input != c ? input : NULL,
            .b_offset = (first_weight + step->first_weight) * lathe_dtype_size(step->dtype),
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
                           (copy * blocks + i) * work->block_elements, stream);
    return status;
}

int multiplier_init(multiplier *self, const workload *work) {
    self->base.call = run_chain;
    self->base.work = work;
    for (size_t i = 0; i < matmul_work(self)->stage_count; i++) {
        const stage *step = &matmul_work(self)->stages[i];
        const size_t elements = (size_t)step->m * (size_t)step->n;
        CHECK(contestant_add_output(&self->base, elements * lathe_dtype_size(step->dtype)));
    }
    return EXIT_OK;
}
