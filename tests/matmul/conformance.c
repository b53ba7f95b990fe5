#include "conformance.h"

#include "base/util.h"

#include <stdlib.h>

#define NK LATHE_LAYOUT_NK
#define KN LATHE_LAYOUT_KN
#define BIAS LATHE_MATMUL_BIAS
#define GATED LATHE_MATMUL_GATED

/* Most are what the tensor-core kernels accept. Below the large scale, the parts share out the
 * first SMALL_STYLES. */
static const style styles[] = {
    {LATHE_BF16, LATHE_BF16, NK, TILES, PACKED, LATHE_ACTIVATION_NONE, 0, 0, 0},
    {LATHE_F16, LATHE_F32, NK, RAGGED, ALIGNED, LATHE_ACTIVATION_GELU, BIAS, 0, 0},
    {LATHE_BF16, LATHE_BF16, NK, EIGHTS, ALIGNED, LATHE_ACTIVATION_SILU, GATED, 0, 0},
    {LATHE_F16, LATHE_F16, NK, RAGGED, ALIGNED, LATHE_ACTIVATION_GELU_TANH, GATED | BIAS, 0, 0},
    {LATHE_BF16, LATHE_BF16, NK, EIGHTS, ALIGNED, LATHE_ACTIVATION_NONE, BIAS, 0, 0},
    {LATHE_F16, LATHE_F16, NK, RAGGED, ALIGNED, LATHE_ACTIVATION_RELU, BIAS, 0, 0},
    {LATHE_F32, LATHE_F32, KN, RAGGED, ODD, LATHE_ACTIVATION_NONE, BIAS, 0, 0},
    {LATHE_BF16, LATHE_F32, KN, RAGGED, ODD, LATHE_ACTIVATION_GELU, GATED, 0, 0},
    {LATHE_F32, LATHE_F32, NK, RAGGED, ODD, LATHE_ACTIVATION_NONE, 0, 0, 0},
    {LATHE_BF16, LATHE_F32, NK, RAGGED, PACKED, LATHE_ACTIVATION_NONE, 0, 5, 7},
    {LATHE_F32, LATHE_F32, NK, EIGHTS, PACKED, LATHE_ACTIVATION_SILU, 0, 0, 0},
    {LATHE_F16, LATHE_F16, KN, TILES, PACKED, LATHE_ACTIVATION_NONE, 0, 0, 0},

    {LATHE_BF16, LATHE_F32, NK, RAGGED, ALIGNED, LATHE_ACTIVATION_NONE, 0, 0, 0},
    {LATHE_F16, LATHE_F16, NK, EIGHTS, PACKED, LATHE_ACTIVATION_NONE, 0, 600, 12000},
    {LATHE_BF16, LATHE_BF16, NK, EIGHTS, PACKED, LATHE_ACTIVATION_NONE, 0, 20000, 300},
    {LATHE_BF16, LATHE_BF16, NK, RAGGED, ALIGNED, LATHE_ACTIVATION_NONE, 0, 9, 40},
    {LATHE_BF16, LATHE_F32, NK, TILES, PACKED, LATHE_ACTIVATION_NONE, GATED, 0, 0},
    {LATHE_F16, LATHE_F16, NK, RAGGED, ODD, LATHE_ACTIVATION_NONE, BIAS, 0, 0},
    {LATHE_BF16, LATHE_BF16, NK, EIGHTS, PACKED, LATHE_ACTIVATION_SWIGLU_CLAMPED,
     GATED | BIAS | LATHE_MATMUL_INTERLEAVED_BIAS, 0, 0},
};
enum { SMALL_STYLES = 12, TINY_STYLES = 9 };

/* The first few of each list take every path through a kernel. */
enum { PLAIN_PATHS = 3, RESIDUAL_PATHS = 2 };

static const variant plain_variants[] = {
    {.name = "frozen weights"},
    {.name = "mutable weights", .mutable_weights = true},
    {.name = "all misaligned", .misaligned = OFF_ALL},
    {.name = "run again"},
    {.name = "the caller's workspace", .way = WAY_OWN_WORKSPACE},
    {.name = "two streams", .way = WAY_TWO_STREAMS},
    {.name = "an updated graph node", .way = WAY_UPDATED_NODE},
    {.name = "a capture", .way = WAY_CAPTURED},
    {.name = "A and the bias misaligned", .misaligned = OFF_A | OFF_BIAS},
    {.name = "B misaligned", .misaligned = OFF_B},
    {.name = "C and the gate misaligned", .misaligned = OFF_C | OFF_GATE},
};

static const variant residual_variants[] = {
    {.name = "C as the residual", .beta = 0.75F},
    {.name = "a misaligned residual",
     .misaligned = OFF_RESIDUAL,
     .beta = 0.75F,
     .separate_residual = true},
    {.name = "a separate residual", .beta = 0.75F, .separate_residual = true},
    {.name = "a misaligned C as the residual", .misaligned = OFF_C, .beta = 0.75F},
};

static int64_t random_extent(uint64_t *seed, int64_t most, int64_t multiple) {
    return (random_between(seed, most / 4, most) / multiple | 1) * multiple;
}

static int64_t random_stride(uint64_t *seed, int64_t row, stride_style strides) {
    if (strides == PACKED)
        return row;
    const int64_t aligned = ROUND_UP(row, 8) + 8 * random_between(seed, 0, 3);
    return strides == ODD ? aligned + 1 : aligned;
}

lathe_matmul_desc random_problem(uint64_t *seed, const style *s, test_scale scale, suite_part part,
                                 size_t turn) {
    static const int64_t most_n[] = {200, 400, 4500}, most_k[] = {400, 2400, 3000};
    static const int64_t bands[PART_COUNT][5][2] = {
        {{9, 16}, {1, 1}, {5, 8}, {3, 4}, {2, 2}},
        {{17, 32}, {65, 128}, {33, 64}, {65, 100}, {33, 50}},
        {{129, 200}, {257, 300}, {129, 256}, {257, 512}, {513, 600}}};
    const int64_t *band = bands[part][turn % (scale == SCALE_LARGE ? 5 : 4 - part)];
    /* Many rows take a CPU long enough without a long K. */
    const int64_t deepest = scale == SCALE_SMALL ? most_k[scale] >> part : most_k[scale];
    const int64_t n = random_extent(seed, s->most_n ? s->most_n : most_n[scale], s->multiple);
    const int64_t k = random_extent(seed, s->most_k ? s->most_k : deepest, s->multiple);
    lathe_matmul_desc desc =
        *LATHE_MATMUL_DESC(.m = band[1], .n = n, .k = k, .dtype = s->dtype,
                           .out_dtype = s->out_dtype, .b_layout = s->layout,
                           .activation = s->activation, .flags = s->flags | LATHE_MATMUL_UNTUNED,
                           .min_m = band[0]);
    if (s->activation == LATHE_ACTIVATION_SWIGLU_CLAMPED)
        desc.swiglu_limit = 1.5F; /* which many sums pass */
    desc.lda = random_stride(seed, k, s->strides);
    desc.ldb = random_stride(seed, s->layout == KN ? n : k, s->strides);
    desc.ldc = random_stride(seed, n, s->strides);
    desc.ldr = random_stride(seed, n, s->strides);
    return desc;
}

/* All the variants must give the first one's bits. cuBLASLt takes other algorithms for other
 * alignments and strides. */
static bool run_variants(operands *ops, const contender *it, int64_t m, const variant *variants,
                         size_t count) {
    first_result first = {0};
    bool right = true;
    for (const variant *how = variants; how < variants + count; how++) {
        if (!operands_run(ops, it->plan, m, how)) {
            right = false;
            if (how == variants)
                break;
        } else if (!(it->vendor && (how->misaligned || how->separate_residual)) &&
                   !has_same_bits(&first, &ops->c, it->kernel, how->name)) {
            print_problem(&ops->ref.desc);
            right = false;
        }
    }
    free(first.bits);
    return right;
}

/* Every variant at one M of the band, and the first of each kind at its ends. */
static bool run_contender(operands *ops, const contender *it, uint64_t *seed) {
    const lathe_matmul_desc *d = &ops->ref.desc;
    const int64_t ms[] = {random_between(seed, d->min_m, d->m), d->m, d->min_m};
    const size_t plains = only_paths() ? PLAIN_PATHS : COUNT_OF(plain_variants);
    const size_t residuals = only_paths() ? RESIDUAL_PATHS : COUNT_OF(residual_variants);
    for (size_t i = 0; i < (d->min_m == d->m ? 1 : COUNT_OF(ms)); i++) {
        /* The default choice is one of the others. */
        const bool all = i == 0 && *it->pin;
        operands_route(ops, ms[i], i ? ROUTING_SKEWED : ROUTING_UNIFORM, seed);
        const bool plain = run_variants(ops, it, ms[i], plain_variants, all ? plains : 1);
        if (!run_variants(ops, it, ms[i], residual_variants, all ? residuals : 1) || !plain)
            return false;
    }
    static const routing_kind others[] = {ROUTING_SKEWED,       ROUTING_ONE_GROUP,
                                          ROUTING_EMPTY,        ROUTING_OUT_OF_RANGE,
                                          ROUTING_OUT_OF_RANGE, ROUTING_OUT_OF_RANGE};
    for (size_t i = 0; d->groups && *it->pin && i < COUNT_OF(others); i++) {
        operands_route(ops, ms[i % 2], others[i], seed);
        if (!run_variants(ops, it, ms[i % 2], i % 2 ? residual_variants : plain_variants, 1))
            return false;
    }
    return true;
}

size_t run_contenders(operands *ops, const contenders *all, uint64_t *seed) {
    size_t failures = 0;
    print_problem(&ops->ref.desc);
    for (const contender *it = all->list; it < all->list + all->count; it++) {
        const bool right = run_contender(ops, it, seed);
        print_message("  %s %s%s\n", right ? "right:" : "WRONG:", it->kernel,
                      *it->pin ? "" : " (the default)");
        failures += !right;
    }
    return failures;
}

void run_plan(const fixture *f, const lathe_matmul_desc *desc, lathe_matmul *plan) {
    const contender it = contender_of(plan, "pinned");
    uint64_t seed = test_seed();
    operands ops;
    operands_create(f, desc, seed, &ops);
    const bool right = run_contender(&ops, &it, &seed);
    operands_release(&ops);
    assert_true(right);
}

void run_pinned(const fixture *f, const lathe_matmul_desc *desc) {
    lathe_matmul *plan;
    assert_ok(lathe_matmul_create(f->device, desc, &plan));
    run_plan(f, desc, plan);
    lathe_matmul_release(plan);
}

void run_conformance(const fixture *f, suite_part part) {
    const test_scale scale = scale_of(f);
    const size_t counts[] = {TINY_STYLES, SMALL_STYLES, COUNT_OF(styles)};
    const size_t step = scale == SCALE_LARGE ? 1 : PART_COUNT;
    size_t plans = 0, failures = 0;
    for (size_t index = part % step; index < counts[scale]; index += step) {
        if (!in_shard(index / step))
            continue;
        uint64_t seed = test_seed() * 1000 + index * PART_COUNT + part;
        const lathe_matmul_desc desc =
            random_problem(&seed, &styles[index], scale, part, index / step + test_seed() - 1);
        contenders all;
        contenders_create(f, &desc, lineup_for(scale, index), &all);
        failures += all.failures;
        if (all.count == 0)
            continue;
        operands ops;
        operands_create(f, &desc, seed, &ops);
        plans += all.count;
        failures += run_contenders(&ops, &all, &seed);
        operands_release(&ops);
        contenders_release(&all);
    }
    assert_int_equal(failures, 0);
    if (plans == 0)
        skip_because("the kernel in LATHE_TEST_KERNEL accepts none of these problems here");
}
