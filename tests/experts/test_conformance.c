/* Expert blocks against f64, under every kind of routing and in every way to run them. matmul/modes
 * tries every kernel on the grouped products alone. */
#include "base/util.h"
#include "block.h"

#include <stdlib.h>

typedef struct block_case {
    block_shape shape;
    lathe_experts_desc desc;
} block_case;

#define RENORMALISE LATHE_EXPERTS_RENORMALISE
#define GPT_OSS                                                                                    \
    .activation = LATHE_ACTIVATION_SWIGLU_CLAMPED, .swiglu_limit = 1.5F,                           \
    .flags = RENORMALISE | LATHE_EXPERTS_BIAS | LATHE_EXPERTS_INTERLEAVED_BIAS

/* Up to 16 tokens are routed by one launch, and more by others. Smaller scales take three.
 */
// clang-format off
static const block_case cases[] = {
    {{"dense-bf16", 40, 128, 64, false},
     {.min_m = 17, .m = 20, .top_k = 3, .dtype = LATHE_BF16, .flags = RENORMALISE}},
    {{"dense-f16", 5, 75, 21, true},
     {.min_m = 15, .m = 21, .top_k = 3, .dtype = LATHE_F16, .out_dtype = LATHE_F32,
      .routing = LATHE_ROUTING_GIVEN, .flags = LATHE_EXPERTS_BIAS, .ld_x = 77, .ld_out = 81,
      .ld_residual = 76}},
    {{"mxfp4", 8, 96, 64, false},
     {.m = 1, .top_k = 4, .dtype = LATHE_BF16, .logits_dtype = LATHE_F32, GPT_OSS}},
    {{"dense-f32", 70, 33, 8, false},
     {.min_m = 129, .m = 200, .top_k = 8, .dtype = LATHE_F32, .activation = LATHE_ACTIVATION_GELU,
      .ld_logits = 73}},
    {{"gptq-act-order", 6, 256, 256, false},
     {.min_m = 3, .m = 4, .top_k = 2, .dtype = LATHE_F16, .routing = LATHE_ROUTING_SIGMOID,
      .scale = 2.5F}},

    {{"int4-g128", 128, 256, 128, false},
     {.min_m = 8, .m = 16, .top_k = 8, .dtype = LATHE_BF16, .logits_dtype = LATHE_F32,
      .flags = RENORMALISE}},
    {{"dense-bf16", 128, 64, 16, false},
     {.min_m = 4097, .m = 5000, .top_k = 8, .dtype = LATHE_BF16}},
    {{"dense-f16", 1024, 16, 8, false},
     {.min_m = 16, .m = 32, .top_k = 32, .dtype = LATHE_F16, .routing = LATHE_ROUTING_SIGMOID,
      .flags = RENORMALISE}},
    {{"dense-bf16", 3, 17000, 16, true},
     {.min_m = 16, .m = 32, .top_k = 1, .dtype = LATHE_BF16, .routing = LATHE_ROUTING_GIVEN}},
    {{"mxfp4", 32, 288, 96, false},
     {.min_m = 129, .m = 256, .top_k = 4, .dtype = LATHE_BF16, GPT_OSS}},
    {{"q4_k", 8, 256, 512, false},
     {.m = 2, .top_k = 2, .dtype = LATHE_BF16, .out_dtype = LATHE_F32}},
    {{"nvfp4", 64, 1104, 304, true},
     {.min_m = 1, .m = 2, .top_k = 5, .dtype = LATHE_F16, .routing = LATHE_ROUTING_GIVEN,
      .flags = LATHE_EXPERTS_BIAS, .scale = 0.5F, .ld_x = 1105, .ld_out = 1107}},
    {{"q6_k", 4, 2048, 1280, false},
     {.m = 1, .top_k = 4, .dtype = LATHE_BF16, .routing = LATHE_ROUTING_SIGMOID}},
    {{"fp8-row", 3, 3001, 1501, true}, {.m = 1, .top_k = 3, .dtype = LATHE_BF16}},
};

/* Tiles that are cut to fit their group and pick their rows from a list, and the warps that take
 * whole strips. A plan would choose them only for larger blocks. */
static const block_case hopper_cases[] = {
    {{"int4-g32-zeros", 3, 104, 48, false},
     {.min_m = 129, .m = 150, .top_k = 2, .dtype = LATHE_F16, .routing = LATHE_ROUTING_GIVEN,
      .ld_x = 112, .up_kernel = "hopper-wgmma:112,128,3,1,1,1,2,1",
      .down_kernel = "hopper-quant-groups"}},
    {{"dense-bf16", 6, 200, 136, false},
     {.min_m = 513, .m = 700, .top_k = 2, .dtype = LATHE_BF16,
      .up_kernel = "hopper-wgmma:144,128,4,1,1,1,2,1",
      .down_kernel = "hopper-wgmma:136,256,4,1,2,1,2,1"}},
    {{"dense-f16", 40, 512, 256, true},
     {.min_m = 1025, .m = 1500, .top_k = 2, .dtype = LATHE_F16,
      .up_kernel = "hopper-wgmma:128,256,4,1,1,1,2"}},
    {{"mxfp4", 64, 800, 416, false},
     {.min_m = 65, .m = 128, .top_k = 4, .dtype = LATHE_BF16, GPT_OSS,
      .up_kernel = "hopper-quant-groups:16,2,2,1", .down_kernel = "hopper-quant-groups:8,2,3,1"}},
};
// clang-format on

typedef struct variant {
    const char *name;
    way way;
    bool misaligned;
    enum { NO_RESIDUAL, APART, IN_PLACE } residual;
} variant;

static const variant plain_variants[] = {
    {.name = "the caller's workspace", .way = WAY_OWN_WORKSPACE},
    {.name = "a plain run"},
    {.name = "two streams", .way = WAY_TWO_STREAMS},
    {.name = "an updated graph node", .way = WAY_UPDATED_NODE},
    {.name = "a capture", .way = WAY_CAPTURED},
    {.name = "all misaligned", .misaligned = true},
};

static const variant residual_variants[] = {
    {.name = "a residual", .residual = APART},
    {.name = "out as the residual", .residual = IN_PLACE},
    {.name = "a misaligned residual", .misaligned = true, .residual = APART},
};

typedef struct run {
    trial base;
    const block *operands;
    const variant *how;
    routing_kind routing;
} run;

static lathe_status submit(trial *self, const submission *what) {
    const run *it = (run *)self;
    const placed residual = it->how->residual == IN_PLACE ? what->output
                            : it->how->residual ? it->operands->residual_at[it->how->misaligned]
                                                : (placed){0};
    lathe_experts_args args =
        block_args(it->operands, self->output->matrix.rows, it->how->misaligned);
    args.out = what->output.buffer, args.out_offset = what->output.offset;
    args.residual = residual.buffer, args.residual_offset = residual.offset;
    args.workspace = what->workspace.buffer, args.workspace_offset = what->workspace.offset;
    if (what->stream)
        return lathe_experts_run(self->who->plan, what->stream, &args);
    if (what->graph)
        return lathe_graph_add_experts(what->graph, NULL, self->who->plan, &args, what->node);
    return lathe_executable_update_experts(what->executable, *what->node, self->who->plan, &args);
}

static expectation expect(trial *self, int64_t row, int64_t column) {
    const run *it = (run *)self;
    return block_expect(it->operands, row, column, it->how->residual);
}

static void print_run(const trial *self) {
    print_message("routing: %s\n", routing_names[((const run *)self)->routing]);
}

/* All the variants must give the first one's bits. */
static bool run_variants(run it, int64_t m, const variant *variants, size_t count) {
    const block *operands = it.operands;
    const lathe_experts_desc *d = &operands->desc;
    first_result first = {0};
    bool right = true;
    for (it.how = variants; it.how < variants + count && right; it.how++) {
        const bool in_place = it.how->residual == IN_PLACE;
        if (in_place && d->ld_residual != d->ld_out)
            continue;
        it.base.name = it.how->name, it.base.way = it.how->way;
        output_reset(operands->f, it.base.output,
                     &(host_matrix){in_place ? operands->residual : NULL, m, operands->shape.width,
                                    d->ld_out, d->out_dtype, false},
                     it.how->misaligned);
        right = trial_run(&it.base) &&
                has_same_bits(&first, it.base.output, it.base.who->kernel, it.how->name);
    }
    free(first.bits);
    return right;
}

/* Each routing at both ends of the range, and the first in every way. */
static bool run_routings(block *operands, lathe_experts *plan, uint64_t *seed) {
    const lathe_experts_desc *d = &operands->desc;
    const contender who = contender_of(plan, "");
    guarded_output output;
    output_create(operands->f,
                  &(host_matrix){NULL, d->m, operands->shape.width, d->ld_out, d->out_dtype, false},
                  &output);
    run it = {.base = {.f = operands->f,
                       .who = &who,
                       .output = &output,
                       .spacing = 1,
                       .submit = submit,
                       .expect = expect,
                       .print_problem = print_run},
              .operands = operands};
    bool right = true;
    for (int turn = 0; turn < 2 * ROUTING_KINDS && right; turn++) {
        const int64_t m = turn % 2 && d->min_m ? d->min_m : d->m;
        it.routing = (routing_kind)(turn / 2);
        block_route(operands, m, it.routing, seed);
        const bool all = it.routing == ROUTING_UNIFORM && scale_of(operands->f) != SCALE_TINY;
        right =
            run_variants(it, m, plain_variants, all ? COUNT_OF(plain_variants) : 1) &&
            run_variants(it, m, residual_variants,
                         all ? COUNT_OF(residual_variants) : it.routing == ROUTING_OUT_OF_RANGE);
    }
    output_release(&output);
    return right;
}

static bool conforms(const fixture *f, const block_case *it, size_t index) {
    uint64_t seed = test_seed() * 1000 + index;
    block operands;
    block_create(f, &it->shape, &it->desc, &seed, &operands);
    operands.desc.flags |= LATHE_EXPERTS_UNTUNED;
    lathe_experts *plan;
    assert_ok(lathe_experts_create(f->device, &operands.desc, &plan));
    lathe_experts_info info = {.struct_size = sizeof info};
    assert_ok(lathe_experts_get_info(plan, 0, &info));
    print_message("case %zu, %s: %s and %s\n", index, it->shape.variant, info.up_kernel,
                  info.down_kernel);
    const bool right = run_routings(&operands, plan, &seed);
    lathe_experts_release(plan);
    block_release(&operands);
    return right;
}

static void run_cases(const fixture *f, const block_case *list, size_t count) {
    size_t failures = 0, blocks = 0;
    for (size_t index = 0; index < count; index++)
        if (in_shard(index))
            failures += !conforms(f, &list[index], index), blocks++;
    assert_int_equal(failures, 0);
    if (blocks == 0)
        skip_because("LATHE_TEST_SHARD leaves none of these blocks");
}

static void every_block_conforms(void **state) {
    run_cases(*state, cases, scale_of(*state) == SCALE_LARGE ? COUNT_OF(cases) : 3);
}

static void so_do_the_kernels_for_large_blocks_on_hopper(void **state) {
    const fixture *f = *state;
    require_hopper(f);
    run_cases(f, hopper_cases, scale_of(f) == SCALE_LARGE ? COUNT_OF(hopper_cases) : 1);
}

/* With those of the other cases, these have every kind of code and of scale. */
static void so_does_one_token_with_banks_of_any_format(void **state) {
    static const char *const formats[] = {"fp8-block", "int4-g16-zeros", "awq-g64", "q5_k", "q8_0"};
    if (scale_of(*state) != SCALE_LARGE)
        skip_because("each format costs compilations, which only the large scale has time for");
    block_case list[COUNT_OF(formats)];
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        list[i] = (block_case){{formats[i], 5, 512, 256, i % 2},
                               {.m = 1, .top_k = 3, .dtype = i % 3 ? LATHE_BF16 : LATHE_F16}};
    run_cases(*state, list, COUNT_OF(list));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_block_conforms),
        cmocka_unit_test(so_do_the_kernels_for_large_blocks_on_hopper),
        cmocka_unit_test(so_does_one_token_with_banks_of_any_format)};
    return RUN_ON_EVERY_DEVICE(tests);
}
