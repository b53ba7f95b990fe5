/* Attention's tables. */
#include "base/util.h"
#include "ops/attention/plan.h"

#include <stdio.h>

static const char *const dtypes[] = {[LATHE_DTYPE_DEFAULT] = "default",
                                     [LATHE_F32] = "f32",
                                     [LATHE_F16] = "f16",
                                     [LATHE_BF16] = "bf16",
                                     NULL};
static const char *const pairings[] = {"none", "halves", "adjacent", NULL};
static const char *const answers[] = {"no", "yes", NULL};

#define FIELD(member, macro) .name = #member, .define = (macro), FIELD_AT(attention_problem, member)

static const problem_field fields[] = {
    [ATTENTION_HEADS] = {FIELD(heads, "HEADS"), .universal = true},
    [ATTENTION_KV_HEADS] = {FIELD(kv_heads, "KV_HEADS"), .universal = true},
    [ATTENTION_HEAD_SIZE] = {FIELD(head_size, "HEAD_SIZE"), .universal = true},
    [ATTENTION_PAGE_SIZE] = {FIELD(page_size, "PAGE_SIZE"), .universal = true},
    [ATTENTION_WINDOW] = {FIELD(window, "WINDOW")},
    [ATTENTION_ROTARY_SIZE] = {FIELD(rotary_size, "ROTARY_SIZE"), .universal = true},
    [ATTENTION_LDQ] = {FIELD(ldq, "LDQ"), .universal = true},
    [ATTENTION_LDK] = {FIELD(ldk, "LDK"), .universal = true},
    [ATTENTION_LDV] = {FIELD(ldv, "LDV"), .universal = true},
    [ATTENTION_LDO] = {FIELD(ldo, "LDO"), .universal = true},
    [ATTENTION_PAGE_STRIDE] = {FIELD(page_stride, "PAGE_STRIDE"), .universal = true},
    [ATTENTION_HEAD_STRIDE] = {FIELD(head_stride, "HEAD_STRIDE"), .universal = true},
    [ATTENTION_TOKEN_STRIDE] = {FIELD(token_stride, "TOKEN_STRIDE"), .universal = true},
    [ATTENTION_DTYPE] = {FIELD(dtype, "IN_TYPE"), .value_names = dtypes},
    [ATTENTION_ROTARY] = {FIELD(rotary, "ROTARY"), .value_names = pairings},
    [ATTENTION_CAUSAL] = {FIELD(causal, "CAUSAL"), .value_names = answers},
    [ATTENTION_RAGGED] = {FIELD(ragged, "RAGGED"), .value_names = answers},
    [ATTENTION_APPEND] = {FIELD(append, "APPEND"), .value_names = answers},
    [ATTENTION_QK_NORM] = {FIELD(qk_norm, "QK_NORM"), .value_names = answers},
    [ATTENTION_SINKS] = {FIELD(sinks, "HAS_SINKS"), .value_names = answers},
    [ATTENTION_FP8_CACHE] = {FIELD(fp8_cache, "FP8_CACHE"), .value_names = answers},
    [ATTENTION_CAPPED] = {FIELD(capped, "CAPPED"), .value_names = answers},
};

static void describe(const void *problem, int64_t m, char *out, size_t size) {
    const attention_problem *p = problem;
    snprintf(out, size, "%lld %s tokens of %dx%dx%d in %s%s", (long long)m,
             p->ragged ? "ragged" : "decoded", p->heads, p->kv_heads, p->head_size,
             lathe_dtype_name(p->dtype), p->fp8_cache ? " with an fp8 cache" : "");
}

/* A cache is one of two operands, as it is only read or also appended to. */
enum {
    Q,
    OUT,
    K,
    V,
    K_READ,
    V_READ,
    K_WRITTEN,
    V_WRITTEN,
    LENGTHS,
    STARTS,
    TABLE,
    FREQUENCIES,
    Q_NORM,
    K_NORM,
    SINKS,
};

#define AT(member) OPERAND_AT(lathe_attention_args, attention_call, member)

static const operand_spec operands[ATTENTION_OPERAND_COUNT] = {
    [Q] = {"q", OPERAND_READ, AT(q)},
    [OUT] = {"out", OPERAND_WRITTEN, AT(out)},
    [K] = {"k", OPERAND_READ, AT(k), .option = "LATHE_ATTENTION_APPEND"},
    [V] = {"v", OPERAND_READ, AT(v), .option = "LATHE_ATTENTION_APPEND"},
    [K_READ] = {"k_cache", OPERAND_READ, AT(k_cache)},
    [V_READ] = {"v_cache", OPERAND_READ, AT(v_cache)},
    [K_WRITTEN] = {"k_cache", OPERAND_WRITTEN, AT(k_cache)},
    [V_WRITTEN] = {"v_cache", OPERAND_WRITTEN, AT(v_cache)},
    [LENGTHS] = {"lengths", OPERAND_READ, AT(lengths)},
    [STARTS] = {"starts", OPERAND_READ, AT(starts), .option = "LATHE_ATTENTION_RAGGED"},
    [TABLE] = {"page_table", OPERAND_READ, AT(page_table), .option = "a page_size"},
    [FREQUENCIES] = {"frequencies", OPERAND_READ, AT(frequencies), .option = "a rotary pairing"},
    [Q_NORM] = {"q_norm", OPERAND_READ, AT(q_norm), .option = "LATHE_ATTENTION_QK_NORM"},
    [K_NORM] = {"k_norm", OPERAND_READ, AT(k_norm),
                .option = "both LATHE_ATTENTION_QK_NORM and LATHE_ATTENTION_APPEND"},
    [SINKS] = {"sinks", OPERAND_READ, AT(sinks), .option = "LATHE_ATTENTION_SINKS"},
};

void cache_axes(const attention_problem *p, cache_axis axes[CACHE_AXES]) {
    axes[0] = (cache_axis){"token_stride", page_slots(p), p->token_stride};
    axes[1] = (cache_axis){"head_stride", p->kv_heads, p->head_stride};
    axes[2] = (cache_axis){"page_stride", p->pages, p->page_stride};
    for (int i = 1; i < CACHE_AXES; i++)
        for (int j = i; j > 0 && axes[j].stride < axes[j - 1].stride; j--) {
            const cache_axis moved = axes[j];
            axes[j] = axes[j - 1], axes[j - 1] = moved;
        }
}

/* K and V may be interleaved along any axis, so the rows end at the first gap that has room for the
 * other. */
operand_shape cache_shape(const attention_problem *p) {
    cache_axis axes[CACHE_AXES];
    cache_axes(p, axes);
    int64_t extent = p->head_size, columns = 0, stride = 0;
    for (const cache_axis *it = axes; it < axes + CACHE_AXES; it++) {
        if (it->count == 1)
            continue;
        if ((!stride || it->stride % stride) && it->stride >= 2 * extent)
            columns = extent, stride = it->stride;
        else if (stride && it->stride % stride)
            stride = 0;
        extent += (it->count - 1) * it->stride;
    }
    if (!stride)
        columns = stride = extent;
    return (operand_shape){(extent - columns) / stride + 1, columns, stride, cache_element_size(p)};
}

static operand_shape row_of(int64_t count, size_t element) {
    return (operand_shape){1, count, count, element};
}

/* The same bytes as elements of 16, which is how they must be aligned. */
static operand_shape in_vectors(operand_shape shape) {
    const int64_t size = (int64_t)shape.element;
    return (operand_shape){shape.rows, shape.columns * size / 16, shape.stride * size / 16, 16};
}

void attention_shapes(const attention_problem *p, int64_t m, int64_t sequences,
                      operand_shape shapes[ATTENTION_OPERAND_COUNT]) {
    const size_t size = lathe_dtype_size(p->dtype);
    const int64_t width = (int64_t)p->heads * p->head_size;
    const int64_t kv_width = (int64_t)p->kv_heads * p->head_size;
    const operand_shape unused = {0}, cache = in_vectors(cache_shape(p));
    shapes[Q] = in_vectors((operand_shape){m, width, p->ldq, size});
    shapes[OUT] = in_vectors((operand_shape){m, width, p->ldo, size});
    shapes[K] = p->append ? in_vectors((operand_shape){m, kv_width, p->ldk, size}) : unused;
    shapes[V] = p->append ? in_vectors((operand_shape){m, kv_width, p->ldv, size}) : unused;
    shapes[K_READ] = shapes[V_READ] = p->append ? unused : cache;
    shapes[K_WRITTEN] = shapes[V_WRITTEN] = p->append ? cache : unused;
    shapes[LENGTHS] = row_of(sequences, sizeof(int32_t));
    shapes[STARTS] = row_of(sequences + 1, p->ragged ? sizeof(int32_t) : 0);
    shapes[TABLE] = (operand_shape){sequences, CEIL_DIV(p->context, page_slots(p)), p->table_stride,
                                    p->page_size ? sizeof(int32_t) : 0};
    shapes[FREQUENCIES] = row_of(p->rotary_size / 2, p->rotary ? sizeof(float) : 0);
    shapes[Q_NORM] = p->qk_norm ? in_vectors(row_of(p->head_size, size)) : unused;
    shapes[K_NORM] = p->append ? shapes[Q_NORM] : unused;
    shapes[SINKS] = row_of(p->heads, p->sinks ? sizeof(float) : 0);
}

const operator_spec attention_spec = {
    .name = "attention",
    .fields = fields,
    .field_count = COUNT_OF(fields),
    .problem_size = sizeof(attention_problem),
    .describe = describe,
    .operands = operands,
    .operand_count = COUNT_OF(operands),
    .call_size = sizeof(attention_call),
    .workspace = {"the workspace", OPERAND_WRITTEN, AT(workspace)},
    .m_at = offsetof(attention_call, m),
    .families = attention_families,
    .prologues = {&attention_preparation},
};
