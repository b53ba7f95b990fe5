#include "reference.h"

#include <math.h>
#include <stdlib.h>

/* Multiply-adds to spend on a plain case's sample. */
static const double BUDGET = 1 << 24;

static double activate(lathe_activation activation, double x) {
    switch (activation) {
    case LATHE_ACTIVATION_RELU: return fmax(x, 0);
    case LATHE_ACTIVATION_GELU: return x * erfc(-x * M_SQRT1_2) / 2;
    case LATHE_ACTIVATION_GELU_TANH:
        return x * (1 + tanh(sqrt(M_2_PI) * (x + 0.044715 * x * x * x))) / 2;
    case LATHE_ACTIVATION_SILU: return x / (1 + exp(-x));
    default: return x;
    }
}

/* One element of a stage's result, without the residual. */
static double product(const matmul_workload *work, size_t block, const stage *step, const double *x,
                      size_t column) {
    const size_t k = (size_t)step->k;
    const size_t start = block * work->block_elements + step->first_weight + column * k;
    const double value =
        activate(step->activation, step->alpha * random_dot(work->weight_values, start, x, k));
    if (!step->gated)
        return value;
    return value * step->alpha * random_dot(work->weight_values, start + (size_t)step->n * k, x, k);
}

/* `x` holds the row of the input, with room behind it for the inner values. */
static void follow_chain(const matmul_workload *work, double *x, sample_element *elements) {
    const stage *up = &work->stages[0], *down = &work->stages[1];
    double *inner = x + up->k;
    for (size_t block = 0; block < work->base.blocks; block++) {
        for (size_t i = 0; i < (size_t)up->n; i++)
            inner[i] = product(work, block, up, x, i);
        for (size_t i = 0; i < (size_t)down->n; i++) {
            x[i] = down->beta * x[i] + product(work, block, down, inner, i);
            elements[i].value = x[i];
        }
    }
}

typedef struct computation {
    const matmul_workload *work;
    double *x;
} computation;

static void compute_row(void *user, size_t row, sample_element *elements, size_t count) {
    const matmul_workload *work = ((computation *)user)->work;
    double *x = ((computation *)user)->x;
    const stage *first = &work->stages[0];
    for (size_t i = 0; i < (size_t)first->k; i++)
        x[i] = work->input_values->values[(row * (size_t)first->k + i) % RANDOM_RUN];
    if (work->stage_count > 1) {
        follow_chain(work, x, elements);
        return;
    }
    for (size_t i = 0; i < count; i++)
        elements[i].value = product(work, 0, first, x, elements[i].column);
}

static double error_limit(const matmul_workload *work) {
    const stage *first = &work->stages[0];
    const int precision = first->dtype == LATHE_BF16 ? 8 : first->dtype == LATHE_F16 ? 11 : 24;
    /* An unfused peer rounds three times, and f32 sums drift with the root of their length. */
    const double block = ldexp(4, -precision) + ldexp(sqrt((double)first->k + 16), -21);
    return block * sqrt((double)work->base.blocks);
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
                         .row_count = (size_t)fmin(m, fmin(rows, SAMPLE_MAX_ROWS))};
    const double columns = fmax(4, BUDGET / k / (double)expected->row_count);
    expected->per_row = (size_t)(chain ? n : fmin(n, columns));

    double *x = calloc((size_t)(first->k + (chain ? first->n : 0)), sizeof *x);
    if (!x)
        return fail_no_memory();
    const int status = sample_compute(expected, compute_row, &(computation){work, x});
    free(x);
    return status;
}
