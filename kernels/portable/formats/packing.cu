// Packing and expanding, on CUDA and OpenCL. Formats and shapes are arguments, so one build serves
// every layer of every model.
#include "formats/file.h"
#include "formats/rounding.h"

// Sixteen groups of f32 scales and zero points, then codes of 8 bits.
#define MAX_RECORD_WORDS ((STRIP_ROWS * 16 * 5 + STRIP_ROWS * RECORD_DEPTH) / 4)

LATHE_FUNCTION void write_bytes(LATHE_LOCAL uint8_t *to, unsigned value, int count) {
    for (int i = 0; i < count; i++)
        to[i] = (uint8_t)(value >> 8 * i);
}

// One row's part of the header of the record that starts at `k`.
LATHE_FUNCTION void pack_header(const pack_job *job, file_tensors file, LATHE_LOCAL uint8_t *header,
                                unsigned row, unsigned from, unsigned k) {
    const weights_form form = job->to.form;
    if (form.scales == SCALES_NONE || (form.scales == SCALES_BLOCK && row > 0))
        return;
    if (form.scales == SCALES_Q4_K) {
        for (unsigned word = 0; word < 4; word++)
            write_bytes(header + 4 * q4_k_word(form, row, word),
                        read_bytes(gguf_block(job, file, from, k) + 4 * word, 4), 4);
        return;
    }
    if (form.scales == SCALES_Q6_K)
        write_bytes(header + second_array(form) + 2 * scale_slot(form, row, 0, 1),
                    read_bytes(gguf_block(job, file, from, k) + 208, 2), 2);
    const unsigned groups = record_groups(form);
    const int size = scale_bytes(form);
    for (unsigned group = 0; group < groups && k < job->to.k; group++, k += form.group) {
        const unsigned slot =
            form.scales == SCALES_BLOCK ? group : scale_slot(form, row, group, groups);
        write_bytes(header + size * slot, file_scale(job, file, from, k), size);
        if (form.zeros)
            header[second_array(form) + slot] = (uint8_t)file_zero(job, file, from, k / job->group);
    }
}

// One row's part of the piece that starts at `start`. Past K's end, the code is the group's zero.
LATHE_FUNCTION void pack_codes(const pack_job *job, file_tensors file, global_words columns,
                               LATHE_LOCAL uint32_t *piece, unsigned row, unsigned from,
                               unsigned start) {
    const weights_form form = job->to.form;
    const unsigned end = (unsigned)job->to.k;
    for (unsigned i = 0; i < PIECE_DEPTH; i++) {
        const unsigned k = start + i;
        unsigned code;
        if (k < end)
            code = file_code(job, file, from, job->to.act_order ? columns[k] : k);
        else if (form.zeros && k / form.group > (end - 1) / form.group)
            code = 0;
        else
            code = file_zero(job, file, from, job->groups - 1);
        const bit_place low = low_place(form, row, i);
        piece[low.word] |= (code & ((1u << low_bits(form)) - 1)) << low.shift;
        if (form.bits > low_bits(form)) {
            const bit_place high = high_place(form, row, i);
            piece[high.word] |= code >> 4 << high.shift;
        }
    }
}

// A block builds one record in local memory; a thread takes rows g and g + 8 of one piece. The
// weights start as zeros and the record is ORed in, since two stacked parts may share a strip.
LATHE_KERNEL void pack(LATHE_GLOBAL uint8_t *weights, global_bytes values, global_bytes scales,
                       global_bytes zeros, global_bytes global_scale, pack_job job) {
    LATHE_SHARED uint32_t record[MAX_RECORD_WORDS];
    const weights_form form = job.to.form;
    const file_tensors file = {values + job.values_at, scales + job.scales_at, zeros + job.zeros_at,
                               global_scale + job.global_scale_at};
    const unsigned records = (unsigned)((job.to.k + RECORD_DEPTH - 1) / RECORD_DEPTH);
    const unsigned index = lathe_group_id(0) % records, k = index * RECORD_DEPTH;
    const int64_t strip = job.first_row / STRIP_ROWS + lathe_group_id(0) / records;
    const unsigned pieces_left = (unsigned)((job.to.k - k + PIECE_DEPTH - 1) / PIECE_DEPTH);
    const unsigned pieces = pieces_left < RECORD_PIECES ? pieces_left : RECORD_PIECES;
    const unsigned words = (header_bytes(form) + pieces * piece_bytes(form)) / 4;
    const unsigned thread = lathe_local_id(0), piece = thread / 8;

    for (unsigned i = thread; i < words; i += PACK_THREADS)
        record[i] = 0;
    lathe_barrier();
    for (unsigned row = thread % 8; row < STRIP_ROWS; row += 8) {
        const int64_t packed_row = strip * STRIP_ROWS + row, own = packed_row - job.first_row;
        if (own < 0 || own >= job.n || piece >= pieces)
            continue;
        const unsigned from = file_row(&job, own);
        if (piece == 0)
            pack_header(&job, file, (LATHE_LOCAL uint8_t *)record, row, from, k);
        if (piece == 0 && index == 0 && form.row_scales)
            ((LATHE_GLOBAL float *)(weights + job.to.row_scales_at))[packed_row] =
                file_row_scale(&job, file, from);
        pack_codes(&job, file, (global_words)(weights + job.to.columns_at),
                   record + (header_bytes(form) + piece * piece_bytes(form)) / 4, row, from,
                   k + piece * PIECE_DEPTH);
    }
    lathe_barrier();
    LATHE_GLOBAL uint32_t *to =
        (LATHE_GLOBAL uint32_t *)(weights + job.to.strips_at + strip * strip_bytes(form, job.to.k) +
                                  (int64_t)index * record_bytes(form));
    for (unsigned i = thread; i < words; i += PACK_THREADS)
        to[i] |= record[i];
}

// The kernels below have a thread for each element, in blocks of ROW_THREADS along a row.
typedef struct element {
    int64_t row;
    unsigned k;
} element;

LATHE_FUNCTION element own_element(int64_t k) {
    const unsigned blocks = (unsigned)((k + ROW_THREADS - 1) / ROW_THREADS);
    const element it = {lathe_group_id(0) / blocks,
                        lathe_group_id(0) % blocks * ROW_THREADS + lathe_local_id(0)};
    return it;
}

LATHE_KERNEL void pack_dense(LATHE_GLOBAL uint8_t *weights, global_bytes values, pack_job job) {
    const element it = own_element(job.to.k);
    if (it.k >= job.to.k)
        return;
    const global_bytes from = values + job.values_at + file_row(&job, it.row) * job.row_bytes;
    const int64_t index = (job.first_row + it.row) * job.to.k + it.k;
    LATHE_GLOBAL uint8_t *to = weights + job.to.strips_at;
    if (job.to.form.bits == 32)
        ((LATHE_GLOBAL uint32_t *)to)[index] = read_bytes(from + (int64_t)4 * it.k, 4);
    else
        ((LATHE_GLOBAL uint16_t *)to)[index] = (uint16_t)read_bytes(from + (int64_t)2 * it.k, 2);
}

LATHE_FUNCTION float load_weight(const packed_matrix *matrix, global_bytes weights, int64_t row,
                                 unsigned k) {
    const weights_form form = matrix->form;
    if (is_dense(form))
        return load_float(form.codes, weights + matrix->strips_at, row * matrix->k + k);
    const global_bytes header = weights + matrix->strips_at +
                                row / STRIP_ROWS * strip_bytes(form, matrix->k) +
                                (int64_t)(k / RECORD_DEPTH) * record_bytes(form);
    const global_bytes piece =
        header + header_bytes(form) + k % RECORD_DEPTH / PIECE_DEPTH * piece_bytes(form);
    const float value = weight_value(
        form, load_code(form, (global_words)piece, row % STRIP_ROWS, k % PIECE_DEPTH),
        load_group_scale(form, header, row % STRIP_ROWS, k % RECORD_DEPTH / form.group));
    return form.row_scales ? value * load_float(SCALES_F32, weights + matrix->row_scales_at, row)
                           : value;
}

// Here a row may have fewer threads than elements.
LATHE_KERNEL void expand(LATHE_GLOBAL uint8_t *out, global_bytes weights, global_bytes row_numbers,
                         expand_job job) {
    lathe_dependent_release();
    lathe_dependent_wait();
    if (!out) // a rehearsal, which only makes the driver compile
        return;
    const unsigned end = (unsigned)job.from.k, step = (unsigned)job.row_blocks * ROW_THREADS;
    const element first = own_element(step);
    const int64_t row =
        job.has_row_numbers
            ? ((const LATHE_GLOBAL int32_t *)(row_numbers + job.row_numbers_at))[first.row]
            : first.row;
    for (unsigned k = first.k; k < end; k += step) {
        const float value =
            row >= 0 && row < job.from.n ? load_weight(&job.from, weights, row, k) : 0;
        const size_t index =
            first.row * job.ld +
            (job.from.act_order ? ((global_words)(weights + job.from.columns_at))[k] : k);
        store_float(job.dtype, out + job.to_at, index, value);
    }
}
