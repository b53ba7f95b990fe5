#include "checkpoint.h"

#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <tensorfile.h>

enum { MAX_SIZE = 1 << 24 };

void die(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("error: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    exit(EXIT_FAILURE);
}

static void check(lathe_status status) {
    if (status != LATHE_OK)
        die("%s", lathe_last_error());
}

/* A null counts as absent. */
static json_t *field(const json_t *object, const char *key) {
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

/* With a fallback of 0 the key is required. */
static double number(const json_t *object, const char *key, double fallback) {
    const double value = field(object, key) ? json_number_value(field(object, key)) : fallback;
    if (value <= 0)
        die("config.json: \"%s\" must be a positive number", key);
    return value;
}

static int size(const json_t *object, const char *key, int fallback) {
    const double value = number(object, key, fallback);
    if (value > MAX_SIZE || value != floor(value))
        die("config.json: \"%s\" is %g; it must be a whole number up to %d", key, value, MAX_SIZE);
    return (int)value;
}

/* Refuses a key that is there with any other value than the one implemented, given as JSON. */
static void expect(const json_t *object, const char *key, const char *implemented) {
    json_t *wanted = json_loads(implemented, JSON_DECODE_ANY, NULL), *value = field(object, key);
    const bool same = json_is_number(value) && json_is_number(wanted)
                          ? json_number_value(value) == json_number_value(wanted)
                          : json_equal(value, wanted);
    json_decref(wanted);
    if (value && !same) {
        fprintf(stderr, "error: config.json: \"%s\" is ", key);
        json_dumpf(value, stderr, JSON_ENCODE_ANY);
        fprintf(stderr, ", and only %s is implemented\n", implemented);
        exit(EXIT_FAILURE);
    }
}

/* Llama 3 slows the long waves down, leaves the short ones, and blends those between. */
static double stretch(const json_t *rope, double frequency) {
    const double low = number(rope, "low_freq_factor", 0);
    const double high = number(rope, "high_freq_factor", 0);
    const double turns = number(rope, "original_max_position_embeddings", 0) * frequency / 2 / M_PI;
    const double kept = turns <= low ? 0 : turns >= high ? 1 : (turns - low) / (high - low);
    return frequency * (kept + (1 - kept) / number(rope, "factor", 0));
}

static void read_rope(checkpoint *model, const json_t *config) {
    const json_t *rope = field(config, "rope_scaling"); /* its name before transformers 5 */
    rope = rope ? rope : field(config, "rope_parameters");
    const char *type_key = field(rope, "rope_type") ? "rope_type" : "type";
    const char *type = json_string_value(field(rope, type_key));
    const bool llama3 = type && strcmp(type, "llama3") == 0;
    if (type && !llama3 && strcmp(type, "default") != 0)
        die("config.json: \"%s\" is \"%s\", and only \"default\" and \"llama3\" are implemented",
            type_key, type);
    expect(rope, "partial_rotary_factor", "1");

    const double theta = number(rope, "rope_theta", number(config, "rope_theta", 10000));
    for (int i = 0; i < model->head_size / 2; i++) {
        const double frequency = pow(theta, -2.0 * i / model->head_size);
        model->frequencies[i] = (float)(llama3 ? stretch(rope, frequency) : frequency);
    }
}

static void read_config(checkpoint *model, const json_t *config) {
    expect(config, "model_type", "\"llama\"");
    expect(config, "hidden_act", "\"silu\"");
    expect(config, "attention_bias", "false");
    expect(config, "mlp_bias", "false");
    expect(config, "rope_interleaved", "false");
    expect(config, "partial_rotary_factor", "1");
    expect(config, "sliding_window", "null");
    expect(config, "quantization_config", "null");

    model->layers = size(config, "num_hidden_layers", 0);
    model->hidden = size(config, "hidden_size", 0);
    model->inner = size(config, "intermediate_size", 0);
    model->heads = size(config, "num_attention_heads", 0);
    model->kv_heads = size(config, "num_key_value_heads", model->heads);
    model->head_size = size(config, "head_dim", model->hidden / model->heads);
    model->vocabulary = size(config, "vocab_size", 0);
    model->max_positions = size(config, "max_position_embeddings", 2048);
    model->epsilon = (float)number(config, "rms_norm_eps", 1e-6);
    model->tied = json_is_true(field(config, "tie_word_embeddings"));
    if (model->head_size < 2 || MAX_HEAD_SIZE % model->head_size != 0)
        die("config.json: heads have %d elements, and only powers of two from 2 to %d are "
            "implemented",
            model->head_size, MAX_HEAD_SIZE);
    if (model->heads % model->kv_heads != 0 || model->heads > MAX_SIZE / model->head_size)
        die("config.json: %d attention heads do not go with %d key-value heads of %d elements",
            model->heads, model->kv_heads, model->head_size);
    read_rope(model, config);
}

static size_t find_tensor(const checkpoint *model, const char *name, lathe_tensor_info *info) {
    size_t index;
    *info = (lathe_tensor_info){.struct_size = sizeof *info};
    check(lathe_checkpoint_find_tensor(model->files, name, &index));
    check(lathe_checkpoint_get_tensor(model->files, index, info));
    if (info->dtype == LATHE_DTYPE_DEFAULT)
        die("%s is %s, and only f32, f16 and bf16 are implemented", name, info->type);
    return index;
}

checkpoint checkpoint_open(const char *folder) {
    checkpoint model = {0};
    check(lathe_checkpoint_open(folder, &model.files));
    const char *text;
    if (lathe_checkpoint_get_text(model.files, "hidden_size", &text) != LATHE_OK)
        die("%s is not a folder with a model's config.json", folder);
    check(lathe_checkpoint_get_text(model.files, NULL, &text));
    json_t *config = json_loads(text, JSON_ALLOW_NUL, NULL);
    read_config(&model, config);
    json_decref(config);

    lathe_tensor_info table;
    find_tensor(&model, "model.embed_tokens.weight", &table);
    model.dtype = table.dtype;
    return model;
}

void checkpoint_close(checkpoint *model) {
    lathe_checkpoint_release(model->files);
}

void *checkpoint_load(const checkpoint *model, const char *name, int rows, int columns,
                      lathe_dtype dtype) {
    lathe_tensor_info info;
    const size_t index = find_tensor(model, name, &info);
    const tensor_shape wanted = {.rank = columns ? 2 : 1, .dims = {rows, columns}};
    tensor_shape stored = {.rank = info.rank < TENSOR_MAX_RANK ? (int)info.rank : TENSOR_MAX_RANK};
    memcpy(stored.dims, info.shape, (size_t)stored.rank * sizeof *info.shape);
    char has[TENSOR_SHAPE_TEXT], needs[TENSOR_SHAPE_TEXT];
    if (strcmp(tensor_shape_text(&stored, has), tensor_shape_text(&wanted, needs)) != 0)
        die("%s is %s, but config.json makes it %s", name, has, needs);
    void *data = malloc(info.count * lathe_dtype_size(dtype));
    if (!data)
        die("out of host memory");
    check(lathe_checkpoint_read_tensor(model->files, index, 0, info.count, dtype, data));
    return data;
}
