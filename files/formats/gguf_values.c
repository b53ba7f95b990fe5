#include "formats/gguf_values.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_VALUES = 1 << 24, MAX_STRING_BYTES = 100000000, MAX_DEPTH = 8 };

typedef enum value_type {
    VALUE_U8,
    VALUE_I8,
    VALUE_U16,
    VALUE_I16,
    VALUE_U32,
    VALUE_I32,
    VALUE_F32,
    VALUE_BOOL,
    VALUE_STRING,
    VALUE_ARRAY,
    VALUE_U64,
    VALUE_I64,
    VALUE_F64,
    VALUE_TYPES,
} value_type;

/* A string's and an array's are the sizes of empty ones. */
static const size_t value_sizes[VALUE_TYPES] = {1, 1, 2, 2, 4, 4, 4, 1, 8, 12, 8, 8, 8};

static const unsigned char *take(gguf_reader *in, uint64_t size) {
    if (in->status == LATHE_OK && size > in->file->size - in->at)
        in->status =
            FAIL_DAMAGED(in->file, "%s", "it ends in its header. Was a download cut short?");
    if (in->status != LATHE_OK)
        return NULL;
    in->at += (size_t)size;
    return in->file->bytes + in->at - size;
}

uint64_t gguf_number(gguf_reader *in, size_t size) {
    const unsigned char *bytes = take(in, size);
    return bytes ? little_endian(bytes, size) : 0;
}

uint64_t gguf_count(gguf_reader *in, size_t least_bytes, uint64_t limit, const char *what) {
    const uint64_t count = gguf_number(in, 8);
    if (count > (in->file->size - in->at) / least_bytes)
        in->status = FAIL_DAMAGED(in->file,
                                  "it claims %" PRIu64
                                  " %s, more than it has room for. Was a download cut short?",
                                  count, what);
    else if (count > limit)
        in->status =
            FAIL_DAMAGED(in->file, "it claims %" PRIu64 " %s, more than the limit of %" PRIu64,
                         count, what, limit);
    return in->status == LATHE_OK ? count : 0;
}

gguf_string gguf_string_up_to(gguf_reader *in, uint64_t limit, const char *what) {
    const uint64_t length = gguf_count(in, 1, limit, what);
    const char *bytes = (const char *)take(in, length);
    return (gguf_string){bytes ? bytes : "", (size_t)length};
}

static gguf_string read_string(gguf_reader *in) {
    return gguf_string_up_to(in, MAX_STRING_BYTES, "bytes in a string");
}

static value_type read_type(gguf_reader *in) {
    const uint64_t type = gguf_number(in, 4);
    if (type < VALUE_TYPES)
        return (value_type)type;
    in->status = FAIL_DAMAGED(in->file, "a key's value has the unknown type %" PRIu64, type);
    return VALUE_U8;
}

static uint64_t read_array_start(gguf_reader *in, int depth, value_type *type) {
    if (in->status == LATHE_OK && depth == MAX_DEPTH)
        in->status = FAIL_DAMAGED(in->file, "its arrays are nested more than %d deep", MAX_DEPTH);
    *type = read_type(in);
    const uint64_t count =
        gguf_count(in, value_sizes[*type], MAX_VALUES - in->values, "values in an array");
    in->values += count;
    return count;
}

static void skip(gguf_reader *in, value_type type, uint64_t count, int depth) {
    if (type != VALUE_STRING && type != VALUE_ARRAY) {
        take(in, count * value_sizes[type]);
        return;
    }
    for (; count && in->status == LATHE_OK; count--) {
        if (type == VALUE_STRING) {
            read_string(in);
        } else {
            value_type inner;
            const uint64_t length = read_array_start(in, depth, &inner);
            skip(in, inner, length, depth + 1);
        }
    }
}

void gguf_skip_value(gguf_reader *in) {
    skip(in, read_type(in), 1, 0);
}

/* JSON has no infinity or NaN. */
static json_t *real_value(double value) {
    return isnan(value) ? json_null() : json_real(isinf(value) ? nextafter(value, 0) : value);
}

static json_t *number_value(value_type type, uint64_t bits) {
    const union {
        uint32_t bits;
        float value;
    } single = {(uint32_t)bits};
    const union {
        uint64_t bits;
        double value;
    } wide = {bits};
    switch (type) {
    case VALUE_I8: return json_integer((int8_t)bits);
    case VALUE_I16: return json_integer((int16_t)bits);
    case VALUE_I32: return json_integer((int32_t)bits);
    case VALUE_I64: return json_integer((int64_t)bits);
    case VALUE_F32: return real_value(single.value);
    case VALUE_F64: return real_value(wide.value);
    case VALUE_BOOL: return json_boolean(bits);
    default: return bits > INT64_MAX ? json_real((double)bits) : json_integer((int64_t)bits);
    }
}

static json_t *checked(gguf_reader *in, json_t *value) {
    if (!value && in->status == LATHE_OK)
        in->status = FAIL_NO_MEMORY(in->file->path);
    if (in->status == LATHE_OK)
        return value;
    json_decref(value);
    return NULL;
}

json_t *gguf_json_string(gguf_reader *in, gguf_string string) {
    json_t *value = json_stringn(string.bytes, string.length);
    char *ascii = value ? NULL : malloc(string.length + 1);
    if (ascii) {
        for (size_t i = 0; i < string.length; i++)
            ascii[i] = (char)(string.bytes[i] & 0x80 ? '?' : string.bytes[i]);
        value = json_stringn(ascii, string.length);
        free(ascii);
    }
    return checked(in, value);
}

static json_t *convert(gguf_reader *in, value_type type, int depth) {
    if (type == VALUE_STRING)
        return gguf_json_string(in, read_string(in));
    if (type != VALUE_ARRAY)
        return checked(in, number_value(type, gguf_number(in, value_sizes[type])));
    json_t *array = json_array();
    for (uint64_t count = read_array_start(in, depth, &type); count && array; count--) {
        if (json_array_append_new(array, convert(in, type, depth + 1)) != 0) {
            json_decref(array);
            array = NULL;
        }
    }
    return checked(in, array);
}

json_t *gguf_value(gguf_reader *in) {
    return convert(in, read_type(in), 0);
}
