// Hopper's tensor memory accelerator (TMA): bulk copies to shared memory that one thread starts,
// and whose bytes a barrier counts.
#pragma once

#include "arch/mbarrier.cuh"

struct alignas(64) TensorMap {
    u64 opaque[16];

    INLINE void prefetch() const {
        asm volatile("prefetch.tensormap [%0];" ::"l"(this));
    }
};

// Between ordinary accesses to shared memory and TMA's or wgmma's.
INLINE void fence_async_proxy() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// With `multicast`, the box goes to the same place in every block of `ranks`, a bit mask.
template <bool multicast = false>
INLINE void tma_load(u32 to, const TensorMap &map, int column, int row, Mbarrier &barrier,
                     u64 policy, u16 ranks = 0) {
#define TMA_LOAD "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
    if (multicast)
        asm volatile(
            TMA_LOAD
            ".multicast::cluster.L2::cache_hint [%0], [%1,{%2,%3}], [%4], %5, %6;" ::"r"(to),
            "l"(&map), "r"(column), "r"(row), "r"(barrier.address()), "h"(ranks), "l"(policy)
            : "memory");
    else
        asm volatile(TMA_LOAD ".L2::cache_hint [%0], [%1,{%2,%3}], [%4], %5;" ::"r"(to), "l"(&map),
                     "r"(column), "r"(row), "r"(barrier.address()), "l"(policy)
                     : "memory");
#undef TMA_LOAD
}

// The same from one layer of a map in three dimensions.
template <bool multicast = false>
INLINE void tma_load_layer(u32 to, const TensorMap &map, int column, int row, int layer,
                           Mbarrier &barrier, u64 policy, u16 ranks = 0) {
#define TMA_LOAD "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
    if (multicast)
        asm volatile(
            TMA_LOAD
            ".multicast::cluster.L2::cache_hint [%0], [%1,{%2,%3,%4}], [%5], %6, %7;" ::"r"(to),
            "l"(&map), "r"(column), "r"(row), "r"(layer), "r"(barrier.address()), "h"(ranks),
            "l"(policy)
            : "memory");
    else
        asm volatile(TMA_LOAD ".L2::cache_hint [%0], [%1,{%2,%3,%4}], [%5], %6;" ::"r"(to),
                     "l"(&map), "r"(column), "r"(row), "r"(layer), "r"(barrier.address()),
                     "l"(policy)
                     : "memory");
#undef TMA_LOAD
}

// From a map of five dimensions.
INLINE void tma_load(u32 to, const TensorMap &map, const int (&at)[5], Mbarrier &barrier) {
    asm volatile("cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1,{%2,%3,%4,%5,%6}], [%7];" ::"r"(to),
                 "l"(&map), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4]),
                 "r"(barrier.address())
                 : "memory");
}

// Only as far as the L2; see prefetch_l2().
INLINE void tma_prefetch(const TensorMap &map, int column, int row, u64 policy) {
    asm volatile(
        "cp.async.bulk.prefetch.tensor.2d.L2.global.L2::cache_hint [%0,{%1,%2}], %3;" ::"l"(&map),
        "r"(column), "r"(row), "l"(policy));
}

// Plain bytes, which need no map. Addresses and the size are multiples of 16.
INLINE void bulk_load(u32 to, const void *from, u32 bytes, Mbarrier &barrier, u64 policy) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
                 "[%0], [%1], %2, [%3], %4;" ::"r"(to),
                 "l"(from), "r"(bytes), "r"(barrier.address()), "l"(policy)
                 : "memory");
}

INLINE void bulk_prefetch(const void *from, u32 bytes, u64 policy) {
    asm volatile("cp.async.bulk.prefetch.L2.global.L2::cache_hint [%0], %1, %2;" ::"l"(from),
                 "r"(bytes), "l"(policy));
}

// TMA's layout for rows of 128 bytes: 16-byte pieces change places, so that a column of them covers
// all banks.
INLINE u32 swizzled(u32 offset) {
    return offset ^ (offset >> 3 & 0x70);
}
