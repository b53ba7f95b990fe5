// The packed layout of weights. Plain C, which the host includes too.
//
//   weight = ((code's value - zero) * scale - minimum) * row scale
//
// A strip is 16 rows, a piece is a strip's 64 of K, and a record is a strip's 256 of K: a header
// with its scales, then its pieces. Strips follow one another, and so do a bank's matrices.
//
//   strip:  | header | piece | piece | piece | piece | header | piece |
//           |<-------------- record ---------------->|<- the last has only the pieces it needs
//
// N and K are padded to whole strips and pieces with weights of 0 that have finite scales. Every
// part is a multiple of 16 bytes. Dense weights are plain rows, with no padding.
#pragma once

#if defined(__CUDACC__)
#define LAYOUT_FUNCTION __host__ __device__ constexpr
#elif defined(LATHE_FUNCTION)
#define LAYOUT_FUNCTION LATHE_FUNCTION
#else
#define LAYOUT_FUNCTION static inline
#endif

#define STRIP_ROWS 16
#define PIECE_DEPTH 64
#define RECORD_DEPTH 256
#define RECORD_PIECES (RECORD_DEPTH / PIECE_DEPTH)

// What a code is. 1 to 3 are dense elements, by lathe_dtype's numbers.
#define CODES_UNSIGNED 4 // 4 to 6 bits
#define CODES_E2M1 5
#define CODES_INT8 6
#define CODES_E4M3 7

// What a header holds. Its arrays have a slot for each row and group: see scale_slot().
#define SCALES_NONE 0
#define SCALES_F32 1 // an array; then, if the form has zeros, an array of bytes
#define SCALES_F16 2
#define SCALES_BF16 3
#define SCALES_BLOCK 4 // an f32 for each 128 of K, which the strip's rows share
#define SCALES_E8M0 5
#define SCALES_E4M3 6
#define SCALES_Q4_K 7 // for each row, the 16 bytes that start a Q4_K or Q5_K block
#define SCALES_Q6_K 8 // an array of signed bytes, then an f16 for each row

#define ORDER_MMA 0  // the A operand of mma.m16n8k16 and of wgmma, lane by lane
#define ORDER_ROWS 1 // a word of each of the 16 rows, then the next word of each

// A canonical form. Many file formats share each.
typedef struct weights_form {
    int codes, bits; // CODES_*, and a code's width
    int scales;      // SCALES_*
    int group;       // how much of K a scale covers: 16 to 256, a power of two
    int zeros;       // 1 if the headers hold zero points
    int row_scales;  // 1 if an f32 for each row follows the last matrix
    int order;       // ORDER_*
} weights_form;

LAYOUT_FUNCTION int is_dense(weights_form form) {
    return form.codes < CODES_UNSIGNED;
}

LAYOUT_FUNCTION int is_k_quant(weights_form form) {
    return form.scales == SCALES_Q4_K || form.scales == SCALES_Q6_K;
}

// The zero of a form that stores none.
LAYOUT_FUNCTION int fixed_zero(weights_form form) {
    return form.codes == CODES_UNSIGNED && form.scales != SCALES_Q4_K ? 1 << (form.bits - 1) : 0;
}

LAYOUT_FUNCTION int record_groups(weights_form form) {
    return RECORD_DEPTH / form.group;
}

// Of one slot in the header's first array.
LAYOUT_FUNCTION int scale_bytes(weights_form form) {
    return form.scales == SCALES_F32 || form.scales == SCALES_BLOCK  ? 4
           : form.scales == SCALES_F16 || form.scales == SCALES_BF16 ? 2
                                                                     : 1;
}

// Where the zero points start, or Q6_K's f16s.
LAYOUT_FUNCTION int second_array(weights_form form) {
    return STRIP_ROWS * record_groups(form) * scale_bytes(form);
}

LAYOUT_FUNCTION int header_bytes(weights_form form) {
    switch (form.scales) {
    case SCALES_NONE: return 0;
    case SCALES_BLOCK: return 16;
    case SCALES_Q4_K: return STRIP_ROWS * 16;
    case SCALES_Q6_K: return second_array(form) + STRIP_ROWS * 2;
    default: return second_array(form) + form.zeros * STRIP_ROWS * record_groups(form);
    }
}

LAYOUT_FUNCTION int piece_bytes(weights_form form) {
    return STRIP_ROWS * PIECE_DEPTH / 8 * form.bits;
}

LAYOUT_FUNCTION int record_bytes(weights_form form) {
    return header_bytes(form) + RECORD_PIECES * piece_bytes(form);
}

LAYOUT_FUNCTION int64_t strip_bytes(weights_form form, int64_t k) {
    return (k + RECORD_DEPTH - 1) / RECORD_DEPTH * header_bytes(form) +
           (k + PIECE_DEPTH - 1) / PIECE_DEPTH * piece_bytes(form);
}

// From here on, `row` counts within a strip, `group` within a record, and `k` within a piece.

// In an array with `groups` slots a row. An mma lane has rows g and g + 8, and loads theirs at
// once.
LAYOUT_FUNCTION unsigned scale_slot(weights_form form, unsigned row, unsigned group,
                                    unsigned groups) {
    return form.order == ORDER_MMA ? (row % 8 * groups + group) * 2 + row / 8
                                   : group * STRIP_ROWS + row;
}

// Where one of a row's four words is in a SCALES_Q4_K header, in words.
LAYOUT_FUNCTION unsigned q4_k_word(weights_form form, unsigned row, unsigned word) {
    return form.order == ORDER_MMA ? scale_slot(form, row, 0, 1) * 4 + word
                                   : word * STRIP_ROWS + row;
}

// Codes of 5 and 6 bits are stored in two planes: the low four bits of all, then the rest.
LAYOUT_FUNCTION int low_bits(weights_form form) {
    return form.bits == 8 ? 8 : 4;
}

// Where a lane's 16 codes of 8 bits are, in a plane of 8 rows. This makes a piece 16 rows of 64
// bytes in wgmma's swizzle, which its fp8 form reads as they are.
LAYOUT_FUNCTION unsigned byte_lane(unsigned lane) {
    return lane ^ lane / 8;
}

typedef struct bit_place {
    unsigned word, shift;
} bit_place;

// Where a weight is in a plane of `width` bits a weight. Rows g and g + 8 share words with no
// other.
LAYOUT_FUNCTION bit_place plane_place(weights_form form, unsigned width, unsigned row, unsigned k) {
    const unsigned lane = row % 8 * 4 + k / 2 % 4, step = k / 16, odd = k % 2;
    const unsigned pair = 4 * step + k / 8 % 2 * 2 + row / 8; // the lane's 16 pairs, in order
    bit_place place = {0, 0};
    if (form.order == ORDER_ROWS) {
        place.word = k * width / 32 * STRIP_ROWS + row;
        place.shift = k * width % 32;
    } else if (width == 8) {
        place.word = row / 8 * 128 + byte_lane(lane) * 4 + step;
        place.shift = k / 8 % 2 * 8 + 16 * odd;
    } else {
        place.word = lane * width + (pair - row / 8) * width / 16;
        place.shift = pair * width % 16 + 16 * odd;
    }
    return place;
}

LAYOUT_FUNCTION bit_place low_place(weights_form form, unsigned row, unsigned k) {
    return plane_place(form, (unsigned)low_bits(form), row, k);
}

LAYOUT_FUNCTION bit_place high_place(weights_form form, unsigned row, unsigned k) {
    bit_place place = plane_place(form, (unsigned)form.bits - 4, row, k);
    place.word += STRIP_ROWS * PIECE_DEPTH / 8;
    return place;
}
