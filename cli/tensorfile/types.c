/* Element types and shapes. */
#include "internal.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static const struct {
    const char *name;
    size_t bits;
} types[TENSOR_TYPE_COUNT] = {
    [TENSOR_UNSUPPORTED] = {"unsupported", 0},
    [TENSOR_F32] = {"f32", 32},
    [TENSOR_F16] = {"f16", 16},
    [TENSOR_BF16] = {"bf16", 16},
    [TENSOR_F64] = {"f64", 64},
    [TENSOR_I8] = {"i8", 8},
    [TENSOR_I16] = {"i16", 16},
    [TENSOR_I32] = {"i32", 32},
    [TENSOR_I64] = {"i64", 64},
    [TENSOR_U8] = {"u8", 8},
    [TENSOR_U16] = {"u16", 16},
    [TENSOR_U32] = {"u32", 32},
    [TENSOR_U64] = {"u64", 64},
    [TENSOR_BOOL] = {"bool", 8},
    [TENSOR_F8_E4M3] = {"f8_e4m3", 8},
    [TENSOR_F8_E5M2] = {"f8_e5m2", 8},
    [TENSOR_F8_E4M3FNUZ] = {"f8_e4m3fnuz", 8},
    [TENSOR_F8_E5M2FNUZ] = {"f8_e5m2fnuz", 8},
    [TENSOR_F8_E8M0] = {"f8_e8m0", 8},
    [TENSOR_F6_E2M3] = {"f6_e2m3", 6},
    [TENSOR_F6_E3M2] = {"f6_e3m2", 6},
    [TENSOR_F4] = {"f4", 4},
    [TENSOR_C64] = {"c64", 64},
};

size_t tensor_type_size(tensor_type type) {
    return types[type].bits / 8;
}

size_t tensor_bytes(tensor_type type, size_t count) {
    return count / 8 * types[type].bits + count % 8 * types[type].bits / 8;
}

const char *tensor_type_name(tensor_type type) {
    return types[type].name;
}

tensor_type tensor_type_stored_as(const char *name) {
    for (tensor_type type = TENSOR_F32; type < TENSOR_TYPE_COUNT; type++)
        if (strcmp(name, types[type].name) == 0)
            return type;
    return TENSOR_UNSUPPORTED;
}

tensor_type tensor_type_named(const char *name) {
    const tensor_type type = tensor_type_stored_as(name);
    return type <= TENSOR_BOOL ? type : TENSOR_UNSUPPORTED;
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
