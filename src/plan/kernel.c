#include "plan/kernel.h"

#include "base/util.h"
#include "core/memory/reclaim.h"
#include "core/program/program.h"
#include "plan/choice.h"
#include "plan/rehearsal.h"

#include <stdlib.h>
#include <string.h>

lathe_status source_build(const plan_source *source, const plan_task *task, lathe_device *device,
                          lathe_program **program, lathe_kernel **entry, lathe_build_log **log) {
    const operator_spec *spec = source->spec ? source->spec : task->spec;
    text defines = {0}, pointers = {0};
    problem_add_defines(spec, source->problem ? source->problem : task->problem, &defines);
    for (const source_define *it = source->defines; it && it->name; it++)
        text_add_item(&defines, "%s=%lld", it->name, (long long)it->value);
    lathe_status status = text_status(&defines);
    for (const char *item = NULL; status == LATHE_OK;) {
        item = text_next_item(&defines, item);
        text_append(&pointers, &item, sizeof item);
        status = text_status(&pointers);
        if (!item)
            break;
    }
    if (status == LATHE_OK)
        status = program_build_embedded(
            device,
            LATHE_PROGRAM_DESC(.path = source->path, .defines = (const void *)pointers.data,
                               .target = source->target),
            source->entry ? source->entry : spec->name, program, entry, log);
    text_free(&defines);
    text_free(&pointers);
    return status;
}

static void *copy_problem(const operator_spec *spec, const void *problem) {
    void *copy = malloc(spec->problem_size);
    return copy ? memcpy(copy, problem, spec->problem_size) : NULL;
}

typedef struct builder {
    source_sink sink;
    plan_kernel *kernel;
} builder;

static lathe_status build_program(const plan_kernel *kernel, const plan_source *source,
                                  plan_program *added) {
    added->problem = copy_problem(source->spec ? source->spec : kernel->task.spec,
                                  source->problem ? source->problem : kernel->task.problem);
    if (!added->problem)
        return FAIL_NO_HOST_MEMORY();
    lathe_kernel *entry;
    TRY(source_build(source, &kernel->task, kernel->resource.device, &added->program, &entry,
                     NULL));
    added->entry = kernel_backend(entry);
    return LATHE_OK;
}

static lathe_status add_program(source_sink *sink, const plan_source *source) {
    plan_kernel *kernel = CONTAINER_OF(sink, builder, sink)->kernel;
    if (source->slot >= PLAN_MAX_PROGRAMS || kernel->programs[source->slot].problem)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "%s is for slot %zu, but needs a free one below %d",
                    source->path, source->slot, PLAN_MAX_PROGRAMS);
    return build_program(kernel, source, &kernel->programs[source->slot]);
}

static lathe_status add_prologue(source_sink *sink, const plan_source *source) {
    plan_kernel *kernel = CONTAINER_OF(sink, builder, sink)->kernel;
    return build_program(kernel, source, &kernel->prologue_programs[kernel->prologue_count++]);
}

static void free_program(plan_program *it) {
    lathe_program_release(it->program);
    free(it->problem);
}

static void destroy(resource *self) {
    plan_kernel *kernel = CONTAINER_OF(self, plan_kernel, resource);
    for (size_t i = 0; i < PLAN_MAX_PROGRAMS; i++)
        free_program(&kernel->programs[i]);
    for (size_t i = 0; i < kernel->prologue_count; i++)
        free_program(&kernel->prologue_programs[i]);
    free((void *)kernel->task.problem);
    free(kernel);
}

static lathe_status fill(plan_kernel *kernel) {
    const plan_family *family = kernel->family;
    if (!kernel->task.problem)
        return FAIL_NO_HOST_MEMORY();
    for (size_t i = 0; i < PLAN_MAX_PROLOGUES; i++) {
        const prologue_spec *prologue = kernel->task.spec->prologues[i];
        if (!prologue || !prologue->needed(kernel->task.problem) ||
            (family->replaces && family->replaces(prologue, kernel->settings.values)))
            continue;
        kernel->prologues[kernel->prologue_count] = prologue;
        TRY(prologue->source(&kernel->task, &(builder){{add_prologue}, kernel}.sink));
    }
    builder build = {{add_program}, kernel};
    if (family->sources)
        TRY(family->sources(&kernel->task, kernel->settings.values, &build.sink));
    if (family->prepare)
        TRY(RECLAIMING(kernel->resource.device, family->prepare(kernel)));
    return kernel_rehearse(kernel);
}

lathe_status kernel_create(const plan_family *family, const plan_settings *settings,
                           const plan_task *task, lathe_device *device, plan_kernel **created) {
    TRY(choice_check(&(plan_choice){family, *settings}, task));
    plan_kernel *kernel = calloc(1, MAX(family->kernel_size, sizeof *kernel));
    if (!kernel)
        return FAIL_NO_HOST_MEMORY();
    resource_init(&kernel->resource, device, destroy);
    kernel->family = family;
    kernel->task = *task;
    kernel->task.problem = copy_problem(task->spec, task->problem);
    kernel->settings = *settings;
    const lathe_status status = fill(kernel);
    if (status == LATHE_OK) {
        *created = kernel;
        return LATHE_OK;
    }
    error_mute();
    resource_release(&kernel->resource);
    error_unmute();
    return status;
}

lathe_status kernel_encode(const plan_kernel *kernel, void *call, encoding *out) {
    for (size_t i = 0; i < kernel->prologue_count; i++)
        kernel->prologues[i]->encode(&kernel->task, kernel->prologue_programs[i].entry, call, out);
    return kernel->family->encode(kernel, call, out);
}
