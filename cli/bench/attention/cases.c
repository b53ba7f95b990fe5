#include "cases.h"

#include <inttypes.h>
#include <string.h>

enum { MAX_SIZES = 64, MAX_TOKENS = 1 << 20, MAX_CONTEXT = 1 << 30 };

const option attention_options[] = {
    {"attention", 0, "HEADSxKV_HEADSxSIZE", "a step of decoding over a paged cache; repeatable",
     LIST_OPTION(attention_selection, shapes)},
    {"context", 0, "N,N,...", "with --attention, the tokens in each of the --batch sequences",
     TEXT_OPTION(attention_selection, contexts)},
    {"prefill", 0, NULL, "with --attention, causal attention for all of those tokens",
     FLAG_OPTION(attention_selection, prefill)},
    {0},
};

case_text attention_shape(const bench_case *item) {
    case_text shape;
    snprintf(shape.text, sizeof shape.text, "%" PRId64 "x%" PRId64 "x%" PRId64, item->heads,
             item->kv_heads, item->head_size);
    return shape;
}

case_text attention_details(const bench_case *item) {
    case_text details;
    snprintf(details.text, sizeof details.text, "%s", lathe_dtype_name(item->dtype));
    return details;
}

json_t *attention_json(const bench_case *item) {
    // clang-format off
    return json_pack("{sI sI sI sI sI sI sb ss}",
        "m", (json_int_t)item->m,
        "heads", (json_int_t)item->heads,
        "kv_heads", (json_int_t)item->kv_heads,
        "head_size", (json_int_t)item->head_size,
        "batch", (json_int_t)item->sequences,
        "context", (json_int_t)item->context,
        "prefill", item->prefill,
        "dtype", lathe_dtype_name(item->dtype));
    // clang-format on
}

bool attention_same_work(const bench_case *a, const bench_case *b) {
    return strcmp(a->name, b->name) == 0;
}

double attention_flops(const bench_case *item) {
    const double keys = item->prefill ? (double)(item->context + 1) / 2 : (double)item->context;
    return 4 * (double)item->m * keys * (double)item->heads * (double)item->head_size;
}

static double head_bytes(const bench_case *item) {
    return (double)item->head_size * (double)lathe_dtype_size(item->dtype);
}

double attention_cache_bytes(const bench_case *item) {
    return 2 * (double)(item->sequences * item->context) * (double)item->kv_heads *
           head_bytes(item);
}

double attention_bytes(const bench_case *item) {
    return attention_cache_bytes(item) + 2 * (double)(item->m * item->heads) * head_bytes(item);
}

static int add_case(bench_case item, case_list *cases) {
    item.m = item.sequences * (item.prefill ? item.context : 1);
    if (item.m > MAX_TOKENS)
        return fail_usage("a run would have %" PRId64 " tokens, and attention takes up to %d",
                          item.m, MAX_TOKENS);
    if (cases->count == MAX_CASES)
        return fail("there are more than %d cases", MAX_CASES);
    snprintf(item.name, sizeof item.name, "%s-%s@%" PRId64 "x%" PRId64,
             item.prefill ? "prefill" : "decode", attention_shape(&item).text, item.sequences,
             item.context);
    return case_list_add(cases, &item) ? EXIT_OK : fail_no_memory();
}

static int read_shape(const char *text, bench_case *item) {
    int64_t sizes[3];
    if (parse_sizes(text, "xX", 1024, sizes, 3) != 3 || sizes[0] % sizes[1] || sizes[2] % 8 ||
        sizes[2] > 256)
        return fail_usage("--attention %s: give up to 1024 heads, a number of the cache's heads "
                          "that divides them, and a multiple of 8 up to 256, such as 32x8x128",
                          text);
    item->heads = sizes[0], item->kv_heads = sizes[1], item->head_size = sizes[2];
    return EXIT_OK;
}

static int read_sizes(const char *name, const char *text, int64_t most, int64_t sizes[MAX_SIZES],
                      size_t *count) {
    *count = parse_sizes(text, ",", most, sizes, MAX_SIZES);
    return *count ? EXIT_OK
                  : fail_usage("--%s %s: give up to %d sizes from 1 to %" PRId64
                               ", with commas between them",
                               name, text, MAX_SIZES, most);
}

static bool has_other_work(const selection *it) {
    return it->names.count || it->shapes.count || it->mlps.count || it->tables.count ||
           it->models.count || it->expert || it->weights || it->fp8_activations || it->activation ||
           it->gated || it->experts.count || it->skew || it->products || it->b_layout;
}

int select_attention(const attention_selection *chosen, const selection *common, case_list *cases) {
    if (!chosen->shapes.count)
        return fail_usage("--context and --prefill need --attention");
    if (!chosen->contexts)
        return fail_usage("--attention needs --context, such as --context 4096");
    if (has_other_work(common))
        return fail_usage("--attention cannot go with the options that describe a matmul");
    int64_t contexts[MAX_SIZES], batches[MAX_SIZES];
    size_t context_count, batch_count;
    CHECK(read_sizes("context", chosen->contexts, MAX_CONTEXT, contexts, &context_count));
    CHECK(read_sizes("batch", common->batch ? common->batch : "1", MAX_TOKENS, batches,
                     &batch_count));
    bench_case item = {.dtype = common->dtype ? common->dtype : LATHE_BF16,
                       .prefill = chosen->prefill};
    for (size_t shape = 0; shape < chosen->shapes.count; shape++) {
        CHECK(read_shape(chosen->shapes.items[shape], &item));
        for (size_t i = 0; i < batch_count * context_count; i++) {
            item.sequences = batches[i / context_count], item.context = contexts[i % context_count];
            CHECK(add_case(item, cases));
        }
    }
    return EXIT_OK;
}
