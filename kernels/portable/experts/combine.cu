// Adds up each token's results by their weights, in the order of its choices, and adds the
// residual. A block takes a part of one token's row, and a thread four columns in each of TURNS
// turns.
#include "experts/rows.h"

#define QUADS ((OUT_WIDTH + 3u) / 4)
#define ROW_BLOCKS CEIL_DIV(QUADS, THREADS *TURNS)

// Of the four columns that start at 4 × `quad`.
LATHE_FUNCTION bundle load_quad(int dtype, global_bytes row, unsigned quad, int64_t length) {
    return load_bundle(row, quad, HALVES(4, dtype), HALVES(length, dtype));
}

LATHE_FUNCTION void store_quad(LATHE_GLOBAL uint8_t *row, unsigned quad, const float values[4]) {
    const unsigned column = 4 * quad;
    const float4 all = {values[0], values[1], values[2], values[3]};
    if ((OUT_WIDTH % 4 && column + 4 > OUT_WIDTH) || (size_t)row % (4 * SIZE_OF(OUT_TYPE))) {
        UNROLL for (unsigned i = 0; i < 4; i++) {
            if (column + i < OUT_WIDTH)
                store_float(OUT_TYPE, row, column + i, values[i]);
        }
    } else if (OUT_TYPE == SCALES_F32) {
        lathe_store4_f32((LATHE_GLOBAL float *)row, column, all);
    } else if (OUT_TYPE == SCALES_F16) {
        lathe_store4_f16((LATHE_GLOBAL lathe_f16 *)row, column, all);
    } else {
        lathe_store4_bf16((LATHE_GLOBAL lathe_bf16 *)row, column, all);
    }
}

LATHE_FUNCTION bool is_routed(int32_t place) {
    return ROUTING < GIVEN || place != NOWHERE;
}

LATHE_KERNEL void AT_MOST(THREADS)
    combine(PLACE(out), PLACE(results), PLACE(places), PLACE(weights), PLACE(residual),
            int64_t ld_residual, float beta) {
    LATHE_SHARED int32_t places[TOP_K];
    LATHE_SHARED float weights[TOP_K];
    if (!out_buffer)
        return;
    lathe_dependent_release();
    const int64_t token = lathe_group_id(0) / ROW_BLOCKS;
    const unsigned first = lathe_group_id(0) % ROW_BLOCKS * THREADS * TURNS + lathe_local_id(0);
    // The first product lets later launches start only once the routing has ended, so this need not
    // wait. It is volatile, since only the wait would clear the L1.
    _Pragma("unroll 1") for (unsigned choice = lathe_local_id(0); choice < TOP_K;
                             choice += THREADS) {
        places[choice] = AS(volatile int32_t, places)[token * TOP_K + choice];
        weights[choice] =
            ROUTING == UNWEIGHTED ? 1 : AS(volatile float, weights)[token * TOP_K + choice];
    }
    lathe_barrier();
    lathe_dependent_wait();

    // All the loads come first, and so are in flight together. A pair with no place reads the
    // first.
    bundle olds[TURNS] = {{{0}}}, results[TURNS][TOP_K];
    UNROLL for (unsigned turn = 0; turn < TURNS; turn++) {
        if (beta != 0 && first + turn * THREADS < QUADS)
            olds[turn] =
                load_quad(OUT_TYPE, AS(uint8_t, residual) + token * ld_residual * SIZE_OF(OUT_TYPE),
                          first + turn * THREADS, OUT_WIDTH);
    }
    UNROLL for (unsigned i = 0; i < TURNS * TOP_K; i++) {
        const int64_t place = is_routed(places[i % TOP_K]) ? places[i % TOP_K] : 0;
        const global_bytes row =
            ALIGNED(AS(uint8_t, results) + place * LD_RESULT * SIZE_OF(RESULT_TYPE));
        results[i / TOP_K][i % TOP_K] =
            load_quad(RESULT_TYPE, row, min(first + i / TOP_K * THREADS, QUADS - 1), LD_RESULT);
    }
    UNROLL for (unsigned turn = 0; turn < TURNS; turn++) {
        float values[4];
        UNROLL for (unsigned i = 0; i < 4; i++) {
            float sum = 0;
            UNROLL for (unsigned choice = 0; choice < TOP_K; choice++) {
                if (is_routed(places[choice]))
                    sum = fma(weights[choice],
                              widen_element(RESULT_TYPE, results[turn][choice].words, i), sum);
            }
            values[i] = fma(beta, widen_element(OUT_TYPE, olds[turn].words, i),
                            lathe_bits_float(SCALE) * sum);
        }
        if (first + turn * THREADS < QUADS)
            store_quad(AS(uint8_t, out) + token * LD_OUT * SIZE_OF(OUT_TYPE),
                       first + turn * THREADS, values);
    }
    END_FOR_POCL;
}
