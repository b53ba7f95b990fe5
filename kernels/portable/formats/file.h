// Reading a matrix as a file stores it. Tensors may start anywhere, so every load is of a byte.
// `row`, `k` and `group` are the file's.
#pragma once

#include "formats/decode.h"
#include "formats/jobs.h"

typedef struct file_tensors {
    global_bytes values, scales, zeros, global_scale;
} file_tensors;

LATHE_FUNCTION unsigned read_bytes(global_bytes from, int count) {
    unsigned value = 0;
    for (int i = 0; i < count; i++)
        value |= (unsigned)from[i] << 8 * i;
    return value;
}

LATHE_FUNCTION float read_float(int dtype, global_bytes from, int64_t index) {
    if (dtype == SCALES_F32)
        return lathe_bits_float(read_bytes(from + 4 * index, 4));
    const unsigned bits = read_bytes(from + 2 * index, 2);
    if (dtype == SCALES_BF16)
        return lathe_bits_float(bits << 16);
    return (bits & 0x7c00) == 0x7c00 ? lathe_bits_float(bits >> 15 << 31 | 0x7f800000 | bits << 13)
                                     : small_float(bits, 5, 10);
}

LATHE_FUNCTION unsigned nibble(global_bytes from, unsigned index) {
    return from[index / 2] >> index % 2 * 4 & 15;
}

LATHE_FUNCTION unsigned awq_nibble(unsigned row) {
    return row % 8 / 2 + row % 2 * 4;
}

// Of the packed rows that come from this matrix, which of its rows is the one at `index`.
LATHE_FUNCTION unsigned file_row(const pack_job *job, int64_t index) {
    const int64_t evens = job->n / 2;
    return (unsigned)(!job->interleaved ? index
                      : index < evens   ? 2 * index
                                        : 2 * (index - evens) + 1);
}

LATHE_FUNCTION global_bytes gguf_block(const pack_job *job, file_tensors file, unsigned row,
                                       unsigned k) {
    return file.values + row * job->row_bytes + (int64_t)(k / job->block_depth) * job->block_bytes;
}

// `k` counts within the block.
LATHE_FUNCTION unsigned gguf_code(weights_form form, global_bytes block, unsigned k) {
    if (form.scales == SCALES_Q6_K) {
        const unsigned low = block[k / 128 * 64 + k % 64] >> k / 64 % 2 * 4 & 15;
        return low | (block[128 + k / 128 * 32 + k % 32] >> k / 32 % 4 * 2 & 3) << 4;
    }
    if (form.scales == SCALES_Q4_K) {
        const unsigned start = form.bits == 5 ? 48 : 16;
        const unsigned low = block[start + k / 64 * 32 + k % 32] >> k / 32 % 2 * 4 & 15;
        return form.bits == 5 ? low | (block[16 + k % 32] >> k / 32 & 1) << 4 : low;
    }
    const global_bytes codes = block + scale_bytes(form);
    if (form.bits == 8)
        return codes[k];
    const unsigned low = codes[(form.bits == 5 ? 4 : 0) + k % 16] >> k / 16 * 4 & 15;
    return form.bits == 5 ? low | (codes[k / 8] >> k % 8 & 1) << 4 : low;
}

LATHE_FUNCTION unsigned file_code(const pack_job *job, file_tensors file, unsigned row,
                                  unsigned k) {
    switch (job->arrangement) {
    case FILE_GPTQ: return nibble(file.values + 4 * (k / 8 * job->n + row), k % 8);
    case FILE_AWQ:
        return nibble(file.values + 4 * (k * ((job->n + 7) / 8) + row / 8), awq_nibble(row));
    case FILE_GGUF:
        return gguf_code(job->to.form, gguf_block(job, file, row, k), k & (job->block_depth - 1));
    default:
        return job->to.form.bits == 8 ? file.values[row * job->row_bytes + k] ^ job->code_flip
                                      : nibble(file.values + row * job->row_bytes, k);
    }
}

// The bias goes onto the whole word, with its carries, because GPTQModel takes it off that way.
LATHE_FUNCTION unsigned file_zero(const pack_job *job, file_tensors file, unsigned row,
                                  unsigned group) {
    if (!job->has_zeros)
        return fixed_zero(job->to.form);
    const int64_t word = job->arrangement == FILE_ROWS ? (int64_t)(row / 8) * job->groups + group
                                                       : group * ((job->n + 7) / 8) + row / 8;
    const unsigned place = job->arrangement == FILE_AWQ ? awq_nibble(row) : row % 8;
    return (read_bytes(file.zeros + 4 * word, 4) + job->zeros_bias) >> 4 * place & 15;
}

LATHE_FUNCTION int64_t file_scale_index(const pack_job *job, unsigned row, unsigned group) {
    return job->arrangement == FILE_ROWS ? (int64_t)(row / job->group_rows) * job->groups + group
                                         : group * job->n + row;
}

// The bits of a slot in the header's first array.
LATHE_FUNCTION unsigned file_scale(const pack_job *job, file_tensors file, unsigned row,
                                   unsigned k) {
    const int size = scale_bytes(job->to.form);
    if (job->to.form.scales == SCALES_Q6_K)
        return gguf_block(job, file, row, k)[192 + k % 256 / 16];
    if (job->arrangement == FILE_GGUF)
        return read_bytes(gguf_block(job, file, row, k), size);
    const int64_t index = file_scale_index(job, row, k / job->group);
    return size == 4 ? lathe_float_bits(read_float(job->dtype, file.scales, index))
                     : read_bytes(file.scales + size * index, size);
}

LATHE_FUNCTION float file_row_scale(const pack_job *job, file_tensors file, unsigned row) {
    if (job->to.form.scales == SCALES_NONE)
        return read_float(job->dtype, file.scales, file_scale_index(job, row, 0));
    const float scale = read_float(SCALES_F32, file.global_scale, 0);
    return job->global_scale_divides ? 1 / scale : scale;
}
