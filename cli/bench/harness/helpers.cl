// The benchmark's own kernels, for both backends.
#include <lathe/kernel.h>

LATHE_KERNEL void copy(LATHE_GLOBAL uint16_t *to, LATHE_GLOBAL const uint16_t *from,
                       uint64_t count) {
    const size_t first = lathe_global_id(0) * 8;
    if (first + 8 <= count)
        *(LATHE_GLOBAL uint4 *)(to + first) = *(LATHE_GLOBAL const uint4 *)(from + first);
    else
        for (size_t i = first; i < count; i++)
            to[i] = from[i];
}

// Reads eight far-apart parts at once, `steps` vectors a thread from each.
LATHE_KERNEL void read_all(LATHE_GLOBAL const uint4 *from, LATHE_GLOBAL unsigned *sink,
                           unsigned steps) {
    const size_t part = lathe_global_size(0) * steps;
    from += (size_t)lathe_group_id(0) * lathe_local_size(0) * steps + lathe_local_id(0);
    uint4 sum = from[0];
    for (unsigned step = 0; step < steps; step++, from += lathe_local_size(0)) {
#pragma unroll
        for (unsigned i = 0; i < 8; i++) {
            const uint4 loaded = from[i * part];
#ifdef LATHE_OPENCL
            sum += loaded;
#else
            sum.x += loaded.x + loaded.y + loaded.z + loaded.w;
#endif
        }
    }
    if (sum.x + sum.y + sum.z + sum.w == 0x12345678)
        *sink = 1;
}
