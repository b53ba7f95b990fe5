// Hopper's clusters of blocks, and their distributed shared memory.
#pragma once

#include "arch/mbarrier.cuh"

// Where the same shared variable lies in another block of the cluster.
INLINE u32 in_block(u32 address, u32 rank) {
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
    return address;
}

// It orders no memory: a fence would wait for every load that the SM has under way, the next
// kernel's too.
INLINE void cluster_sync() {
    asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::
                     : "memory");
}

// Its two halves, for a warp that has work to do in between.
INLINE void cluster_arrive() {
    asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
}

INLINE void cluster_wait() {
    asm volatile("barrier.cluster.wait.aligned;" ::: "memory");
}

INLINE void arrive_in_block(const Mbarrier &barrier, u32 rank) {
    asm volatile(
        "mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(in_block(barrier.address(), rank))
        : "memory");
}

// A thread's stores into the shared memory of another block, whose barrier counts the bytes. It
// ends them with finish(), and the other block takes them with wait_for_remote_stores().
//
// CUDA 12.0 lacks st.async, so there they are plain stores, a fence, and then the count.
#define HAS_ST_ASYNC (__CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ > 1200)

struct RemoteStores {
    const Mbarrier &barrier;
    u32 rank;
    u32 bytes = 0;

    INLINE u32 there(const void *pointer) const {
        return in_block(shared_address(pointer), rank);
    }

    INLINE void store(const float *to, float value) {
#if HAS_ST_ASYNC
        asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.f32 [%0], %1, [%2];"
#else
        asm volatile("st.shared::cluster.f32 [%0], %1;"
#endif
                     ::"r"(there(to)),
                     "f"(value), "r"(there(&barrier))
                     : "memory");
        bytes += sizeof *to;
    }

    INLINE void store(const float4 *to, const float *four) {
#if HAS_ST_ASYNC
        asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], "
                     "{%1,%2,%3,%4}, [%5];"
#else
        asm volatile("st.shared::cluster.v4.f32 [%0], {%1,%2,%3,%4};"
#endif
                     ::"r"(there(to)),
                     "f"(four[0]), "f"(four[1]), "f"(four[2]), "f"(four[3]), "r"(there(&barrier))
                     : "memory");
        bytes += sizeof *to;
    }

    INLINE void finish() const {
        if (!HAS_ST_ASYNC)
            asm volatile("fence.acq_rel.cluster;\n"
                         "mbarrier.complete_tx.relaxed.cluster.shared::cluster.b64 [%0], %1;" ::"r"(
                             there(&barrier)),
                         "r"(bytes)
                         : "memory");
    }
};

INLINE void wait_for_remote_stores(Mbarrier &barrier, u32 parity) {
    barrier.wait(parity);
    if (!HAS_ST_ASYNC)
        asm volatile("fence.acq_rel.cluster;" ::: "memory");
}
