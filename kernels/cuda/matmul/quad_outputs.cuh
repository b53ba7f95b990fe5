// How a thread ends four neighbouring sums of a row of C.
#pragma once

#include "matmul/epilogue.cuh"

struct alignas(16) Quad {
    float sums[4];

    INLINE void add(Quad other) {
#pragma unroll
        for (int i = 0; i < 4; i++)
            sums[i] += other.sums[i];
    }
};

struct QuadOutputs {
    struct alignas(4 * sizeof(output)) Results {
        output elements[4];
    };

    const Epilogue &epilogue;
    i64 row, column; // the column is a multiple of 4, and less than N
    Biases biases[4] = {};
    float olds[4] = {};

    // Fetches the bias and the residual, which come while the sums are added up.
    INLINE QuadOutputs(const Epilogue &epilogue, i64 row, i64 column)
        : epilogue(epilogue), row(row), column(column) {
#pragma unroll
        for (int i = 0; i < 4; i++)
            if (N % 4 == 0 || column + i < N)
                biases[i] = epilogue.biases_at(column + i),
                olds[i] = epilogue.residual_at(row, column + i);
    }

    INLINE void store(const Quad (&totals)[MATRICES]) const {
        Results results;
#pragma unroll
        for (int i = 0; i < 4; i++)
            results.elements[i] = epilogue.finish(
                epilogue.activated(totals[0].sums[i], totals[MATRICES - 1].sums[i], biases[i]),
                olds[i]);
        output *const to = epilogue.c + row * LDC + column;
        if ((N % 4 == 0 || column + 4 <= N) && u64(to) % sizeof results == 0) {
            (Results &)*to = results;
            return;
        }
#pragma unroll
        for (int i = 0; i < 4; i++)
            if (column + i < N)
                to[i] = results.elements[i];
    }
};
