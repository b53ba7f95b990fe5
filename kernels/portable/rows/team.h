// A team works on one row. It is a block of THREADS or, on Hopper, a cluster of BLOCKS of them. Its
// reductions have a fixed order, and give every thread the result.
#pragma once

#include <lathe/kernel.h>

#define TEAM_THREADS (THREADS * BLOCKS)
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

#ifdef LATHE_CUDA
#define TEAM_KERNEL LATHE_KERNEL __launch_bounds__(THREADS)
#define PARTS (THREADS / 32) // what a block's threads leave in shared memory
#else
#define TEAM_KERNEL LATHE_KERNEL
#define PARTS THREADS
#endif

// Exchanges use the two halves in turn, so that a thread may run ahead into the next one.
typedef struct team_memory {
    uint64_t parts[2][PARTS], blocks[2][BLOCKS];
} team_memory;

typedef struct team {
    LATHE_LOCAL team_memory *memory;
    unsigned row, block, thread; // the last counts through the whole team
    unsigned side;
} team;

LATHE_FUNCTION void block_barrier(void) {
#if THREADS > 1
    lathe_barrier();
#endif
}

LATHE_FUNCTION void team_barrier(void) {
#if BLOCKS > 1
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
#else
    block_barrier();
#endif
}

// The same place in the shared memory of one of the team's blocks.
LATHE_FUNCTION LATHE_LOCAL void *in_team_block(LATHE_LOCAL void *place, unsigned block) {
#if BLOCKS > 1
    asm("mapa.u64 %0, %0, %1;" : "+l"(place) : "r"(block));
#endif
    return place;
}

LATHE_FUNCTION team team_join(LATHE_LOCAL team_memory *memory) {
    const unsigned block = lathe_group_id(0) % BLOCKS;
    const team it = {memory, lathe_group_id(0) / BLOCKS, block, block * THREADS + lathe_local_id(0),
                     0};
#if BLOCKS > 1
    team_barrier(); // a block must have started before another stores into it
#endif
    return it;
}

typedef enum reduction { LARGEST, SUM, TWO_SUMS } reduction; // the sums are of floats

LATHE_FUNCTION uint64_t pair_of(float low, float high) {
    return (uint64_t)lathe_float_bits(high) << 32 | lathe_float_bits(low);
}

LATHE_FUNCTION float low_of(uint64_t pair) {
    return lathe_bits_float((uint32_t)pair);
}

LATHE_FUNCTION float high_of(uint64_t pair) {
    return lathe_bits_float((uint32_t)(pair >> 32));
}

LATHE_FUNCTION uint64_t combine(reduction kind, uint64_t a, uint64_t b) {
    if (kind == LARGEST)
        return a > b ? a : b;
    return pair_of(low_of(a) + low_of(b), kind == SUM ? 0 : high_of(a) + high_of(b));
}

#ifdef LATHE_CUDA
// Over each `lanes` neighbours, a power of two.
LATHE_FUNCTION uint64_t warp_reduce(reduction kind, uint64_t value, unsigned lanes) {
#if __CUDA_ARCH__ >= 800
    if (kind == LARGEST) {
        const uint32_t high = __reduce_max_sync(~0u, (uint32_t)(value >> 32));
        return (uint64_t)high << 32 |
               __reduce_max_sync(~0u, value >> 32 == high ? (uint32_t)value : 0u);
    }
#endif
    UNROLL for (unsigned step = 1; step < lanes; step *= 2) {
        const uint32_t high = kind == SUM ? 0 : __shfl_xor_sync(~0u, (uint32_t)(value >> 32), step);
        const uint32_t low = __shfl_xor_sync(~0u, (uint32_t)value, step);
        value = combine(kind, value, (uint64_t)high << 32 | low);
    }
    return value;
}

LATHE_FUNCTION uint64_t team_reduce(team *it, reduction kind, uint64_t value) {
    const unsigned thread = lathe_local_id(0), side = it->side ^= 1;
    value = warp_reduce(kind, value, 32);
    if (thread % 32 == 0)
        it->memory->parts[side][thread / 32] = value;
    block_barrier();
    if (BLOCKS == 1 || thread < 32)
        value = warp_reduce(kind, it->memory->parts[side][thread % PARTS], PARTS);
    if (BLOCKS == 1)
        return value;
    if (thread < BLOCKS)
        *(uint64_t *)in_team_block(&it->memory->blocks[side][it->block], thread) = value;
    team_barrier();
    return warp_reduce(kind, it->memory->blocks[side][thread % BLOCKS], BLOCKS);
}
#else
#define GATHERERS (THREADS < 16 ? THREADS : 16)

LATHE_FUNCTION uint64_t team_reduce(team *it, reduction kind, uint64_t value) {
#if THREADS > 1
    LATHE_LOCAL uint64_t *parts = it->memory->parts[it->side ^= 1];
    parts[it->thread] = value;
    block_barrier();
    if (it->thread < GATHERERS) {
        for (unsigned i = it->thread + GATHERERS; i < THREADS; i += GATHERERS)
            value = combine(kind, value, parts[i]);
        parts[it->thread] = value;
    }
    block_barrier();
    value = parts[0];
    for (unsigned i = 1; i < GATHERERS; i++)
        value = combine(kind, value, parts[i]);
#endif
    return value;
}
#endif

LATHE_FUNCTION float team_sum(team *it, float value) {
    return low_of(team_reduce(it, SUM, pair_of(value, 0)));
}
