#include "base/error.h"
#include "base/util.h"

#include <lathe/dtype.h>
#include <string.h>

size_t lathe_dtype_size(lathe_dtype dtype) {
    switch (dtype) {
    case LATHE_F32: return 4;
    case LATHE_F16:
    case LATHE_BF16: return 2;
    default: return 0;
    }
}

const char *lathe_dtype_name(lathe_dtype dtype) {
    switch (dtype) {
    case LATHE_F32: return "f32";
    case LATHE_F16: return "f16";
    case LATHE_BF16: return "bf16";
    default: return "unknown";
    }
}

/* All in integers, so that the thread's rounding and flush-to-zero modes play no part. */
enum {
    F32_INFINITY = 0x7f800000,
    F16_INFINITY = 0x7c00,
    F16_BIAS_GAP = (127 - 15) << 23,
    F16_SMALLEST_NORMAL = (127 - 14) << 23, /* as f32 bits */
};

static uint32_t shift_to_nearest_even(uint32_t value, uint32_t bits) {
    return (value + (1U << (bits - 1)) - 1 + (value >> bits & 1)) >> bits;
}

static uint16_t to_bf16(uint32_t f32) {
    const bool is_nan = (f32 & INT32_MAX) > F32_INFINITY;
    return (uint16_t)(is_nan ? f32 >> 16 | 0x40 : shift_to_nearest_even(f32, 16));
}

static uint16_t to_f16(uint32_t f32) {
    const uint32_t magnitude = f32 & INT32_MAX;
    uint32_t half;
    if (magnitude > F32_INFINITY) {
        half = F16_INFINITY | 0x200 | (magnitude >> 13 & 0x3ff);
    } else if (magnitude >= F16_SMALLEST_NORMAL) {
        half = shift_to_nearest_even(magnitude - F16_BIAS_GAP, 13);
        half = MIN(half, F16_INFINITY);
    } else {
        const uint32_t shift = 126 - (magnitude >> 23);
        half = shift > 24 ? 0 : shift_to_nearest_even((magnitude & 0x7fffff) | 0x800000, shift);
    }
    return (uint16_t)((f32 >> 16 & 0x8000) | half);
}

static uint32_t from_f16(uint32_t half) {
    const uint32_t sign = (half & 0x8000) << 16, magnitude = half & 0x7fff;
    if (magnitude >= F16_INFINITY)
        return sign | F32_INFINITY | magnitude << 13;
    if (magnitude >= 0x400)
        return sign | ((magnitude << 13) + F16_BIAS_GAP);
    if (!magnitude)
        return sign;
    const uint32_t shift = (uint32_t)__builtin_clz(magnitude) - 21;
    return sign | ((magnitude << shift << 13) + F16_BIAS_GAP - (shift << 23));
}

/* Aligned pieces on the stack let the compiler vectorise the loops. */
enum { PIECE = 1024 };

static void widen(uint32_t *wide, const void *from, lathe_dtype type, size_t count) {
    uint16_t narrow[PIECE];
    memcpy(type == LATHE_F32 ? (void *)wide : narrow, from, count * lathe_dtype_size(type));
    if (type == LATHE_BF16)
        for (size_t i = 0; i < count; i++)
            wide[i] = (uint32_t)narrow[i] << 16;
    if (type == LATHE_F16)
        for (size_t i = 0; i < count; i++)
            wide[i] = from_f16(narrow[i]);
}

static void store(void *to, lathe_dtype type, const uint32_t *wide, size_t count) {
    uint16_t narrow[PIECE];
    if (type == LATHE_BF16)
        for (size_t i = 0; i < count; i++)
            narrow[i] = to_bf16(wide[i]);
    if (type == LATHE_F16)
        for (size_t i = 0; i < count; i++)
            narrow[i] = to_f16(wide[i]);
    memcpy(to, type == LATHE_F32 ? (const void *)wide : narrow, count * lathe_dtype_size(type));
}

lathe_status lathe_dtype_convert(void *to, lathe_dtype to_type, const void *from,
                                 lathe_dtype from_type, size_t count) {
    const size_t to_size = lathe_dtype_size(to_type), from_size = lathe_dtype_size(from_type);
    if (!to_size || !from_size)
        return FAIL(LATHE_ERROR_INVALID, "%s: type %d is not LATHE_F32, LATHE_F16 or LATHE_BF16",
                    __func__, (int)(to_size ? from_type : to_type));
    if (!count)
        return LATHE_OK;
    REQUIRE(to);
    REQUIRE(from);
    if (count > PTRDIFF_MAX / sizeof(uint32_t))
        return FAIL(LATHE_ERROR_INVALID, "%s: %zu elements cannot fit in memory", __func__, count);
    if ((uintptr_t)to - (uintptr_t)from < count * from_size ||
        (uintptr_t)from - (uintptr_t)to < count * to_size)
        return FAIL(LATHE_ERROR_INVALID, "%s: the two arrays overlap", __func__);
    if (to_type == from_type) {
        memcpy(to, from, count * to_size);
        return LATHE_OK;
    }
    for (size_t done = 0; done < count; done += PIECE) {
        uint32_t wide[PIECE];
        const size_t piece = MIN(count - done, PIECE);
        widen(wide, (const char *)from + done * from_size, from_type, piece);
        store((char *)to + done * to_size, to_type, wide, piece);
    }
    return LATHE_OK;
}
