#include "weights_kind.h"

#include <string.h>

/* A choice is a format, with these above it. */
enum { BLOCKS = 1 << 8, ACT_ORDER = 1 << 9 };

const choice weights_choices[] = {{"int4", LATHE_WEIGHTS_INT4},
                                  {"gptq", LATHE_WEIGHTS_GPTQ},
                                  {"gptq-act-order", LATHE_WEIGHTS_GPTQ | ACT_ORDER},
                                  {"awq", LATHE_WEIGHTS_AWQ},
                                  {"fp8", LATHE_WEIGHTS_FP8},
                                  {"fp8-block", LATHE_WEIGHTS_FP8 | BLOCKS},
                                  {"int8", LATHE_WEIGHTS_INT8},
                                  {"int8-block", LATHE_WEIGHTS_INT8 | BLOCKS},
                                  {"mxfp4", LATHE_WEIGHTS_MXFP4},
                                  {"nvfp4", LATHE_WEIGHTS_NVFP4},
                                  {"q4_0", LATHE_WEIGHTS_Q4_0},
                                  {"q5_0", LATHE_WEIGHTS_Q5_0},
                                  {"q8_0", LATHE_WEIGHTS_Q8_0},
                                  {"q4_k", LATHE_WEIGHTS_Q4_K},
                                  {"q5_k", LATHE_WEIGHTS_Q5_K},
                                  {"q6_k", LATHE_WEIGHTS_Q6_K},
                                  {0}};

weights_kind weights_kind_chosen(int value) {
    const lathe_weights_format format = (lathe_weights_format)(value & (BLOCKS - 1));
    if (value & BLOCKS)
        return (weights_kind){format, LATHE_F32, .group = 128, .group_rows = 128};
    switch (format) {
    case LATHE_WEIGHTS_FP8: return (weights_kind){format, LATHE_F32, .group_rows = ALL_ROWS};
    case LATHE_WEIGHTS_INT4: return (weights_kind){format, .group = 128};
    case LATHE_WEIGHTS_GPTQ:
        return (weights_kind){format, LATHE_F16, 128, .act_order = value & ACT_ORDER};
    case LATHE_WEIGHTS_AWQ: return (weights_kind){format, LATHE_F16, 128, .zeros = true};
    default: return (weights_kind){.format = format};
    }
}

/* Only the first of each word is looked at, since the last word along N may have some to spare. */
static bool has_zeros(const lathe_weights_desc *desc) {
    const uint8_t *bytes = desc->zeros.data;
    const int eight = desc->format == LATHE_WEIGHTS_GPTQ ? 7 : 8;
    for (size_t i = 0; i < desc->zeros.size; i += sizeof(uint32_t))
        if ((bytes[i] & 15) != eight)
            return true;
    return false;
}

static bool has_act_order(const lathe_weights_desc *desc) {
    for (int64_t k = 0; desc->group_index.data && desc->group && k < desc->k; k++) {
        int32_t group;
        memcpy(&group, (const char *)desc->group_index.data + k * (int64_t)sizeof group,
               sizeof group);
        if (group != k / desc->group)
            return true;
    }
    return false;
}

weights_kind weights_kind_of(const lathe_weights_desc *desc) {
    const int64_t rows = desc->group_rows;
    const bool one_scale = rows > 1 && rows >= desc->n && (!desc->group || desc->group >= desc->k);
    return (weights_kind){desc->format,    desc->dtype,
                          desc->group,     one_scale ? ALL_ROWS : rows,
                          has_zeros(desc), has_act_order(desc)};
}

bool weights_kind_equal(const weights_kind *a, const weights_kind *b) {
    return a->format == b->format && a->dtype == b->dtype && a->group == b->group &&
           a->group_rows == b->group_rows && a->zeros == b->zeros && a->act_order == b->act_order;
}

const char *weights_kind_name(const weights_kind *kind) {
    const bool blocks = kind->group_rows > 1 && kind->group_rows != ALL_ROWS;
    const char *name = choice_name(weights_choices, (int)kind->format | (blocks ? BLOCKS : 0) |
                                                        (kind->act_order ? ACT_ORDER : 0));
    return name ? name : lathe_weights_format_name(kind->format);
}
