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
};

/* N and K are each 1 to 2³¹ − 1. A tensor whose size disagrees with them is refused by name. */
typedef struct lathe_weights_desc {
    size_t struct_size;
    lathe_weights_format format;
    lathe_dtype dtype; /* of dense values, or of the scales of fp8, int8 and the int4 formats */
    int64_t n, k;
    int64_t matrices; /* in a bank, as every tensor's first dimension; default: 1 */
    /* How many of a row's weights share a scale: a multiple of 16; default: all of them. The last
     * group may be short. The formats from MXFP4 on fix it. */
    int64_t group;
    /* fp8 and int8: how many rows share a scale; default: 1. With the default group, `n` gives one
     * scale for the tensor. */
    int64_t group_rows;
    uint64_t flags; /* LATHE_WEIGHTS_INTERLEAVED, LATHE_WEIGHTS_GLOBAL_DIVIDES */
    lathe_weights_tensor values, scales, zeros;
    lathe_weights_tensor group_index;  /* GPTQ's g_idx: i32 [K], scattered under act-order */
    lathe_weights_tensor global_scale; /* NVFP4: one f32, or one for each matrix */
} lathe_weights_desc;
#define LATHE_WEIGHTS_DESC(...) LATHE_DESC(lathe_weights_desc, __VA_ARGS__)

#endif
