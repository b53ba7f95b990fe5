#include "weights/format.h"

#include "base/error.h"
#include "base/sized.h"
#include "base/util.h"

#include <inttypes.h>

static const weights_format formats[] = {
    [LATHE_WEIGHTS_DENSE] = {"dense", FILE_ROWS, 0, 0, .scales = SCALES_NONE},
    [LATHE_WEIGHTS_FP8] = {"fp8", FILE_ROWS, CODES_E4M3, 8, .scales = SCALES_BY_DTYPE},
    [LATHE_WEIGHTS_INT8] = {"int8", FILE_ROWS, CODES_INT8, 8, .scales = SCALES_BY_DTYPE},
    [LATHE_WEIGHTS_INT4] = {"int4", FILE_ROWS, CODES_UNSIGNED, 4, .scales = SCALES_BY_DTYPE},
    [LATHE_WEIGHTS_GPTQ] = {"gptq", FILE_GPTQ, CODES_UNSIGNED, 4, SCALES_BY_DTYPE,
                            .zeros_bias = 0x11111111},
    [LATHE_WEIGHTS_GPTQ_V2] = {"gptq_v2", FILE_GPTQ, CODES_UNSIGNED, 4, .scales = SCALES_BY_DTYPE},
    [LATHE_WEIGHTS_AWQ] = {"awq", FILE_AWQ, CODES_UNSIGNED, 4, .scales = SCALES_BY_DTYPE},
    [LATHE_WEIGHTS_MXFP4] = {"mxfp4", FILE_ROWS, CODES_E2M1, 4, SCALES_E8M0, .group = 32},
    [LATHE_WEIGHTS_NVFP4] = {"nvfp4", FILE_ROWS, CODES_E2M1, 4, SCALES_E4M3, .group = 16},
    [LATHE_WEIGHTS_Q8_0] = {"q8_0", FILE_GGUF, CODES_INT8, 8, SCALES_F16, 32, 32,
                            .block_bytes = 34},
    [LATHE_WEIGHTS_Q4_0] = {"q4_0", FILE_GGUF, CODES_UNSIGNED, 4, SCALES_F16, 32, 32,
                            .block_bytes = 18},
    [LATHE_WEIGHTS_Q5_0] = {"q5_0", FILE_GGUF, CODES_UNSIGNED, 5, SCALES_F16, 32, 32,
                            .block_bytes = 22},
    [LATHE_WEIGHTS_Q4_K] = {"q4_k", FILE_GGUF, CODES_UNSIGNED, 4, SCALES_Q4_K, 32, 256,
                            .block_bytes = 144},
    [LATHE_WEIGHTS_Q5_K] = {"q5_k", FILE_GGUF, CODES_UNSIGNED, 5, SCALES_Q4_K, 32, 256,
                            .block_bytes = 176},
    [LATHE_WEIGHTS_Q6_K] = {"q6_k", FILE_GGUF, CODES_UNSIGNED, 6, SCALES_Q6_K, 16, 256,
                            .block_bytes = 210},
    [LATHE_WEIGHTS_GGUF_MXFP4] = {"gguf_mxfp4", FILE_GGUF, CODES_E2M1, 4, SCALES_E8M0, 32, 32,
                                  .block_bytes = 17},
    [LATHE_WEIGHTS_INT8_PACKED] = {"int8_packed", FILE_ROWS, CODES_INT8, 8, SCALES_BY_DTYPE,
                                   .biased = true},
};

const char *const tensor_names[TENSOR_COUNT] = {"values", "scales", "zeros", "global_scale",
                                                "group_index"};

const char *lathe_weights_format_name(lathe_weights_format format) {
    return (size_t)format < COUNT_OF(formats) ? formats[format].name : NULL;
}

static lathe_status check_count(int64_t value, const char *name, const char *caller) {
    if (value < 1 || value > INT32_MAX)
        return FAIL(LATHE_ERROR_INVALID, "%s: %s is %" PRId64 "; it must be 1 to %d", caller, name,
                    value, INT32_MAX);
    return LATHE_OK;
}

static lathe_status read_groups(weights_part *part, const char *caller) {
    lathe_weights_desc *desc = &part->desc;
    const weights_format *format = part->format;
    if (desc->group < 0 || desc->group_rows < 0)
        return FAIL(LATHE_ERROR_INVALID, "%s: %s is negative; 0 gives the default", caller,
                    desc->group < 0 ? "group" : "group_rows");
    if (desc->group_rows > 1 && !(format->bits == 8 && format->scales == SCALES_BY_DTYPE))
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: group_rows is %" PRId64 ", but in %s no rows share a scale", caller,
                    desc->group_rows, format->name);
    desc->group_rows = MIN(MAX(desc->group_rows, 1), desc->n);
    if (format->group) {
        const int multiple = MAX(format->group, format->block_depth);
        if (desc->group && desc->group != format->group)
            return FAIL(LATHE_ERROR_INVALID, "%s: group is %" PRId64 ", but %s has groups of %d",
                        caller, desc->group, format->name, format->group);
        if (desc->k % multiple)
            return FAIL(LATHE_ERROR_INVALID, "%s: K is %" PRId64 ", but %s needs a multiple of %d",
                        caller, desc->k, format->name, multiple);
        desc->group = format->group;
    } else if (!desc->group || desc->group >= desc->k) {
        desc->group = desc->k;
    } else if (desc->group % 16) {
        return FAIL(LATHE_ERROR_UNSUPPORTED,
                    "%s: group is %" PRId64 "; it must be a multiple of 16, or a whole row", caller,
                    desc->group);
    }
    part->groups = CEIL_DIV(desc->k, desc->group);
    return LATHE_OK;
}

static lathe_status check_rounding(const weights_part *part, const char *caller) {
    const lathe_weights_desc *desc = &part->desc;
    if (desc->format != LATHE_WEIGHTS_FP8 && desc->format != LATHE_WEIGHTS_INT8 &&
        desc->format != LATHE_WEIGHTS_INT4)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "%s: Lathe rounds to fp8, int8 and int4, not to %s",
                    caller, part->format->name);
    if (desc->group_rows > 1)
        return FAIL(LATHE_ERROR_UNSUPPORTED,
                    "%s: group_rows is %" PRId64 ", but rounding gives each row its own scales",
                    caller, desc->group_rows);
    return LATHE_OK;
}

static lathe_status read_options(weights_part *part, const char *caller) {
    lathe_weights_desc *desc = &part->desc;
    if (!lathe_weights_format_name(desc->format))
        return FAIL(LATHE_ERROR_INVALID, "%s: format %d is no lathe_weights_format", caller,
                    desc->format);
    part->format = &formats[desc->format];
    const char *name = part->format->name;
    desc->matrices += !desc->matrices;
    TRY(check_count(desc->n, "N", caller));
    TRY(check_count(desc->k, "K", caller));
    TRY(check_count(desc->matrices, "matrices", caller));
    if (part->format->group)
        desc->dtype = LATHE_DTYPE_DEFAULT;
    else if (!lathe_dtype_size(desc->dtype))
        return FAIL(LATHE_ERROR_INVALID, "%s: dtype is %d; the %s of %s are f32, f16 or bf16",
                    caller, desc->dtype, part->format->codes ? "scales" : "values", name);
    if (desc->flags &
        ~(uint64_t)(LATHE_WEIGHTS_INTERLEAVED | LATHE_WEIGHTS_GLOBAL_DIVIDES | LATHE_WEIGHTS_ROUND))
        return FAIL(LATHE_ERROR_INVALID, "%s: unknown flags %#" PRIx64, caller, desc->flags);
    if (part_is_rounded(part))
        TRY(check_rounding(part, caller));
    if (desc->flags & LATHE_WEIGHTS_GLOBAL_DIVIDES && desc->format != LATHE_WEIGHTS_NVFP4)
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: LATHE_WEIGHTS_GLOBAL_DIVIDES is set, but %s has no global scale", caller,
                    name);
    if (desc->flags & LATHE_WEIGHTS_INTERLEAVED && desc->n % 2)
        return FAIL(LATHE_ERROR_INVALID, "%s: N is %" PRId64 ", but interleaved rows come in pairs",
                    caller, desc->n);
    return read_groups(part, caller);
}

/* One matrix's share of a tensor. It has no rows if the format has no such tensor. */
typedef struct tensor_shape {
    int64_t rows, columns;
    size_t element;
    bool optional;
} tensor_shape;

static tensor_shape shape_of_values(const weights_part *part) {
    const weights_format *format = part->format;
    const int64_t n = part->desc.n, k = part->desc.k;
    switch (format->arrangement) {
    case FILE_GPTQ: return (tensor_shape){CEIL_DIV(k, 8), n, 4, false};
    case FILE_AWQ: return (tensor_shape){k, CEIL_DIV(n, 8), 4, false};
    case FILE_GGUF:
        return (tensor_shape){n, k / format->block_depth, (size_t)format->block_bytes, false};
    default:
        if (format->codes == CODES_UNSIGNED || format->biased)
            return (tensor_shape){n, CEIL_DIV(k * format->bits, 32), 4, false};
        if (format->codes)
            return (tensor_shape){n, k * format->bits / 8, 1, false};
        return (tensor_shape){n, k, lathe_dtype_size(part->desc.dtype), false};
    }
}

static tensor_shape shape_of(const weights_part *part, tensor_role role) {
    const weights_format *format = part->format;
    const lathe_weights_desc *desc = &part->desc;
    const bool by_rows = format->arrangement == FILE_ROWS;
    const tensor_shape none = {0};
    if (part_is_rounded(part))
        return role == TENSOR_VALUES
                   ? (tensor_shape){desc->n, desc->k, lathe_dtype_size(desc->dtype), false}
                   : none;
    if (role == TENSOR_VALUES)
        return shape_of_values(part);
    if (!format->codes || format->arrangement == FILE_GGUF)
        return none;
    const size_t scale = format->group ? 1 : lathe_dtype_size(desc->dtype);
    const int64_t scale_rows = CEIL_DIV(desc->n, desc->group_rows), words = CEIL_DIV(desc->n, 8);
    switch (role) {
    case TENSOR_SCALES:
        return by_rows ? (tensor_shape){scale_rows, part->groups, scale, false}
                       : (tensor_shape){part->groups, scale_rows, scale, false};
    case TENSOR_ZEROS:
        return format->codes != CODES_UNSIGNED ? none
               : by_rows                       ? (tensor_shape){words, part->groups, 4, true}
                                               : (tensor_shape){part->groups, words, 4, true};
    case TENSOR_GLOBAL_SCALE:
        return format->scales == SCALES_E4M3 ? (tensor_shape){1, 1, 4, false} : none;
    default: return format->arrangement == FILE_GPTQ ? (tensor_shape){1, desc->k, 4, true} : none;
    }
}

static lathe_status check_tensor(const weights_part *part, tensor_role role, const char *caller) {
    const lathe_weights_tensor *tensor = &part->tensors[role];
    const lathe_weights_desc *desc = &part->desc;
    const char *name = tensor_names[role];
    const char *format = part_is_rounded(part) ? "a matrix to round" : part->format->name;
    const tensor_shape shape = shape_of(part, role);
    if (!tensor->data && !tensor->buffer && !tensor->size) {
        if (shape.rows && !shape.optional)
            return FAIL(LATHE_ERROR_INVALID, "%s: %s is missing, and %s needs it", caller, name,
                        format);
        return LATHE_OK;
    }
    if (!shape.rows)
        return FAIL(LATHE_ERROR_INVALID, "%s: %s was given, but %s has no such tensor", caller,
                    name, format);
    if (!tensor->data == !tensor->buffer || (tensor->data && tensor->offset))
        return FAIL(LATHE_ERROR_INVALID, "%s: give %s either data, or a buffer and an offset",
                    caller, name);
    const size_t each = saturating_product((size_t)(shape.rows * shape.columns), shape.element);
    const size_t all = saturating_product(each, (size_t)desc->matrices);
    if (all == SIZE_MAX)
        return FAIL(LATHE_ERROR_INVALID, "%s: %s would be larger than any memory", caller, name);
    if (tensor->size != all && !(role == TENSOR_GLOBAL_SCALE && tensor->size == each))
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: %s has %zu bytes, but %s with N = %" PRId64 ", K = %" PRId64
                    " and %" PRId64 " group%s a row needs %zu: [%" PRId64 ",%" PRId64 ",%" PRId64
                    "] of %zu byte%s each",
                    caller, name, tensor->size, format, desc->n, desc->k, part->groups,
                    part->groups == 1 ? "" : "s", all, desc->matrices, shape.rows, shape.columns,
                    shape.element, shape.element == 1 ? "" : "s");
    return LATHE_OK;
}

lathe_status part_read(const lathe_weights_desc *desc, const char *caller, weights_part *part) {
    if (!desc)
        return FAIL(LATHE_ERROR_INVALID, "%s: desc is NULL", caller);
    TRY(sized_read(&part->desc, sizeof part->desc, desc, caller));
    TRY(read_options(part, caller));
    part->tensors[TENSOR_VALUES] = part->desc.values;
    part->tensors[TENSOR_SCALES] = part->desc.scales;
    part->tensors[TENSOR_ZEROS] = part->desc.zeros;
    part->tensors[TENSOR_GLOBAL_SCALE] = part->desc.global_scale;
    part->tensors[TENSOR_GROUP_INDEX] = part->desc.group_index;
    for (tensor_role role = 0; role < TENSOR_COUNT; role++)
        TRY(check_tensor(part, role, caller));
    const tensor_shape values = shape_of_values(part);
    part->row_bytes = values.columns * (int64_t)values.element;
    return LATHE_OK;
}

lathe_weights_tensor part_tensor(const weights_part *part, tensor_role role, int64_t matrix) {
    lathe_weights_tensor tensor = part->tensors[role];
    if (!tensor.size || (role == TENSOR_GLOBAL_SCALE && tensor.size == sizeof(float)))
        return tensor;
    tensor.size /= (size_t)part->desc.matrices;
    if (tensor.data)
        tensor.data = (const char *)tensor.data + (size_t)matrix * tensor.size;
    else
        tensor.offset += (size_t)matrix * tensor.size;
    return tensor;
}

lathe_status lathe_weights_check(const lathe_weights_desc *desc) {
    weights_part part;
    return part_read(desc, __func__, &part);
}
