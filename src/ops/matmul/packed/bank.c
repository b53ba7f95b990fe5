#include "ops/matmul/packed/bank.h"

#include "ops/matmul/modes.h"

enum { ALIGNMENT = 256 };

/* Like `weights`, but with that many matrices and no memory. It holds no references. */
static lathe_weights resized(const lathe_weights *weights, uint64_t matrices) {
    lathe_weights bank = {.info = weights->info,
                          .form = weights->form,
                          .act_order = weights->act_order,
                          .columns_hash = weights->columns_hash};
    bank.info.matrices = (int64_t)matrices;
    return bank;
}

/* Fills each of a bank's three arrays with the first matrix's part of it, over and over. */
static lathe_status repeat(lathe_stream *stream, const lathe_weights *from, lathe_weights *bank) {
    const packed_matrix source = weights_matrix(from, 0);
    const packed_matrix first = weights_matrix(bank, 0), second = weights_matrix(bank, 1);
    const int64_t arrays[][3] = {{source.strips_at, first.strips_at, second.strips_at},
                                 {source.row_scales_at, first.row_scales_at, second.row_scales_at},
                                 {source.columns_at, first.columns_at, second.columns_at}};
    for (size_t i = 0; i < COUNT_OF(arrays); i++) {
        const size_t start = (size_t)arrays[i][1], each = (size_t)arrays[i][2] - start;
        const size_t all = each * (size_t)bank->info.matrices;
        if (each)
            TRY(lathe_buffer_copy(stream, bank->buffer, start, from->buffer, (size_t)arrays[i][0],
                                  each));
        for (size_t done = each; done < all; done *= 2)
            TRY(lathe_buffer_copy(stream, bank->buffer, start + done, bank->buffer, start,
                                  MIN(done, all - done)));
    }
    return LATHE_OK;
}

lathe_status bank_make(testbed *bed, const lathe_matmul_desc *desc, size_t row_count,
                       tuning_bank *bank) {
    const matmul_problem *problem = bed->task.problem;
    *bank = (tuning_bank){.originals = {desc->weights, desc->gate_weights},
                          .matrices = problem->stride_b ? (uint64_t)product_count(problem) : 1};
    const size_t count = desc->gate_weights ? 2 : 1;
    const lathe_weights one = resized(desc->weights, bank->matrices);
    const size_t each = ROUND_UP(weights_bytes(&one), ALIGNMENT);
    TRY(testbed_allocate(bed, row_count * sizeof(int32_t), &bank->row_numbers));
    TRY(testbed_allocate(bed, row_count * (size_t)one.info.k * sizeof(float), &bank->rows));
    lathe_buffer *memory;
    TRY(testbed_allocate_copies(bed, count * each, &memory));
    for (size_t i = 0; i < count; i++) {
        lathe_weights *copies = &bank->copies[i];
        *copies = resized(bank->originals[i], bed->copies * bank->matrices);
        TRY(lathe_buffer_view(memory, i * bed->copies * each, bed->copies * each, &copies->buffer));
        TRY(repeat(bed->stream, bank->originals[i], copies));
    }
    return lathe_buffer_freeze(memory);
}

void bank_release(tuning_bank *bank) {
    lathe_buffer_release(bank->copies[0].buffer);
    lathe_buffer_release(bank->copies[1].buffer);
}

void bank_set_args(const tuning_bank *bank, uint64_t copy, lathe_matmul_args *args) {
    args->weights = (lathe_weights *)&bank->copies[0];
    args->gate_weights = bank->originals[1] ? (lathe_weights *)&bank->copies[1] : NULL;
    args->matrix = (int64_t)(copy * bank->matrices);
}

lathe_status bank_read_rows(const testbed *bed, const tuning_bank *bank, bool gate,
                            const int64_t *columns, float *values) {
    const matmul_problem *problem = bed->task.problem;
    const bool apart = bank->originals[1];
    const int64_t first = problem->gated && !apart && !gate ? problem->n : 0;
    const size_t count = lathe_buffer_size(bank->row_numbers) / sizeof(int32_t);
    int32_t *numbers = (int32_t *)values; /* only until they are written */
    for (size_t i = 0; i < count; i++)
        numbers[i] = (int32_t)(first + columns[i]);
    TRY(lathe_buffer_write(bed->stream, bank->row_numbers, 0, numbers, count * sizeof *numbers));
    TRY(lathe_weights_expand(bank->originals[gate && apart], bed->stream,
                             LATHE_EXPAND_ARGS(.to = bank->rows, .row_numbers = bank->row_numbers,
                                               .row_count = (int64_t)count)));
    return lathe_buffer_read(bed->stream, bank->rows, 0, values, lathe_buffer_size(bank->rows));
}
