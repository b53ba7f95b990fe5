/* The tiny model, stored as transformers and llama.cpp store theirs. */
#include "support/checkpoints.h"
#include "support/harness.h"
#include "support/process.h"
#include "tiny_llama.h"

#include <math.h>
#include <string.h>

static const char *const names[][2] = {
    [NORM_1] = {"input_layernorm.weight", "attn_norm.weight"},
    [Q] = {"self_attn.q_proj.weight", "attn_q.weight"},
    [K] = {"self_attn.k_proj.weight", "attn_k.weight"},
    [V] = {"self_attn.v_proj.weight", "attn_v.weight"},
    [Q_BIAS] = {"self_attn.q_proj.bias", "attn_q.bias"},
    [K_BIAS] = {"self_attn.k_proj.bias", "attn_k.bias"},
    [V_BIAS] = {"self_attn.v_proj.bias", "attn_v.bias"},
    [Q_NORM] = {"self_attn.q_norm.weight", "attn_q_norm.weight"},
    [K_NORM] = {"self_attn.k_norm.weight", "attn_k_norm.weight"},
    [O] = {"self_attn.o_proj.weight", "attn_output.weight"},
    [NORM_2] = {"post_attention_layernorm.weight", "ffn_norm.weight"},
    [ROUTER] = {"mlp.gate.weight", "ffn_gate_inp.weight"},
    [GATE] = {"gate_proj", "ffn_gate"},
    [UP] = {"up_proj", "ffn_up"},
    [DOWN] = {"down_proj", "ffn_down"},
    [TABLE] = {"model.embed_tokens.weight", "token_embd.weight"},
    [LAST_NORM] = {"model.norm.weight", "output_norm.weight"},
    [HEAD] = {"lm_head.weight", "output.weight"},
};

/* A file's tensors, as checkpoints.h lists them, and their bytes. */
typedef struct draft {
    const char *list;
    file_bytes data;
} draft;

static void add_values(draft *file, const float *values, int count, lathe_dtype dtype) {
    assert_ok(lathe_dtype_convert(file->data.data + file->data.size, dtype, values, LATHE_F32,
                                  (size_t)count));
    file->data.size += (size_t)count * lathe_dtype_size(dtype);
}

static void add_scale(draft *file) {
    add_values(file, &(float){1.0f / 256}, 1, LATHE_F16);
}

static void add_codes(draft *file, const float *values, int count) {
    for (int i = 0; i < count; i++)
        file->data.data[file->data.size++] = (unsigned char)(int)(values[i] * 256);
}

static void add_q8_0(draft *file, const float *values, int count) {
    for (int i = 0; i < count; i += 32) {
        add_scale(file);
        add_codes(file, values + i, 32);
    }
}

/* With `matrices` 0 it has no such dimension. */
static void declare(draft *file, const char *name, const char *type, int matrices, int rows,
                    int columns) {
    file->list = format_text("%s%s %s %s%d%s;", file->list, name, type,
                             matrices ? format_text("%dx", matrices) : "", rows,
                             columns ? format_text("x%d", columns) : "");
}

static const char *put_draft(const char *folder, const char *name, const file_bytes *made,
                             const draft *file) {
    static file_bytes whole;
    whole = *made;
    memcpy(whole.data + whole.size - file->data.size, file->data.data, file->data.size);
    return put_bytes(folder, name, &whole);
}

static void add_int8(draft *file, const char *name, const weight *w) {
    declare(file, name, "I8", 0, w->rows, w->columns);
    add_codes(file, w->values, w->rows * w->columns);
    declare(file, format_text("%s_scale", name), "F16", 0, w->rows, 1);
    for (int row = 0; row < w->rows; row++)
        add_scale(file);
}

static void add_to_safetensors(draft *file, tiny_variant variant, const weight *all, int index) {
    const bool fused = variant.storage == FUSED_EXPERTS;
    const weight *w = &all[index];
    const int part = index < TABLE ? index % PER_BLOCK : index,
              count = w->rows * (w->columns ? w->columns : 1);
    const char *name = names[part][0],
               *block = index < TABLE ? format_text("model.layers.%d.", index / PER_BLOCK) : "";
    if (variant.quantised_v && part == V) {
        add_int8(file, format_text("%s%s", block, name), w);
        return;
    }
    if (fused && part == UP)
        return;
    if (fused && w->matrices)
        declare(file, format_text("%smlp.experts.%s", block, part == GATE ? "gate_up_proj" : name),
                "BF16", EXPERTS, w->rows << (part == GATE), w->columns);
    else if (!w->matrices)
        declare(file,
                format_text(part >= GATE && part <= DOWN ? "%smlp.%s.weight" : "%s%s", block, name),
                "BF16", 0, w->rows, w->columns);
    for (int e = 0; e == 0 || e < w->matrices; e++) {
        if (w->matrices && !fused)
            declare(file, format_text("%smlp.experts.%d.%s.weight", block, e, name), "BF16", 0,
                    w->rows, w->columns);
        add_values(file, w->values + e * count, count, LATHE_BF16);
        if (fused && part == GATE)
            add_values(file, w[UP - GATE].values + e * count, count, LATHE_BF16);
    }
}

static void write_folder(const char *folder, tiny_variant variant, const weight *all) {
    static const char *const types[] = {"llama", "qwen2", "qwen3", "qwen3_moe"};
    const char *rope = variant.llama3_rope
                           ? "'rope_theta': 500, 'rope_scaling': {'rope_type': 'llama3', 'factor': "
                             "8.0, 'low_freq_factor': 1.0, 'high_freq_factor': 4.0, "
                             "'original_max_position_embeddings': 64}"
                           : "'rope_parameters': {'rope_type': 'default', 'rope_theta': 500}";
    put_text(folder, "config.json",
             json_quotes(format_text(
                 "{'model_type': '%s', 'num_hidden_layers': %d, 'hidden_size': %d, "
                 "'%sintermediate_size': %d, "
                 "'num_attention_heads': %d, 'num_key_value_heads': %d, 'head_dim': %d, "
                 "'vocab_size': %d, "
                 "'max_position_embeddings': %d, 'rms_norm_eps': 1e-3, 'num_experts': %d, "
                 "'num_experts_per_tok': %d, "
                 "'norm_topk_prob': true, 'sliding_window': %s, 'tie_word_embeddings': %s, %s%s%s}",
                 types[variant.architecture], BLOCKS, HIDDEN,
                 variant.architecture == QWEN3_MOE ? "moe_" : "", INNER, HEADS, KV_HEADS, HEAD_SIZE,
                 VOCABULARY, MAX_POSITIONS, EXPERTS, CHOSEN,
                 variant.architecture == QWEN2 ? "4" : "null", variant.tied ? "true" : "false",
                 rope, variant.extra ? ", " : "", variant.extra ? variant.extra : "")));
    const int shards = variant.storage == SHARDED ? 2 : 1;
    for (int shard = 0; shard < shards; shard++) {
        static draft file;
        file = (draft){.list = ""};
        for (int i = shard; i < WEIGHTS; i += shards)
            if (all[i].rows)
                add_to_safetensors(&file, variant, all, i);
        put_draft(folder,
                  shards > 1 ? format_text("model-0000%d-of-00002.safetensors", shard + 1)
                             : "model.safetensors",
                  make_safetensors(file.list), &file);
    }
}

static void add_to_gguf(draft *file, tiny_variant variant, const weight *w, int index) {
    const int part = index < TABLE ? index % PER_BLOCK : index,
              columns = w->columns ? w->columns : 1;
    const char *ending = part < GATE || part > DOWN ? "" : w->matrices ? "_exps.weight" : ".weight";
    const bool quantised = variant.quantised_v && part == V, wide = !w->columns || part == ROUTER;
    declare(file,
            index < TABLE ? format_text("blk.%d.%s%s", index / PER_BLOCK, names[part][1], ending)
                          : names[part][1],
            quantised ? "Q8_0"
            : wide    ? "F32"
                      : "BF16",
            w->matrices, w->rows, w->columns);
    const bool permuted = variant.architecture == LLAMA && (part == Q || part == K);
    for (int row = 0; row < w->rows * (w->matrices ? w->matrices : 1); row++) {
        const int i = row % HEAD_SIZE,
                  from = permuted ? row - i + i / 2 + i % 2 * HEAD_SIZE / 2 : row;
        if (quantised)
            add_q8_0(file, w->values + from * columns, columns);
        else
            add_values(file, w->values + from * columns, columns, wide ? LATHE_F32 : LATHE_BF16);
    }
}

/* Every tensor's size is a multiple of 32 bytes, so none is padded. */
static void write_gguf(const char *folder, tiny_variant variant, const weight *all) {
    static const char *const types[] = {"llama", "qwen2", "qwen3", "qwen3moe"};
    static const struct {
        const char *key;
        int value;
    } sizes[] = {{"block_count", BLOCKS},
                 {"embedding_length", HIDDEN},
                 {"feed_forward_length", INNER},
                 {"attention.head_count", HEADS},
                 {"attention.head_count_kv", KV_HEADS},
                 {"attention.key_length", HEAD_SIZE},
                 {"context_length", MAX_POSITIONS},
                 {"expert_count", EXPERTS},
                 {"expert_used_count", CHOSEN},
                 {"expert_feed_forward_length", INNER}};
    const char *type = types[variant.architecture];
    const char *keys = format_text("general.architecture string %s; %s.rope.freq_base f32 500; "
                                   "%s.attention.layer_norm_rms_epsilon f32 0.001;",
                                   type, type, type);
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++)
        if (variant.architecture == QWEN3_MOE || !strstr(sizes[i].key, "expert"))
            keys = format_text("%s%s.%s u32 %d;", keys, type, sizes[i].key, sizes[i].value);
    static draft file;
    file = (draft){.list = ""};
    for (int i = 0; i < WEIGHTS; i++)
        if (all[i].rows)
            add_to_gguf(&file, variant, &all[i], i);
    if (variant.llama3_rope)
        declare(&file, "rope_freqs.weight", "F32", 0, HEAD_SIZE / 2, 0);
    for (int i = 0; variant.llama3_rope && i < HEAD_SIZE / 2; i++)
        add_values(
            &file,
            &(float){(float)(tiny_llama_frequency(i, false) / tiny_llama_frequency(i, true))}, 1,
            LATHE_F32);
    put_draft(folder, "model.gguf",
              make_gguf(format_text("%s%s", keys, variant.extra ? variant.extra : ""), file.list),
              &file);
}

const char *tiny_llama_folder(tiny_variant variant) {
    const char *folder = temp_folder();
    (variant.storage == GGUF ? write_gguf : write_folder)(folder, variant,
                                                          tiny_llama_weights(variant));
    return folder;
}
