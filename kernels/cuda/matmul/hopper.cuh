// Hopper's transaction barriers, copy engine (TMA) and clusters.
#pragma once

#include "matmul/ptx.cuh"

struct alignas(64) TensorMap {
    u64 opaque[16];
};

// L2 policies, as createpolicy encodes them.
constexpr u64 EVICT_NORMAL = 0x1000000000000000, EVICT_FIRST = 0x12f0000000000000;

// The copy engine and wgmma take their operands from a warp's uniform registers. Branching on these
// two, and not on threadIdx, lets the compiler keep them there.
INLINE int warp_index() {
    return __shfl_sync(~0u, threadIdx.x / 32, 0);
}

// True in one lane of a converged warp, always the same one.
INLINE bool elected() {
    u32 chosen;
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
                 : "=r"(chosen));
    return chosen;
}

// Where the same shared variable lies in another block of the cluster.
INLINE u32 in_block(u32 address, u32 rank) {
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
    return address;
}

// A barrier for the whole cluster. It orders no memory: a fence would wait for every load that the
// SM has under way, the next kernel's too.
INLINE void cluster_meet() {
    asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::
                     : "memory");
}

// Between ordinary writes to shared memory and the copy engine's or wgmma's use of it.
INLINE void fence_async_proxy() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Completes a phase when all its arrivals, and all the bytes that they announced, are in.
struct Barrier {
    u64 state;

    INLINE u32 address() const {
        return shared_address(this);
    }

    INLINE void init(u32 arrivals) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals)
                     : "memory");
    }

    static INLINE void publish_inits() {
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }

    INLINE void arrive() {
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory");
    }

    INLINE void arrive_in_block(u32 rank) {
        asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(in_block(address(), rank))
                     : "memory");
    }

    INLINE void arrive_expecting(u32 bytes) {
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()),
                     "r"(bytes)
                     : "memory");
    }

    INLINE bool has_completed(u32 parity) {
        u32 done;
        asm volatile(
            "{ .reg .pred done; mbarrier.test_wait.parity.shared::cta.b64 done, [%1], %2;\n"
            "selp.u32 %0, 1, 0, done; }"
            : "=r"(done)
            : "r"(address()), "r"(parity)
            : "memory");
        return done;
    }

    INLINE void wait(u32 parity) {
        asm volatile("{ .reg .pred done;\n"
                     "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
                     "@!done bra again; }" ::"r"(address()),
                     "r"(parity)
                     : "memory");
    }
};

// For a whole warp to call. One lane does them all, which takes one fence and not one for each.
template <int count> INLINE void init_barriers(Barrier (&barriers)[count], u32 arrivals) {
    if (elected())
#pragma unroll
        for (Barrier &barrier : barriers)
            barrier.init(arrivals);
}

// Stores into the shared memory of another block, whose barrier counts the bytes.
INLINE void send(const float *to, const Barrier &barrier, u32 rank, float value) {
    asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.f32 [%0], %1, [%2];" ::"r"(
                     in_block(shared_address(to), rank)),
                 "f"(value), "r"(in_block(barrier.address(), rank))
                 : "memory");
}

INLINE void send(const float4 *to, const Barrier &barrier, u32 rank, const float *four) {
    asm volatile(
        "st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%1,%2,%3,%4}, [%5];" ::
            "r"(in_block(shared_address(to), rank)),
        "f"(four[0]), "f"(four[1]), "f"(four[2]), "f"(four[3]),
        "r"(in_block(barrier.address(), rank))
        : "memory");
}

// The reverse of load_matrices().
template <bool transposed> INLINE void store_matrices(u32 row, const u32 *four) {
#define STORE_MATRICES(form)                                                                       \
    asm volatile("stmatrix.sync.aligned.m8n8.x4" form                                              \
                 ".shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(row),                                    \
                 "r"(four[0]), "r"(four[1]), "r"(four[2]), "r"(four[3])                            \
                 : "memory")
    if (transposed)
        STORE_MATRICES(".trans");
    else
        STORE_MATRICES("");
}

INLINE void prefetch_map(const TensorMap &map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

// With `shared`, the tile goes to the same place in every block of `ranks`, a bit mask.
template <bool shared>
INLINE void tile_load(u32 to, const TensorMap &map, int column, int row, Barrier &barrier,
                      u16 ranks, u64 policy) {
#define TILE_LOAD "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
    if (shared)
        asm volatile(
            TILE_LOAD
            ".multicast::cluster.L2::cache_hint [%0], [%1,{%2,%3}], [%4], %5, %6;" ::"r"(to),
            "l"(&map), "r"(column), "r"(row), "r"(barrier.address()), "h"(ranks), "l"(policy)
            : "memory");
    else
        asm volatile(TILE_LOAD ".L2::cache_hint [%0], [%1,{%2,%3}], [%4], %5;" ::"r"(to), "l"(&map),
                     "r"(column), "r"(row), "r"(barrier.address()), "l"(policy)
                     : "memory");
}

// The L2 is coherent, so this is safe even while the previous kernel still writes the data.
INLINE void tile_prefetch(const TensorMap &map, int column, int row, u64 policy) {
    asm volatile(
        "cp.async.bulk.prefetch.tensor.2d.L2.global.L2::cache_hint [%0,{%1,%2}], %3;" ::"l"(&map),
        "r"(column), "r"(row), "l"(policy));
}

// Without a branch, which would make a row of them wait for one another.
INLINE void store_if(bool condition, void *to, uint4 value, u64 policy) {
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %6, 0;\n"
                 "@p st.global.L2::cache_hint.v4.b32 [%0], {%1,%2,%3,%4}, %5; }" ::"l"(to),
                 "r"(value.x), "r"(value.y), "r"(value.z), "r"(value.w), "l"(policy),
                 "r"(u32(condition)));
}

// The copy engine's layout for rows of 128 bytes: 16-byte pieces change places, so that a column of
// them covers all banks.
INLINE u32 swizzled(u32 offset) {
    return offset ^ (offset >> 3 & 0x70);
}
