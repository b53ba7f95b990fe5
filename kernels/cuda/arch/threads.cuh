// Warps, named barriers and programmatic dependent launch.
#pragma once

#include "arch/types.cuh"

// TMA and wgmma take their operands from a warp's uniform registers. Branching on these two, and
// not on threadIdx, lets the compiler keep them there.
INLINE int warp_index() {
    return __shfl_sync(~0u, threadIdx.x / 32, 0);
}

// True in one lane of a converged warp, always the same one. For sm_90.
INLINE bool elect_one() {
    u32 chosen;
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
                 : "=r"(chosen));
    return chosen;
}

// A barrier for the block's first `threads` threads.
template <int threads> INLINE void sync_first() {
    asm volatile("bar.sync 1, %0;" ::"n"(threads) : "memory");
}

// One of the block's 16 named barriers, for `threads` threads, of which only some need wait.
template <int threads> INLINE void sync_at(int barrier) {
    asm volatile("bar.sync %0, %1;" ::"r"(barrier), "n"(threads) : "memory");
}

template <int threads> INLINE void arrive_at(int barrier) {
    asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "n"(threads) : "memory");
}

// A warpgroup gives up registers, or waits for those that others give up. For sm_90a.
template <int each> INLINE void shrink_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(each));
}

template <int each> INLINE void grow_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(each));
}

// Under programmatic dependent launch a kernel starts while the previous one still runs. This
// returns when that one has ended, and its writes can be seen. No pointer to what it wrote may be
// __restrict__: the compiler could then move a load above this.
INLINE void grid_dependency_wait() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// The next kernel may start once every block has said this, or has ended.
INLINE void launch_dependents() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}
