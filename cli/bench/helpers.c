#include "helpers.h"

#include <math.h>

enum { THREADS = 128, MAX_GRID_ROWS = 65535 };

static const char source[] = {
#include "helpers.cl.inc"
};

static int build(lathe_device *device, const char *const *defines, const char *name,
                 helper *built) {
    if (lathe_program_build(
            device,
            LATHE_PROGRAM_DESC(.source = source, .defines = defines, .format = LATHE_FORMAT_SOURCE),
            &built->program, NULL) != LATHE_OK ||
        lathe_program_kernel(built->program, name, &built->kernel) != LATHE_OK)
        return fail("cannot build the benchmark's %s kernel: %s", name, lathe_last_error());
    return EXIT_OK;
}

static uint32_t blocks_for(size_t count, size_t per_thread) {
    return (uint32_t)((count + per_thread * THREADS - 1) / (per_thread * THREADS));
}

int build_copy(lathe_device *device, helper *built) {
    return build(device, NULL, "copy", built);
}

lathe_status launch_copy(lathe_kernel *kernel, lathe_stream *stream, lathe_buffer *to,
                         lathe_buffer *from) {
    const uint64_t count = lathe_buffer_size(to) / sizeof(uint16_t);
    return LATHE_LAUNCH(stream, kernel, LATHE_BLOCKS(blocks_for(count, 8), THREADS), to, from,
                        count);
}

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
    return build(device, (const char *const[]){text[0], text[1], text[2], text[3], NULL},
                 "activate", built);
}

lathe_status launch_activation(lathe_kernel *kernel, lathe_stream *stream, const stage *step,
                               lathe_buffer *c, lathe_buffer *sums, bool dependent) {
    const uint32_t m = (uint32_t)step->m, n = (uint32_t)step->n;
    const lathe_shape *shape =
        LATHE_SHAPE(.grid = {blocks_for(n, columns_each(step)),
                             m < MAX_GRID_ROWS ? m : MAX_GRID_ROWS},
                    .block = {THREADS}, .flags = dependent ? LATHE_LAUNCH_DEPENDENT : 0);
    return LATHE_LAUNCH(stream, kernel, shape, c, sums, m, n);
}

typedef struct reading {
    helper reader;
    lathe_buffer *memory, *sink;
    uint32_t threads, steps;
} reading;

static lathe_status read_all(void *user, uint64_t iteration, lathe_stream *stream) {
    const reading *self = user;
    const size_t block_bytes = (size_t)self->threads * self->steps * 8 * 16;
    (void)iteration;
    return LATHE_LAUNCH(stream, self->reader.kernel,
                        LATHE_BLOCKS(lathe_buffer_size(self->memory) / block_bytes, self->threads),
                        self->memory, self->sink, self->steps);
}

static int time_reading(const device_context *context, random_run *values, double seconds,
                        reading *self, double *gbps) {
    const lathe_device_info *info = &context->info;
    const double wanted = fmax(8 * (double)info->cache_bytes,
                               info->kind == LATHE_KIND_CPU ? 256 << 20 : 2048.0 * (1 << 20));
    const size_t bytes = (size_t)fmin(wanted, (double)info->max_buffer_bytes / 2) >> 20 << 20;
    lathe_measurement result = {.struct_size = sizeof result};
    CHECK(build(context->device, NULL, "read_all", &self->reader));
    CHECK(random_buffer(context->stream, values, bytes / sizeof(float), 1, &self->memory));
    CHECK_LATHE(lathe_buffer_create(context->stream, LATHE_BUFFER_DESC(.size = 4), &self->sink));
    CHECK_LATHE(lathe_measure(context->stream,
                              LATHE_MEASURE_DESC(.warmup_seconds = seconds / 8, .seconds = seconds,
                                                 .flags = LATHE_MEASURE_NO_ENQUEUE),
                              &(lathe_contender){read_all, self, &result}, 1));
    *gbps = (double)bytes / result.device_us / 1e3;
    return EXIT_OK;
}

int measure_memory(const device_context *context, random_runs *data, double seconds, double *gbps) {
    /* A core wants long runs of memory, and a GPU many threads. */
    const bool cpu = context->info.kind == LATHE_KIND_CPU;
    reading self = {.threads = cpu ? 1 : THREADS, .steps = cpu ? 8192 : 1};
    CHECK(random_runs_make(data, LATHE_F32));
    const int status = time_reading(context, &data->weights[LATHE_F32], seconds, &self, gbps);
    lathe_buffer_release(self.memory);
    lathe_buffer_release(self.sink);
    lathe_program_release(self.reader.program);
    return status;
}
