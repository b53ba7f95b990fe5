/* The paths of ampere-mma that its default settings seldom reach, at sizes that a sanitizer can
 * bear. */
#include "base/util.h"
#include "conformance.h"
#include "ops/matmul/cuda/ampere_settings.h"
#include "support/random_weights.h"

#include <stdio.h>

typedef struct path {
    const char *name, *settings;
    int64_t m, n, k;
    uint64_t flags;
    const char *weights; /* a variant's name, or NULL for a dense matrix */
    int64_t a_padding;
    lathe_layout layout;
} path;

#define BIAS LATHE_MATMUL_BIAS
#define GATED LATHE_MATMUL_GATED
#define NK LATHE_LAYOUT_NK
#define KN LATHE_LAYOUT_KN

/* All fit the 99 KiB of the smallest devices. */
static const path paths[] = {
    {"settings of release 1.0", "64,64,64,4,2,2,2", 100, 136, 520, BIAS, NULL, 0, NK},
    {"three warps, and K by 48", "48,32,48,3,3,1,1", 70, 75, 301, GATED, NULL, 0, NK},
    {"two bands of tiles", "8,32,64,2,1,1,2", 77, 70, 130, 0, NULL, 0, NK},
    {"two shifts", "24,48,128,3,1,1,4,1,4096", 24, 100, 900, BIAS, NULL, 0, NK},
    {"four shifts, in parts", "128,128,64,2,2,2,1,3,2", 200, 170, 706, GATED, NULL, 0, NK},
    {"eight shifts", "128,128,32,4,2,2,1", 130, 250, 333, BIAS, NULL, 0, NK},
    {"shifts in A alone", "16,32,256,2,1,1,8,2,1", 13, 41, 1024, 0, NULL, 3, NK},
    {"three rows", "3,16,512,2,1,1,16", 3, 50, 1537, BIAS, NULL, 0, NK},
    {"sorted rows of four", "4,32,128,5,1,2,2", 4, 90, 770, 0, NULL, 0, NK},
    {"more stages than steps", "8,32,64,8,1,1,4", 5, 33, 71, GATED, NULL, 0, NK},
    {"transposed", "64,128,64,3,1,4,1,2", 90, 200, 520, GATED, NULL, 0, KN},
    {"transposed, with eight shifts", "16,64,64,4,1,2,2", 16, 131, 400, BIAS, NULL, 1, KN},
    {"transposed, with two", "72,64,32,3,1,2,1", 100, 132, 203, 0, NULL, 0, KN},

    {"whole records", "1,48,1024,2,1,1,4,1,4096", 1, 100, 2432, BIAS, "int4-g128", 0, NK},
    {"records in parts", "16,64,512,2,1,2,4,2", 16, 72, 1792, GATED, "q4_k", 0, NK},
    {"half a group a warp", "8,32,256,3,1,1,4", 7, 40, 1152, 0, "awq-g128", 1, NK},
    {"a piece a stage", "16,64,64,5,1,4,1,3", 40, 90, 768, BIAS, "q6_k", 0, NK},
    {"a header of several turns", "32,32,128,3,1,1,2", 30, 56, 720, 0, "int4-g16-zeros", 2, NK},
    {"no header", "72,96,128,2,1,3,2,2", 100, 70, 601, GATED, "fp8-row", 0, NK},
    {"rounded weights", "128,128,64,3,1,4,1", 200, 150, 592, GATED, "nvfp4", 0, NK},
    {"block scales", "64,128,64,3,2,4,1", 70, 264, 456, BIAS, "fp8-block", 0, NK},
};

static void require_tensor_cores(const fixture *f) {
    if (f->info.backend != LATHE_BACKEND_CUDA || f->info.compute_capability < 80)
        skip_because("it needs sm_80 or later under CUDA");
}

static void run_on_weights(const fixture *f, lathe_matmul_desc desc, const char *variant_name) {
    const weights_variant *kind = weights_variant_named(variant_name);
    const bool gated = desc.flags & GATED;
    uint64_t seed = test_seed();
    weights_sample b = weights_sample_draw(kind, desc.n, desc.k, 1, &seed);
    weights_sample gate = weights_sample_draw(kind, desc.n, desc.k, 1, &seed);
    assert_ok(lathe_weights_create(f->stream, &b.desc, &desc.weights));
    if (gated)
        assert_ok(lathe_weights_create(f->stream, &gate.desc, &desc.gate_weights));
    lathe_matmul *plan;
    assert_ok(lathe_matmul_create(f->device, &desc, &plan));

    operands ops;
    operands_create(f, &desc, seed, &ops);
    operands_expect_weights(&ops, b.values, gated ? gate.values : NULL, 0);
    const contenders pinned = {.list = {contender_of(plan, "pinned")}, .count = 1};
    assert_int_equal(run_contenders(&ops, &pinned, &seed), 0);

    operands_release(&ops);
    lathe_matmul_release(plan);
    lathe_weights_release(desc.weights);
    lathe_weights_release(desc.gate_weights);
    weights_sample_free(&b);
    weights_sample_free(&gate);
}

/* `turn` picks the types. */
static void run_path(const fixture *f, const path *it, size_t turn) {
    char kernel[CHOICE_NAME_SIZE];
    snprintf(kernel, sizeof kernel, "ampere-mma:%s", it->settings);
    print_message("%s\n", it->name);
    const lathe_dtype dtype = turn % 2 ? LATHE_F16 : LATHE_BF16;
    const lathe_matmul_desc *desc =
        LATHE_MATMUL_DESC(.m = it->m, .n = it->n, .k = it->k, .lda = it->k + it->a_padding,
                          .dtype = dtype, .out_dtype = turn % 3 ? dtype : LATHE_F32,
                          .b_layout = it->layout, .flags = it->flags,
                          .activation = it->flags ? LATHE_ACTIVATION_SILU : LATHE_ACTIVATION_NONE,
                          .min_m = it->m / 2 + 1, .kernel = kernel);
    if (it->weights)
        run_on_weights(f, *desc, it->weights);
    else
        run_pinned(f, desc);
}

static void every_path_conforms(void **state) {
    require_tensor_cores(*state);
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        if (in_shard(i))
            run_path(*state, &paths[i], i);
}

/* Most are refused, and are drawn again. */
static plan_settings draw_settings(const plan_task *task, uint64_t *seed) {
    plan_choice choice = cuda_choice("ampere-mma");
    int32_t *s = choice.settings.values;
    do {
        for (int i = WARPS_M; i <= WARPS_K; i++)
            s[i] = (int32_t)random_between(seed, 1, 4);
        s[TILE_M] = 8 * s[WARPS_M] * (int32_t)random_between(seed, 1, 8);
        s[TILE_N] = 16 * s[WARPS_N] * (int32_t)random_between(seed, 1, 4);
        s[TILE_K] = 16 * s[WARPS_K] * (int32_t)random_between(seed, 1, 8);
        s[STAGES] = (int32_t)random_between(seed, 2, 5);
        s[PARTS] = (int32_t)random_between(seed, 1, 3);
        s[LEAD] = (int32_t)random_between(seed, 0, 9);
    } while (choice_check(&choice, task) != LATHE_OK);
    return choice.settings;
}

static void random_settings_conform(void **state) {
    const fixture *f = *state;
    require_tensor_cores(f);
    static const uint64_t flags[] = {0, BIAS, GATED};
    for (size_t turn = 0; turn < (scale_of(f) == SCALE_LARGE ? 30 : 8); turn++) {
        if (!in_shard(turn))
            continue;
        uint64_t seed = test_seed() * 1000 + turn;
        char settings[SETTINGS_TEXT_SIZE];
        path it = {settings, settings, .flags = flags[random_below(&seed, COUNT_OF(flags))]};
        it.m = random_magnitude(&seed, 8);
        it.n = random_between(&seed, 1, 400);
        it.k = random_between(&seed, 1, 1200);
        it.a_padding = random_between(&seed, 0, 7);
        it.layout = random_below(&seed, 3) ? NK : KN;
        const matmul_problem problem = {.n = it.n,
                                        .k = it.k,
                                        .lda = it.k + it.a_padding,
                                        .ldb = it.layout == KN ? it.n : it.k,
                                        .ldc = it.n,
                                        .dtype = LATHE_BF16,
                                        .out_dtype = LATHE_BF16,
                                        .b_layout = it.layout,
                                        .gated = it.flags & GATED};
        const plan_task task = matmul_task(&f->info, &problem, (plan_band){it.m, it.m});
        const plan_settings drawn = draw_settings(&task, &seed);
        settings_format((setting_table)SETTING_TABLE(ampere_settings), &drawn, settings);
        run_path(f, &it, turn);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_path_conforms),
                                       cmocka_unit_test(random_settings_conform)};
    return RUN_ON_EVERY_DEVICE(tests);
}
