#include "describe.h"

#include "bench/matmul/describe.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

int64_t favourite_experts(const bench_case *item) {
    return item->experts / 16 > item->top_k ? item->experts / 16 : item->top_k;
}

case_text experts_shape(const bench_case *item) {
    case_text shape;
    snprintf(shape.text, sizeof shape.text, "%dx%dx%dx%d", (int)item->experts, (int)item->top_k,
             (int)item->k, (int)item->n);
    return shape;
}

case_text experts_details(const bench_case *item) {
    case_text details = matmul_details(item);
    const size_t used = strlen(details.text);
    snprintf(details.text + used, sizeof details.text - used, ", %" PRId64 " token%s%s", item->m,
             item->m > 1 ? "s" : "", item->skew ? ", skewed" : "");
    return details;
}

json_t *experts_json(const bench_case *item) {
    // clang-format off
    return json_pack("{sI sI sI sI sI ss ss ss sb}",
        "m", (json_int_t)item->m,
        "experts", (json_int_t)item->experts,
        "top_k", (json_int_t)item->top_k,
        "width", (json_int_t)item->k,
        "inner", (json_int_t)item->n,
        "dtype", lathe_dtype_name(item->dtype),
        "weights", weights_name(&item->weights, item->dtype),
        "activation", activation_name(item->activation),
        "skew", item->skew);
    // clang-format on
}

bool experts_same_work(const bench_case *a, const bench_case *b) {
    return matmul_same_work(a, b) && a->experts == b->experts && a->top_k == b->top_k &&
           a->skew == b->skew;
}

double experts_flops(const bench_case *item) {
    return (double)item->top_k * matmul_flops(item);
}

/* Of `count` experts, where a token takes each with that chance. */
static double used_of(const bench_case *item, double count, double chance) {
    return count * (1 - pow(1 - chance, (double)item->m));
}

double experts_weight_bytes(const bench_case *item) {
    const double all = (double)item->experts, few = (double)favourite_experts(item);
    const double skewed = item->skew ? SKEWED_SHARE : 0,
                 even = (1 - skewed) * (double)item->top_k / all;
    return matmul_weight_bytes(item) *
           (used_of(item, few, even + skewed * (double)item->top_k / few) +
            used_of(item, all - few, even));
}

double experts_bytes(const bench_case *item) {
    const double token = (double)(3 * item->k + item->experts);
    return experts_weight_bytes(item) +
           (double)item->m * token * (double)lathe_dtype_size(item->dtype);
}
