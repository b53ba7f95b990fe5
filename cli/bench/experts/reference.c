/* What an expert block must give under its first routing, in f64. */
#include "activations.h"
#include "bench/harness/weight_rows.h"
#include "workload.h"

#include <math.h>
#include <stdlib.h>

/* Multiply-adds to spend on the sample. A token needs all of its experts' first weights. */
static const double BUDGET = 1 << 26;

typedef struct computation {
    const experts_workload *work;
    row_reader reader;
    double *x, *hidden;
} computation;

static weights_source source_of(const experts_workload *work, bool down, int64_t expert) {
    const bench_case *of = &work->of;
    return (weights_source){.bank = of->weights.format ? (down ? work->down : work->up)[0] : NULL,
                            .matrix = expert,
                            .run = &work->base.site->data.weights[of->dtype],
                            .start = (size_t)(expert * of->n * of->k) << !down,
                            .k = (size_t)(down ? of->n : of->k)};
}

static void find_hidden(computation *self, int64_t expert) {
    const weights_source up = source_of(self->work, false, expert);
    const size_t inner = (size_t)self->work->of.n;
    for (size_t done = 0; done < inner; done += ROWS_AT_ONCE / 2) {
        const size_t count = inner - done < ROWS_AT_ONCE / 2 ? inner - done : ROWS_AT_ONCE / 2;
        int32_t rows[ROWS_AT_ONCE];
        double sums[ROWS_AT_ONCE];
        for (size_t i = 0; i < 2 * count; i++)
            rows[i] = (int32_t)(done + i / 2 + i % 2 * inner);
        multiply_rows(&self->reader, &up, rows, 2 * count, self->x, sums);
        for (size_t i = 0; i < count; i++)
            self->hidden[done + i] =
                reference_activation(self->work->of.activation, sums[2 * i]) * sums[2 * i + 1];
    }
}

static bool is_chosen(const bench_case *of, const float *logits, int64_t expert) {
    int64_t better = 0;
    for (int64_t other = 0; other < of->experts; other++)
        better += other < expert ? logits[other] >= logits[expert] : logits[other] > logits[expert];
    return better < of->top_k;
}

static void compute_row(void *user, size_t row, sample_element *elements, size_t count) {
    computation *self = user;
    const bench_case *of = &self->work->of;
    const float *logits = self->work->first_logits + row * (size_t)of->experts;
    for (size_t i = 0; i < (size_t)of->k; i++)
        self->x[i] = self->work->x_values.values[(row * (size_t)of->k + i) % RANDOM_RUN];
    int32_t columns[ROWS_AT_ONCE];
    for (size_t i = 0; i < count; i++)
        columns[i] = (int32_t)elements[i].column;
    double total = 0, sums[ROWS_AT_ONCE];
    for (int64_t expert = 0; expert < of->experts; expert++) {
        if (!is_chosen(of, logits, expert))
            continue;
        const weights_source down = source_of(self->work, true, expert);
        const double score = exp((double)logits[expert]);
        find_hidden(self, expert);
        multiply_rows(&self->reader, &down, columns, count, self->hidden, sums);
        for (size_t i = 0; i < count; i++)
            elements[i].value += score * sums[i];
        total += score;
    }
    for (size_t i = 0; i < count; i++)
        elements[i].value = elements[i].value / total + self->x[columns[i]];
}

int experts_expect(const workload *base, sample *expected) {
    const experts_workload *work = (const experts_workload *)base;
    const bench_case *of = &work->of;
    const double rows = fmax(2, BUDGET / (2 * (double)(of->top_k * of->n) * (double)of->k));
    const int precision = of->dtype == LATHE_BF16 ? 8 : of->dtype == LATHE_F16 ? 11 : 24;
    *expected = (sample){.height = (size_t)of->m,
                         .width = (size_t)of->k,
                         .dtype = of->dtype,
                         /* The weights, the hidden values, each result and the sum are rounded. */
                         .limit = ldexp(8, -precision) + ldexp(sqrt((double)(of->k + of->n)), -21),
                         .row_count = (size_t)fmin((double)of->m, fmin(rows, SAMPLE_MAX_ROWS)),
                         .per_row = (size_t)fmin((double)of->k, ROWS_AT_ONCE)};
    computation self = {.work = work,
                        .reader.stream = base->site->context.stream,
                        .x = malloc((size_t)(of->k + of->n) * sizeof(double))};
    if (!self.x)
        return fail_no_memory();
    self.hidden = self.x + of->k;
    const int status = sample_compute(expected, compute_row, &self);
    free(self.x);
    row_reader_free(&self.reader);
    return status == EXIT_OK ? self.reader.status : status;
}
