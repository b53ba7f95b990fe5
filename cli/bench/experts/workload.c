#include "workload.h"

#include "bench/harness/random_weights.h"
#include "bench/matmul/describe.h"
#include "bench/matmul/stages.h"
#include "describe.h"

#include <math.h>
#include <stdlib.h>

enum { LEAST_ROUTINGS = 4 };

static int make_bank(const experts_workload *work, stage step, lathe_weights **bank) {
    bench_site *site = work->base.site;
    if (step.kind.format) {
        const int status = stage_make_bank(site->context.stream, work->of.name, &step, 1, 1);
        *bank = step.bank;
        return status;
    }
    const int64_t n = step.n << step.gated;
    lathe_buffer *values = NULL;
    int status = random_buffer(site->context.stream, &site->data.weights[step.dtype],
                               (size_t)(step.products * n * step.k), 1, &values);
    if (status == EXIT_OK &&
        lathe_weights_create(
            site->context.stream,
            LATHE_WEIGHTS_DESC(.dtype = step.dtype, .n = n, .k = step.k, .matrices = step.products,
                               .values = {.buffer = values, .size = lathe_buffer_size(values)}),
            bank) != LATHE_OK)
        status = fail_lathe();
    lathe_buffer_release(values);
    return status;
}

/* A bank comes round again only once the cache has been filled with others. */
static int make_banks(experts_workload *work) {
    workload *base = &work->base;
    const double used = experts_weight_bytes(&work->of);
    const double all = (double)work->of.experts * matmul_weight_bytes(&work->of);
    const double cache = (double)base->site->context.info.cache_bytes;
    const double banks = fmin(ceil(4 * cache / used), ceil(16 * cache / all));
    work->bank_count = base->site->under.hot ? 1 : (size_t)fmax(1, fmin(banks, MAX_BANKS));
    workload_rotate(base, (size_t)used);
    if (!base->site->under.hot)
        base->copies =
            (size_t)fmax(floor((double)base->copies / (double)work->bank_count), LEAST_ROUTINGS) *
            work->bank_count;
    base->rotation_bytes =
        (size_t)fmin((double)base->copies * used, (double)work->bank_count * all);
    stage stages[MAX_STAGES];
    case_stages(&work->of, stages);
    for (size_t i = 0; i < work->bank_count; i++) {
        CHECK(make_bank(work, stages[0], &work->up[i]));
        CHECK(make_bank(work, stages[1], &work->down[i]));
    }
    return EXIT_OK;
}

/* A power of two brings the first sums' variance to about 1, since a block has no alpha. */
static int make_x(experts_workload *work) {
    const bench_case *of = &work->of;
    random_run *run = &work->x_values;
    CHECK(random_run_make(run, of->dtype, 1));
    const float factor = exp2f(roundf(log2f(3 / sqrtf((float)of->k))));
    for (size_t i = 0; i < RANDOM_RUN; i++)
        run->values[i] *= factor;
    CHECK_LATHE(lathe_dtype_convert(run->elements, of->dtype, run->values, LATHE_F32, RANDOM_RUN));
    CHECK_LATHE(lathe_dtype_convert(run->values, LATHE_F32, run->elements, of->dtype, RANDOM_RUN));
    lathe_stream *stream = work->base.site->context.stream;
    CHECK(random_buffer(stream, run, (size_t)(of->m * of->k), 1, &work->x));
    if (work->base.site->under.after_kernel)
        CHECK(random_buffer(stream, run, (size_t)(of->m * of->k), 1, &work->staged));
    return EXIT_OK;
}

/* The first routing is drawn last, so that it stays on the host. */
static int draw_logits(experts_workload *work, float *lots, void *rounded) {
    const bench_case *of = &work->of;
    const size_t experts = (size_t)of->experts, count = (size_t)of->m * experts;
    const size_t size = count * lathe_dtype_size(of->dtype);
    lathe_stream *stream = work->base.site->context.stream;
    float *logits = work->first_logits;
    CHECK_LATHE(lathe_buffer_create(stream, LATHE_BUFFER_DESC(.size = work->base.copies * size),
                                    &work->logits));
    for (size_t routing = work->base.copies; routing-- > 0;) {
        fill_random(logits, (tensor_type)LATHE_F32, count, 2 * routing + 100);
        fill_random(lots, (tensor_type)LATHE_F32, (size_t)of->m, 2 * routing + 101);
        for (size_t token = 0; of->skew && token < (size_t)of->m; token++)
            for (int64_t i = 0; lots[token] < 2 * SKEWED_SHARE - 1 && i < favourite_experts(of);
                 i++)
                logits[token * experts + (size_t)i] += 3;
        CHECK_LATHE(lathe_dtype_convert(rounded, of->dtype, logits, LATHE_F32, count));
        CHECK_LATHE(lathe_buffer_write(stream, work->logits, routing * size, rounded, size));
    }
    CHECK_LATHE(lathe_dtype_convert(logits, LATHE_F32, rounded, of->dtype, count));
    return EXIT_OK;
}

static int make_logits(experts_workload *work) {
    const size_t size = (size_t)(work->of.m * work->of.experts) * sizeof(float);
    float *lots = malloc((size_t)work->of.m * sizeof *lots);
    void *rounded = malloc(size);
    work->first_logits = malloc(size);
    const int status =
        lots && rounded && work->first_logits ? draw_logits(work, lots, rounded) : fail_no_memory();
    free(lots);
    free(rounded);
    return status;
}

int experts_workload_create(bench_site *site, const bench_case *item, workload **made) {
    const double row = (double)(item->top_k * (item->k + item->n) + 2 * item->experts) *
                       (double)lathe_dtype_size(item->dtype);
    CHECK(check_buffer_size(
        site, item->name,
        fmax((double)item->experts * matmul_weight_bytes(item), (double)item->m * row)));
    CHECK(random_runs_make(&site->data, item->dtype));
    experts_workload *work = malloc(sizeof *work);
    if (!work)
        return fail_no_memory();
    *work = (experts_workload){.base = {.site = site, .blocks = 1}, .of = *item};
    *made = &work->base;
    CHECK(make_banks(work));
    CHECK(make_x(work));
    return make_logits(work);
}

void experts_workload_destroy(workload *base) {
    experts_workload *work = (experts_workload *)base;
    for (size_t i = 0; i < work->bank_count; i++) {
        lathe_weights_release(work->up[i]);
        lathe_weights_release(work->down[i]);
    }
    lathe_buffer_release(work->x);
    lathe_buffer_release(work->logits);
    lathe_buffer_release(work->staged);
    random_run_free(&work->x_values);
    free(work->first_logits);
    free(work);
}
