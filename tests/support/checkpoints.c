#include "checkpoints.h"

#include "harness.h"
#include "process.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct stored_type {
    const char *name;
    uint32_t gguf_id;
    size_t block, bytes;
} stored_type;

static const stored_type types[] = {
    {"F32", 0, 1, 4},       {"F16", 1, 1, 2},       {"BF16", 30, 1, 2},    {"F64", 28, 1, 8},
    {"I8", 24, 1, 1},       {"I32", 26, 1, 4},      {"I64", 27, 1, 8},     {"U8", 0, 1, 1},
    {"U32", 0, 1, 4},       {"F8_E4M3", 0, 1, 1},   {"F8_E5M2", 0, 1, 1},  {"Q4_0", 2, 32, 18},
    {"Q5_0", 6, 32, 22},    {"Q8_0", 8, 32, 34},    {"Q2_K", 10, 256, 84}, {"Q4_K", 12, 256, 144},
    {"Q5_K", 13, 256, 176}, {"Q6_K", 14, 256, 210}, {"MXFP4", 39, 32, 17}, {"FUTURE", 99, 1, 1},
};

typedef struct item {
    char name[128], type[16], value[256];
} item;

/* Returns what follows the item, or NULL if there is none. */
static const char *next_item(const char *list, item *out) {
    int used = 0;
    const int fields =
        sscanf(list, " %127s %15s %255[^;]%n", out->name, out->type, out->value, &used);
    return fields == 3 ? list + used + (list[used] == ';') : NULL;
}

static size_t count_items(const char *list) {
    size_t count = 0;
    for (item each; (list = next_item(list, &each));)
        count++;
    return count;
}

static void add_bytes(file_bytes *out, const void *bytes, size_t size) {
    assert_true(size <= sizeof out->data - out->size);
    memcpy(out->data + out->size, bytes, size);
    out->size += size;
}

static void add_number(file_bytes *out, uint64_t number, size_t size) {
    for (size_t byte = 0; byte < size; byte++)
        add_bytes(out, &(unsigned char){(unsigned char)(number >> 8 * byte)}, 1);
}

static void add_text(file_bytes *out, const char *text) {
    add_bytes(out, text, strlen(text));
}

static uint64_t parse_value(const char *text, bool real, char **end) {
    if (!real)
        return (uint64_t)strtoll(text, end, 0);
    const union {
        float value;
        uint32_t bits;
    } number = {strtof(text, end)};
    return number.bits;
}

typedef struct shaped {
    const stored_type *type;
    size_t rank, dims[8];
} shaped;

/* Appends the tensor's bytes to `data`. */
static shaped add_tensor(file_bytes *data, const item *tensor, size_t number) {
    shaped out = {.type = types};
    while (strcmp(out.type->name, tensor->type) != 0)
        assert_true(++out.type < types + sizeof types / sizeof *types);
    size_t count = 1;
    for (char *at = (char *)tensor->value; *at >= '0' && *at <= '9'; at += *at == 'x')
        count *= out.dims[out.rank++] = strtoul(at, &at, 10);
    char *values = strchr(tensor->value, '='), *at = values;
    const size_t size = count / out.type->block * out.type->bytes;
    for (size_t done = 0; !values && done < size; done++)
        add_number(data, number, 1);
    for (size_t done = 0; values && done < count; done++) {
        add_number(data, parse_value(at + 1, strcmp(tensor->type, "F32") == 0, &at),
                   out.type->bytes);
        at = *at == ',' ? at : values;
    }
    return out;
}

const file_bytes *make_safetensors(const char *tensors) {
    static file_bytes file, header, data;
    file.size = header.size = data.size = 0;
    add_text(&header, "{");
    item each;
    for (size_t number = 1; (tensors = next_item(tensors, &each)); number++) {
        const size_t begin = data.size;
        const shaped stored = add_tensor(&data, &each, number);
        add_text(&header, format_text("%s\"%s\":{\"dtype\":\"%s\",\"shape\":[",
                                      number > 1 ? "," : "", each.name, each.type));
        for (size_t axis = 0; axis < stored.rank; axis++)
            add_text(&header, format_text("%s%zu", axis ? "," : "", stored.dims[axis]));
        add_text(&header, format_text("],\"data_offsets\":[%zu,%zu]}", begin, data.size));
    }
    add_text(&header, "}");
    add_number(&file, header.size, 8);
    add_bytes(&file, header.data, header.size);
    add_bytes(&file, data.data, data.size);
    return &file;
}

static void add_string(file_bytes *out, const char *text, size_t length) {
    add_number(out, length, 8);
    add_bytes(out, text, length);
}

static void add_key(file_bytes *out, const item *key) {
    static const stored_type numbers[] = {
        {"u16", 2, 1, 2}, {"u32", 4, 1, 4}, {"i32", 5, 1, 4}, {"f32", 6, 1, 4}, {"bool", 7, 1, 1}};
    enum { STRING = 8, ARRAY = 9 };
    add_string(out, key->name, strlen(key->name));
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) {
        if (strcmp(key->type, numbers[i].name) == 0) {
            add_number(out, numbers[i].gguf_id, 4);
            add_number(out, parse_value(key->value, *key->type == 'f', NULL), numbers[i].bytes);
            return;
        }
    }
    size_t count = 1;
    for (const char *at = key->value; *at; at++)
        count += *at == ',';
    const bool array = strcmp(key->type, "strings") == 0;
    add_number(out, ARRAY, array ? 4 : 0);
    add_number(out, STRING, 4);
    add_number(out, count, array ? 8 : 0);
    for (const char *at = key->value; count--; at += strcspn(at, ",") + 1)
        add_string(out, at, strcspn(at, ","));
}

const file_bytes *make_gguf(const char *keys, const char *tensors) {
    static file_bytes file, data;
    file.size = data.size = 0;
    add_text(&file, "GGUF");
    add_number(&file, 3, 4);
    add_number(&file, count_items(tensors), 8);
    add_number(&file, count_items(keys), 8);
    size_t alignment = 32;
    item each;
    while ((keys = next_item(keys, &each))) {
        add_key(&file, &each);
        if (strcmp(each.name, "general.alignment") == 0 && strtoul(each.value, NULL, 10))
            alignment = strtoul(each.value, NULL, 10);
    }
    for (size_t number = 1; (tensors = next_item(tensors, &each)); number++) {
        while (data.size % alignment)
            add_number(&data, 0, 1);
        const size_t offset = data.size;
        const shaped stored = add_tensor(&data, &each, number);
        add_string(&file, each.name, strlen(each.name));
        add_number(&file, stored.rank, 4);
        for (size_t axis = stored.rank; axis--;)
            add_number(&file, stored.dims[axis], 8);
        add_number(&file, stored.type->gguf_id, 4);
        add_number(&file, offset, 8);
    }
    while (data.size && file.size % alignment)
        add_number(&file, 0, 1);
    add_bytes(&file, data.data, data.size);
    return &file;
}

const char *put_bytes(const char *folder, const char *name, const file_bytes *bytes) {
    return put_file(folder, name, bytes->data, bytes->size);
}

const char *json_quotes(const char *text) {
    char *json = (char *)format_text("%s", text);
    for (char *at = json; (at = strchr(at, '\''));)
        *at = '"';
    return json;
}

const char *put_model_folder(const char *quantisation, const char *tensors) {
    const char *folder = temp_folder();
    put_bytes(folder, "model.safetensors", make_safetensors(tensors));
    if (quantisation)
        put_text(folder, "config.json",
                 json_quotes(format_text("{'quantization_config': %s}", quantisation)));
    return folder;
}
