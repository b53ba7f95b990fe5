/* A caller's description of attention, checked. */
#include "base/util.h"
#include "core/device/device.h"
#include "ops/attention/plan.h"

#include <float.h>

#define REFUSE(format, ...)                                                                        \
    FAIL(LATHE_ERROR_INVALID, "lathe_attention_create: " format, __VA_ARGS__)

enum {
    KNOWN_FLAGS = LATHE_ATTENTION_CAUSAL | LATHE_ATTENTION_RAGGED | LATHE_ATTENTION_APPEND |
                  LATHE_ATTENTION_QK_NORM | LATHE_ATTENTION_SINKS | LATHE_ATTENTION_FP8_CACHE,
    MAX_TOKENS = 1 << 20,
    MAX_SEQUENCES = 1 << 16,
    MAX_HEADS = 1024,
    MAX_HEAD_SIZE = 256,
    MAX_CONTEXT = 1 << 30,
};

static const int64_t MAX_CACHE_ELEMENTS = INT64_C(1) << 48;

static lathe_status check_number(const char *name, int64_t value, int64_t least, int64_t most,
                                 int64_t multiple) {
    if (value < least || value > most)
        return REFUSE("%s is %lld, but must be %lld to %lld", name, (long long)value,
                      (long long)least, (long long)most);
    if (value % multiple)
        return REFUSE("%s is %lld, but must be a multiple of %lld", name, (long long)value,
                      (long long)multiple);
    return LATHE_OK;
}

/* In these three, 0 becomes the fallback. */
static lathe_status read_count(const char *name, int64_t given, int64_t fallback, int64_t least,
                               int64_t most, int32_t *count) {
    const int64_t value = given ? given : fallback;
    *count = (int32_t)value;
    return check_number(name, value, least, most, 1);
}

static lathe_status read_stride(const char *name, int64_t given, int64_t row, int64_t *stride) {
    *stride = given ? given : row;
    return check_number(name, *stride, row, INT32_MAX, 8);
}

static lathe_status read_positive(const char *name, float given, float fallback, float *value) {
    *value = given != 0 ? given : fallback;
    if (!(given >= 0 && given <= FLT_MAX))
        return REFUSE("%s is %g, but must be finite and not negative", name, (double)given);
    return LATHE_OK;
}

/* By Newton's method, since the library links no libm. It starts below the root. */
static float inverse_root(int32_t head_size) {
    double root = 1.0 / head_size;
    for (int i = 0; i < 16; i++)
        root *= 1.5 - 0.5 * head_size * root * root;
    return (float)root;
}

static lathe_status read_options(const lathe_attention_desc *desc, attention_problem *p) {
    if (!lathe_dtype_size(desc->dtype))
        return REFUSE("dtype is %d, but must be LATHE_F32, LATHE_F16 or LATHE_BF16", desc->dtype);
    if ((unsigned)desc->rotary > LATHE_ROTARY_ADJACENT)
        return REFUSE("rotary is %d, which is no LATHE_ROTARY_*", desc->rotary);
    if (desc->flags & ~(uint64_t)KNOWN_FLAGS)
        return REFUSE("flags has unknown bits, 0x%llx",
                      (unsigned long long)(desc->flags & ~(uint64_t)KNOWN_FLAGS));
    if (desc->reserved)
        return REFUSE("reserved is %u, but must be 0", desc->reserved);
    const bool ragged = desc->flags & LATHE_ATTENTION_RAGGED;
    *p = (attention_problem){.dtype = desc->dtype,
                             .rotary = desc->rotary,
                             .causal = !ragged || desc->flags & LATHE_ATTENTION_CAUSAL,
                             .ragged = ragged,
                             .append = desc->flags & LATHE_ATTENTION_APPEND,
                             .qk_norm = desc->flags & LATHE_ATTENTION_QK_NORM,
                             .sinks = desc->flags & LATHE_ATTENTION_SINKS,
                             .fp8_cache = desc->flags & LATHE_ATTENTION_FP8_CACHE,
                             .capped = desc->soft_cap != 0};
    if (desc->window && !p->causal)
        return REFUSE("%s", "a window needs LATHE_ATTENTION_CAUSAL");
    if (desc->rotary_size && !p->rotary)
        return REFUSE("%s", "rotary_size is set, but rotary names no pairing");
    if (desc->sequences && !ragged)
        return REFUSE("%s", "sequences needs LATHE_ATTENTION_RAGGED; without it, each of the M "
                            "tokens has a sequence of its own");
    return LATHE_OK;
}

/* Every head in the cache starts at a multiple of 16 bytes. */
static int64_t granule(const attention_problem *p) {
    return p->fp8_cache ? 16 : 8;
}

static lathe_status read_heads(const lathe_attention_desc *desc, attention_problem *p) {
    TRY(read_count("heads", desc->heads, 0, 1, MAX_HEADS, &p->heads));
    TRY(read_count("kv_heads", desc->kv_heads, p->heads, 1, p->heads, &p->kv_heads));
    if (p->heads % p->kv_heads)
        return REFUSE("kv_heads is %d, but must divide heads, %d", p->kv_heads, p->heads);
    TRY(check_number("head_size", desc->head_size, 8, MAX_HEAD_SIZE, granule(p)));
    p->head_size = (int32_t)desc->head_size;
    if (p->rotary) {
        TRY(read_count("rotary_size", desc->rotary_size, p->head_size, 2, p->head_size,
                       &p->rotary_size));
        TRY(check_number("rotary_size", p->rotary_size, 2, p->head_size, 2));
    }
    const int64_t width = (int64_t)p->heads * p->head_size;
    const int64_t kv_width = (int64_t)p->kv_heads * p->head_size;
    TRY(read_stride("ldq", desc->ldq, width, &p->ldq));
    TRY(read_stride("ldk", desc->ldk, kv_width, &p->ldk));
    TRY(read_stride("ldv", desc->ldv, kv_width, &p->ldv));
    return read_stride("ldo", desc->ldo, width, &p->ldo);
}

static lathe_status read_pages(const lathe_attention_desc *desc, attention_problem *p) {
    if (p->ragged)
        TRY(read_count("sequences", desc->sequences, 0, 1, MAX_SEQUENCES, &p->sequences));
    else
        p->sequences = (int32_t)desc->m;
    TRY(read_count("context", desc->context, 0, 1, MAX_CONTEXT, &p->context));
    TRY(read_count("window", desc->window, 0, 0, MAX_CONTEXT, &p->window));
    TRY(read_count("page_size", desc->page_size, 0, 0, MAX_CONTEXT, &p->page_size));
    const int64_t each = CEIL_DIV((int64_t)p->context, page_slots(p));
    TRY(read_count("pages", desc->pages, each * p->sequences, p->page_size ? 1 : p->sequences,
                   INT32_MAX, &p->pages));
    return read_count("table_stride", desc->table_stride, each, each, INT32_MAX, &p->table_stride);
}

static lathe_status read_cache_strides(const lathe_attention_desc *desc, attention_problem *p) {
    const int given = !!desc->page_stride + !!desc->head_stride + !!desc->token_stride;
    if (given != 0 && given != CACHE_AXES)
        return REFUSE("%s", "page_stride, head_stride and token_stride go together: give all three "
                            "or none");
    p->token_stride = given ? desc->token_stride : p->head_size;
    p->head_stride = given ? desc->head_stride : page_slots(p) * p->token_stride;
    p->page_stride = given ? desc->page_stride : p->kv_heads * p->head_stride;
    cache_axis axes[CACHE_AXES];
    cache_axes(p, axes);
    int64_t extent = p->head_size;
    for (const cache_axis *it = axes; it < axes + CACHE_AXES; it++) {
        TRY(check_number(it->name, it->stride, 8, MAX_CACHE_ELEMENTS, granule(p)));
        if (it->count > 1 && it->stride < extent)
            return REFUSE("%s is %lld, but must be at least %lld, or slots of the cache overlap",
                          it->name, (long long)it->stride, (long long)extent);
        if (it->count - 1 > (MAX_CACHE_ELEMENTS - extent) / it->stride)
            return REFUSE("%s", "the cache would span more than 2^48 elements");
        extent += (it->count - 1) * it->stride;
    }
    return LATHE_OK;
}

lathe_status attention_read_problem(const lathe_attention_desc *desc, attention_problem *problem,
                                    plan_band *range) {
    *range = (plan_band){desc->min_m ? desc->min_m : desc->m, desc->m};
    TRY(check_number("m", range->max_m, 1, MAX_TOKENS, 1));
    TRY(check_number("min_m", range->min_m, 1, range->max_m, 1));
    TRY(read_options(desc, problem));
    TRY(read_heads(desc, problem));
    TRY(read_pages(desc, problem));
    TRY(read_cache_strides(desc, problem));
    TRY(read_positive("scale", desc->scale, inverse_root(problem->head_size), &problem->scale));
    TRY(read_positive("soft_cap", desc->soft_cap, 0, &problem->soft_cap));
    return read_positive("epsilon", desc->epsilon, 1e-6F, &problem->epsilon);
}

lathe_status attention_read_request(lathe_device *device, const lathe_attention_desc *desc,
                                    attention_problem *problem, plan_request *request) {
    plan_band range;
    TRY(attention_read_problem(desc, problem, &range));
    /* What is fastest depends on the lengths, which a plan never sees, so nothing is tuned. */
    *request = (plan_request){.caller = "lathe_attention_create",
                              .device = device,
                              .task = attention_task(device->info, problem, range),
                              .families = attention_families,
                              .untuned = true};
    return request_pin(request, desc->kernel);
}
