/* Floating-point element types, and conversions on the host. */
#ifndef LATHE_DTYPE_H
#define LATHE_DTYPE_H

#include <lathe/status.h>

typedef enum lathe_dtype {
    LATHE_DTYPE_DEFAULT = 0,
    LATHE_F32 = 1,
    LATHE_F16 = 2,
    LATHE_BF16 = 3,
} lathe_dtype;

/* Bytes an element; 0 for anything but the three types. */
LATHE_API size_t lathe_dtype_size(lathe_dtype dtype);

/* "f32", "f16" or "bf16". */
LATHE_API const char *lathe_dtype_name(lathe_dtype dtype);

/* Converts `count` elements, rounding to nearest even. Neither side needs to be aligned; they must
 * not overlap. */
LATHE_API lathe_status lathe_dtype_convert(void *to, lathe_dtype to_type, const void *from,
                                           lathe_dtype from_type, size_t count);

#endif
