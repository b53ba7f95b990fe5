/* The Hopper kernels' paths that random problems seldom reach, at sizes that a sanitizer can bear.
 */
#include "base/util.h"
#include "conformance.h"
#include "contenders.h"
#include "core/graph/graph.h"
#include "ops/matmul/hopper/wgmma_settings.h"
#include "ops/matmul/plan.h"
#include "support/random_weights.h"

typedef struct path {
    const char *name, *kernel;
    int64_t min_m, m, n, k;
    uint64_t flags;
    lathe_dtype out_dtype;
} path;

#define BIAS LATHE_MATMUL_BIAS
#define GATED LATHE_MATMUL_GATED

/* Those with several waves are sized for 114 to 132 SMs. */
static const path paths[] = {
    {"rings that wrap", "hopper-decode:32,3,6,1,24,8,2", 9, 16, 200, 2600, BIAS, LATHE_BF16},
    {"32 gated rows", "hopper-decode:32,2,4,1,12,4,2", 17, 32, 136, 1288, GATED, LATHE_BF16},
    {"K split four ways", "hopper-decode:16,2,4,4,12,8,2", 1, 8, 72, 4104, GATED, LATHE_F32},

    {"a tile taller than A", "hopper-wgmma:32,32,4,1,1,1,3", 1, 32, 100, 648, BIAS, LATHE_BF16},
    {"a tile wider than B", "hopper-wgmma:64,96,2,1,2,1,2", 33, 64, 40, 328, BIAS, LATHE_BF16},
    {"four blocks along M", "hopper-wgmma:64,96,3,4,1,1,2", 129, 256, 232, 520, 0, LATHE_BF16},
    {"eight blocks", "hopper-wgmma:64,128,3,2,2,2,3", 65, 128, 169, 1032, GATED, LATHE_F32},
    {"K split three ways", "hopper-wgmma:128,96,4,1,1,3,2", 65, 128, 200, 1608, BIAS, LATHE_BF16},
    {"stores in the next tile", "hopper-wgmma:128,256,4,2,1,1,2", 129, 256, 20008, 520, BIAS,
     LATHE_BF16},
    {"too few steps for those", "hopper-wgmma:128,208,4,1,2,1,2", 65, 128, 33001, 72, 0,
     LATHE_BF16},
    {"narrow gated tiles", "hopper-wgmma:128,256,3,2,1,1,2", 129, 256, 10504, 200, GATED,
     LATHE_BF16},
    {"narrow tiles of f32", "hopper-wgmma:128,192,4,1,1,1,2", 257, 300, 10100, 136, 0, LATHE_F32},
    {"two stripes", "hopper-wgmma:64,64,4,2,1,1,2", 2049, 3300, 456, 136, BIAS, LATHE_BF16},
    {"three warpgroups", "hopper-wgmma:192,168,4,2,1,1,2", 257, 380, 12008, 328, BIAS, LATHE_BF16},
    {"three that trade", "hopper-wgmma:192,192,4,1,1,4,2", 129, 190, 200, 1288, GATED, LATHE_BF16},
    {"gated by eights", "hopper-wgmma:64,80,4,4,1,1,2", 129, 250, 164, 328, GATED, LATHE_BF16},
    {"little staged", "hopper-wgmma:128,216,5,1,1,1,2", 65, 128, 30008, 392, BIAS, LATHE_BF16},
    {"uneven parts of A", "hopper-wgmma:64,40,4,1,4,1,2", 1, 7, 300, 328, 0, LATHE_BF16},
    {"four warpgroups", "hopper-wgmma:256,104,4,2,1,1,2", 257, 500, 14008, 328, BIAS, LATHE_BF16},

    {"straddling pairs", "hopper-wgmma:128,152,5,2,1,1,2,0,1,1", 257, 380, 15008, 328, BIAS,
     LATHE_BF16},
    {"an odd count of those", "hopper-wgmma:64,80,4,2,1,1,2,0,1,1", 129, 180, 200, 328, GATED,
     LATHE_BF16},
    {"those in two stripes", "hopper-wgmma:104,64,4,2,1,1,2,1,1,1", 2049, 3400, 456, 136, 0,
     LATHE_BF16},

    {"K in parts", "hopper-wgmma:128,64,4,1,1,1,2,0,7", 65, 128, 200, 1608, BIAS, LATHE_BF16},
    {"gated parts of an odd N", "hopper-wgmma:64,128,4,2,1,2,2,0,3", 65, 120, 169, 1032, GATED,
     LATHE_F32},
    {"transposed parts", "hopper-wgmma:104,256,4,1,2,1,2,1,20", 129, 200, 602, 2600, BIAS,
     LATHE_BF16},

    {"gathered rows", "hopper-decode:32,1,8,1,8,16", 1, 8, 200, 2601, BIAS, LATHE_BF16},
    {"gathered and split", "hopper-decode:24,1,4,2,4,8", 17, 32, 72, 1290, GATED, LATHE_BF16},
    {"gathered tiles", "hopper-wgmma:128,256,2,1,1,1,2", 129, 256, 20008, 203, GATED, LATHE_BF16},
    {"gathered parts", "hopper-wgmma:80,128,2,1,1,2,2,1,3", 33, 60, 300, 1028, BIAS, LATHE_BF16},

    {"transposed", "hopper-wgmma:152,64,3,2,1,1,2,1", 257, 300, 200, 520, BIAS, LATHE_BF16},
    {"transposed, to f32", "hopper-wgmma:72,128,4,1,4,1,2,1", 33, 130, 601, 200, BIAS, LATHE_F32},
    {"transposed, taller than A", "hopper-wgmma:200,64,4,1,2,1,3,1", 129, 131, 41, 328, BIAS,
     LATHE_BF16},
    {"transposed and split", "hopper-wgmma:96,192,6,2,1,4,2,1", 129, 181, 392, 1800, BIAS,
     LATHE_BF16},
    {"transposed, in waves", "hopper-wgmma:216,128,5,1,1,1,2,1", 257, 420, 9000, 520, BIAS,
     LATHE_BF16},
};

static void every_path_conforms(void **state) {
    const fixture *f = *state;
    require_hopper(f);
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        const path *it = &paths[i];
        if (!in_shard(i))
            continue;
        print_message("%s\n", it->name);
        const lathe_activation activation =
            it->flags ? LATHE_ACTIVATION_SILU : LATHE_ACTIVATION_NONE;
        run_pinned(f,
                   LATHE_MATMUL_DESC(.m = it->m, .n = it->n, .k = it->k, .dtype = LATHE_BF16,
                                     .out_dtype = it->out_dtype, .activation = activation,
                                     .flags = it->flags, .min_m = it->min_m, .kernel = it->kernel));
    }
}

static int32_t random_one_of(uint64_t *seed, uint64_t count, int32_t first, int32_t step) {
    return first + step * (int32_t)random_below(seed, count);
}

/* Most are refused, and are drawn again. */
static void draw_wgmma(const fixture *f, uint64_t *seed, const lathe_matmul_desc *desc,
                       char name[CHOICE_NAME_SIZE]) {
    const bool gated = desc->flags & GATED;
    const matmul_problem problem = {.n = desc->n,
                                    .k = desc->k,
                                    .dtype = desc->dtype,
                                    .out_dtype = desc->out_dtype,
                                    .b_layout = LATHE_LAYOUT_NK,
                                    .gated = gated};
    const plan_task task = matmul_task(&f->info, &problem, (plan_band){desc->min_m, desc->m});
    plan_choice choice = cuda_choice("hopper-wgmma");
    int32_t *s = choice.settings.values;
    s[TRANSPOSED] = !gated && random_below(seed, 2);
    const bool splits = random_below(seed, 2);
    do {
        s[s[TRANSPOSED] ? TILE_N : TILE_M] = random_one_of(seed, 4, 64, 64);
        s[s[TRANSPOSED] ? TILE_M : TILE_N] = random_one_of(seed, 29, 32, 8);
        s[STAGES] = random_one_of(seed, 8, 2, 1);
        s[CLUSTER_M] = 1 << random_below(seed, 3);
        s[CLUSTER_N] = 1 << random_below(seed, 3);
        s[SPLIT] = splits ? random_one_of(seed, 7, 2, 1) : 1;
        s[PARTS] = random_below(seed, 3) ? 1 : random_one_of(seed, 5, 2, 1);
        s[STRADDLE] = s[CLUSTER_M] == 2 && random_below(seed, 2);
        s[AHEAD] = random_one_of(seed, 6, 0, 1);
    } while (choice_check(&choice, &task) != LATHE_OK);
    choice_format(&choice, name);
}

static void random_wgmma_settings_conform(void **state) {
    const fixture *f = *state;
    require_hopper(f);
    static const uint64_t flags[] = {0, BIAS, BIAS, GATED};
    for (size_t turn = 0; turn < (scale_of(f) == SCALE_LARGE ? 36 : 10); turn++) {
        if (!in_shard(turn))
            continue;
        uint64_t seed = test_seed() * 1000 + turn;
        lathe_matmul_desc desc = *LATHE_MATMUL_DESC(.dtype = turn % 2 ? LATHE_F16 : LATHE_BF16,
                                                    .flags = flags[turn % COUNT_OF(flags)]);
        desc.out_dtype = turn % 5 == 0 ? LATHE_F32 : desc.dtype;
        desc.m = random_one_of(&seed, 500, 1, 1);
        desc.min_m = desc.m / 2 + 1;
        desc.n = turn % 3 ? random_one_of(&seed, 80, 8, 8) : random_one_of(&seed, 640, 1, 1);
        desc.k = random_one_of(&seed, 120, 72, 8);
        char name[CHOICE_NAME_SIZE];
        draw_wgmma(f, &seed, &desc, name);
        desc.kernel = name;
        print_message("%s\n", name);
        run_pinned(f, &desc);
    }
}

static uint32_t shared_bytes_of_a_run(const operator_plan *plan, lathe_buffer *operands,
                                      bool frozen) {
    op_memory memory = {0};
    assert_ok(lathe_buffer_native(operands, &memory.handle, NULL));
    const matmul_call call = {.a = memory,
                              .b = memory,
                              .c = memory,
                              .m = plan->task.band.max_m,
                              .weights_frozen = frozen};
    encoding out = {0};
    assert_ok(plan->bands->choice.family->encode(plan->bands->kernel, &call, &out));
    return out.ops->launch.shared_bytes;
}

/* Otherwise a chain of calls can settle on half the SMs, at two thirds of the speed. */
static void only_frozen_weights_let_blocks_share_an_sm(void **state) {
    const fixture *f = *state;
    require_hopper(f);
    lathe_matmul *plan;
    lathe_buffer *operands;
    assert_ok(lathe_matmul_create(
        f->device,
        LATHE_MATMUL_DESC(.m = 16, .n = INT64_C(24) * f->info.compute_units, .k = 2048,
                          .dtype = LATHE_BF16, .flags = LATHE_MATMUL_UNTUNED),
        &plan));
    assert_ok(lathe_buffer_create(f->stream, LATHE_BUFFER_DESC(.size = 256), &operands));
    assert_true(shared_bytes_of_a_run(matmul_plan(plan), operands, true) <= HALF_SM_BYTES);
    assert_true(shared_bytes_of_a_run(matmul_plan(plan), operands, false) > HALF_SM_BYTES);
    lathe_buffer_release(operands);
    lathe_matmul_release(plan);
}

/* Two of its blocks on one SM cost a decoding step a tenth of its time. */
static void a_run_is_spread_unless_the_one_before_leaves_one_place(void **state) {
    const fixture *f = *state;
    require_hopper(f);
    enum { DENSE, QUANTISED, TILED, FILL };
    static const struct {
        int what;
        bool spread;
    } steps[] = {{FILL, false},  {DENSE, true},     {DENSE, false}, {QUANTISED, true},
                 {DENSE, false}, {QUANTISED, true}, {FILL, false},  {DENSE, true},
                 {TILED, true},  {TILED, false},    {DENSE, true}};
    lathe_weights *weights[FILL];
    lathe_matmul *plans[FILL];
    uint64_t seed = test_seed();
    for (int i = 0; i < FILL; i++) {
        weights_sample sample = weights_sample_draw(
            weights_variant_named(i == DENSE ? "dense-bf16" : "int4-g128"), 64, 256, 1, &seed);
        assert_ok(lathe_weights_create(f->stream, &sample.desc, &weights[i]));
        weights_sample_free(&sample);
        assert_ok(lathe_matmul_create(
            f->device,
            LATHE_MATMUL_DESC(.m = 1, .dtype = LATHE_BF16, .weights = weights[i],
                              .kernel = i == TILED ? "hopper-wgmma:16,64,5,1,1,2,5,1" : NULL,
                              .flags = LATHE_MATMUL_UNTUNED),
            &plans[i]));
    }
    lathe_buffer *both;
    lathe_graph *graph;
    assert_ok(lathe_buffer_create(f->stream, LATHE_BUFFER_DESC(.size = 1024), &both));
    assert_ok(lathe_stream_begin_capture(f->stream));
    for (size_t i = 0; i < COUNT_OF(steps); i++)
        assert_ok(
            steps[i].what == FILL
                ? lathe_buffer_fill(f->stream, both, 0, 1024, "", 1)
                : lathe_matmul_run(plans[steps[i].what], f->stream,
                                   LATHE_MATMUL_ARGS(.a = both, .weights = weights[steps[i].what],
                                                     .c = both, .c_offset = 512),
                                   1, 0));
    assert_ok(lathe_stream_end_capture(f->stream, &graph));
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        const matmul_call *call = graph->nodes[i].encoder.state;
        assert_int_equal(steps[i].what != FILL && call->spread, steps[i].spread);
    }
    lathe_graph_release(graph);
    lathe_buffer_release(both);
    for (int i = 0; i < FILL; i++) {
        lathe_matmul_release(plans[i]);
        lathe_weights_release(weights[i]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_path_conforms), cmocka_unit_test(random_wgmma_settings_conform),
        cmocka_unit_test(only_frozen_weights_let_blocks_share_an_sm),
        cmocka_unit_test(a_run_is_spread_unless_the_one_before_leaves_one_place)};
    return RUN_ON_EVERY_DEVICE(tests);
}
