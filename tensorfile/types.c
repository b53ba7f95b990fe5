/* Element types and shapes. */
#include "formats.h"

#include <inttypes.h>
#include <string.h>

const tensor_type_info tensor_types[TENSOR_TYPE_COUNT] = {
    [TENSOR_UNSUPPORTED] = {"unsupported", "", "", 0},
    [TENSOR_F32] = {"f32", "f4", "F32", 4},
    [TENSOR_F16] = {"f16", "f2", "F16", 2},
    [TENSOR_BF16] = {"bf16", "", "BF16", 2},
    [TENSOR_F64] = {"f64", "f8", "F64", 8},
    [TENSOR_I8] = {"i8", "i1", "I8", 1},
    [TENSOR_I16] = {"i16", "i2", "I16", 2},
    [TENSOR_I32] = {"i32", "i4", "I32", 4},
    [TENSOR_I64] = {"i64", "i8", "I64", 8},
    [TENSOR_U8] = {"u8", "u1", "U8", 1},
    [TENSOR_U16] = {"u16", "u2", "U16", 2},
    [TENSOR_U32] = {"u32", "u4", "U32", 4},
    [TENSOR_U64] = {"u64", "u8", "U64", 8},
    [TENSOR_BOOL] = {"bool", "b1", "BOOL", 1},
};

size_t tensor_type_size(tensor_type type) {
    return tensor_types[type].size;
}

const char *tensor_type_name(tensor_type type) {
    return tensor_types[type].name;
}

tensor_type tensor_type_named(const char *name) {
    for (tensor_type type = TENSOR_F32; type < TENSOR_TYPE_COUNT; type++)
        if (strcmp(name, tensor_types[type].name) == 0)
            return type;
    return TENSOR_UNSUPPORTED;
}

lathe_dtype tensor_type_dtype(tensor_type type) {
    return type <= TENSOR_BF16 ? (lathe_dtype)type : LATHE_DTYPE_DEFAULT;
}

const char *tensor_shape_text(const tensor_shape *shape, char text[TENSOR_SHAPE_TEXT]) {
    char *end = stpcpy(text, "[");
    for (int axis = 0; axis < shape->rank; axis++)
        end += sprintf(end, "%s%" PRId64, axis ? ", " : "", shape->dims[axis]);
    stpcpy(end, "]");
    return text;
}

bool tensor_shape_count(const tensor_shape *shape, size_t *count) {
    /* Zeros are left out of the check, so that no product of any of the dimensions overflows. */
    const uint64_t limit = PTRDIFF_MAX / sizeof(uint64_t);
    uint64_t product = 1;
    bool empty = false;
    for (int axis = 0; axis < shape->rank; axis++) {
        const int64_t length = shape->dims[axis];
        if (length < 0 || (uint64_t)length > limit / product)
            return false;
        if (length == 0)
            empty = true;
        else
            product *= (uint64_t)length;
    }
    *count = empty ? 0 : (size_t)product;
    return true;
}

void tensor_swap_bytes(unsigned char *data, size_t element_size, size_t count) {
    for (size_t element = 0; element < count; element++, data += element_size)
        for (size_t low = 0; low < element_size / 2; low++) {
            const unsigned char byte = data[low];
            data[low] = data[element_size - 1 - low];
            data[element_size - 1 - low] = byte;
        }
}
