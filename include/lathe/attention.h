/* Planned attention over a paged cache of keys and values:
 *
 *   out = softmax(cap(scale·q·Kᵀ))·V      for each token and head, over the keys that it sees
 *
 * A run takes M tokens. Q and `out` are [M, heads, head_size]. Each run of heads / kv_heads heads
 * shares one head of the cache. Sums and the softmax are f32.
 *
 * The batch. `lengths` has the number of tokens in each sequence, those of this run included, which
 * are its last ones. A token's position is its index in its sequence. By default a run is a step of
 * decoding: row i is the one token of sequence i. With LATHE_ATTENTION_RAGGED, sequence i has the
 * rows from starts[i] up to starts[i + 1], so a batch may mix prompts with decoding. Rows of `out`
 * that are in no sequence are left as they are. All of this is read on the device, so one
 * executable serves every step.
 *
 * The cache. Position p of sequence i is in slot p % page_size of page page_table[i][p /
 * page_size]. Without a page size it is in slot p of page i. K and V are each [pages, kv_heads,
 * slots, head_size], unless the strides say otherwise.
 *
 * Ahead of the product, a plan can norm each head of Q, rotate it, and round it to `dtype`. With
 * LATHE_ATTENTION_APPEND it does the same to the run's keys, and stores them and the values, both
 * [M, kv_heads, head_size], in the cache. Q, K and V themselves are never written.
 *
 * No number in device memory makes a run reach outside its operands:
 *
 *   - A length below 0 or above `context` counts as 0.
 *   - A token that sees no key, as with a length of 0, gives zeros. One whose position is negative
 *     is not appended. So a length of 0 pads a batch.
 *   - A page whose number is not from 0 to pages − 1 reads as zeros, and is not written.
 *   - Starts are clamped to 0 to M. Where they do not ascend, the results mean nothing.
 *   - Slots past a sequence's length, or before the window of its first token in the run, may hold
 *     anything, even NaN. So may their entries of the page table.
 *
 * In a graph, `m` and `sequences` may each be a LATHE_BATCH() (graph.h).
 *
 * Making a plan compiles every kernel that it may need. It gives the same bits on every run with
 * the same M and the same data, and may run on several streams at once. */
#ifndef LATHE_ATTENTION_H
#define LATHE_ATTENTION_H

#include <lathe/device.h>
#include <lathe/dtype.h>
#include <lathe/graph.h>
#include <lathe/plan.h>

typedef struct lathe_attention lathe_attention;

/* Which elements of a head turn together. Pair j turns by position·frequencies[j], an f32. */
typedef enum lathe_rotary {
    LATHE_ROTARY_NONE = 0,
    LATHE_ROTARY_HALVES = 1,   /* j and j + rotary_size / 2, as in Hugging Face's models */
    LATHE_ROTARY_ADJACENT = 2, /* 2j and 2j + 1, as in GPT-J and GGUF's Llama */
} lathe_rotary;

enum {
    LATHE_ATTENTION_CAUSAL = 1 << 0, /* a token sees no later one, as is always so in decoding */
    LATHE_ATTENTION_RAGGED = 1 << 1,
    LATHE_ATTENTION_APPEND = 1 << 2,
    LATHE_ATTENTION_QK_NORM = 1 << 3, /* x·weight / sqrt(mean(x²) + epsilon), over each head */
    LATHE_ATTENTION_SINKS = 1 << 4,   /* each head's softmax has one more logit, with no value */
    /* The cache holds fp8 e4m3 codes of K / k_scale and V / v_scale, which saturate at ±448. Its
     * strides, and the head size, are multiples of 16. */
    LATHE_ATTENTION_FP8_CACHE = 1 << 5,
};

/* Strides are in elements, and multiples of 8. */
typedef struct lathe_attention_desc {
    size_t struct_size;
    int64_t m;         /* tokens, up to 2²⁰ */
    int64_t min_m;     /* set it to cover every M from here to `m` */
    int64_t sequences; /* the most in a ragged batch, up to 2¹⁶ */
    int64_t heads;     /* up to 1,024 */
    int64_t kv_heads;  /* divides `heads`, which is the default */
    int64_t head_size; /* a multiple of 8, up to 256 */
    int64_t context;   /* the most tokens in a sequence, up to 2³⁰ */
    int64_t page_size; /* tokens; multiples of 16 are fastest. 0 means one page a sequence. */
    int64_t pages;     /* in the cache; default: `context` tokens for every sequence */
    int64_t window;    /* a token sees only this many, itself included. It must be causal. */
    uint64_t flags;    /* LATHE_ATTENTION_* */
    lathe_dtype dtype; /* of Q, K, V, `out`, the norms' weights, and the cache unless it is fp8 */
    lathe_rotary rotary;
    int64_t rotary_size;        /* how many of a head's first elements turn: even; default: all */
    float scale;                /* default: 1 / sqrt(head_size) */
    float soft_cap;             /* cap(x) is soft_cap·tanh(x / soft_cap); default: x */
    float epsilon;              /* default: 1e-6 */
    uint32_t reserved;          /* 0 */
    int64_t ldq, ldk, ldv, ldo; /* from token to token; default: packed */
    int64_t page_stride, head_stride, token_stride; /* of the cache; give all three or none */
    int64_t table_stride; /* any number of entries; default: as many as `context` needs */
    const char *kernel;   /* pins a kernel, and any of its settings; see plan.h */
} lathe_attention_desc;
#define LATHE_ATTENTION_DESC(...) LATHE_DESC(lathe_attention_desc, __VA_ARGS__)

/* Offsets are in bytes. They are multiples of 4 for the int32 and f32 arrays, and of 16 for the
 * others. What is written must share no element with another operand. */
typedef struct lathe_attention_args {
    size_t struct_size;
    lathe_buffer *q, *out;
    lathe_buffer *k, *v; /* to append */
    lathe_buffer *k_cache, *v_cache;
    lathe_buffer *lengths;         /* int32 [sequences] */
    lathe_buffer *starts;          /* int32 [sequences + 1] */
    lathe_buffer *page_table;      /* int32 [sequences, table_stride] */
    lathe_buffer *frequencies;     /* f32 [rotary_size / 2], in radians a position */
    lathe_buffer *q_norm, *k_norm; /* [head_size]; `k_norm` only to append */
    lathe_buffer *sinks;           /* f32 [heads] */
    lathe_buffer *workspace;       /* default: one that the stream or the executable keeps */
    int64_t m;                     /* 0 means the plan's `m`, not an empty batch */
    int64_t sequences;             /* of a ragged batch; 0 means the plan's */
    float k_scale, v_scale;        /* of an fp8 cache; default: 1 */
    size_t q_offset, out_offset, k_offset, v_offset, k_cache_offset, v_cache_offset;
    size_t lengths_offset, starts_offset, page_table_offset;
    size_t frequencies_offset, q_norm_offset, k_norm_offset, sinks_offset;
    size_t workspace_offset; /* a multiple of 256 */
} lathe_attention_args;
#define LATHE_ATTENTION_ARGS(...) LATHE_DESC(lathe_attention_args, __VA_ARGS__)

/* The names of the kernels that a backend has, in order of preference; NULL past the last. */
LATHE_API const char *lathe_attention_kernel_name(lathe_backend backend, size_t index);

LATHE_API lathe_status lathe_attention_create(lathe_device *device,
                                              const lathe_attention_desc *desc,
                                              lathe_attention **plan);
LATHE_API lathe_attention *lathe_attention_retain(lathe_attention *plan);
LATHE_API void lathe_attention_release(lathe_attention *plan);
LATHE_API lathe_device *lathe_attention_device(const lathe_attention *plan);

typedef struct lathe_attention_info {
    size_t struct_size;
    const char *kernel;     /* its name and settings, as "name:1,2,3"; lives as long as the plan */
    size_t workspace_bytes; /* enough for every M of the plan */
    size_t cache_bytes;     /* that `k_cache` and `v_cache` each span */
} lathe_attention_info;

/* What the plan runs for `m` tokens; 0 means the plan's `m`. */
LATHE_API lathe_status lathe_attention_get_info(const lathe_attention *plan, int64_t m,
                                                lathe_attention_info *info);

LATHE_API lathe_status lathe_attention_run(lathe_attention *plan, lathe_stream *stream,
                                           const lathe_attention_args *args);

LATHE_API lathe_status lathe_graph_add_attention(lathe_graph *graph, const lathe_after *after,
                                                 lathe_attention *plan,
                                                 const lathe_attention_args *args,
                                                 lathe_node *node);

/* New operands for a node that `plan` recorded. Refused, with nothing changed, if they need another
 * kind of launch, as another M may. */
LATHE_API lathe_status lathe_executable_update_attention(lathe_executable *executable,
                                                         lathe_node node, lathe_attention *plan,
                                                         const lathe_attention_args *args);

#endif
