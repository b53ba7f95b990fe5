// A warp's 16 finished rows, from wgmma's registers to C. They pass through shared memory, STAGED
// columns at a time, so that the copy engine writes them while the warp starts on its next tile.
#pragma once

#include "epilogue.cuh"
#include "hopper.cuh"

constexpr int STAGED_ROW_BYTES = STAGED * sizeof(output);
constexpr int BOX_BYTES = STAGED_ROW_BYTES % 128 == 0 ? 128 : STAGED_ROW_BYTES % 64 == 0 ? 64 : 32;
constexpr int BOX = BOX_BYTES / sizeof(output); // columns of one store
constexpr int STAGING_BYTES = 16 * STAGED_ROW_BYTES;

struct alignas(2 * sizeof(output)) Pair {
    output first, second;
};

struct Staging {
    char *bytes;
    i64 first_row, first_column;
    int rows; // that C has, of the 16

    INLINE output *at(int row, int column) const {
        return (output *)(bytes + column / BOX * 16 * BOX_BYTES +
                          swizzled<BOX_BYTES>(row * BOX_BYTES + column % BOX * sizeof(output)));
    }

    // Shares out the runs of `width` elements that start inside C.
    template <int width, class Visit> INLINE void each_run(Visit visit) const {
#pragma unroll 1
        for (int i = threadIdx.x % 32 * width; i < rows * STAGED; i += 32 * width)
            if (first_column + i % STAGED < N)
                visit(at(i / STAGED, i % STAGED), first_row + i / STAGED,
                      first_column + i % STAGED);
    }

    INLINE void fetch_residual(const Epilogue &epilogue) const {
        constexpr int WIDE = 16 / sizeof(output);
        if (N % WIDE == 0 && epilogue.ldr % WIDE == 0 && is_aligned(epilogue.residual)) {
            each_run<WIDE>([&](output *to, i64 row, i64 column) {
                copy_async(shared_address(to), epilogue.residual + row * epilogue.ldr + column);
            });
            commit_async_copies();
            await_async_copies<0>();
        } else {
            each_run<1>([&](output *to, i64 row, i64 column) {
                *to = epilogue.residual[row * epilogue.ldr + column];
            });
        }
        __syncwarp();
    }

    template <bool residual> INLINE void fill(const float *values, float beta) const {
        const int lane = threadIdx.x % 32;
#pragma unroll
        for (int i = 0; i < STAGED / 2; i += 2) {
            Pair &pair = *(Pair *)at(lane / 4 + i % 4 * 4, i / 4 * 8 + lane % 4 * 2);
            float first = values[i], second = values[i + 1];
            if (residual) {
                const Pair old = pair;
                first = fmaf(beta, widen(old.first), first);
                second = fmaf(beta, widen(old.second), second);
            }
#if OUT_TYPE == 1
            pair = {first, second};
#else
            asm("cvt.rn." PTX_INPUT "x2.f32 %0, %1, %2;"
                : "=r"((u32 &)pair)
                : "f"(second), "f"(first));
#endif
        }
    }

    // `map` is C's, or null where C is not aligned for the copy engine.
    INLINE void store(const float *values, const Epilogue &epilogue, const TensorMap *map) const {
        await_tile_stores();
        __syncwarp();
        if (epilogue.residual) {
            fetch_residual(epilogue);
            fill<true>(values, epilogue.beta);
        } else {
            fill<false>(values, 0);
        }
        fence_async_proxy();
        __syncwarp();
        if (!map) {
            each_run<1>(
                [&](output *from, i64 row, i64 column) { epilogue.c[row * LDC + column] = *from; });
        } else if (elected()) {
#pragma unroll
            for (int column = 0; column < STAGED; column += BOX)
                tile_store(*map, first_column + column, first_row, shared_address(at(0, column)));
            commit_tile_stores();
        }
    }
};
