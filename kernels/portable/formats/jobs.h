// The arguments of the kernels in packing.cu. Plain C, which the host includes too. A member called
// NAME_at counts bytes from the start of its buffer.
#pragma once

#include "formats/layout.h"

// How a file arranges a matrix.
#define FILE_ROWS 0 // codes [N,K] without gaps, scales [R,G], and zero points [N/8,G] in words
#define FILE_GPTQ 1 // words [K/8,N], scales [G,N], and zero points [G,N/8]
#define FILE_AWQ 2  // words [K,N/8] with the even rows first; the rest likewise
#define FILE_GGUF 3 // rows of blocks that hold their own scales

#define PACK_THREADS (RECORD_PIECES * STRIP_ROWS / 2)
#define ROW_THREADS 64

// One matrix of a weights object.
typedef struct packed_matrix {
    int64_t strips_at, row_scales_at;
    int64_t columns_at; // under act-order, an int for each packed column: which of the file's it is
    int64_t n, k;
    weights_form form;
    int act_order;
} packed_matrix;

// A file's matrix, which becomes the packed rows from `first_row` on.
typedef struct pack_job {
    packed_matrix to;
    int64_t first_row, n;
    int64_t values_at, scales_at, zeros_at, global_scale_at;
    int64_t row_bytes; // of FILE_ROWS and FILE_GGUF
    unsigned group, group_rows, groups;
    int arrangement; // FILE_*
    int block_depth, block_bytes;
    int dtype; // of its float scales
    int has_zeros;
    unsigned zeros_bias; // added to each word of them
    int global_scale_divides;
    int interleaved;
    unsigned code_flip; // XORed into each code of 8 bits
} pack_job;

typedef struct expand_job {
    packed_matrix from;
    int64_t to_at, row_numbers_at, ld;
    int64_t row_blocks; // that share a row
    int dtype, has_row_numbers;
} expand_job;
