#include "workload.h"

#include "helpers.h"

#include <math.h>

enum { CHAIN_BLOCKS = 16, ALIGNED_ELEMENTS = 128 };

static const double MIB = 1 << 20;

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

int random_runs_make(random_runs *data, lathe_dtype dtype) {
    CHECK(random_run_make(&data->inputs[dtype], dtype, 1));
    return random_run_make(&data->weights[dtype], dtype, 2);
}

void random_runs_free(random_runs *data) {
    for (int dtype = 0; dtype <= LATHE_BF16; dtype++) {
        random_run_free(&data->inputs[dtype]);
        random_run_free(&data->weights[dtype]);
    }
}

static size_t copies_for_cold(const lathe_device_info *device, double bytes) {
    double copies =
        ceil(4 * (device->cache_bytes ? (double)device->cache_bytes : 32 * MIB) / bytes);
    /* Replacement hints can keep a share of a short rotation cached, so go further where cheap. */
    if (device->kind == LATHE_KIND_GPU) {
        const double spare = fmin(1024 * MIB, (double)device->max_buffer_bytes / 2);
        copies = fmax(copies, fmin(floor(spare / bytes), 256));
    }
    return (size_t)fmin(copies, LATHE_MEASURE_MAX_PERIOD);
}

/* In floating point, so that absurd sizes cannot wrap around. */
static int check_size(const lathe_device_info *device, const bench_case *item) {
    const double widest = fmax((double)item->n * (item->gated ? 2 : 1), (double)item->k);
    const double weights = (double)item->n * (double)item->k * (1 + item->gated + item->mlp);
    const double bytes =
        fmax(weights, (double)item->m * widest) * (double)lathe_dtype_size(item->dtype);
    char limit[BYTES_TEXT];
    if (bytes > (double)device->max_buffer_bytes)
        return fail("%s needs a buffer of %.4g GiB, and this device's largest is %s", item->name,
                    bytes / (1024 * MIB), bytes_text(device->max_buffer_bytes, limit));
    return EXIT_OK;
}

int workload_create(const device_context *context, random_runs *data, const bench_case *item,
                    conditions under, lathe_kernel *copier, workload *work) {
    random_run *inputs = &data->inputs[item->dtype], *weights = &data->weights[item->dtype];
    *work = (workload){.input_values = inputs, .weight_values = weights, .copier = copier};
    CHECK(check_size(&context->info, item));
    CHECK(random_runs_make(data, item->dtype));

    work->stage_count = case_stages(item, work->stages);
    const stage *last = &work->stages[work->stage_count - 1];
    work->block_elements = last->first_weight + weight_elements(last);
    const double block_bytes = (double)(work->block_elements * lathe_dtype_size(item->dtype));
    work->blocks = item->mlp ? (size_t)fmax(2, fmin(CHAIN_BLOCKS, 1024 * MIB / block_bytes)) : 1;
    work->copies =
        under.hot ? 1 : copies_for_cold(&context->info, block_bytes * (double)work->blocks);

    const size_t input_elements = (size_t)item->m * (size_t)item->k;
    CHECK(random_buffer(context->stream, inputs, input_elements, 1, &work->input));
    CHECK(random_buffer(context->stream, weights, work->blocks * work->block_elements, work->copies,
                        &work->weights));
    if (!under.mutable_weights)
        CHECK_LATHE(lathe_buffer_freeze(work->weights));
    if (under.after_kernel)
        CHECK_LATHE(lathe_buffer_create(
            context->stream,
            LATHE_BUFFER_DESC(.size = lathe_buffer_size(work->input), .flags = LATHE_BUFFER_ZEROED),
            &work->staged));
    return EXIT_OK;
}

void workload_destroy(workload *work) {
    lathe_buffer_release(work->input);
    lathe_buffer_release(work->weights);
    lathe_buffer_release(work->staged);
}

int contestant_create(contestant *self, const workload *work, lathe_stream *stream) {
    self->work = work;
    for (size_t i = 0; i < work->stage_count; i++) {
        const stage *step = &work->stages[i];
        const size_t size = (size_t)step->m * (size_t)step->n * lathe_dtype_size(step->dtype);
        CHECK_LATHE(
            lathe_buffer_create(stream, LATHE_BUFFER_DESC(.size = size), &self->outputs[i]));
    }
    return EXIT_OK;
}

void contestant_destroy(contestant *self) {
    for (size_t i = 0; i < MAX_STAGES; i++)
        lathe_buffer_release(self->outputs[i]);
}

int contestant_poison(const contestant *self, lathe_stream *stream) {
    const uint16_t all_ones = UINT16_MAX;
    for (size_t i = 0; i < self->work->stage_count; i++)
        CHECK_LATHE(lathe_buffer_fill(stream, self->outputs[i], 0,
                                      lathe_buffer_size(self->outputs[i]), &all_ones, 2));
    return EXIT_OK;
}

static lathe_status run_block(const contestant *self, lathe_buffer *input, size_t first_weight,
                              lathe_stream *stream) {
    const workload *work = self->work;
    lathe_buffer *a = work->staged ? work->staged : input;
    lathe_status status = work->staged ? launch_copy(work->copier, stream, a, input) : LATHE_OK;
    for (size_t i = 0; i < work->stage_count && status == LATHE_OK; i++) {
        const stage *step = &work->stages[i];
        const operands these = {
            .a = a,
            .b = work->weights,
            .c = self->outputs[i],
            .residual = step->beta != 0 && input != self->outputs[i] ? input : NULL,
            .b_offset = (first_weight + step->first_weight) * lathe_dtype_size(step->dtype),
        };
        status = self->multiply(self, i, &these, stream);
        a = these.c;
    }
    return status;
}

lathe_status contestant_call(void *user, uint64_t iteration, lathe_stream *stream) {
    const contestant *self = user;
    const workload *work = self->work;
    const size_t first_block = iteration % work->copies * work->blocks;
    lathe_status status = LATHE_OK;
    for (size_t i = 0; i < work->blocks && status == LATHE_OK; i++)
        status = run_block(self, i ? self->outputs[work->stage_count - 1] : work->input,
                           (first_block + i) * work->block_elements, stream);
    return status;
}

lathe_status contestant_try(contestant *self, lathe_stream *stream) {
    const lathe_status status = contestant_call(self, 0, stream);
    return status == LATHE_OK ? lathe_stream_synchronize(stream) : status;
}
