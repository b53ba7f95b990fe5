/* The Hopper kernels' paths that random problems seldom reach, at sizes that a sanitizer can bear.
 */
#include "base/util.h"
#include "conformance.h"
#include "matmul/hopper.h"
#include "matmul/plan.h"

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
    {"two stripes", "hopper-wgmma:64,64,4,2,1,1,2", 2049, 2900, 456, 136, BIAS, LATHE_BF16},
};

static void require_hopper(const fixture *f) {
    if (f->info.backend != LATHE_BACKEND_CUDA || f->info.compute_capability != 90)
        skip_because("it needs a Hopper GPU under CUDA");
}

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

static uint32_t shared_bytes_of_a_run(const lathe_matmul *plan, lathe_buffer *operands,
                                      bool frozen) {
    op_memory memory = {0};
    assert_ok(lathe_buffer_native(operands, &memory.handle, NULL));
    const matmul_call call = {
        .a = memory, .b = memory, .c = memory, .m = plan->range.max_m, .weights_frozen = frozen};
    matmul_encoding encoding = {0};
    assert_ok(plan->bands->choice.family->encode(plan->bands->kernel, &call, &encoding));
    return encoding.op.launch.shared_bytes;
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
    assert_true(shared_bytes_of_a_run(plan, operands, true) <= HALF_SM_BYTES);
    assert_true(shared_bytes_of_a_run(plan, operands, false) > HALF_SM_BYTES);
    lathe_buffer_release(operands);
    lathe_matmul_release(plan);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_path_conforms),
        cmocka_unit_test(only_frozen_weights_let_blocks_share_an_sm)};
    return RUN_ON_EVERY_DEVICE(tests);
}
