#include "selection.h"

#include "bench/experts/describe.h"
#include "bench/harness/random_weights.h"
#include "bench/matmul/describe.h"
#include "model.h"
#include "shapes_csv.h"
#include "support/text_file.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_BATCHES = 64 };

const option selection_options[] = {
    {"case", 0, "NAME", "a default case, or a pattern such as 'gemma4-*'; repeatable",
     LIST_OPTION(selection, names)},
    {"shape", 0, "MxNxK", "a product of [M,K] and [N,K]; repeatable",
     LIST_OPTION(selection, shapes)},
    {"mlp", 0, "MxWIDTHxINNER", "a gated MLP block with residual, as a dependent chain; repeatable",
     LIST_OPTION(selection, mlps)},
    {"experts", 0, "EXPERTSxCHOSENxWIDTHxINNER",
     "an expert block from its logits on, for --batch tokens (default 1); repeatable",
     LIST_OPTION(selection, experts)},
    {"skew", 0, NULL, "with --experts, send three tokens in four to a few experts",
     FLAG_OPTION(selection, skew)},
    {"shapes", 0, "FILE",
     "a CSV table with columns m, n, k and optional name and dtype; repeatable",
     LIST_OPTION(selection, tables)},
    {"model", 0, "FILE",
     "each distinct layer of a folder, GGUF or safetensors file, or PATH:LAYER; repeatable",
     LIST_OPTION(selection, models)},
    {"expert", 0, "I", "with --model, this expert of each bank (default 0)",
     TEXT_OPTION(selection, expert)},
    {"batch", 0, "M,M,...", "run every shape at each of these M (default for --model: 1)",
     TEXT_OPTION(selection, batch)},
    {"products", 0, "COUNT", "make every product a batched matmul of that many",
     TEXT_OPTION(selection, products)},
    {"b-layout", 0, NULL, "how dense weights lie (default nk)",
     CHOICE_OPTION(selection, b_layout, layout_choices)},
    {"dtype", 0, NULL, "the type of every case (default: its own, or bf16)",
     CHOICE_OPTION(selection, dtype, dtype_choices)},
    {"weights", 0, "FORMAT", "quantise every case's weights; int4, gptq and awq have groups of 128",
     CHOICE_OPTION(selection, weights, weights_choices)},
    {"activations", 0, NULL, "quantise A too, in the cases with fp8 weights",
     CHOICE_OPTION(selection, fp8_activations, fp8_choices)},
    {"activation", 0, NULL, "fuse this activation (default with --gated and --mlp: silu)",
     CHOICE_OPTION(selection, activation, activation_choices)},
    {"gated", 0, NULL, "the gated form, with two weight matrices of [N,K]",
     FLAG_OPTION(selection, gated)},
    {"own-kernels", 0, NULL, "keep Lathe from choosing the vendor's library",
     FLAG_OPTION(selection, own_kernels)},
    {0},
};

static const bench_case default_cases[] = {
    {.name = "gemma4-dense-pair", .m = 16, .n = 4224, .k = 2816, .dtype = LATHE_BF16},
    {.name = "gemma4-dense-down", .m = 16, .n = 2816, .k = 2112, .dtype = LATHE_BF16},
    {.name = "gemma4-query", .m = 16, .n = 4096, .k = 2816, .dtype = LATHE_BF16},
    {.name = "gemma4-global-query", .m = 16, .n = 8192, .k = 2816, .dtype = LATHE_BF16},
    {.name = "decode-bf16", .m = 1, .n = 4096, .k = 4096, .dtype = LATHE_BF16},
    {.name = "prefill-bf16", .m = 512, .n = 4096, .k = 4096, .dtype = LATHE_BF16},
    {.name = "decode-f16", .m = 1, .n = 4096, .k = 4096, .dtype = LATHE_F16},
};
enum { DEFAULT_COUNT = sizeof default_cases / sizeof *default_cases };

static int add(case_list *cases, const bench_case *item) {
    if (cases->count == MAX_CASES)
        return fail("there are more than %d cases", MAX_CASES);
    return case_list_add(cases, item) ? EXIT_OK : fail_no_memory();
}

static bool has_work(const case_list *cases, size_t from, const bench_case *item) {
    for (size_t i = from; i < cases->count; i++)
        if (matmul_same_work(&cases->items[i], item))
            return true;
    return false;
}

static int add_defaults(const char *pattern, case_list *cases) {
    char names[DEFAULT_COUNT * CASE_NAME_BYTES];
    size_t length = 0;
    bool matched = false;
    for (size_t i = 0; i < DEFAULT_COUNT; i++) {
        const bench_case *item = &default_cases[i];
        length += (size_t)snprintf(names + length, sizeof names - length, " %s", item->name);
        if (fnmatch(pattern, item->name, 0) != 0)
            continue;
        matched = true;
        if (!has_work(cases, 0, item))
            CHECK(add(cases, item));
    }
    return matched ? EXIT_OK : fail_usage("--case %s matches none of:%s", pattern, names);
}

/* Nobody asked for these by name, so one that the format cannot hold is no failure. */
static int add_defaults_that_fit(const selection *chosen, case_list *cases) {
    const weights_kind kind = weights_kind_chosen(chosen->weights);
    const int64_t multiple = weights_k_multiple(&kind);
    for (const bench_case *item = default_cases; item < default_cases + DEFAULT_COUNT; item++) {
        if (item->k % multiple)
            notice("left out %s: %s needs K to be a multiple of %" PRId64, item->name,
                   weights_kind_name(&kind), multiple);
        else
            CHECK(add(cases, item));
    }
    return EXIT_OK;
}

static int add_shape(const char *text, bool mlp, case_list *cases) {
    int64_t sizes[3];
    if (parse_sizes(text, "xX", INT32_MAX, sizes, 3) != 3)
        return fail_usage("--%s %s: give three sizes from 1 to %d, such as %s",
                          mlp ? "mlp" : "shape", text, INT32_MAX,
                          mlp ? "16x2816x2112" : "16x4096x2816");
    return add(cases, &(bench_case){.m = sizes[0],
                                    .n = sizes[mlp ? 2 : 1],
                                    .k = sizes[mlp ? 1 : 2],
                                    .gated = mlp,
                                    .mlp = mlp});
}

static int add_experts(const char *text, bool skew, case_list *cases) {
    int64_t sizes[4];
    if (parse_sizes(text, "xX", INT32_MAX / 2, sizes, 4) != 4 || sizes[0] > 1024 ||
        sizes[1] > sizes[0] || sizes[1] > 32)
        return fail_usage(
            "--experts %s: give the experts (up to 1024), how many of them a token chooses (up to "
            "32), the width and the inner size, such as 128x8x2048x768",
            text);
    return add(cases, &(bench_case){.m = 1,
                                    .n = sizes[3],
                                    .k = sizes[2],
                                    .gated = true,
                                    .mlp = true,
                                    .experts = sizes[0],
                                    .top_k = sizes[1],
                                    .skew = skew});
}

static int add_table(const char *path, bool needs_m, case_list *cases) {
    char *bytes, error[SHAPES_ERROR_BYTES];
    size_t size = 0;
    int status = read_small_file(path, SHAPES_MAX_BYTES, &bytes, &size);
    if (status == EXIT_OK && !shapes_csv_parse(path, bytes, size, needs_m, cases, error))
        status = fail("%s: %s", path, error);
    free(bytes);
    return status;
}

/* Cases from `first` on came from checkpoints, and a shape among them is not repeated. */
static int add_model(const char *spec, const selection *chosen, size_t first, case_list *cases) {
    case_list layers = {0};
    int status = model_cases(spec, chosen, &layers);
    for (size_t i = 0; i < layers.count && status == EXIT_OK; i++)
        if (!has_work(cases, first, &layers.items[i]))
            status = add(cases, &layers.items[i]);
    free(layers.items);
    return status;
}

static int gather(const selection *chosen, case_list *cases) {
    for (size_t i = 0; i < chosen->names.count; i++)
        CHECK(add_defaults(chosen->names.items[i], cases));
    for (size_t i = 0; i < chosen->shapes.count; i++)
        CHECK(add_shape(chosen->shapes.items[i], false, cases));
    for (size_t i = 0; i < chosen->mlps.count; i++)
        CHECK(add_shape(chosen->mlps.items[i], true, cases));
    for (size_t i = 0; i < chosen->experts.count; i++)
        CHECK(add_experts(chosen->experts.items[i], chosen->skew, cases));
    for (size_t i = 0; i < chosen->tables.count; i++)
        CHECK(add_table(chosen->tables.items[i], !chosen->batch, cases));
    if (chosen->expert && !chosen->models.count)
        return fail_usage("--expert needs --model");
    const size_t first_weight = cases->count;
    for (size_t i = 0; i < chosen->models.count; i++)
        CHECK(add_model(chosen->models.items[i], chosen, first_weight, cases));
    return cases->count ? EXIT_OK : add_defaults_that_fit(chosen, cases);
}

/* `batch` is 0 to keep the case's own M. */
static bench_case completed(bench_case item, const selection *chosen, int64_t batch,
                            int64_t products) {
    item.products = products;
    item.b_layout = chosen->b_layout;
    item.m = batch ? batch : item.m;
    item.dtype = chosen->dtype ? chosen->dtype : item.dtype ? item.dtype : LATHE_BF16;
    if (chosen->weights)
        item.weights = weights_kind_chosen(chosen->weights);
    if (item.weights.format && !item.weights.dtype)
        item.weights.dtype = item.dtype == LATHE_F32 ? LATHE_BF16 : item.dtype;
    item.fp8_activations = chosen->fp8_activations && item.weights.format == LATHE_WEIGHTS_FP8;
    item.gated |= chosen->gated;
    item.activation = chosen->activation;
    if (item.gated && !item.activation)
        item.activation = LATHE_ACTIVATION_SILU;

    char name[CASE_NAME_BYTES];
    if (item.experts)
        snprintf(name, sizeof name, "experts-%s@%" PRId64, experts_shape(&item).text, item.m);
    else if (!item.name[0])
        snprintf(name, sizeof name, "%s%s", item.mlp ? "mlp-" : "", matmul_shape(&item).text);
    else if (batch)
        snprintf(name, sizeof name, "%.136s@%" PRId64, item.name, batch);
    else
        return item;
    case_set_name(&item, name, strlen(name));
    return item;
}

static int check_combination(const selection *chosen) {
    const bool blocks = chosen->mlps.count || chosen->experts.count;
    if (chosen->skew && !chosen->experts.count)
        return fail_usage("--skew needs --experts");
    if (chosen->experts.count &&
        (chosen->names.count || chosen->shapes.count || chosen->mlps.count ||
         chosen->tables.count || chosen->models.count))
        return fail_usage("--experts cannot go with other cases");
    if (chosen->experts.count && chosen->fp8_activations)
        return fail_usage("an expert block does not quantise its activations");
    if (blocks && (chosen->products || chosen->b_layout))
        return fail_usage("--products and --b-layout are for single products, not blocks");
    if (chosen->b_layout && (chosen->weights || chosen->models.count))
        return fail_usage("--b-layout is for dense weights of your own shapes");
    return EXIT_OK;
}

int select_cases(const selection *chosen, case_list *cases) {
    int64_t batches[MAX_BATCHES] = {0};
    const size_t batch_count =
        chosen->batch ? parse_sizes(chosen->batch, ",", INT32_MAX, batches, MAX_BATCHES) : 1;
    if (!batch_count)
        return fail_usage("--batch %s: give up to %d sizes from 1 to %d, such as 1,16",
                          chosen->batch, MAX_BATCHES, INT32_MAX);
    int64_t products = 0;
    if (chosen->products && parse_sizes(chosen->products, ",", INT32_MAX, &products, 1) != 1)
        return fail_usage("--products %s: give a count from 1 to %d", chosen->products, INT32_MAX);
    CHECK(check_combination(chosen));
    case_list shapes = {0};
    int status = gather(chosen, &shapes);
    bool quantises = false;
    for (size_t i = 0; i < shapes.count * batch_count && status == EXIT_OK; i++) {
        const bench_case item =
            completed(shapes.items[i / batch_count], chosen, batches[i % batch_count], products);
        status = add(cases, &item);
        quantises |= item.fp8_activations;
    }
    free(shapes.items);
    if (status == EXIT_OK && chosen->fp8_activations && !quantises)
        return fail_usage("--activations fp8 needs fp8 weights: --weights fp8 or fp8-block, or a "
                          "--model that has some");
    return status;
}
