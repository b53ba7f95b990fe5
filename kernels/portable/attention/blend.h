// Four elements of a head's result over some of its keys, and how two such results join.
#pragma once

#include "attention/elements.h"

typedef struct Blend {
    float4 sums;          // of the values, each weighted by exp2(its score - largest)
    float largest, total; // of the scores, and of the weights
} Blend;

LATHE_FUNCTION Blend empty_blend(void) {
    const Blend empty = {{0, 0, 0, 0}, NO_SCORE, 0};
    return empty;
}

// Adds `more` to a blend whose largest score is already no less.
LATHE_FUNCTION void add_blend(Blend *to, Blend more) {
    const float factor = quick_exp2(more.largest - to->largest);
    to->sums.x += more.sums.x * factor, to->sums.y += more.sums.y * factor;
    to->sums.z += more.sums.z * factor, to->sums.w += more.sums.w * factor;
    to->total += more.total * factor;
}

// In a fixed order, so the bits never vary. `count` is a constant.
LATHE_FUNCTION Blend join_blends(const Blend *blends, int count) {
    Blend all = empty_blend();
    UNROLL for (int i = 0; i < count; i++) all.largest = fmax(all.largest, blends[i].largest);
    UNROLL for (int i = 0; i < count; i++) add_blend(&all, blends[i]);
    return all;
}

// Finishes the four elements from `first` on, once the blend has all their keys.
LATHE_FUNCTION void store_blend(const Operands *ops, int row, int head, int first, Blend blend) {
    const float factor = final_factor(ops, head, blend.largest, blend.total);
    float4 values = blend.sums;
    values.x *= factor, values.y *= factor, values.z *= factor, values.w *= factor;
    const int64_t index = (int64_t)row * LDO + head * HEAD_SIZE + first;
#if HAS_PAIR_CONVERSION
    *(uint2 *)(ops->out + index) = {pair_of(values.x, values.y), pair_of(values.z, values.w)};
#elif IN_TYPE == 1
    lathe_store4_f32(ops->out, index, values);
#elif IN_TYPE == 2
    lathe_store4_f16(ops->out, index, values);
#else
    lathe_store4_bf16(ops->out, index, values);
#endif
}
