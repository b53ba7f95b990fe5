/* The conformance suite on products that take the RMS norm of A first, fused or not. */
#include "base/util.h"
#include "on_weights.h"

typedef struct norm_style {
    const char *variant; /* NULL for buffers */
    fusion gating;
    plan_band rows;
    lathe_dtype dtype;
    int64_t multiple;
    stride_style strides;
    uint64_t flags;
    int64_t groups;
} norm_style;

/* Below the large scale, only the first few run. */
static const norm_style styles[] = {
    {NULL, STACKED, {1, 1}, LATHE_BF16, EIGHTS, ALIGNED, 0, 0},
    {"int4-g32-zeros", PLAIN, {2, 2}, LATHE_F16, RAGGED, ODD, 0, 0},
    {"gptq-act-order", PLAIN, {1, 1}, LATHE_F16, 16, ALIGNED, 0, 0},
    {"fp8-row", PLAIN, {17, 32}, LATHE_BF16, 16, PACKED, LATHE_MATMUL_FP8_PER_ROW, 0},

    {NULL, PLAIN, {2, 2}, LATHE_F16, RAGGED, ODD, 0, 0},
    {"q4_k", STACKED, {1, 1}, LATHE_BF16, 16, PACKED, 0, 0},
    {NULL, PLAIN, {129, 200}, LATHE_BF16, EIGHTS, PACKED, 0, 0},
    {NULL, PLAIN, {5, 8}, LATHE_F32, RAGGED, ODD, 0, 3},
};

static void every_kernel_conforms_behind_a_norm(void **state) {
    const fixture *f = *state;
    const test_scale scale = scale_of(f);
    size_t plans = 0, failures = 0;
    for (size_t index = 0; index < (scale == SCALE_LARGE ? COUNT_OF(styles) : 4); index++) {
        const norm_style *s = &styles[index];
        uint64_t seed = test_seed() * 1000 + index;
        const style drawn = {.dtype = s->dtype,
                             .multiple = s->multiple,
                             .strides = s->strides,
                             .flags = s->flags | LATHE_MATMUL_RMS_NORM |
                                      (s->gating == PLAIN ? 0 : LATHE_MATMUL_GATED),
                             .most_n = scale == SCALE_LARGE ? 1500 : 100};
        lathe_matmul_desc desc = random_problem(&seed, &drawn, scale, PART_DECODE, 0);
        desc.min_m = s->rows.min_m, desc.m = s->rows.max_m, desc.groups = s->groups;
        desc.epsilon = 0.05; /* beside mean squares of 0 to 1 */
        if (s->variant)
            fit_to_variant(&desc, s->variant);
        const lineup wanted = {.best_only = scale == SCALE_SMALL, .rotation = index};
        failures += run_on_weights(f, &desc, s->variant, s->gating, wanted, &seed, &plans);
    }
    assert_int_equal(failures, 0);
    if (plans == 0)
        skip_because("the LATHE_TEST_* variables leave none of these problems");
}

static void four_rows_can_be_fused_across_a_split(void **state) {
    const fixture *f = *state;
    require_hopper(f);
    if (only_kernel())
        skip_because("it is for the Hopper decode kernels");
    run_pinned(f, LATHE_MATMUL_DESC(.min_m = 3, .m = 4, .n = 200, .k = 1480, .dtype = LATHE_BF16,
                                    .flags = LATHE_MATMUL_RMS_NORM, .epsilon = 0.05,
                                    .kernel = "hopper-decode:split_k=2,fused_norm=1"));
}

static void a_norm_needs_its_flag_and_its_weight(void **state) {
    const fixture *f = *state;
    lathe_matmul_desc desc =
        *LATHE_MATMUL_DESC(.m = 1, .n = 8, .k = 8, .dtype = LATHE_F32, .epsilon = 1e-5);
    lathe_matmul *plan;
    assert_fails(lathe_matmul_create(f->device, &desc, &plan), LATHE_ERROR_INVALID,
                 "epsilon is for LATHE_MATMUL_RMS_NORM");
    desc.flags = LATHE_MATMUL_RMS_NORM, desc.epsilon = -1;
    assert_fails(lathe_matmul_create(f->device, &desc, &plan), LATHE_ERROR_INVALID,
                 "epsilon is -1");
    desc.epsilon = 0, desc.batch = 2, desc.stride_c = 8;
    assert_fails(lathe_matmul_create(f->device, &desc, &plan), LATHE_ERROR_UNSUPPORTED,
                 "a batch cannot go with an RMS norm");

    desc.batch = desc.stride_c = 0;
    assert_ok(lathe_matmul_create(f->device, &desc, &plan));
    lathe_buffer *all;
    assert_ok(lathe_buffer_create(f->stream, LATHE_BUFFER_DESC(.size = 1024), &all));
    assert_fails(lathe_matmul_run(plan, f->stream,
                                  LATHE_MATMUL_ARGS(.a = all, .b = all, .c = all, .c_offset = 512),
                                  1, 0),
                 LATHE_ERROR_INVALID, "the norm's weight");
    lathe_buffer_release(all);
    lathe_matmul_release(plan);
}

/* It throws out candidates that differ from its own reference. */
static void the_tuner_checks_a_normed_product(void **state) {
    const fixture *f = *state;
    if (f->info.kind != LATHE_KIND_CPU)
        skip_because("the tuner's reference is the same on every device, so a CPU checks it");
    run_pinned(f, LATHE_MATMUL_DESC(.m = 1, .n = 64, .k = 256, .dtype = LATHE_BF16, .epsilon = 0.05,
                                    .flags = LATHE_MATMUL_RMS_NORM | LATHE_MATMUL_TUNE,
                                    .kernel = "opencl-cpu:lanes=8,tile_m=1,tile_vectors=3"));
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_kernel_conforms_behind_a_norm),
                                       cmocka_unit_test(four_rows_can_be_fused_across_a_split),
                                       cmocka_unit_test(a_norm_needs_its_flag_and_its_weight),
                                       cmocka_unit_test(the_tuner_checks_a_normed_product)};
    return RUN_ON_EVERY_DEVICE(tests);
}
