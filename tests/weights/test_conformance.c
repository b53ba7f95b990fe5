/* The matmul's conformance suite on packed weights, for every family that declares their form. It
 * heeds the same variables, and LATHE_TEST_WEIGHTS=TEXT keeps the variants with that in their name.
 * The text "activations" keeps the problems that quantise A.
 */
#include "base/util.h"
#include "matmul/on_weights.h"

#include <stdlib.h>
#include <string.h>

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
enum { SMALL_STYLES = 14 };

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
    fit_to_variant(&desc, s->variant);
    desc.flags |= s->flags;
    return desc;
}

/* Counts the plans that ran, and returns how many failed. */
static size_t run_style(const fixture *f, size_t index, suite_part part, size_t *plans) {
    const test_scale scale = scale_of(f);
    uint64_t seed = test_seed() * 1000 + index * PART_COUNT + part;
    lathe_matmul_desc desc = draw_problem(index, part, scale, &seed);
    const lineup wanted = {.best_only = scale != SCALE_LARGE && index != 2,
                           .settings = scale == SCALE_LARGE,
                           .rotation = index};
    return run_on_weights(f, &desc, styles[index].variant, styles[index].fusion, wanted, &seed,
                          plans);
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
