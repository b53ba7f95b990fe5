#include "operator.h"

#include "describe.h"
#include "peer.h"
#include "reference.h"

#include <stdlib.h>
#include <string.h>

/* Lathe, with one choice of kernel. */
typedef struct entrant {
    multiplier base;
    lathe_matmul *plans[MAX_STAGES];
} entrant;

static lathe_status multiply(const multiplier *base, size_t stage_index, const operands *these,
                             lathe_stream *stream) {
    const stage *step = &matmul_work(base)->stages[stage_index];
    lathe_matmul_args args = {.struct_size = sizeof args,
                              .a = these->a,
                              .b = these->b,
                              .c = these->c,
                              .residual = these->residual,
                              .b_offset = these->b_offset};
    if (step->bank) {
        args.weights = step->bank;
        args.matrix = these->matrix;
        args.b_offset = 0;
    } else if (step->gated) {
        args.gate = args.b;
        args.gate_offset = args.b_offset;
        args.b_offset += (size_t)(step->n * step->k) * lathe_dtype_size(step->dtype);
    }
    return lathe_matmul_run(((const entrant *)base)->plans[stage_index], stream, &args, step->alpha,
                            step->beta);
}

static void release_plans(contestant *self) {
    for (size_t i = 0; i < MAX_STAGES; i++)
        lathe_matmul_release(((entrant *)self)->plans[i]);
}

static int entrant_create(const workload *work, contestant **made) {
    entrant *self = malloc(sizeof *self);
    if (!self)
        return fail_no_memory();
    *self = (entrant){.base = {.base.destroy = release_plans, .multiply = multiply}};
    *made = &self->base.base;
    return multiplier_init(&self->base, work);
}

static lathe_status add_facts(const lathe_matmul *plan, plan_facts *facts) {
    lathe_matmul_info info = {.struct_size = sizeof info};
    const lathe_status status = lathe_matmul_get_info(plan, 0, &info);
    if (status != LATHE_OK)
        return status;
    const size_t used = strlen(facts->kernel);
    snprintf(facts->kernel + used, sizeof facts->kernel - used, "%s%s", used ? " + " : "",
             info.kernel);
    facts->vendor |= info.vendor;
    facts->tuned |= info.tuned;
    if (info.workspace_bytes > facts->workspace_bytes)
        facts->workspace_bytes = info.workspace_bytes;
    return LATHE_OK;
}

static lathe_status entrant_plan(contestant *base, const char *kernel, plan_facts *facts) {
    entrant *self = (entrant *)base;
    const matmul_workload *work = matmul_work(&self->base);
    const bench_site *site = work->base.site;
    lathe_status status = LATHE_OK;
    for (size_t i = 0; i < work->stage_count && status == LATHE_OK; i++) {
        lathe_matmul_desc desc = stage_desc(&work->stages[i], site->own_kernels);
        desc.kernel = kernel;
        status = lathe_matmul_create(site->context.device, &desc, &self->plans[i]);
        if (status == LATHE_OK)
            status = add_facts(self->plans[i], facts);
    }
    return status;
}

static bool quantises(const workload *base) {
    const matmul_workload *work = (const matmul_workload *)base;
    return work->stages->fp8_flag && work->stage_count == 1 && !work->staged;
}

const bench_operator matmul_operator = {
    .title = "Matmul",
    .shape = matmul_shape,
    .details = matmul_details,
    .json = matmul_json,
    .same_work = matmul_same_work,
    .flops = matmul_flops,
    .bytes = matmul_bytes,
    .workload_create = matmul_workload_create,
    .workload_destroy = matmul_workload_destroy,
    .expect = matmul_expect,
    .entrant_create = entrant_create,
    .entrant_plan = entrant_plan,
    .quantises = quantises,
    .list_peers = matmul_list_peers,
    .peer_create = matmul_peer_create,
};
