/* The rows' CUDA kernels, through NVRTC, for cards that are not here. */
#include "base/util.h"
#include "ops/rows/rows.h"
#include "support/harness.h"

#include <stdio.h>

typedef struct compiler {
    source_sink sink;
    plan_task task;
} compiler;

static lathe_status compile(source_sink *sink, const plan_source *given) {
    const plan_task *task = &CONTAINER_OF(sink, compiler, sink)->task;
    char target[16];
    snprintf(target, sizeof target, "sm_%u", task->device->compute_capability);
    plan_source source = *given;
    source.target = target;
    lathe_program *program;
    lathe_kernel *kernel;
    assert_ok(source_build(&source, task, NULL, &program, &kernel, NULL));
    lathe_kernel_info info = {.struct_size = sizeof info};
    assert_ok(lathe_kernel_get_info(kernel, &info));
    assert_int_equal(info.private_bytes, 0);
    lathe_program_release(program);
    return LATHE_OK;
}

static void compile_default(const operator_spec *spec, const void *problem, uint32_t capability) {
    const lathe_device_info device = {.selector = "cuda:0",
                                      .backend = LATHE_BACKEND_CUDA,
                                      .kind = LATHE_KIND_GPU,
                                      .compute_capability = capability,
                                      .max_block_size = 1024};
    compiler it = {{compile}, {spec, &device, problem, {1, 64}}};
    plan_choice choice;
    assert_ok(choice_default(spec->families[0], &it.task, NULL, &choice));
    assert_ok(choice.family->sources(&it.task, choice.settings.values, &it.sink));
}

static void the_kernels_compile_and_do_not_spill(void **state) {
    (void)state;
    lathe_program *probe;
    if (lathe_program_compile(
            LATHE_PROGRAM_DESC(.source = "__global__ void k() {}", .target = "sm_90"), &probe,
            NULL) != LATHE_OK)
        skip_because("%s", lathe_last_error());
    lathe_program_release(probe);
    compile_default(&norm_spec,
                    &(norm_problem){2880, 2880, 2880, 2880, LATHE_F16, LATHE_BF16, LATHE_F32,
                                    LATHE_F32, true, 0},
                    75);
    compile_default(&norm_spec,
                    &(norm_problem){4096, 4096, 4096, 4096, LATHE_BF16, LATHE_F16, LATHE_BF16,
                                    LATHE_BF16, false, 0},
                    90);
    compile_default(&sampler_spec, &(sampler_problem){50257, 50257, LATHE_F16}, 75);
    compile_default(&sampler_spec, &(sampler_problem){151936, 151936, LATHE_F32}, 90);
}

int main(void) {
    use_test_cache();
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_kernels_compile_and_do_not_spill)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
