/* Plans that work on each row of a matrix by itself: norms, and sampling from logits. To look rows
 * up in an embedding table, see lathe_weights_expand.
 *
 * Making a plan compiles all that it needs. A run is one launch with no workspace, and may start
 * while the kernel before is still running. A row's result has the same bits on every run, whatever
 * M and the other rows are. Any threads and streams may share a plan.
 *
 * Sizes and strides are 1 to 2³⁰, and M is 1 to 2²⁴. Offsets are in bytes, and multiples of the
 * element's size; multiples of 16 are fastest. An update may change any of a node's arguments. */
#ifndef LATHE_ROWS_H
#define LATHE_ROWS_H

#include <lathe/dtype.h>
#include <lathe/graph.h>

/* Norms. With s = x + residual, and means taken along a row of N elements:
 *
 *   RMS norm     y = s / √(mean(s²) + epsilon) ⊙ weight + bias
 *   layer norm   the same, with s − mean(s) in place of s
 *
 * All is worked out in f32, and rounded once into each output. */
typedef struct lathe_norm lathe_norm;

enum { LATHE_NORM_LAYER = 1 << 0 }; /* without it, the RMS norm */

typedef struct lathe_norm_desc {
    size_t struct_size;
    int64_t m, n;      /* the plan covers every M from 1 to `m` */
    lathe_dtype dtype; /* of x, and the default for the next three */
    lathe_dtype out_dtype;
    lathe_dtype residual_dtype; /* of the sum too */
    lathe_dtype weight_dtype;   /* of the bias too */
    uint64_t flags;             /* LATHE_NORM_* */
    double epsilon;             /* default: 1e-6 */
    int64_t ldx, ldy, ldr;      /* elements from one row to the next; default: N. The sum has ldr */
    const char *kernel;         /* pins a kernel, and any of its settings; see plan.h */
} lathe_norm_desc;
#define LATHE_NORM_DESC(...) LATHE_DESC(lathe_norm_desc, __VA_ARGS__)

/* All but x and y may be NULL. y may be exactly x, and the sum exactly the residual. */
typedef struct lathe_norm_args {
    size_t struct_size;
    lathe_buffer *x, *y;
    lathe_buffer *weight, *bias;  /* [N] */
    lathe_buffer *residual, *sum; /* the sum receives s */
    int64_t m;                    /* 0 means the plan's `m` */
    size_t x_offset, y_offset, weight_offset, bias_offset, residual_offset, sum_offset;
} lathe_norm_args;
#define LATHE_NORM_ARGS(...) LATHE_DESC(lathe_norm_args, __VA_ARGS__)

LATHE_API lathe_status lathe_norm_create(lathe_device *device, const lathe_norm_desc *desc,
                                         lathe_norm **plan);
LATHE_API lathe_norm *lathe_norm_retain(lathe_norm *plan);
LATHE_API void lathe_norm_release(lathe_norm *plan);
LATHE_API lathe_device *lathe_norm_device(const lathe_norm *plan);

LATHE_API lathe_status lathe_norm_run(lathe_norm *plan, lathe_stream *stream,
                                      const lathe_norm_args *args);
LATHE_API lathe_status lathe_graph_add_norm(lathe_graph *graph, const lathe_after *after,
                                            lathe_norm *plan, const lathe_norm_args *args,
                                            lathe_node *node);
LATHE_API lathe_status lathe_executable_update_norm(lathe_executable *executable, lathe_node node,
                                                    lathe_norm *plan, const lathe_norm_args *args);

/* Sampling: one token from each row of N logits.
 *
 * Greedy sampling takes the first of the largest. Otherwise a token is drawn from
 * softmax(logits / temperature), among those that pass two tests in turn:
 *
 *   top-k   fewer than top_k tokens have a larger logit
 *   top-p   those with a larger logit hold less than top_p of the probability that top-k left
 *
 * So equal logits stay or go together. NaN counts as −∞, which is never drawn; a row of nothing
 * else gives token 0. A row with +∞ is sampled greedily. */
typedef struct lathe_sampler lathe_sampler;

/* One row's settings and random state, in device memory. All zeros is greedy. It never grows. */
typedef struct lathe_sampling {
    uint64_t seed;        /* any number; each run moves it on, unless the temperature is greedy */
    float temperature;    /* greedy unless it is above 0 */
    float top_p;          /* off unless it is between 0 and 1 */
    int32_t top_k;        /* off unless it is above 0 */
    uint32_t reserved[3]; /* zeros */
} lathe_sampling;

typedef struct lathe_sampler_desc {
    size_t struct_size;
    int64_t m, n;       /* the plan covers every M from 1 to `m` */
    int64_t ld;         /* elements from one row of logits to the next; default: N */
    lathe_dtype dtype;  /* of the logits; default: f32 */
    uint32_t reserved;  /* 0 */
    const char *kernel; /* pins a kernel, and any of its settings; see plan.h */
} lathe_sampler_desc;
#define LATHE_SAMPLER_DESC(...) LATHE_DESC(lathe_sampler_desc, __VA_ARGS__)

/* With `lengths` and `history`, a decoding step prepares the next one, so the host has only to
 * launch it again. A row whose length is not positive is idle: both are left as they are. */
typedef struct lathe_sampler_args {
    size_t struct_size;
    lathe_buffer *logits;
    lathe_buffer *tokens;   /* receives int32 [M] */
    lathe_buffer *sampling; /* lathe_sampling [M]; default: greedy */
    lathe_buffer *lengths;  /* int32 [M], which each gain one; may be NULL */
    /* int32 [M,history_length], which receives each token at its row's old length if that is inside
     * it. May be NULL; needs `lengths`. */
    lathe_buffer *history;
    int64_t history_length;
    int64_t m; /* 0 means the plan's `m` */
    size_t logits_offset, tokens_offset, sampling_offset, lengths_offset, history_offset;
} lathe_sampler_args;
#define LATHE_SAMPLER_ARGS(...) LATHE_DESC(lathe_sampler_args, __VA_ARGS__)

LATHE_API lathe_status lathe_sampler_create(lathe_device *device, const lathe_sampler_desc *desc,
                                            lathe_sampler **plan);
LATHE_API lathe_sampler *lathe_sampler_retain(lathe_sampler *plan);
LATHE_API void lathe_sampler_release(lathe_sampler *plan);
LATHE_API lathe_device *lathe_sampler_device(const lathe_sampler *plan);

LATHE_API lathe_status lathe_sampler_run(lathe_sampler *plan, lathe_stream *stream,
                                         const lathe_sampler_args *args);
LATHE_API lathe_status lathe_graph_add_sampler(lathe_graph *graph, const lathe_after *after,
                                               lathe_sampler *plan, const lathe_sampler_args *args,
                                               lathe_node *node);
LATHE_API lathe_status lathe_executable_update_sampler(lathe_executable *executable,
                                                       lathe_node node, lathe_sampler *plan,
                                                       const lathe_sampler_args *args);

#endif
