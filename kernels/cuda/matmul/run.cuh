// Neighbouring inputs, loaded at once where their address allows. The values are the same either
// way, so alignment never changes a result.
#pragma once

#include "matmul/element.cuh"

template <int length> struct alignas(length * sizeof(input)) Run {
    input elements[length];

    INLINE float operator[](int i) const { return widen(elements[i]); }

    static INLINE bool is_aligned(const input *address) { return u64(address) % sizeof(Run) == 0; }

    static INLINE Run load_aligned(const input *from) {
        return *reinterpret_cast<const Run *>(from);
    }

    // Zeros take the place of elements from `count` on.
    static INLINE Run load(const input *from, i64 count) {
        if (count >= length && is_aligned(from))
            return load_aligned(from);
        Run run = {};
#pragma unroll
        for (int i = 0; i < length; i++)
            if (i < count)
                run.elements[i] = from[i];
        return run;
    }
};
