// Attention's operands, and the rules that make any numbers in them safe to follow.
#pragma once

#include <lathe/kernel.h>

#include "attention/layout.h"

#define GROUP_HEADS (HEADS / KV_HEADS) // that share a head of the cache
#define GROUP_PACKS PACKS_OF(GROUP_HEADS)
#define PACK_HEADS ((GROUP_HEADS + GROUP_PACKS - 1) / GROUP_PACKS)
#define PACKS (KV_HEADS * GROUP_PACKS)

#define CHANGES_Q (ROTARY || QK_NORM)
#define PREPARED_LDQ (CHANGES_Q ? HEADS * HEAD_SIZE : LDQ) // behind prepare.cu
#define ROTARY_HALVES 1

#define UNROLL _Pragma("unroll")

#define LOG2_E 1.44269504f
// The largest of no scores. It is finite so that exp2(score - largest) is never NaN.
#define NO_SCORE -1e30f

#if IN_TYPE == 1
typedef float element;
#else
typedef uint16_t element;
#endif
#if FP8_CACHE
typedef uint8_t cache_element;
#else
typedef element cache_element;
#endif

#define AS_POINTER(name, type) LATHE_GLOBAL type *name;
#define AS_NUMBER(name, type) type name;

typedef struct Operands {
    ATTENTION_OPERANDS(AS_POINTER)
    ATTENTION_NUMBERS(AS_NUMBER)
} Operands;

// A kernel takes OPERAND_PARAMETERS and starts with READ_OPERANDS, which declares `ops`.
#ifdef LATHE_CUDA
#define OPERAND_PARAMETERS const __grid_constant__ Operands given
#define READ_OPERANDS const Operands *const ops = &given
#else
typedef struct Numbers {
    ATTENTION_NUMBERS(AS_NUMBER)
} Numbers;
#define AS_PLACE(name, type) __global uchar *name##_buffer, ulong name##_at,
#define FROM_PLACE(name, type) (__global type *)(name##_buffer + name##_at),
#define FROM_NUMBERS(name, type) numbers.name,
#define OPERAND_PARAMETERS ATTENTION_OPERANDS(AS_PLACE) Numbers numbers
#define READ_OPERANDS                                                                              \
    if (!out_buffer) /* a rehearsal has no buffers */                                              \
        return;                                                                                    \
    const Operands given = {ATTENTION_OPERANDS(FROM_PLACE) ATTENTION_NUMBERS(FROM_NUMBERS)};       \
    const Operands *const ops = &given
#endif

typedef struct Sequence {
    int index;
    int first_row, tokens; // of this run
    int length;            // with those, which are its last
} Sequence;

LATHE_FUNCTION Sequence sequence_at(const Operands *ops, int index) {
    const int length = ops->lengths[index];
    Sequence it = {index, index, 1, (unsigned)length <= (unsigned)ops->context ? length : 0};
    if (RAGGED) {
        it.first_row = min(max(ops->starts[index], 0), ops->m);
        it.tokens = min(max(ops->starts[index + 1], it.first_row), ops->m) - it.first_row;
    }
    return it;
}

// It has no tokens if the row is in no sequence.
LATHE_FUNCTION Sequence sequence_of_row(const Operands *ops, int row) {
    int low = RAGGED ? 0 : row;
    for (int high = RAGGED ? ops->sequences - 1 : row; low < high;) {
        const int middle = (low + high + 1) / 2;
        if (ops->starts[middle] <= row)
            low = middle;
        else
            high = middle - 1;
    }
    Sequence it = sequence_at(ops, low);
    if (row < it.first_row || row >= it.first_row + it.tokens)
        it.tokens = 0;
    return it;
}

// Negative if the sequence is shorter than its tokens in this run.
LATHE_FUNCTION int position_of(Sequence sequence, int row) {
    return sequence.length - sequence.tokens + (row - sequence.first_row);
}

// A token sees the keys from first_key() up to end_key().
LATHE_FUNCTION int first_key(int position) {
    return WINDOW ? max(position + 1 - WINDOW, 0) : 0;
}

LATHE_FUNCTION int end_key(Sequence sequence, int position) {
    return CAUSAL ? max(position + 1, 0) : sequence.length;
}

// The page that has a position, from 0 to context - 1. Its number may be bad.
LATHE_FUNCTION int page_at(const Operands *ops, int sequence, int position) {
#if PAGE_SIZE
    return ops->page_table[(int64_t)sequence * ops->table_stride + (unsigned)position / PAGE_SIZE];
#else
    return sequence;
#endif
}

LATHE_FUNCTION bool is_page(const Operands *ops, int page) {
    return (unsigned)page < (unsigned)ops->pages;
}

// Where a head of that position starts in either cache.
LATHE_FUNCTION int64_t cache_index(int page, int position, int kv_head) {
#if PAGE_SIZE
    position = (unsigned)position % PAGE_SIZE;
#endif
    return (int64_t)page * PAGE_STRIDE + (int64_t)kv_head * HEAD_STRIDE +
           (int64_t)position * TOKEN_STRIDE;
}

// Where packs do not divide a group, the last one repeats the group's last head.
LATHE_FUNCTION int head_in_pack(int pack, int index) {
    const int in_group = pack % GROUP_PACKS * PACK_HEADS + index;
    return pack / GROUP_PACKS * GROUP_HEADS +
           (GROUP_HEADS % PACK_HEADS ? min(in_group, GROUP_HEADS - 1) : in_group);
}

// CUDA's own take several times as long, for the sake of numbers too small to matter here.
LATHE_FUNCTION float quick_exp2(float x) {
#ifdef LATHE_CUDA
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
#else
    return exp2(x);
#endif
}

// 0 for a sum of no weights.
LATHE_FUNCTION float inverse_of(float total) {
#ifdef LATHE_CUDA
    float inverse;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(total));
    return total > 0 ? inverse : 0;
#else
    return total > 0 ? 1 / total : 0;
#endif
}

// From q·k to the softmax's exponent in base 2.
LATHE_FUNCTION float score_of(const Operands *ops, float product) {
    if (CAPPED)
        return tanh(product * (ops->scale / ops->soft_cap)) * (ops->soft_cap * LOG2_E);
    return product * (ops->scale * LOG2_E);
}

// What a head's weighted sum of values is multiplied by, given its largest score and the sum of its
// weights.
LATHE_FUNCTION float final_factor(const Operands *ops, int head, float largest, float total) {
    if (HAS_SINKS)
        total += quick_exp2(ops->sinks[head] * LOG2_E - largest);
    return FP8_CACHE ? ops->v_scale * inverse_of(total) : inverse_of(total);
}

// Where a head's share of a part (layout.h) starts, behind that many split tokens.
LATHE_FUNCTION LATHE_GLOBAL float *part_at(const Operands *ops, int tokens, int part, int head) {
    return (LATHE_GLOBAL float *)((LATHE_GLOBAL split_token *)ops->workspace + tokens) +
           ((int64_t)part * HEADS + head) * PART_FLOATS(HEAD_SIZE);
}
