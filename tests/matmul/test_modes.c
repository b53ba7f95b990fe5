/* The conformance suite on grouped and batched products, for every family that declares them. It
 * heeds the same variables, and LATHE_TEST_WEIGHTS=TEXT keeps the formats with that in their name;
 * buffers count as "dense". */
#include "base/util.h"
#include "on_weights.h"

#include <stdlib.h>
#include <string.h>

enum {
    SHARED_A = 1,
    SHARED_B = 2, /* and the bias */
    SHARED_R = 4,
    SIDE_BY_SIDE = 8, /* within the rows of A, C and R, as attention's heads are */
};

typedef struct mode_style {
    const char *variant; /* NULL for buffers */
    fusion gating;
    int64_t products;
    plan_band rows;
    unsigned layout; /* of a batch */
    style style;
} mode_style;

#define BF16 LATHE_BF16, LATHE_BF16, LATHE_LAYOUT_NK
#define F16 LATHE_F16, LATHE_F16, LATHE_LAYOUT_NK
#define F32_KN LATHE_F32, LATHE_F32, LATHE_LAYOUT_KN
#define BF16_KN LATHE_BF16, LATHE_BF16, LATHE_LAYOUT_KN
#define WIDENING LATHE_BF16, LATHE_F32, LATHE_LAYOUT_NK
#define LINEAR LATHE_ACTIVATION_NONE, 0, 0, 0
#define BIASED LATHE_ACTIVATION_NONE, LATHE_MATMUL_BIAS, 0, 0
#define SWIGLU LATHE_ACTIVATION_SILU, LATHE_MATMUL_GATED, 0, 0
#define GPT_OSS                                                                                    \
    LATHE_ACTIVATION_SWIGLU_CLAMPED,                                                               \
        LATHE_MATMUL_GATED | LATHE_MATMUL_BIAS | LATHE_MATMUL_INTERLEAVED_BIAS, 0, 0
#define BIASED_GEGLU LATHE_ACTIVATION_GELU, LATHE_MATMUL_GATED | LATHE_MATMUL_BIAS, 0, 0
#define FP8_A LATHE_ACTIVATION_NONE, LATHE_MATMUL_FP8_PER_128, 0, 0

/* Below the large scale, only the first few of each list run. The others get only the default
 * kernel, or LATHE_TEST_KERNEL. */
static const mode_style grouped[] = {
    {NULL, PLAIN, 40, {5, 8}, 0, {BF16, TILES, PACKED, SWIGLU}},
    {NULL, PLAIN, 5, {129, 200}, 0, {BF16, EIGHTS, ALIGNED, BIASED}},
    {"mxfp4", INTERLEAVED, 9, {17, 32}, 0, {BF16, 32, PACKED, GPT_OSS}},
    {"gptq-act-order", STACKED, 3, {129, 160}, 0, {F16, 16, ALIGNED, SWIGLU}},

    {"nvfp4", APART, 33, {9, 16}, 0, {BF16, RAGGED, ALIGNED, BIASED_GEGLU}},
    {NULL, PLAIN, 4, {33, 64}, 0, {F32_KN, RAGGED, ODD, BIASED}},
    {"q4_k", PLAIN, 6, {2, 2}, 0, {WIDENING, EIGHTS, PACKED, LINEAR}},
    {"dense-bf16", STACKED, 128, {65, 128}, 0, {BF16, 64, PACKED, SWIGLU}},
    {"dense-bf16", PLAIN, 128, {513, 1024}, 0, {BF16, 64, PACKED, LINEAR}},
    {"dense-bf16", STACKED, 8, {1025, 2048}, 0, {BF16, TILES, PACKED, SWIGLU}},
    {NULL, PLAIN, 1024, {257, 300}, 0, {F16, RAGGED, ALIGNED, LINEAR}},
    {NULL, PLAIN, 1, {1, 1}, 0, {F16, RAGGED, ODD, GPT_OSS}},
    {NULL, PLAIN, 7, {257, 512}, 0, {WIDENING, RAGGED, ODD, GPT_OSS}},
    {NULL, PLAIN, 12, {65, 128}, 0, {BF16_KN, EIGHTS, PACKED, SWIGLU}},
    {"int4-g128", STACKED, 128, {5, 8}, 0, {BF16, TILES, PACKED, SWIGLU}},
    {"int4-g128", PLAIN, 128, {65, 128}, 0, {BF16, TILES, PACKED, LINEAR}},
    {"int4-g128", STACKED, 64, {257, 512}, 0, {BF16, 64, PACKED, SWIGLU}},
    {"int4-g32-zeros", PLAIN, 6, {1025, 1500}, 0, {F16, RAGGED, ALIGNED, BIASED}},
    {"mxfp4", INTERLEAVED, 8, {513, 700}, 0, {BF16, 32, PACKED, GPT_OSS}},
    {"fp8-row", STACKED, 5, {33, 64}, 0, {F16, RAGGED, ODD, SWIGLU}},
    {"fp8-block", PLAIN, 10, {129, 256}, 0, {BF16, TILES, PACKED, FP8_A}},
    {"q6_k", PLAIN, 20, {17, 32}, 0, {BF16, EIGHTS, PACKED, BIASED}},
};

static const mode_style batched[] = {
    {NULL, PLAIN, 3, {65, 100}, SIDE_BY_SIDE, {BF16, 64, PACKED, LINEAR}},
    {NULL, PLAIN, 5, {3, 4}, SHARED_A, {F16, EIGHTS, ALIGNED, BIASED_GEGLU}},
    {"nvfp4", PLAIN, 3, {9, 16}, SHARED_R, {BF16, RAGGED, ALIGNED, BIASED}},

    {NULL, PLAIN, 4, {17, 32}, SHARED_B, {F32_KN, RAGGED, ODD, BIASED}},
    {NULL, PLAIN, 12, {129, 256}, 0, {BF16, TILES, PACKED, LINEAR}},
    {NULL, PLAIN, 7, {257, 300}, SIDE_BY_SIDE, {BF16_KN, 64, PACKED, LINEAR}},
    {NULL, PLAIN, 150, {1, 1}, 0, {BF16, EIGHTS, PACKED, BIASED}},
    {NULL, PLAIN, 4, {129, 200}, SHARED_A | SHARED_R, {F16, RAGGED, ALIGNED, SWIGLU}},
    {NULL, PLAIN, 6, {33, 64}, SHARED_B | SIDE_BY_SIDE, {WIDENING, EIGHTS, ALIGNED, LINEAR}},
    {NULL, PLAIN, 2, {129, 256}, 0, {BF16, RAGGED, ODD, BIASED}},
    {"int4-g128", STACKED, 4, {129, 200}, 0, {BF16, 64, PACKED, SWIGLU}},
    {"fp8-row", PLAIN, 3, {5, 8}, SHARED_B, {F16, EIGHTS, PACKED, LINEAR}},
};

/* Sets the step from row to row, and returns that from product to product. */
static int64_t lay_out(const mode_style *s, int64_t m, int64_t *ld) {
    const int64_t row = *ld;
    if (s->layout & SIDE_BY_SIDE) {
        *ld *= s->products;
        return row;
    }
    return m * row + (s->style.strides == ODD ? 3 : s->style.strides == ALIGNED ? 16 : 0);
}

static void make_batch(const mode_style *s, lathe_matmul_desc *d) {
    const int64_t b_rows = d->b_layout == LATHE_LAYOUT_KN ? d->k : d->n;
    d->batch = s->products;
    d->stride_a = s->layout & SHARED_A ? 0 : lay_out(s, d->m, &d->lda);
    d->stride_r = s->layout & SHARED_R ? 0 : lay_out(s, d->m, &d->ldr);
    d->stride_c = lay_out(s, d->m, &d->ldc);
    if (!(s->layout & SHARED_B)) {
        d->stride_b = s->variant ? 1 : (b_rows + (s->style.strides != PACKED)) * d->ldb;
        d->stride_bias = 2 * ROUND_UP(d->n, 8);
    }
}

/* The more products, the smaller each. */
static lathe_matmul_desc draw_problem(const mode_style *s, bool groups, test_scale scale,
                                      uint64_t *seed) {
    static const int64_t bank_elements[] = {200000, 1000000, 12000000};
    style sized = s->style;
    sized.most_n = 32;
    while (sized.most_n * sized.most_n * s->products * 3 < bank_elements[scale] &&
           sized.most_n < 800)
        sized.most_n += 32;
    sized.most_k = sized.most_n * 3 / 2;
    lathe_matmul_desc desc = random_problem(seed, &sized, scale, PART_DECODE, 0);
    desc.min_m = s->rows.min_m, desc.m = s->rows.max_m;
    if (s->variant)
        fit_to_variant(&desc, s->variant);
    if (groups)
        desc.groups = s->products;
    else
        make_batch(s, &desc);
    return desc;
}

static void run_styles(const fixture *f, const mode_style *styles, size_t few, size_t all,
                       bool groups) {
    const test_scale scale = scale_of(f);
    const char *only = getenv("LATHE_TEST_WEIGHTS");
    size_t plans = 0, failures = 0, turn = 0;
    for (size_t index = 0; index < (scale == SCALE_LARGE ? all : few); index++) {
        const mode_style *s = &styles[index];
        if ((only && !strstr(s->variant ? s->variant : "dense", only)) || !in_shard(turn++))
            continue;
        uint64_t seed = test_seed() * 1000 + 2 * index + groups;
        const lathe_matmul_desc desc = draw_problem(s, groups, scale, &seed);
        const lineup wanted = {.best_only = scale == SCALE_SMALL ? index != groups : index >= few};
        failures += run_on_weights(f, &desc, s->variant, s->gating, wanted, &seed, &plans);
    }
    assert_int_equal(failures, 0);
    if (plans == 0)
        skip_because("the LATHE_TEST_* variables leave none of these problems");
}

static void every_kernel_conforms_with_groups(void **state) {
    run_styles(*state, grouped, 4, COUNT_OF(grouped), true);
}

static void every_kernel_conforms_with_batches(void **state) {
    run_styles(*state, batched, 3, COUNT_OF(batched), false);
}

/* The products are those above, so the default kernels are enough. */
static void rows_go_to_the_groups_that_their_numbers_name(void **state) {
    static const mode_style numbered[] = {
        {NULL, PLAIN, 37, {16, 32}, 0, {BF16, RAGGED, ODD, BIASED_GEGLU}},
        {NULL, PLAIN, 3, {2049, 3000}, 0, {F32_KN, EIGHTS, PACKED, LINEAR}},
    };
    if (only_kernel() || getenv("LATHE_TEST_WEIGHTS") || !in_shard(0))
        skip_because("the LATHE_TEST_* variables leave out the group numbers");
    for (size_t i = 0; i < (scale_of(*state) == SCALE_LARGE ? COUNT_OF(numbered) : 1); i++) {
        uint64_t seed = test_seed();
        lathe_matmul_desc desc = draw_problem(&numbered[i], true, SCALE_TINY, &seed);
        desc.flags |= LATHE_MATMUL_GROUP_NUMBERS;
        run_pinned(*state, &desc);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_kernel_conforms_with_groups),
        cmocka_unit_test(every_kernel_conforms_with_batches),
        cmocka_unit_test(rows_go_to_the_groups_that_their_numbers_name)};
    return RUN_ON_EVERY_DEVICE(tests);
}
