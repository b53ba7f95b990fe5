#include "reference.h"

#include "activations.h"
#include "fp8.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Multiply-adds to spend on a plain case's sample. */
static const double BUDGET = 1 << 24;

/* A rounding to fp8 moves an element by up to 6%. A peer makes other roundings than the reference,
 * and so does a chain, where the least difference in an input can turn one. */
static const double FP8_MEAN_LIMIT = 0.12;

/* Quantised weights are read back through lathe_weights_expand(), so many rows at a time. */
enum { BATCH_ROWS = 256 };

typedef struct computation {
    const matmul_workload *work;
    double *x;         /* the row of the input, with room behind it for a block's inner values */
    double *quantised; /* a stage's input, if it is */
    sample_element *inner; /* of a block */
    lathe_buffer *numbers, *expanded;
    float *rows;
    lathe_status status;
} computation;

static lathe_status read_rows(computation *self, size_t block, const stage *step,
                              const int32_t *numbers, size_t count) {
    lathe_stream *stream = self->work->base.site->context.stream;
    lathe_status status =
        lathe_buffer_write(stream, self->numbers, 0, numbers, count * sizeof *numbers);
    if (status == LATHE_OK)
        status = lathe_weights_expand(
            step->bank, stream,
            LATHE_EXPAND_ARGS(.to = self->expanded, .matrix = (int32_t)block,
                              .row_numbers = self->numbers, .row_count = (int64_t)count));
    if (status == LATHE_OK)
        status = lathe_buffer_read(stream, self->expanded, 0, self->rows,
                                   count * (size_t)step->k * sizeof(float));
    return status;
}

/* Up to BATCH_ROWS sums with the rows of a stage's weights, counted from row `first`. */
static void add_up(computation *self, size_t block, const stage *step, const double *x,
                   size_t first, const sample_element *elements, size_t count, double *sums) {
    const matmul_workload *work = self->work;
    const size_t k = (size_t)step->k, start = block * work->block_elements + step->first_weight;
    int32_t numbers[BATCH_ROWS];
    for (size_t i = 0; i < count; i++)
        numbers[i] = (int32_t)(first + elements[i].column);
    if (step->bank && self->status == LATHE_OK)
        self->status = read_rows(self, block, step, numbers, count);
    for (size_t i = 0; i < count; i++)
        sums[i] =
            step->alpha * (step->bank ? float_dot(self->rows + i * k, x, k)
                                      : random_dot(work->weight_values,
                                                   start + (first + elements[i].column) * k, x, k));
}

/* Elements of a stage's result, without the residual. */
static void multiply(computation *self, size_t block, const stage *step, const double *x,
                     sample_element *elements, size_t count) {
    if (step->fp8_flag) {
        memcpy(self->quantised, x, (size_t)step->k * sizeof *x);
        reference_quantise(self->quantised, step->k,
                           step->fp8_flag == LATHE_MATMUL_FP8_PER_128 ? 128 : step->k);
        x = self->quantised;
    }
    for (size_t done = 0; done < count; done += BATCH_ROWS) {
        const size_t batch = count - done < BATCH_ROWS ? count - done : BATCH_ROWS;
        double sums[BATCH_ROWS], ups[BATCH_ROWS];
        add_up(self, block, step, x, 0, elements + done, batch, sums);
        if (step->gated)
            add_up(self, block, step, x, (size_t)step->n, elements + done, batch, ups);
        for (size_t i = 0; i < batch; i++)
            elements[done + i].value =
                reference_activation(step->activation, sums[i]) * (step->gated ? ups[i] : 1);
    }
}

static void follow_chain(computation *self, sample_element *elements) {
    const stage *up = &self->work->stages[0], *down = &self->work->stages[1];
    double *x = self->x, *inner = x + up->k;
    for (size_t i = 0; i < (size_t)up->n; i++)
        self->inner[i].column = i;
    for (size_t block = 0; block < self->work->base.blocks; block++) {
        multiply(self, block, up, x, self->inner, (size_t)up->n);
        for (size_t i = 0; i < (size_t)up->n; i++)
            inner[i] = self->inner[i].value;
        multiply(self, block, down, inner, elements, (size_t)down->n);
        for (size_t i = 0; i < (size_t)down->n; i++)
            x[i] = elements[i].value += down->beta * x[i];
    }
}

static void compute_row(void *user, size_t row, sample_element *elements, size_t count) {
    computation *self = user;
    const stage *first = &self->work->stages[0];
    for (size_t i = 0; i < (size_t)first->k; i++)
        self->x[i] = self->work->input_values->values[(row * (size_t)first->k + i) % RANDOM_RUN];
    if (self->work->stage_count > 1)
        follow_chain(self, elements);
    else
        multiply(self, 0, first, self->x, elements, count);
}

static int compute(computation *self, sample *expected) {
    const stage *first = &self->work->stages[0];
    const size_t k = (size_t)first->k, inner = self->work->stage_count > 1 ? (size_t)first->n : 1;
    self->x = calloc(k + inner, sizeof *self->x);
    self->inner = calloc(inner, sizeof *self->inner);
    self->quantised = calloc(k + inner, sizeof *self->quantised);
    if (!self->x || !self->quantised || !self->inner)
        return fail_no_memory();
    if (first->bank) {
        lathe_stream *stream = self->work->base.site->context.stream;
        const size_t rows = self->work->stage_count > 1 || expected->per_row > BATCH_ROWS
                                ? BATCH_ROWS
                                : expected->per_row;
        const size_t size = rows * (k > inner ? k : inner) * sizeof(float);
        CHECK_LATHE(lathe_buffer_create(
            stream, LATHE_BUFFER_DESC(.size = sizeof(int32_t[BATCH_ROWS])), &self->numbers));
        CHECK_LATHE(lathe_buffer_create(stream, LATHE_BUFFER_DESC(.size = size), &self->expanded));
        if (!(self->rows = calloc(1, size)))
            return fail_no_memory();
    }
    CHECK(sample_compute(expected, compute_row, self));
    CHECK_LATHE(self->status);
    return EXIT_OK;
}

static double error_limit(const matmul_workload *work) {
    const stage *first = &work->stages[0];
    const int precision = first->dtype == LATHE_BF16 ? 8 : first->dtype == LATHE_F16 ? 11 : 24;
    /* An unfused peer rounds three times, and f32 sums drift with the root of their length. */
    const double block = ldexp(4, -precision) + ldexp(sqrt((double)first->k + 16), -21);
    /* Tensor cores keep about 14 bits of a sum of fp8. */
    return (block + (first->fp8_flag ? 0x1p-8 : 0)) * sqrt((double)work->base.blocks);
}

int matmul_expect(const workload *base, sample *expected) {
    const matmul_workload *work = (const matmul_workload *)base;
    const stage *first = &work->stages[0], *last = &work->stages[work->stage_count - 1];
    const double m = (double)last->m, n = (double)last->n, k = (double)first->k;
    const bool chain = work->stage_count > 1;
    /* A row of a chain needs every weight, so few are affordable. */
    const double rows = chain ? fmax(2, BUDGET / (double)(base->blocks * work->block_elements))
                              : fmax(64, BUDGET / (n * k));
    *expected = (sample){.height = (size_t)last->m,
                         .width = (size_t)last->n,
                         .dtype = last->dtype,
                         .limit = error_limit(work),
                         .our_mean_limit = first->fp8_flag && chain ? FP8_MEAN_LIMIT : 0,
                         .peer_mean_limit = first->fp8_flag ? FP8_MEAN_LIMIT : 0,
                         .row_count = (size_t)fmin(m, fmin(rows, SAMPLE_MAX_ROWS))};
    const double columns = fmax(4, BUDGET / k / (double)expected->row_count);
    expected->per_row = (size_t)(chain ? n : fmin(n, columns));

    computation self = {.work = work};
    const int status = compute(&self, expected);
    free(self.x);
    free(self.inner);
    free(self.quantised);
    free(self.rows);
    lathe_buffer_release(self.numbers);
    lathe_buffer_release(self.expanded);
    return status;
}
