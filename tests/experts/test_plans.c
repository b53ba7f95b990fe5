/* Expert blocks as plans: what they refuse, and their executables, pins and tuning. */
#include "base/util.h"
#include "block.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { EXPERTS = 8, WIDTH = 96, INNER = 64, TOP_K = 2 };

/* On Hopper its first band needs no sort, and its second does. A CPU has one band to compile. */
static void create_small(const fixture *f, uint64_t *seed, block *it) {
    block_create(f, &(block_shape){"int4-g32-zeros", EXPERTS, WIDTH, INNER, false},
                 &(lathe_experts_desc){.min_m = scale_of(f) == SCALE_LARGE ? 2 : 3,
                                       .m = 4,
                                       .top_k = TOP_K,
                                       .dtype = LATHE_F16,
                                       .routing = LATHE_ROUTING_SIGMOID,
                                       .flags = LATHE_EXPERTS_UNTUNED | LATHE_EXPERTS_RENORMALISE},
                 seed, it);
}

#define CHANGED(original, ...)                                                                     \
    ({                                                                                             \
        __auto_type it = (original);                                                               \
        __VA_ARGS__;                                                                               \
        it;                                                                                        \
    })

static void bad_descriptions_are_refused_with_the_cause(void **state) {
    uint64_t seed = 1;
    block small;
    create_small(*state, &seed, &small);
    const lathe_experts_desc good = small.desc;
    const struct {
        lathe_experts_desc desc;
        const char *cause;
    } cases[] = {
        {CHANGED(good, it.up = NULL), "up is NULL"},
        {CHANGED(good, it.up = it.down), "must be 8 of [128,96], the gate's rows and then"},
        {CHANGED(good, it.gate = it.up), "gate is 8 matrices of [128,96]"},
        {CHANGED(good, it.top_k = 0), "top_k is 0"},
        {CHANGED(good, it.top_k = EXPERTS + 1), "top_k is 9, but must be 1 to 8"},
        {CHANGED(good, it.top_k = 33, it.routing = LATHE_ROUTING_GIVEN, it.flags = 0),
         "must be 1 to 32"},
        {CHANGED(good, it.m = INT32_MAX), "must be 1 to 1073741823"},
        {CHANGED(good, it.min_m = 5), "min_m is 5"},
        {CHANGED(good, it.dtype = 0), "dtype is 0"},
        {CHANGED(good, it.out_dtype = LATHE_BF16), "out_dtype must be the inputs' type (f16)"},
        {CHANGED(good, it.logits_dtype = LATHE_BF16), "logits_dtype must be"},
        {CHANGED(good, it.routing = LATHE_ROUTING_GIVEN + 1), "routing is 3"},
        {CHANGED(good, it.routing = LATHE_ROUTING_GIVEN, it.flags = LATHE_EXPERTS_RENORMALISE),
         "come from logits"},
        {CHANGED(good, it.flags = 1 << 20), "unknown bits, 0x100000"},
        {CHANGED(good, it.flags = LATHE_EXPERTS_INTERLEAVED_BIAS), "for `up`"},
        {CHANGED(good, it.scale = NAN), "scale is nan"},
        {CHANGED(good, it.ld_x = WIDTH - 1), "ld_x is 95"},
        {CHANGED(good, it.ld_logits = EXPERTS - 1), "ld_logits is 7"},
        {CHANGED(good, it.up_kernel = "hopper-experts", it.down_kernel = "ampere-mma"),
         "cannot differ"},
    };
    lathe_experts *plan;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_fails(lathe_experts_create(small.f->device, &cases[i].desc, &plan),
                     LATHE_ERROR_INVALID, cases[i].cause);
        assert_null(plan);
    }
    small.desc.down_kernel = "nonesuch";
    assert_fails(lathe_experts_create(small.f->device, &small.desc, &plan), LATHE_ERROR_NOT_FOUND,
                 "for `down`");
    block_release(&small);
}

static lathe_buffer *new_buffer(const fixture *f, size_t size) {
    lathe_buffer *buffer;
    assert_ok(lathe_buffer_create(f->stream, LATHE_BUFFER_DESC(.size = size), &buffer));
    return buffer;
}

static void bad_runs_are_refused_with_the_cause(void **state) {
    uint64_t seed = 1;
    block small;
    create_small(*state, &seed, &small);
    block_route(&small, 4, ROUTING_UNIFORM, &seed);
    lathe_experts *plan;
    assert_ok(lathe_experts_create(small.f->device, &small.desc, &plan));
    lathe_experts_args good = block_args(&small, 4, false);
    good.out = new_buffer(small.f, (size_t)4 * WIDTH * 2);
    block larger;
    block_create(small.f, &(block_shape){small.shape.variant, EXPERTS + 1, WIDTH, INNER, false},
                 &small.desc, &seed, &larger);
    const struct {
        lathe_experts_args args;
        const char *cause;
    } cases[] = {
        {CHANGED(good, it.m = 5), "m is 5"},
        {CHANGED(good, it.down = NULL), "down is NULL"},
        {CHANGED(good, it.down = it.up), "for `down`"},
        {CHANGED(good, it.up = larger.desc.up), "up has 9 experts, but the plan has 8"},
        {CHANGED(good, it.logits = NULL), "logits"},
        {CHANGED(good, it.choices = it.logits), "LATHE_ROUTING_GIVEN"},
        {CHANGED(good, it.up_bias = it.x), "LATHE_EXPERTS_BIAS"},
        {CHANGED(good, it.out_offset = 2), "out"},
        {CHANGED(good, it.logits = it.out, it.logits_offset = 0), "overlap"},
        {CHANGED(good, it.workspace = it.logits, it.workspace_offset = 16), "workspace"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_fails(lathe_experts_run(plan, small.f->stream, &cases[i].args), LATHE_ERROR_INVALID,
                     cases[i].cause);
    assert_ok(lathe_experts_run(plan, small.f->stream, &good));
    lathe_buffer_release(good.out);
    block_release(&larger);
    lathe_experts_release(plan);
    block_release(&small);
}

/* The tokens are x, the residual and the result at once, as in a decoder. */
typedef struct in_place {
    block operands;
    lathe_buffer *tokens, *logits;
    lathe_executable *step;
} in_place;

static void record(in_place *it, lathe_experts *plan) {
    const fixture *f = it->operands.f;
    it->tokens = new_buffer(f, (size_t)4 * WIDTH * 2);
    it->logits = new_buffer(f, (size_t)4 * EXPERTS * 2);
    lathe_graph *graph;
    assert_ok(lathe_graph_create(f->device, &graph));
    assert_ok(lathe_graph_add_experts(
        graph, NULL, plan,
        LATHE_EXPERTS_ARGS(.x = it->tokens, .residual = it->tokens, .out = it->tokens,
                           .logits = it->logits, .up = it->operands.desc.up,
                           .down = it->operands.desc.down, .m = LATHE_BATCH(0)),
        NULL));
    assert_ok(lathe_graph_instantiate(graph, &it->step, NULL));
    lathe_graph_release(graph);
}

static void replay_and_check(in_place *it, int64_t m, routing_kind routing, uint64_t *seed) {
    block *operands = &it->operands;
    lathe_stream *stream = operands->f->stream;
    block_route(operands, m, routing, seed);
    uint16_t halves[4 * WIDTH];
    float results[4 * WIDTH];
    assert_ok(lathe_buffer_copy(stream, it->tokens, 0, operands->x_at->buffer,
                                operands->x_at->offset, sizeof halves));
    assert_ok(lathe_buffer_copy(stream, it->logits, 0, operands->logits_at->buffer,
                                operands->logits_at->offset, (size_t)m * EXPERTS * 2));
    assert_ok(lathe_executable_launch_batch(it->step, stream, &m, 1));
    assert_ok(lathe_buffer_read(stream, it->tokens, 0, halves, sizeof halves));
    assert_ok(lathe_dtype_convert(results, LATHE_F32, halves, LATHE_F16, COUNT_OF(halves)));
    for (int64_t i = 0; i < (int64_t)COUNT_OF(results); i++) {
        const expectation wanted = i < m * WIDTH
                                       ? block_expect(operands, i / WIDTH, i % WIDTH, true)
                                       : (expectation){operands->x[i], 0};
        if (!(fabs(results[i] - wanted.value) <= wanted.tolerance))
            fail_msg("%lld tokens, %s: element %lld is %g, not %g", (long long)m,
                     routing_names[routing], (long long)i, results[i], wanted.value);
    }
}

static void serve_every_routing(in_place *it, lathe_experts *plan, uint64_t *seed) {
    const lathe_experts_desc *desc = &it->operands.desc;
    memcpy(it->operands.residual, it->operands.x, sizeof(float[4][WIDTH]));
    record(it, plan);
    for (routing_kind routing = 0; routing < ROUTING_KINDS; routing++)
        for (int64_t m = desc->min_m; m <= desc->m; m++)
            replay_and_check(it, m, routing, seed);
    lathe_executable_release(it->step);
    lathe_buffer_release(it->tokens);
    lathe_buffer_release(it->logits);
}

static void one_executable_serves_every_routing_and_batch_in_place(void **state) {
    uint64_t seed = test_seed();
    in_place it;
    create_small(*state, &seed, &it.operands);
    lathe_experts *plan;
    assert_ok(lathe_experts_create(it.operands.f->device, &it.operands.desc, &plan));
    serve_every_routing(&it, plan, &seed);
    lathe_experts_release(plan);
    block_release(&it.operands);
}

static lathe_experts_info info_of(const lathe_experts *plan, int64_t m) {
    lathe_experts_info info = {.struct_size = sizeof info};
    assert_ok(lathe_experts_get_info(plan, m, &info));
    return info;
}

static void the_kernels_that_a_plan_reports_can_be_pinned(void **state) {
    uint64_t seed = 1;
    block small;
    create_small(*state, &seed, &small);
    lathe_experts *plan, *pinned;
    assert_ok(lathe_experts_create(small.f->device, &small.desc, &plan));
    for (int64_t m = small.desc.min_m; m <= small.desc.m; m += 2) {
        const lathe_experts_info info = info_of(plan, m);
        const lathe_experts_desc desc =
            CHANGED(small.desc, it.m = it.min_m = m, it.up_kernel = info.up_kernel,
                    it.down_kernel = info.down_kernel);
        assert_ok(lathe_experts_create(small.f->device, &desc, &pinned));
        assert_string_equal(info_of(pinned, 0).up_kernel, info.up_kernel);
        assert_string_equal(info_of(pinned, 0).down_kernel, info.down_kernel);
        assert_in_range(info_of(pinned, 0).workspace_bytes, 1, info.workspace_bytes);
        lathe_experts_release(pinned);
    }
    lathe_experts_release(plan);
    block_release(&small);
}

/* Each product's trials start at 0. */
static void count_products(const lathe_matmul_trial *result, void *products) {
    assert_int_equal(result->m, 4 * TOP_K);
    assert_int_not_equal(result->outcome, LATHE_TRIAL_WRONG);
    *(int *)products += result->index == 0;
}

/* One family keeps the candidates few, and nothing is stored. */
static void the_tuner_times_both_products(void **state) {
    const fixture *f = *state;
    uint64_t seed = test_seed();
    in_place it;
    create_small(f, &seed, &it.operands);
    int products = 0;
    lathe_experts_desc *desc = &it.operands.desc;
    desc->min_m = 3, desc->flags = LATHE_EXPERTS_TUNE | LATHE_EXPERTS_RENORMALISE;
    desc->on_trial = count_products, desc->user = &products;
    desc->up_kernel = desc->down_kernel = f->info.backend == LATHE_BACKEND_CUDA ? "cuda-packed-fma"
                                          : f->info.kind == LATHE_KIND_CPU ? "opencl-packed-cpu"
                                                                           : "opencl-packed-fma";
    lathe_experts *plan;
    assert_ok(lathe_experts_create(f->device, desc, &plan));
    assert_int_equal(products, 2);
    assert_true(info_of(plan, 0).up_tuned && info_of(plan, 0).down_tuned);
    serve_every_routing(&it, plan, &seed);
    lathe_experts_release(plan);
    block_release(&it.operands);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_descriptions_are_refused_with_the_cause),
        cmocka_unit_test(bad_runs_are_refused_with_the_cause),
        cmocka_unit_test(one_executable_serves_every_routing_and_batch_in_place),
        cmocka_unit_test(the_kernels_that_a_plan_reports_can_be_pinned),
        cmocka_unit_test(the_tuner_times_both_products)};
    return RUN_ON_EVERY_DEVICE(tests);
}
