/* A block is four matmuls and attention. The norms, the gating and both residual sums are options
 * of the matmuls. Attention also norms and rotates Q and K, and appends to the cache. */
#include "pass.h"

#include <inttypes.h>
#include <string.h>

static int64_t qkv_width(const lathe_model_info *info) {
    return (info->heads + 2 * info->kv_heads) * info->head_size;
}

pass pass_create(lathe_stream *stream, const model *llama, const kv_cache *cache, int64_t fewest,
                 int64_t most, bool ragged) {
    const lathe_model_info *info = &llama->info;
    const size_t element = lathe_dtype_size(llama->dtype);
    const int64_t ld = qkv_width(info);
    pass it = {llama, cache, stream, fewest, most, .m = ragged ? LATHE_BATCH(0) : most};
    it.tokens = new_buffer(stream, most, sizeof(int32_t), NULL);
    it.starts = ragged ? new_buffer(stream, cache->sequences + 1, sizeof(int32_t), NULL) : NULL;
    it.hidden = new_buffer(stream, most * info->width, element, NULL);
    it.qkv = new_buffer(stream, most * ld, element, NULL);
    it.attended = new_buffer(stream, most * info->heads * info->head_size, element, NULL);
    it.inner = new_buffer(stream, most * info->inner, element, NULL);

    lathe_device *device = lathe_stream_device(stream);
    const uint64_t flags = LATHE_ATTENTION_CAUSAL | LATHE_ATTENTION_APPEND |
                           (ragged ? LATHE_ATTENTION_RAGGED : 0) |
                           (llama->blocks->q_norm ? LATHE_ATTENTION_QK_NORM : 0);
    check(lathe_attention_create(
        device,
        LATHE_ATTENTION_DESC(.m = most, .min_m = fewest, .sequences = ragged ? cache->sequences : 0,
                             .heads = info->heads, .kv_heads = info->kv_heads,
                             .head_size = info->head_size, .context = cache->context,
                             .flags = flags, .dtype = llama->dtype, .rotary = info->rotary,
                             .epsilon = (float)info->epsilon, .ldq = ld, .ldk = ld, .ldv = ld),
        &it.attention));
    if (info->experts) {
        it.normed = new_buffer(stream, most * info->width, element, NULL);
        it.scores = new_buffer(stream, most * info->experts, sizeof(float), NULL);
        check(lathe_norm_create(device,
                                LATHE_NORM_DESC(.m = most, .n = info->width, .dtype = llama->dtype,
                                                .epsilon = info->epsilon),
                                &it.norm));
    }
    return it;
}

void pass_release(pass *self) {
    lathe_buffer *const buffers[] = {self->tokens, self->starts, self->hidden,
                                     self->normed, self->qkv,    self->attended,
                                     self->inner,  self->scores, self->logits};
    for (size_t i = 0; i < sizeof buffers / sizeof *buffers; i++)
        lathe_buffer_release(buffers[i]);
    for (int i = 0; i < MAX_PLANS; i++) {
        lathe_matmul_release(self->plans[i].matmul);
        lathe_experts_release(self->plans[i].experts);
    }
    lathe_attention_release(self->attention);
    lathe_norm_release(self->norm);
}

/* A plan serves all weights of one form and shape, so the blocks share theirs. This finds the place
 * of the one with that key, which is empty the first time. */
static struct shared_plan *find_plan(pass *p, const char *key) {
    struct shared_plan *it = p->plans;
    for (; *it->key && strcmp(it->key, key) != 0; it++)
        if (it == p->plans + MAX_PLANS - 1)
            die("the model's matrices need more than %d plans", MAX_PLANS);
    snprintf(it->key, sizeof it->key, "%s", key);
    return it;
}

/* c = norm(a)·weightsᵀ + bias + beta·c, from column `first` of c on. `desc` has any options. */
static void multiply(pass *p, const linear *layer, lathe_matmul_desc desc, lathe_buffer *c,
                     int64_t first, float beta, lathe_buffer *a) {
    const lathe_weights_info info = info_of(layer->weights);
    desc.struct_size = sizeof desc;
    desc.m = p->most, desc.min_m = p->fewest;
    desc.dtype = p->model->dtype;
    desc.weights = layer->weights;
    desc.flags |= layer->bias ? LATHE_MATMUL_BIAS : 0;
    desc.flags |= layer->norm ? LATHE_MATMUL_RMS_NORM : 0;
    desc.epsilon = layer->norm ? p->model->info.epsilon : 0;
    char key[sizeof p->plans->key];
    snprintf(key, sizeof key, "%s %" PRId64 " %" PRId64 " %" PRId64 " %" PRIu64 " %d", info.form,
             info.n, info.k, desc.ldc, desc.flags, desc.out_dtype);
    struct shared_plan *plan = find_plan(p, key);
    if (!plan->matmul)
        check(lathe_matmul_create(lathe_stream_device(p->stream), &desc, &plan->matmul));
    check(lathe_matmul_run(
        plan->matmul, p->stream,
        LATHE_MATMUL_ARGS(.a = a, .weights = layer->weights, .bias = layer->bias,
                          .norm_weight = layer->norm, .c = c,
                          .c_offset = (size_t)first * lathe_dtype_size(desc.dtype), .m = p->m),
        1, beta));
}

static void attend(pass *p, int64_t index) {
    const lathe_model_info *info = &p->model->info;
    const block *b = &p->model->blocks[index];
    int64_t column = 0;
    for (const linear *it = b->qkv; it < b->qkv + QKV_STACKS && it->weights; it++) {
        multiply(p, it, (lathe_matmul_desc){.ldc = qkv_width(info)}, p->qkv, column, 0, p->hidden);
        column += info_of(it->weights).n;
    }
    const size_t head = (size_t)info->head_size * lathe_dtype_size(p->model->dtype);
    const size_t each = lathe_buffer_size(p->cache->pages) / (size_t)(2 * info->blocks);
    check(lathe_attention_run(
        p->attention, p->stream,
        LATHE_ATTENTION_ARGS(.q = p->qkv, .k = p->qkv, .k_offset = (size_t)info->heads * head,
                             .v = p->qkv, .v_offset = (size_t)(info->heads + info->kv_heads) * head,
                             .k_cache = p->cache->pages,
                             .k_cache_offset = (size_t)(2 * index) * each,
                             .v_cache = p->cache->pages,
                             .v_cache_offset = (size_t)(2 * index + 1) * each,
                             .lengths = p->cache->lengths, .starts = p->starts,
                             .frequencies = p->model->frequencies, .q_norm = b->q_norm,
                             .k_norm = b->k_norm, .out = p->attended, .m = p->m)));
    multiply(p, &b->attention_output, (lathe_matmul_desc){0}, p->hidden, 0, 1, p->attended);
}

static void run_mlp(pass *p, const block *b) {
    const lathe_matmul_desc gated = {.flags = LATHE_MATMUL_GATED,
                                     .activation = LATHE_ACTIVATION_SILU};
    multiply(p, &b->gate_and_up, gated, p->inner, 0, 0, p->hidden);
    multiply(p, &b->down, (lathe_matmul_desc){0}, p->hidden, 0, 1, p->inner);
}

/* In a mixture of experts, a router scores them all, and the best few take the MLP's place. */
static void run_experts(pass *p, const block *b) {
    const lathe_model_info *info = &p->model->info;
    lathe_weights *up = b->gate_and_up.weights, *down = b->down.weights;
    char key[sizeof p->plans->key];
    snprintf(key, sizeof key, "experts %s %s", info_of(up).form, info_of(down).form);
    struct shared_plan *plan = find_plan(p, key);
    if (!plan->experts)
        check(lathe_experts_create(
            lathe_stream_device(p->stream),
            LATHE_EXPERTS_DESC(.m = p->most, .min_m = p->fewest, .top_k = info->chosen, .up = up,
                               .down = down, .dtype = p->model->dtype, .logits_dtype = LATHE_F32,
                               .flags = info->renormalised ? LATHE_EXPERTS_RENORMALISE : 0),
            &plan->experts));
    check(lathe_norm_run(
        p->norm, p->stream,
        LATHE_NORM_ARGS(.x = p->hidden, .y = p->normed, .weight = b->gate_and_up.norm, .m = p->m)));
    multiply(p, &b->router, (lathe_matmul_desc){.out_dtype = LATHE_F32}, p->scores, 0, 0,
             p->normed);
    check(lathe_experts_run(plan->experts, p->stream,
                            LATHE_EXPERTS_ARGS(.x = p->normed, .logits = p->scores, .up = up,
                                               .down = down, .residual = p->hidden,
                                               .out = p->hidden, .m = p->m)));
}

void pass_run_blocks(pass *self) {
    const model *llama = self->model;
    check(lathe_weights_expand(llama->embedding, self->stream,
                               LATHE_EXPAND_ARGS(.to = self->hidden, .dtype = llama->dtype,
                                                 .row_numbers = self->tokens,
                                                 .row_count = self->most)));
    for (int64_t i = 0; i < llama->info.blocks; i++) {
        attend(self, i);
        (llama->info.experts ? run_experts : run_mlp)(self, &llama->blocks[i]);
    }
}

void pass_run_output(pass *self) {
    const model *llama = self->model;
    if (!self->logits)
        self->logits =
            new_buffer(self->stream, self->most * llama->info.vocabulary, sizeof(float), NULL);
    multiply(self, &llama->output, (lathe_matmul_desc){.out_dtype = LATHE_F32}, self->logits, 0, 0,
             self->hidden);
}
