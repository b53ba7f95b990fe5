// Tensor cores on sm_80 and later, for dense or quantised weights of any size, layout and
// alignment.
//
//   A, weights ─ cp.async ─► ring of STAGES ─► fragments ─► mma ─► add up ─┬─► C
//                   ▲                                        │             └─► sums of a part of K
//                   └──── between the steps of a stage ──────┘
//
// A stage has TILE_K of TILE_M rows of A and TILE_N rows of weights, which are mma's 16-row
// operand. Warps divide it WARPS_M × WARPS_N ways, and WARPS_K ways along K, which keeps them busy
// when M is small. PARTS blocks divide K too, and then split_k_reduce.cu follows.
//
// Where there is programmatic dependent launch, the next kernel is launched LEAD stages before the
// end, and its ring fills with frozen weights while this one runs.
#include "arch/threads.cuh"
#include "matmul/products.cuh"
#include "matmul/quad_outputs.cuh"

#if W_CODES
#include "matmul/mma_quant.cuh"
#else
#include "matmul/mma_dense.cuh"
#endif

constexpr int K_STEPS = ceil_div<i64>(K, TILE_K);
constexpr int COLUMNS_OF_TILES = ceil_div<i64>(N, WIDTH);
constexpr int BAND = 8; // rows of tiles that run together, and share the weights in the L2

struct Stage {
    TileOfA a;
    WeightTile weights[MATRICES];
};

union Shared {
    Stage ring[STAGES];
    float sums[WARPS_K][TILE_M][TILE_N + 4];
};

extern __shared__ __align__(128) char memory[];

INLINE Shared &shared() {
    return *(Shared *)memory;
}

// This block's part of the problem.
struct Share {
    int m;
    i64 top, left;
    int first_step = i64(K_STEPS) * blockIdx.y / PARTS;
    int steps =
        K_STEPS % PARTS ? i64(K_STEPS) * (blockIdx.y + 1) / PARTS - first_step : K_STEPS / PARTS;

    INLINE Share(int m) : m(m) {
        const u32 band = blockIdx.x / (BAND * COLUMNS_OF_TILES),
                  within = blockIdx.x % (BAND * COLUMNS_OF_TILES);
        const u32 height = min(BAND, ceil_div<u32>(m, TILE_M) - band * BAND);
        top = i64(band * BAND + within % height) * TILE_M;
        left = i64(within / height) * WIDTH;
    }

    INLINE Share(ProductTile tile)
        : m(tile.product.rows), top(tile.top), left(i64(tile.across) * WIDTH) {
    }

    INLINE i64 k_of(int step) const {
        return i64((PARTS > 1 ? first_step : 0) + step) * TILE_K;
    }
};

struct Inputs {
    const input *a;
    const void *weights[2];

    INLINE Inputs of_product(Product product) const {
        const i64 bytes = i64(product.index) * STRIDE_B * (W_CODES ? 1 : sizeof(input));
        return {a + i64(product.index) * STRIDE_A + i64(product.first_row) * LDA,
                {(const char *)weights[0] + bytes, (const char *)weights[1] + bytes}};
    }
};

// The copy of a step's A, its weights, or both, to a stage.
struct StageCopy {
    TileCopy<TileOfA, THREADS> a;
    WeightCopy weights[MATRICES];

    INLINE StageCopy(Stage &to, const Inputs &inputs, const Share &share, int step, bool with_a,
                     bool with_weights) {
        const bool exists = step < share.steps;
        a = {to.a, inputs.a, share.top, share.k_of(step), share.m, K, exists && with_a};
#pragma unroll
        for (int i = 0; i < MATRICES; i++)
            weights[i] = {to.weights[i], inputs.weights[i], share.left, share.k_of(step),
                          exists && with_weights};
    }

    // With only two stages the copy is needed next, so it is all started in the first half.
    INLINE void operator()(int which, int turns) const {
        const int shares = STAGES == 2 ? ceil_div(turns, 2) : turns;
        a.share(which, shares);
#pragma unroll
        for (int i = 0; i < MATRICES; i++)
            weights[i].share(which, shares);
    }

    INLINE void finish() const {
        a.finish();
#pragma unroll
        for (int i = 0; i < MATRICES; i++)
            weights[i].finish();
    }

    INLINE void all_at_once() const {
        (*this)(0, 1);
        finish();
    }
};

INLINE void run_pipeline(Accumulators &accumulators, const Inputs &inputs, const Share &share,
                         bool frozen) {
    const Corner corner;
    if (LEAD > share.steps)
        launch_dependents();
    if (frozen)
#pragma unroll 1
        for (int step = 0; step < STAGES - 1; step++)
            StageCopy(shared().ring[step], inputs, share, step, false, true).all_at_once();
    grid_dependency_wait();
#pragma unroll 1
    for (int step = 0; step < STAGES - 1; step++) {
        StageCopy(shared().ring[step], inputs, share, step, true, !frozen).all_at_once();
        cp_async_commit();
    }
    int full = 0, empty = STAGES - 1;
#pragma unroll 1
    for (int step = 0; step < share.steps; step++) {
        if (LEAD > 0 && share.steps - step == LEAD)
            launch_dependents();
        const Stage &stage = shared().ring[full];
        const StageCopy copy(shared().ring[empty], inputs, share, step + STAGES - 1, true, true);
        cp_async_wait<STAGES - 2>();
        __syncthreads();
        multiply(accumulators, stage.a, stage.weights, corner, share.k_of(step), copy);
        copy.finish();
        cp_async_commit();
        empty = full;
        full = full == STAGES - 1 ? 0 : full + 1;
    }
    launch_dependents();
    accumulators.finish();
}

// In shared memory, the layers of warps can be added up, and neighbours can store neighbours.
INLINE void leave_sums(const Accumulators &accumulators) {
    const Corner corner;
    const u32 lane = threadIdx.x % 32;
    __syncthreads(); // they take the ring's place
#pragma unroll
    for (int unit = 0; unit < UNITS; unit++)
#pragma unroll
        for (int i = 0; i < M_TILES * 4; i++) {
            const int matrix = unit / WARP_STRIPS, strip = unit % WARP_STRIPS;
            const u32 slot = corner.row + i / 4 * 8 + lane % 4 * 2 + i % 2;
            const u32 column = column_in((corner.strip + strip) * 16 + i / 2 % 2 * 8 + lane / 4);
            if (TILE_M >= 8 || slot < TILE_M)
                shared().sums[corner.layer][slot][matrix * WIDTH + column] =
                    accumulators.sums[unit][i / 4][i % 4];
        }
    __syncthreads();
}

struct RowScales {
    const float *of[2];
};

INLINE Quad add_layers(u32 row, u32 column, int matrix, const Quad *row_scales) {
    const u32 slot = TileOfA::slot_of(row);
    Quad total = (const Quad &)shared().sums[0][slot][matrix * WIDTH + column];
#pragma unroll
    for (int layer = 1; layer < WARPS_K; layer++)
        total.add((const Quad &)shared().sums[layer][slot][matrix * WIDTH + column]);
#pragma unroll
    for (int i = 0; i < 4 * W_ROW_SCALES; i++)
        total.sums[i] *= row_scales[column / 4].sums[i];
    return total;
}

// `partials` is [part][matrix][M][PARTIAL_STRIDE].
INLINE void store(const Share &share, const Epilogue &epilogue, const RowScales &row_scales,
                  float *partials) {
    constexpr u32 QUADS = WIDTH / 4;
    const u32 rows = min(share.m - share.top, i64(TILE_M));
#pragma unroll 2
    for (u32 quad = threadIdx.x; quad < rows * QUADS; quad += THREADS) {
        const u32 row = quad / QUADS, column = quad % QUADS * 4;
        if (N % WIDTH && share.left + column >= N)
            continue;
        Quad totals[MATRICES];
#pragma unroll
        for (int i = 0; i < MATRICES; i++)
            totals[i] = add_layers(row, column, i, (const Quad *)(row_scales.of[i] + share.left));
        if (PARTS == 1)
            QuadOutputs(epilogue, share.top + row, share.left + column).store(totals);
        else
#pragma unroll
            for (int i = 0; i < MATRICES; i++)
                (Quad &)partials[(i64(blockIdx.y * MATRICES + i) * share.m + share.top + row) *
                                     PARTIAL_STRIDE +
                                 share.left + column] = totals[i];
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    matmul(const input *a, const void *b, const void *gate, Epilogue epilogue, int m,
           const float *b_scales, const float *gate_scales, float *partials, int frozen,
           const int *counts) {
    Inputs inputs = {a, {b, gate}};
    Product product = {};
    if (HAS_PRODUCTS) {
        if (GROUP_COUNT)
            grid_dependency_wait();
        product = find_product<TILE_M>({counts, false}, m, blockIdx.x / COLUMNS_OF_TILES);
        if (!product.rows)
            return;
        inputs = inputs.of_product(product);
        epilogue = epilogue.of_matrix(product.index).from_row(product.first_row);
    }
    const i64 first_scale = i64(product.index) * STRIDE_ROW_SCALES;
    const RowScales row_scales = {b_scales + first_scale, gate_scales + first_scale};
    const Share share =
        HAS_PRODUCTS ? Share(tile_in<TILE_M, COLUMNS_OF_TILES>(product, blockIdx.x)) : Share(m);
    if (W_ROW_SCALES && threadIdx.x < WIDTH / 8 && share.left + threadIdx.x * 8 < N)
#pragma unroll
        for (int i = 0; i < MATRICES; i++)
            prefetch_l2(row_scales.of[i] + share.left + threadIdx.x * 8);
    Accumulators accumulators;
    run_pipeline(accumulators, inputs, share, __CUDA_ARCH__ >= 900 && frozen);
    leave_sums(accumulators);
    store(share, epilogue, row_scales, partials);
}
