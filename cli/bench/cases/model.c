#include "model.h"

#include <string.h>

typedef struct model {
    const char *spec;
    const lathe_checkpoint *checkpoint;
    lathe_dtype dtype;
    int64_t expert;
    size_t skipped, banks;
} model;

static lathe_tensor_info tensor_info(const model *source, size_t index) {
    lathe_tensor_info info = {.struct_size = sizeof info};
    lathe_checkpoint_get_tensor(source->checkpoint, index, &info);
    return info;
}

static int add_layer(model *source, const lathe_layer_info *layer, case_list *cases) {
    if (layer->experts && !layer->problem) {
        source->banks++;
        if (!check_expert(layer->name, source->expert, layer->experts))
            return fail_file();
    }
    const lathe_tensor_info values = tensor_info(source, layer->tensor);
    const bool plain = !layer->quantised && !layer->experts && values.rank == 2;
    if (!plain && !layer_check_usable(source->spec, layer))
        return fail_file();
    bench_case item = {.m = 1,
                       .n = layer->n,
                       .k = layer->k,
                       .dtype = source->dtype ? source->dtype : values.dtype};
    if (layer->quantised) {
        lathe_weights_desc desc;
        if (!layer_describe(source->checkpoint, layer,
                            source->expert == NO_EXPERT ? 0 : source->expert, &desc))
            return fail_file();
        item.weights = weights_kind_of(&desc);
        /* A model with f16 scales is run in f16; GGUF's say nothing of the activations. */
        item.dtype = source->dtype             ? source->dtype
                     : desc.dtype == LATHE_F16 ? LATHE_F16
                                               : LATHE_BF16;
    }
    if (!item.dtype || !item.n) {
        source->skipped++;
        return EXIT_OK;
    }
    /* The tensor of a bank whose experts are stored apart is only its first expert's. */
    const char *name =
        layer->quantised || (layer->experts && values.rank == 2) ? layer->name : values.name;
    case_set_name(&item, name, strlen(name));
    return case_list_add(cases, &item) ? EXIT_OK : fail_no_memory();
}

static int add_named(model *source, const char *name, case_list *cases) {
    size_t index;
    CHECK_LATHE(lathe_checkpoint_find_layer(source->checkpoint, name, &index));
    const lathe_layer_info layer = layer_at(source->checkpoint, index);
    return add_layer(source, &layer, cases);
}

static int add_all(model *source, case_list *cases) {
    size_t stacked = 0;
    for (size_t i = 0; i < lathe_checkpoint_tensor_count(source->checkpoint); i++)
        stacked += tensor_info(source, i).rank > 2;
    for (size_t i = 0; i < lathe_checkpoint_layer_count(source->checkpoint); i++) {
        const lathe_layer_info layer = layer_at(source->checkpoint, i);
        stacked -= tensor_info(source, layer.tensor).rank > 2;
        CHECK(add_layer(source, &layer, cases));
    }
    if (stacked)
        notice("%s: left out %zu tensors of over two dimensions that are not banks of experts; "
               "--shape times one of their matrices",
               source->spec, stacked);
    return EXIT_OK;
}

int model_cases(const char *spec, const selection *chosen, case_list *cases) {
    model source = {.spec = spec, .dtype = chosen->dtype, .expert = NO_EXPERT};
    if (chosen->expert && !parse_integer(chosen->expert, 0, INT32_MAX, &source.expert))
        return fail_usage("--expert %s: give a number from 0", chosen->expert);
    const char *name = "";
    lathe_checkpoint *checkpoint = checkpoint_open_spec(spec, &name);
    if (!checkpoint)
        return fail_file();
    source.checkpoint = checkpoint;
    const size_t first = cases->count;
    const int status = *name ? add_named(&source, name, cases) : add_all(&source, cases);
    lathe_checkpoint_release(checkpoint);
    CHECK(status);
    if (!source.banks && !check_expert(spec, source.expert, 0))
        return fail_file();
    if (source.skipped)
        notice(
            "%s: left out %zu matrices that are not bf16, f16 or f32; --dtype takes their shapes",
            spec, source.skipped);
    return cases->count > first ? EXIT_OK : fail("%s has no weight matrix to run", spec);
}
