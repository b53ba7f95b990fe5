/* A family's kernel: the programs that one choice needs, compiled for one problem. */
#pragma once

#include "core/stream/encoding.h"
#include "core/stream/resource.h"
#include "plan/operator.h"
#include "plan/settings.h"

#include <lathe/program.h>

enum { PLAN_MAX_PROGRAMS = 16 };

typedef struct source_define {
    const char *name; /* NULL ends a list */
    int64_t value;
} source_define;

/* .defines = SOURCE_DEFINES({"TILE_M", 128}, {"STAGES", 4}) */
#define SOURCE_DEFINES(...) ((const source_define[]){__VA_ARGS__, {0}})

/* One program. Beside its own defines it gets those of the problem's fields, as plain literals. M
 * is never among them. */
typedef struct plan_source {
    size_t slot;         /* where the kernel keeps it, in `programs` */
    const char *path;    /* under kernels/; it may include any file of its language's folder */
    const char *entry;   /* the kernel's name; default: the operator's */
    const char *target;  /* "sm_90a"; default: the device's own */
    const void *problem; /* to compile it for; default: the task's */
    const operator_spec *spec; /* of that problem, if it is another operator's */
    const source_define *defines;
} plan_source;

/* What becomes of a family's sources. */
typedef struct source_sink {
    lathe_status (*add)(struct source_sink *self, const plan_source *source);
} source_sink;

/* Nothing that `source` points to need outlive the call. There is no sink when the settings are
 * only being checked. */
static inline lathe_status source_add(source_sink *sink, const plan_source *source) {
    return sink ? sink->add(sink, source) : LATHE_OK;
}

/* Builds a source, through the cache, into a program that the caller releases. Without a device it
 * compiles for source->target. `log` may be NULL. */
lathe_status source_build(const plan_source *source, const plan_task *task, lathe_device *device,
                          lathe_program **program, lathe_kernel **entry, lathe_build_log **log);

/* A launch that some problems need ahead of any family's, such as a gather of an operand. It takes
 * the start of the workspace, and what follows gets the rest. */
struct prologue_spec {
    bool (*needed)(const void *problem);
    /* For up to `m` rows: a multiple of 256. */
    size_t (*workspace)(const plan_task *task, int64_t m);
    lathe_status (*source)(const plan_task *task, source_sink *sink); /* adds one */
    /* Appends the launch, and changes the call into the one that the family is to see. */
    void (*encode)(const plan_task *task, backend_kernel *entry, void *call, encoding *out);
};

typedef struct plan_program {
    lathe_program *program; /* NULL in a slot that is not in use */
    backend_kernel *entry;
    void *problem; /* that it was compiled for */
} plan_program;

typedef struct plan_kernel {
    resource resource;
    const plan_family *family;
    plan_task task; /* with a copy of the problem */
    plan_settings settings;
    size_t workspace_bytes;             /* the most that any call of its band needs */
    bool shares_sms, starts_next_early; /* see spread.h */
    plan_program programs[PLAN_MAX_PROGRAMS];
    size_t prologue_count; /* of those that it runs */
    const prologue_spec *prologues[PLAN_MAX_PROLOGUES];
    plan_program prologue_programs[PLAN_MAX_PROLOGUES];
} plan_kernel;

static inline size_t prologue_bytes(const plan_kernel *kernel, int64_t m) {
    size_t bytes = 0;
    for (size_t i = 0; i < kernel->prologue_count; i++)
        bytes += kernel->prologues[i]->workspace(&kernel->task, m);
    return bytes;
}

/* Appends the prologues and the family's operations. It may change the call. */
lathe_status kernel_encode(const plan_kernel *kernel, void *call, encoding *out);

/* Checks the settings, and builds them. resource_release() frees the result. */
lathe_status kernel_create(const plan_family *family, const plan_settings *settings,
                           const plan_task *task, lathe_device *device, plan_kernel **created);
