/* A layer while its tensors are checked against each other and against one scheme. A function that
 * returns bool gives false once it has noted a problem. */
#pragma once

#include "layers/quantisation.h"

typedef enum part { VALUES, SCALES, ZEROS, GROUP_INDEX, GLOBAL_SCALE, TRUE_SHAPE, PARTS } part;

typedef struct draft {
    const quantisation *config;
    const scheme *scheme;
    const tensor *parts[PARTS]; /* NULL for those that it lacks */

    const char *format; /* only where desc.format does not say it */
    int64_t experts;    /* 0 for one matrix */
    lathe_layout layout;
    lathe_weights_desc desc;

    lathe_status status;
    char problem[640];
} draft;

/* The first problem stays. */
void note_problem(draft *layer, lathe_status status, const char *format, ...) PRINTF_LIKE(3);
#define DISAGREE(layer, ...) (note_problem(layer, LATHE_ERROR_INVALID, __VA_ARGS__), false)
#define UNSUPPORTED(layer, ...) (note_problem(layer, LATHE_ERROR_UNSUPPORTED, __VA_ARGS__), false)

/* The size of an axis counted from the innermost, which is 0; 1 past the tensor's rank. */
int64_t from_end(const tensor *stored, size_t axis);

int64_t ceil_div(int64_t value, int64_t step);

/* The values have `rank` dimensions, or one more for a bank, whose experts this counts. */
bool take_experts(draft *layer, size_t rank);

bool take_shape(draft *layer, int64_t n, int64_t k);

/* Sets desc.group, for `group` weights to a scale. */
bool take_group(draft *layer, int64_t group);

/* Whether a part is [rows, columns] for each matrix. Dimensions of 1 do not count. */
bool has_shape(const draft *layer, part which, int64_t rows, int64_t columns);

/* These check a part, and put it in the desc. Scales of TYPE_UNKNOWN are f32, f16 or bf16. */
bool take_part(draft *layer, part which, element_type type, int64_t rows, int64_t columns);
void take_values(draft *layer);

/* The scheme allows such numbers. */
bool expect_numbers(draft *layer, number_kind numbers, int64_t bits);

/* Leaves out zero points that are all 0, as symmetric checkpoints used to store them. */
void drop_empty_zeros(draft *layer);

/* The formats, by the tensor that holds their values. */
bool read_qweight(draft *layer);         /* GPTQ and AWQ (integers.c) */
bool read_packed_integers(draft *layer); /* compressed-tensors' weight_packed in i32 (integers.c) */
bool read_bytes(draft *layer);           /* fp8 and int8 (scaled.c) */
bool read_fp4(draft *layer);             /* MXFP4 and NVFP4 as [N,K/2] (scaled.c) */
bool read_fp4_blocks(draft *layer);      /* gpt-oss's MXFP4 as [N,K/32,16] (scaled.c) */
bool read_gguf_blocks(draft *layer);     /* (scaled.c) */
