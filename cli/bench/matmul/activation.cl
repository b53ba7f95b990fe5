// A peer's activation, for both backends. DTYPE and ACTIVATION are Lathe's numbers.
#include <lathe/kernel.h>

#if DTYPE == 1
typedef float element;
#define LOAD(from, index) (from)[index]
#define STORE(to, index, value) ((to)[index] = (value))
#elif DTYPE == 2
typedef lathe_f16 element;
#define LOAD lathe_load_f16
#define STORE lathe_store_f16
#else
typedef lathe_bf16 element;
#define LOAD lathe_load_bf16
#define STORE lathe_store_bf16
#endif

LATHE_FUNCTION float activation(float x) {
#if ACTIVATION == 1
    return fmax(x, 0.0f);
#elif ACTIVATION == 2
    return 0.5f * x * erfc(x * -0.70710678f);
#elif ACTIVATION == 3
    return x / (1 + exp(-x * (1.5957691216f + 0.07135481627f * x * x)));
#else
    return x / (1 + exp(-x));
#endif
}

// Finishes a peer's product. A gated row of `sums` holds the gates and then the values. A thread
// loads all of its EACH columns before it uses one, so large outputs run at memory speed.
LATHE_KERNEL void activate(LATHE_GLOBAL element *c, LATHE_GLOBAL const element *sums, unsigned m,
                           unsigned n) {
    const unsigned step = lathe_local_size(0);
    const unsigned first = lathe_group_id(0) * step * EACH + lathe_local_id(0);
    lathe_dependent_release();
    lathe_dependent_wait();
    for (size_t row = lathe_group_id(1); row < m; row += lathe_group_count(1)) {
        LATHE_GLOBAL const element *from = sums + row * n * (1 + GATED);
        float gates[EACH], values[EACH];
#pragma unroll
        for (unsigned i = 0; i < EACH; i++) {
            const unsigned column = first + i * step < n ? first + i * step : n - 1;
            gates[i] = LOAD(from, column);
            values[i] = GATED ? LOAD(from + n, column) : 1.0f;
        }
#pragma unroll
        for (unsigned i = 0; i < EACH; i++)
            if (first + i * step < n)
                STORE(c + row * n, first + i * step, activation(gates[i]) * values[i]);
    }
}
