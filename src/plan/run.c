#include "plan/run.h"

#include <lathe/graph.h>
#include <string.h>

enum { WORKSPACE_ALIGNMENT = 256 };

_Static_assert((int)PLAN_MAX_CALL_BYTES <= (int)ENCODER_MAX_STATE, "a call may have links");

#define MEMBER(type, base, at) (*(type *)(void *)((char *)(base) + (at)))

void run_follow_batch(plan_run *run, int64_t *count, plan_band range, size_t at) {
    if (*count >= LATHE_BATCH(LATHE_MAX_BATCH_SIZES))
        return;
    run->links[run->link_count++] = (batch_link){.least = range.min_m,
                                                 .most = range.max_m,
                                                 .index = (uint32_t)(*count - LATHE_BATCH(0)),
                                                 .at = (uint32_t)at};
    *count = range.max_m;
}

lathe_status run_begin(plan_run *run, operator_plan *plan, int64_t *m, bool may_load_early,
                       const char *caller) {
    TRY(device_check(plan->resource.device, caller));
    run->plan = plan;
    run->caller = caller;
    run->weights_frozen = may_load_early;
    run->count = run->link_count = 0;
    run_follow_batch(run, m, plan->task.band, plan->task.spec->m_at);
    return plan_find_band(plan, m, caller, &run->band);
}

/* On CUDA its address, on OpenCL its place in the cl_mem. */
static size_t position_of(const lathe_device *device, op_memory memory) {
    return (device->backend->memory_is_addressed ? (uintptr_t)memory.handle : 0) + memory.offset;
}

static inline lathe_status place(plan_run *run, const operand_spec *spec,
                                 const operand_shape *shape, size_t alignment, const void *args) {
    const lathe_device *device = run->plan->resource.device;
    const size_t offset = MEMBER(const size_t, args, spec->offset_at);
    placed_operand *it = &run->operands[run->count];
    it->spec = spec;
    it->row_bytes = (size_t)shape->columns * shape->element;
    it->pitch = (size_t)shape->stride * shape->element;
    it->extent = (size_t)(shape->rows - 1) * it->pitch + it->row_bytes;
    TRY(buffer_get_range(MEMBER(lathe_buffer *const, args, spec->buffer_at), device, offset,
                         it->extent, spec->name, run->caller, &it->range));
    const size_t excess = position_of(device, it->range.memory) & (alignment - 1);
    if (excess)
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: %s must start at a multiple of %zu bytes, but with its offset of %zu it "
                    "is %zu past one",
                    run->caller, spec->name, alignment, offset, excess);
    if (spec->role == OPERAND_WRITTEN && it->range.frozen)
        return FAIL(LATHE_ERROR_INVALID, "%s: %s is frozen; thaw it to write it", run->caller,
                    spec->name);
    if (spec->role == OPERAND_WEIGHTS && !it->range.frozen)
        run->weights_frozen = false;

    static const access_kind accesses[] = {[OPERAND_READ] = ACCESS_ANY,
                                           [OPERAND_WEIGHTS] = ACCESS_MAY_BE_EARLY,
                                           [OPERAND_WRITTEN] = ACCESS_WRITE};
    run->uses[run->count++] = (command_use){it->range.resource, accesses[spec->role]};
    return LATHE_OK;
}

static bool may_collide(const lathe_device *device, const placed_operand *written,
                        const placed_operand *other) {
    const op_memory x = written->range.memory, y = other->range.memory;
    if (!memory_overlaps(device, x, written->extent, y, other->extent))
        return false;
    if (x.handle != y.handle && !device->backend->memory_is_addressed)
        return true;
    const size_t here = position_of(device, x), there = position_of(device, y);
    const size_t pitch = written->pitch;
    if (other->spec->in_place == written->spec && here == there && written->extent == other->extent)
        return false;
    if (other->pitch != pitch)
        return true;
    /* They may be different columns of one wider matrix. */
    const size_t gap = (there % pitch + pitch - here % pitch) % pitch;
    return gap < written->row_bytes || gap + other->row_bytes > pitch;
}

static lathe_status check_overlaps(const plan_run *run) {
    const placed_operand *const end = run->operands + run->count;
    for (const placed_operand *written = run->operands; written < end; written++) {
        if (written->spec->role != OPERAND_WRITTEN)
            continue;
        for (const placed_operand *other = run->operands; other < end; other++)
            if (other != written && may_collide(run->plan->resource.device, written, other))
                return FAIL(LATHE_ERROR_INVALID, "%s: %s is written, so it must not overlap %s%s",
                            run->caller, written->spec->name, other->spec->name,
                            other->spec->in_place == written->spec
                                ? ", unless they are exactly the same elements"
                                : "");
    }
    return LATHE_OK;
}

lathe_status run_place(plan_run *run, const void *args, const operand_shape *shapes, void *call) {
    const operator_spec *spec = run->plan->task.spec;
    for (size_t i = 0; i < spec->operand_count; i++) {
        const operand_spec *it = &spec->operands[i];
        if (shapes[i].element)
            TRY(place(run, it, &shapes[i], shapes[i].element, args));
        else if (it->option && MEMBER(lathe_buffer *const, args, it->buffer_at))
            return FAIL(LATHE_ERROR_INVALID, "%s: %s was given, but the plan was made without %s",
                        run->caller, it->name, it->option);
    }
    const int64_t size = (int64_t)run->plan->workspace_bytes;
    run->has_workspace = size && MEMBER(lathe_buffer *const, args, spec->workspace.buffer_at);
    if (run->has_workspace)
        TRY(place(run, &spec->workspace, &(operand_shape){1, size, size, 1}, WORKSPACE_ALIGNMENT,
                  args));
    TRY(check_overlaps(run));
    for (const placed_operand *it = run->operands; it < run->operands + run->count; it++)
        MEMBER(op_memory, call, it->spec->memory_at) = it->range.memory;
    return LATHE_OK;
}

static int64_t m_of(const encoder *self) {
    const operator_plan *plan = self->context;
    return MEMBER(const int64_t, self->state, plan->task.spec->m_at);
}

static lathe_status encode(const encoder *self, op_memory scratch, encoding *out) {
    const plan_kernel *kernel = plan_band_of(self->context, m_of(self))->kernel;
    if (!self->scratch_size && !kernel->prologue_count)
        return kernel->family->encode(kernel, self->state, out);
    _Alignas(max_align_t) unsigned char call[PLAN_MAX_CALL_BYTES];
    memcpy(call, self->state, self->state_size);
    if (self->scratch_size)
        memcpy(call + kernel->task.spec->workspace.memory_at, &scratch, sizeof scratch);
    return kernel_encode(kernel, call, out);
}

static void describe(const encoder *self, work_label *label) {
    const operator_plan *plan = self->context;
    const operator_spec *spec = plan->task.spec;
    label->operation = spec->name;
    label->kernel = plan_band_of(plan, m_of(self))->name;
    spec->describe(plan->task.problem, m_of(self), label->shape, sizeof label->shape);
    label->bytes = spec->traffic ? spec->traffic(plan->task.problem, self->state) : 0;
}

/* Any of the plan's kernels may come to run, so it asks for all that one of them might need. */
static void link_to_batch(plan_run *run) {
    encoder *work = &run->command.encoder;
    memcpy(work->links, run->links, run->link_count * sizeof *run->links);
    work->scratch_size = run->has_workspace ? 0 : run->plan->workspace_bytes;
    for (size_t i = 0; i < run->count && run->weights_frozen; i++)
        if (run->uses[i].access == ACCESS_MAY_BE_EARLY)
            run->uses[i].access = ACCESS_EARLY;
}

lathe_status run_finish(plan_run *run, const void *call) {
    const plan_kernel *kernel = run->band->kernel;
    const size_t needed = kernel->family->workspace ? kernel->family->workspace(kernel, call)
                                                    : kernel->workspace_bytes;
    if (needed > kernel->workspace_bytes)
        return FAIL(LATHE_ERROR_UNSUPPORTED,
                    "%s: kernel %s asks for %zu bytes of workspace, but declared only %zu",
                    run->caller, run->band->name, needed, kernel->workspace_bytes);
    const size_t ahead = prologue_bytes(kernel, run->band->rows.max_m);
    run->uses[run->count] = (command_use){&run->plan->resource, ACCESS_ANY};
    run->command.encoder =
        (encoder){.encode = encode,
                  .describe = describe,
                  .context = run->plan,
                  .state = call,
                  .state_size = kernel->task.spec->call_size,
                  .scratch_size = run->has_workspace ? 0 : ahead + needed + run->plan->parts_bytes};
    if (run->link_count)
        link_to_batch(run);
    run->command.name = run->band->name;
    run->command.owner = &run->plan->resource;
    run->command.uses = run->uses;
    run->command.use_count = run->count + 1;
    return LATHE_OK;
}
