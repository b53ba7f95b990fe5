#include "weights/expanded.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

float *expanded(const fixture *f, lathe_weights *weights, int32_t matrix) {
    lathe_weights_info info = {.struct_size = sizeof info};
    assert_ok(lathe_weights_get_info(weights, &info));
    const size_t size = (size_t)(info.n * info.k) * sizeof(float);
    lathe_buffer *to;
    assert_ok(lathe_buffer_create(f->stream, LATHE_BUFFER_DESC(.size = size), &to));
    assert_ok(lathe_buffer_fill(f->stream, to, 0, size, &(float){1e30f}, sizeof(float)));
    assert_ok(
        lathe_weights_expand(weights, f->stream, LATHE_EXPAND_ARGS(.to = to, .matrix = matrix)));
    float *values = malloc(size);
    assert_ok(lathe_buffer_read(f->stream, to, 0, values, size));
    lathe_buffer_release(to);
    return values;
}

void assert_rounded(const float *got, const double *wanted, int64_t count, int ulps,
                    const char *name) {
    for (int64_t i = 0; i < count; i++) {
        const float rounded = (float)wanted[i];
        if (got[i] != rounded && !(isnan(got[i]) && isnan(rounded)) &&
            !(fabsf(got[i] - rounded) <= (float)ulps * FLT_EPSILON * fabsf(rounded)))
            fail_msg("%s: element %lld is %.9g, not %.9g", name, (long long)i, got[i], wanted[i]);
    }
}

lathe_weights *weights_from(const fixture *f, const weights_sample *sample) {
    lathe_weights *weights;
    assert_ok(lathe_weights_create(f->stream, &sample->desc, &weights));
    return weights;
}
