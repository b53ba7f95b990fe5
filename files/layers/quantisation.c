#include "layers/quantisation.h"

#include "formats/json.h"

#include <string.h>
#include <strings.h>

enum { MAX_SCHEMES = 256 };

typedef struct config_reader {
    arena *memory;
    quantisation *out;
} config_reader;

/* The first reason stays. */
#define GIVE_UP(in, why, ...)                                                                      \
    do {                                                                                           \
        if ((in)->out->status == LATHE_OK) {                                                       \
            (in)->out->status = (why);                                                             \
            (in)->out->problem = arena_format((in)->memory, __VA_ARGS__);                          \
        }                                                                                          \
    } while (0)

static int64_t size_value(config_reader *in, const json_t *value, const char *key,
                          int64_t fallback) {
    if (!value)
        return fallback;
    const double number = json_number_value(value);
    if (number == GROUP_ALL || (number >= 1 && number <= INT32_MAX && number == (int32_t)number))
        return (int64_t)number;
    GIVE_UP(in, LATHE_ERROR_INVALID, "\"%s\" in the quantisation config is not a size", key);
    return fallback;
}

static int64_t size_member(config_reader *in, const json_t *object, const char *key,
                           int64_t fallback) {
    return size_value(in, json_member(object, key), key, fallback);
}

static bool flag_member(const json_t *object, const char *key, bool fallback) {
    const json_t *value = json_member(object, key);
    return value ? json_is_true(value) || json_number_value(value) != 0 : fallback;
}

static bool is(const char *text, const char *name) {
    return strcasecmp(text, name) == 0;
}

static void add_scheme(config_reader *in, scheme added) {
    quantisation *out = in->out;
    if (added.bits < 0 || added.bits > 16)
        GIVE_UP(in, LATHE_ERROR_INVALID, "the quantisation config gives weights %d bits",
                (int)added.bits);
    for (const scheme *old = out->schemes; old < out->schemes + out->scheme_count; old++)
        if (old->numbers == added.numbers && old->symmetry == added.symmetry &&
            old->bits == added.bits && old->group == added.group &&
            old->group_rows == added.group_rows && old->act_order == added.act_order)
            return;
    if (out->scheme_count < MAX_SCHEMES)
        out->schemes[out->scheme_count++] = added;
    else
        GIVE_UP(in, LATHE_ERROR_UNSUPPORTED,
                "the quantisation config has more than %d different schemes", MAX_SCHEMES);
}

static void read_block(config_reader *in, const json_t *object, const char *key, scheme *into) {
    const json_t *block = json_member(object, key);
    if (json_array_size(block) != 2)
        GIVE_UP(in, LATHE_ERROR_INVALID, "\"%s\" in the quantisation config is not two sizes", key);
    into->group_rows = size_value(in, json_array_get(block, 0), key, 0);
    into->group = size_value(in, json_array_get(block, 1), key, 0);
}

static void read_fp8(config_reader *in, json_t *config) {
    scheme fp8 = {.numbers = NUMBERS_FLOAT, .bits = 8, .group = GROUP_ALL};
    if (json_member(config, "weight_block_size"))
        read_block(in, config, "weight_block_size", &fp8);
    add_scheme(in, fp8);
}

static void read_mxfp4(config_reader *in, json_t *config) {
    (void)config;
    add_scheme(in, (scheme){.numbers = NUMBERS_FLOAT, .bits = 4, .group = 32});
}

static scheme gptq_scheme(config_reader *in, const json_t *config, scheme base) {
    base.bits = size_member(in, config, "bits", base.bits);
    base.group = size_member(in, config, "group_size", base.group);
    base.symmetry =
        flag_member(config, "sym", base.symmetry == SYMMETRIC) ? SYMMETRIC : SYMMETRY_ANY;
    base.act_order = flag_member(config, "desc_act", base.act_order);
    return base;
}

/* "dynamic" gives some layers other settings. */
static void add_with_overrides(config_reader *in, const json_t *config, scheme base) {
    add_scheme(in, base);
    const char *pattern;
    json_t *overrides;
    json_object_foreach(json_member(config, "dynamic"), pattern, overrides) {
        add_scheme(in, gptq_scheme(in, overrides, base));
    }
}

static void read_gptq(config_reader *in, json_t *config) {
    const char *format = json_member_string(config, "checkpoint_format");
    if (!*format)
        format = flag_member(config, "is_marlin_format", false)
                     ? "marlin"
                     : json_member_string(config, "format");
    if (is(format, "gptq_v2"))
        in->out->method = METHOD_GPTQ_V2;
    else if (*format && !is(format, "gptq"))
        GIVE_UP(in, LATHE_ERROR_UNSUPPORTED,
                "it has GPTQ's \"%.40s\" layout, and Lathe reads gptq and gptq_v2", format);
    add_with_overrides(in, config, gptq_scheme(in, config, (scheme){.numbers = NUMBERS_INT}));
}

static void read_awq(config_reader *in, json_t *config) {
    const char *version = json_member_string(config, "version");
    if (!*version)
        version = json_member_string(config, "format");
    if (*version && !is(version, "gemm"))
        GIVE_UP(in, LATHE_ERROR_UNSUPPORTED,
                "it has AWQ's \"%.40s\" layout, and Lathe reads only gemm", version);
    const int64_t old_bits = size_member(in, config, "w_bit", 0);
    const int64_t old_group = size_member(in, config, "q_group_size", 0);
    add_with_overrides(
        in, config,
        (scheme){.numbers = NUMBERS_INT,
                 .symmetry = flag_member(config, "zero_point", true) ? ASYMMETRIC : SYMMETRIC,
                 .bits = size_member(in, config, "bits", old_bits),
                 .group = size_member(in, config, "group_size", old_group)});
}

static void read_config_group(config_reader *in, const json_t *weights) {
    const char *strategy = json_member_string(weights, "strategy");
    const json_t *order = json_member(weights, "actorder");
    scheme group = {
        .numbers = is(json_member_string(weights, "type"), "float") ? NUMBERS_FLOAT : NUMBERS_INT,
        .symmetry = flag_member(weights, "symmetric", true) ? SYMMETRIC : ASYMMETRIC,
        .bits = size_member(in, weights, "num_bits", 8),
        .group = GROUP_ALL,
        .group_rows = is(strategy, "tensor") ? GROUP_ALL : 1,
        .act_order = json_is_true(order) || is(json_member_string(weights, "actorder"), "group"),
    };
    if (is(strategy, "block"))
        read_block(in, weights, "block_structure", &group);
    else if (!*strategy || is(strategy, "group") || is(strategy, "tensor_group"))
        group.group = size_member(in, weights, "group_size", 0);
    else if (!is(strategy, "tensor") && !is(strategy, "channel"))
        GIVE_UP(in, LATHE_ERROR_UNSUPPORTED, "Lathe does not know the strategy \"%.40s\"",
                strategy);
    if (!*strategy && !group.group)
        group.group_rows = 0;
    add_scheme(in, group);
}

/* A transform that is folded into the weights does no harm. One on the activations would be left
 * out in silence. */
static void refuse_online_transforms(config_reader *in, const json_t *transforms) {
    const char *name;
    json_t *group, *use;
    size_t i;
    json_object_foreach(json_member(transforms, "config_groups"), name, group) {
        json_array_foreach(json_member(group, "apply"), i, use) {
            const char *location = json_member_string(use, "location");
            if (is(location, "input") || is(location, "output"))
                GIVE_UP(in, LATHE_ERROR_UNSUPPORTED,
                        "its transform_config \"%.40s\" transforms the activations, which Lathe "
                        "does not do",
                        name);
        }
    }
}

static void read_compressed_tensors(config_reader *in, json_t *config) {
    const char *format = json_member_string(config, "format");
    const char *sparse = json_member_string(json_member(config, "sparsity_config"), "format");
    if (is(format, "marlin-24") || is(format, "lut-b") || (*sparse && !is(sparse, "dense")))
        GIVE_UP(in, LATHE_ERROR_UNSUPPORTED, "Lathe does not read the \"%.40s\" format",
                *sparse && !is(sparse, "dense") ? sparse : format);
    refuse_online_transforms(in, json_member(config, "transform_config"));
    in->out->uncompressed = is(format, "dense") || is(format, "fakequant");
    const char *name;
    json_t *group;
    json_object_foreach(json_member(config, "config_groups"), name, group) {
        if (json_is_object(json_member(group, "weights")))
            read_config_group(in, json_member(group, "weights"));
    }
}

static void read_modelopt(config_reader *in, json_t *config) {
    if (json_member(config, "quantization"))
        config = json_member(config, "quantization");
    const char *algorithm = json_member_string(config, "quant_algo");
    if (starts_with(algorithm, "FP8"))
        add_scheme(in, (scheme){.numbers = NUMBERS_FLOAT, .bits = 8});
    else if (strstr(algorithm, "NVFP4"))
        add_scheme(in, (scheme){.numbers = NUMBERS_FLOAT,
                                .bits = 4,
                                .group = size_member(in, config, "group_size", 16)});
    else if (*algorithm && !is(algorithm, "MIXED_PRECISION"))
        GIVE_UP(in, LATHE_ERROR_UNSUPPORTED,
                "it has ModelOpt's %.40s format, and Lathe reads its FP8 and NVFP4", algorithm);
}

static const struct {
    const char *name;
    method method;
    void (*read)(config_reader *in, json_t *config);
    const char *own_file; /* where its older releases keep the config */
} methods[] = {
    {"gptq", METHOD_GPTQ, read_gptq, "quantize_config.json"},
    {"awq", METHOD_AWQ, read_awq, "quant_config.json"},
    {"modelopt", METHOD_OTHER, read_modelopt, "hf_quant_config.json"},
    {"compressed-tensors", METHOD_OTHER, read_compressed_tensors, NULL},
    {"fp8", METHOD_OTHER, read_fp8, NULL},
    {"fbgemm_fp8", METHOD_OTHER, read_fp8, NULL},
    {"mxfp4", METHOD_OTHER, read_mxfp4, NULL},
};

static void read_method(config_reader *in, json_t *config, const char *default_name) {
    const char *name = json_member_string(config, "quant_method");
    if (!*name)
        name = json_member(config, "quant_algo") ? "modelopt" : default_name;
    in->out->name = arena_format(in->memory, "%.40s", name);
    for (size_t i = 0; i < COUNT_OF(methods); i++) {
        if (is(name, methods[i].name)) {
            in->out->method = methods[i].method;
            methods[i].read(in, config);
            return;
        }
    }
    GIVE_UP(in, LATHE_ERROR_UNSUPPORTED,
            "its quant_method is \"%.40s\", and Lathe reads gptq, awq, compressed-tensors, "
            "modelopt, fp8 and mxfp4",
            name);
}

static json_t *read_file_if_sound(lathe_checkpoint *checkpoint, config_reader *in,
                                  const char *folder, const char *name) {
    json_t *config = NULL;
    if (json_read_file(checkpoint, folder, name, &config) != LATHE_OK)
        GIVE_UP(in, LATHE_ERROR_INVALID, "%s", lathe_last_error());
    return config;
}

static void read_configs(lathe_checkpoint *checkpoint, config_reader *in, const char *folder) {
    json_t *model = read_file_if_sound(checkpoint, in, folder, "config.json");
    in->out->conv1d = is(json_member_string(model, "model_type"), "gpt2");
    json_t *const places[] = {json_member(model, "quantization_config"),
                              json_member(json_member(model, "text_config"), "quantization_config"),
                              json_member(model, "compression_config")};
    bool found = false;
    for (size_t i = 0; i < COUNT_OF(places) && !found; i++) {
        found = json_object_size(places[i]) > 0;
        if (found)
            read_method(in, places[i], json_member(model, "quantization") ? "mlx" : "unnamed");
    }
    json_decref(model);
    for (size_t i = 0; i < COUNT_OF(methods) && methods[i].own_file && !found; i++) {
        json_t *own = read_file_if_sound(checkpoint, in, folder, methods[i].own_file);
        found = own != NULL;
        if (found)
            read_method(in, own, methods[i].name);
        json_decref(own);
    }
}

lathe_status quantisation_read(lathe_checkpoint *checkpoint, const char *folder,
                               quantisation *out) {
    config_reader in = {&checkpoint->memory, out};
    *out = (quantisation){.name = "unknown",
                          .schemes = arena_allocate(in.memory, MAX_SCHEMES, sizeof(scheme))};
    if (out->schemes && folder)
        read_configs(checkpoint, &in, folder);
    if (!out->schemes || !out->name || (out->status != LATHE_OK && !out->problem))
        return FAIL_NO_MEMORY(checkpoint->path);
    if (out->status != LATHE_OK)
        out->method = METHOD_UNUSABLE;
    if (out->scheme_count == 0)
        out->scheme_count = 1;
    return LATHE_OK;
}
