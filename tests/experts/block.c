#include "block.h"

#include "activations.h"
#include "base/util.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static lathe_weights *pack(const block *it, const weights_sample *sample) {
    lathe_weights *weights;
    assert_ok(lathe_weights_create(it->f->stream, &sample->desc, &weights));
    return weights;
}

static void make_banks(block *it, uint64_t *seed) {
    const block_shape *s = &it->shape;
    weights_variant kind = *weights_variant_named(s->variant);
    it->down = weights_sample_draw(&kind, s->width, s->inner, s->experts, seed);
    kind.flags |= it->desc.flags & LATHE_EXPERTS_INTERLEAVED_BIAS ? LATHE_WEIGHTS_INTERLEAVED : 0;
    it->up = weights_sample_draw(&kind, s->inner << !s->gate_apart, s->width, s->experts, seed);
    it->desc.up = pack(it, &it->up);
    it->desc.down = pack(it, &it->down);
    if (s->gate_apart) {
        it->gate = weights_sample_draw(&kind, s->inner, s->width, s->experts, seed);
        it->desc.gate = pack(it, &it->gate);
    }
}

/* Over 2 to the power `shift`. Those that f16 could then not hold exactly become 0. */
static float *upload_random(const block *it, uint64_t *seed, host_matrix x, int shift,
                            placed places[2]) {
    float *values = random_elements(seed, x.rows * x.columns, x.dtype);
    for (int64_t i = 0; i < x.rows * x.columns; i++)
        values[i] = fabsf(values[i]) < 0x1p-6F ? 0 : ldexpf(values[i], -shift);
    x.values = values;
    upload_both(it->f, &x, places);
    return values;
}

void block_create(const fixture *f, const block_shape *shape, const lathe_experts_desc *desc,
                  uint64_t *seed, block *it) {
    *it = (block){.f = f, .shape = *shape, .desc = *desc};
    lathe_experts_desc *d = &it->desc;
    const int64_t width = shape->width, experts = shape->experts;
    d->struct_size = sizeof *d;
    d->out_dtype = d->out_dtype ? d->out_dtype : d->dtype;
    d->logits_dtype = d->logits_dtype ? d->logits_dtype : d->dtype;
    d->ld_x = d->ld_x ? d->ld_x : width;
    d->ld_logits = d->ld_logits ? d->ld_logits : experts;
    d->ld_out = d->ld_out ? d->ld_out : width;
    d->ld_residual = d->ld_residual ? d->ld_residual : d->ld_out;
    make_banks(it, seed);

    /* This brings the sums to about 1, where the activations bend. */
    const int shift = (int)(log2((double)width) / 2) - 1;
    it->x = upload_random(it, seed, (host_matrix){NULL, d->m, width, d->ld_x, d->dtype, false},
                          shift, it->x_at);
    it->residual = upload_random(
        it, seed, (host_matrix){NULL, d->m, width, d->ld_residual, d->out_dtype, false}, 0,
        it->residual_at);
    if (d->flags & LATHE_EXPERTS_BIAS) {
        const int64_t both = 2 * shape->inner;
        it->up_bias = upload_random(
            it, seed, (host_matrix){NULL, experts, both, both, d->dtype, false}, 0, it->up_bias_at);
        it->down_bias =
            upload_random(it, seed, (host_matrix){NULL, experts, width, width, d->dtype, false}, 0,
                          it->down_bias_at);
    }
    it->choices = allocate_or_abort((size_t)(d->m * d->top_k) * sizeof *it->choices);
    it->weights = allocate_or_abort((size_t)(d->m * d->top_k) * sizeof *it->weights);
    it->sums = allocate_or_abort((size_t)(d->m * width) * sizeof *it->sums);
}

static void release_routing(block *it) {
    lathe_buffer_release(it->logits_at[0].buffer);
    lathe_buffer_release(it->logits_at[1].buffer);
    lathe_buffer_release(it->choices_at);
    lathe_buffer_release(it->weights_at);
}

void block_release(block *it) {
    release_routing(it);
    const placed *const places[] = {it->x_at, it->residual_at, it->up_bias_at, it->down_bias_at};
    for (size_t i = 0; i < 2 * COUNT_OF(places); i++)
        lathe_buffer_release(places[i / 2][i % 2].buffer);
    void *const arrays[] = {it->x,       it->residual, it->up_bias, it->down_bias,
                            it->choices, it->weights,  it->sums};
    for (size_t i = 0; i < COUNT_OF(arrays); i++)
        free(arrays[i]);
    lathe_weights_release(it->desc.up);
    lathe_weights_release(it->desc.gate);
    lathe_weights_release(it->desc.down);
    weights_sample_free(&it->up);
    weights_sample_free(&it->gate);
    weights_sample_free(&it->down);
}

static bool is_expert(const block *it, int32_t number) {
    return number >= 0 && number < it->shape.experts;
}

static void give_choices(block *it, int64_t pairs, uint64_t *seed) {
    float *weights = random_elements(seed, pairs, LATHE_F32);
    for (int64_t i = 0; i < pairs; i++)
        it->weights[i] = weights[i] = is_expert(it, it->choices[i]) ? weights[i] : NAN;
    const size_t size = (size_t)pairs * sizeof *weights;
    assert_ok(lathe_buffer_create(
        it->f->stream, LATHE_BUFFER_DESC(.size = size, .data = it->choices), &it->choices_at));
    assert_ok(lathe_buffer_create(it->f->stream, LATHE_BUFFER_DESC(.size = size, .data = weights),
                                  &it->weights_at));
    free(weights);
}

static double as_finite(double logit) {
    return isnan(logit) || logit < -FLT_MAX ? -FLT_MAX : MIN(logit, FLT_MAX);
}

/* Sigmoids that will be renormalised are taken over the best one's, as logarithms. */
static double score(const block *it, float logit, float best) {
    const double own = as_finite(logit), top = as_finite(best);
    if (it->desc.routing != LATHE_ROUTING_SIGMOID)
        return exp(own - top);
    if (!(it->desc.flags & LATHE_EXPERTS_RENORMALISE))
        return 1 / (1 + exp(-own));
    return exp(MIN(own, 0) - MIN(top, 0) + log1p(exp(-fabs(top))) - log1p(exp(-fabs(own))));
}

/* An expert's rank is the number of those that beat it. */
static void choose(const block *it, const float *logits, int32_t *choices, double *weights) {
    const lathe_experts_desc *d = &it->desc;
    for (int32_t expert = 0; expert < it->shape.experts; expert++) {
        const double own = as_finite(logits[expert]);
        int64_t rank = 0;
        for (int32_t other = 0; other < it->shape.experts && rank < d->top_k; other++)
            rank +=
                other < expert ? as_finite(logits[other]) >= own : as_finite(logits[other]) > own;
        if (rank < d->top_k)
            choices[rank] = expert;
    }
    const float best = logits[choices[0]];
    double sum = 0;
    if (d->flags & LATHE_EXPERTS_RENORMALISE)
        for (int64_t i = 0; i < d->top_k; i++)
            sum += score(it, logits[choices[i]], best);
    else if (d->routing == LATHE_ROUTING_SOFTMAX)
        for (int64_t expert = 0; expert < it->shape.experts; expert++)
            sum += score(it, logits[expert], best);
    for (int64_t i = 0; i < d->top_k; i++)
        weights[i] = score(it, logits[choices[i]], best) / (sum > 0 ? sum : 1);
}

/* The drawn choices become favourites. */
static void give_logits(block *it, int64_t m, routing_kind kind, uint64_t *seed) {
    static const float odd[] = {NAN, -NAN, -INFINITY, -2, -0.0F, 0.0F, -0.0F, -1, 0.0F, INFINITY};
    const lathe_experts_desc *d = &it->desc;
    const int64_t experts = it->shape.experts;
    float *logits = random_elements(seed, m * experts, d->logits_dtype);
    for (int64_t token = 0; token < m; token++) {
        float *row = logits + token * experts;
        const uint64_t oddities = 1 + random_below(seed, COUNT_OF(odd));
        for (int64_t i = 0; kind >= ROUTING_EMPTY && i < experts; i++)
            row[i] = kind == ROUTING_EMPTY ? NAN : odd[random_below(seed, oddities)];
        for (int64_t i = 0; kind != ROUTING_UNIFORM && kind < ROUTING_EMPTY && i < d->top_k; i++)
            row[it->choices[token * d->top_k + i]] = 2;
        choose(it, row, it->choices + token * d->top_k, it->weights + token * d->top_k);
    }
    upload_both(it->f, &(host_matrix){logits, m, experts, d->ld_logits, d->logits_dtype, false},
                it->logits_at);
    free(logits);
}

static double half_ulp_of(lathe_dtype dtype) {
    return dtype == LATHE_BF16 ? 0x1p-8 : dtype == LATHE_F16 ? 0x1p-11 : 0x1p-20;
}

static void find_hidden(const block *it, const float *x, int64_t expert, double *hidden) {
    const lathe_experts_desc *d = &it->desc;
    const int64_t width = it->shape.width, inner = it->shape.inner, size = width * inner;
    const double *gate =
        d->gate ? it->gate.values + expert * size : it->up.values + 2 * expert * size;
    const double *up = d->gate ? it->up.values + expert * size : gate + size;
    const bool alternate = d->flags & LATHE_EXPERTS_INTERLEAVED_BIAS;
    const float *bias = it->up_bias ? it->up_bias + 2 * expert * inner : NULL;
    for (int64_t i = 0; i < inner; i++) {
        double g = bias ? bias[i << alternate] : 0,
               u = bias ? bias[alternate ? 2 * i + 1 : inner + i] : 0;
        for (int64_t k = 0; k < width; k++) {
            g += gate[i * width + k] * x[k];
            u += up[i * width + k] * x[k];
        }
        hidden[i] = reference_gated(d->activation ? d->activation : LATHE_ACTIVATION_SILU, g, u,
                                    1.702, d->swiglu_limit);
    }
}

/* The roundings of the weights and of the hidden values are random, and add up as such. */
static void add_pair(block *it, int64_t pair, double *hidden) {
    const lathe_experts_desc *d = &it->desc;
    const int64_t width = it->shape.width, inner = it->shape.inner;
    const int64_t token = pair / d->top_k, expert = it->choices[pair];
    const double weight = it->weights[pair] * (d->scale != 0 ? d->scale : 1);
    find_hidden(it, it->x + token * width, expert, hidden);
    double typical = 0;
    for (int64_t i = 0; i < inner; i++)
        typical += hidden[i] * hidden[i] / (double)inner;
    for (int64_t column = 0; column < width; column++) {
        const double *row = it->down.values + (expert * width + column) * inner;
        double sum = it->down_bias ? it->down_bias[expert * width + column] : 0, squares = 0;
        for (int64_t i = 0; i < inner; i++) {
            sum += row[i] * hidden[i];
            squares += row[i] * row[i] * (hidden[i] * hidden[i] + typical);
        }
        expectation *total = &it->sums[token * width + column];
        total->value += weight * sum;
        total->tolerance +=
            fabs(weight) * (half_ulp_of(d->dtype) * (6 * sqrt(squares) + fabs(sum)) + 1e-6);
    }
}

void block_route(block *it, int64_t m, routing_kind kind, uint64_t *seed) {
    const int64_t pairs = m * it->desc.top_k;
    release_routing(it);
    draw_group_numbers(seed, kind, it->shape.experts, pairs, it->choices);
    if (it->desc.routing == LATHE_ROUTING_GIVEN)
        give_choices(it, pairs, seed);
    else
        give_logits(it, m, kind, seed);
    memset(it->sums, 0, (size_t)(m * it->shape.width) * sizeof *it->sums);
    double *hidden = allocate_or_abort((size_t)it->shape.inner * sizeof *hidden);
    for (int64_t pair = 0; pair < pairs; pair++)
        if (is_expert(it, it->choices[pair]))
            add_pair(it, pair, hidden);
    free(hidden);
}

#define PLACE(member)                                                                              \
    .member = it->member##_at[misaligned].buffer,                                                  \
    .member##_offset = it->member##_at[misaligned].offset

lathe_experts_args block_args(const block *it, int64_t m, bool misaligned) {
    return *LATHE_EXPERTS_ARGS(PLACE(x), PLACE(logits), PLACE(up_bias), PLACE(down_bias),
                               .choices = it->choices_at, .choice_weights = it->weights_at,
                               .up = it->desc.up, .gate = it->desc.gate, .down = it->desc.down,
                               .m = m);
}

expectation block_expect(const block *it, int64_t token, int64_t column, bool with_residual) {
    const int64_t at = token * it->shape.width + column;
    expectation wanted = it->sums[at];
    wanted.value += with_residual ? it->residual[at] : 0;
    wanted.tolerance +=
        half_ulp_of(it->desc.out_dtype) * (fabs(wanted.value) + wanted.tolerance) + 1e-7;
    return wanted;
}
