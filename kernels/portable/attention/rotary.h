// The rotary embedding's angles.
#pragma once

#include "attention/batch.h"

// The cosine and the sine. Whole turns leave the angle exactly, and then CUDA's quick functions are
// within 2⁻²¹.
LATHE_FUNCTION float2 rotation_of(int position, float frequency) {
    const float angle = (float)position * frequency, turns = rint(angle * 0.159154943f);
    const float rest = fma(turns, 1.74845553e-7f, fma(turns, -6.28318548f, angle));
    float2 rotation;
#ifdef LATHE_CUDA
    rotation.x = __cosf(rest), rotation.y = __sinf(rest);
#else
    rotation.x = cos(rest), rotation.y = sin(rest);
#endif
    return rotation;
}
