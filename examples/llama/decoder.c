/* A step is captured while the weights load. The graph keeps all that it uses alive, so each
 * layer's buffers are released as soon as it has been recorded. */
#include "decoder.h"

#include "../check.h"

static const char kernel_source[] = {
#include "kernels.cu.inc"
};

enum { THREADS = 256, NAME_SIZE = 96 };

/* What recording needs, and the decoder does not keep. */
typedef struct recorder {
    decoder *out;
    const checkpoint *model;
    lathe_dtype dtype;
    unsigned tiles;                /* of THREADS positions, in the cache */
    lathe_stream *stream, *loader; /* one captures while the other loads */
    char prefix[NAME_SIZE / 2];    /* of the tensors in hand */
    lathe_program *program;
    lathe_matmul *to_qkv, *from_heads, *to_inner, *from_inner, *to_logits;
    lathe_buffer *normed, *qkv, *attended, *inner, *frequencies;
} recorder;

/* Without data it holds zeros. */
static lathe_buffer *buffer(const recorder *r, size_t count, size_t size, const void *data) {
    lathe_buffer *created;
    check(lathe_buffer_create(r->loader,
                              LATHE_BUFFER_DESC(.size = count * size, .data = data,
                                                .flags = data ? 0 : LATHE_BUFFER_ZEROED),
                              &created));
    return created;
}

typedef struct part {
    const char *name;
    int rows;
} part;

/* Stacks tensors into one frozen buffer, which a matmul may load before its turn has come. */
static lathe_buffer *load(const recorder *r, const part *parts, int count, int columns,
                          lathe_dtype dtype) {
    const size_t row_size = (size_t)(columns ? columns : 1) * lathe_dtype_size(dtype);
    size_t rows = 0, offset = 0;
    for (int i = 0; i < count; i++)
        rows += (size_t)parts[i].rows;
    lathe_buffer *stack = buffer(r, rows, row_size, NULL);
    for (int i = 0; i < count; i++) {
        char name[NAME_SIZE];
        snprintf(name, sizeof name, "%s%s.weight", r->prefix, parts[i].name);
        void *data = checkpoint_load(r->model, name, parts[i].rows, columns, dtype);
        const size_t size = (size_t)parts[i].rows * row_size;
        check(lathe_buffer_write(r->loader, stack, offset, data, size));
        offset += size;
        free(data);
    }
    check(lathe_buffer_freeze(stack));
    return stack;
}

static lathe_buffer *matrix(const recorder *r, const char *name, int rows, int columns) {
    return load(r, &(part){name, rows}, 1, columns, r->dtype);
}

static lathe_kernel *kernel(const recorder *r, const char *name) {
    lathe_kernel *found;
    check(lathe_program_kernel(r->program, name, &found));
    return found;
}

/* Blocks that may start before the launch ahead of them has ended. */
#define OVERLAPPING(blocks)                                                                        \
    LATHE_SHAPE(.grid = {(uint32_t)(blocks)}, .block = {THREADS}, .flags = LATHE_LAUNCH_DEPENDENT)

static void record_norm(const recorder *r, const char *name, const lathe_shape *shape) {
    lathe_buffer *weight = load(r, &(part){name, r->model->hidden}, 1, 0, LATHE_F32);
    check(LATHE_LAUNCH(r->stream, kernel(r, "rms_norm"), shape, r->normed, r->out->x, weight,
                       r->model->epsilon));
    lathe_buffer_release(weight);
}

/* out = in·weightsᵀ + beta·out, gated if there is a gate. Takes over both of those buffers. */
static void record_matmul(const recorder *r, lathe_matmul *plan, lathe_buffer *out, float beta,
                          lathe_buffer *in, lathe_buffer *weights, lathe_buffer *gate) {
    check(lathe_matmul_run(plan, r->stream,
                           LATHE_MATMUL_ARGS(.a = in, .b = weights, .c = out, .gate = gate), 1,
                           beta));
    r->out->weight_bytes += lathe_buffer_size(weights) * (gate ? 2 : 1);
    lathe_buffer_release(weights);
    lathe_buffer_release(gate);
}

/* Seven launches. Both residual sums and the gating are the matmuls' epilogues. */
static void record_layer(recorder *r, int layer) {
    const checkpoint *m = r->model;
    const int q_size = m->heads * m->head_size, kv_size = m->kv_heads * m->head_size;
    const part qkv[] = {
        {"self_attn.q_proj", q_size}, {"self_attn.k_proj", kv_size}, {"self_attn.v_proj", kv_size}};
    lathe_buffer *cache =
        buffer(r, 2 * (size_t)kv_size * r->tiles * THREADS, lathe_dtype_size(r->dtype), NULL);
    snprintf(r->prefix, sizeof r->prefix, "model.layers.%d.", layer);

    /* The first norm overlaps nothing, so all behind it may read the position without waiting. */
    record_norm(r, "input_layernorm", layer == 0 ? LATHE_BLOCKS(1, THREADS) : OVERLAPPING(1));
    record_matmul(r, r->to_qkv, r->qkv, 0, r->normed, load(r, qkv, 3, m->hidden, r->dtype), NULL);
    check(LATHE_LAUNCH(r->stream, kernel(r, "attend"), OVERLAPPING(m->heads), r->attended, r->qkv,
                       cache, r->frequencies, r->out->position, r->tiles));
    record_matmul(r, r->from_heads, r->out->x, 1, r->attended,
                  matrix(r, "self_attn.o_proj", m->hidden, q_size), NULL);

    record_norm(r, "post_attention_layernorm", OVERLAPPING(1));
    record_matmul(r, r->to_inner, r->inner, 0, r->normed,
                  matrix(r, "mlp.up_proj", m->inner, m->hidden),
                  matrix(r, "mlp.gate_proj", m->inner, m->hidden));
    record_matmul(r, r->from_inner, r->out->x, 1, r->inner,
                  matrix(r, "mlp.down_proj", m->hidden, m->inner), NULL);
    lathe_buffer_release(cache);
    r->prefix[0] = '\0';
}

static void record_step(recorder *r, int prompt_length) {
    const checkpoint *m = r->model;
    decoder *out = r->out;
    check(LATHE_LAUNCH(r->stream, out->embed, LATHE_THREADS(m->hidden), out->x, out->position,
                       out->table, out->tokens, 0));
    check(lathe_stream_last_node(r->stream, &out->first));
    for (int layer = 0; layer < m->layers; layer++)
        record_layer(r, layer);

    record_norm(r, "model.norm", OVERLAPPING(1));
    record_matmul(r, r->to_logits, out->logits, 0, r->normed,
                  m->tied ? lathe_buffer_retain(out->table)
                          : matrix(r, "lm_head", m->vocabulary, m->hidden),
                  NULL);
    lathe_buffer *candidates = buffer(r, THREADS, 2 * sizeof(float), NULL);
    check(LATHE_LAUNCH(r->stream, kernel(r, "shortlist"), OVERLAPPING(THREADS), candidates,
                       out->logits));
    check(LATHE_LAUNCH(r->stream, kernel(r, "choose"), OVERLAPPING(1), out->tokens, candidates,
                       out->position, prompt_length));
    lathe_buffer_release(candidates);
}

/* The sizes are compiled in, so that the kernels' loops unroll. */
static lathe_program *build_kernels(lathe_device *device, const checkpoint *m, lathe_dtype dtype) {
    char text[6][32];
    snprintf(text[0], sizeof *text, "THREADS=%d", THREADS);
    snprintf(text[1], sizeof *text, "HIDDEN=%d", m->hidden);
    snprintf(text[2], sizeof *text, "HEADS=%d", m->heads);
    snprintf(text[3], sizeof *text, "KV_HEADS=%d", m->kv_heads);
    snprintf(text[4], sizeof *text, "HEAD_SIZE=%d", m->head_size);
    snprintf(text[5], sizeof *text, "VOCABULARY=%d", m->vocabulary);
    const char *type = dtype == LATHE_BF16 ? "BF16" : dtype == LATHE_F16 ? "F16" : "F32";
    const char *defines[] = {text[0], text[1], text[2], text[3], text[4], text[5], type, NULL};
    lathe_program *program;
    check(lathe_program_build(
        device, LATHE_PROGRAM_DESC(.source = kernel_source, .defines = defines), &program, NULL));
    return program;
}

/* A gated product feeds another matmul, so it has the weights' type. The others stay f32. */
static lathe_matmul *plan(const recorder *r, int n, int k, bool gated) {
    lathe_matmul *created;
    check(lathe_matmul_create(
        lathe_stream_device(r->stream),
        LATHE_MATMUL_DESC(.m = 1, .n = n, .k = k, .dtype = r->dtype,
                          .out_dtype = gated ? r->dtype : LATHE_F32,
                          .activation = gated ? LATHE_ACTIVATION_SILU : LATHE_ACTIVATION_NONE,
                          .flags = gated ? LATHE_MATMUL_GATED : 0),
        &created));
    return created;
}

decoder decoder_create(lathe_stream *stream, const checkpoint *model, lathe_dtype dtype,
                       const int32_t *prompt, int prompt_length, int steps) {
    const int q_size = model->heads * model->head_size;
    const int qkv_size = q_size + 2 * model->kv_heads * model->head_size;
    const size_t element = lathe_dtype_size(dtype);
    decoder out = {.hidden = model->hidden};
    recorder r = {.out = &out, .model = model, .dtype = dtype, .stream = stream};
    r.tiles = (unsigned)(steps + THREADS - 1) / THREADS;
    check(lathe_stream_create(lathe_stream_device(stream), NULL, &r.loader));

    out.table = matrix(&r, "model.embed_tokens", model->vocabulary, model->hidden);
    out.tokens = buffer(&r, (size_t)steps + 1, sizeof(int32_t), NULL);
    out.logits = buffer(&r, (size_t)model->vocabulary, sizeof(float), NULL);
    out.x = buffer(&r, (size_t)model->hidden, sizeof(float), NULL);
    out.position = buffer(&r, 1, sizeof(int32_t), NULL);
    r.normed = buffer(&r, (size_t)model->hidden, element, NULL);
    r.qkv = buffer(&r, (size_t)qkv_size, sizeof(float), NULL);
    r.attended = buffer(&r, (size_t)q_size, element, NULL);
    r.inner = buffer(&r, (size_t)model->inner, element, NULL);
    r.frequencies = buffer(&r, (size_t)model->head_size / 2, sizeof(float), model->frequencies);
    check(
        lathe_buffer_write(stream, out.tokens, 0, prompt, (size_t)prompt_length * sizeof *prompt));

    r.program = build_kernels(lathe_stream_device(stream), model, dtype);
    out.embed = kernel(&r, "embed");
    r.to_qkv = plan(&r, qkv_size, model->hidden, false);
    r.from_heads = plan(&r, model->hidden, q_size, false);
    r.to_inner = plan(&r, model->inner, model->hidden, true);
    r.from_inner = plan(&r, model->hidden, model->inner, false);
    r.to_logits = plan(&r, model->vocabulary, model->hidden, false);

    lathe_graph *graph;
    check(lathe_stream_begin_capture(stream));
    record_step(&r, prompt_length);
    check(lathe_stream_end_capture(stream, &graph));
    check(lathe_graph_instantiate(graph, &out.step, NULL));

    lathe_matmul *plans[] = {r.to_qkv, r.from_heads, r.to_inner, r.from_inner, r.to_logits};
    for (size_t i = 0; i < sizeof plans / sizeof *plans; i++)
        lathe_matmul_release(plans[i]);
    lathe_buffer *buffers[] = {r.normed, r.qkv, r.attended, r.inner, r.frequencies};
    for (size_t i = 0; i < sizeof buffers / sizeof *buffers; i++)
        lathe_buffer_release(buffers[i]);
    lathe_graph_release(graph);
    lathe_stream_release(r.loader);
    return out;
}

void decoder_release(decoder *self) {
    lathe_buffer *buffers[] = {self->tokens, self->logits, self->x, self->position, self->table};
    for (size_t i = 0; i < sizeof buffers / sizeof *buffers; i++)
        lathe_buffer_release(buffers[i]);
    lathe_program_release(lathe_kernel_program(self->embed));
    lathe_executable_release(self->step);
}

void decoder_step(const decoder *self, lathe_stream *stream, int position) {
    check(lathe_executable_update_launch(
        self->step, self->first, self->embed, LATHE_THREADS(self->hidden),
        LATHE_ARGS(self->x, self->position, self->table, self->tokens, position)));
    check(lathe_executable_launch(self->step, stream));
}
