// A peer's operands as fp8, for CUDA on sm_89 and later. DTYPE is a lathe_dtype.
#include <lathe/kernel.h>

LATHE_FUNCTION float load(const void *from, size_t index) {
    return DTYPE == 1   ? ((const float *)from)[index]
           : DTYPE == 2 ? lathe_load_f16((const lathe_f16 *)from, index)
                        : lathe_load_bf16((const lathe_bf16 *)from, index);
}

LATHE_KERNEL void cast(uint16_t *to, const void *from, uint64_t pairs, float factor) {
    const size_t i = lathe_global_id(0);
    if (i < pairs)
        asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;"
            : "=h"(to[i])
            : "f"(load(from, 2 * i + 1) * factor), "f"(load(from, 2 * i) * factor));
}
