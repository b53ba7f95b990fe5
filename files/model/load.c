/* Putting a decoder's parts on a device. */
#include "layers/layers.h"
#include "model/model.h"

#include <inttypes.h>
#include <lathe/buffer.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef enum extent { NOTHING, WIDTH, INNER, VOCABULARY, HEAD, QUERIES, KEYS, EXPERTS } extent;

/* In the order of the LATHE_PART_* bits. A norm has no columns. */
static const struct part {
    const char *name, *gguf_name;
    extent rows, columns;
} all_parts[] = {
    {"model.embed_tokens", "token_embd", VOCABULARY, WIDTH},
    {"model.norm", "output_norm", WIDTH, NOTHING},
    {"lm_head", "output", VOCABULARY, WIDTH},
    {"input_layernorm", "attn_norm", WIDTH, NOTHING},
    {"self_attn.q_proj", "attn_q", QUERIES, WIDTH},
    {"self_attn.k_proj", "attn_k", KEYS, WIDTH},
    {"self_attn.v_proj", "attn_v", KEYS, WIDTH},
    {"self_attn.q_norm", "attn_q_norm", HEAD, NOTHING},
    {"self_attn.k_norm", "attn_k_norm", HEAD, NOTHING},
    {"self_attn.o_proj", "attn_output", WIDTH, QUERIES},
    {"post_attention_layernorm", "ffn_norm", WIDTH, NOTHING},
    {"mlp.gate", "ffn_gate_inp", EXPERTS, WIDTH},
    {"gate_proj", "ffn_gate", INNER, WIDTH},
    {"up_proj", "ffn_up", INNER, WIDTH},
    {"down_proj", "ffn_down", WIDTH, INNER},
};

enum {
    PART_COUNT = COUNT_OF(all_parts),
    NAME_SIZE = 96,
    IN_NO_BLOCK = LATHE_PART_EMBEDDING | LATHE_PART_OUTPUT_NORM | LATHE_PART_OUTPUT,
    GATE_AND_UP = LATHE_PART_GATE | LATHE_PART_UP,
    IN_MLP = GATE_AND_UP | LATHE_PART_DOWN,
};

/* One part of one block, as the settings have it. */
typedef struct wanted {
    char name[NAME_SIZE];
    int64_t rows, columns, experts;
} wanted;

typedef struct request {
    lathe_checkpoint *checkpoint;
    const model *model;
    wanted parts[PART_COUNT];
    size_t count;
} request;

static wanted want(const model *m, int64_t block, unsigned index) {
    const lathe_model_info *info = &m->info;
    const int64_t extents[] = {0,
                               info->width,
                               info->inner,
                               info->vocabulary,
                               info->head_size,
                               info->heads * info->head_size,
                               info->kv_heads * info->head_size,
                               info->experts};
    const unsigned bit = 1U << index;
    const struct part *part = &all_parts[bit == LATHE_PART_OUTPUT && info->tied ? 0 : index];
    wanted it = {"", extents[part->rows], extents[part->columns], bit & IN_MLP ? info->experts : 0};
    if (bit & IN_NO_BLOCK)
        snprintf(it.name, NAME_SIZE, "%s", m->gguf ? part->gguf_name : part->name);
    else if (m->gguf)
        snprintf(it.name, NAME_SIZE, "blk.%" PRId64 ".%s%s", block, part->gguf_name,
                 it.experts ? "_exps" : "");
    else
        snprintf(it.name, NAME_SIZE, "model.layers.%" PRId64 ".%s%s", block,
                 it.experts     ? "mlp.experts."
                 : bit & IN_MLP ? "mlp."
                                : "",
                 part->name);
    return it;
}

static lathe_status read_request(const char *caller, lathe_checkpoint *checkpoint, int64_t block,
                                 uint64_t parts, lathe_dtype dtype, request *it) {
    *it = (request){.checkpoint = checkpoint};
    TRY(model_get(checkpoint, &it->model));
    if (dtype && !lathe_dtype_size(dtype))
        return FAIL(LATHE_ERROR_INVALID, "%s: dtype is %d, which is no lathe_dtype", caller, dtype);
    if (parts & ~(uint64_t)IN_NO_BLOCK && (block < 0 || block >= it->model->info.blocks))
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: block is %" PRId64 ", but the model has %" PRId64 ", counted from 0",
                    caller, block, it->model->info.blocks);
    for (unsigned i = 0; i < PART_COUNT; i++)
        if (parts >> i & 1)
            it->parts[it->count++] = want(it->model, block, i);
    if (!it->count || parts >> PART_COUNT)
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: parts is 0x%" PRIx64 ", but must be LATHE_PART_* bits", caller, parts);
    return LATHE_OK;
}

static lathe_status check_shape(const request *it, const char *name, const int64_t *stored,
                                size_t stored_rank, const int64_t *shape, size_t rank) {
    if (stored_rank == rank && memcmp(stored, shape, rank * sizeof *shape) == 0)
        return LATHE_OK;
    char has[SHAPE_TEXT], needs[SHAPE_TEXT];
    return FAIL(LATHE_ERROR_INVALID, "%s: %s is %s, but %s it %s", it->checkpoint->path, name,
                shape_text(stored, stored_rank, has),
                it->model->gguf ? "its keys make" : "config.json makes",
                shape_text(shape, rank, needs));
}

/* transformers 5 can keep the gates and the up projections of all experts in one tensor. */
static void take_fused_bank(request *it, int64_t block) {
    wanted fused = it->parts[0];
    snprintf(fused.name, NAME_SIZE, "model.layers.%" PRId64 ".mlp.experts.gate_up_proj", block);
    fused.rows *= 2;
    if (names_find(&it->checkpoint->layer_names, fused.name, strlen(fused.name), ""))
        it->parts[0] = fused, it->count = 1;
}

static lathe_status find_matrix(const request *it, const wanted *part, size_t *index) {
    TRY(lathe_checkpoint_find_layer(it->checkpoint, part->name, index));
    const lathe_layer_info *info = &it->checkpoint->layers[*index].info;
    const int64_t stored[] = {info->experts, info->n, info->k},
                  shape[] = {part->experts, part->rows, part->columns};
    if (info->problem) /* describing it says why */
        return LATHE_OK;
    return check_shape(it, part->name, stored + !*stored, 2 + !!*stored, shape + !*shape,
                       2 + !!*shape);
}

/* One matrix of a stack. */
typedef struct piece {
    lathe_weights_desc desc;
    void *rounded; /* its values, if they are not the file's */
} piece;

static lathe_status describe(const request *it, size_t index, int64_t expert, lathe_dtype dtype,
                             piece *out) {
    lathe_weights_desc *desc = &out->desc;
    desc->struct_size = sizeof *desc;
    TRY(lathe_checkpoint_describe_weights(it->checkpoint, index, expert, desc));
    if (desc->format != LATHE_WEIGHTS_DENSE || !dtype || dtype == desc->dtype)
        return LATHE_OK;
    const size_t count = desc->values.size / lathe_dtype_size(desc->dtype);
    out->rounded = malloc(count * lathe_dtype_size(dtype));
    if (!out->rounded)
        return FAIL_NO_MEMORY(it->checkpoint->path);
    TRY(lathe_dtype_convert(out->rounded, dtype, desc->values.data, desc->dtype, count));
    desc->dtype = dtype;
    desc->values =
        (lathe_weights_tensor){.data = out->rounded, .size = count * lathe_dtype_size(dtype)};
    return LATHE_OK;
}

static bool can_stack(const lathe_weights_desc *a, const lathe_weights_desc *b) {
    const lathe_weights_tensor *x = &a->group_index, *y = &b->group_index;
    return a->format == b->format && a->dtype == b->dtype && a->group == b->group &&
           x->size == y->size && (!x->size || memcmp(x->data, y->data, x->size) == 0);
}

static lathe_status stack(const request *it, lathe_stream *stream, const size_t *layers,
                          size_t stacks, lathe_dtype dtype, piece *pieces,
                          const lathe_weights_desc **descs, lathe_weights **weights) {
    for (size_t i = 0; i < stacks * it->count; i++) {
        const size_t part = i % it->count;
        const int64_t expert = it->parts->experts ? (int64_t)(i / it->count) : LATHE_WHOLE_LAYER;
        TRY(describe(it, layers[part], expert, dtype, &pieces[i]));
        descs[i] = &pieces[i].desc;
        if (!can_stack(descs[i - part], descs[i]))
            return FAIL(
                LATHE_ERROR_UNSUPPORTED,
                "%s: %s (%s) and %s (%s) are quantised differently, so they cannot share a stack",
                it->checkpoint->path, it->parts->name,
                lathe_weights_format_name(descs[i - part]->format), it->parts[part].name,
                lathe_weights_format_name(descs[i]->format));
    }
    const lathe_status status = lathe_weights_stack(stream, descs, it->count, stacks, weights);
    return status == LATHE_OK ? LATHE_OK
                              : FAIL(status, "%s: %s: %s", it->checkpoint->path, it->parts->name,
                                     lathe_last_error());
}

lathe_status lathe_checkpoint_load_weights(lathe_checkpoint *checkpoint, lathe_stream *stream,
                                           int64_t block, uint64_t parts, lathe_dtype dtype,
                                           lathe_weights **weights) {
    REQUIRE(weights);
    *weights = NULL;
    REQUIRE(checkpoint);
    REQUIRE(stream);
    request it;
    TRY(read_request(__func__, checkpoint, block, parts, dtype, &it));
    if (parts == GATE_AND_UP)
        take_fused_bank(&it, block);
    size_t layers[PART_COUNT];
    for (size_t i = 0; i < it.count; i++) {
        if (!it.parts[i].columns || it.parts[i].experts != it.parts->experts)
            return FAIL(LATHE_ERROR_INVALID, "%s: %s is %s", __func__, it.parts[i].name,
                        it.parts[i].columns ? "a bank, and another part is not"
                                            : "a norm: use lathe_checkpoint_load_vector()");
        TRY(find_matrix(&it, &it.parts[i], &layers[i]));
    }
    const size_t stacks = it.parts->experts ? (size_t)it.parts->experts : 1;
    /* NOLINTNEXTLINE(clang-analyzer-optin.portability.UnixAPI): a request has a part */
    piece *pieces = calloc(stacks, it.count * sizeof *pieces);
    const lathe_weights_desc **descs = calloc(stacks, it.count * sizeof(void *));
    const lathe_status status =
        pieces && descs ? stack(&it, stream, layers, stacks, dtype, pieces, descs, weights)
                        : FAIL_NO_MEMORY(checkpoint->path);
    for (size_t i = 0; pieces && i < stacks * it.count; i++)
        free(pieces[i].rounded);
    free(pieces);
    free(descs);
    return status;
}

static const char *vector_ending(const wanted *part) {
    return part->columns ? ".bias" : ".weight";
}

static lathe_status find_vector(const request *it, const wanted *part, size_t *index) {
    char name[NAME_SIZE + sizeof ".weight"];
    snprintf(name, sizeof name, "%s%s", part->name, vector_ending(part));
    TRY(lathe_checkpoint_find_tensor(it->checkpoint, name, index));
    const tensor *stored = &it->checkpoint->tensors[*index];
    return check_shape(it, name, stored->shape, stored->rank, &part->rows, 1);
}

/* As in llama.cpp, a bias counts wherever GGUF has one. A folder's config.json says which do. */
static bool has_vector(const request *it, uint64_t parts) {
    bool found = parts & it->model->vectors;
    for (const wanted *part = it->parts; part < it->parts + it->count; part++)
        found |= it->model->gguf && part->columns &&
                 tensor_named(it->checkpoint, part->name, strlen(part->name), ".bias");
    return found;
}

lathe_status lathe_checkpoint_load_vector(lathe_checkpoint *checkpoint, lathe_stream *stream,
                                          int64_t block, uint64_t parts, lathe_dtype dtype,
                                          lathe_buffer **vector) {
    REQUIRE(vector);
    *vector = NULL;
    REQUIRE(checkpoint);
    REQUIRE(stream);
    request it;
    TRY(read_request(__func__, checkpoint, block, parts, dtype, &it));
    if (!has_vector(&it, parts))
        return LATHE_OK;
    dtype = dtype ? dtype : it.model->info.dtype;
    size_t tensors[PART_COUNT], starts[PART_COUNT + 1] = {0};
    for (size_t i = 0; i < it.count; i++) {
        TRY(find_vector(&it, &it.parts[i], &tensors[i]));
        starts[i + 1] = starts[i] + (size_t)it.parts[i].rows * lathe_dtype_size(dtype);
    }
    /* NOLINTNEXTLINE(clang-analyzer-optin.portability.UnixAPI): a request has a part */
    char *data = malloc(starts[it.count]);
    lathe_status status = data ? LATHE_OK : FAIL_NO_MEMORY(checkpoint->path);
    for (size_t i = 0; i < it.count && status == LATHE_OK; i++)
        status = lathe_checkpoint_read_tensor(checkpoint, tensors[i], 0, (uint64_t)it.parts[i].rows,
                                              dtype, data + starts[i]);
    if (status == LATHE_OK)
        status = lathe_buffer_create(
            stream, LATHE_BUFFER_DESC(.size = starts[it.count], .data = data), vector);
    if (status == LATHE_OK)
        status = lathe_buffer_freeze(*vector);
    if (status != LATHE_OK) {
        lathe_buffer_release(*vector);
        *vector = NULL;
    }
    free(data);
    return status;
}
