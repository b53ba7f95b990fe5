// Merges the parts of split tokens (layout.h) into `out`. For each four elements of a head,
// `sharers` threads take the parts in turn.
#include "attention/blend.h"

#define QUADS (HEAD_SIZE / 4)
#define AT_ONCE 4 // parts whose loads are in flight together

LATHE_KERNEL void merge_attention(OPERAND_PARAMETERS, int tokens, unsigned sharers) {
    LATHE_SHARED Blend shares[THREADS];
    READ_OPERANDS;
    lathe_dependent_release();
    const unsigned thread = lathe_local_id(0), width = THREADS / sharers, sharer = thread / width;
    const int64_t item = (int64_t)lathe_group_id(0) * width + thread % width;
    const int token = item / (HEADS * QUADS), head = item / QUADS % HEADS, first = item % QUADS * 4;
    lathe_dependent_wait();
    split_token split = {-1, 0, 0, 0};
    if (token < tokens)
        split = ((const LATHE_GLOBAL split_token *)ops->workspace)[token];

    Blend blends[1 + AT_ONCE];
    blends[0] = empty_blend();
    for (int next = sharer; split.row >= 0 && next < split.parts; next += AT_ONCE * sharers) {
        UNROLL for (int i = 0; i < AT_ONCE; i++) {
            const int part = next + i * sharers;
            const LATHE_GLOBAL float *const from =
                part_at(ops, tokens, split.first_part + min(part, split.parts - 1), head);
            const float2 softmax = *(const LATHE_GLOBAL float2 *)(from + HEAD_SIZE);
            const Blend loaded = {lathe_load4_f32(from, first),
                                  part < split.parts ? softmax.x : -INFINITY, softmax.y};
            blends[1 + i] = loaded;
        }
        blends[0] = join_blends(blends, 1 + AT_ONCE);
    }
    shares[thread] = blends[0];
    lathe_barrier();
    if (sharer == 0 && split.row >= 0) {
        Blend all = empty_blend();
        for (unsigned i = thread; i < THREADS; i += width)
            all.largest = fmax(all.largest, shares[i].largest);
        for (unsigned i = thread; i < THREADS; i += width)
            add_blend(&all, shares[i]);
        store_blend(ops, split.row, head, first, all);
    }
}
