#include "activation.h"

enum { THREADS = 128, MAX_GRID_ROWS = 65535 };

static const char source[] = {
#include "activation.cl.inc"
};

/* A small output is done soonest by as many threads as it has elements. */
static unsigned columns_each(const stage *step) {
    return step->m * step->n > 1 << 18 ? 8 : 1;
}

int build_activation(lathe_device *device, const stage *step, helper *built) {
    char text[4][24];
    snprintf(text[0], sizeof text[0], "DTYPE=%d", (int)step->dtype);
    snprintf(text[1], sizeof text[1], "ACTIVATION=%d", (int)step->activation);
    snprintf(text[2], sizeof text[2], "GATED=%d", step->gated);
    snprintf(text[3], sizeof text[3], "EACH=%u", columns_each(step));
    return helper_build(device, source,
                        (const char *const[]){text[0], text[1], text[2], text[3], NULL}, "activate",
                        built);
}

lathe_status launch_activation(lathe_kernel *kernel, lathe_stream *stream, const stage *step,
                               lathe_buffer *c, lathe_buffer *sums, bool dependent) {
    const uint32_t m = (uint32_t)step->m, n = (uint32_t)step->n;
    const uint32_t per_block = columns_each(step) * THREADS;
    const lathe_shape *shape =
        LATHE_SHAPE(.grid = {(n + per_block - 1) / per_block,
                             m < MAX_GRID_ROWS ? m : MAX_GRID_ROWS},
                    .block = {THREADS}, .flags = dependent ? LATHE_LAUNCH_DEPENDENT : 0);
    return LATHE_LAUNCH(stream, kernel, shape, c, sums, m, n);
}
