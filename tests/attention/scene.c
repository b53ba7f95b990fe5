#include "scene.h"

#include "base/util.h"
#include "conformance/scale.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static bool has(const lathe_attention_desc *d, uint64_t flag) {
    return d->flags & flag;
}

static int64_t slots_of(const lathe_attention_desc *d) {
    return d->page_size ? d->page_size : d->context;
}

size_t cached_size(const lathe_attention_desc *d) {
    return has(d, LATHE_ATTENTION_FP8_CACHE) ? 1 : lathe_dtype_size(d->dtype);
}

lathe_attention_desc complete_desc(lathe_attention_desc d, cache_order order) {
    const int64_t size = d.head_size, slots = slots_of(&d), each = CEIL_DIV(d.context, slots);
    const int64_t sequences = d.sequences ? d.sequences : d.m, page = d.kv_heads * slots * size;
    const int64_t strides[][3] = {[HEADS_FIRST] = {page, slots * size, size},
                                  [SLOTS_FIRST] = {page, size, d.kv_heads * size},
                                  [KV_IN_PAGE] = {2 * page, size, d.kv_heads * size},
                                  [KV_IN_HEAD] = {2 * page, 2 * slots * size, 2 * size}};
    d.struct_size = sizeof d;
    d.min_m = d.min_m ? d.min_m : d.m;
    d.page_stride = strides[order][0], d.head_stride = strides[order][1];
    d.token_stride = strides[order][2];
    d.pages = sequences * each + (d.page_size ? 3 : 0);
    d.table_stride = each + 1;
    d.ldq = d.ldk = d.ldv = (d.heads + 2 * d.kv_heads) * size + 8;
    d.ldo = d.heads * size + 16;
    d.rotary_size = d.rotary && !d.rotary_size ? size : d.rotary_size;
    d.scale = d.scale != 0 ? d.scale : 1 / sqrtf((float)size);
    d.epsilon = 0.01F;
    return d;
}

void print_desc(const lathe_attention_desc *d) {
    print_message("M %ld..%ld, %ldx%ldx%ld %s, flags 0x%lx, context %ld, pages of %ld, strides %ld "
                  "%ld %ld, window %ld, cap %g, rotary %d of %ld\n",
                  d->min_m, d->m, d->heads, d->kv_heads, d->head_size, lathe_dtype_name(d->dtype),
                  d->flags, d->context, d->page_size, d->page_stride, d->head_stride,
                  d->token_stride, d->window, d->soft_cap, d->rotary, d->rotary_size);
}

void print_batch(const scene *it) {
    print_message("  rows and length of each sequence:");
    for (int64_t i = 0; i < MIN(it->sequences, 24); i++)
        print_message(" [%d, %d) %d;", it->starts[i], it->starts[i + 1], it->lengths[i]);
    print_message("\n");
}

static int64_t length_of(const scene *it, int64_t sequence) {
    const int32_t length = it->lengths[sequence];
    return length >= 0 && length <= it->desc.context ? length : 0;
}

static int64_t start_of(const scene *it, int64_t sequence) {
    return MIN(MAX(it->starts[sequence], 0), it->m);
}

token token_at(const scene *it, int64_t row) {
    for (int64_t i = 0; i < it->sequences; i++)
        if (row >= start_of(it, i) && row < start_of(it, i + 1))
            return (token){i, length_of(it, i) - (start_of(it, i + 1) - row), length_of(it, i)};
    return (token){.sequence = -1};
}

size_t cache_place(const scene *it, bool values, int64_t sequence, int64_t position, int64_t head) {
    const lathe_attention_desc *d = &it->desc;
    const int64_t page =
        d->page_size ? it->table[sequence * d->table_stride + position / d->page_size] : sequence;
    if (page < 0 || page >= d->pages)
        return 0;
    const int64_t index =
        page * d->page_stride + head * d->head_stride + position % slots_of(d) * d->token_stride;
    return (values ? it->args.v_cache_offset : it->args.k_cache_offset) +
           (size_t)index * cached_size(d);
}

/* About half of a ragged batch decodes, and some of it has no token at all. */
static void choose_starts(scene *it, batch_kind kind, uint64_t *seed) {
    const bool ragged = has(&it->desc, LATHE_ATTENTION_RAGGED);
    int64_t row = ragged && kind == BATCH_BROKEN ? it->m / 8 : 0;
    for (int64_t i = 0; i < it->sequences; i++) {
        it->starts[i] = (int32_t)row;
        const int64_t left = it->m - row, turn = random_between(seed, 0, 7);
        const int64_t prompt = random_between(seed, 0, left);
        row += MIN(!ragged || turn < 3 ? 1 : turn == 3 ? 0 : turn == 4 ? 2 : prompt, left);
    }
    it->starts[it->sequences] = (int32_t)it->m;
    if (ragged && kind == BATCH_BROKEN)
        it->starts[it->sequences] = random_below(seed, 2) ? INT32_MAX : (int32_t)row;
}

static int64_t choose_length(const scene *it, batch_kind kind, int64_t tokens, bool chosen,
                             uint64_t *seed) {
    static const int64_t edges[] = {1, 2, 15, 16, 17, 32, 33, 63, 64, 65, 127, 128, 129, 257};
    const int64_t context = it->desc.context, least = MIN(MAX(tokens, 1), context);
    const int64_t bad[] = {0, -1, context + 1, INT32_MIN, INT32_MAX, MIN(tokens / 2, context)};
    if (kind == BATCH_FULL || (kind == BATCH_SKEWED && chosen))
        return context;
    if (kind == BATCH_BROKEN && !chosen && random_below(seed, 2))
        return bad[random_below(seed, COUNT_OF(bad))];
    if (kind == BATCH_EDGES) {
        const int64_t edge = edges[random_below(seed, COUNT_OF(edges))];
        return MIN(MAX(edge, least), context);
    }
    return random_between(seed, least, kind == BATCH_SKEWED ? MIN(least + 20, context) : context);
}

/* The slots from here up to the length are the only ones that the run may read. */
static int64_t first_read(const scene *it, int64_t sequence) {
    const int64_t tokens = start_of(it, sequence + 1) - start_of(it, sequence);
    if (!tokens)
        return length_of(it, sequence);
    return it->desc.window ? MAX(length_of(it, sequence) - tokens + 1 - it->desc.window, 0) : 0;
}

static void choose_pages(scene *it, batch_kind kind, uint64_t *seed) {
    const lathe_attention_desc *d = &it->desc;
    const int32_t bad[] = {-1, (int32_t)d->pages, INT32_MAX, INT32_MIN};
    int32_t *shuffled = allocate_or_abort((size_t)d->pages * sizeof *shuffled);
    for (int32_t i = 0; i < d->pages; i++) {
        const int64_t other = random_between(seed, 0, i);
        shuffled[i] = other == i ? i : shuffled[other];
        shuffled[other] = i;
    }
    for (int64_t i = 0, used = 1; i < it->sequences * d->table_stride; i++) {
        const int64_t sequence = i / d->table_stride, first = i % d->table_stride * slots_of(d);
        const bool needed =
            first < length_of(it, sequence) && first + slots_of(d) > first_read(it, sequence);
        const int32_t wrong = bad[random_below(seed, COUNT_OF(bad))];
        if (needed)
            it->table[i] = kind == BATCH_BROKEN && !random_below(seed, 4)
                               ? wrong
                               : shuffled[used++ % d->pages];
        else
            it->table[i] = random_below(seed, 2) ? wrong : shuffled[0]; /* which is all NaN */
    }
    free(shuffled);
}

/* Heads are copied from random places in one stock of elements, which is quick. */
static void fill_cache(scene *it, uint64_t *seed) {
    enum { STOCK = 1 << 14 };
    const lathe_attention_desc *d = &it->desc;
    const size_t size = cached_size(d);
    unsigned char *stock = allocate_or_abort(STOCK * sizeof(float));
    float *values = random_elements(seed, STOCK, d->dtype);
    assert_ok(lathe_dtype_convert(stock, d->dtype, values, LATHE_F32, STOCK));
    for (size_t i = 0; size == 1 && i < STOCK; i++)
        stock[i] = (unsigned char)(random_below(seed, 127) | random_below(seed, 2) << 7);
    for (int64_t i = 0; i < it->sequences; i++) {
        const int64_t tokens = start_of(it, i + 1) - start_of(it, i);
        const int64_t end = length_of(it, i) - (has(d, LATHE_ATTENTION_APPEND) ? tokens : 0);
        for (int64_t position = first_read(it, i); position < end; position++)
            for (int64_t head = 0; head < 2 * d->kv_heads; head++) {
                const size_t place = cache_place(it, head % 2, i, position, head / 2);
                if (place)
                    memcpy(it->cache + place, stock + random_below(seed, STOCK - 256) * size,
                           (size_t)d->head_size * size);
            }
    }
    free(values);
    free(stock);
}

static void create_cache(scene *it, uint64_t *seed) {
    const lathe_attention_desc *d = &it->desc;
    const int64_t page = d->kv_heads * slots_of(d) * d->head_size, all = d->pages * page;
    const int64_t to_values = d->page_stride == page           ? all + GUARD
                              : d->head_stride == d->head_size ? page
                                                               : d->head_size;
    it->args.k_cache_offset = GUARD;
    it->args.v_cache_offset = GUARD + (size_t)to_values * cached_size(d);
    it->cache_bytes = (size_t)(2 * all + GUARD) * cached_size(d) + 2 * GUARD;
    it->cache = allocate_or_abort(it->cache_bytes);
    memset(it->cache, 0xff, it->cache_bytes);
    fill_cache(it, seed);
    assert_ok(lathe_buffer_create(it->f->stream,
                                  LATHE_BUFFER_DESC(.size = it->cache_bytes, .data = it->cache),
                                  &it->args.k_cache));
    it->args.v_cache = it->args.k_cache;
    if (has(d, LATHE_ATTENTION_FP8_CACHE))
        it->args.k_scale = 1.0F / 200, it->args.v_scale = 1.0F / 500;
}

void scene_reset_cache(const scene *it) {
    assert_ok(lathe_buffer_write(it->f->stream, it->args.k_cache, 0, it->cache, it->cache_bytes));
}

static void upload(const scene *it, host_matrix matrix, lathe_buffer **buffer, size_t *offset) {
    placed where;
    matrix.stride = matrix.stride ? matrix.stride : matrix.columns;
    upload_guarded(it->f, &matrix, 1, false, (placed *[]){&where});
    *buffer = where.buffer, *offset = where.offset;
}

static void upload_integers(const scene *it, const int32_t *numbers, int64_t count,
                            lathe_buffer **buffer, size_t *offset) {
    const size_t size = (size_t)count * sizeof *numbers;
    *offset = sizeof *numbers;
    assert_ok(
        lathe_buffer_create(it->f->stream, LATHE_BUFFER_DESC(.size = *offset + size), buffer));
    assert_ok(lathe_buffer_write(it->f->stream, *buffer, *offset, numbers, size));
}

static float *random_row(const scene *it, uint64_t *seed, int64_t count, float most,
                         lathe_dtype dtype, lathe_buffer **buffer, size_t *offset) {
    float *values = random_elements(seed, count, dtype);
    for (int64_t i = 0; i < count; i++)
        values[i] *= most;
    upload(it, (host_matrix){values, 1, count, .dtype = dtype}, buffer, offset);
    return values;
}

/* Q is large, so that a few keys matter in even a long context. */
static void create_inputs(scene *it, uint64_t *seed) {
    const lathe_attention_desc *d = &it->desc;
    lathe_attention_args *a = &it->args;
    const size_t kv_bytes = (size_t)(d->kv_heads * d->head_size) * lathe_dtype_size(d->dtype);
    it->qkv = random_elements(seed, it->m * d->ldq, d->dtype);
    for (int64_t i = 0; i < it->m * d->ldq; i++)
        it->qkv[i] *= i % d->ldq < d->heads * d->head_size ? 4 : 1;
    upload(it, (host_matrix){it->qkv, it->m, d->ldq, .dtype = d->dtype}, &a->q, &a->q_offset);
    if (has(d, LATHE_ATTENTION_APPEND)) {
        a->k = a->v = a->q;
        a->k_offset = a->q_offset + kv_bytes * (size_t)(d->heads / d->kv_heads);
        a->v_offset = a->k_offset + kv_bytes;
    }
    if (d->rotary)
        it->frequencies = random_row(it, seed, d->rotary_size / 2, 1, LATHE_F32, &a->frequencies,
                                     &a->frequencies_offset);
    if (has(d, LATHE_ATTENTION_QK_NORM))
        it->q_norm = random_row(it, seed, d->head_size, 4, d->dtype, &a->q_norm, &a->q_norm_offset);
    if (has(d, LATHE_ATTENTION_QK_NORM) && has(d, LATHE_ATTENTION_APPEND))
        it->k_norm = random_row(it, seed, d->head_size, 1, d->dtype, &a->k_norm, &a->k_norm_offset);
    if (has(d, LATHE_ATTENTION_SINKS))
        it->sinks = random_row(it, seed, d->heads, 8, LATHE_F32, &a->sinks, &a->sinks_offset);
}

void scene_create(const fixture *f, const lathe_attention_desc *d, batch_kind kind, uint64_t seed,
                  scene *it) {
    const bool ragged = has(d, LATHE_ATTENTION_RAGGED), full = kind == BATCH_FULL;
    const int64_t m = full ? d->m : random_between(&seed, d->min_m, d->m);
    const int64_t sequences = !ragged ? m
                              : full  ? d->sequences
                                      : random_between(&seed, (d->sequences + 1) / 2, d->sequences);
    *it =
        (scene){.f = f,
                .desc = *d,
                .m = m,
                .sequences = sequences,
                .lengths = allocate_or_abort((size_t)sequences * sizeof(int32_t)),
                .starts = allocate_or_abort((size_t)(sequences + 1) * sizeof(int32_t)),
                .table = allocate_or_abort((size_t)(sequences * d->table_stride) * sizeof(int32_t)),
                .args = *LATHE_ATTENTION_ARGS(.m = m, .sequences = ragged ? sequences : 0)};
    choose_starts(it, kind, &seed);
    const int64_t chosen = random_between(&seed, 0, sequences - 1);
    for (int64_t i = 0; i < sequences; i++)
        it->lengths[i] = (int32_t)choose_length(it, kind, start_of(it, i + 1) - start_of(it, i),
                                                i == chosen, &seed);
    choose_pages(it, kind, &seed);
    create_cache(it, &seed);
    create_inputs(it, &seed);
    lathe_attention_args *a = &it->args;
    upload_integers(it, it->lengths, sequences, &a->lengths, &a->lengths_offset);
    if (ragged)
        upload_integers(it, it->starts, sequences + 1, &a->starts, &a->starts_offset);
    if (d->page_size)
        upload_integers(it, it->table, sequences * d->table_stride, &a->page_table,
                        &a->page_table_offset);
    assert_ok(lathe_stream_synchronize(f->stream));
}

void scene_release(scene *it) {
    const lathe_attention_args *a = &it->args;
    lathe_buffer *const buffers[] = {a->q,      a->k_cache,    a->lengths,
                                     a->starts, a->page_table, a->frequencies,
                                     a->q_norm, a->k_norm,     a->sinks};
    void *const arrays[] = {it->lengths, it->starts, it->table, it->qkv,  it->frequencies,
                            it->q_norm,  it->k_norm, it->sinks, it->cache};
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        lathe_buffer_release(buffers[i]);
    for (size_t i = 0; i < COUNT_OF(arrays); i++)
        free(arrays[i]);
}
