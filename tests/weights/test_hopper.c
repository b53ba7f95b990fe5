/* The paths of hopper-wgmma on quantised weights that random problems seldom reach, at sizes that a
 * sanitizer can bear. */
#include "base/util.h"
#include "matmul/on_weights.h"
#include "support/process.h"

typedef struct path {
    const char *name, *settings, *variant;
    int64_t m, n, k;
    fusion fusion;
    lathe_dtype out_dtype;
    int64_t more_lda;
} path;

/* Those with several waves are sized for 114 to 132 SMs. */
static const path paths[] = {
    {"the shortest tile, halved by a split", "16,256,4,1,1,2,3,1", "q4_k", 13, 304, 768, STACKED,
     LATHE_BF16, 0},
    {"parts of K that start within a record", "16,192,5,1,1,2,5,1,3", "q6_k", 16, 401, 1280, BIAS,
     LATHE_F32, 0},
    {"short tiles that share A", "24,64,4,1,4,1,2,1", "q5_k", 41, 250, 512, APART, LATHE_BF16, 0},
    {"a short tile, gathered", "16,128,2,1,1,2,2,1", "q4_k", 11, 136, 768, PLAIN, LATHE_BF16, 3},
    {"waves of an odd count of stages", "256,128,4,1,1,1,2,1", "int4-g32-zeros", 200, 17500, 192,
     BIAS, LATHE_BF16, 0},
    {"uneven shares of K", "64,128,7,1,1,4,7,1", "q4_k", 60, 200, 1792, BIAS, LATHE_BF16, 0},
    {"a team that is mostly past N", "144,192,4,1,1,2,2,1", "q4_k", 140, 210, 1280, BIAS,
     LATHE_BF16, 0},
    {"a tall tile, gathered", "136,128,2,1,1,1,2,1", "q6_k", 130, 136, 768, PLAIN, LATHE_BF16, 1},
    {"kept scales in waves", "128,128,4,1,1,1,2,1", "q4_k", 130, 8608, 512, STACKED, LATHE_BF16, 0},
    {"scales that are exponents", "64,192,4,1,1,1,2,1", "mxfp4", 60, 200, 352, PLAIN, LATHE_F32, 0},
};

static void every_path_conforms(void **state) {
    const fixture *f = *state;
    require_hopper(f);
    for (const path *it = paths; it < paths + COUNT_OF(paths); it++) {
        print_message("%s\n", it->name);
        const uint64_t flags = it->fusion == PLAIN  ? 0
                               : it->fusion == BIAS ? LATHE_MATMUL_BIAS
                                                    : LATHE_MATMUL_GATED;
        const lathe_matmul_desc *desc =
            LATHE_MATMUL_DESC(.m = it->m, .n = it->n, .k = it->k, .lda = it->k + it->more_lda,
                              .dtype = LATHE_BF16, .out_dtype = it->out_dtype, .flags = flags,
                              .activation = flags ? LATHE_ACTIVATION_SILU : LATHE_ACTIVATION_NONE);
        const lineup wanted = {.pin = format_text("hopper-wgmma:%s", it->settings)};
        uint64_t seed = test_seed();
        size_t plans = 0;
        assert_int_equal(run_on_weights(f, desc, it->variant, it->fusion, wanted, &seed, &plans),
                         0);
        assert_int_equal(plans, 1);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_path_conforms)};
    return RUN_ON_EVERY_DEVICE(tests);
}
