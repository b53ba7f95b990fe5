/* The family of kernels/cuda/experts/hopper_experts.cu, which explains the settings. */
#include "ops/matmul/hopper/hopper.h"
#include "ops/experts/routed.h"
#include "ops/matmul/cuda/epilogue.h"

enum { UP, DOWN };
enum { BLOCKS, WARPS, UP_STAGES, DOWN_STAGES, LEAD, SETTING_COUNT };
enum { MOST_STAGES = 8, MOST_TURNS = 4, MOST_TOKENS = 16 };

/* A block of each launch shares an SM, and the first has twice the weights. */
static const int32_t BUDGETS[] = {[UP] = 128 << 10, [DOWN] = 98 << 10};

/* With these no SM takes two blocks of one launch, which would make it end late. */
static const int32_t LEAST_BYTES[] = {[UP] = SPREAD_BYTES, [DOWN] = THIRD_SM_BYTES + 1024};

static const setting named_settings[SETTING_COUNT] = {
    [BLOCKS] = {"blocks", 1, 4096, .help = "the most blocks of a launch for each token"},
    [WARPS] = {"warps", 4, 16, .help = "warps of a block, each with its own run of the weights"},
    [UP_STAGES] = {"up_stages", 1, MOST_STAGES, .help = "depth of a warp's ring, for gate and up"},
    [DOWN_STAGES] = {"down_stages", 1, MOST_STAGES, .help = "depth of a warp's ring, for down"},
    [LEAD] = {"launch_lead", 0, 4096,
              .help = "stages before the first launch's end at which the second may start"},
};

/* The kernel reads the tokens and writes `out` where they lie. */
static matmul_problem product_of(const routed_problem *p, size_t index) {
    matmul_problem product = p->products[index];
    if (index == UP)
        product.lda = p->ld_x;
    else
        product.ldc = p->ld_out, product.out_dtype = p->out_dtype;
    return product;
}

static int64_t units_of_token(const routed_problem *p, size_t index) {
    return p->top_k * CEIL_DIV(p->products[index].n, STRIP_ROWS);
}

/* Each of the down product's blocks takes a strip of every choice. */
static int64_t block_count(const routed_problem *p, const int32_t *s, size_t index) {
    return MIN(s[BLOCKS], units_of_token(p, index) / (index == DOWN ? p->top_k : 1));
}

static int64_t units_of_block(const routed_problem *p, const int32_t *s, size_t index) {
    return ROUND_UP(CEIL_DIV(units_of_token(p, index), s[BLOCKS]), index == DOWN ? p->top_k : 1);
}

static bool has_threads_for_outputs(const routed_problem *p, const int32_t *s) {
    const int64_t up = units_of_block(p, s, UP), down = units_of_block(p, s, DOWN);
    const int64_t threads = (int64_t)s[WARPS] * 32;
    return MAX(up, down) * STRIP_ROWS <= MOST_TURNS * threads &&
           down / p->top_k * STRIP_ROWS <= threads;
}

static int32_t shared_bytes(const routed_problem *p, const int32_t *s, size_t index) {
    const int32_t matrices = weight_matrices(&p->products[index]);
    const int32_t units = (int32_t)units_of_block(p, s, index);
    const int32_t stage = matrices * record_bytes(p->products[index].form) + RECORD_DEPTH * 2 + 8;
    const int32_t sums = ((units + s[WARPS]) * matrices + units) * STRIP_ROWS * 4;
    return ROUND_UP(s[WARPS] * s[UP_STAGES + index] * stage + sums + (int32_t)p->top_k * 8, 16);
}

/* All the tokens' blocks make one wave. */
static plan_settings usual_settings(const plan_task *task) {
    return (plan_settings){
        {[BLOCKS] = (int32_t)MAX(task->device->compute_units / task->band.max_m, 1),
         [WARPS] = 12,
         [LEAD] = named_settings[LEAD].max}};
}

static lathe_status check(const plan_task *task) {
    const routed_problem *p = task->problem;
    for (size_t i = UP; i <= DOWN; i++) {
        const matmul_problem *product = &p->products[i];
        TRY(hopper_check(&(plan_task){&matmul_spec, task->device, product, task->band}));
        if (is_dense(product->form) || product->dtype == LATHE_F32)
            return FAIL(LATHE_ERROR_UNSUPPORTED, "it takes quantised banks, with f16 or bf16");
        if (product->gather_lda || product->up_shift)
            return FAIL(LATHE_ERROR_UNSUPPORTED,
                        "it takes no act-order, and a stack only if 16 divides the inner size");
    }
    if (task->band.max_m > MOST_TOKENS || !has_threads_for_outputs(p, usual_settings(task).values))
        return FAIL(LATHE_ERROR_UNSUPPORTED, "%lld such tokens are too many for one wave of blocks",
                    (long long)task->band.max_m);
    return LATHE_OK;
}

/* An expert is read once for each token that chooses it, which must then happen seldom. The grouped
 * kernels stream faster, and with many bytes that makes up for their launches. */
static bool preferred(const plan_task *task) {
    const routed_problem *p = task->problem;
    double bytes = 0;
    for (const matmul_problem *it = p->products; it < p->products + p->product_count; it++)
        bytes +=
            (double)strip_bytes(it->form, it->k) * weight_matrices(it) * (double)it->n / STRIP_ROWS;
    return 8 * (task->band.max_m - 1) * p->top_k <= p->experts &&
           bytes * (double)(task->band.max_m * p->top_k) <= 64 << 20;
}

/* What is asked for at once comes at once, so the first launch asks for half, and multiplies that
 * while the rest comes. */
static void propose(const plan_task *task, proposal_list *list) {
    const routed_problem *p = task->problem;
    plan_settings settings = usual_settings(task);
    int32_t *s = settings.values;
    pins_apply(list->pins, &settings);
    for (size_t i = UP; i <= DOWN; i++) {
        const int64_t records = units_of_block(p, s, i) * CEIL_DIV(p->products[i].k, RECORD_DEPTH);
        s[UP_STAGES + i] =
            (int32_t)MIN(CEIL_DIV(records, (int64_t)s[WARPS] * (i == UP ? 2 : 1)), MOST_STAGES);
        while (s[UP_STAGES + i] > 1 && shared_bytes(p, s, i) > BUDGETS[i])
            s[UP_STAGES + i]--;
    }
    proposals_add(list, settings);
}

static lathe_status sources(const plan_task *task, const int32_t *s, source_sink *sink) {
    const routed_problem *p = task->problem;
    if (!has_threads_for_outputs(p, s))
        return FAIL(LATHE_ERROR_INVALID, "%d warps are too few for a block's outputs", s[WARPS]);
    for (size_t i = UP; i <= DOWN; i++) {
        const matmul_problem product = product_of(p, i);
        if ((uint64_t)shared_bytes(p, s, i) > task->device->max_shared_bytes)
            return FAIL(LATHE_ERROR_INVALID,
                        "it needs %d bytes of shared memory, and a block has %llu",
                        shared_bytes(p, s, i), (unsigned long long)task->device->max_shared_bytes);
        TRY(source_add(
            sink,
            &(plan_source){.slot = i,
                           .path = "cuda/experts/hopper_experts.cu",
                           .entry = "experts",
                           .problem = &product,
                           .spec = &matmul_spec,
                           .defines = SOURCE_DEFINES(
                               {"WARPS", s[WARPS]}, {"STAGES", s[UP_STAGES + i]},
                               {"LEAD", i == UP ? s[LEAD] : 0}, {"BLOCKS", block_count(p, s, i)},
                               {"UNITS", units_of_block(p, s, i)}, {"EXPERTS", p->experts},
                               {"TOP_K", p->top_k}, {"ROUTING", p->routing},
                               {"RENORMALISE", p->renormalise}, {"LOGITS_TYPE", p->logits_dtype},
                               {"LD_LOGITS", p->ld_logits}, {"SCALE", p->scale})}));
    }
    return LATHE_OK;
}

/* The workspace holds h. */
static lathe_status prepare(plan_kernel *kernel) {
    const routed_problem *p = kernel->task.problem;
    kernel->workspace_bytes =
        ROUND_UP((size_t)(kernel->task.band.max_m * p->top_k * p->ld_hidden) * 2, 256);
    return LATHE_OK;
}

static lathe_status encode(const plan_kernel *kernel, const void *context, encoding *out) {
    const routed_call *call = context;
    const routed_problem *p = kernel->task.problem;
    const int32_t *s = kernel->settings.values;
    matmul_call products[] = {call->products[UP], call->products[DOWN]};
    products[UP].a = call->x;
    products[UP].c = products[DOWN].a = call->workspace;
    products[DOWN].c = call->out, products[DOWN].residual = call->residual;
    products[DOWN].ldr = call->ld_residual, products[DOWN].beta = call->beta;
    for (size_t i = UP; i <= DOWN; i++) {
        const int64_t blocks = block_count(p, s, i);
        const int32_t bytes = MAX(shared_bytes(p, s, i), LEAST_BYTES[i]);
        hopper_encode_launch(
            out, kernel->programs[i].entry,
            (hopper_grid){(uint32_t)blocks, (uint32_t)call->m, 1, s[WARPS] * 32, bytes});
        hopper_encode_inputs(out, &p->products[i], &products[i]);
        ENCODE(out, cuda_epilogue, cuda_epilogue_of(&products[i]));
        encode_memory(out, p->routing == LATHE_ROUTING_GIVEN ? call->choices : call->logits);
        encode_memory(out, call->choice_weights);
    }
    return LATHE_OK;
}

const plan_family hopper_experts_family = {
    .name = "hopper-experts",
    .backend = LATHE_BACKEND_CUDA,
    .revision = 1,
    .settings = SETTING_TABLE(named_settings),
    .supports = {[ROUTED_ROUTING] = SUPPORTS(LATHE_ROUTING_GIVEN + 1) - 1,
                 [ROUTED_RENORMALISE] = SUPPORTS_EITHER},
    .check = check,
    .preferred = preferred,
    .propose = propose,
    .sources = sources,
    .prepare = prepare,
    .encode = encode};
