#include "describe.h"

#include "bench/harness/random_weights.h"

#include <inttypes.h>

const char *activation_name(lathe_activation activation) {
    return activation ? choice_name(activation_choices, (int)activation) : "none";
}

const char *weights_name(const weights_kind *kind, lathe_dtype dtype) {
    return kind->format ? weights_kind_name(kind) : lathe_dtype_name(dtype);
}

const char *activations_name(bool fp8, lathe_dtype dtype) {
    return fp8 ? "fp8" : lathe_dtype_name(dtype);
}

bool matmul_same_work(const bench_case *a, const bench_case *b) {
    return a->m == b->m && a->n == b->n && a->k == b->k && a->dtype == b->dtype &&
           a->activation == b->activation && a->gated == b->gated && a->mlp == b->mlp &&
           a->products == b->products && a->b_layout == b->b_layout &&
           a->fp8_activations == b->fp8_activations && weights_kind_equal(&a->weights, &b->weights);
}

case_text matmul_shape(const bench_case *item) {
    case_text shape;
    snprintf(shape.text, sizeof shape.text, "%" PRId64 "x%" PRId64 "x%" PRId64, item->m,
             item->mlp ? item->k : item->n, item->mlp ? item->n : item->k);
    return shape;
}

case_text matmul_details(const bench_case *item) {
    case_text details;
    char products[32] = "";
    if (item->products)
        snprintf(products, sizeof products, ", %" PRId64 " products", item->products);
    snprintf(details.text, sizeof details.text, "%s%s%s%s%s%s%s%s%s", lathe_dtype_name(item->dtype),
             item->fp8_activations ? " as fp8" : "", item->weights.format ? " on " : "",
             item->weights.format ? weights_kind_name(&item->weights) : "",
             item->gated ? " gated" : "", item->activation ? " " : "",
             item->activation ? activation_name(item->activation) : "", item->b_layout ? " kn" : "",
             products);
    return details;
}

double matmul_products(const bench_case *item) {
    return item->products ? (double)item->products : 1;
}

static double weight_count(const bench_case *item) {
    return matmul_products(item) * (double)item->n * (double)item->k *
           (1 + item->gated + item->mlp);
}

double matmul_flops(const bench_case *item) {
    return 2 * (double)item->m * weight_count(item);
}

double matmul_weight_bytes(const bench_case *item) {
    if (!item->weights.format)
        return weight_count(item) * (double)lathe_dtype_size(item->dtype);
    return matmul_products(item) *
               weights_file_bytes(&item->weights, item->n << item->gated, item->k) +
           (item->mlp ? weights_file_bytes(&item->weights, item->k, item->n) : 0);
}

double matmul_bytes(const bench_case *item) {
    const double row = (double)(item->k + (item->mlp ? item->k : item->n));
    return matmul_weight_bytes(item) +
           matmul_products(item) * (double)item->m * row * (double)lathe_dtype_size(item->dtype);
}

json_t *matmul_json(const bench_case *item) {
    // clang-format off
    return json_pack("{sI sI sI ss ss ss ss sb sb sI ss}",
        "m", (json_int_t)item->m,
        "n", (json_int_t)item->n,
        "k", (json_int_t)item->k,
        "dtype", lathe_dtype_name(item->dtype),
        "weights", weights_name(&item->weights, item->dtype),
        "activations", activations_name(item->fp8_activations, item->dtype),
        "activation", activation_name(item->activation),
        "gated", item->gated,
        "mlp", item->mlp,
        "products", (json_int_t)matmul_products(item),
        "b_layout", choice_name(layout_choices, (int)item->b_layout));
    // clang-format on
}
