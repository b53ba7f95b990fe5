#include "operator.h"

#include "describe.h"
#include "workload.h"

#include <stdlib.h>
#include <string.h>

typedef struct entrant {
    contestant base;
    lathe_experts *plan;
} entrant;

/* Only the first routing writes the output that is checked. */
static lathe_status call(const contestant *base, size_t copy, lathe_stream *stream) {
    const experts_workload *work = (const experts_workload *)base->work;
    const size_t bank = copy % work->bank_count;
    lathe_buffer *x = work->staged ? work->staged : work->x;
    const lathe_status status =
        work->staged ? launch_copy(work->base.site->copier.kernel, stream, x, work->x) : LATHE_OK;
    if (status != LATHE_OK)
        return status;
    return lathe_experts_run(
        ((const entrant *)base)->plan, stream,
        LATHE_EXPERTS_ARGS(.x = x, .out = base->outputs[copy == 0], .logits = work->logits,
                           .residual = x, .up = work->up[bank], .down = work->down[bank],
                           .logits_offset =
                               copy * (lathe_buffer_size(work->logits) / work->base.copies)));
}

static void release_plan(contestant *base) {
    lathe_experts_release(((entrant *)base)->plan);
}

static int entrant_create(const workload *base, contestant **made) {
    entrant *self = malloc(sizeof *self);
    if (!self)
        return fail_no_memory();
    *self = (entrant){.base = {.call = call, .destroy = release_plan, .work = base}};
    *made = &self->base;
    const size_t size = lathe_buffer_size(((const experts_workload *)base)->x);
    CHECK(contestant_add_output(*made, size));
    return contestant_add_output(*made, size);
}

/* One side of "UP + DOWN", without the spaces around it. */
static const char *pin_from(const char *text, char name[KERNEL_TEXT]) {
    text += strspn(text, " ");
    snprintf(name, KERNEL_TEXT, "%.*s", (int)strcspn(text, "+"), text);
    for (size_t end = strlen(name); end && name[end - 1] == ' '; end--)
        name[end - 1] = '\0';
    return strcmp(name, "default") == 0 ? NULL : name;
}

static lathe_status entrant_plan(contestant *base, const char *kernel, plan_facts *facts) {
    const experts_workload *work = (const experts_workload *)base->work;
    const bench_case *of = &work->of;
    entrant *self = (entrant *)base;
    const char *first = kernel ? kernel : "", *plus = strchr(first, '+');
    char up[KERNEL_TEXT], down[KERNEL_TEXT];
    lathe_status status = lathe_experts_create(
        work->base.site->context.device,
        LATHE_EXPERTS_DESC(.m = of->m, .top_k = of->top_k, .up = work->up[0], .down = work->down[0],
                           .dtype = of->dtype, .activation = of->activation,
                           .flags = LATHE_EXPERTS_RENORMALISE, .up_kernel = pin_from(first, up),
                           .down_kernel = pin_from(plus ? plus + 1 : first, down)),
        &self->plan);
    lathe_experts_info info = {.struct_size = sizeof info};
    if (status == LATHE_OK)
        status = lathe_experts_get_info(self->plan, 0, &info);
    if (status != LATHE_OK)
        return status;
    snprintf(facts->kernel, sizeof facts->kernel, "%s + %s", info.up_kernel, info.down_kernel);
    facts->tuned = info.up_tuned || info.down_tuned;
    facts->workspace_bytes = info.workspace_bytes;
    return LATHE_OK;
}

const bench_operator experts_operator = {
    .title = "Expert block",
    .shape = experts_shape,
    .details = experts_details,
    .json = experts_json,
    .same_work = experts_same_work,
    .flops = experts_flops,
    .bytes = experts_bytes,
    .workload_create = experts_workload_create,
    .workload_destroy = experts_workload_destroy,
    .expect = experts_expect,
    .entrant_create = entrant_create,
    .entrant_plan = entrant_plan,
};
