/* Reading a decoder's settings from config.json or from GGUF's keys. */
#include "model/model.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum {
    MAX_SIZE = 1 << 24,
    KEY_SIZE = 96,
    NORMS = LATHE_PART_OUTPUT_NORM | LATHE_PART_ATTENTION_NORM | LATHE_PART_MLP_NORM,
    QK_NORMS = LATHE_PART_Q_NORM | LATHE_PART_K_NORM,
};

static const struct architecture {
    const char *name, *gguf_name;
    uint64_t vectors;
    bool experts;
} architectures[] = {
    {"llama", "llama", NORMS, false},
    {"qwen2", "qwen2", NORMS | LATHE_PART_Q | LATHE_PART_K | LATHE_PART_V, false},
    {"qwen3", "qwen3", NORMS | QK_NORMS, false},
    {"qwen3_moe", "qwen3moe", NORMS | QK_NORMS, true},
};

/* Keeps its first failure, so that a run of settings needs one check. */
typedef struct reader {
    lathe_checkpoint *checkpoint;
    const char *prefix; /* of every key, or "" */
    char key[KEY_SIZE]; /* the latest, in full */
    lathe_status status;
    char problem[512];
} reader;

#define COMPLAIN(r, why, format, ...)                                                              \
    do {                                                                                           \
        if ((r)->status == LATHE_OK) {                                                             \
            (r)->status = (why);                                                                   \
            snprintf((r)->problem, sizeof(r)->problem, "\"%s\" " format, (r)->key, __VA_ARGS__);   \
        }                                                                                          \
    } while (0)

/* NULL if it is missing or null. */
static const char *text(reader *r, const char *key) {
    snprintf(r->key, sizeof r->key, "%s%s%s", r->prefix, *r->prefix ? "." : "", key);
    const char *value;
    const lathe_status status = lathe_checkpoint_get_text(r->checkpoint, r->key, &value);
    if (status != LATHE_OK && status != LATHE_ERROR_NOT_FOUND)
        COMPLAIN(r, status, "cannot be read: %.300s", lathe_last_error());
    return value;
}

/* With a fallback of 0 the key is required. */
static double number(reader *r, const char *key, double fallback) {
    double value = fallback;
    if ((!text(r, key) || lathe_checkpoint_get_number(r->checkpoint, r->key, &value) == LATHE_OK) &&
        value > 0)
        return value;
    COMPLAIN(r, LATHE_ERROR_INVALID, "must be %s", "a positive number");
    return 1;
}

static int64_t size(reader *r, const char *key, int64_t fallback) {
    const double value = number(r, key, (double)fallback);
    if (value <= MAX_SIZE && value == floor(value))
        return (int64_t)value;
    COMPLAIN(r, LATHE_ERROR_INVALID, "is %g; it must be a whole number up to %d", value, MAX_SIZE);
    return 1;
}

/* False if it is missing. Python would take 1 as true, and so do some configs. */
static bool flag(reader *r, const char *key) {
    double value = 0;
    const char *stored = text(r, key);
    if (stored && (lathe_checkpoint_get_number(r->checkpoint, r->key, &value) != LATHE_OK ||
                   (value != 0 && value != 1)))
        COMPLAIN(r, LATHE_ERROR_INVALID, "is %.100s; it must be true or false, without quotes",
                 stored);
    return value == 1;
}

/* Refuses a key that is there with another value. */
static void expect(reader *r, const char *key, const char *wanted) {
    const char *stored = text(r, key);
    if (stored && strcmp(stored, wanted) != 0)
        COMPLAIN(r, LATHE_ERROR_UNSUPPORTED, "is %.100s, and only %s is implemented", stored,
                 wanted);
}

static void expect_number(reader *r, const char *key, int64_t wanted) {
    double value = (double)wanted;
    const char *stored = text(r, key);
    if (stored && (lathe_checkpoint_get_number(r->checkpoint, r->key, &value) != LATHE_OK ||
                   value != (double)wanted))
        COMPLAIN(r, LATHE_ERROR_UNSUPPORTED, "is %.100s, and only %lld is implemented", stored,
                 (long long)wanted);
}

/* Llama 3 slows the long waves down, leaves the short ones, and blends those between. */
static double llama3_divisor(reader *r, double frequency) {
    const double low = number(r, "low_freq_factor", 0), high = number(r, "high_freq_factor", 0);
    const double turns = number(r, "original_max_position_embeddings", 0) * frequency / 2 / M_PI;
    const double kept = turns <= low ? 0 : turns >= high ? 1 : (turns - low) / (high - low);
    return 1 / (kept + (1 - kept) / number(r, "factor", 0));
}

/* The reader's prefix leads to the scaling's keys. */
static void read_frequencies(reader *r, double theta, model *m) {
    const char *type = text(r, text(r, "rope_type") ? "rope_type" : "type");
    const bool linear = type ? strcmp(type, "linear") == 0 : m->gguf;
    const bool llama3 = type && strcmp(type, "llama3") == 0;
    if (type && !linear && !llama3 && strcmp(type, m->gguf ? "none" : "default") != 0)
        COMPLAIN(r, LATHE_ERROR_UNSUPPORTED,
                 "is %.100s, and only linear and llama3 scaling are implemented", type);
    const double factor = linear ? number(r, "factor", m->gguf) : 1;
    for (int64_t i = 0; i < m->info.head_size / 2 && i < MAX_HEAD_SIZE / 2; i++) {
        const double plain = pow(theta, -2.0 * (double)i / (double)m->info.head_size);
        m->frequencies[i] = (float)(plain / (llama3 ? llama3_divisor(r, plain) : factor));
    }
}

static void read_config(reader *r, const struct architecture *kind, model *m) {
    lathe_model_info *info = &m->info;
    info->blocks = size(r, "num_hidden_layers", 0);
    info->width = size(r, "hidden_size", 0);
    info->inner = size(r, kind->experts ? "moe_intermediate_size" : "intermediate_size", 0);
    info->heads = size(r, "num_attention_heads", 0);
    info->kv_heads = size(r, "num_key_value_heads", info->heads);
    info->head_size =
        size(r, "head_dim", strcmp(kind->name, "qwen3") == 0 ? 128 : info->width / info->heads);
    info->vocabulary = size(r, "vocab_size", 0);
    info->context = size(r, "max_position_embeddings", kind == architectures ? 2048 : 32768);
    info->epsilon = number(r, "rms_norm_eps", 1e-6);
    info->tied = flag(r, "tie_word_embeddings");
    info->rotary = LATHE_ROTARY_HALVES;
    if (kind->experts) {
        info->experts = size(r, text(r, "num_experts") ? "num_experts" : "num_local_experts", 0);
        info->chosen = size(r, "num_experts_per_tok", 0);
        info->renormalised = flag(r, "norm_topk_prob");
        expect_number(r, "decoder_sparse_step", 1);
        expect(r, "mlp_only_layers", "[]");
    }
    if (flag(r, "attention_bias") && !(m->vectors & LATHE_PART_Q))
        m->vectors |= LATHE_PART_Q | LATHE_PART_K | LATHE_PART_V | LATHE_PART_ATTENTION_OUTPUT;
    if (flag(r, "mlp_bias") && kind == architectures)
        m->vectors |= LATHE_PART_GATE | LATHE_PART_UP | LATHE_PART_DOWN;
    expect(r, "hidden_act", "silu");
    expect(r, "rope_interleaved", "false");
    expect_number(r, "partial_rotary_factor", 1);
    /* Qwen's configs have a window's size whether they use one or not. */
    expect(r, "use_sliding_window", "false");
    if (kind == architectures)
        expect(r, "sliding_window", "null");

    const double theta = number(r, "rope_theta", 10000);
    /* Before transformers 5 it was "rope_scaling", without theta. */
    const bool older = text(r, "rope_scaling");
    r->prefix = "rope_parameters";
    const double newer_theta = number(r, "rope_theta", theta);
    r->prefix = older ? "rope_scaling" : r->prefix;
    expect_number(r, "partial_rotary_factor", 1);
    read_frequencies(r, number(r, "rope_theta", newer_theta), m);
}

static const tensor *named_tensor(const lathe_checkpoint *checkpoint, const char *name) {
    return tensor_named(checkpoint, name, strlen(name), "");
}

static void read_gguf(reader *r, const struct architecture *kind, model *m) {
    lathe_model_info *info = &m->info;
    r->prefix = kind->gguf_name;
    info->blocks = size(r, "block_count", 0);
    info->width = size(r, "embedding_length", 0);
    info->inner = size(r, kind->experts ? "expert_feed_forward_length" : "feed_forward_length", 0);
    info->heads = size(r, "attention.head_count", 0);
    info->kv_heads = size(r, "attention.head_count_kv", info->heads);
    info->head_size = size(r, "attention.key_length", info->width / info->heads);
    const tensor *table = named_tensor(r->checkpoint, "token_embd.weight");
    info->vocabulary = size(r, "vocab_size", table && table->rank ? *table->shape : 0);
    info->context = size(r, "context_length", 0);
    info->epsilon = number(r, "attention.layer_norm_rms_epsilon", 0);
    info->tied = !named_tensor(r->checkpoint, "output.weight");
    /* llama.cpp reorders the rows of Llama's Q and K, and leaves Qwen's. */
    info->rotary = kind == architectures ? LATHE_ROTARY_ADJACENT : LATHE_ROTARY_HALVES;
    if (kind->experts) {
        info->experts = size(r, "expert_count", 0);
        info->chosen = size(r, "expert_used_count", 0);
        info->renormalised = true;
    }
    expect_number(r, "expert_count", info->experts);
    expect_number(r, "attention.value_length", info->head_size);
    expect_number(r, "rope.dimension_count", info->head_size);
    expect_number(r, "attention.sliding_window", 0);
    expect_number(r, "rope.scale_linear", 1);

    const double theta = number(r, "rope.freq_base", 10000);
    char prefix[KEY_SIZE / 2];
    snprintf(prefix, sizeof prefix, "%s.rope.scaling", kind->gguf_name);
    r->prefix = prefix;
    read_frequencies(r, theta, m);
    r->prefix = "";
}

/* GGUF keeps Llama 3's scaling as a tensor. */
static lathe_status divide_frequencies(const lathe_checkpoint *checkpoint, model *m) {
    const tensor *stored = m->gguf ? named_tensor(checkpoint, "rope_freqs.weight") : NULL;
    const uint64_t count = (uint64_t)m->info.head_size / 2;
    if (!stored)
        return LATHE_OK;
    if (stored->count != count)
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: rope_freqs.weight has %llu elements, but a head has %llu pairs",
                    checkpoint->path, (unsigned long long)stored->count, (unsigned long long)count);
    float divisors[MAX_HEAD_SIZE / 2];
    TRY(lathe_checkpoint_read_tensor(checkpoint, (size_t)(stored - checkpoint->tensors), 0, count,
                                     LATHE_F32, divisors));
    for (uint64_t i = 0; i < count; i++)
        m->frequencies[i] /= divisors[i];
    return LATHE_OK;
}

static lathe_status check_frequencies(const char *path, const model *m) {
    for (int64_t i = 0; i < m->info.head_size / 2; i++)
        if (!(m->frequencies[i] >= 0 && m->frequencies[i] <= FLT_MAX))
            return FAIL(LATHE_ERROR_INVALID,
                        "%s: the rotary embedding's base and scaling make frequency %lld %g", path,
                        (long long)i, m->frequencies[i]);
    return LATHE_OK;
}

static lathe_status check_sizes(const char *path, const lathe_model_info *info) {
    if (info->head_size % 2 || info->head_size > MAX_HEAD_SIZE)
        return FAIL(LATHE_ERROR_UNSUPPORTED,
                    "%s: heads have %lld elements, and only even numbers up to %d are implemented",
                    path, (long long)info->head_size, MAX_HEAD_SIZE);
    if (info->heads % info->kv_heads)
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: %lld attention heads do not go with %lld key-value heads", path,
                    (long long)info->heads, (long long)info->kv_heads);
    if (info->chosen > info->experts)
        return FAIL(LATHE_ERROR_INVALID, "%s: a token cannot choose %lld of %lld experts", path,
                    (long long)info->chosen, (long long)info->experts);
    return LATHE_OK;
}

static lathe_status read_model(lathe_checkpoint *checkpoint, model *m) {
    reader r = {checkpoint, .prefix = ""};
    *m = (model){.gguf = checkpoint->gguf != NULL};
    const char *name = text(&r, m->gguf ? "general.architecture" : "model_type");
    if (!name && r.status == LATHE_OK)
        return FAIL(LATHE_ERROR_INVALID,
                    "%s is neither a model in GGUF nor a folder with a model's config.json",
                    checkpoint->path);
    const struct architecture *kind = NULL;
    for (size_t i = 0; name && i < COUNT_OF(architectures); i++)
        if (strcmp(name, m->gguf ? architectures[i].gguf_name : architectures[i].name) == 0)
            kind = &architectures[i];
    if (kind) {
        m->info.architecture = kind->name;
        m->vectors = kind->vectors;
        (m->gguf ? read_gguf : read_config)(&r, kind, m);
    } else if (name) {
        COMPLAIN(&r, LATHE_ERROR_UNSUPPORTED,
                 "is %.100s, and only Llama, Qwen2, Qwen3 and Qwen3-MoE are implemented", name);
    }
    if (r.status != LATHE_OK)
        return FAIL(r.status, "%s: %s%s", checkpoint->path,
                    m->gguf ? "" : "config.json: ", r.problem);
    TRY(check_sizes(checkpoint->path, &m->info));
    const tensor *table =
        named_tensor(checkpoint, m->gguf ? "token_embd.weight" : "model.embed_tokens.weight");
    m->info.dtype = table && type_dtype(table->type) ? type_dtype(table->type) : LATHE_BF16;
    TRY(divide_frequencies(checkpoint, m));
    return check_frequencies(checkpoint->path, m);
}

/* A folder with a GGUF model may have a config.json too, which hides the file's keys. */
static lathe_status read_own_settings(lathe_checkpoint *checkpoint, model *m) {
    if (!checkpoint->gguf || strcmp(checkpoint->gguf->path, checkpoint->path) == 0)
        return read_model(checkpoint, m);
    lathe_checkpoint *file;
    TRY(lathe_checkpoint_open(checkpoint->gguf->path, &file));
    const lathe_status status = read_model(file, m);
    lathe_checkpoint_release(file);
    return status;
}

/* Reading takes the lock for each key, so threads that race each read it, and the first wins. */
lathe_status model_get(lathe_checkpoint *checkpoint, const model **found) {
    pthread_mutex_lock(&checkpoint->lock);
    *found = checkpoint->model;
    pthread_mutex_unlock(&checkpoint->lock);
    if (*found)
        return LATHE_OK;
    model own;
    TRY(read_own_settings(checkpoint, &own));
    pthread_mutex_lock(&checkpoint->lock);
    model *kept = checkpoint->model ? NULL : arena_allocate(&checkpoint->memory, 1, sizeof own);
    if (kept) {
        *kept = own;
        kept->info.frequencies = kept->frequencies;
        checkpoint->model = kept;
    }
    *found = checkpoint->model;
    pthread_mutex_unlock(&checkpoint->lock);
    return *found ? LATHE_OK : FAIL_NO_MEMORY(checkpoint->path);
}

lathe_status lathe_checkpoint_get_model(lathe_checkpoint *checkpoint, lathe_model_info *info) {
    REQUIRE(checkpoint);
    REQUIRE(info);
    const model *found;
    TRY(model_get(checkpoint, &found));
    return fill_struct(__func__, info, &found->info, sizeof *info);
}
