// A tile of a matrix of 16-bit elements, which cp.async brings to shared memory for mma.
//
// cp.async moves aligned chunks of 16 bytes. If the matrix's rows are no multiple of that, a row's
// chunks are copied as they lie, and it is read from its own shift, with plain loads:
//
//   global  |· · · a b c d e|f g h i j k l m|n o p · · · · ·|      shift = 3
//   shared  |· · · a b c d e|f g h i j k l m|n o p · · · · ·|      the last chunk is the padding
//
// Eight rows are read without bank conflicts only if they have one shift, so rows are sorted by it.
#pragma once

#include "arch/mma.cuh"

// The order of four 8 × 8 matrices: the quarters of 16 × 16, or all in a line.
enum Quarters { DOWN_FIRST, ACROSS_FIRST, IN_LINE };

// A transposed tile is summed along its columns, and any other along its rows. Its first row and
// column in the matrix are multiples of 8.
template <class T, int rows, int columns, i64 stride, bool transposed = false> struct Tile {
    static constexpr u32 SHIFTS = stride % 2 ? 8 : stride % 4 ? 4 : stride % 8 ? 2 : 1;
    static constexpr u32 RUN = rows / SHIFTS; // of rows with one shift
    static constexpr bool SORTED = !transposed && rows % SHIFTS == 0;

    // Swizzling and padding both keep rows apart in the banks, but cp.async is faster without the
    // padding.
    static constexpr bool SWIZZLED = SHIFTS == 1 && columns % 64 == 0;
    static constexpr int PITCH = SWIZZLED ? columns : columns + 8;

    alignas(SWIZZLED ? 128 : 16) T at[rows][PITCH];

    // Of a chunk. `slot` is `line` more than a multiple of 8.
    INLINE u32 address(u32 slot, u32 line, u32 column) const {
        return shared_address(&at[slot][SWIZZLED ? column ^ line % 8 * 8 : column]);
    }

    // In elements.
    static INLINE u32 shift_of(u32 row) {
        return row * u32(stride % 8) % 8;
    }

    static INLINE u32 slot_of(u32 row) {
        return SORTED ? shift_of(row) / (8 / SHIFTS) * RUN + row / SHIFTS : row;
    }

    // An odd number is its own inverse modulo 8.
    static INLINE u32 row_in(u32 slot) {
        if constexpr (SORTED)
            return slot % RUN * SHIFTS + slot / RUN * u32(stride * SHIFTS / 8 % 8) % SHIFTS;
        else
            return slot;
    }

    // A warp's `height` slots from `first` on, which is a multiple of that. With constants for
    // `top`, all of its addresses are a constant apart.
    template <u32 height> struct Slice {
        const Tile &tile;
        u32 first;

        // Four matrices from (top, left) on, as ldmatrix gives them. Past the slice they repeat.
        template <Quarters order> INLINE uint4 four(u32 top, u32 left) const {
            const u32 lane = threadIdx.x % 32;
            auto slot = [=](u32 matrix) {
                const u32 down = order == DOWN_FIRST ? matrix % 2 : matrix / 2;
                return top + (order == IN_LINE || top + 8 >= height ? 0 : down * 8);
            };
            auto column = [=](u32 matrix) {
                return left + 8 * (order == IN_LINE      ? matrix
                                   : order == DOWN_FIRST ? matrix / 2
                                                         : matrix % 2);
            };
            if (SHIFTS == 1)
                return ldmatrix<transposed>(
                    tile.address(first + slot(lane / 8) - top + lane % 8 % height,
                                 lane % 8 % height, column(lane / 8)) +
                    top * PITCH * 2);
            auto one = [&](u32 matrix) {
                const u32 pair = shifted_pair(slot(matrix), column(matrix));
                return transposed ? transpose(pair) : pair;
            };
            return {one(0), one(1), one(2), one(3)};
        }

        INLINE u32 shifted_pair(u32 top, u32 left) const {
            const u32 line = threadIdx.x % 32 / 4 % height;
            u32 whole_words = 0, shift = shift_of(line);
            if constexpr (SORTED) {
                // The shift is split so that what differs between warps is only in the address.
                constexpr u32 STEP = 8 / SHIFTS;
                constexpr bool NESTED = RUN % 8 == 0 && (height % RUN == 0 || RUN % height == 0);
                if (NESTED && (STEP > 1 || height % (2 * RUN) == 0))
                    whole_words = first / RUN * STEP / 2, shift = top / RUN * STEP;
                else
                    shift = (first + top + line) / RUN * STEP;
            }
            const u32 *const from = (const u32 *)tile.at[first + line] + whole_words +
                                    threadIdx.x % 4 + shift / 2 + top * PITCH / 2 + left / 2;
            return stride % 2 ? __funnelshift_r(from[0], from[1], shift % 2 * 16) : from[0];
        }
    };

    template <u32 height> INLINE Slice<height> slice(u32 first) const {
        return {*this, first};
    }
};

// One tile's copy by a block of `threads`. Zeros continue the matrix in the direction of the sum;
// past its other edge the tile holds anything.
template <class Tile, int threads> struct TileCopy;

template <class T, int rows, int columns, i64 stride, bool transposed, int threads>
struct TileCopy<Tile<T, rows, columns, stride, transposed>, threads> {
    using To = Tile<T, rows, columns, stride, transposed>;
    static constexpr int ACROSS = columns / 8, CHUNKS = ACROSS + (To::SHIFTS > 1);

    // Of a row. As each turn takes a multiple of eight rows, all of a thread's have one shift.
    static constexpr int LANES = (ACROSS | threads / 8 | 32) & -(ACROSS | threads / 8 | 32);
    static constexpr int DOWN = threads / LANES;
    static constexpr int TURNS_ACROSS = ACROSS / LANES, TURNS = ceil_div(rows, DOWN) * TURNS_ACROSS;

    To *to;
    const T *corner;
    int rows_left, columns_left;
    bool ragged; // some tile's chunks reach past the end of a row
    bool aligned, in_shares, with_care;

    TileCopy() = default;

    // Of the tile at (top, left), if it is `wanted`. Call every share(), and finish().
    INLINE TileCopy(To &to, const T *matrix, i64 top, i64 left, i64 height, i64 width, bool wanted)
        : to(&to), corner(matrix + top * stride + left), rows_left(min(height - top, i64(rows))),
          columns_left(min(width - left, i64(CHUNKS * 8))),
          ragged(CHUNKS > ACROSS || width % columns), aligned(is_aligned(matrix)) {
        in_shares = wanted & aligned & (!transposed || rows_left == rows);
        with_care = wanted & !in_shares;
    }

    // The usual copy has no branch, so that its shares can go between other work.
    INLINE void share(int which, int shares) const {
        const u32 row = threadIdx.x / LANES, column = threadIdx.x % LANES * 8;
#pragma unroll
        for (int turn = 0; turn < TURNS; turn++)
            if (turn * shares / TURNS == which)
                copy_chunk(row, column, turn / TURNS_ACROSS * DOWN,
                           turn % TURNS_ACROSS * LANES * 8);
        if (CHUNKS > ACROSS && which == shares - 1)
#pragma unroll
            for (int first = 0; first < rows; first += threads)
                copy_chunk(threadIdx.x, columns, first, 0);
    }

    // The chunk that is a constant `down` and `across` from this thread's first.
    INLINE void copy_chunk(u32 row, u32 column, int down, int across) const {
        const int start = column - To::shift_of(row);
        const int slots_down = down / (To::SORTED ? To::SHIFTS : 1);
        cp_async_if(down < (in_shares ? rows_left - int(row) : 0),
                    to->address(To::slot_of(row), row, column + across % 64) +
                        (slots_down * To::PITCH + across / 64 * 64) * 2,
                    opaque(corner + (row * stride + start)) + (down * stride + across),
                    ragged ? 2 * max(0, min(8, columns_left - start - across)) : 16);
    }

    // From any address, or with rows of zeros. The tile is the same, and so are the bits of a sum.
    INLINE void finish() const {
        if (!with_care)
            return;
#pragma unroll 1
        for (u32 chunk = threadIdx.x; chunk < (transposed ? rows : rows_left) * CHUNKS;
             chunk += threads) {
            const int row = chunk / CHUNKS, column = chunk % CHUNKS * 8;
            const int start = column - To::shift_of(row);
            const int valid = row < rows_left ? max(0, min(8, columns_left - start)) : 0;
            const T *const from = valid ? corner + row * stride + start : corner;
            const u32 chunk_to = to->address(To::slot_of(row), row, column);
            if (aligned)
                cp_async(chunk_to, from, valid * 2);
            else
                *(uint4 *)__cvta_shared_to_generic(chunk_to) = UnalignedLoad(from, valid).get();
        }
    }
};
