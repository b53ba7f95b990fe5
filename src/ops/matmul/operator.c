/* The matmul's tables. */
#include "base/util.h"
#include "ops/matmul/modes.h"
#include "ops/matmul/norm.h"
#include "ops/matmul/packed/operands.h"
#include "ops/matmul/packed/quantise.h"
#include "ops/matmul/plan.h"

#include <stdio.h>

static const char *const dtypes[] = {[LATHE_DTYPE_DEFAULT] = "default",
                                     [LATHE_F32] = "f32",
                                     [LATHE_F16] = "f16",
                                     [LATHE_BF16] = "bf16",
                                     NULL};
static const char *const layouts[] = {"[N,K]", "[K,N]", NULL};
static const char *const activations[] = {"none", "relu",           "gelu", "gelu-tanh",
                                          "silu", "swiglu-clamped", NULL};
static const char *const answers[] = {"no", "yes", NULL};

#define FIELD(member, macro) .name = #member, .define = (macro), FIELD_AT(matmul_problem, member)

static const problem_field fields[] = {
    [MATMUL_N] = {FIELD(n, "N"), .universal = true},
    [MATMUL_K] = {FIELD(k, "K"), .universal = true},
    [MATMUL_LDA] = {FIELD(lda, "LDA"), .universal = true},
    [MATMUL_LDB] = {FIELD(ldb, "LDB"), .universal = true},
    [MATMUL_LDC] = {FIELD(ldc, "LDC"), .universal = true},
    [MATMUL_LDR] = {FIELD(ldr, NULL), .universal = true},
    [MATMUL_DTYPE] = {FIELD(dtype, "IN_TYPE"), .value_names = dtypes},
    [MATMUL_OUT_DTYPE] = {FIELD(out_dtype, "OUT_TYPE"), .value_names = dtypes},
    [MATMUL_B_LAYOUT] = {FIELD(b_layout, "B_KN"), .value_names = layouts},
    [MATMUL_ACTIVATION] = {FIELD(activation, "ACTIVATION"), .value_names = activations},
    [MATMUL_BIAS] = {FIELD(bias, "HAS_BIAS"), .value_names = answers},
    [MATMUL_GATED] = {FIELD(gated, "GATED"), .value_names = answers},
    [MATMUL_CODES] = {FIELD(form.codes, "W_CODES"), .value_names = form_code_names},
    [MATMUL_BITS] = {FIELD(form.bits, "W_BITS"), .universal = true},
    [MATMUL_SCALES] = {FIELD(form.scales, "W_SCALES"), .value_names = form_scale_names},
    [MATMUL_GROUP] = {FIELD(form.group, "W_GROUP"), .universal = true},
    [MATMUL_ZEROS] = {FIELD(form.zeros, "W_ZEROS"), .value_names = answers},
    [MATMUL_ROW_SCALES] = {FIELD(form.row_scales, "W_ROW_SCALES"), .value_names = answers},
    [MATMUL_ORDER] = {FIELD(form.order, "W_ORDER")},
    [MATMUL_UP_SHIFT] = {FIELD(up_shift, "UP_SHIFT")},
    [MATMUL_GATHER_LDA] = {FIELD(gather_lda, "GATHER_LDA"), .universal = true},
    [MATMUL_A_SCALES] = {FIELD(a_scales, "A_SCALES"), .universal = true},
    [MATMUL_A_CODES] = {FIELD(a_codes, "A_CODES"), .value_names = answers},
    [MATMUL_GROUPS] = {FIELD(groups, "GROUP_COUNT")},
    [MATMUL_BATCH] = {FIELD(batch, "BATCH_COUNT")},
    [MATMUL_STRIDE_A] = {FIELD(stride_a, "STRIDE_A"), .universal = true},
    [MATMUL_STRIDE_C] = {FIELD(stride_c, "STRIDE_C"), .universal = true},
    [MATMUL_STRIDE_R] = {FIELD(stride_r, "STRIDE_R"), .universal = true},
    [MATMUL_STRIDE_B] = {FIELD(stride_b, "STRIDE_B"), .universal = true},
    [MATMUL_STRIDE_ROW_SCALES] = {FIELD(stride_row_scales, "STRIDE_ROW_SCALES"), .universal = true},
    [MATMUL_STRIDE_BIAS] = {FIELD(stride_bias, "STRIDE_BIAS"), .universal = true},
    [MATMUL_BIAS_INTERLEAVED] = {FIELD(bias_interleaved, "BIAS_INTERLEAVED"), .universal = true},
    [MATMUL_SWIGLU_ALPHA] = {FIELD(swiglu_alpha, "SWIGLU_ALPHA"), .universal = true},
    [MATMUL_SWIGLU_LIMIT] = {FIELD(swiglu_limit, "SWIGLU_LIMIT"), .universal = true},
    [MATMUL_RMS_NORM] = {FIELD(rms_norm, NULL), .universal = true},
};

static void describe(const void *problem, int64_t m, char *out, size_t size) {
    const matmul_problem *p = problem;
    char form[FORM_NAME_SIZE] = "";
    if (p->form.codes)
        form_describe(p->form, is_act_order(p), form);
    char mode[48] = "";
    if (p->groups || p->batch)
        snprintf(mode, sizeof mode, p->groups ? ", as %lld groups," : ", as a batch of %lld,",
                 (long long)product_count(p));
    snprintf(out, size, "%lldx%lldx%lld%s in %s%s%s%s", (long long)m, (long long)p->n,
             (long long)p->k, mode, lathe_dtype_name(p->dtype),
             p->a_scales ? " quantised to fp8" : "", *form ? " with weights of the form " : "",
             form);
}

#define AT(member) OPERAND_AT(lathe_matmul_args, matmul_call, member)

static const operand_spec operands[MATMUL_OPERANDS] = {
    [OPERAND_A] = {"operand A", OPERAND_READ, AT(a)},
    [OPERAND_B] = {"operand B", OPERAND_WEIGHTS, AT(b)},
    [OPERAND_C] = {"operand C", OPERAND_WRITTEN, AT(c)},
    [OPERAND_GATE] = {"the gate", OPERAND_WEIGHTS, AT(gate), .option = "LATHE_MATMUL_GATED"},
    [OPERAND_BIAS] = {"the bias", OPERAND_READ, AT(bias), .option = "LATHE_MATMUL_BIAS"},
    [OPERAND_RESIDUAL] = {"the residual", OPERAND_READ, AT(residual),
                          .in_place = &operands[OPERAND_C]},
    [OPERAND_NORM_WEIGHT] = {"the norm's weight", OPERAND_READ, AT(norm_weight),
                             .option = "LATHE_MATMUL_RMS_NORM"},
    [OPERAND_COUNTS] = {"the counts", OPERAND_READ, AT(counts), .option = "groups"},
};

/* All the products' matrices as one row, with whatever lies between them. */
static void span_products(operand_shape *shape, const matmul_problem *p, int64_t stride) {
    if (!stride)
        return;
    const int64_t extent =
        (product_count(p) - 1) * stride + (shape->rows - 1) * shape->stride + shape->columns;
    *shape = (operand_shape){1, extent, extent, shape->element};
}

void matmul_shapes(const matmul_problem *p, int64_t m, bool has_residual,
                   operand_shape shapes[MATMUL_OPERANDS]) {
    const size_t in = lathe_dtype_size(p->dtype), out = lathe_dtype_size(p->out_dtype);
    const bool kn = p->b_layout == LATHE_LAYOUT_KN;
    const int64_t b_rows = kn ? p->k : p->n, b_columns = kn ? p->n : p->k;
    shapes[OPERAND_A] = (operand_shape){m, p->k, callers_lda(p), in};
    shapes[OPERAND_B] =
        p->form.codes ? weights_shape(p) : (operand_shape){b_rows, b_columns, p->ldb, in};
    shapes[OPERAND_C] = (operand_shape){m, p->n, p->ldc, out};
    const int64_t biases = p->n * weight_matrices(p);
    shapes[OPERAND_BIAS] = (operand_shape){1, biases, biases, p->bias ? in : 0};
    shapes[OPERAND_RESIDUAL] = (operand_shape){m, p->n, p->ldr, has_residual ? out : 0};
    shapes[OPERAND_NORM_WEIGHT] = (operand_shape){1, p->k, p->k, p->rms_norm ? in : 0};
    shapes[OPERAND_COUNTS] =
        (operand_shape){1, p->groups, p->groups, p->groups ? sizeof(int32_t) : 0};
    span_products(&shapes[OPERAND_A], p, p->stride_a);
    span_products(&shapes[OPERAND_B], p, p->stride_b);
    span_products(&shapes[OPERAND_C], p, p->stride_c);
    span_products(&shapes[OPERAND_BIAS], p, p->stride_bias);
    span_products(&shapes[OPERAND_RESIDUAL], p, p->stride_r);
    shapes[OPERAND_GATE] = p->gated ? shapes[OPERAND_B] : (operand_shape){0};
}

/* Groups without rows leave their weights unread, and only the device knows which those are. */
static uint64_t traffic(const void *problem, const void *context) {
    const matmul_problem *p = problem;
    const matmul_call *call = context;
    operand_shape shapes[MATMUL_OPERANDS];
    matmul_shapes(p, call->m, call->beta != 0, shapes);
    uint64_t bytes = 0;
    for (size_t i = 0; i < MATMUL_OPERANDS && !p->groups; i++)
        bytes += (uint64_t)shapes[i].rows * (uint64_t)shapes[i].columns * shapes[i].element;
    return bytes;
}

const operator_spec matmul_spec = {
    .name = "matmul",
    .fields = fields,
    .field_count = COUNT_OF(fields),
    .problem_size = sizeof(matmul_problem),
    .unnamed_fields = MATMUL_GATED + 1,
    .describe = describe,
    .traffic = traffic,
    .operands = operands,
    .operand_count = COUNT_OF(operands),
    .call_size = sizeof(matmul_call),
    .workspace = {"the workspace", OPERAND_WRITTEN, AT(workspace)},
    .m_at = offsetof(matmul_call, m),
    .families = matmul_families,
    .prologues = {&matmul_norm, &matmul_quantising, &matmul_gather},
    .testbed = &matmul_testbed,
};
