/* Opening a layer, or one expert of a bank, as a tensor. */
#include "internal.h"

#include <inttypes.h>
#include <string.h>

lathe_layer_info layer_at(const lathe_checkpoint *checkpoint, size_t index) {
    lathe_layer_info info = {.struct_size = sizeof info};
    lathe_checkpoint_get_layer(checkpoint, index, &info);
    return info;
}

bool layer_check_usable(const char *spec, const lathe_layer_info *layer) {
    if (layer->problem)
        return REFUSE("%s: layer \"%.200s\" cannot be used: %s", spec, layer->name, layer->problem);
    return true;
}

bool layer_describe(const lathe_checkpoint *checkpoint, const lathe_layer_info *layer,
                    int64_t expert, lathe_weights_desc *desc) {
    size_t index;
    desc->struct_size = sizeof *desc;
    if (lathe_checkpoint_find_layer(checkpoint, layer->name, &index) != LATHE_OK ||
        lathe_checkpoint_describe_weights(
            checkpoint, index, layer->experts ? expert : LATHE_WHOLE_LAYER, desc) != LATHE_OK)
        return false;
    desc->flags &= ~(uint64_t)LATHE_WEIGHTS_INTERLEAVED;
    return true;
}

bool check_expert(const char *spec, int64_t expert, int64_t experts) {
    if (expert == NO_EXPERT || expert < experts)
        return true;
    if (experts == 0)
        return REFUSE("%s is not a bank of experts: leave out --expert", spec);
    return REFUSE("%s has experts 0 to %" PRId64 ", and no expert %" PRId64, spec, experts - 1,
                  expert);
}

/* The first layer with its values in that tensor; one without a name if there is none. */
static lathe_layer_info layer_of_tensor(const lathe_checkpoint *checkpoint, size_t tensor) {
    for (size_t i = 0; i < lathe_checkpoint_layer_count(checkpoint); i++)
        if (layer_at(checkpoint, i).tensor == tensor)
            return layer_at(checkpoint, i);
    return (lathe_layer_info){0};
}

/* The tensor of an expert that is stored apart. False if the bank is one tensor. */
static bool find_member(const lathe_checkpoint *checkpoint, const char *bank, int64_t expert,
                        size_t *tensor) {
    for (size_t i = 0; i < lathe_checkpoint_layer_count(checkpoint); i++) {
        const lathe_layer_info each = layer_at(checkpoint, i);
        if (each.bank && each.expert == expert && strcmp(each.bank, bank) == 0) {
            *tensor = each.tensor;
            return true;
        }
    }
    return false;
}

typedef struct choice {
    size_t tensor;
    int64_t slice; /* of the tensor's first dimension, or NO_EXPERT */
    bool transposed;
    lathe_weights_desc weights; /* of a quantised layer */
} choice;

static bool choose_layer(const lathe_checkpoint *checkpoint, const char *spec,
                         const lathe_layer_info *layer, choice *chosen) {
    if (!layer_check_usable(spec, layer) || !check_expert(spec, chosen->slice, layer->experts))
        return false;
    if (layer->experts && chosen->slice == NO_EXPERT)
        return REFUSE("%s is a bank of %" PRId64 " experts: choose one with --expert", spec,
                      layer->experts);
    chosen->tensor = layer->tensor;
    chosen->transposed = layer->layout == LATHE_LAYOUT_KN;
    if (layer->quantised)
        return layer_describe(checkpoint, layer, chosen->slice, &chosen->weights);
    if (layer->experts && find_member(checkpoint, layer->name, chosen->slice, &chosen->tensor))
        chosen->slice = NO_EXPERT;
    return true;
}

/* A tensor's own name gives it as it is stored, unless it holds a quantised layer's codes. */
static bool choose_tensor(const lathe_checkpoint *checkpoint, const char *spec, choice *chosen) {
    lathe_tensor_info info = {.struct_size = sizeof info};
    lathe_checkpoint_get_tensor(checkpoint, chosen->tensor, &info);
    const lathe_layer_info layer = layer_of_tensor(checkpoint, chosen->tensor);
    if ((layer.quantised && !info.dtype) || (layer.experts && chosen->slice != NO_EXPERT))
        return choose_layer(checkpoint, spec, &layer, chosen);
    return check_expert(spec, chosen->slice, info.rank == 3 ? info.shape[0] : 0);
}

/* A name that ends as a tensor's does is more likely a mistyped tensor than a mistyped layer. */
static bool names_a_layer(const lathe_checkpoint *checkpoint, const char *name) {
    const char *ending = strrchr(name, '.');
    return lathe_checkpoint_layer_count(checkpoint) &&
           lathe_checkpoint_tensor_count(checkpoint) > 1 &&
           !(ending && (strcmp(ending, ".weight") == 0 || strcmp(ending, ".bias") == 0));
}

static bool choose(const lathe_checkpoint *checkpoint, const char *spec, const char *name,
                   choice *chosen) {
    if (tensor_find(checkpoint, name, &chosen->tensor))
        return choose_tensor(checkpoint, spec, chosen);
    size_t index;
    if (lathe_checkpoint_find_layer(checkpoint, name, &index) == LATHE_OK) {
        const lathe_layer_info layer = layer_at(checkpoint, index);
        return choose_layer(checkpoint, spec, &layer, chosen);
    }
    if (!names_a_layer(checkpoint, name))
        tensor_find(checkpoint, name, &chosen->tensor); /* for its message */
    return *name ? false : REFUSE("%s\nName one as in %s:NAME", lathe_last_error(), spec);
}

void tensor_keep_slice(tensor *whole, int64_t index) {
    whole->count /= (size_t)whole->shape.dims[0];
    whole->size /= (size_t)whole->shape.dims[0];
    whole->first += (uint64_t)index * whole->count;
    whole->shape.rank--;
    memmove(whole->shape.dims, whole->shape.dims + 1, (size_t)whole->shape.rank * sizeof(int64_t));
}

tensor *tensor_open_layer(const char *spec, int64_t expert) {
    const char *name = "";
    choice chosen = {.slice = expert};
    lathe_checkpoint *checkpoint = checkpoint_open_spec(spec, &name);
    if (!checkpoint || !choose(checkpoint, spec, name, &chosen)) {
        lathe_checkpoint_release(checkpoint);
        return NULL;
    }
    tensor *opened = tensor_at(checkpoint, chosen.tensor);
    if (opened && chosen.weights.format) {
        opened->weights = chosen.weights;
        opened->type = TENSOR_UNSUPPORTED;
        opened->shape = (tensor_shape){2, {chosen.weights.n, chosen.weights.k}};
        return opened;
    }
    if (opened)
        opened->transposed = chosen.transposed;
    if (opened && chosen.slice != NO_EXPERT)
        tensor_keep_slice(opened, chosen.slice);
    return opened;
}
