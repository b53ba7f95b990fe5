// Finished sums, from wgmma's registers to C. They pass through shared memory, STAGED across at a
// time, which turns them into whole lines of C's rows.
#pragma once

#include "arch/mma.cuh"
#include "matmul/epilogue.cuh"
#include "matmul/wgmma/scheduler.cuh"

constexpr int RUN = 16 / sizeof(output); // elements that a lane moves at once

// The warps that store together. Transposed, one warp has only a sector of each row.
constexpr int TEAM_WARPS = TRANSPOSED ? 4 : 1;
constexpr int TEAM = TEAM_WARPS * 32, TEAM_DOWN = TEAM_WARPS * 16;

INLINE void sync_team() {
    if (TEAM_WARPS == 1)
        __syncwarp();
    else
        sync_warpgroup();
}

// Two neighbours across, rounded.
#if OUT_TYPE == 1
using Pair = float2;

INLINE Pair make_pair(float first, float second) {
    return {first, second};
}

INLINE float2 split_pair(Pair pair) {
    return pair;
}
#else
using Pair = u32;

INLINE Pair make_pair(float first, float second) {
    return narrow_pair<output>(first, second);
}

INLINE float2 split_pair(Pair pair) {
    return widen_pair<output>(pair);
}
#endif

// The part of C that a warp or a team has.
struct Patch {
    Span down, across;

    INLINE Span rows() const {
        return TRANSPOSED ? across : down;
    }

    INLINE Span columns() const {
        return TRANSPOSED ? down : across;
    }

    INLINE i64 corner(i64 stride) const {
        return rows().first * stride + columns().first;
    }

    INLINE Patch past(int skipped) const {
        return {down, across.past(skipped)};
    }

    // A block's share of a tile, for `warps` warps from `first` on. It may be empty.
    static INLINE Patch of(const TileScheduler &tile, int owned, int first, int warps) {
        Patch it = {(TRANSPOSED ? tile.columns() : tile.rows()).past(first * 16),
                    (TRANSPOSED ? tile.rows() : tile.columns()).past(tile.rank_k * owned)};
        it.across.end = it.has_down(warps * 16) ? min(it.across.end, owned) : 0;
        return it;
    }

    INLINE bool has_down(int length) const {
        return down.begin < length && down.end > 0;
    }
};

// Where a lane's sum number `i` lies in its warp's patch.
INLINE int down_of(int i) {
    return threadIdx.x % 32 / 4 + i / 2 % 2 * 8;
}

INLINE int across_of(int i) {
    return threadIdx.x % 4 * 2 + i / 4 * 8 + i % 2;
}

// A part of K leaves its f32 sums as [part][matrix][M][PARTIAL_STRIDE], straight from the
// registers: eight lanes, or four with two sums each, fill a sector.
template <int length>
INLINE void store_partial_sums(const float *sums, Patch patch, float *partials,
                               const TileScheduler &tile) {
    constexpr bool IN_PAIRS = !TRANSPOSED && N % 2 == 0;
#pragma unroll
    for (int matrix = 0; matrix < MATRICES; matrix++) {
        float *const to = partials +
                          i64(tile.part() * MATRICES + matrix) * tile.m * PARTIAL_STRIDE +
                          patch.corner(PARTIAL_STRIDE);
        const float *const from = sums + matrix * (MATRIX_ACROSS / 2);
#pragma unroll
        for (int i = 0; i < length / 2; i += 1 + IN_PAIRS) {
            const i64 row = TRANSPOSED ? across_of(i) : down_of(i),
                      column = TRANSPOSED ? down_of(i) : across_of(i);
            if (!patch.down.has(down_of(i)) || !patch.across.has(across_of(i)))
                continue;
            if (IN_PAIRS)
                (float2 &)to[row * PARTIAL_STRIDE + column] = {from[i], from[i + 1]};
            else
                to[row * PARTIAL_STRIDE + column] = from[i];
        }
    }
}

struct Staging {
    static constexpr int ROWS = TRANSPOSED ? STAGED : 16, COLUMNS = TRANSPOSED ? TEAM_DOWN : STAGED;
    output elements[ROWS][COLUMNS + 8]; // the extra keeps rows apart in the banks

    static INLINE int own_down() {
        return threadIdx.x % TEAM / 32 * 16;
    }

    INLINE output &of_sum(int i) {
        const int down = own_down() + down_of(i);
        return TRANSPOSED ? elements[across_of(i)][down] : elements[down][across_of(i)];
    }

    // The elements for sums `i` and `i` + 1.
    INLINE float2 read_pair(int i) {
        if (TRANSPOSED)
            return {widen(of_sum(i)), widen(of_sum(i + 1))};
        return split_pair((Pair &)of_sum(i));
    }

    // Calls visit(turn, row, column, whether the patch has it) for this lane's runs of `length`.
    template <int length, class Visit> static INLINE void each(Patch patch, Visit visit) {
        constexpr int TURNS = 16 * STAGED / (32 * length);
#pragma unroll(length > 1 ? TURNS : 1)
        for (u32 turn = 0; turn < TURNS; turn++) {
            const u32 at = (turn * TEAM + threadIdx.x % TEAM) * length;
            const int row = at / COLUMNS, column = at % COLUMNS;
            visit(turn, row, column, patch.rows().has(row) && patch.columns().has(column));
        }
    }

    static INLINE bool moves_in_runs(const output *matrix, i64 stride) {
        return N % RUN == 0 && stride % RUN == 0 && is_aligned(matrix);
    }

    INLINE void fetch(Patch patch, const output *matrix, i64 stride) {
        const output *const from = matrix + patch.corner(stride);
        sync_team();
        if (moves_in_runs(matrix, stride)) {
            each<RUN>(patch, [&](int, int row, int column, bool inside) {
                if (inside)
                    cp_async(shared_address(&elements[row][column]), from + row * stride + column);
            });
            cp_async_commit();
            cp_async_wait<0>();
        } else {
            each<1>(patch, [&](int, int row, int column, bool inside) {
                if (inside)
                    elements[row][column] = from[row * stride + column];
            });
        }
        sync_team();
    }

    template <int count> INLINE void fill(const Pair *pairs) {
#pragma unroll
        for (int i = 0; i < count; i += 4) {
#if OUT_TYPE == 1
#pragma unroll
            for (int j = i; j < i + 4; j++)
                if (TRANSPOSED)
                    of_sum(2 * j) = pairs[j].x, of_sum(2 * j + 1) = pairs[j].y;
                else
                    (Pair &)of_sum(2 * j) = pairs[j];
#else
            const int lane = threadIdx.x % 32, down = own_down() + (lane & 8),
                      across = i * 4 + lane / 16 * 8;
            const output &line =
                TRANSPOSED ? elements[across + lane % 8][down] : elements[down + lane % 8][across];
            stmatrix<TRANSPOSED>(shared_address(&line), pairs + i);
#endif
        }
    }

    INLINE void store(Patch patch, output *c, u64 policy) const {
        output *const to = c + patch.corner(LDC);
        if (moves_in_runs(c, LDC)) {
            uint4 runs[16 * STAGED / (32 * RUN)];
            each<RUN>(patch, [&](int turn, int row, int column, bool) {
                runs[turn] = (const uint4 &)elements[row][column];
            });
            each<RUN>(patch, [&](int turn, i64 row, int column, bool inside) {
                store_if(inside, to + row * LDC + column, runs[turn], policy);
            });
        } else {
            each<1>(patch, [&](int, i64 row, int column, bool inside) {
                if (inside)
                    to[row * LDC + column] = elements[row][column];
            });
        }
    }
};

// Rounded results wait here, in registers, so that the tensor cores can start on the next tile.
template <int length> struct PendingStore {
    Staging &staging;
    const Epilogue &epilogue;
    u64 policy;
    Patch patch = {};
    int product = 0;
    int stored = 0;                       // across
    Pair pairs[ceil_div(length, 16) * 4]; // staged by fours

    template <int first = 0> INLINE void add_residual(float *values) {
        constexpr int count = length - first < STAGED ? length - first : STAGED;
        staging.fetch(patch.past(first), epilogue.of_matrix(product).residual, epilogue.ldr);
#pragma unroll
        for (int i = 0; i < count / 2; i += 2) {
            const float2 old = staging.read_pair(i);
            values[i] = fmaf(epilogue.beta, old.x, values[i]);
            values[i + 1] = fmaf(epilogue.beta, old.y, values[i + 1]);
        }
        if constexpr (first + STAGED < length)
            add_residual<first + STAGED>(values + STAGED / 2);
    }

    INLINE void take(float *values, Patch where, int whose) {
        patch = where, product = whose, stored = 0;
        if (epilogue.residual)
            add_residual(values);
#pragma unroll
        for (int i = 0; i < length / 4; i++)
            pairs[i] = make_pair(values[2 * i], values[2 * i + 1]);
    }

    INLINE bool is_empty() const {
        return stored >= patch.across.end;
    }

    // Registers have no index, and the compiler would turn a loop back into one.
    template <int first = 0> INLINE void stage_part() {
        if constexpr (first + STAGED >= length)
            staging.fill<(length - first) / 4>(pairs + first / 4);
        else if (stored == first)
            staging.fill<STAGED / 4>(pairs + first / 4);
        else
            stage_part<first + STAGED>();
    }

    INLINE void store_part() {
        sync_team();
        stage_part();
        sync_team();
        staging.store(patch.past(stored), epilogue.of_matrix(product).c, policy);
        stored += STAGED;
    }

    INLINE void store_all() {
#pragma unroll 1
        while (!is_empty())
            store_part();
    }
};
