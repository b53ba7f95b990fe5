#include "weight_rows.h"

#include <stdlib.h>

void row_reader_free(row_reader *reader) {
    lathe_buffer_release(reader->numbers);
    lathe_buffer_release(reader->expanded);
    free(reader->rows);
    *reader = (row_reader){.stream = reader->stream, .status = reader->status};
}

static int read_rows(row_reader *reader, const weights_source *from, const int32_t *rows,
                     size_t count) {
    lathe_stream *stream = reader->stream;
    const size_t size = count * from->k * sizeof(float);
    if (!reader->expanded || lathe_buffer_size(reader->expanded) < size) {
        row_reader_free(reader);
        CHECK_LATHE(lathe_buffer_create(
            stream, LATHE_BUFFER_DESC(.size = sizeof(int32_t[ROWS_AT_ONCE])), &reader->numbers));
        CHECK_LATHE(
            lathe_buffer_create(stream, LATHE_BUFFER_DESC(.size = size), &reader->expanded));
        if (!(reader->rows = malloc(size)))
            return fail_no_memory();
    }
    CHECK_LATHE(lathe_buffer_write(stream, reader->numbers, 0, rows, count * sizeof *rows));
    CHECK_LATHE(lathe_weights_expand(
        from->bank, stream,
        LATHE_EXPAND_ARGS(.to = reader->expanded, .matrix = (int32_t)from->matrix,
                          .row_numbers = reader->numbers, .row_count = (int64_t)count)));
    CHECK_LATHE(lathe_buffer_read(stream, reader->expanded, 0, reader->rows, size));
    return EXIT_OK;
}

static double dense_sum(const weights_source *from, size_t row, const double *x) {
    if (from->k_step <= 1)
        return random_dot(from->run, from->start + row * from->k, x, from->k);
    double sum = 0;
    for (size_t i = 0; i < from->k; i++)
        sum += x[i] * from->run->values[(from->start + i * from->k_step + row) % RANDOM_RUN];
    return sum;
}

void multiply_rows(row_reader *reader, const weights_source *from, const int32_t *rows,
                   size_t count, const double *x, double *sums) {
    if (from->bank && reader->status == EXIT_OK)
        reader->status = read_rows(reader, from, rows, count);
    for (size_t i = 0; i < count; i++)
        sums[i] = reader->status != EXIT_OK ? 0
                  : from->bank              ? float_dot(reader->rows + i * from->k, x, from->k)
                                            : dense_sum(from, (size_t)rows[i], x);
}
