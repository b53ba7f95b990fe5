// What the host and attention's kernels agree on. It is C, OpenCL C and CUDA C++.
#pragma once

// Each operand's name, and its elements' type in a kernel.
#define ATTENTION_OPERANDS(X)                                                                      \
    X(q, const element)                                                                            \
    X(out, element)                                                                                \
    X(k, const element)                                                                            \
    X(v, const element)                                                                            \
    X(k_cache, cache_element)                                                                      \
    X(v_cache, cache_element)                                                                      \
    X(lengths, const int)                                                                          \
    X(starts, const int)                                                                           \
    X(page_table, const int)                                                                       \
    X(frequencies, const float)                                                                    \
    X(q_norm, const element)                                                                       \
    X(k_norm, const element)                                                                       \
    X(sinks, const float)                                                                          \
    X(workspace, unsigned char)

// Each number's name and type. `scale` includes `k_scale`.
#define ATTENTION_NUMBERS(X)                                                                       \
    X(m, int)                                                                                      \
    X(sequences, int)                                                                              \
    X(context, int)                                                                                \
    X(pages, int)                                                                                  \
    X(table_stride, int)                                                                           \
    X(scale, float)                                                                                \
    X(soft_cap, float)                                                                             \
    X(epsilon, float)                                                                              \
    X(k_scale, float)                                                                              \
    X(v_scale, float)

// A pack is up to 8 heads of one token that share a head of the cache, and so read it once.
#define MAX_PACK_HEADS 8
#define PACKS_OF(group) (((group) + MAX_PACK_HEADS - 1) / MAX_PACK_HEADS)

// A kernel that splits a token's keys into parts leaves these in the workspace for merge.cu: a
// split_token for each such token, and then the parts.
typedef struct split_token {
    int row; // of `out`; negative if the entry is not in use
    int first_part, parts;
    int unused;
} split_token;

// A part has this many floats for each head: the weighted sum of its values, then its largest
// score, in base 2, and the sum of its weights.
#define PART_FLOATS(head_size) ((head_size) + 4)
