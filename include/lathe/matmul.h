/* Planned matrix products, with fused epilogues:
 *
 *   plain   C = act(alpha·A·Bᵀ + bias) + beta·R
 *   gated   C = act(alpha·A·Gᵀ + gate's bias) ⊙ (alpha·A·Bᵀ + bias) + beta·R
 *
 * A is [M,K], B and G are [N,K] or [K,N], C and R are [M,N], all row-major. The bias is [N], or
 * if gated [2N] with the gate's first. Sums and the epilogue are f32, rounded once into C. R is C
 * unless the run names another buffer; with beta 0 it is never read.
 *
 * A batched plan makes many such products at once. A grouped plan multiplies each row of A by one
 * matrix of a bank, which it learns from device memory as it runs.
 *
 * B and G are buffers, or weights (weights.h) in any format. A plan is made for the weights' form
 * and shape, and runs with any weights that have them.
 *
 * Making a plan compiles every kernel that it may need, so running it never does. It gives the same
 * bits on every run with the same M (and, on cuBLASLt, the same alignment), and may run on several
 * streams at once. Freeze the weights (buffer.h) to let it load them while the kernel before is
 * still running. */
#ifndef LATHE_MATMUL_H
#define LATHE_MATMUL_H

#include <lathe/device.h>
#include <lathe/dtype.h>
#include <lathe/graph.h>
#include <lathe/plan.h>
#include <lathe/weights.h>

typedef enum lathe_layout {
    LATHE_LAYOUT_NK = 0, /* a row for each output, as checkpoints store weights */
    LATHE_LAYOUT_KN = 1,
} lathe_layout;

typedef enum lathe_activation {
    LATHE_ACTIVATION_NONE = 0,
    LATHE_ACTIVATION_RELU = 1,
    LATHE_ACTIVATION_GELU = 2, /* exact, with erf */
    LATHE_ACTIVATION_GELU_TANH = 3,
    LATHE_ACTIVATION_SILU = 4,
    /* gpt-oss's, for gated plans. With g = min(gate, limit) and u = clamp(up, −limit, limit), the
     * result is g·sigmoid(swiglu_alpha·g)·(u + 1). */
    LATHE_ACTIVATION_SWIGLU_CLAMPED = 5,
} lathe_activation;

enum {
    LATHE_MATMUL_BIAS = 1 << 0,
    LATHE_MATMUL_GATED = 1 << 1,
    LATHE_MATMUL_OWN_KERNELS = 1 << 2, /* never the vendor's library */
    LATHE_MATMUL_TUNE = 1 << 3,    /* time the candidates now; unless pinned, store the winner */
    LATHE_MATMUL_UNTUNED = 1 << 4, /* ignore stored winners */
    /* For fp8 weights: quantise A to fp8 too, with a scale for each row or each 128 of K, which is
     * the largest size there over 448. A NaN or an infinity makes its row of C NaN. */
    LATHE_MATMUL_FP8_PER_ROW = 1 << 5,
    LATHE_MATMUL_FP8_PER_128 = 1 << 6,
    /* In a gated plan's bias, the gate's elements and B's alternate, as in gpt-oss's files. */
    LATHE_MATMUL_INTERLEAVED_BIAS = 1 << 7,
    /* The product takes A's rows as the RMS norm of rows.h gives them, rounded to `dtype`. With a
     * few rows on Hopper this needs no launch of its own. It cannot go with a batch or group
     * numbers. */
    LATHE_MATMUL_RMS_NORM = 1 << 8,
    LATHE_MATMUL_GROUP_NUMBERS = 1 << 9, /* a grouped plan's runs give these, and not counts */
};

/* How one of the tuner's candidates fared. Valid during the callback. */
typedef struct lathe_matmul_trial {
    size_t struct_size;
    const char *kernel;    /* as "name:1,2,3" */
    const char *reason;    /* why it was not timed, or "" */
    int64_t m;             /* a range is tuned at each power of two in it, and at its end */
    double device_us;      /* a call, on cold weights */
    uint32_t index, count; /* among the candidates for this M; the default choice comes first */
    uint32_t vendor;
    lathe_trial_outcome outcome;
} lathe_matmul_trial;

/* M, N, K and the strides are each 1 to 2³¹ − 1; a matrix may have more elements than that. */
typedef struct lathe_matmul_desc {
    size_t struct_size;
    int64_t m, n, k;
    lathe_dtype dtype;     /* of A and bias, and of B and G in buffers */
    lathe_dtype out_dtype; /* of C and R: `dtype` (the default) or f32 */
    lathe_layout b_layout; /* of B and G */
    lathe_activation activation;
    uint64_t flags; /* LATHE_MATMUL_* */
    int64_t min_m;  /* set it to cover every M from here to `m` */
    /* Elements from one row to the next; default: packed. G shares ldb, and ldr defaults to ldc. */
    int64_t lda, ldb, ldc, ldr;
    const char *kernel; /* pins a kernel, and any of its settings; see plan.h */
    /* With LATHE_MATMUL_TUNE: called for each candidate, on the thread that makes the plan. */
    void (*on_trial)(const lathe_matmul_trial *trial, void *user);
    void *user;
    /* Weights like those that it will run with; `n` and `k` then default to theirs. The plan does
     * not keep them. If it is gated, `weights` is a stack of G and then B, unless G is given apart.
     */
    lathe_weights *weights, *gate_weights;
    /* At most one of these. The limits are 2³¹ − 1 rows in a whole batch, and 1,024 groups. */
    int64_t batch, groups;
    /* Elements from one product of a batch to the next, where 0 shares the operand. G shares
     * stride_b, which for weights is 1 to take their bank's matrices in turn. stride_r is for a
     * residual that the run names. A grouped plan has only stride_b and stride_bias, from one group
     * to the next, and their default is packed. */
    int64_t stride_a, stride_b, stride_c, stride_r, stride_bias;
    float swiglu_alpha, swiglu_limit; /* defaults: 1.702 and 7 */
    double epsilon;                   /* of the RMS norm; default: 1e-6 */
} lathe_matmul_desc;
#define LATHE_MATMUL_DESC(...) LATHE_DESC(lathe_matmul_desc, __VA_ARGS__)

/* Offsets are in bytes, and multiples of the element's size; multiples of 16 are fastest. C must
 * share no element with an input, except that R may be exactly C. */
typedef struct lathe_matmul_args {
    size_t struct_size;
    lathe_buffer *a, *b, *c;
    lathe_buffer *bias, *gate; /* as the plan's flags say; `gate` may be the same buffer as `b` */
    lathe_buffer *residual;
    int64_t m; /* 0 means the plan's `m`, not an empty batch */
    size_t a_offset, b_offset, c_offset, bias_offset, gate_offset, residual_offset;
    lathe_buffer *workspace; /* default: one that the stream or the executable keeps */
    size_t workspace_offset; /* a multiple of 256 */
    lathe_weights *weights, *gate_weights; /* in place of `b` and `gate`, as in the description */
    int64_t matrix;                        /* which of their bank; the first, of several */
    /* For a grouped plan: int32[groups], how many of A's rows each group has, in turn. A negative
     * count is 0, and counts are cut where their sum passes M. Later rows of C are not written. */
    lathe_buffer *counts;
    size_t counts_offset;
    lathe_buffer *norm_weight; /* [K] of `dtype`, with LATHE_MATMUL_RMS_NORM */
    size_t norm_weight_offset;
    /* Or int32[M], each row's group, in any order. The product is then rounded before R is added,
     * and a row whose number is outside 0 to groups − 1 gets only beta·R. */
    lathe_buffer *group_numbers;
    size_t group_numbers_offset;
} lathe_matmul_args;
#define LATHE_MATMUL_ARGS(...) LATHE_DESC(lathe_matmul_args, __VA_ARGS__)

/* LATHE_OK if the device can run matmuls. Otherwise the error says what is missing. */
LATHE_API lathe_status lathe_device_check_matmul(lathe_device *device);

/* The names of the kernels that a backend has, in order of preference; NULL past the last. */
LATHE_API const char *lathe_matmul_kernel_name(lathe_backend backend, size_t index);

LATHE_API lathe_status lathe_matmul_create(lathe_device *device, const lathe_matmul_desc *desc,
                                           lathe_matmul **plan);
LATHE_API lathe_matmul *lathe_matmul_retain(lathe_matmul *plan);
LATHE_API void lathe_matmul_release(lathe_matmul *plan);
LATHE_API lathe_device *lathe_matmul_device(const lathe_matmul *plan);

typedef struct lathe_matmul_info {
    size_t struct_size;
    const char *kernel;     /* its name and settings, as "name:1,2,3"; lives as long as the plan */
    size_t workspace_bytes; /* enough for every M of the plan */
    uint32_t vendor;        /* 1 if the kernel is the vendor library's, 0 if it is Lathe's */
    uint32_t tuned;         /* 1 if the tuner chose it */
} lathe_matmul_info;

/* What the plan runs for `m` rows; 0 means the plan's `m`. */
LATHE_API lathe_status lathe_matmul_get_info(const lathe_matmul *plan, int64_t m,
                                             lathe_matmul_info *info);

LATHE_API lathe_status lathe_matmul_run(lathe_matmul *plan, lathe_stream *stream,
                                        const lathe_matmul_args *args, float alpha, float beta);

LATHE_API lathe_status lathe_graph_add_matmul(lathe_graph *graph, const lathe_after *after,
                                              lathe_matmul *plan, const lathe_matmul_args *args,
                                              float alpha, float beta, lathe_node *node);

/* New operands and scalars for a node that `plan` recorded. Refused, with nothing changed, if they
 * need another kind of launch, as another M, another alignment or thawed weights may. */
LATHE_API lathe_status lathe_executable_update_matmul(lathe_executable *executable, lathe_node node,
                                                      lathe_matmul *plan,
                                                      const lathe_matmul_args *args, float alpha,
                                                      float beta);

#endif
