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
static double product(const workload *work, size_t block, const stage *step, const double *x,
                      size_t column) {
    const size_t k = (size_t)step->k;
    const size_t start = block * work->block_elements + step->first_weight + column * k;
    const double value =
        activate(step->activation, step->alpha * random_dot(work->weight_values, start, x, k));
    if (!step->gated)
        return value;
    return value * step->alpha * random_dot(work->weight_values, start + (size_t)step->n * k, x, k);
}

/* The `index`th of `count` places below `size`: one from each equal stretch, and both ends. */
static size_t sampled(size_t index, size_t count, size_t size, size_t salt) {
    if (index == 0 || index == count - 1)
        return index ? size - 1 : 0;
    const size_t start = index * size / count, length = (index + 1) * size / count - start;
    return start + ((index + salt * count) * 0x9e3779b97f4a7c15U >> 32) % length;
}

/* `x` holds the row of the input, with room behind it for the inner values. */
static void follow_chain(const workload *work, double *x, reference_element *elements) {
    const stage *up = &work->stages[0], *down = &work->stages[1];
    double *inner = x + up->k;
    for (size_t block = 0; block < work->blocks; block++) {
        for (size_t i = 0; i < (size_t)up->n; i++)
            inner[i] = product(work, block, up, x, i);
        for (size_t i = 0; i < (size_t)down->n; i++) {
            x[i] = down->beta * x[i] + product(work, block, down, inner, i);
            elements[i] = (reference_element){i, x[i]};
        }
    }
}

static void compute_row(const workload *work, size_t row, double *x, reference_element *elements,
                        size_t count) {
    const stage *first = &work->stages[0];
    for (size_t i = 0; i < (size_t)first->k; i++)
        x[i] = work->input_values->values[(row * (size_t)first->k + i) % RANDOM_RUN];
    if (work->stage_count > 1) {
        follow_chain(work, x, elements);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        const size_t column = sampled(i, count, (size_t)first->n, row);
        elements[i] = (reference_element){column, product(work, 0, first, x, column)};
    }
}

static double error_limit(const workload *work) {
    const stage *first = &work->stages[0];
    const int precision = first->dtype == LATHE_BF16 ? 8 : first->dtype == LATHE_F16 ? 11 : 24;
    /* An unfused peer rounds three times, and f32 sums drift with the root of their length. */
    const double block = ldexp(4, -precision) + ldexp(sqrt((double)first->k + 16), -21);
    return block * sqrt((double)work->blocks);
}

int reference_create(const workload *work, reference *expected) {
    const stage *first = &work->stages[0], *last = &work->stages[work->stage_count - 1];
    const double m = (double)last->m, n = (double)last->n, k = (double)first->k;
    const bool chain = work->stage_count > 1;
    /* A row of a chain needs every weight, so few are affordable. */
    const double rows = chain ? fmax(2, BUDGET / (double)(work->blocks * work->block_elements))
                              : fmax(64, BUDGET / (n * k));
    *expected = (reference){.row_count = (size_t)fmin(m, fmin(rows, REFERENCE_MAX_ROWS)),
                            .limit = error_limit(work)};
    const double columns = fmax(4, BUDGET / k / (double)expected->row_count);
    expected->per_row = (size_t)(chain ? n : fmin(n, columns));

    const size_t count = expected->row_count * expected->per_row;
    expected->elements = calloc(count, sizeof *expected->elements);
    double *x = calloc((size_t)(first->k + (chain ? first->n : 0)), sizeof *x);
    if (!expected->elements || !x) {
        free(x);
        return fail_no_memory();
    }
    for (size_t i = 0; i < expected->row_count; i++) {
        expected->rows[i] = sampled(i, expected->row_count, (size_t)last->m, 0);
        compute_row(work, expected->rows[i], x, expected->elements + i * expected->per_row,
                    expected->per_row);
    }
    free(x);
    double squares = 0;
    for (size_t i = 0; i < count; i++)
        squares += expected->elements[i].value * expected->elements[i].value;
    expected->typical = fmax(sqrt(squares / (double)count), 0.25);
    return EXIT_OK;
}

void reference_destroy(reference *expected) {
    free(expected->elements);
}

static void judge_row(const reference *expected, size_t index, const float *got, size_t n,
                      verdict *worst) {
    const size_t row = expected->rows[index];
    for (size_t i = 0; i < expected->per_row; i++) {
        const reference_element wanted = expected->elements[index * expected->per_row + i];
        const double error =
            fabs(got[wanted.column] - wanted.value) / (fabs(wanted.value) + expected->typical);
        if (error > worst->error)
            *worst = (verdict){error, row, wanted.column, got[wanted.column], wanted.value};
    }
    for (size_t i = 0; i < n && !isinf(worst->error); i++)
        if (!isfinite(got[i]))
            *worst = (verdict){INFINITY, row, i, got[i], NAN};
}

int reference_check(const reference *expected, const contestant *runner, lathe_stream *stream,
                    verdict *worst) {
    const size_t last = runner->work->stage_count - 1;
    const stage *step = &runner->work->stages[last];
    const size_t n = (size_t)step->n, row_bytes = n * lathe_dtype_size(step->dtype);
    float *got = malloc(n * sizeof *got + row_bytes);
    if (!got)
        return fail_no_memory();
    *worst = (verdict){0};
    lathe_status status = LATHE_OK;
    for (size_t i = 0; i < expected->row_count && status == LATHE_OK; i++) {
        status = lathe_buffer_read(stream, runner->outputs[last], expected->rows[i] * row_bytes,
                                   got + n, row_bytes);
        if (status == LATHE_OK)
            status = lathe_dtype_convert(got, LATHE_F32, got + n, step->dtype, n);
        if (status == LATHE_OK)
            judge_row(expected, i, got, n, worst);
    }
    free(got);
    return status == LATHE_OK ? EXIT_OK : fail_lathe();
}
