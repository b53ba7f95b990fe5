/* `lathe inspect` */
#include "support/cli.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { NAME_TEXT = 256, WIDEST_COLUMN = 72, DETAILS_TEXT = 96 };

typedef struct settings {
    bool json, tensors;
} settings;

typedef struct row {
    lathe_layer_info info;
    lathe_weights_desc desc; /* of one matrix; zeros unless it is quantised and usable */
} row;

typedef struct listing {
    const char *path;
    lathe_checkpoint *checkpoint;
    row *rows;
    size_t count;
    /* Of the layers that can be used, with each expert counted once. */
    uint64_t weights, bytes;
    size_t layers, refused;
} listing;

/* So that layer 10 follows layer 9. */
static int compare_rows(const void *left, const void *right) {
    return strverscmp(((const row *)left)->info.name, ((const row *)right)->info.name);
}

static int gather(listing *list) {
    list->count = lathe_checkpoint_layer_count(list->checkpoint);
    list->rows = calloc(list->count + 1, sizeof *list->rows);
    if (!list->rows)
        return fail_no_memory();
    for (size_t i = 0; i < list->count; i++) {
        row *each = &list->rows[i];
        const lathe_layer_info info = each->info = layer_at(list->checkpoint, i);
        each->desc.struct_size = sizeof each->desc;
        if (info.quantised && !info.problem)
            CHECK_LATHE(lathe_checkpoint_describe_weights(
                list->checkpoint, i, info.experts ? 0 : LATHE_WHOLE_LAYER, &each->desc));
        list->refused += info.problem != NULL;
        if (info.problem || info.bank)
            continue;
        list->layers++;
        list->weights +=
            (uint64_t)info.n * (uint64_t)info.k * (uint64_t)(info.experts ? info.experts : 1);
        list->bytes += info.size;
    }
    qsort(list->rows, list->count, sizeof *list->rows, compare_rows);
    return EXIT_OK;
}

static lathe_tensor_info tensor_info(const listing *list, size_t index) {
    lathe_tensor_info info = {.struct_size = sizeof info};
    lathe_checkpoint_get_tensor(list->checkpoint, index, &info);
    return info;
}

/* Whether the file chooses how many weights share a scale. The other formats fix it. */
static bool has_groups(const lathe_weights_desc *desc) {
    return (desc->format >= LATHE_WEIGHTS_FP8 && desc->format <= LATHE_WEIGHTS_AWQ) ||
           desc->format == LATHE_WEIGHTS_INT8_PACKED;
}

static const char *details(const row *layer, char text[DETAILS_TEXT]) {
    const lathe_weights_desc *desc = &layer->desc;
    char *end = text + sprintf(text, "%s", layer->info.layout ? "stored as [K, N]" : "");
    if (!has_groups(desc))
        return text;
    if (desc->group_rows == desc->n && !desc->group)
        end = stpcpy(end, "one scale");
    else if (desc->group_rows > 1)
        end += sprintf(end, "blocks of %" PRId64 "x%" PRId64, desc->group_rows,
                       desc->group ? desc->group : desc->k);
    else if (desc->group)
        end += sprintf(end, "groups of %" PRId64, desc->group);
    else
        end = stpcpy(end, "a scale a row");
    sprintf(end, "%s", desc->group_index.data ? ", act-order" : "");
    return text;
}

static const char *one_line(const char *given, char text[NAME_TEXT]) {
    snprintf(text, NAME_TEXT, "%s", *given ? given : "(no name)");
    for (char *at = text; (at = strchr(at, '\n'));)
        *at = '?';
    return make_printable(text);
}

static int widen(int width, const char *name) {
    const int length = (int)strnlen(name, WIDEST_COLUMN);
    return length > width ? length : width;
}

static void print_layer(const row *layer, int width) {
    const lathe_layer_info *info = &layer->info;
    char name[NAME_TEXT], format[NAME_TEXT], shape[72] = "?", bits[16] = "?", more[DETAILS_TEXT];
    if (info->n) {
        const int used = info->experts ? sprintf(shape, "%" PRId64 "x", info->experts) : 0;
        sprintf(shape + used, "%" PRId64 "x%" PRId64, info->n, info->k);
        snprintf(bits, sizeof bits, "%.2f", info->bits_per_weight);
    }
    printf("%-*s  %-17s %-11s %5s", width, one_line(info->name, name), shape,
           one_line(info->format, format), bits);
    if (info->problem)
        printf("  refused: %s", info->problem);
    else if (*details(layer, more))
        printf("  %s", more);
    putchar('\n');
}

static void print_layers(const listing *list) {
    int width = widen(0, "(no name)");
    for (size_t i = 0; i < list->count; i++)
        width = widen(width, list->rows[i].info.bank ? "" : list->rows[i].info.name);
    printf("%-*s  %-17s %-11s %5s\n", width, "Layer", "[Ex]NxK", "Format", "Bits");
    for (size_t i = 0; i < list->count; i++)
        if (!list->rows[i].info.bank)
            print_layer(&list->rows[i], width);
    char bytes[BYTES_TEXT];
    printf("\n%zu layer%s with %" PRIu64 " weights in %s", list->layers,
           list->layers == 1 ? "" : "s", list->weights, bytes_text(list->bytes, bytes));
    if (list->weights)
        printf(", %.2f bits a weight", 8.0 * (double)list->bytes / (double)list->weights);
    if (list->refused)
        printf("; %zu more refused", list->refused);
    putchar('\n');
}

static void print_tensors(const listing *list) {
    const size_t count = lathe_checkpoint_tensor_count(list->checkpoint);
    int width = widen(0, "(no name)");
    for (size_t i = 0; i < count; i++)
        width = widen(width, tensor_info(list, i).name);
    printf("%-*s  %-11s %10s  %s\n", width, "Tensor", "Type", "Size", "Shape");
    for (size_t i = 0; i < count; i++) {
        const lathe_tensor_info info = tensor_info(list, i);
        char name[NAME_TEXT], type[NAME_TEXT], bytes[BYTES_TEXT];
        printf("%-*s  %-11s %10s  [", width, one_line(info.name, name), one_line(info.type, type),
               bytes_text(info.size, bytes));
        for (size_t axis = 0; axis < info.rank; axis++)
            printf("%s%" PRId64, axis ? ", " : "", info.shape[axis]);
        puts("]");
    }
}

static json_t *integer_or_null(int64_t value) {
    return value ? json_integer(value) : json_null();
}

static json_t *json_layer(const row *layer) {
    const lathe_layer_info *info = &layer->info;
    const lathe_weights_desc *desc = &layer->desc;
    const bool grouped = has_groups(desc);
    const int64_t group = desc->group ? desc->group : desc->k;
    const int64_t rows = desc->group_rows ? desc->group_rows : 1;
    return json_pack("{s:o, s:o, s:o, s:o, s:o, s:o, s:I, s:o, s:o, s:b, s:s, s:o, s:o}", "name",
                     json_text(info->name), "format", json_text(info->format), "n",
                     integer_or_null(info->n), "k", integer_or_null(info->k), "experts",
                     integer_or_null(info->experts), "bits_per_weight",
                     info->n ? json_real(info->bits_per_weight) : json_null(), "bytes",
                     (json_int_t)info->size, "group", integer_or_null(grouped ? group : 0),
                     "group_rows", integer_or_null(grouped ? rows : 0), "act_order",
                     desc->group_index.data != NULL, "layout", info->layout ? "kn" : "nk", "bank",
                     json_text(info->bank), "problem", json_text(info->problem));
}

static json_t *json_tensor(const lathe_tensor_info *info) {
    json_t *shape = json_array();
    for (size_t axis = 0; axis < info->rank && shape; axis++) {
        if (json_array_append_new(shape, json_integer(info->shape[axis])) != 0) {
            json_decref(shape);
            shape = NULL;
        }
    }
    return json_pack("{s:o, s:o, s:o, s:I}", "name", json_text(info->name), "type",
                     json_text(info->type), "shape", shape, "bytes", (json_int_t)info->size);
}

static int print_report(const listing *list) {
    json_t *report = json_pack("{s:i, s:o, s:I, s:I, s:[], s:[]}", "schema", 1, "path",
                               json_text(list->path), "weights", (json_int_t)list->weights, "bytes",
                               (json_int_t)list->bytes, "layers", "tensors");
    json_t *layers = json_object_get(report, "layers"),
           *tensors = json_object_get(report, "tensors");
    bool whole = true;
    for (size_t i = 0; i < list->count; i++)
        whole &= json_array_append_new(layers, json_layer(&list->rows[i])) == 0;
    for (size_t i = 0; i < lathe_checkpoint_tensor_count(list->checkpoint); i++) {
        const lathe_tensor_info info = tensor_info(list, i);
        whole &= json_array_append_new(tensors, json_tensor(&info)) == 0;
    }
    if (whole)
        return print_json(stdout, report);
    json_decref(report);
    return fail_no_memory();
}

static int print(const settings *wanted, listing *list) {
    CHECK(gather(list));
    if (wanted->json)
        return print_report(list);
    if (wanted->tensors || list->count == 0)
        print_tensors(list);
    else
        print_layers(list);
    return EXIT_OK;
}

static int run(const void *given, text_list operands) {
    listing list = {.path = operands.items[0]};
    CHECK_LATHE(lathe_checkpoint_open(list.path, &list.checkpoint));
    const int status = print(given, &list);
    free(list.rows);
    lathe_checkpoint_release(list.checkpoint);
    return status;
}

static const option options[] = {
    {"tensors", 0, NULL, "list the tensors as they are stored, not the layers",
     FLAG_OPTION(settings, tensors)},
    {"json", 0, NULL, "print JSON, with both the layers and the tensors",
     FLAG_OPTION(settings, json)},
    {0},
};

const command inspect_command = {
    .name = "inspect",
    .summary = "list a checkpoint's layers, with their shapes and formats",
    .operands = "PATH",
    .description =
        "PATH is a Hugging Face folder, or a GGUF, safetensors or .npy file. A layer is a "
        "matrix of N outputs by K inputs, or a bank of E experts' matrices. Its bits a "
        "weight count its scales and zero points. A layer that Lathe cannot use is "
        "listed with the reason.",
    .min_operands = 1,
    .max_operands = 1,
    .options = options,
    COMMAND_SETTINGS(settings, 0),
    .examples = "lathe inspect Llama-3-8B-GPTQ\n"
                "lathe inspect model.gguf --json\n",
    .run = run,
};
