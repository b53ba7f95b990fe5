/* A fake cuBLASLt, which enqueues one empty kernel and, for the tuner to accept it, computes an
 * f32 product of one row at once. */
#include "base/util.h"
#include "cublaslt_api.h"
#include "reliability/fake/cuda.h"

/* NOLINTNEXTLINE(bugprone-macro-parentheses): this is a declarator */
#define DECLARE(need, result, field, symbol, parameters) static result fake_lt_##field parameters;
CUBLASLT_FUNCTIONS(DECLARE)

#define SYMBOL(need, result, field, symbol, parameters) {symbol, (void (*)(void))fake_lt_##field},

void *fake_cublaslt_symbol(const char *name) {
    static const fake_symbol symbols[] = {CUBLASLT_FUNCTIONS(SYMBOL)};
    return fake_find_symbol(symbols, COUNT_OF(symbols), name);
}

enum { LT_EXECUTION_FAILED = 13 };
enum { TYPE, ROWS, COLUMNS }; /* in a layout */

static int outcome(const char *function) {
    __attribute__((cleanup(fake_return))) const fault_kind injected = fake_call(function);
    return injected == FAULT_NONE        ? LT_SUCCESS
           : injected == FAULT_NO_MEMORY ? LT_ALLOC_FAILED
                                         : LT_EXECUTION_FAILED;
}

static size_t fake_lt_version(void) {
    return (size_t)machine.cuda_version / 1000 * 10000;
}

static const char *fake_lt_status_name(int status) {
    return "CUBLAS_STATUS_FAKE";
}

static int fake_lt_create(lt_handle *handle) {
    *handle = (lt_handle)&machine;
    return outcome(__func__);
}

static int fake_lt_destroy(lt_handle handle) {
    return outcome(__func__);
}

static int fake_lt_operation_init(lt_operation *operation, size_t size, int compute_type,
                                  int scale_type) {
    return outcome(__func__);
}

static int fake_lt_operation_set(lt_operation *operation, int attribute, const void *value,
                                 size_t size) {
    return outcome(__func__);
}

static int fake_lt_layout_init(lt_layout *layout, size_t size, int type, uint64_t rows,
                               uint64_t columns, int64_t ld) {
    *layout = (lt_layout){{[TYPE] = (uint64_t)type, [ROWS] = rows, [COLUMNS] = columns}};
    return outcome(__func__);
}

static int fake_lt_layout_set(lt_layout *layout, int attribute, const void *value, size_t size) {
    return outcome(__func__);
}

static int fake_lt_preference_init(lt_preference *preference, size_t size) {
    return outcome(__func__);
}

static int fake_lt_preference_set(lt_preference *preference, int attribute, const void *value,
                                  size_t size) {
    return outcome(__func__);
}

static int fake_lt_suggest(lt_handle handle, const lt_operation *operation, const lt_layout *a,
                           const lt_layout *b, const lt_layout *c, const lt_layout *d,
                           const lt_preference *preference, int wanted, lt_candidate *candidates,
                           int *found) {
    *candidates = (lt_candidate){.workspace_bytes = 4096};
    *found = 1;
    return outcome(__func__);
}

static int fake_lt_algorithm_get(const lt_algorithm *algorithm, int attribute, void *value,
                                 size_t size, size_t *written) {
    return LT_NOT_SUPPORTED;
}

static void multiply(const float *weights, const lt_layout *layout, const float *row, float alpha,
                     float beta, const float *residual, float *product) {
    const uint64_t k = layout->data[ROWS];
    for (uint64_t n = 0; n < layout->data[COLUMNS]; n++) {
        float sum = 0;
        for (uint64_t i = 0; i < k; i++)
            sum += weights[n * k + i] * row[i];
        product[n] = alpha * sum + (beta != 0 ? beta * residual[n] : 0);
    }
}

static int fake_lt_matmul(lt_handle handle, const lt_operation *operation, const void *alpha,
                          const void *a, const lt_layout *a_layout, const void *b,
                          const lt_layout *b_layout, const void *beta, const void *c,
                          const lt_layout *c_layout, void *d, const lt_layout *d_layout,
                          const lt_algorithm *algorithm, void *workspace, size_t workspace_bytes,
                          void *stream) {
    FAKE_CALL();
    if (injected == FAULT_NO_MEMORY)
        return LT_ALLOC_FAILED;
    if (fake_cuda_admit(NEEDS_CONTEXT, injected) != CUDA_SUCCESS)
        return LT_EXECUTION_FAILED;
    fake_cuda_bytes((uintptr_t)workspace, workspace_bytes);
    if (a_layout->data[TYPE] == LT_TYPE_F32 && !fake_cuda_stream(stream)->capture)
        multiply(a, a_layout, b, *(const float *)alpha, *(const float *)beta, c, d);
    fake_cuda_submit(stream, &(fake_work){.type = CU_GRAPH_NODE_TYPE_KERNEL});
    return LT_SUCCESS;
}
