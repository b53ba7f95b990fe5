// Quantising by rounding: dense weights become codes and scales, arranged as FILE_ROWS.
#pragma once

#include "formats/file.h"

// The nearest e4m3, or of two the even one. `x` is within ±448.
LATHE_FUNCTION unsigned e4m3_code(float x) {
    const unsigned bits = lathe_float_bits(fabs(x)), sign = lathe_float_bits(x) >> 31 << 7;
    if (fabs(x) < 0x1p-6f)
        return sign | (unsigned)rint(fabs(x) * 0x1p9f);
    return sign | (((bits + 0x7ffff + (bits >> 20 & 1)) >> 20) - ((127 - 7) << 3));
}

// The size that a group's largest weight is scaled to. int4's codes are worth -8 to 7.
LATHE_FUNCTION float largest_code(weights_form form) {
    return form.codes == CODES_E4M3 ? 448 : form.bits == 8 ? 127 : 7.5f;
}

LATHE_FUNCTION unsigned nearest_code(weights_form form, float scaled) {
    const float limit = largest_code(form), x = fmin(fmax(scaled, -limit), limit);
    if (form.codes == CODES_E4M3)
        return e4m3_code(x);
    return form.bits == 8 ? (unsigned)(int)rint(x) & 255 : (unsigned)(fmin(rint(x), 7.0f) + 8);
}

// A thread takes a group, which starts at a whole byte of codes. A weight that is not finite makes
// its group's scale NaN.
LATHE_KERNEL void round_to_codes(LATHE_GLOBAL uint8_t *to, global_bytes values, pack_job job) {
    const weights_form form = job.to.form;
    const int64_t group = lathe_global_id(0), row = group / job.groups;
    if (row >= job.n)
        return;
    const int64_t first = group % job.groups * job.group;
    const int64_t end = first + job.group < job.to.k ? first + job.group : job.to.k;
    const int size = job.dtype == SCALES_F32 ? 4 : 2;
    const global_bytes dense = values + job.values_at + row * job.to.k * size;

    float largest = 0;
    for (int64_t k = first; k < end; k++) {
        const float weight = read_float(job.dtype, dense, k);
        largest = isfinite(weight) && !isnan(largest) ? fmax(largest, fabs(weight)) : NAN;
    }
    store_float(job.dtype, to + job.scales_at, group, largest / largest_code(form));
    const float scale = load_float(job.dtype, to + job.scales_at, group);

    LATHE_GLOBAL uint8_t *codes = to + row * job.row_bytes;
    unsigned byte = 0;
    for (int64_t k = first; k < end; k++) {
        const float scaled = scale > 0 ? read_float(job.dtype, dense, k) / scale : 0;
        const unsigned shift = (unsigned)(k * form.bits % 8);
        byte = (shift ? byte : 0) | nearest_code(form, scaled) << shift;
        codes[k * form.bits / 8] = (uint8_t)byte;
    }
}
