// Copies A with its columns in the order that act-order weights were packed in. Places are in
// bytes.
#include <lathe/kernel.h>

#if IN_TYPE == 1
typedef uint32_t element;
#else
typedef uint16_t element;
#endif

LATHE_KERNEL void gather_columns(LATHE_GLOBAL uint8_t *to, uint64_t to_at,
                                 const LATHE_GLOBAL uint8_t *a, uint64_t a_at,
                                 const LATHE_GLOBAL uint8_t *columns, uint64_t columns_at) {
    lathe_dependent_release();
    lathe_dependent_wait();
    const unsigned blocks = (K + lathe_local_size(0) - 1) / lathe_local_size(0);
    const int64_t row = lathe_group_id(0) / blocks;
    const unsigned k = lathe_group_id(0) % blocks * lathe_local_size(0) + lathe_local_id(0);
    if (k >= K || !to) // a rehearsal has no buffers
        return;
    const int32_t column = ((const LATHE_GLOBAL int32_t *)(columns + columns_at))[k];
    ((LATHE_GLOBAL element *)(to + to_at))[row * LDA + k] =
        ((const LATHE_GLOBAL element *)(a + a_at))[row * GATHER_LDA + column];
}
