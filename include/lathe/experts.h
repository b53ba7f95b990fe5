/* The expert block of a mixture of experts, as one plan and one node. For each token x it chooses
 * top_k experts e, each with a weight w, and computes
 *
 *   h   = act(x·G[e]ᵀ + gate's bias[e]) ⊙ (x·U[e]ᵀ + up's bias[e])
 *   out = scale · Σ w·(h·D[e]ᵀ + down's bias[e]) + residual
 *
 * G and U are banks of [inner,width], and D is one of [width,inner], in any format (weights.h).
 * Sums are f32; h and each expert's result are rounded to `dtype`. The routing never leaves the
 * device, so one executable serves every routing. A run gives the same bits whenever it has the
 * same inputs, and a plan may run on several streams at once. */
#ifndef LATHE_EXPERTS_H
#define LATHE_EXPERTS_H

#include <lathe/matmul.h>

typedef struct lathe_experts lathe_experts;

/* From logits, the largest are chosen, and of equal ones the lowest expert. A NaN counts as −∞, and
 * infinities as the largest finite numbers, so every weight is finite. */
typedef enum lathe_routing {
    LATHE_ROUTING_SOFTMAX = 0, /* a weight is the softmax over all of the token's logits */
    LATHE_ROUTING_SIGMOID = 1, /* or the sigmoid of its own */
    /* The run gives choices and their weights. An expert that is chosen twice counts twice. A
     * choice outside 0 to experts − 1 adds nothing, whatever its weight. */
    LATHE_ROUTING_GIVEN = 2,
} lathe_routing;

enum {
    LATHE_EXPERTS_RENORMALISE = 1 << 0, /* divides a token's top_k weights by their sum */
    LATHE_EXPERTS_BIAS = 1 << 1,        /* both projections have one */
    /* In `up_bias`, the gate's elements and up's alternate, as in gpt-oss's files. */
    LATHE_EXPERTS_INTERLEAVED_BIAS = 1 << 2,
    LATHE_EXPERTS_TUNE = 1 << 3,    /* as LATHE_MATMUL_TUNE, for both projections */
    LATHE_EXPERTS_UNTUNED = 1 << 4, /* ignore stored winners */
};

/* There are up to 1,024 experts, top_k is at most 32, and m·top_k at most 2³¹ − 1. */
typedef struct lathe_experts_desc {
    size_t struct_size;
    int64_t m;     /* tokens */
    int64_t min_m; /* set it to cover every number of tokens from here to `m` */
    int64_t top_k;
    /* Banks like those that it will run with, which give the other sizes. The plan does not keep
     * them. `up` is a stack of G and then U, unless G is given apart. */
    lathe_weights *up, *gate, *down;
    lathe_dtype dtype;        /* of x and the biases */
    lathe_dtype out_dtype;    /* of `out` and the residual: `dtype` (the default) or f32 */
    lathe_dtype logits_dtype; /* `dtype` (the default) or f32 */
    lathe_routing routing;
    lathe_activation activation;      /* default: SiLU */
    float swiglu_alpha, swiglu_limit; /* of LATHE_ACTIVATION_SWIGLU_CLAMPED; defaults: 1.702, 7 */
    float scale;                      /* default: 1 */
    uint64_t flags;                   /* LATHE_EXPERTS_* */
    /* Elements from one token to the next; default: packed. ld_residual defaults to ld_out. */
    int64_t ld_x, ld_logits, ld_out, ld_residual;
    const char *up_kernel, *down_kernel; /* pin matmul kernels for the projections; see plan.h */
    /* With LATHE_EXPERTS_TUNE: called for each candidate, first for the gated projection's. A
     * trial's M counts the rows of all experts, which is tokens times top_k. */
    void (*on_trial)(const lathe_matmul_trial *trial, void *user);
    void *user;
} lathe_experts_desc;
#define LATHE_EXPERTS_DESC(...) LATHE_DESC(lathe_experts_desc, __VA_ARGS__)

/* Offsets are in bytes, and multiples of the element's size; multiples of 16 are fastest. `out`
 * must share no element with an input, except that x and the residual may be exactly `out`. */
typedef struct lathe_experts_args {
    size_t struct_size;
    lathe_buffer *x, *out;                  /* [M,width] */
    lathe_buffer *logits;                   /* [M,experts] */
    lathe_buffer *choices, *choice_weights; /* in place of logits: int32 and f32 [M,top_k] */
    lathe_buffer *residual;                 /* [M,width]; default: none */
    lathe_weights *up, *gate, *down;        /* as in the description */
    lathe_buffer *up_bias;                  /* [experts,2·inner], with the gate's first */
    lathe_buffer *down_bias;                /* [experts,width] */
    lathe_buffer *workspace; /* default: one that the stream or the executable keeps */
    int64_t m;               /* 0 means the plan's `m`, not an empty batch */
    size_t x_offset, out_offset, logits_offset, choices_offset, choice_weights_offset;
    size_t residual_offset, up_bias_offset, down_bias_offset;
    size_t workspace_offset; /* a multiple of 256 */
} lathe_experts_args;
#define LATHE_EXPERTS_ARGS(...) LATHE_DESC(lathe_experts_args, __VA_ARGS__)

LATHE_API lathe_status lathe_experts_create(lathe_device *device, const lathe_experts_desc *desc,
                                            lathe_experts **plan);
LATHE_API lathe_experts *lathe_experts_retain(lathe_experts *plan);
LATHE_API void lathe_experts_release(lathe_experts *plan);
LATHE_API lathe_device *lathe_experts_device(const lathe_experts *plan);

typedef struct lathe_experts_info {
    size_t struct_size;
    const char *up_kernel, *down_kernel; /* as "name:1,2,3"; they live as long as the plan */
    size_t workspace_bytes;              /* enough for every M of the plan */
    uint32_t up_tuned, down_tuned;       /* 1 if the tuner chose it */
} lathe_experts_info;

/* What the plan runs for `m` tokens; 0 means the plan's `m`. */
LATHE_API lathe_status lathe_experts_get_info(const lathe_experts *plan, int64_t m,
                                              lathe_experts_info *info);

LATHE_API lathe_status lathe_experts_run(lathe_experts *plan, lathe_stream *stream,
                                         const lathe_experts_args *args);

LATHE_API lathe_status lathe_graph_add_experts(lathe_graph *graph, const lathe_after *after,
                                               lathe_experts *plan, const lathe_experts_args *args,
                                               lathe_node *node);

/* New operands for a node that `plan` recorded. Refused, with nothing changed, if they need another
 * kind of launch, as another M may. */
LATHE_API lathe_status lathe_executable_update_experts(lathe_executable *executable,
                                                       lathe_node node, lathe_experts *plan,
                                                       const lathe_experts_args *args);

#endif
