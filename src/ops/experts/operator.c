/* The tables of routed products. */
#include "base/util.h"
#include "ops/experts/routed.h"

#include <stdio.h>

static const char *const routings[] = {"softmax", "sigmoid", "given", "unweighted", NULL};
static const char *const answers[] = {"no", "yes", NULL};

#define FIELD(member, macro) .name = #member, .define = (macro), FIELD_AT(routed_problem, member)

static const problem_field fields[] = {
    [ROUTED_ROUTING] = {FIELD(routing, "ROUTING"), .value_names = routings},
    [ROUTED_RENORMALISE] = {FIELD(renormalise, "RENORMALISE"), .value_names = answers},
    {FIELD(experts, "EXPERTS"), .universal = true},
    {FIELD(top_k, "TOP_K"), .universal = true},
    {FIELD(x_width, "X_WIDTH"), .universal = true},
    {FIELD(out_width, "OUT_WIDTH"), .universal = true},
    {FIELD(ld_x, "LD_X"), .universal = true},
    {FIELD(ld_logits, "LD_LOGITS"), .universal = true},
    {FIELD(ld_out, "LD_OUT"), .universal = true},
    {FIELD(ld_residual, NULL), .universal = true},
    {FIELD(ld_sorted, "LD_SORTED"), .universal = true},
    {FIELD(ld_hidden, NULL), .universal = true},
    {FIELD(ld_result, "LD_RESULT"), .universal = true},
    {FIELD(dtype, "IN_TYPE"), .universal = true},
    {FIELD(logits_dtype, "LOGITS_TYPE"), .universal = true},
    {FIELD(result_dtype, "RESULT_TYPE"), .universal = true},
    {FIELD(out_dtype, "OUT_TYPE"), .universal = true},
    {FIELD(scale, "SCALE"), .universal = true},
};

static void describe(const void *problem, int64_t m, char *out, size_t size) {
    const routed_problem *p = problem;
    if (p->ld_hidden)
        snprintf(out, size, "%lldx%lld in %s, to %lld of %lld experts", (long long)m,
                 (long long)p->x_width, lathe_dtype_name(p->dtype), (long long)p->top_k,
                 (long long)p->experts);
    else
        snprintf(out, size, "%lldx%lldx%lld, as %lld groups, in %s", (long long)m,
                 (long long)p->out_width, (long long)p->x_width, (long long)p->experts,
                 lathe_dtype_name(p->dtype));
}

#define AT(member) OPERAND_AT(routed_args, routed_call, member)

static const operand_spec experts_operands[ROUTED_OPERANDS] = {
    {"x", OPERAND_READ, AT(x), .in_place = &experts_operands[ROUTED_OUT]},
    {"logits", OPERAND_READ, AT(logits), .option = "a routing by logits"},
    {"choices", OPERAND_READ, AT(choices), .option = "LATHE_ROUTING_GIVEN"},
    {"choice_weights", OPERAND_READ, AT(choice_weights), .option = "LATHE_ROUTING_GIVEN"},
    {"the residual", OPERAND_READ, AT(residual), .in_place = &experts_operands[ROUTED_OUT]},
    {"out", OPERAND_WRITTEN, AT(out)},
    {"up", OPERAND_WEIGHTS, AT(products[0].b)},
    {"the gate", OPERAND_WEIGHTS, AT(products[0].gate)},
    {"up_bias", OPERAND_READ, AT(products[0].bias), .option = "LATHE_EXPERTS_BIAS"},
    {"down", OPERAND_WEIGHTS, AT(products[1].b)},
    {"down's gate", OPERAND_WEIGHTS, AT(products[1].gate)},
    {"down_bias", OPERAND_READ, AT(products[1].bias), .option = "LATHE_EXPERTS_BIAS"},
};

static const operand_spec numbered_operands[] = {
    {"operand A", OPERAND_READ, AT(x)},
    {"logits", OPERAND_READ, AT(logits)},
    {"group_numbers", OPERAND_READ, AT(choices)},
    {"choice_weights", OPERAND_READ, AT(choice_weights)},
    {"the residual", OPERAND_READ, AT(residual), .in_place = &numbered_operands[ROUTED_OUT]},
    {"operand C", OPERAND_WRITTEN, AT(out)},
    {"operand B", OPERAND_WEIGHTS, AT(products[0].b)},
    {"the gate", OPERAND_WEIGHTS, AT(products[0].gate), .option = "LATHE_MATMUL_GATED"},
    {"the bias", OPERAND_READ, AT(products[0].bias), .option = "LATHE_MATMUL_BIAS"},
};

/* Only the products are tuned, so there is no testbed. */
#define ROUTED_SPEC(table)                                                                         \
    .fields = fields, .field_count = COUNT_OF(fields), .problem_size = sizeof(routed_problem),     \
    .describe = describe, .operands = (table), .operand_count = COUNT_OF(table),                   \
    .call_size = sizeof(routed_call),                                                              \
    .workspace = {"the workspace", OPERAND_WRITTEN, AT(workspace)},                                \
    .m_at = offsetof(routed_call, m), .families = routed_families

const operator_spec experts_spec = {.name = "experts", ROUTED_SPEC(experts_operands)};
const operator_spec numbered_matmul_spec = {.name = "matmul", ROUTED_SPEC(numbered_operands)};
