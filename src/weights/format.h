/* The file formats, and a caller's description of a matrix in one of them. */
#pragma once

#include <lathe/weights.h>

#include "formats/jobs.h"

enum { SCALES_BY_DTYPE = -1 };

typedef struct weights_format {
    const char *name;
    int arrangement;              /* FILE_* */
    int codes, bits;              /* CODES_*; 0 for dense */
    int scales;                   /* SCALES_* */
    int group;                    /* 0 if the description gives it */
    int block_depth, block_bytes; /* of GGUF's blocks */
    bool biased;                  /* signed codes are stored plus 128, in whole words */
    uint32_t zeros_bias;          /* what each word of zero points is stored less */
} weights_format;

typedef enum tensor_role {
    TENSOR_VALUES,
    TENSOR_SCALES,
    TENSOR_ZEROS,
    TENSOR_GLOBAL_SCALE,
    TENSOR_GROUP_INDEX,
    TENSOR_COUNT
} tensor_role;

/* The description's member for each. */
extern const char *const tensor_names[TENSOR_COUNT];

/* A description, checked and with every default filled in; `group` is at most K. */
typedef struct weights_part {
    lathe_weights_desc desc;
    const weights_format *format;
    int64_t groups;                             /* in a row */
    int64_t row_bytes;                          /* of `values`, if it has a row for each of N */
    lathe_weights_tensor tensors[TENSOR_COUNT]; /* those that are absent have a size of 0 */
} weights_part;

/* Whether its values are dense, and Lathe works out the codes and the scales. */
static inline bool part_is_rounded(const weights_part *part) {
    return part->desc.flags & LATHE_WEIGHTS_ROUND;
}

/* `caller` starts each message. */
lathe_status part_read(const lathe_weights_desc *desc, const char *caller, weights_part *part);

/* What one matrix of the part's bank has of a tensor. */
lathe_weights_tensor part_tensor(const weights_part *part, tensor_role role, int64_t matrix);

/* A product of sizes, or SIZE_MAX if it is more. */
static inline size_t saturating_product(size_t a, size_t b) {
    size_t product;
    return __builtin_mul_overflow(a, b, &product) ? SIZE_MAX : product;
}
