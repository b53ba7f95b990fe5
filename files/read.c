/* Copying elements out, a chunk at a time: position, then byte order, then type. */
#include "checkpoint.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { CHUNK = 1024 };

typedef union chunk {
    unsigned char bytes[CHUNK * 8];
    double f64[CHUNK];
    int8_t i8[CHUNK];
    int16_t i16[CHUNK];
    int32_t i32[CHUNK];
    int64_t i64[CHUNK];
    uint16_t u16[CHUNK];
    uint32_t u32[CHUNK];
    uint64_t u64[CHUNK];
} chunk;

/* A float of a sign, an exponent and a mantissa, but for its codes for infinity and NaN. */
static float small_float(unsigned code, unsigned exponent_bits, unsigned mantissa_bits, int bias) {
    const unsigned mantissa = code & ((1U << mantissa_bits) - 1);
    const int exponent = (int)(code >> mantissa_bits & ((1U << exponent_bits) - 1));
    const float magnitude = ldexpf((float)(exponent ? mantissa + (1U << mantissa_bits) : mantissa),
                                   (exponent ? exponent : 1) - bias - (int)mantissa_bits);
    return code >> (exponent_bits + mantissa_bits) ? -magnitude : magnitude;
}

static float e5m2_value(unsigned code) {
    if ((code & 0x7c) != 0x7c)
        return small_float(code, 5, 2, 15);
    return code & 3 ? NAN : code & 0x80 ? -INFINITY : INFINITY;
}

static long double exact_value(const chunk *stored, element_type type, size_t index) {
    const unsigned byte = stored->bytes[index];
    switch (type) {
    case TYPE_F64: return stored->f64[index];
    case TYPE_I8: return stored->i8[index];
    case TYPE_I16: return stored->i16[index];
    case TYPE_I32: return stored->i32[index];
    case TYPE_I64: return (long double)stored->i64[index];
    case TYPE_U16: return stored->u16[index];
    case TYPE_U32: return stored->u32[index];
    case TYPE_U64: return (long double)stored->u64[index];
    case TYPE_BOOL: return byte != 0;
    case TYPE_F8_E4M3: return (byte & 0x7f) == 0x7f ? NAN : small_float(byte, 4, 3, 7);
    case TYPE_F8_E5M2: return e5m2_value(byte);
    case TYPE_F8_E4M3FNUZ: return byte == 0x80 ? NAN : small_float(byte, 4, 3, 8);
    case TYPE_F8_E5M2FNUZ: return byte == 0x80 ? NAN : small_float(byte, 5, 2, 16);
    case TYPE_F8_E8M0: return byte == 0xff ? NAN : ldexpf(1, (int)byte - 127);
    case TYPE_F4: return small_float(byte, 2, 1, 1);
    default: return byte;
    }
}

/* An inexact result keeps its last bit set, so that rounding it again, to 16 bits, gives what
 * rounding once would have. */
static float round_to_odd(long double value) {
    float nearest = (float)value;
    uint32_t bits;
    memcpy(&bits, &nearest, sizeof bits);
    if (nearest != value && !isnan(nearest) && !(bits & 1))
        bits = (nearest > value) == (value > 0) ? bits - 1 : bits + 1;
    memcpy(&nearest, &bits, sizeof bits);
    return nearest;
}

static lathe_status convert(const chunk *stored, const type_info *from, size_t count,
                            lathe_dtype to, void *data) {
    if (type_dtype(from))
        return lathe_dtype_convert(data, to, stored, type_dtype(from), count);
    float floats[CHUNK];
    for (size_t i = 0; i < count; i++) {
        const long double value = exact_value(stored, from->element, i);
        floats[i] = to == LATHE_F32 ? (float)value : round_to_odd(value);
    }
    return lathe_dtype_convert(data, to, floats, LATHE_F32, count);
}

static uint64_t column_major_position(const tensor *source, uint64_t index) {
    uint64_t position = 0;
    for (size_t axis = source->rank; axis--;) {
        const uint64_t length = (uint64_t)source->shape[axis];
        position = position * length + index % length;
        index /= length;
    }
    return position;
}

static void reverse_bytes(unsigned char *bytes, size_t size) {
    for (size_t low = 0, high = size - 1; low < high; low++, high--) {
        const unsigned char byte = bytes[low];
        bytes[low] = bytes[high];
        bytes[high] = byte;
    }
}

/* Copies whole blocks in the tensor's own type. */
static void gather(const tensor *source, uint64_t first, uint64_t count, unsigned char *to) {
    const unsigned char *from = source->file->bytes + source->offset;
    const size_t block = source->type->block, size = source->type->block_bytes;
    if (source->column_major)
        for (uint64_t i = 0; i < count; i++)
            memcpy(to + i * size, from + column_major_position(source, first + i) * size, size);
    else
        memcpy(to, from + first / block * size, count / block * size);
    if (source->big_endian != HOST_IS_BIG_ENDIAN && block == 1) {
        const size_t number = source->type->element == TYPE_C64 ? size / 2 : size;
        for (uint64_t at = 0; at < count * size; at += number)
            reverse_bytes(to + at, number);
    }
}

/* Gives each element a byte. The even ones are in the low halves. */
static void gather_nibbles(const tensor *source, uint64_t first, size_t count, unsigned char *to) {
    const unsigned char *from = source->file->bytes + source->offset;
    for (uint64_t index = first; index < first + count; index++)
        *to++ = from[index / 2] >> (index % 2 * 4) & 0xf;
}

static lathe_status check_type(const tensor *source, lathe_dtype dtype) {
    const element_type element = source->type->element;
    const char *why = NULL;
    if (element == TYPE_UNKNOWN)
        why = strstr(source->type_name, "V2")
                  ? "If that is bfloat16, which .npy cannot name, save it as safetensors or f32"
                  : "Lathe does not know it";
    else if (dtype && element > TYPE_F4)
        why = "It can be read as it is, but not converted";
    return why ? FAIL(LATHE_ERROR_UNSUPPORTED, "%s%s%.200s has type '%.40s'. %s",
                      source->file->path, *source->name ? ":" : "", source->name, source->type_name,
                      why)
               : LATHE_OK;
}

static lathe_status check_range(const char *caller, const tensor *source, uint64_t first,
                                uint64_t count, unsigned step) {
    if (first > source->count || count > source->count - first)
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: %" PRIu64 " elements from %" PRIu64
                    " on pass the end of \"%.200s\", which has %" PRIu64,
                    caller, count, first, source->name, source->count);
    if (first % step || count % step)
        return FAIL(LATHE_ERROR_INVALID, "%s: %s is read in whole blocks of %u elements", caller,
                    source->type_name, step);
    return LATHE_OK;
}

lathe_status lathe_checkpoint_read_tensor(const lathe_checkpoint *checkpoint, size_t tensor,
                                          uint64_t first, uint64_t count, lathe_dtype dtype,
                                          void *data) {
    REQUIRE(checkpoint);
    TRY(check_index(__func__, "tensor", tensor, checkpoint->tensor_count));
    if (dtype && !lathe_dtype_size(dtype))
        return FAIL(LATHE_ERROR_INVALID, "%s: %d is not a lathe_dtype", __func__, (int)dtype);
    const struct tensor *source = &checkpoint->tensors[tensor];
    TRY(check_type(source, dtype));
    TRY(check_range(__func__, source, first, count, dtype ? 1 : source->type->block));
    if (count == 0)
        return LATHE_OK;
    REQUIRE(data);
    TRY(file_check_not_shortened(source->file));
    if (!dtype || dtype == type_dtype(source->type)) {
        gather(source, first, count, data);
        return LATHE_OK;
    }
    chunk stored = {0};
    for (uint64_t done = 0; done < count; done += CHUNK) {
        const size_t length = count - done < CHUNK ? (size_t)(count - done) : CHUNK;
        if (source->type->element == TYPE_F4)
            gather_nibbles(source, first + done, length, stored.bytes);
        else
            gather(source, first + done, length, stored.bytes);
        TRY(convert(&stored, source->type, length, dtype,
                    (char *)data + done * lathe_dtype_size(dtype)));
    }
    return LATHE_OK;
}
