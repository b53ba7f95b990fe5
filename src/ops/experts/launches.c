/* The families of kernels/portable/experts, which put their launches around the products'. */
#include "base/util.h"
#include "ops/experts/routed.h"

#include "experts/limits.h"

enum { FUSED, LARGE_BLOCKS, SETTING_COUNT };
enum { CHOOSE_SLOT, DISPATCH_SLOT, COMBINE_SLOT };
enum { ALIGNMENT = 256 };

static const setting named_settings[SETTING_COUNT] = {
    [FUSED] = {"fused", 0, 1, .help = "1 chooses, sorts and gathers in one launch"},
    [LARGE_BLOCKS] = {"large_blocks", 0, 1,
                      .help = "1 sorts with as many threads as a block can have"},
};

/* Offsets in the workspace. The products take turns with the two sets of rows. */
typedef struct layout {
    size_t counts, choices, weights, places, rows[2], end;
} layout;

static layout layout_for(const routed_problem *p, int64_t m) {
    const size_t pairs = (size_t)(m * p->top_k),
                 list = ROUND_UP(pairs * sizeof(int32_t), ALIGNMENT);
    const size_t sorted = (size_t)p->ld_sorted * lathe_dtype_size(p->dtype);
    const size_t hidden = (size_t)p->ld_hidden * lathe_dtype_size(p->dtype);
    const size_t result = (size_t)p->ld_result * lathe_dtype_size(p->result_dtype);
    layout at = {.choices = ROUND_UP((size_t)p->experts * sizeof(int32_t), ALIGNMENT)};
    at.weights = at.choices + list;
    at.places = at.weights + list;
    at.rows[0] = at.places + list;
    at.rows[1] = at.rows[0] + ROUND_UP(pairs * MAX(sorted, hidden ? result : 0), ALIGNMENT);
    at.end = at.rows[1] + ROUND_UP(pairs * (hidden ? hidden : result), ALIGNMENT);
    return at;
}

static op_memory part_of(const routed_call *call, size_t offset) {
    return (op_memory){call->workspace.handle, call->workspace.offset + offset};
}

/* How the launches are cut into blocks. */
typedef struct cover {
    int64_t team;    /* the threads that choose for a token */
    int64_t threads; /* of a block that chooses; the least, if fused */
    int64_t dispatch_threads, dispatch_blocks;
    int64_t combine_threads, combine_turns, combine_blocks; /* for a token */
} cover;

static cover cover_for(const plan_task *task, const int32_t *s) {
    const routed_problem *p = task->problem;
    const lathe_device_info *device = task->device;
    const bool cuda = device->backend == LATHE_BACKEND_CUDA;
    const int64_t most = MIN(device->max_block_size, device->kind == LATHE_KIND_CPU ? 32 : 256);
    cover it = {.team = cuda ? 32 : 1,
                .threads = most,
                .dispatch_threads = s[LARGE_BLOCKS] ? 1024 : most,
                .dispatch_blocks = (int64_t)MAX(device->compute_units, 1) * (cuda ? 1 : 2),
                .combine_threads = MIN(most, 128)};
    /* Memory runs at its full speed only with about eight loads in flight for each thread. */
    const int64_t one_turn = CEIL_DIV(p->out_width, 4 * it.combine_threads);
    it.combine_turns = s[FUSED] ? 1 : MIN(MAX(8 / p->top_k, 1), one_turn);
    it.combine_blocks = CEIL_DIV(one_turn, it.combine_turns);
    return it;
}

static lathe_status check(const plan_task *task) {
    const routed_problem *p = task->problem;
    const double row_bytes = (double)(p->ld_sorted + p->ld_hidden + p->ld_result) * sizeof(float);
    if (row_bytes * (double)(task->band.max_m * p->top_k) > 0x1p60 ||
        task->band.max_m * cover_for(task, (int32_t[SETTING_COUNT]){0}).combine_blocks > INT32_MAX)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "its rows are too many to be sorted and combined");
    return LATHE_OK;
}

/* Each block of the sort counts all the pairs, but a large one leaves its SM no room for the first
 * product to start in. */
static void propose(const plan_task *task, proposal_list *list) {
    const routed_problem *p = task->problem;
    const int64_t m = task->band.max_m;
    const cover it = cover_for(task, (int32_t[SETTING_COUNT]){0});
    const bool fused = m <= (it.team > 1 ? FUSED_TOKENS : MIN(FUSED_TOKENS, it.threads));
    proposals_add(
        list,
        (plan_settings){{[FUSED] = fused, [LARGE_BLOCKS] = it.team > 1 && m * p->top_k > 2048}});
}

static lathe_status add_source(source_sink *sink, size_t slot, const char *path, const char *entry,
                               int64_t threads, int64_t turns) {
    return source_add(
        sink, &(plan_source){.slot = slot,
                             .path = path,
                             .entry = entry,
                             .defines = SOURCE_DEFINES({"THREADS", threads}, {"TURNS", turns})});
}

static lathe_status sources(const plan_task *task, const int32_t *s, source_sink *sink) {
    const routed_problem *p = task->problem;
    const cover it = cover_for(task, s);
    if (s[FUSED])
        TRY(add_source(sink, DISPATCH_SLOT, "portable/experts/route_few.cu", "route_few",
                       it.threads, 1));
    else
        TRY(add_source(sink, DISPATCH_SLOT, "portable/experts/dispatch.cu", "dispatch",
                       it.dispatch_threads, 4));
    if (!s[FUSED] && p->routing < LATHE_ROUTING_GIVEN)
        TRY(add_source(sink, CHOOSE_SLOT, "portable/experts/choose.cu", "choose", it.threads, 1));
    return add_source(sink, COMBINE_SLOT, "portable/experts/combine.cu", "combine",
                      it.combine_threads, it.combine_turns);
}

static lathe_status prepare(plan_kernel *kernel) {
    kernel->workspace_bytes = layout_for(kernel->task.problem, kernel->task.band.max_m).end;
    return LATHE_OK;
}

/* One kernel serves many bands, whose needs are far apart. */
static size_t workspace(const plan_kernel *kernel, const void *context) {
    const routed_call *call = context;
    return layout_for(kernel->task.problem, plan_band_of(call->plan, call->m)->rows.max_m).end;
}

static void start(encoding *out, const plan_kernel *kernel, size_t slot, int64_t blocks,
                  int64_t threads) {
    encode_launch(out, kernel->programs[slot].entry, (uint32_t)blocks, 1, (uint32_t)threads)
        ->flags = LATHE_LAUNCH_DEPENDENT;
}

static const plan_kernel *product_kernel(const routed_call *call, size_t index) {
    const routed_problem *p = call->plan->task.problem;
    return plan_band_of(call->plan->parts[index], call->m * p->top_k)->kernel;
}

/* Whether a block's first product takes a list of the tokens, in place of a sorted copy. */
static bool lists_rows(const plan_kernel *kernel, const routed_call *call) {
    const routed_problem *p = kernel->task.problem;
    return call->plan && p->product_count > 1 && !kernel->settings.values[FUSED] &&
           matmul_can_pick_rows(product_kernel(call, 0), call->x, p->ld_x);
}

static void encode_routing(const plan_kernel *kernel, const routed_call *call, const layout *at,
                           encoding *out) {
    const routed_problem *p = kernel->task.problem;
    const bool fused = kernel->settings.values[FUSED], given = p->routing >= LATHE_ROUTING_GIVEN;
    const cover it = cover_for(&kernel->task, kernel->settings.values);
    if (!fused && !given) {
        start(out, kernel, CHOOSE_SLOT, CEIL_DIV(call->m * it.team, it.threads), it.threads);
        encode_place(out, call->logits);
        encode_place(out, part_of(call, at->choices));
        encode_place(out, part_of(call, at->weights));
        ENCODE(out, int32_t, (int32_t)call->m);
    }
    if (fused)
        start(out, kernel, DISPATCH_SLOT, call->m * p->top_k + 1,
              MAX(it.threads, call->m * it.team));
    else
        start(out, kernel, DISPATCH_SLOT, MIN(call->m, it.dispatch_blocks), it.dispatch_threads);
    encode_place(out, call->x);
    encode_place(out, given ? call->choices : fused ? call->logits : part_of(call, at->choices));
    encode_place(out, part_of(call, at->rows[0]));
    encode_place(out, part_of(call, at->counts));
    encode_place(out, part_of(call, at->places));
    ENCODE(out, int32_t, (int32_t)call->m);
    if (fused)
        encode_place(out, part_of(call, at->weights));
    else
        ENCODE(out, int32_t, lists_rows(kernel, call));
}

static lathe_status encode_product(const plan_kernel *kernel, const routed_call *call, size_t index,
                                   const layout *at, encoding *out) {
    const routed_problem *p = kernel->task.problem;
    matmul_call product = call->products[index];
    product.m = call->m * p->top_k;
    product.a = part_of(call, at->rows[index]);
    if (index == 0 && lists_rows(kernel, call))
        product.picked = product.a, product.a = call->x, product.picked_lda = p->ld_x;
    product.c = part_of(call, at->rows[!index]);
    product.counts = part_of(call, at->counts);
    product.workspace = part_of(call, at->end);
    return kernel_encode(product_kernel(call, index), &product, out);
}

/* A rehearsal's call has no plan, and the products have had their own. */
static lathe_status encode(const plan_kernel *kernel, const void *context, encoding *out) {
    const routed_call *call = context;
    const routed_problem *p = kernel->task.problem;
    const layout at = layout_for(p, call->m);
    encode_routing(kernel, call, &at, out);
    for (size_t i = 0; call->plan && i < p->product_count; i++)
        TRY(encode_product(kernel, call, i, &at, out));

    const cover it = cover_for(&kernel->task, kernel->settings.values);
    start(out, kernel, COMBINE_SLOT, call->m * it.combine_blocks, it.combine_threads);
    encode_place(out, call->out);
    encode_place(out, part_of(call, at.rows[!p->ld_hidden]));
    encode_place(out, part_of(call, at.places));
    encode_place(out, p->routing == LATHE_ROUTING_GIVEN ? call->choice_weights
                                                        : part_of(call, at.weights));
    encode_place(out, call->residual);
    ENCODE(out, int64_t, call->ld_residual);
    ENCODE(out, float, call->beta);
    return LATHE_OK;
}

#define ROUTED_FAMILY                                                                              \
    .revision = 1, .settings = SETTING_TABLE(named_settings),                                      \
    .supports = {[ROUTED_ROUTING] = SUPPORTS(ROUTING_UNWEIGHTED + 1) - 1,                          \
                 [ROUTED_RENORMALISE] = SUPPORTS_EITHER},                                          \
    .check = check, .propose = propose, .sources = sources, .prepare = prepare,                    \
    .workspace = workspace, .encode = encode

const plan_family cuda_routed_family = {
    .name = "cuda-routed", .backend = LATHE_BACKEND_CUDA, ROUTED_FAMILY};
const plan_family opencl_routed_family = {
    .name = "opencl-routed", .backend = LATHE_BACKEND_OPENCL, ROUTED_FAMILY};
