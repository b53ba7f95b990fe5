#include "describe.h"

#include "support/cli.h"

#include <inttypes.h>

const char *activation_name(lathe_activation activation) {
    return activation ? choice_name(activation_choices, (int)activation) : "none";
}

bool matmul_same_work(const bench_case *a, const bench_case *b) {
    return a->m == b->m && a->n == b->n && a->k == b->k && a->dtype == b->dtype &&
           a->activation == b->activation && a->gated == b->gated && a->mlp == b->mlp;
}

case_text matmul_shape(const bench_case *item) {
    case_text shape;
    snprintf(shape.text, sizeof shape.text, "%" PRId64 "x%" PRId64 "x%" PRId64, item->m,
             item->mlp ? item->k : item->n, item->mlp ? item->n : item->k);
    return shape;
}

case_text matmul_details(const bench_case *item) {
    case_text details;
    snprintf(details.text, sizeof details.text, "%s%s%s%s", lathe_dtype_name(item->dtype),
             item->gated ? " gated" : "", item->activation ? " " : "",
             item->activation ? activation_name(item->activation) : "");
    return details;
}

static double weight_count(const bench_case *item) {
    return (double)item->n * (double)item->k * (1 + item->gated + item->mlp);
}

double matmul_flops(const bench_case *item) {
    return 2 * (double)item->m * weight_count(item);
}

double matmul_bytes(const bench_case *item) {
    const double row = (double)(item->k + (item->mlp ? item->k : item->n));
    return (weight_count(item) + (double)item->m * row) * (double)lathe_dtype_size(item->dtype);
}

json_t *matmul_json(const bench_case *item) {
    // clang-format off
    return json_pack("{sI sI sI ss ss sb sb}",
        "m", (json_int_t)item->m,
        "n", (json_int_t)item->n,
        "k", (json_int_t)item->k,
        "dtype", lathe_dtype_name(item->dtype),
        "activation", activation_name(item->activation),
        "gated", item->gated,
        "mlp", item->mlp);
    // clang-format on
}
