/* The two families of kernels/portable/attention/plain.cu, which run every problem. */
#include "base/util.h"
#include "ops/attention/merge.h"

enum { THREADS, PARTS, SETTING_COUNT };

static const setting named_settings[SETTING_COUNT] = {
    [THREADS] = {"threads", 1, 256, .help = "a block's threads", .power_of_two = true},
    [PARTS] = {"parts", 1, 64, .help = "how many blocks share a token's keys"},
};

enum { MAIN, MERGE };

static void propose(const plan_task *task, proposal_list *list) {
    const attention_problem *problem = task->problem;
    const bool cpu = task->device->kind == LATHE_KIND_CPU;
    const int32_t threads = 1 << (31 - __builtin_clz(MIN(task->device->max_block_size, 128)));
    const int64_t wanted = (int64_t)task->device->compute_units * (cpu ? 1 : 4);
    const int64_t keys =
        problem->window ? MIN(problem->window, problem->context) : problem->context;
    const int64_t most = MIN(CEIL_DIV(keys, 256), 64);
    const int32_t parts =
        (int32_t)MIN(CEIL_DIV(wanted, task->band.max_m * pack_count(problem)), most);
    proposals_add(list, (plan_settings){{cpu ? 1 : threads, parts}});
    proposals_add(list, (plan_settings){{cpu ? MIN(threads, 16) : threads, parts > 1 ? 1 : 3}});
}

static lathe_status sources(const plan_task *task, const int32_t *s, source_sink *sink) {
    if ((uint32_t)s[THREADS] > task->device->max_block_size)
        return FAIL(LATHE_ERROR_INVALID, "threads is %d, but a block on %s has at most %u",
                    s[THREADS], task->device->selector, task->device->max_block_size);
    TRY(source_add(sink, &(plan_source){.slot = MAIN,
                                        .path = "portable/attention/plain.cu",
                                        .defines = SOURCE_DEFINES({"THREADS", s[THREADS]})}));
    return s[PARTS] > 1 ? merge_source(task, MERGE, sink) : LATHE_OK;
}

static lathe_status prepare(plan_kernel *kernel) {
    const int64_t m = kernel->task.band.max_m, parts = kernel->settings.values[PARTS];
    kernel->workspace_bytes = parts > 1 ? merge_workspace(kernel->task.problem, m, m * parts) : 0;
    return LATHE_OK;
}

static lathe_status encode(const plan_kernel *kernel, const void *context, encoding *out) {
    const attention_call *call = context;
    const int32_t *s = kernel->settings.values;
    encode_launch(out, kernel->programs[MAIN].entry,
                  (uint32_t)(call->m * pack_count(kernel->task.problem)), (uint32_t)s[PARTS],
                  (uint32_t)s[THREADS])
        ->flags = LATHE_LAUNCH_DEPENDENT;
    encode_attention_operands(out, &kernel->task, call);
    if (s[PARTS] > 1)
        merge_encode(kernel, MERGE, call, call->m, s[PARTS], out);
    return LATHE_OK;
}

#define PLAIN_FAMILY                                                                               \
    .revision = 1, .settings = SETTING_TABLE(named_settings),                                      \
    .supports = {[ATTENTION_DTYPE] =                                                               \
                     SUPPORTS(LATHE_F32) | SUPPORTS(LATHE_F16) | SUPPORTS(LATHE_BF16),             \
                 [ATTENTION_RAGGED] = SUPPORTS_EITHER,                                             \
                 [ATTENTION_FP8_CACHE] = SUPPORTS_EITHER,                                          \
                 ATTENTION_ANY_PREPARATION,                                                        \
                 ATTENTION_ANY_SOFTMAX},                                                           \
    .propose = propose, .sources = sources, .prepare = prepare, .encode = encode

const plan_family cuda_attention_family = {
    .name = "cuda-attention", .backend = LATHE_BACKEND_CUDA, PLAIN_FAMILY};
const plan_family opencl_attention_family = {
    .name = "opencl-attention", .backend = LATHE_BACKEND_OPENCL, PLAIN_FAMILY};
