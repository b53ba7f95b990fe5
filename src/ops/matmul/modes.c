#include "ops/matmul/modes.h"

#include "base/error.h"

#define REFUSE(format, ...) FAIL(LATHE_ERROR_INVALID, "lathe_matmul_create: " format, __VA_ARGS__)

/* With this, an operand's size in bytes fits 64 bits. */
static const int64_t MOST_ELEMENTS = INT64_C(1) << 56;

static lathe_status check_counts(const lathe_matmul_desc *desc) {
    if (desc->groups < 0 || desc->groups > MATMUL_MAX_GROUPS)
        return REFUSE("groups is %lld, but must be 0 to %d", (long long)desc->groups,
                      MATMUL_MAX_GROUPS);
    if (desc->batch < 0 || desc->batch > INT32_MAX / desc->m)
        return REFUSE("batch is %lld, but with an m of %lld must be 0 to %lld",
                      (long long)desc->batch, (long long)desc->m, (long long)(INT32_MAX / desc->m));
    if (desc->batch && desc->groups)
        return REFUSE("%s", "a plan has a batch or groups, not both");
    return LATHE_OK;
}

static lathe_status check_strides(const lathe_matmul_desc *desc) {
    const struct {
        const char *name;
        int64_t value;
        bool for_groups;
    } strides[] = {{"stride_a", desc->stride_a, false},
                   {"stride_b", desc->stride_b, true},
                   {"stride_c", desc->stride_c, false},
                   {"stride_r", desc->stride_r, false},
                   {"stride_bias", desc->stride_bias, true}};
    const int64_t most = MOST_ELEMENTS / MAX(desc->batch + desc->groups, 1);
    for (size_t i = 0; i < COUNT_OF(strides); i++) {
        if (strides[i].value && !desc->batch && !(desc->groups && strides[i].for_groups))
            return REFUSE("%s was given without batch%s", strides[i].name,
                          strides[i].for_groups ? " or groups" : "");
        if (strides[i].value < 0 || strides[i].value > most)
            return REFUSE("%s is %lld, but must be 0 to %lld", strides[i].name,
                          (long long)strides[i].value, (long long)most);
    }
    if (desc->weights && desc->stride_b > 1)
        return REFUSE("stride_b is %lld, but for weights it counts matrices, and must be 0 or 1",
                      (long long)desc->stride_b);
    return LATHE_OK;
}

/* The products follow one another, or lie side by side within C's rows. */
static lathe_status check_outputs_apart(const matmul_problem *p, int64_t m) {
    const int64_t extent = (m - 1) * p->ldc + p->n;
    if (p->stride_c >= extent ||
        (p->stride_c >= p->n && (m == 1 || (p->batch - 1) * p->stride_c + p->n <= p->ldc)))
        return LATHE_OK;
    return REFUSE("stride_c is %lld, so the batch's results would overlap; make it at least %lld, "
                  "or put them side by side within ldc",
                  (long long)p->stride_c, (long long)extent);
}

lathe_status modes_into_problem(const lathe_matmul_desc *desc, matmul_problem *problem) {
    TRY(check_counts(desc));
    TRY(check_strides(desc));
    if (!desc->groups && desc->batch <= 1)
        return LATHE_OK;
    problem->groups = desc->groups, problem->batch = desc->batch;
    problem->stride_a = desc->stride_a, problem->stride_b = desc->stride_b;
    problem->stride_c = desc->stride_c, problem->stride_r = desc->stride_r;
    problem->stride_bias = problem->bias ? desc->stride_bias : 0;
    if (desc->batch)
        return check_outputs_apart(problem, desc->m);
    const int64_t b_rows = problem->b_layout == LATHE_LAYOUT_KN ? problem->k : problem->n;
    if (b_rows * problem->ldb > MOST_ELEMENTS / problem->groups)
        return REFUSE("%s", "the bank is larger than any memory");
    if (!problem->stride_b)
        problem->stride_b = b_rows * problem->ldb;
    if (!problem->stride_bias && problem->bias)
        problem->stride_bias = problem->n * weight_matrices(problem);
    return LATHE_OK;
}
