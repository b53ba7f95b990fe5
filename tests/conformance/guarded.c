#include "conformance/guarded.h"

#include "base/util.h"

#include <stdlib.h>
#include <string.h>

void *allocate_or_abort(size_t size) {
    void *memory = malloc(size);
    if (!memory)
        abort();
    return memory;
}

static void poison(unsigned char *image, size_t size, uint16_t pattern) {
    memcpy(image, &pattern, sizeof pattern);
    for (size_t done = sizeof pattern; done < size; done *= 2)
        memcpy(image + done, image, MIN(done, size - done));
}

static size_t room_for(const host_matrix *x) {
    return ROUND_UP((size_t)(x->rows * x->stride) * lathe_dtype_size(x->dtype), GUARD) + 2 * GUARD;
}

static size_t start_of(lathe_dtype dtype, bool misaligned) {
    return GUARD + (misaligned ? 3 * lathe_dtype_size(dtype) : 0);
}

static void draw(unsigned char *image, const host_matrix *x) {
    float *row = allocate_or_abort((size_t)x->columns * sizeof *row);
    for (int64_t r = 0; r < x->rows; r++) {
        for (int64_t c = 0; c < x->columns; c++)
            row[c] = x->values[x->transposed ? c * x->rows + r : r * x->columns + c];
        assert_ok(lathe_dtype_convert(image + (size_t)(r * x->stride) * lathe_dtype_size(x->dtype),
                                      x->dtype, row, LATHE_F32, (size_t)x->columns));
    }
    free(row);
}

void upload_guarded(const fixture *f, const host_matrix *matrices, size_t count, bool misaligned,
                    placed *const *places) {
    const size_t room = room_for(matrices), start = start_of(matrices->dtype, misaligned);
    unsigned char *image = allocate_or_abort(count * room);
    poison(image, count * room, INPUT_POISON);
    for (size_t i = 0; i < count; i++)
        draw(image + i * room + start, &matrices[i]);
    lathe_buffer *buffer;
    assert_ok(lathe_buffer_create(f->stream, LATHE_BUFFER_DESC(.size = count * room, .data = image),
                                  &buffer));
    for (size_t i = 0; i < count; i++)
        *places[i] = (placed){lathe_buffer_retain(buffer), i * room + start};
    lathe_buffer_release(buffer);
    free(image);
}

void upload_both(const fixture *f, const host_matrix *matrix, placed places[2]) {
    for (int misaligned = 0; matrix->values && misaligned < 2; misaligned++)
        upload_guarded(f, matrix, 1, misaligned, (placed *[]){&places[misaligned]});
}

void output_create(const fixture *f, const host_matrix *largest, guarded_output *output) {
    const size_t bytes = room_for(largest);
    *output = (guarded_output){.bytes = bytes,
                               .before = allocate_or_abort(bytes),
                               .after = allocate_or_abort(bytes),
                               .result = allocate_or_abort(bytes)};
    for (size_t i = 0; i < COUNT_OF(output->buffers); i++)
        assert_ok(
            lathe_buffer_create(f->stream, LATHE_BUFFER_DESC(.size = bytes), &output->buffers[i]));
    assert_ok(lathe_stream_create(f->device, NULL, &output->second_stream));
}

void output_release(guarded_output *output) {
    for (size_t i = 0; i < COUNT_OF(output->buffers); i++)
        lathe_buffer_release(output->buffers[i]);
    lathe_stream_release(output->second_stream);
    free(output->before);
    free(output->after);
    free(output->result);
}

void output_reset(const fixture *f, guarded_output *output, const host_matrix *matrix,
                  bool misaligned) {
    output->matrix = *matrix;
    output->offset = start_of(matrix->dtype, misaligned);
    poison(output->before, output->bytes, OUTPUT_POISON);
    if (matrix->values)
        draw(output->before + output->offset, matrix);
    assert_ok(lathe_buffer_write(f->stream, output->buffers[0], 0, output->before, output->bytes));
}
