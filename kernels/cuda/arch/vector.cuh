// Neighbouring elements, loaded at once where their address allows. The values are the same either
// way, so alignment never changes a result.
#pragma once

#include "arch/types.cuh"

template <class T, int length> struct alignas(length * sizeof(T)) Vector {
    T elements[length];

    INLINE float operator[](int i) const {
        return widen(elements[i]);
    }

    static INLINE bool is_aligned(const T *address) {
        return u64(address) % sizeof(Vector) == 0;
    }

    static INLINE Vector load_aligned(const T *from) {
        return *reinterpret_cast<const Vector *>(from);
    }

    // Zeros take the place of elements from `count` on.
    static INLINE Vector load(const T *from, i64 count) {
        if (count >= length && is_aligned(from))
            return load_aligned(from);
        Vector vector = {};
#pragma unroll
        for (int i = 0; i < length; i++)
            if (i < count)
                vector.elements[i] = from[i];
        return vector;
    }
};
