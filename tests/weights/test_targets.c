/* The CUDA kernels for weights, through NVRTC, for cards that are not here. */
#include "base/util.h"
#include "conformance/absent_cards.h"
#include "core/program/objects.h"
#include "matmul/contenders.h"
#include "ops/matmul/packed/operands.h"
#include "ops/matmul/packed/quantise.h"
#include "support/process.h"
#include "weights/packer.h"
#include "weights/weights.h"

/* The host and the device lay it out alike. */
static void assert_job_size(lathe_program *program, const char *name, size_t size) {
    lathe_kernel *kernel;
    assert_ok(lathe_program_kernel(program, name, &kernel));
    assert_true(kernel->record->has_signature);
    assert_int_equal(kernel->record->params[kernel->record->param_count - 1].size, size);
}

static const struct target {
    uint32_t capability;
    int64_t m;
    weights_form form;
} targets[] = {
    {75, 1, {CODES_UNSIGNED, 4, SCALES_BF16, 128, 1, 0, ORDER_MMA}},
    {80, 4, {CODES_UNSIGNED, 5, SCALES_Q4_K, 32, 0, 0, ORDER_MMA}},
    {86, 1, {CODES_UNSIGNED, 6, SCALES_Q6_K, 16, 0, 0, ORDER_MMA}},
    {89, 1, {CODES_E4M3, 8, SCALES_BLOCK, 128, 0, 0, ORDER_MMA}},
    {90, 512, {CODES_E2M1, 4, SCALES_E4M3, 16, 0, 1, ORDER_MMA}},
    {100, 1, {CODES_INT8, 8, SCALES_NONE, 256, 0, 1, ORDER_MMA}},
    {120, 1, {LATHE_F16, 16, SCALES_NONE, 256, 0, 0, ORDER_MMA}},
};

static void the_plain_kernels_compile_for(void **state) {
    const struct target *target = *state;
    const size_t turn = (size_t)(target - targets);
    const lathe_device_info device = absent_card(target->capability);
    require_compiler_for(&device);
    const lathe_dtype dtype = turn % 2 ? LATHE_BF16 : LATHE_F32;
    const matmul_problem problem = {.n = 4100,
                                    .k = 2816,
                                    .lda = 2816,
                                    .ldb = 2816,
                                    .ldc = 4100,
                                    .ldr = 4100,
                                    .dtype = dtype,
                                    .out_dtype = dtype,
                                    .activation = (lathe_activation)(turn % 5),
                                    .bias = turn % 3 == 0,
                                    .gated = turn % 3 == 2,
                                    .form = target->form,
                                    .up_shift = turn == 5 ? 4 : 0,
                                    .gather_lda = 3000};
    const plan_task task = matmul_task(&device, &problem, (plan_band){target->m, target->m});
    const plan_family *family = cuda_choice("cuda-packed-fma").family;
    plan_choice choice;
    assert_ok(family_check(family, &task));
    assert_ok(choice_default(family, &task, NULL, &choice));
    assert_int_equal(compile_choice(&choice, &task), 0);
    if (target->form.codes == CODES_E4M3 || target->capability == 75) {
        matmul_problem rounded = problem;
        rounded.a_scales = target->capability == 75 ? A_SCALES_ROW : A_SCALES_GROUP;
        const plan_task quantising = matmul_task(&device, &rounded, task.band);
        assert_int_equal(compile_prologue(&matmul_quantising, &quantising), 0);
    }
    if (target->capability != 75 && target->capability != 90)
        return;
    assert_int_equal(compile_prologue(&matmul_gather, &task), 0);
    lathe_program *packing;
    assert_ok(packer_build(NULL, format_text("sm_%u", target->capability), &packing));
    assert_job_size(packing, "pack", sizeof(pack_job));
    assert_job_size(packing, "expand", sizeof(expand_job));
    lathe_program_release(packing);
}

int main(void) {
    use_test_cache();
    struct CMUnitTest tests[COUNT_OF(targets)];
    for (size_t i = 0; i < COUNT_OF(targets); i++)
        tests[i] = (struct CMUnitTest)cmocka_unit_test_prestate(the_plain_kernels_compile_for,
                                                                (void *)&targets[i]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
