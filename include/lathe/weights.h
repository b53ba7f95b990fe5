/* Weights: an [N,K] matrix, or a bank of equal ones, made from the tensors of a checkpoint exactly
 * as its files store them. They are packed on the device in the order that the kernels read them,
 * which loses nothing, and never change afterwards. Any plans, streams and threads may share them.
 */
#ifndef LATHE_WEIGHTS_H
#define LATHE_WEIGHTS_H

#include <lathe/dtype.h>

/* Each format with its tensors. G is ⌈K / group⌉ and R is ⌈N / group_rows⌉. Words fill from their
 * low bits, and a size in words or bytes is rounded up. */
typedef enum lathe_weights_format {
    LATHE_WEIGHTS_DENSE = 0, /* values [N,K] of `dtype` */

    /* values [N,K], e4m3 or signed; scales [R,G] of `dtype`, which multiply. */
    LATHE_WEIGHTS_FP8 = 1,
    LATHE_WEIGHTS_INT8 = 2,

    /* Four bits, worth (value − zero)·scale. Without `zeros`, every zero is 8. */
    LATHE_WEIGHTS_INT4 = 3,    /* compressed-tensors: values i32 [N,K/8], scales [N,G],
                                  zeros i32 [N/8,G] */
    LATHE_WEIGHTS_GPTQ = 4,    /* values i32 [K/8,N], scales [G,N], zeros i32 [G,N/8] stored less
                                  one, and group_index if the file has it */
    LATHE_WEIGHTS_GPTQ_V2 = 5, /* the same, with zeros stored as they are */
    LATHE_WEIGHTS_AWQ = 6,     /* values i32 [K,N/8], scales [G,N], zeros i32 [G,N/8] */

    /* values: e2m1 in u8 [N,K/2], even k in the low half. */
    LATHE_WEIGHTS_MXFP4 = 7, /* scales e8m0 [N,K/32] */
    LATHE_WEIGHTS_NVFP4 = 8, /* scales e4m3 [N,K/16], and global_scale */

    /* GGUF: `values` holds the blocks, with their scales. K is a multiple of 32, or of 256 for the
     * K types. */
    LATHE_WEIGHTS_Q8_0 = 9,
    LATHE_WEIGHTS_Q4_0 = 10,
    LATHE_WEIGHTS_Q5_0 = 11,
    LATHE_WEIGHTS_Q4_K = 12,
    LATHE_WEIGHTS_Q5_K = 13,
    LATHE_WEIGHTS_Q6_K = 14,
    LATHE_WEIGHTS_GGUF_MXFP4 = 15,

    /* Like int8, but as compressed-tensors packs it: values i32 [N,K/4], each stored plus 128. */
    LATHE_WEIGHTS_INT8_PACKED = 16,
} lathe_weights_format;

/* The constant's last part in lower case, such as "gptq_v2" or "q4_k"; NULL past the last. */
LATHE_API const char *lathe_weights_format_name(lathe_weights_format format);

/* One tensor's bytes, in host memory or in a buffer, at any alignment. All zeros if there is none.
 * This record never grows. */
typedef struct lathe_weights_tensor {
    const void *data;
    size_t size;
    lathe_buffer *buffer; /* in place of `data` */
    size_t offset;        /* into `buffer` */
} lathe_weights_tensor;

enum {
    /* Gate and up rows alternate, as in gpt-oss. The weights hold the even rows, then the odd. */
    LATHE_WEIGHTS_INTERLEAVED = 1 << 0,
    /* global_scale divides, as compressed-tensors stores it. ModelOpt's multiplies. */
    LATHE_WEIGHTS_GLOBAL_DIVIDES = 1 << 1,
    /* For fp8, int8 and int4: `values` is dense, [N,K] of `dtype`, and there is no other tensor.
     * Lathe gives each group of each row a scale, and rounds each weight to the nearest code. */
    LATHE_WEIGHTS_ROUND = 1 << 2,
};

/* N and K are each 1 to 2³¹ − 1. A tensor whose size disagrees with them is refused by name. */
typedef struct lathe_weights_desc {
    size_t struct_size;
    lathe_weights_format format;
    lathe_dtype dtype; /* of dense values, or of the scales of fp8, int8 and the int4 formats */
    int64_t n, k;
    int64_t matrices; /* in a bank, as every tensor's first dimension; default: 1 */
    /* How many of a row's weights share a scale: a multiple of 16; default: all of them. The last
     * group may be short. MXFP4, NVFP4 and GGUF fix it. */
    int64_t group;
    /* fp8 and int8: how many rows share a scale; default: 1. With the default group, `n` gives one
     * scale for the tensor. */
    int64_t group_rows;
    uint64_t flags; /* LATHE_WEIGHTS_INTERLEAVED and the others above */
    lathe_weights_tensor values, scales, zeros;
    lathe_weights_tensor group_index;  /* GPTQ's g_idx: i32 [K], scattered under act-order */
    lathe_weights_tensor global_scale; /* NVFP4: one f32, or one for each matrix */
} lathe_weights_desc;
#define LATHE_WEIGHTS_DESC(...) LATHE_DESC(lathe_weights_desc, __VA_ARGS__)

/* Checks a description against its tensors' sizes, with no device. It reads none of their bytes. */
LATHE_API lathe_status lathe_weights_check(const lathe_weights_desc *desc);

/* Packs on `stream` and waits, so the tensors may go as soon as it returns. It cannot be captured.
 * A tensor in host memory is copied to the device for the time of the call, a matrix at a time. */
LATHE_API lathe_status lathe_weights_create(lathe_stream *stream, const lathe_weights_desc *desc,
                                            lathe_weights **weights);

/* The same from `stack_count` stacks of `part_count` parts each, stack after stack in `parts`.
 * A stack's parts, such as Q, K and V, become one matrix: their rows follow one another, with their
 * own scales. Several stacks of equal size, such as experts, become a bank.
 *
 * All parts have the same format, K, group, type of scales and number of matrices. Under act-order,
 * the parts of a stack also have the same group_index. */
LATHE_API lathe_status lathe_weights_stack(lathe_stream *stream,
                                           const lathe_weights_desc *const *parts,
                                           size_t part_count, size_t stack_count,
                                           lathe_weights **weights);

LATHE_API lathe_weights *lathe_weights_retain(lathe_weights *weights);
LATHE_API void lathe_weights_release(lathe_weights *weights);
LATHE_API lathe_device *lathe_weights_device(const lathe_weights *weights);

typedef struct lathe_weights_info {
    size_t struct_size;
    lathe_weights_format format;
    lathe_dtype dtype;      /* as described, where the format has one */
    int64_t n, k, matrices; /* N counts the rows of a whole stack */
    size_t bytes;           /* on the device */
    size_t file_bytes;      /* of the tensors that they were made from */
    /* How they are packed, such as "uint4 g128 f16 zeros"; lives as long as the weights. Those with
     * the same form and shape can share a plan. The wording may change between releases. */
    const char *form;
} lathe_weights_info;

LATHE_API lathe_status lathe_weights_get_info(const lathe_weights *weights,
                                              lathe_weights_info *info);

/* Offsets are in bytes, and multiples of the element's size. */
typedef struct lathe_expand_args {
    size_t struct_size;
    lathe_buffer *to;
    size_t to_offset;
    lathe_dtype dtype; /* of `to`; default: f32 */
    int32_t matrix;    /* which of a bank */
    int64_t ld;        /* elements from one row of `to` to the next; default: K */
    /* To look rows up, as in an embedding table: `row_count` int32s, read when the command runs.
     * A number outside 0 to N − 1 gives a row of zeros. Default: all N rows, in order. For a
     * changing batch, record the largest count, and then call lathe_stream_follow_batch(). */
    lathe_buffer *row_numbers;
    size_t row_numbers_offset;
    int64_t row_count;
} lathe_expand_args;
#define LATHE_EXPAND_ARGS(...) LATHE_DESC(lathe_expand_args, __VA_ARGS__)

/* Writes the weights' values: worked out in f32, then rounded to nearest even. Asynchronous; it
 * never compiles or allocates, and can be captured. */
LATHE_API lathe_status lathe_weights_expand(lathe_weights *weights, lathe_stream *stream,
                                            const lathe_expand_args *args);

#endif
