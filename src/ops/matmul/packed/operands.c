#include "ops/matmul/packed/operands.h"

#include "base/util.h"
#include "core/device/device.h"
#include "ops/matmul/modes.h"

#include <string.h>

void weights_default_shape(lathe_matmul_desc *desc) {
    if (!desc->weights)
        return;
    const bool stacked = desc->flags & LATHE_MATMUL_GATED && !desc->gate_weights;
    if (!desc->n)
        desc->n = (desc->weights->info.n + stacked) >> stacked;
    if (!desc->k)
        desc->k = desc->weights->info.k;
}

/* Dense weights of A's type are the same problem as a buffer, and share its kernels and tuning. */
static weights_form form_in(const matmul_problem *problem, const lathe_weights *weights) {
    return weights->form.codes == (int)problem->dtype ? (weights_form){0} : weights->form;
}

/* Where B starts in its object. */
static int64_t first_row_of_b(const matmul_problem *problem, matmul_weights weights) {
    return problem->gated && !weights.gate ? problem->n : 0;
}

static int32_t up_shift(const matmul_problem *problem, matmul_weights weights) {
    return is_dense(weights.b->form) ? 0 : (int32_t)(first_row_of_b(problem, weights) % STRIP_ROWS);
}

/* From one matrix of the bank to the next, in the units of the problem's stride_b. */
static int64_t bank_stride(const matmul_problem *problem, const lathe_weights *weights) {
    const int64_t bytes = weights_matrix(weights, 1).strips_at;
    return problem->form.codes ? bytes : bytes / (int64_t)lathe_dtype_size(problem->dtype);
}

static lathe_status check_bank(const matmul_problem *problem, const lathe_weights *weights,
                               int64_t first, const char *caller) {
    TRY(weights_check_matrix(weights, first, caller));
    if (!problem->stride_b)
        return LATHE_OK;
    if (product_count(problem) > weights->info.matrices - first)
        return FAIL(
            LATHE_ERROR_INVALID,
            "%s: the plan takes %lld matrices from number %lld on, but the weights hold %lld",
            caller, (long long)product_count(problem), (long long)first,
            (long long)weights->info.matrices);
    if (bank_stride(problem, weights) != problem->stride_b)
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: the plan was made for another distance between a bank's matrices; a stack "
                    "and a gate that is apart each need their own plan",
                    caller);
    return LATHE_OK;
}

static lathe_status check_one(const matmul_problem *problem, const lathe_weights *weights,
                              int64_t rows, const char *name, const char *caller) {
    if (weights->info.n != rows || weights->info.k != problem->k)
        return FAIL(LATHE_ERROR_INVALID, "%s: %s is [%lld,%lld], but the plan needs [%lld,%lld]%s",
                    caller, name, (long long)weights->info.n, (long long)weights->info.k,
                    (long long)rows, (long long)problem->k,
                    rows == problem->n ? "" : ", the gate's rows and then B's, or gate_weights");
    const weights_form form = form_in(problem, weights);
    if (memcmp(&form, &problem->form, sizeof form) == 0 &&
        weights->act_order == is_act_order(problem))
        return LATHE_OK;
    char wanted[FORM_NAME_SIZE];
    form_describe(problem->form.codes ? problem->form
                                      : (weights_form){.codes = (int)problem->dtype},
                  is_act_order(problem), wanted);
    return FAIL(
        LATHE_ERROR_INVALID,
        "%s: %s has the form \"%s\", but the plan is for \"%s\"; each form needs its own plan",
        caller, name, weights->form_name, wanted);
}

static lathe_status check_weights(const matmul_problem *problem, matmul_weights weights,
                                  const char *caller) {
    if (!weights.b)
        return FAIL(LATHE_ERROR_INVALID, "%s: gate_weights was given without weights", caller);
    if (weights.gate && !problem->gated)
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: gate_weights was given, but the plan is without LATHE_MATMUL_GATED",
                    caller);
    if (problem->b_layout != LATHE_LAYOUT_NK || problem->ldb != problem->k)
        return FAIL(
            LATHE_ERROR_INVALID,
            "%s: weights have a layout of their own, so the plan must leave b_layout and ldb "
            "at their defaults",
            caller);
    TRY(check_one(problem, weights.b, first_row_of_b(problem, weights) + problem->n, "weights",
                  caller));
    if (up_shift(problem, weights) != problem->up_shift)
        return FAIL(
            LATHE_ERROR_INVALID,
            "%s: the plan was made for the gate and B %s, and serves the other way only if N "
            "is a multiple of %d",
            caller, weights.gate ? "in one stack" : "apart", STRIP_ROWS);
    if (!weights.gate)
        return LATHE_OK;
    TRY(check_one(problem, weights.gate, problem->n, "gate_weights", caller));
    if (weights.b->act_order && !hash_equal(weights.b->columns_hash, weights.gate->columns_hash))
        return FAIL(LATHE_ERROR_INVALID, "%s: weights and gate_weights differ in group_index",
                    caller);
    return LATHE_OK;
}

lathe_status weights_into_problem(const lathe_device *device, const lathe_matmul_desc *desc,
                                  matmul_problem *problem) {
    static const char caller[] = "lathe_matmul_create";
    const matmul_weights weights = {desc->weights, desc->gate_weights};
    if (!weights.b && !weights.gate)
        return LATHE_OK;
    if (weights.b) {
        TRY(device_check_same(device, lathe_weights_device(weights.b), "weights", caller));
        problem->form = form_in(problem, weights.b);
        problem->up_shift = up_shift(problem, weights);
        if (problem->stride_b) {
            problem->stride_b = bank_stride(problem, weights.b);
            problem->stride_row_scales =
                problem->form.row_scales ? ROUND_UP(weights.b->info.n, STRIP_ROWS) : 0;
        }
        if (weights.b->act_order) {
            problem->gather_lda = problem->lda;
            problem->lda = problem->k;
        }
    }
    if (weights.gate)
        TRY(device_check_same(device, lathe_weights_device(weights.gate), "gate_weights", caller));
    TRY(check_weights(problem, weights, caller));
    TRY(check_bank(problem, weights.b, 0, caller));
    return weights.gate ? check_bank(problem, weights.gate, 0, caller) : LATHE_OK;
}

/* Of the strip that holds the row, or of a dense row. */
static size_t offset_of(const lathe_weights *weights, int64_t matrix, int64_t row) {
    const weights_form form = weights->form;
    const int64_t k = weights->info.k;
    return (size_t)weights_matrix(weights, matrix).strips_at +
           (is_dense(form) ? (size_t)(row * k) * (size_t)(form.bits / 8)
                           : (size_t)(row / STRIP_ROWS * strip_bytes(form, k)));
}

operand_shape weights_shape(const matmul_problem *problem) {
    const bool dense = is_dense(problem->form);
    const int64_t bytes =
        dense ? problem->k * (problem->form.bits / 8) : strip_bytes(problem->form, problem->k);
    return (operand_shape){dense ? problem->n : CEIL_DIV(problem->n, STRIP_ROWS), bytes, bytes, 1};
}

lathe_status weights_into_args(const matmul_problem *problem, lathe_matmul_args *args,
                               const char *caller) {
    const matmul_weights weights = {args->weights, args->gate_weights};
    if (!weights.b && !weights.gate) {
        if (problem->form.codes)
            return FAIL(LATHE_ERROR_INVALID,
                        "%s: the plan was made for packed weights, but weights is NULL", caller);
        return args->matrix
                   ? FAIL(LATHE_ERROR_INVALID, "%s: matrix was given without weights", caller)
                   : LATHE_OK;
    }
    if (args->b || args->gate || args->b_offset || args->gate_offset)
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: give weights, or b and gate with their offsets; not both", caller);
    TRY(check_weights(problem, weights, caller));
    TRY(check_bank(problem, weights.b, args->matrix, caller));
    args->b = weights.b->buffer;
    args->b_offset = offset_of(weights.b, args->matrix, first_row_of_b(problem, weights));
    if (problem->gated) {
        const lathe_weights *gate = weights.gate ? weights.gate : weights.b;
        TRY(check_bank(problem, gate, args->matrix, caller));
        args->gate = gate->buffer;
        args->gate_offset = offset_of(gate, args->matrix, 0);
    }
    return LATHE_OK;
}

/* `known` is at `known_offset` in a buffer; this is at `offset` in the same one. */
static op_memory beside(op_memory known, size_t known_offset, int64_t offset) {
    return (op_memory){known.handle, known.offset - known_offset + (size_t)offset};
}

void weights_into_call(const matmul_problem *problem, const lathe_matmul_args *args,
                       matmul_call *call) {
    if (!problem->form.row_scales && !is_act_order(problem))
        return;
    const matmul_weights weights = {args->weights, args->gate_weights};
    const packed_matrix b = weights_matrix(weights.b, args->matrix);
    if (is_act_order(problem))
        call->columns = beside(call->b, args->b_offset, b.columns_at);
    if (!problem->form.row_scales)
        return;
    call->b_row_scales =
        beside(call->b, args->b_offset,
               b.row_scales_at + first_row_of_b(problem, weights) * (int64_t)sizeof(float));
    if (problem->gated)
        call->gate_row_scales =
            beside(call->gate, args->gate_offset,
                   (weights.gate ? weights_matrix(weights.gate, args->matrix) : b).row_scales_at);
}
