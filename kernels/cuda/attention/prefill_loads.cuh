// The shared memory of hopper_prefill.cu, and the producer warps that fill it.
#pragma once

#include "arch/pair.cuh"
#include "arch/tma.cuh"
#include "arch/wgmma_tiles.cuh"
#include "attention/prefill_scheduler.cuh"

using Rows = SwizzledRows<HEAD_SIZE>;
constexpr int TILE_BYTES = KEYS * Rows::ROW_BYTES;
constexpr int WARPS = GROUPS * 4; // of consumers
// A work's record is read until its outputs are stored, which is after the next one has begun.
constexpr int WORK_RECORDS = 4;
constexpr int CODE_STAGES = 2, WIDENERS = 2; // warps for K, and as many for V

template <int stages> struct Ring {
    Mbarrier full[stages], empty[stages];

    INLINE void init(u32 fillers, u32 releasers) {
        init_barriers(full, fillers);
        init_barriers(empty, releasers);
    }
};

struct Shared {
    char k[K_STAGES][TILE_BYTES], v[V_STAGES][TILE_BYTES];
    char q[Q_STAGES][ROWS * Rows::ROW_BYTES];
#if FP8_CACHE
    char codes[2][CODE_STAGES][TILE_BYTES / 2]; // of K and of V
#endif
    char stagings[WARPS][16 * Rows::CHUNK_BYTES];
    Ring<K_STAGES> k_ring;
    Ring<V_STAGES> v_ring;
    Ring<Q_STAGES> q_ring;
    Ring<CODE_STAGES> code_rings[2];
    Mbarrier landed[V_STAGES]; // values that must be cleaned before they count as full
    Work works[WORK_RECORDS];
};

extern __shared__ __align__(1024) char shared_bytes[];

INLINE Shared &shared() {
    return *(Shared *)shared_bytes;
}

INLINE void arrive_for_warp(Mbarrier &barrier) {
    if (threadIdx.x % 32 == 0)
        barrier.arrive();
}

// Tells the consumers of each work, and brings its queries. Rows past the sequence's become zero.
INLINE void produce_queries(const Operands *ops) {
    constexpr int PIECES = Rows::ROW_BYTES / 16, LANES = Rows::CHUNK_BYTES / 16; // of a row
    const u32 lane = threadIdx.x % 32;
    WorkScheduler scheduler = {ops};
    PipelineState<Q_STAGES> state;
    for (u32 count = 0;; count++, state.advance()) {
        const Work work = scheduler.next();
        shared().q_ring.empty[state.stage].wait(state.parity ^ 1);
        if (lane == 0)
            shared().works[count % WORK_RECORDS] = work;
#pragma unroll 1
        for (u32 top = 0; top < (work.tiles ? ROWS : 0); top += 32) {
            // Each lane finds one row, and LANES of them copy it.
            const int left = work.rows - work.first_row - top;
            const element *const own =
                ops->q +
                work.offset_of(int(lane) < left ? work.first_row + top + lane : 0, PREPARED_LDQ);
            const u32 to = shared_address(shared().q[state.stage]) + top * Rows::ROW_BYTES;
#pragma unroll 2
            for (int i = 0; i < LANES; i++) {
                const int row = i * (32 / LANES) + lane / LANES;
                const char *const from = (const char *)__shfl_sync(~0u, u64(own), row);
#pragma unroll
                for (int first = 0; first < PIECES; first += LANES) {
                    const u32 byte = (first + lane % LANES) * 16;
                    cp_async(to + Rows::offset(row, byte), from + byte, row < left ? 16 : 0);
                }
            }
        }
        cp_async_commit();
        cp_async_wait<0>();
        if (!Q_IN_REGISTERS)
            fence_async_proxy();
        shared().q_ring.full[state.stage].arrive();
        if (!work.tiles)
            return;
    }
}

// A weight of zero does not hide a NaN, so values that no row sees must be zero too.
INLINE void clean_values(char *tile, int first_key, const Work &work) {
    constexpr int PIECES = Rows::ROW_BYTES / 16;
    const int before = max(work.begin - first_key, 0), after = min(work.end - first_key, KEYS);
#pragma unroll 1
    for (u32 i = threadIdx.x % 32; i < (before + KEYS - after) * PIECES; i += 32) {
        const u32 row = i / PIECES < before ? i / PIECES : i / PIECES - before + after;
        *(uint4 *)(tile + Rows::offset(row, i % PIECES * 16)) = {};
    }
    fence_async_proxy();
    __syncwarp();
}

INLINE int slot_of(u32 key) {
#if PAGE_SIZE
    key %= PAGE_SIZE;
#endif
    return key;
}

// A tile comes in boxes of BOX keys, each from its own page. The map's dimensions are a chunk of a
// row, eight rows, the chunks, the eights of a page, and the pages. TMA reads a page that does not
// exist as zeros, so a box whose page number is bad, or that no row sees, is asked of page -1.
template <bool cleans, int stages, int bytes>
INLINE void produce_tiles(const Operands *ops, const TensorMap &map, char (&tiles)[stages][bytes],
                          Ring<stages> &ring) {
    constexpr int BOXES = KEYS / BOX;
    const int lane = threadIdx.x % 32;
    WorkScheduler scheduler = {ops};
    PipelineState<stages> state;
    u32 landed_parities = 0;
    for (Work work; (work = scheduler.next()).tiles;) {
#pragma unroll 1
        for (int tile = work.tiles - 1; tile >= 0; tile--, state.advance()) {
            const int first_key = work.first_key_of(tile), key = first_key + lane * BOX;
            const bool seen = lane < BOXES && key < work.end && key + BOX > work.begin;
            const int listed = seen ? page_at(ops, work.sequence, key) : -1;
            const int page = is_page(ops, listed) ? listed : -1;
            const bool unclean =
                cleans &&
                __any_sync(~0u, seen && (key + BOX > work.length || key < work.first_seen_by(0)));
            Mbarrier &arrived = unclean ? shared().landed[state.stage] : ring.full[state.stage];
            ring.empty[state.stage].wait(state.parity ^ 1);
            if (elect_one())
                arrived.arrive_expecting(bytes);
#pragma unroll
            for (int box = 0; box < BOXES; box++) {
                const int at[] = {int(work.kv_head * HEAD_STRIDE), 0, 0,
                                  slot_of(first_key + box * BOX) / 8, __shfl_sync(~0u, page, box)};
                if (elect_one())
                    tma_load(shared_address(tiles[state.stage]) + box * (bytes / BOXES), map, at,
                             arrived);
            }
            if (unclean) {
                arrived.wait(landed_parities >> state.stage & 1);
                landed_parities ^= 1 << state.stage;
                clean_values(tiles[state.stage], first_key, work);
                if (elect_one())
                    ring.full[state.stage].arrive();
            }
        }
    }
}

// Two e4m3 codes of a word, moved into the fields of a 16-bit float and given its exponent's bias.
// The code for NaN becomes 480, so an fp8 cache needs no cleaning.
template <int first> INLINE u32 widen_codes(u32 codes) {
    constexpr int SHIFT = FRACTION_BITS<half_type> - 3;
    u32 sign_extended;
    asm("prmt.b32 %0, %1, 0, %2;" : "=r"(sign_extended) : "r"(codes), "n"(first ? 0xb3a2 : 0x9180));
    return pair_multiply<half_type>(sign_extended << SHIFT & (PAIR_SIGNS | twice(0x7f << SHIFT)),
                                    pair_of_power<half_type>(EXPONENT_BIAS<half_type> - 7));
}

// With an fp8 cache TMA brings plain rows of codes, and WIDENERS warps make each tile of them.
template <int stages>
INLINE void widen_tiles(const Operands *ops, const char (&codes)[CODE_STAGES][TILE_BYTES / 2],
                        Ring<CODE_STAGES> &code_ring, char (&tiles)[stages][TILE_BYTES],
                        Ring<stages> &ring) {
    constexpr int LANES = Rows::CHUNK_BYTES / 16, DOWN = WIDENERS * 32 / LANES;
    constexpr int CHUNKS = Rows::ROW_BYTES / Rows::CHUNK_BYTES;
    // Odd rows start with the next chunk, which keeps their codes in other banks.
    const u32 thread = threadIdx.x % (WIDENERS * 32), row = thread / LANES;
    WorkScheduler scheduler = {ops};
    u32 count = 0;
    for (int more; (more = scheduler.next().tiles);)
        count += more;
    PipelineState<CODE_STAGES> from;
    PipelineState<stages> to;
#pragma unroll 1
    for (; count; count--, from.advance(), to.advance()) {
        code_ring.full[from.stage].wait(from.parity);
        ring.empty[to.stage].wait(to.parity ^ 1);
#pragma unroll 1
        for (int chunk = 0; chunk < CHUNKS; chunk++) {
            const u32 byte = (chunk + row % 2) % CHUNKS * Rows::CHUNK_BYTES + thread % LANES * 16;
            const char *const source = codes[from.stage] + row * HEAD_SIZE + byte / 2;
            char *const target = tiles[to.stage] + Rows::offset(row, byte);
            constexpr int PASSES = KEYS / DOWN, AHEAD = 4;
            uint2 eights[PASSES];
#pragma unroll
            for (int i = -AHEAD; i < PASSES; i++) {
                if (i >= 0)
                    *(uint4 *)(target + i * DOWN * Rows::ROW_BYTES) = {
                        widen_codes<0>(eights[i].x), widen_codes<2>(eights[i].x),
                        widen_codes<0>(eights[i].y), widen_codes<2>(eights[i].y)};
                if (i + AHEAD < PASSES)
                    eights[i + AHEAD] = *(const uint2 *)(source + (i + AHEAD) * DOWN * HEAD_SIZE);
            }
        }
        fence_async_proxy();
        __syncwarp();
        arrive_for_warp(code_ring.empty[from.stage]);
        arrive_for_warp(ring.full[to.stage]);
    }
}
