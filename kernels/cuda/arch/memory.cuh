// Loads, stores and asynchronous copies of sm_80 and later. Shared memory is named by its 32-bit
// address.
#pragma once

#include "arch/types.cuh"

// L2 policies, as createpolicy encodes them.
constexpr u64 EVICT_NORMAL = 0x1000000000000000, EVICT_FIRST = 0x12f0000000000000;

INLINE u32 shared_address(const void *pointer) {
    return u32(__cvta_generic_to_shared(pointer));
}

INLINE bool is_aligned(const void *pointer) {
    return u64(pointer) % 16 == 0;
}

// The same address, but the compiler can only add constants to it, and not work it out anew.
template <class T> INLINE const T *opaque(const T *pointer) {
    asm("" : "+l"(pointer));
    return pointer;
}

// The L2 is coherent, so this is safe even while the previous kernel still writes the data.
INLINE void prefetch_l2(const void *address) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// Unlike that, not before the previous kernel has written the data.
INLINE void prefetch_l1(const void *address) {
    asm volatile("prefetch.global.L1 [%0];" ::"l"(address) : "memory");
}

// Without a branch, which would make a row of them wait for one another.
INLINE void store_if(bool condition, void *to, uint4 value, u64 policy) {
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %6, 0;\n"
                 "@p st.global.L2::cache_hint.v4.b32 [%0], {%1,%2,%3,%4}, %5; }" ::"l"(to),
                 "r"(value.x), "r"(value.y), "r"(value.z), "r"(value.w), "l"(policy),
                 "r"(u32(condition)));
}

// Zeros unless `condition`. A miss in the L2 brings the neighbouring line too.
INLINE uint4 load_if(bool condition, const uint4 *from) {
    uint4 value = {};
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %5, 0;\n"
                 "@p ld.global.L2::256B.v4.b32 {%0,%1,%2,%3}, [%4]; }"
                 : "+r"(value.x), "+r"(value.y), "+r"(value.z), "+r"(value.w)
                 : "l"(from), "r"(u32(condition))
                 : "memory");
    return value;
}

// Copies 16 aligned bytes in the background, of which those past `valid_bytes` become zero.
INLINE void cp_async(u32 to, const void *from, u32 valid_bytes = 16) {
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                 "r"(valid_bytes)
                 : "memory");
}

// Without a branch, inside which the compiler would work the addresses out anew each time.
INLINE void cp_async_if(bool condition, u32 to, const void *from, u32 valid_bytes = 16) {
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %3, 0;\n"
                 "@p cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2; }" ::"r"(to),
                 "l"(from), "r"(valid_bytes), "r"(u32(condition))
                 : "memory");
}

INLINE void cp_async_commit() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

template <int groups_left> INLINE void cp_async_wait() {
    asm volatile("cp.async.wait_group %0;" ::"n"(groups_left) : "memory");
}

// Eight 16-bit elements from any address, of which those past `valid` become zero. It loads the one
// or two aligned 16 bytes that hold valid elements, so it touches no other page. Making several
// before the first get() keeps their loads in flight together.
struct UnalignedLoad {
    uint4 low, high;
    u32 shift; // in bytes
    int valid;

    UnalignedLoad() = default;

    INLINE UnalignedLoad(const void *from, int valid) : shift(u64(from) % 16), valid(valid) {
        const uint4 *const aligned = (const uint4 *)(u64(from) - shift);
        low = load_if(valid > 0, aligned);
        high = load_if(int(shift) + 2 * valid > 16, aligned + 1);
    }

    INLINE uint4 get() const {
        u32 words[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
        for (int i = 0; i < 6; i++)
            words[i] = select(shift & 8, words[i + 2], words[i]);
#pragma unroll
        for (int i = 0; i < 5; i++)
            words[i] = select(shift & 4, words[i + 1], words[i]);
#pragma unroll
        for (int i = 0; i < 4; i++)
            words[i] =
                __funnelshift_r(words[i], words[i + 1], shift * 8) & (valid > 2 * i + 1 ? ~0u
                                                                      : valid > 2 * i   ? 0xffff
                                                                                        : 0);
        return {words[0], words[1], words[2], words[3]};
    }

    static INLINE u32 select(bool condition, u32 yes, u32 no) {
        return condition ? yes : no;
    }
};
