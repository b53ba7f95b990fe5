#include "check.h"

#include <math.h>
#include <stdlib.h>

/* The `index`th of `count` places below `size`: one from each equal stretch, and both ends. */
static size_t sampled(size_t index, size_t count, size_t size, size_t salt) {
    if (index == 0 || index == count - 1)
        return index ? size - 1 : 0;
    const size_t start = index * size / count, length = (index + 1) * size / count - start;
    return start + ((index + salt * count) * 0x9e3779b97f4a7c15U >> 32) % length;
}

int sample_compute(sample *expected, sample_row_function *compute_row, void *user) {
    const size_t per_row = expected->per_row, count = expected->row_count * per_row;
    expected->elements = calloc(count, sizeof *expected->elements);
    if (!expected->elements)
        return fail_no_memory();
    double squares = 0;
    for (size_t i = 0; i < expected->row_count; i++) {
        const size_t row = expected->rows[i] = sampled(i, expected->row_count, expected->height, 0);
        sample_element *elements = expected->elements + i * per_row;
        for (size_t j = 0; j < per_row; j++)
            elements[j].column = sampled(j, per_row, expected->width, row);
        compute_row(user, row, elements, per_row);
        for (size_t j = 0; j < per_row; j++)
            squares += elements[j].value * elements[j].value;
    }
    expected->typical = fmax(sqrt(squares / (double)count), 0.25);
    return EXIT_OK;
}

static void judge_row(const sample *expected, size_t index, const float *got, verdict *worst) {
    const size_t row = expected->rows[index];
    for (size_t i = 0; i < expected->per_row; i++) {
        const sample_element wanted = expected->elements[index * expected->per_row + i];
        const double error =
            fabs(got[wanted.column] - wanted.value) / (fabs(wanted.value) + expected->typical);
        worst->squares += error * error;
        if (error > worst->error)
            *worst = (verdict){error,        row,           wanted.column, got[wanted.column],
                               wanted.value, worst->squares};
    }
    for (size_t i = 0; i < expected->width && !isinf(worst->error); i++)
        if (!isfinite(got[i]))
            *worst = (verdict){INFINITY, row, i, got[i], NAN, INFINITY};
}

int sample_check(const sample *expected, const contestant *who, verdict *worst) {
    const size_t n = expected->width, row_bytes = n * lathe_dtype_size(expected->dtype);
    float *got = malloc(n * sizeof *got + row_bytes);
    if (!got)
        return fail_no_memory();
    *worst = (verdict){0};
    lathe_status status = LATHE_OK;
    for (size_t i = 0; i < expected->row_count && status == LATHE_OK; i++) {
        status =
            lathe_buffer_read(who->work->site->context.stream, who->outputs[who->output_count - 1],
                              expected->rows[i] * row_bytes, got + n, row_bytes);
        if (status == LATHE_OK)
            status = lathe_dtype_convert(got, LATHE_F32, got + n, expected->dtype, n);
        if (status == LATHE_OK)
            judge_row(expected, i, got, worst);
    }
    free(got);
    return status == LATHE_OK ? EXIT_OK : fail_lathe();
}
