#include "tiny_llama.h"

#include "support/harness.h"
#include "support/process.h"

#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { Q_SIZE = HEADS * HEAD_SIZE, KV_SIZE = KV_HEADS * HEAD_SIZE };

typedef struct weight {
    const char *name;
    int rows, columns; /* a norm's has no columns */
    float values[VOCABULARY * HIDDEN];
} weight;

enum { NORM_1, Q, K, V, O, NORM_2, GATE, UP, DOWN, PER_LAYER };
enum { TABLE = LAYERS * PER_LAYER, LAST_NORM, HEAD, WEIGHTS };
static weight weights[WEIGHTS];

static void make_weight(int index, const char *name, int rows, int columns) {
    weight *made = &weights[index];
    made->name = index < TABLE ? format_text("model.layers.%d.%s.weight", index / PER_LAYER, name)
                               : format_text("%s.weight", name);
    made->rows = rows;
    made->columns = columns;
    uint64_t seed = (uint64_t)index;
    for (int i = 0; i < rows * (columns ? columns : 1); i++) {
        const float steps = roundf(random_signed_unit(&seed) * 64); /* exact in bf16 and f16 */
        made->values[i] = columns ? steps / 256 : 1 + steps / 128;
    }
}

static void make_weights(void) {
    for (int at = 0; at < TABLE; at += PER_LAYER) {
        make_weight(at + NORM_1, "input_layernorm", HIDDEN, 0);
        make_weight(at + Q, "self_attn.q_proj", Q_SIZE, HIDDEN);
        make_weight(at + K, "self_attn.k_proj", KV_SIZE, HIDDEN);
        make_weight(at + V, "self_attn.v_proj", KV_SIZE, HIDDEN);
        make_weight(at + O, "self_attn.o_proj", HIDDEN, Q_SIZE);
        make_weight(at + NORM_2, "post_attention_layernorm", HIDDEN, 0);
        make_weight(at + GATE, "mlp.gate_proj", INNER, HIDDEN);
        make_weight(at + UP, "mlp.up_proj", INNER, HIDDEN);
        make_weight(at + DOWN, "mlp.down_proj", HIDDEN, INNER);
    }
    make_weight(TABLE, "model.embed_tokens", VOCABULARY, HIDDEN);
    make_weight(LAST_NORM, "model.norm", HIDDEN, 0);
    make_weight(HEAD, "lm_head", VOCABULARY, HIDDEN);
}

/* Every `stride`th weight from `first` to `end`, each also entered in `map`. */
static void write_shard(const char *folder, const char *name, int first, int end, int stride,
                        json_t *map) {
    enum { HEADER = 4096 };
    static char file[8 + HEADER + sizeof weights / 2];
    json_t *header = json_object();
    int used = 0;
    for (int i = first; i < end; i += stride) {
        const weight *w = &weights[i];
        const int count = w->rows * (w->columns ? w->columns : 1);
        assert_ok(lathe_dtype_convert(file + 8 + HEADER + used, LATHE_BF16, w->values, LATHE_F32,
                                      (size_t)count));
        json_t *shape = json_pack(w->columns ? "[ii]" : "[i]", w->rows, w->columns);
        json_object_set_new(header, w->name,
                            json_pack("{ss so s[ii]}", "dtype", "BF16", "shape", shape,
                                      "data_offsets", used, used + 2 * count));
        json_object_set_new(map, w->name, json_string(name));
        used += 2 * count;
    }
    file[1] = HEADER >> 8;
    memset(file + 8, ' ', HEADER);
    assert_in_range(json_dumpb(header, file + 8, HEADER, 0), 1, HEADER);
    put_file(folder, name, file, 8 + HEADER + (size_t)used);
    json_decref(header);
}

const char *tiny_llama_folder(tiny_variant variant) {
    make_weights();
    const char *folder = temp_folder();
    const char *rope =
        variant.llama3_rope
            ? "\"rope_theta\": 500, \"rope_scaling\": {\"rope_type\": \"llama3\", "
              "\"factor\": 8.0, \"low_freq_factor\": 1.0, \"high_freq_factor\": 4.0,"
              " \"original_max_position_embeddings\": 64}"
            : "\"rope_parameters\": {\"rope_type\": \"default\", \"rope_theta\": 500}";
    put_text(
        folder, "config.json",
        format_text("{\"model_type\": \"llama\", \"num_hidden_layers\": %d, \"hidden_size\": %d, "
                    "\"intermediate_size\": %d, \"num_attention_heads\": %d, "
                    "\"num_key_value_heads\": %d, \"head_dim\": %d, \"vocab_size\": %d, "
                    "\"max_position_embeddings\": %d, \"rms_norm_eps\": 1e-3, "
                    "\"tie_word_embeddings\": %s, %s%s%s}",
                    LAYERS, HIDDEN, INNER, HEADS, KV_HEADS, HEAD_SIZE, VOCABULARY, MAX_POSITIONS,
                    variant.tied ? "true" : "false", rope, variant.extra_config ? ", " : "",
                    variant.extra_config ? variant.extra_config : ""));

    const int end = variant.tied ? HEAD : WEIGHTS;
    json_t *map = json_object(), *index = json_pack("{so}", "weight_map", map);
    if (variant.sharded) {
        write_shard(folder, "model-00001-of-00002.safetensors", 0, end, 2, map);
        write_shard(folder, "model-00002-of-00002.safetensors", 1, end, 2, map);
        const char *path = format_text("%s/model.safetensors.index.json", folder);
        assert_int_equal(json_dump_file(index, path, 0), 0);
    } else {
        write_shard(folder, "model.safetensors", 0, end, 1, map);
    }
    json_decref(index);
    return folder;
}

static void add_product(double *out, const weight *matrix, const double *in) {
    for (int row = 0; row < matrix->rows; row++)
        for (int column = 0; column < matrix->columns; column++)
            out[row] += matrix->values[row * matrix->columns + column] * in[column];
}

static void normalise(double *out, const weight *scales, const double *x) {
    double squares = 0;
    for (int i = 0; i < HIDDEN; i++)
        squares += x[i] * x[i];
    for (int i = 0; i < HIDDEN; i++)
        out[i] = x[i] / sqrt(squares / HIDDEN + 1e-3) * scales->values[i];
}

static double frequency_of(int pair, bool llama3) {
    const double plain = 1 / pow(500, 2.0 * pair / HEAD_SIZE), wavelength = 2 * M_PI / plain;
    if (!llama3 || wavelength < 64 / 4.0)
        return plain;
    const double smooth = wavelength > 64 ? 0 : (64 / wavelength - 1) / (4 - 1);
    return (1 - smooth) * plain / 8 + smooth * plain;
}

static void rotate(double *heads, int size, int position, bool llama3) {
    for (double *head = heads; head < heads + size; head += HEAD_SIZE) {
        for (int i = 0; i < HEAD_SIZE / 2; i++) {
            const double angle = position * frequency_of(i, llama3);
            const double a = head[i], b = head[i + HEAD_SIZE / 2];
            head[i] = a * cos(angle) - b * sin(angle);
            head[i + HEAD_SIZE / 2] = b * cos(angle) + a * sin(angle);
        }
    }
}

typedef struct cached {
    double key[KV_SIZE], value[KV_SIZE];
} cached;

static void attend(double *out, const double *query, const cached *cache, int count) {
    for (int head = 0; head < HEADS; head++) {
        const int own = head * HEAD_SIZE, shared = head * KV_HEADS / HEADS * HEAD_SIZE;
        double total = 0;
        for (int at = 0; at < count; at++) {
            double score = 0;
            for (int i = 0; i < HEAD_SIZE; i++)
                score += query[own + i] * cache[at].key[shared + i];
            const double share = exp(score / sqrt(HEAD_SIZE));
            total += share;
            for (int i = 0; i < HEAD_SIZE; i++)
                out[own + i] += share * cache[at].value[shared + i];
        }
        for (int i = 0; i < HEAD_SIZE; i++)
            out[own + i] /= total;
    }
}

static void run_layer(double *x, const weight *layer, cached *cache, int position, bool llama3) {
    double normed[HIDDEN], query[Q_SIZE] = {0}, attended[Q_SIZE] = {0};
    normalise(normed, &layer[NORM_1], x);
    cache[position] = (cached){0};
    add_product(query, &layer[Q], normed);
    add_product(cache[position].key, &layer[K], normed);
    add_product(cache[position].value, &layer[V], normed);
    rotate(query, Q_SIZE, position, llama3);
    rotate(cache[position].key, KV_SIZE, position, llama3);
    attend(attended, query, cache, position + 1);
    add_product(x, &layer[O], attended);

    double gate[INNER] = {0}, up[INNER] = {0};
    normalise(normed, &layer[NORM_2], x);
    add_product(gate, &layer[GATE], normed);
    add_product(up, &layer[UP], normed);
    for (int i = 0; i < INNER; i++)
        up[i] *= gate[i] / (1 + exp(-gate[i]));
    add_product(x, &layer[DOWN], up);
}

void tiny_llama_logits(tiny_variant variant, const int *tokens, int count,
                       double (*logits)[VOCABULARY]) {
    static cached caches[LAYERS][MAX_POSITIONS];
    make_weights();
    memset(logits, 0, (size_t)count * sizeof *logits);
    for (int position = 0; position < count; position++) {
        double x[HIDDEN], normed[HIDDEN];
        for (int i = 0; i < HIDDEN; i++)
            x[i] = weights[TABLE].values[tokens[position] * HIDDEN + i];
        for (int layer = 0; layer < LAYERS; layer++)
            run_layer(x, &weights[layer * PER_LAYER], caches[layer], position, variant.llama3_rope);
        normalise(normed, &weights[LAST_NORM], x);
        add_product(logits[position], &weights[variant.tied ? TABLE : HEAD], normed);
    }
}
