/* The OpenCL GPU families' choices, for devices that need not be here. */
#include "base/util.h"
#include "ops/matmul/plan.h"
#include "support/harness.h"

extern const plan_family opencl_decode_family, opencl_tiled_family;

static lathe_device_info gpu(uint32_t units, uint32_t threads, uint64_t local_kib) {
    return (lathe_device_info){.selector = "opencl:0",
                               .backend = LATHE_BACKEND_OPENCL,
                               .kind = LATHE_KIND_GPU,
                               .compute_units = units,
                               .max_block_size = threads,
                               .max_shared_bytes = local_kib << 10};
}

static void check_proposals(const plan_family *family, const lathe_device_info *device,
                            const matmul_problem *problem, plan_band band) {
    const plan_task task = matmul_task(device, problem, band);
    proposal_list list;
    assert_ok(proposals_gather(family, &task, NULL, &list));
    for (size_t i = 0; i < list.count; i++)
        assert_ok(choice_check(&(plan_choice){family, list.items[i]}, &task));
}

static void every_proposal_fits_its_device(void **state) {
    (void)state;
    const lathe_device_info devices[] = {gpu(132, 1024, 48), gpu(60, 256, 64), gpu(24, 256, 32),
                                         gpu(2, 64, 16)};
    uint64_t seed = 1;
    for (size_t round = 0; round < 4000; round++) {
        const lathe_device_info *device = &devices[round % COUNT_OF(devices)];
        const int64_t m = 1 + (int64_t)random_below(&seed, 1ULL << random_below(&seed, 13));
        const matmul_problem problem = {
            .n = 1 + (int64_t)random_below(&seed, 1ULL << random_below(&seed, 31)),
            .k = 4096,
            .dtype = (lathe_dtype)(LATHE_F32 + random_below(&seed, 3)),
            .out_dtype = LATHE_F32,
            .b_layout = (lathe_layout)random_below(&seed, 2),
            .gated = random_below(&seed, 2)};
        check_proposals(&opencl_tiled_family, device, &problem, (plan_band){m, m});
        if (m <= 128)
            check_proposals(&opencl_decode_family, device, &problem, (plan_band){m, m});
    }
}

static void settings_past_a_limit_are_refused(void **state) {
    (void)state;
    const lathe_device_info device = gpu(24, 256, 32);
    const matmul_problem problem = {
        .n = 4096, .k = 4096, .dtype = LATHE_F32, .out_dtype = LATHE_F32};
    const plan_task task = matmul_task(&device, &problem, (plan_band){16, 16});
    static const struct {
        const plan_family *family;
        plan_settings settings;
        const char *cause;
    } refused[] = {
        {&opencl_decode_family,
         {{16, 0, 8, 4, 2, 1}},
         "lanes is 0, but must be a power of two from 4 to 256"},
        {&opencl_decode_family, {{16, 32, 8, 8, 8, 4}}, "would hold"},
        {&opencl_decode_family, {{16, 32, 8, 4, 2, 1}}, "local memory"},
        {&opencl_decode_family, {{1, 64, 8, 1, 1, 1}}, "512 threads"},
        {&opencl_tiled_family, {{128, 128, 8, 0, 8}}, "thread_m is 0"},
        {&opencl_tiled_family, {{128, 128, 16, 8, 8}}, "local memory"},
    };
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        assert_fails(choice_check(&(plan_choice){refused[i].family, refused[i].settings}, &task),
                     LATHE_ERROR_INVALID, refused[i].cause);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_proposal_fits_its_device),
                                       cmocka_unit_test(settings_past_a_limit_are_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
