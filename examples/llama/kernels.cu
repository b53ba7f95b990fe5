/* All of a decoding step but its matmuls, for CUDA and OpenCL alike. The host defines THREADS, the
 * model's sizes, and the weights' type as F32, F16 or BF16.
 *
 * The matmuls are bound by memory, so the kernels between them first release the next launch: its
 * weights then load while they run. Only then do they wait for the launch before. */
#include <lathe/kernel.h>

#if defined(BF16)
typedef lathe_bf16 element;
#define load lathe_load_bf16
#define store lathe_store_bf16
#elif defined(F16)
typedef lathe_f16 element;
#define load lathe_load_f16
#define store lathe_store_f16
#else
typedef float element;
#define load(from, index) ((from)[index])
#define store(to, index, value) ((to)[index] = (value))
#endif

/* ROOMY allows a thread enough registers to keep dozens of loads in flight. */
#ifdef LATHE_CUDA
#define ROOMY __launch_bounds__(THREADS, 3)
#define prefetch_line(pointer) asm volatile("prefetch.global.L2 [%0];" ::"l"(pointer))
#else
#define ROOMY
#define prefetch_line(pointer) ((void)0)
#endif

/* Each thread's value becomes the block's sum or maximum, in two rounds of 16. */
#define REDUCE_SPACE (THREADS + 16)
LATHE_FUNCTION float reduce(LATHE_LOCAL float *space, float value, bool maximum) {
    const unsigned id = lathe_local_id(0);
    space[id] = value;
    lathe_barrier();
    if (id < 16) {
        for (unsigned i = 16; i < THREADS; i += 16)
            value = maximum ? fmax(value, space[i + id]) : value + space[i + id];
        space[THREADS + id] = value;
    }
    lathe_barrier();
    value = space[THREADS];
    for (unsigned i = 1; i < 16; i++)
        value = maximum ? fmax(value, space[THREADS + i]) : value + space[THREADS + i];
    return value;
}

/* Starts a step: x is the embedding of the token at `at`, and later kernels find the position in
 * memory, so this is the only node that needs an update. */
LATHE_KERNEL void embed(LATHE_GLOBAL float *x, LATHE_GLOBAL int *position,
                        LATHE_GLOBAL const element *table, LATHE_GLOBAL const int *tokens, int at) {
    const size_t i = lathe_global_id(0);
    x[i] = load(table, (size_t)tokens[at] * HIDDEN + i);
    if (i == 0)
        *position = at;
}

/* One block. */
#define PER_THREAD ((HIDDEN + THREADS - 1) / THREADS)
LATHE_KERNEL void rms_norm(LATHE_GLOBAL element *out, LATHE_GLOBAL const float *x,
                           LATHE_GLOBAL const float *weight, float epsilon) {
    LATHE_SHARED float space[REDUCE_SPACE];
    const unsigned id = lathe_local_id(0);
    lathe_dependent_release();
    float values[PER_THREAD], squares = 0;
#pragma unroll
    for (unsigned i = 0; i < PER_THREAD; i++)
        values[i] = i * THREADS + id < HIDDEN ? weight[i * THREADS + id] : 0;
    lathe_dependent_wait();

#pragma unroll
    for (unsigned i = 0; i < PER_THREAD; i++) {
        const float value = i * THREADS + id < HIDDEN ? x[i * THREADS + id] : 0;
        squares += value * value;
        values[i] *= value;
    }
    const float scale = 1 / sqrt(reduce(space, squares, false) / HIDDEN + epsilon);
#pragma unroll
    for (unsigned i = 0; i < PER_THREAD; i++)
        if (i * THREADS + id < HIDDEN)
            store(out, i * THREADS + id, values[i] * scale);
}

/* Element `d` of a head, turned together with its partner in the other half. */
LATHE_FUNCTION float rope(LATHE_GLOBAL const float *head, unsigned d, float cosine, float sine) {
    return head[d] * cosine + head[d ^ HEAD_SIZE / 2] * (d < HEAD_SIZE / 2 ? -sine : sine);
}

/* A block a query head: rotates it, appends the new key and value to the cache, and attends.
 *
 * The cache starts as zeros, and comes in tiles of THREADS positions. Keys are [d][position] within
 * a tile and values [position][d], so neighbouring threads always read neighbouring elements. */
#define TILE (THREADS * HEAD_SIZE)
#define SLICES (THREADS / HEAD_SIZE)
LATHE_KERNEL void ROOMY attend(LATHE_GLOBAL element *out, LATHE_GLOBAL const float *qkv,
                               LATHE_GLOBAL element *cache, LATHE_GLOBAL const float *frequencies,
                               LATHE_GLOBAL const int *position, unsigned tiles) {
    LATHE_SHARED float query[HEAD_SIZE], weights[THREADS], space[REDUCE_SPACE];
    const unsigned id = lathe_local_id(0), d = id % HEAD_SIZE, slice = id / HEAD_SIZE;
    const unsigned head = lathe_group_id(0), kv_head = head / (HEADS / KV_HEADS);
    LATHE_GLOBAL element *keys = cache + (size_t)kv_head * 2 * tiles * TILE;
    LATHE_GLOBAL element *values = keys + (size_t)tiles * TILE;

    lathe_dependent_release();
    const unsigned at = *position, last_tile = at / THREADS;
    for (unsigned i = id * 32; i < (last_tile + 1) * TILE; i += THREADS * 32) {
        prefetch_line(keys + i);
        prefetch_line(values + i);
    }
    const float angle = at * frequencies[d % (HEAD_SIZE / 2)];
    const float cosine = cos(angle), sine = sin(angle);
    lathe_dependent_wait();

    if (slice == 0) { /* the heads that share a key and a value all write the same bytes */
        const float key = rope(qkv + (HEADS + kv_head) * HEAD_SIZE, d, cosine, sine);
        const float value = qkv[(HEADS + KV_HEADS + kv_head) * HEAD_SIZE + d];
        query[d] = rope(qkv + head * HEAD_SIZE, d, cosine, sine) / sqrt((float)HEAD_SIZE);
        store(keys, last_tile * TILE + d * THREADS + at % THREADS, key);
        store(values, at * HEAD_SIZE + d, value);
    }
    lathe_barrier();

    /* A running softmax. A thread scores one position, then sums one slice of them for one `d`. */
    float highest = -INFINITY, total = 0, sum = 0;
    for (unsigned tile = 0; tile <= last_tile; tile++) {
        LATHE_GLOBAL const element *key = keys + tile * TILE + id;
        LATHE_GLOBAL const element *value = values + tile * TILE + id;
        float score = 0;
#pragma unroll
        for (unsigned i = 0; i < HEAD_SIZE; i++)
            score += query[i] * load(key, i * THREADS);
        score = tile * THREADS + id <= at ? score : -INFINITY;

        const float raised = fmax(highest, reduce(space, score, true));
        total *= exp(highest - raised);
        sum *= exp(highest - raised);
        highest = raised;
        weights[id] = exp(score - highest);
        lathe_barrier();
#pragma unroll
        for (unsigned i = 0; i < HEAD_SIZE; i++) {
            total += weights[i * SLICES + slice];
            sum += weights[i * SLICES + slice] * load(value, i * THREADS);
        }
    }

    lathe_barrier();
    weights[id] = total;
    space[id] = sum;
    lathe_barrier();
    if (slice == 0) {
        for (unsigned i = 1; i < SLICES; i++) {
            total += weights[i * HEAD_SIZE + d];
            sum += space[i * HEAD_SIZE + d];
        }
        store(out, head * HEAD_SIZE + d, sum / total);
    }
}

/* The greatest logit is found in two launches. Ids are below 2^24, so floats hold them exactly. */
typedef struct candidate {
    float logit, token;
} candidate;

/* The lowest token wins a tie. */
LATHE_FUNCTION candidate best_in_block(LATHE_LOCAL float *space, candidate own) {
    candidate best;
    best.logit = reduce(space, own.logit, true);
    best.token = -reduce(space, own.logit == best.logit ? -own.token : -INFINITY, true);
    return best;
}

/* THREADS blocks, each of which gives one candidate. */
LATHE_KERNEL void shortlist(LATHE_GLOBAL candidate *candidates, LATHE_GLOBAL const float *logits) {
    LATHE_SHARED float space[REDUCE_SPACE];
    lathe_dependent_release();
    lathe_dependent_wait();
    candidate own = {-INFINITY, 0};
    for (unsigned token = lathe_global_id(0); token < VOCABULARY; token += THREADS * THREADS) {
        if (logits[token] > own.logit) {
            own.logit = logits[token];
            own.token = token;
        }
    }
    const candidate best = best_in_block(space, own);
    if (lathe_local_id(0) == 0)
        candidates[lathe_group_id(0)] = best;
}

/* One block. The winner is the next token, unless the prompt has one there. */
LATHE_KERNEL void choose(LATHE_GLOBAL int *tokens, LATHE_GLOBAL const candidate *candidates,
                         LATHE_GLOBAL const int *position, int prompt_length) {
    LATHE_SHARED float space[REDUCE_SPACE];
    lathe_dependent_wait();
    const candidate best = best_in_block(space, candidates[lathe_local_id(0)]);
    if (lathe_local_id(0) == 0 && *position + 1 >= prompt_length)
        tokens[*position + 1] = (int)best.token;
}
