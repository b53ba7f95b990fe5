// Hopper's transaction barriers, and a place in the pipeline that they guard.
#pragma once

#include "arch/memory.cuh"
#include "arch/threads.cuh"

// Completes a phase when all its arrivals, and all the bytes that they announced, are in.
struct Mbarrier {
    u64 state;

    INLINE u32 address() const {
        return shared_address(this);
    }

    INLINE void init(u32 arrivals) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals)
                     : "memory");
    }

    static INLINE void fence_init() {
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }

    INLINE void arrive() {
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory");
    }

    // Arrives once this thread's cp_async() copies so far have landed.
    INLINE void arrive_after_copies() {
        asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address())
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
template <int count> INLINE void init_barriers(Mbarrier (&barriers)[count], u32 arrivals) {
    if (elect_one())
#pragma unroll
        for (Mbarrier &barrier : barriers)
            barrier.init(arrivals);
}

// A stage of a ring, with the parity of the barrier phase that belongs to it.
template <int stages> struct PipelineState {
    int stage = 0;
    u32 parity = 0;

    INLINE void advance() {
        if (++stage == stages)
            stage = 0, parity ^= 1;
    }
};
