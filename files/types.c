#include "types.h"

#include <ctype.h>
#include <string.h>

#define PLAIN(element, name, block, bytes) [element] = {name, element, block, bytes, 0}

static const type_info plain_types[TYPE_GGUF_BLOCKS] = {
    PLAIN(TYPE_UNKNOWN, "unknown", 0, 0),
    PLAIN(TYPE_F32, "f32", 1, 4),
    PLAIN(TYPE_F16, "f16", 1, 2),
    PLAIN(TYPE_BF16, "bf16", 1, 2),
    PLAIN(TYPE_F64, "f64", 1, 8),
    PLAIN(TYPE_I8, "i8", 1, 1),
    PLAIN(TYPE_I16, "i16", 1, 2),
    PLAIN(TYPE_I32, "i32", 1, 4),
    PLAIN(TYPE_I64, "i64", 1, 8),
    PLAIN(TYPE_U8, "u8", 1, 1),
    PLAIN(TYPE_U16, "u16", 1, 2),
    PLAIN(TYPE_U32, "u32", 1, 4),
    PLAIN(TYPE_U64, "u64", 1, 8),
    PLAIN(TYPE_BOOL, "bool", 1, 1),
    PLAIN(TYPE_F8_E4M3, "f8_e4m3", 1, 1),
    PLAIN(TYPE_F8_E5M2, "f8_e5m2", 1, 1),
    PLAIN(TYPE_F8_E4M3FNUZ, "f8_e4m3fnuz", 1, 1),
    PLAIN(TYPE_F8_E5M2FNUZ, "f8_e5m2fnuz", 1, 1),
    PLAIN(TYPE_F8_E8M0, "f8_e8m0", 1, 1),
    PLAIN(TYPE_F4, "f4", 2, 1),
    PLAIN(TYPE_F6_E2M3, "f6_e2m3", 4, 3),
    PLAIN(TYPE_F6_E3M2, "f6_e3m2", 4, 3),
    PLAIN(TYPE_C64, "c64", 1, 8),
};

/* By the number that GGUF gives a type. */
enum { GGUF_IDS = 42 };
static const element_type gguf_plain_types[GGUF_IDS] = {
    [0] = TYPE_F32,  [1] = TYPE_F16,  [24] = TYPE_I8,  [25] = TYPE_I16,
    [26] = TYPE_I32, [27] = TYPE_I64, [28] = TYPE_F64, [30] = TYPE_BF16,
};
static const type_info gguf_block_types[GGUF_IDS] = {
    [2] = {"q4_0", TYPE_GGUF_BLOCKS, 32, 18, LATHE_WEIGHTS_Q4_0},
    [3] = {"q4_1", TYPE_GGUF_BLOCKS, 32, 20, 0},
    [6] = {"q5_0", TYPE_GGUF_BLOCKS, 32, 22, LATHE_WEIGHTS_Q5_0},
    [7] = {"q5_1", TYPE_GGUF_BLOCKS, 32, 24, 0},
    [8] = {"q8_0", TYPE_GGUF_BLOCKS, 32, 34, LATHE_WEIGHTS_Q8_0},
    [9] = {"q8_1", TYPE_GGUF_BLOCKS, 32, 36, 0},
    [10] = {"q2_k", TYPE_GGUF_BLOCKS, 256, 84, 0},
    [11] = {"q3_k", TYPE_GGUF_BLOCKS, 256, 110, 0},
    [12] = {"q4_k", TYPE_GGUF_BLOCKS, 256, 144, LATHE_WEIGHTS_Q4_K},
    [13] = {"q5_k", TYPE_GGUF_BLOCKS, 256, 176, LATHE_WEIGHTS_Q5_K},
    [14] = {"q6_k", TYPE_GGUF_BLOCKS, 256, 210, LATHE_WEIGHTS_Q6_K},
    [15] = {"q8_k", TYPE_GGUF_BLOCKS, 256, 292, 0},
    [16] = {"iq2_xxs", TYPE_GGUF_BLOCKS, 256, 66, 0},
    [17] = {"iq2_xs", TYPE_GGUF_BLOCKS, 256, 74, 0},
    [18] = {"iq3_xxs", TYPE_GGUF_BLOCKS, 256, 98, 0},
    [19] = {"iq1_s", TYPE_GGUF_BLOCKS, 256, 50, 0},
    [20] = {"iq4_nl", TYPE_GGUF_BLOCKS, 32, 18, 0},
    [21] = {"iq3_s", TYPE_GGUF_BLOCKS, 256, 110, 0},
    [22] = {"iq2_s", TYPE_GGUF_BLOCKS, 256, 82, 0},
    [23] = {"iq4_xs", TYPE_GGUF_BLOCKS, 256, 136, 0},
    [29] = {"iq1_m", TYPE_GGUF_BLOCKS, 256, 56, 0},
    [34] = {"tq1_0", TYPE_GGUF_BLOCKS, 256, 54, 0},
    [35] = {"tq2_0", TYPE_GGUF_BLOCKS, 256, 66, 0},
    [39] = {"mxfp4", TYPE_GGUF_BLOCKS, 32, 17, LATHE_WEIGHTS_GGUF_MXFP4},
    [40] = {"nvfp4", TYPE_GGUF_BLOCKS, 64, 36, 0},
    [41] = {"q1_0", TYPE_GGUF_BLOCKS, 128, 18, 0},
};

static bool is_upper_case_of(const char *text, const char *lower) {
    for (; *lower; text++, lower++)
        if (*text != (*lower >= 'a' && *lower <= 'z' ? *lower - 'a' + 'A' : *lower))
            return false;
    return !*text;
}

const type_info *type_in_safetensors(const char *name) {
    for (element_type each = TYPE_F32; each < TYPE_GGUF_BLOCKS; each++)
        if (is_upper_case_of(name, plain_types[each].name))
            return &plain_types[each];
    return &plain_types[TYPE_UNKNOWN];
}

const type_info *type_in_npy(const char *code) {
    for (element_type each = TYPE_F32; each <= TYPE_BOOL; each++) {
        const type_info *type = &plain_types[each];
        const char spelled[] = {type->name[0], (char)('0' + type->block_bytes), '\0'};
        if (each != TYPE_BF16 && strcmp(code, spelled) == 0)
            return type;
    }
    return &plain_types[TYPE_UNKNOWN];
}

const type_info *type_in_gguf(uint32_t id) {
    if (id >= GGUF_IDS)
        return &plain_types[TYPE_UNKNOWN];
    return gguf_block_types[id].name ? &gguf_block_types[id] : &plain_types[gguf_plain_types[id]];
}

const char *element_name(element_type element) {
    return plain_types[element].name;
}
