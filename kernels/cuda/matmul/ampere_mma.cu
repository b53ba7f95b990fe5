// Tensor cores on sm_80 and later, for any size, layout and alignment. A block copies TILE_M ×
// TILE_K and TILE_N × TILE_K tiles STAGES deep with cp.async. Its warps divide a tile WARPS_M ×
// WARPS_N ways, and WARPS_K ways along K, which keeps them busy when M is small.
#include "arch/mma.cuh"
#include "arch/threads.cuh"
#include "matmul/epilogue.cuh"

constexpr int THREADS = WARPS_M * WARPS_N * WARPS_K * 32;
constexpr int WIDTH = TILE_N / MATRICES; // columns of C a block
constexpr int PIECES_M = TILE_M / WARPS_M / 16, PIECES_N = WIDTH / WARPS_N / 16; // 16 × 16, a warp
constexpr int K_STEPS = ceil_div<i64>(K, TILE_K);
constexpr int COLUMNS_OF_TILES = ceil_div<i64>(N, WIDTH);
constexpr int BAND = 8; // rows of tiles that run together, and share the weights in the L2

// Eight elements of padding put neighbouring rows in different banks.
template <int rows, int columns, i64 stride> struct Tile {
    input at[rows][columns + 8];

    // The tile at (top, left) of a matrix, with zeros beyond its edges.
    INLINE void load(const input *matrix, i64 top, i64 left, i64 height, i64 width) {
        constexpr int ACROSS = columns / 8, PIECES = rows * ACROSS;
        const int rows_left = min(height - top, i64(rows)),
                  columns_left = min(width - left, i64(columns));
        matrix += top * stride + left;
        const bool aligned = stride % 8 == 0 && is_aligned(matrix);
        if (aligned && rows_left == rows && columns_left == columns) {
#pragma unroll
            for (u32 first = 0; first < PIECES; first += THREADS) {
                const u32 row = (first + threadIdx.x) / ACROSS,
                          column = (first + threadIdx.x) % ACROSS * 8;
                if (PIECES % THREADS == 0 || row < rows)
                    cp_async(shared_address(&at[row][column]), matrix + row * stride + column);
            }
            return;
        }
#pragma unroll 1
        for (u32 piece = threadIdx.x; piece < PIECES; piece += THREADS) {
            const int row = piece / ACROSS, column = piece % ACROSS * 8;
            const int valid = row < rows_left ? max(0, min(8, columns_left - column)) : 0;
            const input *const from = valid ? matrix + row * stride + column : matrix;
            if (aligned)
                cp_async(shared_address(&at[row][column]), from, valid * 2);
            else
                *(uint4 *)&at[row][column] = UnalignedLoad(from, valid).get();
        }
    }

    // The 16 × 16 piece at (top, left), as its four quarters, going down first.
    template <bool transposed> INLINE uint4 piece(int top, int left) const {
        return ldmatrix<transposed>(
            shared_address(&at[top + threadIdx.x % 16][left + threadIdx.x % 32 / 16 * 8]));
    }
};

struct Stage {
    Tile<TILE_M, TILE_K, LDA> a;
    Tile<B_KN ? TILE_K : WIDTH, B_KN ? WIDTH : TILE_K, LDB> weights[MATRICES];
};

using Sums = float[MATRICES][PIECES_M][PIECES_N * 2][4];

// This warp's corner in a tile.
struct Corner {
    int warp = threadIdx.x / 32;
    int row = warp % WARPS_M * PIECES_M * 16;
    int column = warp / WARPS_M % WARPS_N * PIECES_N * 16;
    int layer = warp / (WARPS_M * WARPS_N);
};

INLINE void multiply(const Stage &stage, Corner corner, Sums &sums) {
#pragma unroll
    for (int done = 0; done < TILE_K / WARPS_K; done += 16) {
        const int k = corner.layer * (TILE_K / WARPS_K) + done;
        uint4 a[PIECES_M];
#pragma unroll
        for (int i = 0; i < PIECES_M; i++)
            a[i] = stage.a.piece<false>(corner.row + i * 16, k);
#pragma unroll
        for (int j = 0; j < MATRICES * PIECES_N; j++) {
            const int matrix = j / PIECES_N, column = corner.column + j % PIECES_N * 16;
            const uint4 b = stage.weights[matrix].piece<B_KN>(B_KN ? k : column, B_KN ? column : k);
#pragma unroll
            for (int i = 0; i < PIECES_M; i++) {
                auto *const pair = sums[matrix][i] + j % PIECES_N * 2;
                mma<input>(pair[0], a[i], b.x, B_KN ? b.y : b.z);
                mma<input>(pair[1], a[i], B_KN ? b.z : b.y, b.w);
            }
        }
    }
}

extern __shared__ __align__(16) char memory[];

// Through shared memory, which adds up the layers of warps and lets neighbours store neighbours.
INLINE void store(const Sums &sums, Corner corner, const Epilogue &epilogue, i64 top, i64 left,
                  int m) {
    auto &parts = *(float(*)[WARPS_K][TILE_M][TILE_N + 8]) memory;
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int j = 0; j < MATRICES * PIECES_N * 2; j++)
#pragma unroll
        for (int half = 0; half < PIECES_M * 2; half++) {
            const int matrix = j / (PIECES_N * 2), group = j % (PIECES_N * 2);
            const float *pair = sums[matrix][half / 2][group] + half % 2 * 2;
            *(float2 *)&parts[corner.layer][corner.row + half * 8 + lane / 4]
                             [matrix * WIDTH + corner.column + group * 8 + lane % 4 * 2] = {
                pair[0], pair[1]};
        }
    __syncthreads();
    const int rows = min(m - top, i64(TILE_M));
#pragma unroll 4
    for (int at = threadIdx.x; at < rows * WIDTH; at += THREADS) {
        const int row = at / WIDTH, column = at % WIDTH;
        float totals[MATRICES] = {};
#pragma unroll
        for (int j = 0; j < MATRICES * WARPS_K; j++)
            totals[j / WARPS_K] += parts[j % WARPS_K][row][j / WARPS_K * WIDTH + column];
        if (left + column < N)
            epilogue.store(top + row, left + column, totals[0], totals[MATRICES - 1]);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS)
    matmul(const input *a, const input *b, const input *gate, Epilogue epilogue, int m) {
    const u32 band = blockIdx.x / (BAND * COLUMNS_OF_TILES),
              within = blockIdx.x % (BAND * COLUMNS_OF_TILES);
    const u32 height = min(BAND, ceil_div<u32>(m, TILE_M) - band * BAND);
    const i64 top = i64(band * BAND + within % height) * TILE_M,
              left = i64(within / height) * WIDTH;
    Stage *const stages = (Stage *)memory;
    const Corner corner;
    Sums sums = {};

    grid_dependency_wait();
#pragma unroll 1
    for (int step = 1 - STAGES; step < K_STEPS; step++) {
        cp_async_wait<STAGES - 2>();
        __syncthreads();
        if (const int next = step + STAGES - 1; next < K_STEPS) {
            Stage &stage = stages[next % STAGES];
            const i64 k = i64(next) * TILE_K;
            stage.a.load(a, top, k, m, K);
#pragma unroll
            for (int i = 0; i < MATRICES; i++)
                B_KN ? stage.weights[i].load(i ? gate : b, k, left, K, N)
                     : stage.weights[i].load(i ? gate : b, left, k, N, K);
        }
        cp_async_commit();
        if (step >= 0)
            multiply(stages[step % STAGES], corner, sums);
    }
    launch_dependents();
    __syncthreads();
    store(sums, corner, epilogue, top, left, m);
}
