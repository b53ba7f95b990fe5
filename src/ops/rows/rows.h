/* What the row operators share. Each is one launch, with a team of threads for each row: see
 * kernels/portable/rows/team.h. */
#pragma once

#include "plan/run.h"

#include <lathe/rows.h>

typedef struct norm_problem {
    int64_t n, ldx, ldy, ldr;
    lathe_dtype dtype, out_dtype, residual_dtype, weight_dtype;
    bool centred;
    float epsilon; /* an argument of the kernel */
} norm_problem;

typedef struct norm_call {
    op_memory y, x, weight, bias, residual, sum;
    int64_t m;
} norm_call;

lathe_status norm_read_epsilon(const char *caller, double given, float *epsilon);

/* A norm with its default settings, as one launch of another operator. */
lathe_status norm_source(const lathe_device_info *device, const norm_problem *problem,
                         source_sink *sink);
void norm_encode(const lathe_device_info *device, const norm_problem *problem,
                 backend_kernel *entry, const norm_call *call, encoding *out);

typedef struct sampler_problem {
    int64_t n, ld;
    lathe_dtype dtype;
} sampler_problem;

extern const operator_spec norm_spec, sampler_spec;

enum { ROWS_MAX_M = 1 << 24, ROWS_MAX_SIZE = 1 << 30 };

/* A team's settings. Only the sampler on CUDA has the second. */
enum { TEAM_THREADS, TEAM_BLOCKS };
extern const setting team_settings[2];

/* Enough threads for a row of `n` in about `turns` turns; one on a CPU. */
int32_t team_threads(const lathe_device_info *device, int64_t n, int32_t turns, int32_t most);

/* Checks the settings, and adds the program. A thread holds up to `most_turns` quads at once. */
lathe_status team_source(const plan_task *task, const int32_t *settings, const char *path,
                         int64_t n, int32_t most_turns, source_sink *sink);

void team_encode_launch(backend_kernel *entry, const int32_t *settings, int64_t m, encoding *out);

/* These read a field of a description, where 0 means `fallback`. */
lathe_status rows_read_size(const char *caller, const char *name, int64_t given, int64_t fallback,
                            int64_t least, int64_t *size);
lathe_status rows_read_dtype(const char *caller, const char *name, lathe_dtype given,
                             lathe_dtype fallback, lathe_dtype *dtype);

/* A plan for every M up to `m`. */
lathe_status rows_plan_create(const char *caller, lathe_device *device, const operator_spec *spec,
                              const void *problem, int64_t m, const char *kernel,
                              operator_plan **plan);
