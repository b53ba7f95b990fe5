/* Sorting a checkpoint's tensors into layers, by their names and types. A layer's tensors share a
 * stem, such as "model.layers.0.mlp.down_proj.", and each format has its own endings. */
#include "layers/draft.h"
#include "layers/layers.h"

#include <stdlib.h>
#include <string.h>

typedef struct finder {
    lathe_checkpoint *checkpoint;
    quantisation config;
    bool *claimed; /* for each tensor: it belongs to a layer */
} finder;

/* The tensors around one that may hold a layer's values. */
typedef struct family {
    const tensor *values;
    size_t stem;            /* the length of the names' common start, with its dot */
    const tensor *stranger; /* one that no format here has, and which may change the values */
} family;

static const struct {
    const char *values; /* the ending of the tensor that this one goes with */
    part part;
    const char *ending;
} endings[] = {
    {"qweight", SCALES, "scales"},
    {"qweight", ZEROS, "qzeros"},
    {"qweight", GROUP_INDEX, "g_idx"},
    {"weight_packed", SCALES, "weight_scale"},
    {"weight_packed", ZEROS, "weight_zero_point"},
    {"weight_packed", GROUP_INDEX, "weight_g_idx"},
    {"weight_packed", GLOBAL_SCALE, "weight_global_scale"},
    {"weight_packed", TRUE_SHAPE, "weight_shape"},
    {"blocks", SCALES, "scales"},
    {"weight", SCALES, "weight_scale"},
    {"weight", SCALES, "weight_scale_inv"},
    {"weight", ZEROS, "weight_zero_point"},
    {"weight", GROUP_INDEX, "weight_g_idx"},
    {"weight", GLOBAL_SCALE, "weight_scale_2"},
    {"", SCALES, "_scale"}, /* a bank in one tensor, such as experts.down_proj */
    {"", SCALES, "_scale_inv"},
    {"", SCALES, "_weight_scale"},
};

/* In the order in which they claim tensors. */
static const char *const value_endings[] = {"qweight", "weight_packed", "blocks", "weight", ""};

static bool *claim_of(const finder *work, const tensor *stored) {
    return &work->claimed[stored - work->checkpoint->tensors];
}

/* A bias, or a scale for activations or the attention cache. */
static bool leaves_values_alone(const char *ending) {
    static const char *const starts[] = {"input_", "output_", "k_", "v_", "q_scale", "kv_scale"};
    for (size_t i = 0; i < COUNT_OF(starts); i++)
        if (starts_with(ending, starts[i]))
            return true;
    return ends_with(ending, "bias");
}

/* The next tensor of the same module, from `place` in the table of names on; NULL after the last.
 */
static const tensor *next_relative(const finder *work, const family *kin, size_t *place) {
    const name_table *names = &work->checkpoint->tensor_names;
    const char *stem = kin->values->name;
    if (kin->stem && stem[kin->stem - 1] != '.')
        return NULL;
    if (*place == 0)
        *place = names_lower_bound(names, stem, kin->stem, "");
    while (*place < names->count && strncmp(names->items[*place].name, stem, kin->stem) == 0) {
        const tensor *each = &work->checkpoint->tensors[names->items[(*place)++].index];
        const char *ending = each->name + kin->stem;
        const bool own = !strchr(ending, '.') || starts_with(ending, "weight.");
        if (own && each != kin->values && !leaves_values_alone(ending))
            return each;
    }
    return NULL;
}

static void gather_parts(const finder *work, family *kin, draft *layer) {
    const char *name = kin->values->name;
    layer->parts[VALUES] = kin->values;
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        if (strcmp(name + kin->stem, endings[i].values) == 0 && !layer->parts[endings[i].part])
            layer->parts[endings[i].part] =
                tensor_named(work->checkpoint, name, kin->stem, endings[i].ending);
    size_t place = 0;
    for (const tensor *each; !kin->stranger && (each = next_relative(work, kin, &place));) {
        kin->stranger = each;
        for (part which = SCALES; which < PARTS; which++)
            if (each == layer->parts[which])
                kin->stranger = NULL;
    }
}

/* Fused experts are [E,2I,H] and [E,H,I] in some models, and [E,H,2I] and [E,I,H] in others. */
static bool choose_bank_layout(const finder *work, draft *layer) {
    const char *name = layer->parts[VALUES]->name, *own = strrchr(name, '.');
    const size_t stem = own ? (size_t)(own + 1 - name) : 0;
    if (strcmp(name + stem, "gate_up_proj") != 0 && strcmp(name + stem, "down_proj") != 0)
        return true;
    const tensor *pair = tensor_named(work->checkpoint, name, stem, "gate_up_proj");
    const tensor *down = tensor_named(work->checkpoint, name, stem, "down_proj");
    if (!pair && tensor_named(work->checkpoint, name, stem, "up_proj"))
        return true;
    if (!pair || !down)
        return DISAGREE(layer, "it takes both gate_up_proj and down_proj to tell whether a bank is "
                               "stored transposed, and one is missing");
    if (from_end(pair, 0) == from_end(down, 1) && from_end(pair, 1) / 2 == from_end(down, 0))
        return true;
    layer->layout = LATHE_LAYOUT_KN;
    if (from_end(pair, 1) == from_end(down, 0) && from_end(pair, 0) / 2 == from_end(down, 1))
        return true;
    return DISAGREE(layer, "the shapes of %.200s and %.200s do not fit each other", pair->name,
                    down->name);
}

static bool is_conv1d(const char *name) {
    return ends_with(name, "c_attn.weight") || ends_with(name, "q_attn.weight") ||
           ends_with(name, "c_proj.weight") || ends_with(name, "c_fc.weight");
}

static bool read_dense(const finder *work, draft *layer) {
    const tensor *values = layer->parts[VALUES];
    layer->format = values->type_name;
    layer->desc.dtype = type_dtype(values->type);
    if (!take_experts(layer, 2) || (layer->experts && !choose_bank_layout(work, layer)))
        return false;
    if (work->config.conv1d && is_conv1d(values->name))
        layer->layout = LATHE_LAYOUT_KN;
    const bool kn = layer->layout == LATHE_LAYOUT_KN;
    if (!take_shape(layer, from_end(values, !kn), from_end(values, kn)))
        return false;
    if (values->type->element == TYPE_UNKNOWN || values->type->element > TYPE_F4)
        return UNSUPPORTED(layer, "it has type '%.40s'", values->type_name);
    if (layer->parts[SCALES] && !work->config.uncompressed)
        return DISAGREE(layer,
                        "%.200s has type %s, which is not quantised, and yet there is %.200s",
                        values->name, values->type_name, layer->parts[SCALES]->name);
    take_values(layer);
    return true;
}

typedef bool format_reader(draft *layer);

/* NULL if the values are in no format that Lathe knows. */
static format_reader *choose_reader(const finder *work, const family *kin, const draft *layer) {
    const char *ending = kin->values->name + kin->stem;
    const element_type type = kin->values->type->element;
    if (work->checkpoint->gguf)
        return read_gguf_blocks;
    if (strcmp(ending, "qweight") == 0)
        return read_qweight;
    if (strcmp(ending, "blocks") == 0)
        return read_fp4_blocks;
    if (strcmp(ending, "weight_packed") == 0)
        return type == TYPE_U8 ? read_fp4 : read_packed_integers;
    if (type == TYPE_F8_E4M3 || type == TYPE_I8)
        return read_bytes;
    return *ending && (type == TYPE_U8 || type == TYPE_F4) && layer->parts[SCALES] ? read_fp4
                                                                                   : NULL;
}

/* Of the schemes that do not fit, one that Lathe lacks says more than one that disagrees. */
static void try_schemes(format_reader *read, draft *layer) {
    const draft start = *layer;
    for (size_t i = 0; i < start.config->scheme_count; i++) {
        draft attempt = start;
        attempt.scheme = &start.config->schemes[i];
        const bool fits = read(&attempt);
        if (fits || i == 0 || attempt.status == LATHE_ERROR_UNSUPPORTED)
            *layer = attempt;
        if (fits)
            return;
    }
}

static void read_quantised(const finder *work, const family *kin, draft *layer) {
    const quantisation *config = &work->config;
    format_reader *read = config->problem ? NULL : choose_reader(work, kin, layer);
    const tensor *values = kin->values;
    if (read && values->rank == 3 && choose_bank_layout(work, layer) && layer->layout)
        note_problem(layer, LATHE_ERROR_UNSUPPORTED, "its quantised matrices are stored as [K,N]");
    if (read && layer->status == LATHE_OK)
        try_schemes(read, layer);
    if (config->problem)
        note_problem(layer, config->status, "%s", config->problem);
    if (kin->stranger) {
        layer->status = config->problem ? layer->status : LATHE_OK; /* this says more */
        note_problem(layer, LATHE_ERROR_UNSUPPORTED,
                     "it has the tensor %.200s, which is part of no format that Lathe reads",
                     kin->stranger->name);
    }
    if (!read)
        note_problem(layer, LATHE_ERROR_UNSUPPORTED,
                     "%.200s has type %.40s, and is in no format that Lathe reads", values->name,
                     values->type_name);
    if (layer->status == LATHE_OK && lathe_weights_check(&layer->desc) != LATHE_OK)
        note_problem(layer, LATHE_ERROR_UNSUPPORTED, "%s", lathe_last_error());
    if (!layer->format && !layer->desc.format)
        layer->format = config->name;
}

/* Under a method that Lathe does not know, any tensor of a module may be a piece of its weights. */
static bool has_unknown_method(const finder *work, const tensor *stored) {
    return work->config.status == LATHE_ERROR_UNSUPPORTED && strchr(stored->name, '.');
}

static bool is_quantised(const finder *work, const family *kin, const draft *layer) {
    const char *ending = kin->values->name + kin->stem;
    const element_type type = kin->values->type->element;
    if (work->checkpoint->gguf)
        return type == TYPE_GGUF_BLOCKS || type == TYPE_UNKNOWN;
    const bool wide = type >= TYPE_F32 && type <= TYPE_F64;
    if (!*ending)
        return !wide && (layer->parts[SCALES] || has_unknown_method(work, kin->values));
    if (strcmp(ending, "weight") != 0)
        return true;
    if (wide) /* bitsandbytes can keep its bytes in a tensor of floats */
        return kin->stranger && (work->config.status == LATHE_ERROR_UNSUPPORTED ||
                                 starts_with(kin->stranger->name + kin->stem, "weight."));
    return layer->parts[SCALES] || kin->stranger || work->config.method != METHOD_NONE;
}

static lathe_status add_layer(finder *work, const family *kin, const draft *found, bool quantised) {
    lathe_checkpoint *checkpoint = work->checkpoint;
    const char *name = kin->values->name;
    const bool has_stem =
        kin->stem > 1 && name[kin->stem] && !tensor_named(checkpoint, name, kin->stem - 1, "");
    layer added = {
        .info = {.name = has_stem
                             ? arena_format(&checkpoint->memory, "%.*s", (int)kin->stem - 1, name)
                             : name,
                 .format =
                     found->format ? found->format : lathe_weights_format_name(found->desc.format),
                 .n = found->desc.n,
                 .k = found->desc.k,
                 .experts = found->experts,
                 .tensor = (size_t)(kin->values - checkpoint->tensors),
                 .layout = found->layout,
                 .quantised = quantised},
        .status = found->status,
        .desc = found->desc,
    };
    if (found->status != LATHE_OK)
        added.info.problem = arena_format(&checkpoint->memory, "%s", found->problem);
    if (!added.info.name || (found->status != LATHE_OK && !added.info.problem))
        return FAIL_NO_MEMORY(checkpoint->path);
    for (part which = VALUES; which < PARTS; which++) {
        if (found->parts[which]) {
            *claim_of(work, found->parts[which]) = true;
            added.info.size += found->parts[which]->size;
        }
    }
    size_t place = 0;
    for (const tensor *each; quantised && (each = next_relative(work, kin, &place));)
        *claim_of(work, each) = true;
    if (added.info.n)
        added.info.bits_per_weight = 8.0 * (double)added.info.size / (double)added.info.n /
                                     (double)added.info.k / (double)found->desc.matrices;
    return layer_append(checkpoint, &added);
}

/* Whether it is named as a quantised layer's scales and the like are. */
static bool is_side_tensor(const char *name) {
    const char *dot = strrchr(name, '.');
    for (size_t i = 0; dot && i < COUNT_OF(endings); i++)
        if (*endings[i].values && strcmp(dot + 1, endings[i].ending) == 0)
            return true;
    return ends_with(name, "_proj_scales") || ends_with(name, "_scale_inv");
}

/* Convolutions have three dimensions too. */
static bool is_dense_matrix(const tensor *values) {
    const char *name = values->name;
    const bool bank = values->rank == 3 && (strstr(name, "expert") || strstr(name, "_exps"));
    return (values->rank == 2 || bank) && !ends_with(name, "bias") && !ends_with(name, "_ids");
}

/* Whether the ending is a whole word of the name. gpt-oss also sets "blocks" off with '_'. */
static bool may_hold_values(const family *kin) {
    const tensor *values = kin->values;
    const char *ending = values->name + kin->stem, *separator = kin->stem ? ending - 1 : ".";
    if (strcmp(ending, "blocks") != 0)
        return !*ending || *separator == '.';
    return values->type->element == TYPE_U8 && values->rank >= 3 && strchr("._", *separator);
}

/* A matrix that is left over from a quantised layer must not pass for a dense one. */
static void refuse_leftover(const quantisation *config, draft *layer) {
    layer->format = config->name;
    if (config->problem)
        note_problem(layer, config->status, "%s", config->problem);
    note_problem(layer, LATHE_ERROR_INVALID,
                 "it is a part of a quantised layer whose values are missing. If they are in "
                 "another shard, open the folder");
}

static lathe_status consider(finder *work, const tensor *values, const char *ending) {
    family kin = {values, strlen(values->name) - strlen(ending), NULL};
    if (!may_hold_values(&kin))
        return LATHE_OK;
    draft found = {.config = &work->config, .desc.struct_size = sizeof found.desc};
    gather_parts(work, &kin, &found);
    if (is_quantised(work, &kin, &found)) {
        read_quantised(work, &kin, &found);
        return add_layer(work, &kin, &found, true);
    }
    if (!is_dense_matrix(values))
        return LATHE_OK;
    if (!*ending && (is_side_tensor(values->name) || has_unknown_method(work, values))) {
        refuse_leftover(&work->config, &found);
        return add_layer(work, &kin, &found, true);
    }
    if (!*ending) /* only a quantised bank has scales by such names */
        found.parts[SCALES] = NULL;
    read_dense(work, &found);
    return add_layer(work, &kin, &found, false);
}

static int compare_tensors(const void *left, const void *right) {
    const size_t a = ((const layer *)left)->info.tensor, b = ((const layer *)right)->info.tensor;
    return (a > b) - (a < b);
}

lathe_status layers_find(lathe_checkpoint *checkpoint, const char *folder) {
    finder work = {checkpoint,
                   .claimed = arena_allocate(&checkpoint->memory, checkpoint->tensor_count, 1)};
    if (!work.claimed)
        return FAIL_NO_MEMORY(checkpoint->path);
    const bool npy = checkpoint->tensor_count == 1 && !*checkpoint->tensors->name;
    TRY(quantisation_read(checkpoint, checkpoint->gguf || npy ? NULL : folder, &work.config));
    for (size_t pass = 0; pass < COUNT_OF(value_endings); pass++) {
        for (size_t i = 0; i < checkpoint->tensor_count; i++) {
            const tensor *each = &checkpoint->tensors[i];
            if (!work.claimed[i] && each->rank >= 2 && each->count &&
                ends_with(each->name, value_endings[pass]))
                TRY(consider(&work, each, value_endings[pass]));
        }
    }
    if (checkpoint->layer_count)
        qsort(checkpoint->layers, checkpoint->layer_count, sizeof(layer), compare_tensors);
    TRY(banks_gather(checkpoint));
    return layers_index(checkpoint);
}
