#include "commands/run_arguments.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define TYPE_NAMES "f16, bf16, f32, f64, i8 to i64, u8 to u64 or bool"

static const choice roles[] = {{"in", ARGUMENT_IN},
                               {"inout", ARGUMENT_INOUT},
                               {"out", ARGUMENT_OUT},
                               {"rand", ARGUMENT_RANDOM},
                               {0}};

static bool parse_float(const char *text, tensor_type type, lathe_arg *value) {
    static const choice specials[] = {{"inf", 1}, {"-inf", -1}, {"nan", 0}, {0}};
    int sign;
    double number;
    if (parse_choice(text, specials, &sign))
        number = sign ? sign * (double)INFINITY : (double)NAN;
    else if (!parse_number(text, &number))
        return false;
    float single = (float)number;
    *value = type == TENSOR_F64 ? lathe_arg_f64(number) : lathe_arg_f32(single);
    if (type == TENSOR_F16 || type == TENSOR_BF16) {
        const lathe_dtype dtype = tensor_type_dtype(type);
        *value = lathe_arg_blank(LATHE_ARG_FLOAT, sizeof(uint16_t));
        if (lathe_dtype_convert(&value->value.u16, dtype, &single, LATHE_F32, 1) != LATHE_OK ||
            lathe_dtype_convert(&single, LATHE_F32, &value->value.u16, dtype, 1) != LATHE_OK)
            return false;
    }
    return type == TENSOR_F64 || !isfinite(number) || isfinite(single);
}

static bool parse_scalar(const char *text, tensor_type type, lathe_arg *value) {
    if (type == TENSOR_F64 || tensor_type_dtype(type) != LATHE_DTYPE_DEFAULT)
        return parse_float(text, type, value);
    const size_t size = tensor_type_size(type);
    uint64_t bits = type == TENSOR_BOOL ? 1 : UINT64_MAX >> (64 - 8 * size);
    if (tensor_type_name(type)[0] == 'i') {
        const int64_t max = (int64_t)(bits >> 1);
        int64_t number;
        if (!parse_integer(text, -max - 1, max, &number))
            return false;
        bits = (uint64_t)number;
    } else if (!parse_unsigned(text, bits, &bits)) {
        return false;
    }
    *value = size == 1   ? lathe_arg_u8((uint8_t)bits)
             : size == 2 ? lathe_arg_u16((uint16_t)bits)
             : size == 4 ? lathe_arg_u32((uint32_t)bits)
                         : lathe_arg_u64(bits);
    return true;
}

/* Cuts off the last field; "" if there is only one. */
static const char *cut_last(char *fields) {
    char *colon = strrchr(fields, ':');
    if (!colon)
        return "";
    *colon = '\0';
    return colon + 1;
}

/* The end of "FILE:TYPE:SHAPE" or all of "TYPE:SHAPE", in parsed->file. */
static int parse_new_buffer(const char *text, argument *parsed) {
    const bool has_file = parsed->role == ARGUMENT_OUT;
    const char *shape = cut_last(parsed->file);
    const char *type = has_file ? cut_last(parsed->file) : parsed->file;
    if (!*shape || !*type || !*parsed->file)
        return fail_usage("'%s' is not of the form %s", text,
                          has_file ? "out:FILE:TYPE:SHAPE, such as out:y.npy:f32:32x32"
                                   : "rand:TYPE:SHAPE, such as rand:bf16:1024");
    if (has_file && !tensor_destination_has_format(parsed->file))
        return fail_usage("%s", lathe_last_error());
    parsed->type = tensor_type_named(type);
    if (parsed->type == TENSOR_UNSUPPORTED)
        return fail_usage("in '%s', the type '%s' is not " TYPE_NAMES, text, type);
    parsed->shape.rank =
        (int)parse_sizes(shape, "xX", INT64_MAX, parsed->shape.dims, TENSOR_MAX_RANK);
    if (!parsed->shape.rank)
        return fail_usage("in '%s', the shape '%s' is not like 1024 or 32x32", text, shape);
    parsed->size = tensor_type_size(parsed->type);
    for (int i = 0; i < parsed->shape.rank; i++)
        if (__builtin_mul_overflow(parsed->size, parsed->shape.dims[i], &parsed->size))
            return fail_usage("'%s' has more bytes than an address can count", text);
    return EXIT_OK;
}

static bool parse_hex(const char *digits, unsigned char *bytes) {
    const size_t length = strlen(digits);
    if (!length || length % 2 || strspn(digits, "0123456789abcdefABCDEF") != length)
        return false;
    for (size_t i = 0; i < length; i += 2)
        bytes[i / 2] = (unsigned char)strtoul((char[]){digits[i], digits[i + 1], 0}, NULL, 16);
    return true;
}

static size_t align_up(size_t size, size_t alignment) {
    return (size + alignment - 1) / alignment * alignment;
}

/* Lays the fields out as a C struct. */
static int parse_fields(const char *text, char *fields, argument *parsed) {
    unsigned char *bytes = parsed->initial;
    size_t size = 0, alignment = 1;
    for (char *field; (field = strsep(&fields, ","));) {
        const char *number = cut_last(field);
        const tensor_type type = tensor_type_named(field);
        lathe_arg scalar;
        if (type != TENSOR_UNSUPPORTED) {
            if (!parse_scalar(number, type, &scalar))
                return fail_usage("in '%s', '%s' is not a number that %s can hold", text, number,
                                  field);
            size = align_up(size, scalar.size);
            memcpy(bytes + size, &scalar.value, scalar.size);
            size += scalar.size;
            alignment = scalar.size > alignment ? scalar.size : alignment;
        } else if (!*number && parse_hex(field, bytes + size)) {
            size += strlen(field) / 2;
        } else {
            return fail_usage("in '%s', '%s' is neither a scalar such as f32:0.5 nor pairs of hex "
                              "digits such as 0500ff",
                              text, field);
        }
    }
    parsed->value = lathe_arg_bytes(bytes, align_up(size, alignment));
    return EXIT_OK;
}

static int parse_bytes(const char *text, const char *fields, argument *parsed) {
    enum { MOST_BYTES_A_CHARACTER = 4 }; /* padding included */
    char *copy = strdup(fields);
    parsed->initial = calloc(strlen(fields) + 1, MOST_BYTES_A_CHARACTER);
    const int status =
        copy && parsed->initial ? parse_fields(text, copy, parsed) : fail_no_memory();
    free(copy);
    return status;
}

int argument_parse(const char *text, argument *parsed) {
    char kind[8] = "";
    const size_t length = strcspn(text, ":");
    if (text[length] && length < sizeof kind)
        memcpy(kind, text, length);
    const char *rest = text + length + (text[length] == ':');
    int role;
    if (*rest && parse_choice(kind, roles, &role)) {
        parsed->role = (argument_role)role;
        parsed->file = strdup(rest);
        if (!parsed->file)
            return fail_no_memory();
        return role == ARGUMENT_IN || role == ARGUMENT_INOUT ? EXIT_OK
                                                             : parse_new_buffer(text, parsed);
    }
    if (strcmp(text, "null") == 0) {
        parsed->value = lathe_arg_address(0);
        return EXIT_OK;
    }
    if (strcmp(kind, "bytes") == 0)
        return parse_bytes(text, rest, parsed);
    if (strcmp(kind, "local") == 0) {
        int64_t size;
        if (!parse_integer(rest, 1, INT32_MAX, &size))
            return fail_usage("in '%s', the size must be a number of bytes above 0", text);
        parsed->value = lathe_arg_local((size_t)size);
        return EXIT_OK;
    }
    const tensor_type type = tensor_type_named(kind);
    if (type == TENSOR_UNSUPPORTED)
        return fail_usage(
            "the argument '%s' is none of in:TENSOR, inout:TENSOR, out:FILE:TYPE:SHAPE, "
            "rand:TYPE:SHAPE, local:BYTES, bytes:FIELD,..., null and a scalar such as i32:5 or "
            "f32:0.5",
            text);
    if (!parse_scalar(rest, type, &parsed->value))
        return fail_usage("in '%s', '%s' is not a number that %s can hold", text, rest, kind);
    return EXIT_OK;
}

static int check_size(const argument *parsed, uint64_t max_bytes) {
    char shape[TENSOR_SHAPE_TEXT], size[BYTES_TEXT], limit[BYTES_TEXT];
    if (parsed->size > max_bytes)
        return fail("%s %s takes %s, and the device's largest buffer is %s",
                    tensor_type_name(parsed->type), tensor_shape_text(&parsed->shape, shape),
                    bytes_text(parsed->size, size), bytes_text(max_bytes, limit));
    return EXIT_OK;
}

static int read_tensor(argument *parsed, const tensor *source, uint64_t max_bytes) {
    parsed->type = source->type;
    parsed->shape = source->shape;
    parsed->size = source->size;
    if (!source->count)
        return fail("%s has no elements", parsed->file);
    CHECK(check_size(parsed, max_bytes));
    parsed->initial = tensor_load(source, source->type);
    if (!parsed->initial)
        return fail_file();
    /* NumPy's defaults, which few kernels take. */
    if (source->type == TENSOR_F64 || source->type == TENSOR_I64)
        notice("%s is %s, and is passed as such: the kernel must read it as %s", parsed->file,
               tensor_type_name(source->type), source->type == TENSOR_F64 ? "double" : "int64_t");
    parsed->name = strdup(source->name);
    return parsed->name ? EXIT_OK : fail_no_memory();
}

static const char *output_name(const argument *parsed) {
    return parsed->name && *parsed->name ? parsed->name : "out";
}

int argument_load(argument *parsed, uint64_t seed, uint64_t max_bytes) {
    if (parsed->role == ARGUMENT_IN || parsed->role == ARGUMENT_INOUT) {
        const tensor *source = tensor_open(parsed->file);
        const int status = source ? read_tensor(parsed, source, max_bytes) : fail_file();
        tensor_close(source);
        CHECK(status);
    } else if (parsed->role != ARGUMENT_VALUE) {
        CHECK(check_size(parsed, max_bytes));
        parsed->initial = calloc(parsed->size, 1);
        if (!parsed->initial)
            return fail_no_memory();
    }
    if (parsed->role == ARGUMENT_RANDOM)
        fill_random(parsed->initial, parsed->type, parsed->size / tensor_type_size(parsed->type),
                    seed);
    if (argument_is_output(parsed) && !tensor_check_destination(parsed->file, output_name(parsed)))
        return fail_file();
    return EXIT_OK;
}

int argument_store(const argument *parsed, lathe_stream *stream, lathe_buffer *buffer) {
    void *data = malloc(parsed->size);
    if (!data)
        return fail_no_memory();
    int status = lathe_buffer_read(stream, buffer, 0, data, parsed->size) == LATHE_OK
                     ? EXIT_OK
                     : fail_lathe();
    if (status == EXIT_OK &&
        !tensor_write(parsed->file, output_name(parsed), parsed->type, &parsed->shape, data))
        status = fail_file();
    free(data);
    return status;
}

void argument_free(argument *parsed) {
    free(parsed->file);
    free(parsed->name);
    free(parsed->initial);
}
