#include "reference.h"

#include "base/util.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_HEAD = 256, PRINTED_FAULTS = 4 };

/* The most that one rounding changes a number by, over its size. For f32 it is what a few do. */
static double roundoff(lathe_dtype dtype) {
    return dtype == LATHE_BF16 ? 0x1p-8 : dtype == LATHE_F16 ? 0x1p-11 : 0x1p-18;
}

static float e4m3_value(unsigned char code) {
    const int exponent = code >> 3 & 15, fraction = code & 7;
    const float size = ldexpf((float)(exponent ? 8 + fraction : 2 * fraction), exponent - 10);
    return (code & 127) == 127 ? NAN : code & 128 ? -size : size;
}

static double scale_of_cache(const scene *s, bool values) {
    return cached_size(&s->desc) > 1 ? 1 : values ? s->args.v_scale : s->args.k_scale;
}

static void norm_and_rotate(const scene *s, const float *weights, int64_t position, double *x) {
    const lathe_attention_desc *d = &s->desc;
    double squares = 0;
    for (int64_t i = 0; i < d->head_size; i++)
        squares += x[i] * x[i];
    for (int64_t i = 0; weights && i < d->head_size; i++)
        x[i] *= weights[i] / sqrt(squares / (double)d->head_size + d->epsilon);
    for (int64_t j = 0; j < d->rotary_size / 2; j++) {
        const bool halves = d->rotary == LATHE_ROTARY_HALVES;
        double *a = &x[halves ? j : 2 * j], *b = a + (halves ? d->rotary_size / 2 : 1);
        const double angle = (float)position * s->frequencies[j], first = *a;
        *a = first * cos(angle) - *b * sin(angle);
        *b = first * sin(angle) + *b * cos(angle);
    }
}

/* Heads are counted through Q, K and V. */
static void prepared_head(const scene *s, int64_t row, int64_t head, double x[MAX_HEAD]) {
    const lathe_attention_desc *d = &s->desc;
    memset(x, 0, MAX_HEAD * sizeof *x);
    for (int64_t i = 0; i < d->head_size; i++)
        x[i] = s->qkv[row * d->ldq + head * d->head_size + i];
    if (head < d->heads + d->kv_heads)
        norm_and_rotate(s, head < d->heads ? s->q_norm : s->k_norm, token_at(s, row).position, x);
}

/* Counts wrong elements, and puts the head in `rest` back as it was before the run. */
static void check_appended(const reference *it, int64_t row, int64_t head, unsigned char *rest,
                           size_t *faults) {
    const scene *s = it->of;
    const lathe_attention_desc *d = &s->desc;
    const token t = token_at(s, row);
    const bool values = head >= d->kv_heads;
    if (t.sequence < 0 || t.position < 0)
        return;
    const size_t size = cached_size(d);
    const size_t place = cache_place(s, values, t.sequence, t.position, head % d->kv_heads);
    double x[MAX_HEAD];
    prepared_head(s, row, d->heads + head, x);
    for (size_t i = 0; place && i < (size_t)d->head_size; i++) {
        const double got = it->cached[place / size + i], scale = scale_of_cache(s, values);
        const double wanted = size == 1 ? fmin(fmax(x[i] / scale, -448), 448) : x[i];
        const double rounding =
            size == 1 ? fmax(fabs(wanted) / 16, 0x1p-10) : fabs(wanted) * roundoff(d->dtype);
        if (!(fabs(got - wanted) <= rounding + 4e-6 / scale) && (*faults)++ < PRINTED_FAULTS)
            print_message("  row %ld appended %.8g to %s head %ld [%zu], but should have %.8g\n",
                          row, got, values ? "V" : "K", head % d->kv_heads, i, wanted);
    }
    memcpy(rest + place, s->cache + place, place ? (size_t)d->head_size * size : 0);
}

static bool is_cache_right(const reference *it) {
    const scene *s = it->of;
    unsigned char *rest = memcpy(allocate_or_abort(s->cache_bytes), it->cache, s->cache_bytes);
    size_t faults = 0;
    for (int64_t row = 0; s->desc.flags & LATHE_ATTENTION_APPEND && row < s->m; row++)
        for (int64_t head = 0; head < 2 * s->desc.kv_heads; head++)
            check_appended(it, row, head, rest, &faults);
    if (memcmp(rest, s->cache, s->cache_bytes) != 0)
        print_message("  it wrote to the cache where it had nothing to append\n"), faults++;
    free(rest);
    return faults == 0;
}

bool reference_read_cache(reference *it) {
    const scene *s = it->of;
    const lathe_attention_desc *d = &s->desc;
    unsigned char *cache = allocate_or_abort(s->cache_bytes);
    assert_ok(lathe_buffer_read(s->f->stream, s->args.k_cache, 0, cache, s->cache_bytes));
    if (it->cache && memcmp(cache, it->cache, s->cache_bytes) == 0) {
        free(cache);
        return true;
    }
    reference_release(it);
    const size_t count = s->cache_bytes / cached_size(d), heads = (size_t)(s->m * d->heads);
    it->cache = cache;
    it->cached = allocate_or_abort(count * sizeof *it->cached);
    it->results = allocate_or_abort(heads * (size_t)d->head_size * sizeof *it->results);
    it->known = memset(allocate_or_abort(heads), 0, heads);
    if (cached_size(d) > 1)
        assert_ok(lathe_dtype_convert(it->cached, LATHE_F32, cache, d->dtype, count));
    for (size_t i = 0; cached_size(d) == 1 && i < count; i++)
        it->cached[i] = e4m3_value(cache[i]);
    const bool right = is_cache_right(it);
    if (!right)
        reference_release(it);
    return right;
}

void reference_release(reference *it) {
    free(it->cache);
    free(it->cached);
    free(it->results);
    free(it->known);
    *it = (reference){.of = it->of};
}

static const float *cached_head(const reference *it, bool values, token t, int64_t key,
                                int64_t head) {
    static const float zeros[MAX_HEAD];
    const lathe_attention_desc *d = &it->of->desc;
    const size_t place =
        cache_place(it->of, values, t.sequence, key, head / (d->heads / d->kv_heads));
    return place ? it->cached + place / cached_size(d) : zeros;
}

static void rounded_query(const scene *s, int64_t row, int64_t head, float q[MAX_HEAD]) {
    double exact[MAX_HEAD];
    float rounded[MAX_HEAD];
    prepared_head(s, row, head, exact);
    for (size_t i = 0; i < MAX_HEAD; i++)
        q[i] = (float)exact[i];
    assert_ok(lathe_dtype_convert(rounded, s->desc.dtype, q, LATHE_F32, MAX_HEAD));
    assert_ok(lathe_dtype_convert(q, LATHE_F32, rounded, s->desc.dtype, MAX_HEAD));
}

/* Tensor cores take each weight rounded to the type. Those errors are independent, so the tolerance
 * follows the root of the terms' squares: about ten standard deviations, yet one key shows. */
static void attend(const reference *it, int64_t row, int64_t head, expectation *results) {
    const scene *s = it->of;
    const lathe_attention_desc *d = &s->desc;
    const token t = token_at(s, row);
    const bool causal = d->flags & LATHE_ATTENTION_CAUSAL || !(d->flags & LATHE_ATTENTION_RAGGED);
    float q[MAX_HEAD];
    rounded_query(s, row, head, q);
    double sums[MAX_HEAD] = {0}, squares[MAX_HEAD] = {0};
    double total = s->sinks ? exp((double)s->sinks[head]) : 0;
    for (int64_t key = d->window ? MAX(t.position + 1 - d->window, 0) : 0;
         key < (causal ? t.position + 1 : t.length); key++) {
        const float *k = cached_head(it, false, t, key, head);
        const float *v = cached_head(it, true, t, key, head);
        double score = 0;
        for (int64_t i = 0; i < d->head_size; i++)
            score += (double)q[i] * k[i];
        score *= d->scale * scale_of_cache(s, false);
        const double weight =
            exp(d->soft_cap != 0 ? d->soft_cap * tanh(score / d->soft_cap) : score);
        total += weight;
        for (int64_t i = 0; i < d->head_size; i++)
            sums[i] += weight * v[i], squares[i] += weight * v[i] * weight * v[i];
    }
    const double factor = total > 0 ? scale_of_cache(s, true) / total : 0;
    for (int64_t i = 0; i < d->head_size; i++) {
        const double size = (4 * sqrt(squares[i]) + 2 * fabs(sums[i])) * factor;
        results[i] = (expectation){sums[i] * factor, size * roundoff(d->dtype) + (size > 0) * 2e-7};
    }
}

expectation reference_result(reference *it, int64_t row, int64_t column) {
    const lathe_attention_desc *d = &it->of->desc;
    const int64_t head = column / d->head_size, index = row * d->heads + head;
    expectation *results = it->results + index * d->head_size;
    if (token_at(it->of, row).sequence < 0)
        return (expectation){UNTOUCHED, 0};
    if (!it->known[index])
        attend(it, row, head, results);
    it->known[index] = true;
    return results[column % d->head_size];
}
