/* The families on cards that are not here: their choices, and their kernels through NVRTC. */
#include "base/util.h"
#include "contenders.h"
#include "ops/matmul/hopper/wgmma_settings.h"
#include "ops/matmul/plan.h"

#include <stdio.h>
#include <string.h>

static lathe_device_info card(uint32_t capability, uint32_t compute_units, uint64_t shared_kib) {
    return (lathe_device_info){.struct_size = sizeof(lathe_device_info),
                               .selector = "cuda:0",
                               .name = "an absent card",
                               .backend = LATHE_BACKEND_CUDA,
                               .vendor = LATHE_VENDOR_NVIDIA,
                               .kind = LATHE_KIND_GPU,
                               .compute_units = compute_units,
                               .compute_capability = capability,
                               .max_block_size = 1024,
                               .float_lanes = 1,
                               .cache_bytes = 32 << 20,
                               .max_shared_bytes = shared_kib << 10};
}

static const uint32_t cards[][3] = {{75, 40, 64},   {80, 108, 163},  {86, 82, 99},  {89, 128, 99},
                                    {90, 132, 227}, {100, 148, 227}, {120, 170, 99}};

static matmul_problem packed(int64_t n, int64_t k, lathe_dtype dtype, lathe_layout layout) {
    return (matmul_problem){.n = n,
                            .k = k,
                            .lda = k,
                            .ldb = layout == LATHE_LAYOUT_KN ? n : k,
                            .ldc = n,
                            .ldr = n,
                            .dtype = dtype,
                            .out_dtype = dtype,
                            .b_layout = layout};
}

static matmul_problem problem_for(size_t turn) {
    matmul_problem problem = packed(4096, 2816, turn % 2 ? LATHE_F16 : LATHE_BF16, LATHE_LAYOUT_NK);
    problem.activation = (lathe_activation)(turn % 5);
    problem.bias = turn % 3 == 1;
    problem.gated = turn % 3 == 2;
    problem.out_dtype = turn % 4 == 3 ? LATHE_F32 : problem.dtype;
    return problem;
}

enum { INT4, AWQ, Q4_K, Q6_K, NVFP4, FP8, FP8_BLOCK, WIDEST_HEADER };

static const weights_form forms[] = {
    [INT4] = {CODES_UNSIGNED, 4, SCALES_BF16, 128, 0, 0, ORDER_MMA},
    [AWQ] = {CODES_UNSIGNED, 4, SCALES_F16, 128, 1, 0, ORDER_MMA},
    [Q4_K] = {CODES_UNSIGNED, 4, SCALES_Q4_K, 32, 0, 0, ORDER_MMA},
    [Q6_K] = {CODES_UNSIGNED, 6, SCALES_Q6_K, 16, 0, 0, ORDER_MMA},
    [NVFP4] = {CODES_E2M1, 4, SCALES_E4M3, 16, 0, 1, ORDER_MMA},
    [FP8] = {CODES_E4M3, 8, SCALES_NONE, 256, 0, 1, ORDER_MMA},
    [FP8_BLOCK] = {CODES_E4M3, 8, SCALES_BLOCK, 128, 0, 0, ORDER_MMA},
    [WIDEST_HEADER] = {CODES_UNSIGNED, 4, SCALES_F32, 16, 1, 0, ORDER_MMA},
};

static void require_target(const char *target) {
    lathe_program *probe;
    if (lathe_program_compile(
            LATHE_PROGRAM_DESC(.source = "extern \"C\" __global__ void k() {}", .target = target),
            &probe, NULL) != LATHE_OK)
        skip_because("%s", lathe_last_error());
    lathe_program_release(probe);
}

/* The assembler numbers from C7500 its notes that it has serialised wgmma or ignored setmaxnreg. */
static bool loses_speed(const lathe_build_log *log) {
    return strstr(lathe_build_log_info(log), "(C75") != NULL;
}

static void a_loss_of_speed_is_noticed(void **state) {
    (void)state;
    require_target("sm_90a");
    lathe_program *program;
    lathe_build_log *log;
    assert_ok(lathe_program_compile(
        LATHE_PROGRAM_DESC(.source = "__global__ void k() { asm "
                                     "volatile(\"setmaxnreg.inc.sync.aligned.u32 240;\"); }",
                           .target = "sm_90a"),
        &program, &log));
    assert_true(loses_speed(log));
    lathe_build_log_release(log);
    lathe_program_release(program);
}

/* Compiles each source that it is given, unless it has had that file already. */
typedef struct compiler {
    source_sink sink;
    plan_task task;
    const char *done[PLAN_MAX_PROGRAMS];
    size_t count;
    uint64_t most_private_bytes;
} compiler;

static lathe_status compile(source_sink *sink, const plan_source *given) {
    compiler *all = CONTAINER_OF(sink, compiler, sink);
    for (size_t i = 0; i < all->count; i++)
        if (strcmp(all->done[i], given->path) == 0)
            return LATHE_OK;
    assert_true(all->count < COUNT_OF(all->done));
    all->done[all->count++] = given->path;

    char target[16];
    snprintf(target, sizeof target, "sm_%u", all->task.device->compute_capability);
    plan_source source = *given;
    source.target = source.target ? source.target : target;
    lathe_program *program;
    lathe_kernel *kernel;
    lathe_build_log *log;
    if (source_build(&source, &all->task, NULL, &program, &kernel, &log) != LATHE_OK)
        fail_msg("%s for %s: %s", source.path, source.target, lathe_last_error());
    if (loses_speed(log))
        fail_msg("%s for %s: %s", source.path, source.target, lathe_build_log_info(log));
    lathe_build_log_release(log);
    lathe_kernel_info info = {.struct_size = sizeof info};
    assert_ok(lathe_kernel_get_info(kernel, &info));
    print_message("%s for %s: %u registers, %u bytes of stack\n", source.path, source.target,
                  info.registers, (unsigned)info.private_bytes);
    all->most_private_bytes = MAX(all->most_private_bytes, info.private_bytes);
    lathe_program_release(program);
    return LATHE_OK;
}

static plan_choice default_for(const plan_family *family, const plan_task *task) {
    plan_choice choice;
    assert_ok(choice_default(family, task, NULL, &choice));
    return choice;
}

/* Each file that the family uses on the card, once. Returns how many there were. */
static size_t compile_family(const plan_family *family, const lathe_device_info *device,
                             const matmul_problem *problem) {
    static const int64_t rows[] = {16, 512, 64, 1};
    compiler all = {.sink = {compile}};
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        all.task = matmul_task(device, problem, (plan_band){rows[i], rows[i]});
        if (family_check(family, &all.task) != LATHE_OK)
            continue;
        const plan_choice choice = default_for(family, &all.task);
        assert_ok(family->sources(&all.task, choice.settings.values, &all.sink));
    }
    return all.count;
}

static void every_kernel_compiles_for(void **state) {
    const uint32_t *spec = *state;
    const lathe_device_info device = card(spec[0], spec[1], spec[2]);
    char target[16];
    snprintf(target, sizeof target, "sm_%u", spec[0]);
    require_target(target);

    const matmul_problem problem = problem_for((size_t)(spec - cards[0]) / COUNT_OF(cards[0]));
    size_t compiled = 0;
    for (const plan_family *const *family = matmul_families; *family; family++)
        if ((*family)->backend == LATHE_BACKEND_CUDA && (*family)->sources)
            compiled += compile_family(*family, &device, &problem);
    assert_true(compiled >= 2);
}

/* Two tiles' results all but fill the registers, so a small change can push them to memory. */
static void the_largest_tiles_stay_in_registers(void **state) {
    (void)state;
    require_target("sm_90a");
    const lathe_device_info device = card(90, 132, 227);
    static const char *const tiles[] = {"hopper-wgmma:128,256,4,2,1,1,2",
                                        "hopper-wgmma:192,160,4,2,1,1,2",
                                        "hopper-wgmma:256,128,4,2,1,1,2,1"};
    for (size_t turn = 0; turn < 4 * COUNT_OF(tiles); turn++) {
        matmul_problem problem = problem_for(turn % 4);
        const plan_choice choice = cuda_choice(tiles[turn / 4]);
        problem.gated = problem.gated && !choice.settings.values[TRANSPOSED];
        compiler all = {.sink = {compile},
                        .task = matmul_task(&device, &problem, (plan_band){4096, 4096})};
        assert_ok(choice.family->sources(&all.task, choice.settings.values, &all.sink));
        assert_in_range(all.most_private_bytes, 0, 64); /* a few addresses */
    }
}

/* Compilers differ in what they serialise, and in the instructions that they know. */
static void no_form_of_a_hopper_kernel_loses_speed(void **state) {
    (void)state;
    require_target("sm_90a");
    static const struct {
        const char *kernel;
        int64_t m, k;
        const weights_form *form;
    } cases[] = {{"hopper-wgmma:128,64,9,1,1,8,6", 110, 4096, NULL},
                 {"hopper-wgmma:96,192,6,2,1,4,2,1", 190, 4096, NULL},
                 {"hopper-wgmma:192,192,4,1,1,4,2", 190, 4096, NULL},
                 {"hopper-wgmma:112,128,6,1,1,2,2,1,6", 200, 4096, NULL},
                 {"hopper-wgmma:112,192,5,2,1,1,2,1,1,1", 1227, 4096, NULL},
                 {"hopper-wgmma:136,256,4,2,1,1,2,1", 1080, 4096, NULL},
                 {"hopper-wgmma:64,32,16,1,1,1,2", 64, 4096, NULL},
                 {"hopper-wgmma:104,128,2,1,1,1,2,1", 100, 4101, NULL},
                 {"hopper-decode:32,3,4,4,16,8", 16, 4096, NULL},
                 {"hopper-wgmma:256,128,4,1,1,1,2,1", 2048, 4096, &forms[INT4]},
                 {"hopper-wgmma:64,256,6,1,1,2,2,1", 64, 2816, &forms[Q4_K]},
                 {"hopper-wgmma:16,256,5,1,1,2,5,1", 16, 2816, &forms[Q6_K]},
                 {"hopper-wgmma:128,128,4,1,2,1,2,1", 128, 2880, &forms[NVFP4]},
                 {"hopper-wgmma:160,192,4,1,1,1,2,1", 160, 4096, &forms[FP8_BLOCK]},
                 {"hopper-quant-decode:32,4,8,128,2,6,3,2,1", 16, 4096, &forms[Q6_K]}};
    const lathe_device_info device = card(90, 132, 227);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        matmul_problem problem = packed(4096, cases[i].k, LATHE_BF16, LATHE_LAYOUT_NK);
        problem.form = cases[i].form ? *cases[i].form : (weights_form){0};
        problem.gated = cases[i].form == &forms[NVFP4];
        const plan_choice choice = cuda_choice(cases[i].kernel);
        compiler all = {.sink = {compile},
                        .task =
                            matmul_task(&device, &problem, (plan_band){cases[i].m, cases[i].m})};
        assert_ok(choice.family->sources(&all.task, choice.settings.values, &all.sink));
    }
}

/* A plan falls back in silence from a kernel that does not compile, so each mode is tried here. */
static void nor_does_one_with_groups_a_batch_or_a_fused_norm(void **state) {
    (void)state;
    require_target("sm_90a");
    static const struct {
        const char *kernel;
        int64_t m, groups, batch;
        const weights_form *form;
    } cases[] = {{"hopper-wgmma:128,256,4,1,2,1,2", 4096, 128, 0, NULL},
                 {"hopper-wgmma:128,256,4,2,1,1,2", 512, 0, 8, NULL},
                 {"hopper-wgmma:96,128,6,1,1,1,2,1", 4096, 1024, 0, &forms[NVFP4]},
                 {"hopper-quant-decode:32,4,8,128,1,6,3,2,1", 8, 128, 0, &forms[INT4]},
                 {"ampere-mma:16,32,128,3,1,2,4", 64, 8, 0, NULL},
                 {"hopper-decode:32,3,4,2,16,8,0,1", 2, 0, 0, NULL},
                 {"hopper-quant-decode:32,4,8,128,2,6,3,2,1,1,1", 1, 0, 0, &forms[Q6_K]}};
    const lathe_device_info device = card(90, 132, 227);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        matmul_problem problem = packed(2048, 2048, LATHE_BF16, LATHE_LAYOUT_NK);
        problem.form = cases[i].form ? *cases[i].form : (weights_form){0};
        problem.groups = cases[i].groups, problem.batch = cases[i].batch;
        problem.rms_norm = !problem.groups && !problem.batch;
        problem.stride_b = problem.rms_norm ? 0 : 1 << 22;
        problem.stride_a = problem.stride_c = problem.batch ? 1 << 20 : 0;
        const plan_choice choice = cuda_choice(cases[i].kernel);
        compiler all = {.sink = {compile},
                        .task =
                            matmul_task(&device, &problem, (plan_band){cases[i].m, cases[i].m})};
        assert_ok(choice.family->sources(&all.task, choice.settings.values, &all.sink));
        assert_in_range(all.most_private_bytes, 0, 64);
    }
}

static void nor_does_one_for_fp8_activations(void **state) {
    (void)state;
    require_target("sm_90a");
    static const char *const tiles[] = {
        "hopper-fp8:128,256,4,2,1,1,2,0", "hopper-fp8:192,128,5,1,2,1,2,0",
        "hopper-fp8:32,64,8,1,1,2,6,1,2", "hopper-fp8:128,256,4,2,1,1,2,0"};
    const lathe_device_info device = card(90, 132, 227);
    for (size_t i = 0; i < COUNT_OF(tiles); i++) {
        matmul_problem problem = problem_for(i);
        problem.form = forms[i < 2 ? FP8 : FP8_BLOCK];
        problem.a_scales = i < 2 ? A_SCALES_ROW : A_SCALES_GROUP;
        problem.gather_lda = problem.lda;
        const plan_choice choice = cuda_choice(tiles[i]);
        compiler all = {.sink = {compile},
                        .task = matmul_task(&device, &problem, (plan_band){2048, 2048})};
        assert_ok(choice.family->sources(&all.task, choice.settings.values, &all.sink));
        assert_in_range(all.most_private_bytes, 0, 64);
    }
}

static void a_narrow_layer_with_a_long_k_fills_the_card(void **state) {
    (void)state;
    const lathe_device_info device = card(90, 132, 227);
    const plan_family *family = cuda_choice("hopper-wgmma").family;
    for (int64_t m = 100; m <= 1000; m += 53) {
        const matmul_problem problem = packed(640, 28672, LATHE_BF16, LATHE_LAYOUT_NK);
        const plan_task task = matmul_task(&device, &problem, (plan_band){m, m});
        const plan_choice choice = default_for(family, &task);
        const int32_t *s = choice.settings.values;
        const int64_t blocks =
            CEIL_DIV(m, s[TILE_M]) * CEIL_DIV(problem.n, s[TILE_N]) * wgmma_slices(s);
        assert_in_range(blocks, device.compute_units * 2 / 3, device.compute_units);
    }
}

static lathe_status check_wgmma(const char *settings, bool gated) {
    const lathe_device_info device = card(90, 132, 227);
    matmul_problem problem = packed(4096, 4096, LATHE_BF16, LATHE_LAYOUT_NK);
    problem.gated = gated;
    char name[CHOICE_NAME_SIZE];
    snprintf(name, sizeof name, "hopper-wgmma:%s", settings);
    const plan_choice choice = cuda_choice(name);
    const plan_task task = matmul_task(&device, &problem, (plan_band){300, 300});
    return choice_check(&choice, &task);
}

static void wgmma_settings_are_refused_with_the_rule(void **state) {
    (void)state;
    static const struct {
        const char *settings, *rule;
        bool gated;
    } cases[] = {{"152,64,8,2,1,1,2,1", "no gated form", true},
                 {"152,64,8,2,1,1,2", "rows must be 32, 64, 128, 192 or 256", false},
                 {"152,32,8,2,1,1,2,1", "columns must be 64, 128, 192 or 256", false},
                 {"150,64,8,2,1,1,2,1", "must be a multiple of 8 from 16 to 256", false},
                 {"16,64,8,1,1,1,2,1", "rows must be a multiple of 8, from 32 to 256", false},
                 {"16,64,8,1,1,1,2", "rows must be 32, 64, 128, 192 or 256", false},
                 {"192,200,4,1,1,1,2", "columns must be a multiple of 8, from 32 to 192", false},
                 {"128,80,4,1,1,2,2", "a multiple of 32", true},
                 {"152,64,8,2,1,1,2,2", "transposed is 2, but must be 0 or 1", false},
                 {"128,64,4,4,4,1,2", "at most 8 blocks", false},
                 {"192,192,2,1,1,8,2", "partial sums", false},
                 {"128,64,4,1,1,8,2,0,9", "too short to split 72 ways", false},
                 {"128,64,4,1,2,1,2,0,1,1", "straddle needs cluster_m=2", false},
                 {"256,144,4,1,1,1,2", "from 32 to 136", false},
                 {"128,256,5,1,1,1,2", "shared memory", false},
                 {"2147483647,2147483647,4,1,1,1,2", "tile_m is 2147483647", false}};
    assert_ok(check_wgmma("152,64,8,2,1,1,2,1", false));
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(check_wgmma(cases[i].settings, cases[i].gated), LATHE_ERROR_INVALID);
        if (!strstr(lathe_last_error(), cases[i].rule))
            fail_msg("%s: %s", cases[i].settings, lathe_last_error());
    }
}

/* In a product large enough for the tensor cores to set the time. */
static void tiles_fit_any_m(void **state) {
    (void)state;
    const lathe_device_info device = card(90, 132, 227);
    const matmul_problem problem = packed(28672, 8192, LATHE_BF16, LATHE_LAYOUT_NK);
    const plan_choice choice = cuda_choice("hopper-wgmma");
    for (int64_t m = 257; m <= 3000; m += 7) {
        const plan_task task = matmul_task(&device, &problem, (plan_band){m, m});
        const int64_t rows = default_for(choice.family, &task).settings.values[TILE_M];
        assert_in_range(ROUND_UP(m, rows), m, m + m / 7);
    }
}

static int64_t random_size(uint64_t *seed, uint64_t most_bits) {
    const int64_t size = random_magnitude(seed, most_bits);
    return random_below(seed, 4) ? ROUND_UP(size, 8) : size;
}

static lathe_device_info random_device(uint64_t *seed) {
    const uint32_t *spec = cards[random_below(seed, COUNT_OF(cards))];
    lathe_device_info device = card(spec[0], spec[1], spec[2]);
    if (random_below(seed, 2))
        return device;
    device.backend = LATHE_BACKEND_OPENCL;
    device.max_shared_bytes = 32 << 10;
    device.max_block_size = 256;
    if (random_below(seed, 2)) {
        device.kind = LATHE_KIND_CPU;
        device.float_lanes = 1U << random_below(seed, 5);
        device.compute_units = 1 + (uint32_t)random_below(seed, 128);
    }
    return device;
}

/* Some own family accepts every problem, and each accepts its own proposals. */
static void every_proposal_is_valid(void **state) {
    (void)state;
    uint64_t seed = test_seed();
    for (size_t turn = 0; turn < 6000; turn++) {
        const lathe_device_info device = random_device(&seed);
        const int64_t m = random_size(&seed, 13), n = random_size(&seed, 18);
        const int64_t k = random_size(&seed, 15);
        matmul_problem problem = packed(n, k, (lathe_dtype)(1 + random_below(&seed, 3)),
                                        random_below(&seed, 4) ? LATHE_LAYOUT_NK : LATHE_LAYOUT_KN);
        problem.gated = random_below(&seed, 3) == 0;
        if (turn % 4 == 0 && device.backend == LATHE_BACKEND_CUDA &&
            problem.b_layout == LATHE_LAYOUT_NK)
            problem.form = forms[random_below(&seed, COUNT_OF(forms))];
        const plan_task task = matmul_task(&device, &problem, (plan_band){m, m});
        size_t accepted = 0;
        for (const plan_family *const *it = matmul_families; *it; it++) {
            if ((*it)->backend != device.backend || (*it)->vendor ||
                family_check(*it, &task) != LATHE_OK)
                continue;
            accepted++;
            proposal_list list;
            assert_ok(proposals_gather(*it, &task, NULL, &list));
            for (size_t i = 0; i < list.count; i++) {
                const plan_choice choice = {*it, list.items[i]};
                char name[CHOICE_NAME_SIZE];
                choice_format(&choice, name);
                plan_pin parsed;
                if (choice_check(&choice, &task) != LATHE_OK || pin_parse(*it, name, &parsed))
                    fail_msg("%s for %lldx%lldx%lld %s%s on sm_%u: %s", name, (long long)m,
                             (long long)n, (long long)k, lathe_dtype_name(problem.dtype),
                             problem.gated ? " gated" : "", device.compute_capability,
                             lathe_last_error());
                else
                    assert_true(settings_equal(&choice.settings, &parsed.settings.settings));
            }
        }
        assert_true(accepted > 0);
    }
}

static const char *first_family(const plan_task *task) {
    const plan_request request = {.task = *task, .families = matmul_families};
    return request_next_family(&request, task->band, NULL)->name;
}

static void unaligned_rows_take_ampere_mma_on_hopper(void **state) {
    (void)state;
    const lathe_device_info device = card(90, 132, 227);
    for (int64_t m = 1; m <= 4096; m *= 8)
        for (int64_t more = 0; more < 8; more++) {
            const matmul_problem nk = packed(4096, 4096 + more, LATHE_BF16, LATHE_LAYOUT_NK);
            const matmul_problem kn = packed(4096 + more, 4096, LATHE_F16, LATHE_LAYOUT_KN);
            plan_task task = matmul_task(&device, &nk, (plan_band){m, m});
            assert_non_null(strstr(first_family(&task), more ? "ampere-mma" : "hopper-"));
            task.problem = &kn;
            assert_string_equal(first_family(&task), more ? "ampere-mma" : "cublaslt");
        }
}

static void k_quants_leave_mma_sooner_than_other_weights(void **state) {
    (void)state;
    static const struct {
        int form;
        lathe_dtype dtype;
        int64_t m;
        const char *family;
    } cases[] = {
        {Q4_K, LATHE_BF16, 8, "hopper-quant-decode"},  {Q4_K, LATHE_BF16, 9, "hopper-wgmma"},
        {Q6_K, LATHE_BF16, 16, "hopper-wgmma"},        {Q6_K, LATHE_F16, 16, "hopper-quant-decode"},
        {INT4, LATHE_BF16, 16, "hopper-quant-decode"}, {INT4, LATHE_BF16, 17, "hopper-wgmma"}};
    const lathe_device_info device = card(90, 132, 227);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        matmul_problem problem = packed(4096, 4096, cases[i].dtype, LATHE_LAYOUT_NK);
        problem.form = forms[cases[i].form];
        const plan_task task = matmul_task(&device, &problem, (plan_band){cases[i].m, cases[i].m});
        assert_string_equal(first_family(&task), cases[i].family);
    }
}

/* Its search counts registers before any compiler has. */
static void quantised_plans_take_ampere_mma_and_stay_in_registers(void **state) {
    (void)state;
    uint64_t seed = test_seed();
    for (size_t turn = 0; turn < COUNT_OF(forms); turn++) {
        const uint32_t *spec = cards[turn % 4 < 2 ? 1 + turn % 4 : 3 + turn % 4];
        const lathe_device_info device = card(spec[0], spec[1], spec[2]);
        char target[16];
        snprintf(target, sizeof target, "sm_%u", spec[0]);
        require_target(target);
        matmul_problem problem = problem_for(random_below(&seed, 60));
        problem.n = 512 * random_between(&seed, 1, 40);
        problem.form = forms[turn];
        const int64_t m = INT64_C(1) << random_below(&seed, 11);
        compiler all = {.sink = {compile},
                        .task = matmul_task(&device, &problem, (plan_band){m, m})};
        assert_string_equal(first_family(&all.task), "ampere-mma");
        const plan_choice choice = default_for(cuda_choice("ampere-mma").family, &all.task);
        assert_ok(choice.family->sources(&all.task, choice.settings.values, &all.sink));
        assert_in_range(all.most_private_bytes, 0, 64);
    }
}

int main(void) {
    use_test_cache();
    enum { NAMED = 12 };
    struct CMUnitTest tests[NAMED + COUNT_OF(cards)] = {
        cmocka_unit_test(every_proposal_is_valid),
        cmocka_unit_test(wgmma_settings_are_refused_with_the_rule),
        cmocka_unit_test(quantised_plans_take_ampere_mma_and_stay_in_registers),
        cmocka_unit_test(unaligned_rows_take_ampere_mma_on_hopper),
        cmocka_unit_test(k_quants_leave_mma_sooner_than_other_weights),
        cmocka_unit_test(tiles_fit_any_m),
        cmocka_unit_test(the_largest_tiles_stay_in_registers),
        cmocka_unit_test(a_narrow_layer_with_a_long_k_fills_the_card),
        cmocka_unit_test(a_loss_of_speed_is_noticed),
        cmocka_unit_test(no_form_of_a_hopper_kernel_loses_speed),
        cmocka_unit_test(nor_does_one_with_groups_a_batch_or_a_fused_norm),
        cmocka_unit_test(nor_does_one_for_fp8_activations)};
    char names[COUNT_OF(cards)][48];
    for (size_t i = 0; i < COUNT_OF(cards); i++) {
        snprintf(names[i], sizeof names[i], "every_kernel_compiles_for_sm_%u", cards[i][0]);
        tests[NAMED + i] = (struct CMUnitTest){.name = names[i],
                                               .test_func = every_kernel_compiles_for,
                                               .initial_state = (void *)cards[i]};
    }
    return cmocka_run_group_tests(tests, NULL, NULL);
}
