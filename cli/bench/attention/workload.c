#include "workload.h"

#include <math.h>
#include <stdlib.h>

static int upload_integers(lathe_stream *stream, const int32_t *numbers, size_t count,
                           lathe_buffer **buffer) {
    CHECK_LATHE(lathe_buffer_create(
        stream, LATHE_BUFFER_DESC(.size = count * sizeof *numbers, .data = numbers), buffer));
    return EXIT_OK;
}

/* The table has room for the lengths and the starts too, so it serves for them first. */
static int make_batch(attention_workload *work) {
    lathe_stream *stream = work->base.site->context.stream;
    const size_t sequences = (size_t)work->of.sequences, pages = sequences * work->pages_each;
    int32_t *numbers = work->table = calloc(pages + 1, sizeof *numbers);
    if (!numbers)
        return fail_no_memory();
    for (size_t i = 0; i < sequences; i++)
        numbers[i] = (int32_t)work->of.context;
    CHECK(upload_integers(stream, numbers, sequences, &work->lengths));
    if (work->of.prefill) {
        for (size_t i = 0; i <= sequences; i++)
            numbers[i] = (int32_t)((int64_t)i * work->of.context);
        CHECK(upload_integers(stream, numbers, sequences + 1, &work->starts));
    }
    uint64_t seed = 1;
    for (size_t i = 0; i < pages; i++) {
        seed = seed * 6364136223846793005U + 1442695040888963407U;
        const size_t other = (seed >> 32) % (i + 1);
        numbers[i] = numbers[other];
        numbers[other] = (int32_t)i;
    }
    return upload_integers(stream, numbers, pages, &work->page_table);
}

int attention_workload_create(bench_site *site, const bench_case *item, workload **made) {
    attention_workload *work = calloc(1, sizeof *work);
    if (!work)
        return fail_no_memory();
    *made = &work->base;
    const size_t pages_each = ((size_t)item->context + PAGE_TOKENS - 1) / PAGE_TOKENS;
    /* Inputs have a variance of 1/3, so scores get one of 4, and some keys stand out. */
    *work = (attention_workload){.base = {.site = site, .blocks = 1},
                                 .of = *item,
                                 .scale = 6 / sqrtf((float)item->head_size),
                                 .pages_each = pages_each};
    const size_t element = lathe_dtype_size(item->dtype);
    const size_t queries = (size_t)(item->m * item->heads * item->head_size);
    CHECK(check_buffer_size(site, item->name,
                            fmax(attention_cache_bytes(item), (double)(queries * element))));
    work->cache_elements =
        pages_each * PAGE_TOKENS * (size_t)(item->sequences * item->kv_heads * item->head_size);
    workload_rotate(&work->base, 2 * work->cache_elements * element);

    lathe_stream *stream = site->context.stream;
    CHECK(random_runs_make(&site->data, item->dtype));
    CHECK(random_buffer(stream, &site->data.weights[item->dtype], 2 * work->cache_elements,
                        work->base.copies, &work->cache));
    CHECK(random_buffer(stream, &site->data.inputs[item->dtype], queries, 1, &work->q));
    if (site->under.after_kernel)
        CHECK(random_buffer(stream, &site->data.inputs[item->dtype], queries, 1, &work->staged_q));
    return make_batch(work);
}

void attention_workload_destroy(workload *base) {
    attention_workload *work = (attention_workload *)base;
    lathe_buffer *const buffers[] = {work->q,       work->staged_q, work->cache,
                                     work->lengths, work->starts,   work->page_table};
    for (size_t i = 0; i < sizeof buffers / sizeof(lathe_buffer *); i++)
        lathe_buffer_release(buffers[i]);
    free(work->table);
    free(work);
}

/* Sets `count` elements that are all of one head. */
static void attend(const attention_workload *work, size_t row, sample_element *elements,
                   size_t count) {
    const bench_case *of = &work->of;
    const random_runs *data = &work->base.site->data;
    const random_run *cache = &data->weights[of->dtype];
    const size_t size = (size_t)of->head_size, head = elements->column / size;
    const size_t context = (size_t)of->context, sequence = of->prefill ? row / context : row;
    const size_t kv_head = head / (size_t)(of->heads / of->kv_heads);
    double q[256], total = 0;
    for (size_t i = 0; i < size; i++)
        q[i] = data->inputs[of->dtype]
                   .values[((row * (size_t)of->heads + head) * size + i) % RANDOM_RUN];
    for (size_t key = 0; key < (of->prefill ? row % context + 1 : context); key++) {
        const size_t page = (size_t)work->table[sequence * work->pages_each + key / PAGE_TOKENS];
        const size_t k =
            ((page * (size_t)of->kv_heads + kv_head) * PAGE_TOKENS + key % PAGE_TOKENS) * size;
        const double weight = exp(work->scale * random_dot(cache, k, q, size));
        total += weight;
        for (sample_element *it = elements; it < elements + count; it++)
            it->value +=
                weight * cache->values[(work->cache_elements + k + it->column % size) % RANDOM_RUN];
    }
    for (size_t i = 0; i < count; i++)
        elements[i].value /= total;
}

static void compute_row(void *user, size_t row, sample_element *elements, size_t count) {
    const attention_workload *work = user;
    const size_t size = (size_t)work->of.head_size;
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && elements[end].column / size == elements[first].column / size)
            end++;
        attend(work, row, elements + first, end - first);
    }
}

int attention_expect(const workload *base, sample *expected) {
    static const double budget = 1e8; /* multiplications */
    const attention_workload *work = (const attention_workload *)base;
    const bench_case *of = &work->of;
    const double width = (double)(of->heads * of->head_size);
    const double rows = fmin(fmax(budget / width / (double)of->context, 4), SAMPLE_MAX_ROWS);
    const int precision = of->dtype == LATHE_BF16 ? 8 : of->dtype == LATHE_F16 ? 11 : 17;
    /* Tensor cores take the softmax's weights rounded, and the result is rounded again. */
    *expected = (sample){.height = (size_t)of->m,
                         .width = (size_t)width,
                         .dtype = of->dtype,
                         .limit = ldexp(8, -precision),
                         .row_count = (size_t)fmin(rows, (double)of->m),
                         .per_row = (size_t)fmin(width, 8 * (double)of->heads)};
    CHECK(sample_compute(expected, compute_row, (void *)work));
    /* The results of a long context are far smaller than the harness takes any to be. */
    const size_t count = expected->row_count * expected->per_row;
    double squares = 0;
    for (size_t i = 0; i < count; i++)
        squares += expected->elements[i].value * expected->elements[i].value;
    expected->typical = sqrt(squares / (double)count);
    return EXIT_OK;
}
