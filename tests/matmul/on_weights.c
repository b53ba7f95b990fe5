#include "on_weights.h"

#include "base/util.h"
#include "support/random_weights.h"
#include "weights/weights.h"

void fit_to_variant(lathe_matmul_desc *desc, const char *variant) {
    const int64_t more = weights_fit_k(weights_variant_named(variant), desc->k) - desc->k;
    desc->lda += desc->lda == desc->k ? more : ROUND_UP(more, 8);
    desc->k += more;
    desc->ldb = 0;
}

/* Runs start at the second matrix of a bank; a stack's two parts have their own scales. */
typedef struct drawn_weights {
    weights_sample b, gate;
    const double *b_values, *gate_values;
    int64_t stride;
} drawn_weights;

static drawn_weights add_weights(const fixture *f, const char *variant, fusion gating,
                                 uint64_t *seed, lathe_matmul_desc *desc) {
    weights_variant kind = *weights_variant_named(variant);
    const bool interleaved = gating == INTERLEAVED;
    const int64_t n = desc->n, k = desc->k, rows = n << interleaved;
    const int64_t matrices = 1 + MAX(desc->batch + desc->groups, 1);
    kind.flags |= interleaved ? LATHE_WEIGHTS_INTERLEAVED : 0;
    drawn_weights it = {.b = weights_sample_draw(&kind, rows, k, matrices, seed),
                        .stride = rows * k};
    it.b_values = it.b.values + (2 * rows - n) * k;
    it.gate_values = interleaved ? it.b_values - n * k : NULL;
    if (gating == STACKED || gating == APART) {
        it.gate = weights_sample_draw(&kind, n, k, matrices, seed);
        it.gate_values = it.gate.values + n * k;
    }
    /* In CUDA's order, an OpenCL device runs the very code of CUDA's plain kernel. */
    const int order = kind.format == LATHE_WEIGHTS_Q4_K ? ORDER_MMA : weights_order(f->device);
    const lathe_weights_desc *parts[] = {&it.gate.desc, &it.b.desc};
    const size_t stacked = gating == STACKED;
    assert_ok(
        weights_pack(f->stream, parts + !stacked, 1 + stacked, 1, order, variant, &desc->weights));
    if (gating == APART)
        assert_ok(weights_pack(f->stream, parts, 1, 1, order, variant, &desc->gate_weights));
    return it;
}

size_t run_on_weights(const fixture *f, const lathe_matmul_desc *given, const char *variant,
                      fusion gating, lineup wanted, uint64_t *seed, size_t *plans) {
    lathe_matmul_desc desc = *given;
    drawn_weights drawn =
        variant ? add_weights(f, variant, gating, seed, &desc) : (drawn_weights){0};
    contenders all;
    contenders_create(f, &desc, wanted, &all);
    size_t failures = all.failures;
    if (all.count) {
        operands ops;
        operands_create(f, &desc, *seed, &ops);
        if (variant) {
            ops.matrix = 1;
            operands_expect_weights(&ops, drawn.b_values, drawn.gate_values, drawn.stride);
        }
        *plans += all.count;
        failures += run_contenders(&ops, &all, seed);
        operands_release(&ops);
    }
    contenders_release(&all);
    lathe_weights_release(desc.weights);
    lathe_weights_release(desc.gate_weights);
    weights_sample_free(&drawn.b);
    weights_sample_free(&drawn.gate);
    return failures;
}
