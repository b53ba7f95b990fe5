/* The files library knows what each kind of checkpoint calls a part, and checks its shape. */
#include "model.h"

typedef struct loader {
    lathe_checkpoint *checkpoint;
    lathe_stream *stream;
    model *model;
    int64_t block;
} loader;

lathe_weights_info info_of(const lathe_weights *weights) {
    lathe_weights_info info = {.struct_size = sizeof info};
    check(lathe_weights_get_info(weights, &info));
    return info;
}

lathe_buffer *new_buffer(lathe_stream *stream, int64_t count, size_t size, const void *data) {
    lathe_buffer *made;
    check(lathe_buffer_create(stream,
                              LATHE_BUFFER_DESC(.size = (size_t)count * size, .data = data,
                                                .flags = data ? 0 : LATHE_BUFFER_ZEROED),
                              &made));
    return made;
}

void *allocate(int64_t count, size_t size) {
    void *memory = calloc((size_t)count, size);
    if (!memory)
        die("%s", "out of host memory");
    return memory;
}

static lathe_status load_weights(const loader *from, uint64_t parts, lathe_weights **weights) {
    return lathe_checkpoint_load_weights(from->checkpoint, from->stream, from->block, parts,
                                         from->model->dtype, weights);
}

static lathe_buffer *load_vector(const loader *from, uint64_t parts) {
    lathe_buffer *vector = NULL;
    if (parts)
        check(lathe_checkpoint_load_vector(from->checkpoint, from->stream, from->block, parts,
                                           from->model->dtype, &vector));
    return vector;
}

static linear complete(const loader *from, lathe_weights *weights, uint64_t parts, uint64_t norm) {
    const lathe_weights_info info = info_of(weights);
    const int64_t read = info.matrices > 1 ? from->model->info.chosen : 1;
    from->model->token_bytes += info.bytes / (size_t)info.matrices * (size_t)read;
    return (linear){weights, load_vector(from, norm), load_vector(from, parts)};
}

static linear load_linear(const loader *from, uint64_t parts, uint64_t norm) {
    lathe_weights *weights;
    check(load_weights(from, parts, &weights));
    return complete(from, weights, parts, norm);
}

/* A stack is one launch. GGUF often gives V more bits than Q and K, and it then goes apart. */
static void load_qkv(const loader *from, linear *stacks) {
    for (uint64_t left = LATHE_PART_Q | LATHE_PART_K | LATHE_PART_V; left;) {
        uint64_t parts = left;
        lathe_weights *weights;
        lathe_status status;
        while ((status = load_weights(from, parts, &weights)) == LATHE_ERROR_UNSUPPORTED &&
               parts & parts >> 1)
            parts &= parts >> 1; /* all but the last */
        check(status);
        *stacks++ = complete(from, weights, parts, LATHE_PART_ATTENTION_NORM);
        left -= parts;
    }
}

static void load_block(const loader *from, block *it) {
    load_qkv(from, it->qkv);
    it->q_norm = load_vector(from, LATHE_PART_Q_NORM);
    it->k_norm = load_vector(from, LATHE_PART_K_NORM);
    it->attention_output = load_linear(from, LATHE_PART_ATTENTION_OUTPUT, 0);
    it->gate_and_up = load_linear(from, LATHE_PART_GATE | LATHE_PART_UP, LATHE_PART_MLP_NORM);
    it->down = load_linear(from, LATHE_PART_DOWN, 0);
    if (from->model->info.experts)
        it->router = load_linear(from, LATHE_PART_ROUTER, 0);
}

model model_load(lathe_stream *stream, lathe_checkpoint *checkpoint, lathe_dtype dtype) {
    model it = {.info.struct_size = sizeof it.info};
    check(lathe_checkpoint_get_model(checkpoint, &it.info));
    it.dtype = dtype ? dtype : it.info.dtype;
    it.frequencies = new_buffer(stream, it.info.head_size / 2, sizeof(float), it.info.frequencies);
    check(lathe_buffer_freeze(it.frequencies));

    loader from = {checkpoint, stream, &it, 0};
    it.output = load_linear(&from, LATHE_PART_OUTPUT, LATHE_PART_OUTPUT_NORM);
    if (it.info.tied)
        it.embedding = lathe_weights_retain(it.output.weights);
    else
        check(load_weights(&from, LATHE_PART_EMBEDDING, &it.embedding));
    it.blocks = allocate(it.info.blocks, sizeof *it.blocks);
    for (; from.block < it.info.blocks; from.block++)
        load_block(&from, &it.blocks[from.block]);
    return it;
}

static void release_linear(const linear *it) {
    lathe_weights_release(it->weights);
    lathe_buffer_release(it->norm);
    lathe_buffer_release(it->bias);
}

void model_release(model *self) {
    for (const block *it = self->blocks; it < self->blocks + self->info.blocks; it++) {
        for (int i = 0; i < QKV_STACKS; i++)
            release_linear(&it->qkv[i]);
        lathe_buffer_release(it->q_norm);
        lathe_buffer_release(it->k_norm);
        release_linear(&it->attention_output);
        release_linear(&it->gate_and_up);
        release_linear(&it->down);
        release_linear(&it->router);
    }
    free(self->blocks);
    release_linear(&self->output);
    lathe_weights_release(self->embedding);
    lathe_buffer_release(self->frequencies);
}
