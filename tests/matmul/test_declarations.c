/* Our subset of cuBLASLt's declarations against cublasLt.h. */
#include "cublaslt_api.h"
#include "ops/matmul/cublaslt/ranking.h"
#include "support/harness.h"

#ifdef HAVE_CUBLASLT_H
#include <cublasLt.h>

static void constants_match(void **state) {
    (void)state;
    assert_int_equal(LT_SUCCESS, CUBLAS_STATUS_SUCCESS);
    assert_int_equal(LT_ALLOC_FAILED, CUBLAS_STATUS_ALLOC_FAILED);
    assert_int_equal(LT_NOT_SUPPORTED, CUBLAS_STATUS_NOT_SUPPORTED);
    assert_int_equal(LT_TYPE_F32, CUDA_R_32F);
    assert_int_equal(LT_TYPE_F16, CUDA_R_16F);
    assert_int_equal(LT_TYPE_BF16, CUDA_R_16BF);
    assert_int_equal(LT_TYPE_E4M3, CUDA_R_8F_E4M3);
    assert_int_equal(LT_COMPUTE_F32, CUBLAS_COMPUTE_32F);
    assert_int_equal(LT_PLAIN, CUBLAS_OP_N);
    assert_int_equal(LT_TRANSPOSED, CUBLAS_OP_T);
    assert_int_equal(LT_EPILOGUE_NONE, CUBLASLT_EPILOGUE_DEFAULT);
    assert_int_equal(LT_EPILOGUE_RELU, CUBLASLT_EPILOGUE_RELU);
    assert_int_equal(LT_EPILOGUE_BIAS, CUBLASLT_EPILOGUE_BIAS);
    assert_int_equal(LT_EPILOGUE_GELU, CUBLASLT_EPILOGUE_GELU);
    assert_int_equal(LT_REDUCE_IN_COMPUTE_TYPE, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    assert_int_equal(LT_REDUCE_ANY_WAY, CUBLASLT_REDUCTION_SCHEME_MASK);
    assert_int_equal(LT_CONFIG_TILE, CUBLASLT_ALGO_CONFIG_TILE_ID);
    assert_int_equal(LT_CONFIG_SPLIT_K, CUBLASLT_ALGO_CONFIG_SPLITK_NUM);
    assert_int_equal(LT_CONFIG_CLUSTER, CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID);
    assert_int_equal(LT_NUMERICS_TF32, CUBLASLT_NUMERICAL_IMPL_FLAGS_INPUT_TF32);
    assert_int_equal(LT_OPERATION_TRANSPOSE_A, CUBLASLT_MATMUL_DESC_TRANSA);
    assert_int_equal(LT_OPERATION_EPILOGUE, CUBLASLT_MATMUL_DESC_EPILOGUE);
    assert_int_equal(LT_OPERATION_BIAS, CUBLASLT_MATMUL_DESC_BIAS_POINTER);
    assert_int_equal(LT_OPERATION_BIAS_STRIDE, CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE);
    assert_int_equal(LT_LAYOUT_BATCH, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT);
    assert_int_equal(LT_LAYOUT_STRIDE, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET);
    assert_int_equal(LT_PREFER_MAX_WORKSPACE, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES);
    assert_int_equal(LT_PREFER_REDUCTIONS, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK);
    assert_int_equal(LT_PREFER_ALIGNMENT_A, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES);
    assert_int_equal(LT_PREFER_ALIGNMENT_B, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES);
    assert_int_equal(LT_PREFER_ALIGNMENT_C, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES);
    assert_int_equal(LT_PREFER_ALIGNMENT_D, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES);
    assert_int_equal(LT_PREFER_NUMERICS, CUBLASLT_MATMUL_PREF_IMPL_MASK);
}

#define assert_extents(extents, rows, columns)                                                     \
    assert_true((extents).n == (rows) && (extents).m == (columns))
#define assert_tile(rows, columns)                                                                 \
    assert_extents(cublaslt_tile(CUBLASLT_MATMUL_TILE_##rows##x##columns), rows, columns)
#define assert_cluster(rows, columns)                                                              \
    assert_extents(cublaslt_cluster(CUBLASLT_CLUSTER_SHAPE_##rows##x##columns##x1), rows, columns)

/* An error anywhere in a series would shift its last. */
static void tiles_are_numbered_alike(void **state) {
    (void)state;
    assert_extents(cublaslt_tile(CUBLASLT_MATMUL_TILE_UNDEFINED), 0, 0);
    assert_extents(cublaslt_tile(100000), 0, 0);
    assert_tile(8, 8);
    assert_tile(256, 128);
    assert_tile(128, 96);
#if CUBLAS_VER_MAJOR * 100 + CUBLAS_VER_MINOR >= 1208
    assert_tile(8, 128);
    assert_tile(112, 128);
    assert_tile(768, 64);
    assert_tile(64, 104);
    assert_tile(128, 304);
    assert_tile(256, 144);
    assert_tile(768, 80);
#endif
    assert_extents(cublaslt_cluster(CUBLASLT_CLUSTER_SHAPE_AUTO), 0, 0);
    assert_cluster(1, 1);
    assert_cluster(4, 1);
    assert_cluster(1, 2);
    assert_cluster(4, 2);
    assert_cluster(2, 4);
}

static void layouts_match(void **state) {
    (void)state;
    typedef cublasLtMatmulHeuristicResult_t result;
    assert_true(sizeof(lt_operation) >= sizeof(cublasLtMatmulDescOpaque_t));
    assert_true(sizeof(lt_layout) >= sizeof(cublasLtMatrixLayoutOpaque_t));
    assert_true(sizeof(lt_preference) >= sizeof(cublasLtMatmulPreferenceOpaque_t));
    assert_int_equal(sizeof(lt_algorithm), sizeof(cublasLtMatmulAlgo_t));
    assert_int_equal(sizeof(lt_candidate), sizeof(result));
    assert_int_equal(offsetof(lt_candidate, workspace_bytes), offsetof(result, workspaceSize));
    assert_int_equal(offsetof(lt_candidate, status), offsetof(result, state));
}

#else

static void constants_match(void **state) {
    (void)state;
    skip_because("cublasLt.h was not found at build time");
}

static void layouts_match(void **state) {
    constants_match(state);
}

static void tiles_are_numbered_alike(void **state) {
    constants_match(state);
}

#endif

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(constants_match),
                                       cmocka_unit_test(tiles_are_numbered_alike),
                                       cmocka_unit_test(layouts_match)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
