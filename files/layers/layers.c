/* The list of layers. */
#include "layers/layers.h"

#include <inttypes.h>
#include <string.h>

lathe_status layer_append(lathe_checkpoint *checkpoint, const layer *added) {
    checkpoint->layers =
        arena_extend(&checkpoint->memory, checkpoint->layers, &checkpoint->layer_capacity,
                     checkpoint->layer_count, 1, sizeof *added);
    if (!checkpoint->layers)
        return FAIL_NO_MEMORY(checkpoint->path);
    checkpoint->layers[checkpoint->layer_count++] = *added;
    return LATHE_OK;
}

lathe_status layers_index(lathe_checkpoint *checkpoint) {
    name_table *names = &checkpoint->layer_names;
    names->items = arena_allocate(&checkpoint->memory, checkpoint->layer_count, sizeof(named));
    if (!names->items)
        return FAIL_NO_MEMORY(checkpoint->path);
    for (size_t i = 0; i < checkpoint->layer_count; i++)
        names->items[names->count++] = (named){checkpoint->layers[i].info.name, i};
    names_sort(names);
    return LATHE_OK;
}

size_t lathe_checkpoint_layer_count(const lathe_checkpoint *checkpoint) {
    return checkpoint ? checkpoint->layer_count : 0;
}

lathe_status lathe_checkpoint_find_layer(const lathe_checkpoint *checkpoint, const char *name,
                                         size_t *layer) {
    REQUIRE(checkpoint);
    REQUIRE(name);
    REQUIRE(layer);
    const name_table *names = &checkpoint->layer_names;
    const named *found = names_find(names, name, strlen(name), "");
    if (!found && ends_with(name, ".weight"))
        found = names_find(names, name, strlen(name) - strlen(".weight"), "");
    if (!found)
        return fail_not_named(checkpoint, "layer", names, name);
    *layer = found->index;
    return LATHE_OK;
}

lathe_status lathe_checkpoint_get_layer(const lathe_checkpoint *checkpoint, size_t layer,
                                        lathe_layer_info *info) {
    REQUIRE(checkpoint);
    REQUIRE(info);
    TRY(check_index(__func__, "layer", layer, checkpoint->layer_count));
    return fill_struct(__func__, info, &checkpoint->layers[layer].info, sizeof *info);
}

#define REFUSE_LAYER(status, format, ...)                                                          \
    FAIL(status, "%s: layer \"%.200s\" " format, checkpoint->path, info->name, __VA_ARGS__)

static lathe_status check_usable(const lathe_checkpoint *checkpoint, const layer *chosen) {
    const lathe_layer_info *info = &chosen->info;
    if (info->problem)
        return REFUSE_LAYER(chosen->status, "cannot be used: %s", info->problem);
    if (info->quantised)
        return LATHE_OK;
    const char *obstacle = info->layout == LATHE_LAYOUT_KN ? "is stored as [K,N]"
                           : !chosen->desc.dtype           ? "is not f32, f16 or bf16"
                           : !chosen->desc.values.data     ? "is not row-major and little-endian"
                                                           : NULL;
    return obstacle ? REFUSE_LAYER(LATHE_ERROR_UNSUPPORTED,
                                   "%s: read it with lathe_checkpoint_read_tensor()", obstacle)
                    : LATHE_OK;
}

static void keep_one_matrix(lathe_weights_desc *desc, size_t expert) {
    lathe_weights_tensor *const tensors[] = {&desc->values, &desc->scales, &desc->zeros,
                                             &desc->group_index, &desc->global_scale};
    for (size_t i = 0; i < COUNT_OF(tensors); i++) {
        tensors[i]->size /= (size_t)desc->matrices;
        if (tensors[i]->data)
            tensors[i]->data = (const char *)tensors[i]->data + expert * tensors[i]->size;
    }
    desc->matrices = 1;
}

lathe_status lathe_checkpoint_describe_weights(const lathe_checkpoint *checkpoint, size_t layer,
                                               int64_t expert, lathe_weights_desc *desc) {
    REQUIRE(checkpoint);
    REQUIRE(desc);
    TRY(check_index(__func__, "layer", layer, checkpoint->layer_count));
    const struct layer *chosen = &checkpoint->layers[layer];
    const lathe_layer_info *info = &chosen->info;
    const bool whole = expert == LATHE_WHOLE_LAYER;
    if (!info->problem && !whole && (expert < 0 || expert >= info->experts))
        return REFUSE_LAYER(LATHE_ERROR_INVALID,
                            "has %" PRId64 " experts, so there is no expert %" PRId64,
                            info->experts, expert);
    if (chosen->members && whole)
        return REFUSE_LAYER(LATHE_ERROR_UNSUPPORTED,
                            "has %" PRId64 " experts that are stored apart: describe each alone",
                            info->experts);
    const struct layer *stored =
        chosen->members ? &checkpoint->layers[chosen->members[expert]] : chosen;
    TRY(check_usable(checkpoint, stored));
    lathe_weights_desc ours = stored->desc;
    if (!whole && !chosen->members)
        keep_one_matrix(&ours, (size_t)expert);
    return fill_struct(__func__, desc, &ours, sizeof ours);
}
