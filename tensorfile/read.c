/* Reading elements, a chunk at a time: byte order, then type, then position. */
#include "formats.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { CHUNK = 1 << 16 };

typedef struct chunk {
    union {
        unsigned char bytes[CHUNK * 8];
        double f64[CHUNK];
        int8_t i8[CHUNK];
        int16_t i16[CHUNK];
        int32_t i32[CHUNK];
        int64_t i64[CHUNK];
        uint16_t u16[CHUNK];
        uint32_t u32[CHUNK];
        uint64_t u64[CHUNK];
    } stored;
    float floats[CHUNK];
    unsigned char converted[CHUNK * sizeof(float)];
} chunk;

static long double exact_value(const chunk *work, tensor_type type, size_t index) {
    switch (type) {
    case TENSOR_F64: return work->stored.f64[index];
    case TENSOR_I8: return work->stored.i8[index];
    case TENSOR_I16: return work->stored.i16[index];
    case TENSOR_I32: return work->stored.i32[index];
    case TENSOR_I64: return (long double)work->stored.i64[index];
    case TENSOR_U16: return work->stored.u16[index];
    case TENSOR_U32: return work->stored.u32[index];
    case TENSOR_U64: return (long double)work->stored.u64[index];
    case TENSOR_BOOL: return work->stored.bytes[index] != 0;
    default: return work->stored.bytes[index];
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

/* Returns where the elements are, in the type `to`. */
static const unsigned char *convert(chunk *work, tensor_type from, tensor_type to, size_t count) {
    const void *values = work->stored.bytes;
    if (from == to)
        return values;
    if (!tensor_type_dtype(from)) {
        for (size_t i = 0; i < count; i++) {
            const long double value = exact_value(work, from, i);
            work->floats[i] = to == TENSOR_F32 ? (float)value : round_to_odd(value);
        }
        values = work->floats;
        from = TENSOR_F32;
    }
    lathe_dtype_convert(work->converted, (lathe_dtype)to, values, (lathe_dtype)from, count);
    return work->converted;
}

/* Visits a row-major array in column-major order. */
typedef struct column_walk {
    size_t position;
    size_t index[TENSOR_MAX_RANK], stride[TENSOR_MAX_RANK];
} column_walk;

static column_walk walk_start(const tensor_shape *shape) {
    column_walk walk = {0};
    size_t stride = 1;
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        walk.stride[axis] = stride;
        stride *= (size_t)shape->dims[axis];
    }
    return walk;
}

static size_t walk_next(column_walk *walk, const tensor_shape *shape) {
    const size_t position = walk->position;
    for (int axis = 0; axis < shape->rank; axis++) {
        walk->position += walk->stride[axis];
        if (++walk->index[axis] < (size_t)shape->dims[axis])
            break;
        walk->position -= walk->index[axis] * walk->stride[axis];
        walk->index[axis] = 0;
    }
    return position;
}

static bool read_chunks(const tensor *source, tensor_type as, chunk *work, unsigned char *data) {
    const size_t stored_size = tensor_type_size(source->type), size = tensor_type_size(as);
    column_walk walk = walk_start(&source->shape);
    for (size_t first = 0; first < source->count; first += CHUNK) {
        const size_t count = source->count - first < CHUNK ? source->count - first : CHUNK;
        if (!tensorfile_read_at(source->file, source->offset + first * stored_size,
                                work->stored.bytes, count * stored_size))
            return false;
        if (source->big_endian != HOST_IS_BIG_ENDIAN)
            tensor_swap_bytes(work->stored.bytes, stored_size, count);
        const unsigned char *values = convert(work, source->type, as, count);
        if (source->column_major)
            for (size_t i = 0; i < count; i++)
                memcpy(data + walk_next(&walk, &source->shape) * size, values + i * size, size);
        else
            memcpy(data + first * size, values, count * size);
    }
    return true;
}

bool tensor_check_readable(const tensor *source) {
    if (source->type != TENSOR_UNSUPPORTED)
        return true;
    return REFUSE("%s%s%s has type '%s'. %s", source->file->path, *source->name ? ":" : "",
                  source->name, source->stored_type,
                  strstr(source->stored_type, "V2")
                      ? "If that is bfloat16, which .npy cannot name, save it as safetensors or f32"
                      : "Only f64, f32, f16, bf16, integers and bool can be read");
}

bool tensor_read(const tensor *source, tensor_type as, void *data) {
    if (!tensor_check_readable(source))
        return false;
    if (as != source->type && !tensor_type_dtype(as))
        return REFUSE("%s: cannot convert %s to %s", source->file->path,
                      tensor_type_name(source->type), tensor_type_name(as));
    if (as == source->type && source->big_endian == HOST_IS_BIG_ENDIAN && !source->column_major)
        return tensorfile_read_at(source->file, source->offset, data,
                                  source->count * tensor_type_size(as));
    chunk *work = malloc(sizeof *work);
    const bool read =
        work ? read_chunks(source, as, work, data) : REFUSE_NO_MEMORY(source->file->path);
    free(work);
    return read;
}

void *tensor_load(const tensor *source, tensor_type as) {
    if (!tensor_check_readable(source))
        return NULL;
    const size_t size = source->count * tensor_type_size(as);
    void *data = malloc(size ? size : 1);
    if (data ? tensor_read(source, as, data) : REFUSE_NO_MEMORY(source->file->path))
        return data;
    free(data);
    return NULL;
}
