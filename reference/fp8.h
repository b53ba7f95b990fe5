/* What quantising A to fp8 does to its values, on the host, for the tuner, the benchmark and the
 * tests. It needs no libm, since the library links none. */
#pragma once

#include <float.h>
#include <stdint.h>

/* The nearest e4m3, or of two the even one. `x` is within about ±448, or NaN. */
static inline float reference_e4m3(float x) {
    const float size = x < 0 ? -x : x;
    float step = 0x1p-9F;
    while (step < 32 && size >= 16 * step)
        step *= 2;
    const float shifted = x / step + 0x1.8p23F; /* its last place is 1 */
    return (shifted - 0x1.8p23F) * step;
}

/* Replaces a row by its quantised values, with a scale for each `group` of it. */
static inline void reference_quantise(double *row, int64_t k, int64_t group) {
    for (int64_t first = 0; first < k; first += group) {
        const int64_t end = k - first < group ? k : first + group;
        float scale = FLT_MIN;
        for (int64_t i = first; i < end; i++) {
            const float needed = (float)(row[i] < 0 ? -row[i] : row[i]) / 448;
            scale = !__builtin_isfinite(needed) ? __builtin_nanf("")
                    : needed > scale            ? needed
                                                : scale;
        }
        for (int64_t i = first; i < end; i++)
            row[i] = (double)reference_e4m3((float)row[i] / scale) * scale;
    }
}
