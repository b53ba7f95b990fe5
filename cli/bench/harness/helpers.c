#include "helpers.h"

#include <math.h>

enum { THREADS = 128, COPIED_EACH = 8 };

static const char kernels[] = {
#include "helpers.cl.inc"
};

int helper_build(lathe_device *device, const char *source, const char *const *defines,
                 const char *name, helper *built) {
    if (lathe_program_build(
            device,
            LATHE_PROGRAM_DESC(.source = source, .defines = defines, .format = LATHE_FORMAT_SOURCE),
            &built->program, NULL) != LATHE_OK ||
        lathe_program_kernel(built->program, name, &built->kernel) != LATHE_OK)
        return fail("cannot build the benchmark's %s kernel: %s", name, lathe_last_error());
    return EXIT_OK;
}

int build_copy(lathe_device *device, helper *built) {
    return helper_build(device, kernels, NULL, "copy", built);
}

lathe_status launch_copy(lathe_kernel *kernel, lathe_stream *stream, lathe_buffer *to,
                         lathe_buffer *from) {
    const uint64_t count = lathe_buffer_size(to) / sizeof(uint16_t);
    const uint64_t per_block = (uint64_t)COPIED_EACH * THREADS;
    return LATHE_LAUNCH(stream, kernel,
                        LATHE_BLOCKS((uint32_t)((count + per_block - 1) / per_block), THREADS), to,
                        from, count);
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
    CHECK(helper_build(context->device, kernels, NULL, "read_all", &self->reader));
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
