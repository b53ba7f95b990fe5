/* The types of tensors' elements, in every file format. */
#pragma once

#include <lathe/weights.h>

/* The first three have lathe_dtype's values. */
typedef enum element_type {
    TYPE_UNKNOWN = 0,
    TYPE_F32 = LATHE_F32,
    TYPE_F16 = LATHE_F16,
    TYPE_BF16 = LATHE_BF16,
    TYPE_F64,
    TYPE_I8,
    TYPE_I16,
    TYPE_I32,
    TYPE_I64,
    TYPE_U8,
    TYPE_U16,
    TYPE_U32,
    TYPE_U64,
    TYPE_BOOL,
    TYPE_F8_E4M3,
    TYPE_F8_E5M2,
    TYPE_F8_E4M3FNUZ,
    TYPE_F8_E5M2FNUZ,
    TYPE_F8_E8M0,
    TYPE_F4,
    /* The rest cannot be converted. */
    TYPE_F6_E2M3,
    TYPE_F6_E3M2,
    TYPE_C64,
    TYPE_GGUF_BLOCKS, /* any of GGUF's quantised types */
} element_type;

typedef struct type_info {
    const char *name;
    element_type element;
    unsigned block, block_bytes; /* the fewest elements that fill whole bytes; 0 if unknown */
    lathe_weights_format format; /* of the GGUF types that weights have */
} type_info;

/* These give a type whose element is TYPE_UNKNOWN if there is none. */
const type_info *type_in_safetensors(const char *name);
const type_info *type_in_npy(const char *code); /* without the byte order: "f4" */
const type_info *type_in_gguf(uint32_t id);

/* LATHE_DTYPE_DEFAULT unless it is f32, f16 or bf16. */
static inline lathe_dtype type_dtype(const type_info *type) {
    return type->element <= TYPE_BF16 ? (lathe_dtype)type->element : LATHE_DTYPE_DEFAULT;
}

const char *element_name(element_type element);
