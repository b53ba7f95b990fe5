/* The matmul's conformance suite on packed weights, for every family that declares their form. It
 * heeds the same variables, and LATHE_TEST_WEIGHTS=TEXT keeps the variants with that in their name.
 * The text "activations" keeps the problems that quantise A.
 */
#include "base/util.h"
#include "matmul/conformance.h"
#include "support/random_weights.h"
#include "weights/weights.h"

#include <stdlib.h>
#include <string.h>

typedef enum fusion { PLAIN, BIAS, STACKED, INTERLEAVED, APART } fusion;

typedef struct packed_style {
    const char *variant;
    lathe_dtype dtype;
    int64_t multiple; /* of N, and of K where the format allows */
    fusion fusion;
    stride_style strides;
    uint64_t flags;
} packed_style;

/* The first SMALL_STYLES have every kind of code and header, and every way to give a gate. */
static const packed_style styles[] = {
    {"gptq-act-order", LATHE_F16, 16, STACKED, ALIGNED, 0},
    {"q4_k", LATHE_BF16, RAGGED, BIAS, PACKED, 0},
    {"nvfp4", LATHE_BF16, RAGGED, APART, ALIGNED, 0},
    {"q6_k", LATHE_F32, RAGGED, PLAIN, ODD, 0},
    {"int4-g32-zeros", LATHE_F16, RAGGED, BIAS, ALIGNED, 0},
    {"mxfp4", LATHE_BF16, 32, INTERLEAVED, PACKED, 0},
    {"int8-row", LATHE_F32, RAGGED, STACKED, ODD, 0},
    {"fp8-block", LATHE_BF16, EIGHTS, PLAIN, PACKED, 0},
    {"q5_k", LATHE_F16, 16, STACKED, PACKED, 0},
    {"dense-f32", LATHE_BF16, RAGGED, STACKED, ALIGNED, 0},
    {"int4-g128", LATHE_BF16, TILES, PLAIN, PACKED, 0},
    {"int8-row", LATHE_BF16, 16, STACKED, PACKED, 0},
    {"fp8-block", LATHE_BF16, RAGGED, BIAS, ODD, LATHE_MATMUL_FP8_PER_128},
    {"fp8-row", LATHE_F16, 16, STACKED, ALIGNED, LATHE_MATMUL_FP8_PER_ROW},

    {"int4-g128", LATHE_BF16, 64, STACKED, PACKED, 0},
    {"gptq-g128", LATHE_F16, EIGHTS, PLAIN, PACKED, 0},
    {"awq-g128", LATHE_BF16, EIGHTS, APART, ALIGNED, 0},
    {"gptq-v2-act-order", LATHE_BF16, EIGHTS, BIAS, ODD, 0},
    {"gptq-g64-zeros", LATHE_F16, 32, PLAIN, PACKED, 0},
    {"int4-g16-zeros", LATHE_BF16, EIGHTS, PLAIN, PACKED, 0},
    {"int4-row", LATHE_F16, EIGHTS, BIAS, PACKED, 0},
    {"fp8-tensor", LATHE_BF16, 16, STACKED, PACKED, 0},
    {"fp8-row", LATHE_F16, RAGGED, BIAS, ALIGNED, 0},
    {"fp8-block-64", LATHE_F16, EIGHTS, APART, PACKED, 0},
    {"int8-block", LATHE_F16, TILES, STACKED, PACKED, 0},
    {"nvfp4-divides", LATHE_F16, 16, STACKED, PACKED, 0},
    {"gguf_mxfp4", LATHE_F16, EIGHTS, BIAS, PACKED, 0},
    {"q8_0", LATHE_BF16, EIGHTS, PLAIN, PACKED, 0},
    {"q4_0", LATHE_F16, RAGGED, PLAIN, PACKED, 0},
    {"q5_0", LATHE_BF16, EIGHTS, APART, PACKED, 0},
    {"q4_k", LATHE_F16, 16, STACKED, PACKED, 0},
    {"q6_k", LATHE_BF16, EIGHTS, PLAIN, PACKED, 0},
    {"fp8-tensor", LATHE_BF16, TILES, PLAIN, PACKED, LATHE_MATMUL_FP8_PER_ROW},
    {"fp8-block", LATHE_BF16, 16, STACKED, PACKED, LATHE_MATMUL_FP8_PER_128},
    {"fp8-block-bf16", LATHE_F32, EIGHTS, APART, ALIGNED, LATHE_MATMUL_FP8_PER_ROW},
    {"fp8-row", LATHE_F32, RAGGED, BIAS, PACKED, LATHE_MATMUL_FP8_PER_128},
    {"fp8-block-64", LATHE_F16, EIGHTS, PLAIN, PACKED, LATHE_MATMUL_FP8_PER_128},
};
enum { SMALL_STYLES = 14, MATRICES = 2 };

/* B is the second matrix of a bank; a stack's two parts have their own scales. */
typedef struct drawn_weights {
    weights_sample b, gate;
    const double *b_values, *gate_values;
} drawn_weights;

static drawn_weights add_weights(const fixture *f, const packed_style *s, uint64_t *seed,
                                 lathe_matmul_desc *desc) {
    weights_variant kind = *weights_variant_named(s->variant);
    const bool interleaved = s->fusion == INTERLEAVED;
    const int64_t n = desc->n, k = desc->k, rows = n << interleaved;
    kind.flags |= interleaved ? LATHE_WEIGHTS_INTERLEAVED : 0;
    drawn_weights it = {.b = weights_sample_draw(&kind, rows, k, MATRICES, seed)};
    it.b_values = it.b.values + (MATRICES * rows - n) * k;
    it.gate_values = interleaved ? it.b_values - n * k : NULL;
    if (s->fusion == STACKED || s->fusion == APART) {
        it.gate = weights_sample_draw(&kind, n, k, MATRICES, seed);
        it.gate_values = it.gate.values + (MATRICES - 1) * n * k;
    }
    /* In CUDA's order, an OpenCL device runs the very code of CUDA's plain kernel. */
    const int order = kind.format == LATHE_WEIGHTS_Q4_K ? ORDER_MMA : weights_order(f->device);
    const lathe_weights_desc *parts[] = {&it.gate.desc, &it.b.desc};
    const size_t stacked = s->fusion == STACKED;
    assert_ok(weights_pack(f->stream, parts + !stacked, 1 + stacked, 1, order, s->variant,
                           &desc->weights));
    if (s->fusion == APART)
        assert_ok(weights_pack(f->stream, parts, 1, 1, order, s->variant, &desc->gate_weights));
    return it;
}

static lathe_matmul_desc draw_problem(size_t index, suite_part part, test_scale scale,
                                      uint64_t *seed) {
    const packed_style *s = &styles[index];
    const size_t turn = index + part + test_seed() - 1;
    const style dense = {.dtype = s->dtype,
                         .out_dtype = turn % 3 ? s->dtype : LATHE_F32,
                         .multiple = s->multiple,
                         .strides = s->strides,
                         .activation = s->fusion == PLAIN ? LATHE_ACTIVATION_NONE
                                                          : (lathe_activation)(turn % 5),
                         .flags = s->fusion == PLAIN  ? 0
                                  : s->fusion == BIAS ? LATHE_MATMUL_BIAS
                                                      : LATHE_MATMUL_GATED,
                         .most_n = scale == SCALE_LARGE ? 2500 : 0};
    lathe_matmul_desc desc =
        random_problem(seed, &dense, scale, part, scale == SCALE_LARGE ? turn : turn / 2);
    const int64_t more = weights_fit_k(weights_variant_named(s->variant), desc.k) - desc.k;
    desc.k += more;
    desc.lda = s->strides == PACKED ? desc.k : desc.lda + ROUND_UP(more, 8);
    desc.ldb = 0;
    desc.flags |= s->flags;
    return desc;
}

/* Counts the plans that ran, and returns how many failed. */
static size_t run_style(const fixture *f, size_t index, suite_part part, size_t *plans) {
    const test_scale scale = scale_of(f);
    uint64_t seed = test_seed() * 1000 + index * PART_COUNT + part;
    lathe_matmul_desc desc = draw_problem(index, part, scale, &seed);
    drawn_weights drawn = add_weights(f, &styles[index], &seed, &desc);
    contenders all;
    contenders_create(f, &desc,
                      (lineup){.best_only = scale != SCALE_LARGE && index != 2,
                               .settings = scale == SCALE_LARGE,
                               .rotation = index},
                      &all);
    size_t failures = all.failures;
    if (all.count) {
        operands ops;
        operands_create(f, &desc, seed, &ops);
        ops.matrix = MATRICES - 1;
        operands_expect_weights(&ops, drawn.b_values, drawn.gate_values);
        *plans += all.count;
        failures += run_contenders(&ops, &all, &seed);
        operands_release(&ops);
    }
    contenders_release(&all);
    lathe_weights_release(desc.weights);
    lathe_weights_release(desc.gate_weights);
    weights_sample_free(&drawn.b);
    weights_sample_free(&drawn.gate);
    return failures;
}

static bool is_wanted(const packed_style *s) {
    const char *only = getenv("LATHE_TEST_WEIGHTS");
    return !only || (strcmp(only, "activations") == 0 ? s->flags != 0 : !!strstr(s->variant, only));
}

/* Below the large scale each style runs in one part, and half of them in the first. */
static void run_part(const fixture *f, suite_part part) {
    static const suite_part parts[] = {PART_DECODE, PART_BATCH, PART_DECODE, PART_PREFILL};
    const size_t counts[] = {SMALL_STYLES, SMALL_STYLES, COUNT_OF(styles)};
    const test_scale scale = scale_of(f);
    size_t plans = 0, failures = 0, turn = 0;
    for (size_t index = 0; index < counts[scale]; index++)
        if ((scale == SCALE_LARGE || parts[index % COUNT_OF(parts)] == part) &&
            is_wanted(&styles[index]) && in_shard(turn++))
            failures += run_style(f, index, part, &plans);
    assert_int_equal(failures, 0);
    if (plans == 0)
        skip_because("the LATHE_TEST_* variables leave none of these problems");
}

static void every_kernel_conforms_for_up_to_16_rows(void **state) {
    run_part(*state, PART_DECODE);
}

static void every_kernel_conforms_for_up_to_128_rows(void **state) {
    run_part(*state, PART_BATCH);
}

static void every_kernel_conforms_for_more_rows(void **state) {
    run_part(*state, PART_PREFILL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_kernel_conforms_for_up_to_16_rows),
        cmocka_unit_test(every_kernel_conforms_for_up_to_128_rows),
        cmocka_unit_test(every_kernel_conforms_for_more_rows),
    };
    return RUN_ON_EVERY_DEVICE(tests);
}
