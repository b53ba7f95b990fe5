/* One batch for an attention plan: its data on the host, and the same on the device. Every slot of
 * the cache that the batch has no right to read is NaN. */
#pragma once

#include "conformance/guarded.h"

/* The order of the cache's axes: pages, heads, slots, and K or V. */
typedef enum cache_order { HEADS_FIRST, SLOTS_FIRST, KV_IN_PAGE, KV_IN_HEAD } cache_order;

typedef enum batch_kind {
    BATCH_RANDOM,
    BATCH_FULL,   /* as many tokens and keys as the plan takes */
    BATCH_SKEWED, /* one long sequence among short ones */
    BATCH_EDGES,  /* lengths around tiles' ends */
    BATCH_BROKEN, /* bad lengths and pages, and rows in no sequence */
    BATCH_KINDS,
} batch_kind;

typedef struct scene {
    const fixture *f;
    lathe_attention_desc desc; /* with no default left */
    int64_t m, sequences;
    int32_t *lengths, *starts, *table;
    float *qkv; /* [m, ldq], with K and V behind Q in each row */
    float *frequencies, *q_norm, *k_norm, *sinks;

    /* K and V, with guards, before the run. The offsets are in `args`. */
    unsigned char *cache;
    size_t cache_bytes;
    lathe_attention_args args; /* but for `out` and the workspace */
} scene;

/* Fills in the defaults, and the strides of stacked Q, K and V and of a cache in that order. */
lathe_attention_desc complete_desc(lathe_attention_desc desc, cache_order order);
void print_desc(const lathe_attention_desc *desc);

/* For a completed description, and any M in its range. */
void scene_create(const fixture *f, const lathe_attention_desc *d, batch_kind kind, uint64_t seed,
                  scene *it);
void scene_release(scene *it);
void scene_reset_cache(const scene *it);
void print_batch(const scene *it);

/* A row's place in the batch. */
typedef struct token {
    int64_t sequence; /* negative if the row is in none */
    int64_t position, length;
} token;

token token_at(const scene *it, int64_t row);

/* Where a head starts in `cache`, in bytes, or 0 if its page is bad. */
size_t cache_place(const scene *it, bool values, int64_t sequence, int64_t position, int64_t head);

size_t cached_size(const lathe_attention_desc *desc);
