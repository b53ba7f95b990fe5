/* The part of cuBLASLt 12 and 13 that Lathe calls. It includes nothing of Lathe's, because the
 * benchmark's peer uses it too. A test compares it with the real headers. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct lt_context *lt_handle;

/* Descriptors live in the caller's memory, and are told how large it is. They grow between
 * releases, so layouts and preferences have over twice the room that cuBLAS 13.2 asks for. */
typedef struct lt_operation {
    uint64_t data[32];
} lt_operation;

typedef struct lt_layout {
    uint64_t data[32];
} lt_layout;

typedef struct lt_preference {
    uint64_t data[32];
} lt_preference;

typedef struct lt_algorithm {
    uint64_t data[8];
} lt_algorithm;

typedef struct lt_candidate {
    lt_algorithm algorithm;
    size_t workspace_bytes;
    int status;
    float waves;
    int reserved[4];
} lt_candidate;

enum { LT_SUCCESS = 0, LT_ALLOC_FAILED = 3, LT_NOT_SUPPORTED = 15 };
enum { LT_TYPE_F32 = 0, LT_TYPE_F16 = 2, LT_TYPE_BF16 = 14, LT_TYPE_E4M3 = 28 };
enum { LT_COMPUTE_F32 = 68 };
enum { LT_PLAIN = 0, LT_TRANSPOSED = 1 };
enum { LT_EPILOGUE_NONE = 1, LT_EPILOGUE_RELU = 2, LT_EPILOGUE_BIAS = 4, LT_EPILOGUE_GELU = 32 };
enum { LT_REDUCE_IN_COMPUTE_TYPE = 2, LT_REDUCE_ANY_WAY = 7 };
enum { LT_NUMERICS_TF32 = 4 << 16 };

enum {
    LT_OPERATION_TRANSPOSE_A = 3,  /* int32_t */
    LT_OPERATION_EPILOGUE = 7,     /* uint32_t */
    LT_OPERATION_BIAS = 8,         /* a device pointer */
    LT_OPERATION_BIAS_STRIDE = 10, /* int64_t */
};

enum {
    LT_LAYOUT_BATCH = 5,  /* int32_t */
    LT_LAYOUT_STRIDE = 6, /* int64_t */
};

enum {
    LT_PREFER_MAX_WORKSPACE = 1, /* uint64_t */
    LT_PREFER_REDUCTIONS = 3,    /* uint32_t, as are the alignments */
    LT_PREFER_ALIGNMENT_A = 5,
    LT_PREFER_ALIGNMENT_B = 6,
    LT_PREFER_ALIGNMENT_C = 7,
    LT_PREFER_ALIGNMENT_D = 8,
    LT_PREFER_NUMERICS = 12, /* uint64_t */
};

/* Of an algorithm. */
enum {
    LT_CONFIG_TILE = 1,    /* uint32_t */
    LT_CONFIG_SPLIT_K = 2, /* int32_t */
    LT_CONFIG_CLUSTER = 8, /* uint16_t */
};

/* X(need, result, field, symbol, parameters). Matrices are column-major. */
#define CUBLASLT_FUNCTIONS(X)                                                                      \
    X(REQUIRED, size_t, version, "cublasLtGetVersion", (void))                                     \
    X(REQUIRED, const char *, status_name, "cublasLtGetStatusName", (int status))                  \
    X(REQUIRED, int, create, "cublasLtCreate", (lt_handle * handle))                               \
    X(REQUIRED, int, destroy, "cublasLtDestroy", (lt_handle handle))                               \
    X(REQUIRED, int, operation_init, "cublasLtMatmulDescInit_internal",                            \
      (lt_operation * operation, size_t size, int compute_type, int scale_type))                   \
    X(REQUIRED, int, operation_set, "cublasLtMatmulDescSetAttribute",                              \
      (lt_operation * operation, int attribute, const void *value, size_t size))                   \
    X(REQUIRED, int, layout_init, "cublasLtMatrixLayoutInit_internal",                             \
      (lt_layout * layout, size_t size, int type, uint64_t rows, uint64_t columns, int64_t ld))    \
    X(REQUIRED, int, layout_set, "cublasLtMatrixLayoutSetAttribute",                               \
      (lt_layout * layout, int attribute, const void *value, size_t size))                         \
    X(REQUIRED, int, preference_init, "cublasLtMatmulPreferenceInit_internal",                     \
      (lt_preference * preference, size_t size))                                                   \
    X(REQUIRED, int, preference_set, "cublasLtMatmulPreferenceSetAttribute",                       \
      (lt_preference * preference, int attribute, const void *value, size_t size))                 \
    X(REQUIRED, int, suggest, "cublasLtMatmulAlgoGetHeuristic",                                    \
      (lt_handle handle, const lt_operation *operation, const lt_layout *a, const lt_layout *b,    \
       const lt_layout *c, const lt_layout *d, const lt_preference *preference, int wanted,        \
       lt_candidate *candidates, int *found))                                                      \
    X(OPTIONAL, int, algorithm_get, "cublasLtMatmulAlgoConfigGetAttribute",                        \
      (const lt_algorithm *algorithm, int attribute, void *value, size_t size, size_t *written))   \
    X(REQUIRED, int, matmul, "cublasLtMatmul",                                                     \
      (lt_handle handle, const lt_operation *operation, const void *alpha, const void *a,          \
       const lt_layout *a_layout, const void *b, const lt_layout *b_layout, const void *beta,      \
       const void *c, const lt_layout *c_layout, void *d, const lt_layout *d_layout,               \
       const lt_algorithm *algorithm, void *workspace, size_t workspace_bytes, void *stream))
