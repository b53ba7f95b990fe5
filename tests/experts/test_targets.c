/* The kernels of expert blocks and of groups on cards that are not here: their choices, and their
 * programs through NVRTC. */
#include "base/util.h"
#include "conformance/absent_cards.h"
#include "conformance/scale.h"
#include "ops/experts/routed.h"
#include "ops/matmul/hopper/wgmma_settings.h"

static const weights_form DENSE = {0};
static const weights_form INT4 = {CODES_UNSIGNED, 4, SCALES_BF16, 128, 0, 0, ORDER_MMA};
static const weights_form MXFP4 = {CODES_E2M1, 4, SCALES_E8M0, 32, 0, 0, ORDER_MMA};
static const weights_form NVFP4 = {CODES_E2M1, 4, SCALES_E4M3, 16, 0, 1, ORDER_MMA};
static const weights_form Q4_K = {CODES_UNSIGNED, 4, SCALES_Q4_K, 32, 0, 0, ORDER_MMA};
static const weights_form Q6_K = {CODES_UNSIGNED, 6, SCALES_Q6_K, 16, 0, 0, ORDER_MMA};

typedef struct block_size {
    int64_t experts, top_k, width, inner;
} block_size;

static const block_size QWEN = {128, 8, 2048, 768}, GPT_OSS = {32, 4, 2880, 2880};

static matmul_problem product_of(block_size size, weights_form form, bool gated) {
    const int64_t n = gated ? size.inner : size.width, k = gated ? size.width : size.inner;
    return (matmul_problem){.n = n,
                            .k = k,
                            .lda = k,
                            .ldb = k,
                            .ldc = n,
                            .dtype = LATHE_BF16,
                            .out_dtype = LATHE_BF16,
                            .activation = gated ? LATHE_ACTIVATION_SILU : LATHE_ACTIVATION_NONE,
                            .gated = gated,
                            .form = form,
                            .groups = size.experts,
                            .stride_b = 2 * n * k};
}

static routed_problem block_of(block_size size, weights_form up, weights_form down) {
    return (routed_problem){
        .experts = size.experts,
        .top_k = size.top_k,
        .x_width = size.width,
        .out_width = size.width,
        .ld_x = size.width,
        .ld_logits = size.experts,
        .ld_out = size.width,
        .ld_sorted = size.width,
        .ld_hidden = size.inner,
        .ld_result = size.width,
        .dtype = LATHE_BF16,
        .logits_dtype = LATHE_BF16,
        .result_dtype = LATHE_BF16,
        .out_dtype = LATHE_BF16,
        .scale = 0x3f800000,
        .product_count = 2,
        .products = {product_of(size, up, true), product_of(size, down, false)}};
}

static plan_choice default_choice(const plan_task *task) {
    const plan_request request = {.task = *task, .families = task->spec->families};
    plan_choice choice;
    assert_ok(choice_default(request_next_family(&request, task->band, NULL), task, NULL, &choice));
    return choice;
}

static void compile_default(uint32_t capability, const routed_problem *problem, int64_t m,
                            const plan_family *expected) {
    const lathe_device_info card = absent_card(capability);
    require_compiler_for(&card);
    const plan_task task = {&experts_spec, &card, problem, {m, m}};
    const plan_choice choice = default_choice(&task);
    assert_string_equal(choice.family->name, expected->name);
    assert_in_range(compile_choice(&choice, &task), 0, 64); /* a few constants */
}

/* Before sm_80 a warp has no instruction for its least value, and before sm_90 no wait. */
static void the_routing_compiles_for_old_and_new_cards(void **state) {
    (void)state;
    routed_problem problem = block_of(QWEN, DENSE, DENSE);
    compile_default(90, &problem, 1, &cuda_routed_family);
    problem.logits_dtype = LATHE_F32;
    compile_default(75, &problem, 4096, &cuda_routed_family);
    problem = block_of(GPT_OSS, MXFP4, MXFP4);
    problem.routing = LATHE_ROUTING_GIVEN;
    compile_default(86, &problem, 1, &cuda_routed_family);
}

static void one_token_on_hopper_needs_no_sort_and_stays_in_registers(void **state) {
    (void)state;
    routed_problem problem = block_of(QWEN, Q4_K, Q6_K);
    problem.logits_dtype = LATHE_F32;
    compile_default(90, &problem, 1, &hopper_experts_family);
    problem = block_of(GPT_OSS, MXFP4, NVFP4);
    problem.routing = LATHE_ROUTING_GIVEN;
    problem.products[0].bias = problem.products[1].bias = true;
    compile_default(90, &problem, 1, &hopper_experts_family);
}

static void every_default_choice_is_valid(void **state) {
    (void)state;
    const weights_form forms[] = {DENSE, INT4, MXFP4, Q6_K};
    const lathe_device_info card = absent_card(90);
    uint64_t seed = test_seed();
    size_t unsorted = 0;
    for (size_t turn = 0; turn < 5000; turn++) {
        const block_size size = {random_magnitude(&seed, 10), random_magnitude(&seed, 5),
                                 random_magnitude(&seed, 16), random_magnitude(&seed, 16)};
        const routed_problem problem = block_of(size, forms[turn % 4], forms[turn / 4 % 4]);
        const int64_t m = random_magnitude(&seed, 6);
        const plan_task task = {&experts_spec, &card, &problem, {m, m}};
        const plan_choice choice = default_choice(&task);
        assert_ok(choice_check(&choice, &task));
        unsorted += choice.family == &hopper_experts_family;
    }
    assert_in_range(unsorted, 100, 2500);
}

static void so_is_every_proposal_for_groups_and_batches(void **state) {
    (void)state;
    const weights_form forms[] = {DENSE, INT4, NVFP4, Q6_K};
    uint64_t seed = test_seed();
    for (size_t turn = 0; turn < 600; turn++) {
        const lathe_device_info card = absent_card(turn % 3 ? 90 : 86);
        const block_size size = {random_magnitude(&seed, 10), 1, 8 * random_magnitude(&seed, 11),
                                 8 * random_magnitude(&seed, 11)};
        matmul_problem problem = product_of(size, forms[turn % 4], random_below(&seed, 2));
        if (turn % 5 == 0)
            problem.batch = problem.groups, problem.groups = 0;
        const int64_t m = random_magnitude(&seed, problem.batch ? 10 : 16);
        const plan_task task = matmul_task(&card, &problem, (plan_band){m, m});
        for (const plan_family *const *it = matmul_families; *it; it++) {
            if ((*it)->backend != card.backend || family_check(*it, &task) != LATHE_OK)
                continue;
            proposal_list list;
            assert_ok(proposals_gather(*it, &task, NULL, &list));
            for (size_t i = 0; i < list.count; i++)
                assert_ok(choice_check(&(plan_choice){*it, list.items[i]}, &task));
        }
    }
}

/* Its choices are distinct, so it has exactly top_k groups of one row. */
static void the_products_of_one_token_fill_a_single_wave(void **state) {
    (void)state;
    const lathe_device_info card = absent_card(90);
    for (int64_t width = 1024; width <= 8192; width += 512) {
        const matmul_problem down = product_of((block_size){8, 2, width, 14336}, DENSE, false);
        const plan_task task = matmul_task(&card, &down, (plan_band){2, 2});
        const int64_t tile_n = default_choice(&task).settings.values[TILE_N];
        assert_in_range(2 * CEIL_DIV(width, tile_n), 1, card.compute_units);
    }
}

/* Each length of wgmma that a cut tile may take is one more chance for the assembler to serialise
 * them all. */
static void the_products_of_many_tokens_lose_no_speed(void **state) {
    (void)state;
    const struct {
        weights_form form;
        bool gated;
        int64_t rows;
        const char *family;
    } cases[] = {{DENSE, true, 32768, "hopper-wgmma"},
                 {INT4, true, 32768, "hopper-wgmma"},
                 {Q6_K, false, 32768, "hopper-wgmma"},
                 {MXFP4, true, 1024, "hopper-quant-groups"}};
    const lathe_device_info card = absent_card(90);
    require_compiler_for(&card);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const matmul_problem problem = product_of(QWEN, cases[i].form, cases[i].gated);
        const plan_task task =
            matmul_task(&card, &problem, (plan_band){cases[i].rows, cases[i].rows});
        const plan_choice choice = default_choice(&task);
        assert_string_equal(choice.family->name, cases[i].family);
        assert_in_range(compile_choice(&choice, &task), 0, 64);
    }
}

int main(void) {
    use_test_cache();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_routing_compiles_for_old_and_new_cards),
        cmocka_unit_test(one_token_on_hopper_needs_no_sort_and_stays_in_registers),
        cmocka_unit_test(every_default_choice_is_valid),
        cmocka_unit_test(so_is_every_proposal_for_groups_and_batches),
        cmocka_unit_test(the_products_of_one_token_fill_a_single_wave),
        cmocka_unit_test(the_products_of_many_tokens_lose_no_speed)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
