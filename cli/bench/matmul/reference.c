#include "reference.h"

#include "activations.h"
#include "bench/harness/weight_rows.h"
#include "fp8.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Multiply-adds to spend on a plain case's sample. */
static const double BUDGET = 1 << 24;

/* A rounding to fp8 moves an element by up to 6%. A peer makes other roundings than the reference,
 * and so does a chain, where the least difference in an input can turn one. */
static const double FP8_MEAN_LIMIT = 0.12;

typedef struct computation {
    const matmul_workload *work;
    double *x;         /* the row of the input, with room behind it for a block's inner values */
    double *quantised; /* a stage's input, if it is */
    sample_element *inner; /* of a block */
    size_t product;        /* of a batch, that the row belongs to */
    row_reader reader;
} computation;

/* Up to ROWS_AT_ONCE sums with the rows of a stage's first matrix, or of its second if gated. */
static void add_up(computation *self, size_t block, const stage *step, const double *x, bool second,
                   const sample_element *elements, size_t count, double *sums) {
    const size_t n = (size_t)step->n, k = (size_t)step->k;
    const weights_source from = {.bank = step->bank,
                                 .matrix = (int64_t)(block + self->product),
                                 .run = self->work->weight_values,
                                 .start = block * self->work->block_elements + step->first_weight +
                                          ((self->product << step->gated) + second) * n * k,
                                 .k = k,
                                 .k_step = step->b_layout == LATHE_LAYOUT_KN ? n : 1};
    int32_t rows[ROWS_AT_ONCE];
    for (size_t i = 0; i < count; i++)
        rows[i] = (int32_t)((step->bank && second ? n : 0) + elements[i].column);
    multiply_rows(&self->reader, &from, rows, count, x, sums);
    for (size_t i = 0; i < count; i++)
        sums[i] *= step->alpha;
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
    for (size_t done = 0; done < count; done += ROWS_AT_ONCE) {
        const size_t batch = count - done < ROWS_AT_ONCE ? count - done : ROWS_AT_ONCE;
        double sums[ROWS_AT_ONCE], ups[ROWS_AT_ONCE];
        add_up(self, block, step, x, false, elements + done, batch, sums);
        if (step->gated)
            add_up(self, block, step, x, true, elements + done, batch, ups);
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
    self->product = row / (size_t)first->m;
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
    CHECK(sample_compute(expected, compute_row, self));
    return self->reader.status;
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
    const double m = (double)(last->products * last->m), n = (double)last->n, k = (double)first->k;
    const bool chain = work->stage_count > 1;
    /* A row of a chain needs every weight, so few are affordable. */
    const double rows = chain ? fmax(2, BUDGET / (double)(base->blocks * work->block_elements))
                              : fmax(64, BUDGET / (n * k));
    *expected = (sample){.height = (size_t)m,
                         .width = (size_t)last->n,
                         .dtype = last->dtype,
                         .limit = error_limit(work),
                         .our_mean_limit = first->fp8_flag && chain ? FP8_MEAN_LIMIT : 0,
                         .peer_mean_limit = first->fp8_flag ? FP8_MEAN_LIMIT : 0,
                         .row_count = (size_t)fmin(m, fmin(rows, SAMPLE_MAX_ROWS))};
    const double columns = fmax(4, BUDGET / k / (double)expected->row_count);
    expected->per_row = (size_t)(chain ? n : fmin(n, columns));

    computation self = {.work = work, .reader.stream = base->site->context.stream};
    const int status = compute(&self, expected);
    free(self.x);
    free(self.inner);
    free(self.quantised);
    row_reader_free(&self.reader);
    return status;
}
