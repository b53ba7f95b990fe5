#include "random_model.h"

#include <math.h>
#include <string.h>

enum {
    RUN = 256,           /* weights in a block of the K types */
    PATTERN_RUNS = 8191, /* a prime, so that neighbouring rows start at different places in it */
    MAX_HEAD_SIZE = 128,
};

static const struct shape {
    const char *name;
    lathe_model_info info;
} shapes[] = {
    {"llama-3.2-1b",
     {.blocks = 16,
      .width = 2048,
      .inner = 8192,
      .heads = 32,
      .kv_heads = 8,
      .head_size = 64,
      .vocabulary = 128256,
      .rotary = LATHE_ROTARY_ADJACENT,
      .tied = true}},
    {"llama-3-8b",
     {.blocks = 32,
      .width = 4096,
      .inner = 14336,
      .heads = 32,
      .kv_heads = 8,
      .head_size = 128,
      .vocabulary = 128256,
      .rotary = LATHE_ROTARY_ADJACENT}},
    {"qwen3-30b-a3b",
     {.blocks = 48,
      .width = 2048,
      .inner = 768,
      .heads = 32,
      .kv_heads = 4,
      .head_size = 128,
      .vocabulary = 151936,
      .experts = 128,
      .chosen = 8,
      .rotary = LATHE_ROTARY_HALVES,
      .renormalised = true}},
};

/* A file's bytes in one format, from which every matrix is cut. */
typedef struct source {
    lathe_weights_format format;
    size_t run_bytes;
    lathe_buffer *bytes;
} source;

typedef struct maker {
    lathe_stream *stream;
    unsigned short seed[3];
    source dense, q4_k, q6_k;
    source *usual, *finer;
} maker;

static void put(void *to, lathe_dtype dtype, double value) {
    check(lathe_dtype_convert(to, dtype, &(float){(float)value}, LATHE_F32, 1));
}

/* Its weights lie around 0, with a deviation near 0.02. */
static void fill_run(maker *m, const source *kind, unsigned char *run) {
    if (kind == &m->dense) {
        float values[RUN];
        for (int i = 0; i < RUN; i++)
            values[i] = (float)(0.07 * (erand48(m->seed) - 0.5));
        check(lathe_dtype_convert(run, LATHE_BF16, values, LATHE_F32, RUN));
        return;
    }
    for (size_t i = 0; i < kind->run_bytes; i++)
        run[i] = (unsigned char)(nrand48(m->seed) >> 8);
    if (kind == &m->q4_k)
        put(run, LATHE_F16, 1e-4), put(run + 2, LATHE_F16, 7.5e-4);
    else
        put(run + kind->run_bytes - 2, LATHE_F16, 1.5e-5);
}

/* Repeats a pattern, so that `size` bytes can be cut from anywhere in its first copy. */
static void cover(maker *m, source *kind, size_t size) {
    size_t filled = PATTERN_RUNS * kind->run_bytes;
    size += filled;
    if (kind->bytes && lathe_buffer_size(kind->bytes) >= size)
        return;
    lathe_buffer_release(kind->bytes);
    check(lathe_buffer_create(m->stream, LATHE_BUFFER_DESC(.size = size), &kind->bytes));
    unsigned char *pattern = allocate(PATTERN_RUNS, kind->run_bytes);
    for (size_t at = 0; at < filled; at += kind->run_bytes)
        fill_run(m, kind, pattern + at);
    check(lathe_buffer_write(m->stream, kind->bytes, 0, pattern, filled));
    free(pattern);
    for (; filled < size; filled *= 2)
        check(lathe_buffer_copy(m->stream, kind->bytes, filled, kind->bytes, 0,
                                filled < size - filled ? filled : size - filled));
}

static lathe_weights *matrix(maker *m, source *kind, int64_t matrices, int64_t n, int64_t k) {
    const size_t size = (size_t)(matrices * n * k / RUN) * kind->run_bytes;
    const size_t offset = (size_t)(nrand48(m->seed) % PATTERN_RUNS) * kind->run_bytes;
    cover(m, kind, size);
    lathe_weights *weights;
    check(lathe_weights_create(
        m->stream,
        LATHE_WEIGHTS_DESC(.format = kind->format,
                           .dtype = kind == &m->dense ? LATHE_BF16 : LATHE_DTYPE_DEFAULT, .n = n,
                           .k = k, .matrices = matrices,
                           .values = {.buffer = kind->bytes, .offset = offset, .size = size}),
        &weights));
    return weights;
}

static lathe_buffer *ones(const maker *m, int64_t count) {
    uint16_t *values = allocate(count, sizeof *values);
    for (int64_t i = 0; i < count; i++)
        put(values + i, LATHE_BF16, 1);
    lathe_buffer *made = new_buffer(m->stream, count, sizeof *values, values);
    check(lathe_buffer_freeze(made));
    free(values);
    return made;
}

/* Q4_K_M gives Q6_K to V and the down projection in half of the blocks. */
static block make_block(maker *m, const lathe_model_info *info, int64_t i) {
    const int64_t blocks = info->blocks, width = info->width,
                  bank = info->experts ? info->experts : 1;
    const int64_t queries = info->heads * info->head_size, keys = info->kv_heads * info->head_size;
    const bool favoured = i < blocks / 8 || i >= 7 * blocks / 8 || (i - blocks / 8) % 3 == 2;
    source *varying = favoured ? m->finer : m->usual;
    const int64_t apart = varying == m->usual ? 0 : keys;
    block it = {
        .qkv = {{.weights = matrix(m, m->usual, 1, queries + 2 * keys - apart, width),
                 .norm = ones(m, width)}},
        .attention_output.weights = matrix(m, m->usual, 1, width, queries),
        .gate_and_up = {.weights = matrix(m, m->usual, bank, 2 * info->inner, width),
                        .norm = ones(m, width)},
        .down.weights = matrix(m, varying, bank, width, info->inner),
    };
    if (apart)
        it.qkv[1] = (linear){.weights = matrix(m, varying, 1, keys, width), .norm = ones(m, width)};
    if (info->experts) {
        it.q_norm = ones(m, info->head_size);
        it.k_norm = ones(m, info->head_size);
        it.router.weights = matrix(m, &m->dense, 1, info->experts, width);
    }
    return it;
}

static model make_model(lathe_stream *stream, lathe_model_info info, bool quantised) {
    maker m = {.stream = stream,
               .dense = {LATHE_WEIGHTS_DENSE, 512, NULL},
               .q4_k = {LATHE_WEIGHTS_Q4_K, 144, NULL},
               .q6_k = {LATHE_WEIGHTS_Q6_K, 210, NULL}};
    m.usual = quantised ? &m.q4_k : &m.dense;
    m.finer = quantised ? &m.q6_k : &m.dense;
    info.epsilon = 1e-5;
    model it = {.info = info, .dtype = LATHE_BF16, .blocks = allocate(info.blocks, sizeof(block))};
    float frequencies[MAX_HEAD_SIZE / 2];
    for (int i = 0; i < MAX_HEAD_SIZE / 2; i++)
        frequencies[i] = (float)pow(5e5, -2.0 * i / (double)info.head_size);
    it.frequencies = new_buffer(stream, info.head_size / 2, sizeof(float), frequencies);
    check(lathe_buffer_freeze(it.frequencies));
    it.output = (linear){.weights = matrix(&m, m.finer, 1, info.vocabulary, info.width),
                         .norm = ones(&m, info.width)};
    it.embedding = info.tied ? lathe_weights_retain(it.output.weights)
                             : matrix(&m, m.usual, 1, info.vocabulary, info.width);
    for (int64_t i = 0; i < info.blocks; i++)
        it.blocks[i] = make_block(&m, &info, i);
    lathe_buffer_release(m.dense.bytes);
    lathe_buffer_release(m.q4_k.bytes);
    lathe_buffer_release(m.q6_k.bytes);
    return it;
}

bool random_model_create(lathe_stream *stream, const char *name, model *made) {
    char shape[32], mix[8], blocks[4] = "";
    if (sscanf(name, "%31[^:]:%7[^:]:%3[0-9]", shape, mix, blocks) < 2 ||
        (strcmp(mix, "bf16") != 0 && strcmp(mix, "q4_k_m") != 0))
        return false;
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++) {
        if (strcmp(shape, shapes[i].name) != 0)
            continue;
        lathe_model_info info = shapes[i].info;
        const long fewer = strtol(blocks, NULL, 10);
        info.blocks = fewer ? fewer : info.blocks;
        *made = make_model(stream, info, strcmp(mix, "bf16") != 0);
        return true;
    }
    return false;
}
