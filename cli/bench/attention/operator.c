#include "operator.h"

#include "workload.h"

#include <stdlib.h>

typedef struct entrant {
    contestant base;
    lathe_attention *plan;
} entrant;

static lathe_status call(const contestant *base, size_t copy, lathe_stream *stream) {
    const attention_workload *work = (const attention_workload *)base->work;
    const size_t bytes = work->cache_elements * lathe_dtype_size(work->of.dtype);
    const lathe_status status = work->staged_q ? launch_copy(work->base.site->copier.kernel, stream,
                                                             work->q, work->staged_q)
                                               : LATHE_OK;
    if (status != LATHE_OK)
        return status;
    return lathe_attention_run(
        ((const entrant *)base)->plan, stream,
        LATHE_ATTENTION_ARGS(.q = work->q, .out = base->outputs[0], .k_cache = work->cache,
                             .v_cache = work->cache, .lengths = work->lengths,
                             .starts = work->starts, .page_table = work->page_table,
                             .k_cache_offset = 2 * copy * bytes,
                             .v_cache_offset = (2 * copy + 1) * bytes));
}

static void release_plan(contestant *base) {
    lathe_attention_release(((entrant *)base)->plan);
}

static int entrant_create(const workload *base, contestant **made) {
    const bench_case *of = &((const attention_workload *)base)->of;
    entrant *self = malloc(sizeof *self);
    if (!self)
        return fail_no_memory();
    *self = (entrant){.base = {.call = call, .destroy = release_plan, .work = base}};
    *made = &self->base;
    return contestant_add_output(*made, (size_t)(of->m * of->heads * of->head_size) *
                                            lathe_dtype_size(of->dtype));
}

static lathe_status entrant_plan(contestant *base, const char *kernel, plan_facts *facts) {
    const attention_workload *work = (const attention_workload *)base->work;
    const bench_case *of = &work->of;
    entrant *self = (entrant *)base;
    lathe_status status = lathe_attention_create(
        work->base.site->context.device,
        LATHE_ATTENTION_DESC(.m = of->m, .sequences = of->prefill ? of->sequences : 0,
                             .heads = of->heads, .kv_heads = of->kv_heads,
                             .head_size = of->head_size, .context = of->context,
                             .page_size = PAGE_TOKENS, .dtype = of->dtype, .scale = work->scale,
                             .flags =
                                 of->prefill ? LATHE_ATTENTION_RAGGED | LATHE_ATTENTION_CAUSAL : 0,
                             .kernel = kernel),
        &self->plan);
    lathe_attention_info info = {.struct_size = sizeof info};
    if (status == LATHE_OK)
        status = lathe_attention_get_info(self->plan, 0, &info);
    if (status != LATHE_OK)
        return status;
    snprintf(facts->kernel, sizeof facts->kernel, "%s", info.kernel);
    facts->workspace_bytes = info.workspace_bytes;
    return LATHE_OK;
}

static bool quantises(const workload *work) {
    (void)work;
    return false;
}

const bench_operator attention_operator = {
    .title = "Attention",
    .shape = attention_shape,
    .details = attention_details,
    .json = attention_json,
    .same_work = attention_same_work,
    .flops = attention_flops,
    .bytes = attention_bytes,
    .workload_create = attention_workload_create,
    .workload_destroy = attention_workload_destroy,
    .expect = attention_expect,
    .entrant_create = entrant_create,
    .entrant_plan = entrant_plan,
    .quantises = quantises,
};
