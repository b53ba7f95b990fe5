#include "contestant.h"

#include <stdlib.h>

static lathe_stream *stream_of(const contestant *self) {
    return self->work->site->context.stream;
}

int contestant_add_output(contestant *self, size_t bytes) {
    CHECK_LATHE(lathe_buffer_create(stream_of(self), LATHE_BUFFER_DESC(.size = bytes),
                                    &self->outputs[self->output_count++]));
    return EXIT_OK;
}

void contestant_free(contestant *self) {
    if (!self)
        return;
    if (self->destroy)
        self->destroy(self);
    for (size_t i = 0; i < self->output_count; i++)
        lathe_buffer_release(self->outputs[i]);
    free(self);
}

int contestant_poison(contestant *self) {
    self->took_first_copy = false;
    const uint16_t all_ones = UINT16_MAX;
    for (size_t i = 0; i < self->output_count; i++)
        CHECK_LATHE(lathe_buffer_fill(stream_of(self), self->outputs[i], 0,
                                      lathe_buffer_size(self->outputs[i]), &all_ones, 2));
    return EXIT_OK;
}

lathe_status contestant_call(void *user, uint64_t iteration, lathe_stream *stream) {
    contestant *self = user;
    const size_t copy = iteration % self->work->copies;
    self->took_first_copy |= copy == 0;
    return self->call(self, copy, stream);
}

lathe_status contestant_try(contestant *self) {
    const lathe_status status = self->call(self, 0, stream_of(self));
    return status == LATHE_OK ? lathe_stream_synchronize(stream_of(self)) : status;
}

contestant *contestant_fastest(contestant *const *ways, size_t count, double seconds) {
    lathe_measurement results[MAX_WAYS];
    lathe_contender working[MAX_WAYS];
    size_t found = 0, best = 0;
    for (size_t i = 0; i < count; i++) {
        results[found] = (lathe_measurement){.struct_size = sizeof *results};
        working[found] = (lathe_contender){contestant_call, ways[i], &results[found]};
        found += contestant_try(ways[i]) == LATHE_OK;
    }
    if (found == 0)
        return NULL;
    const lathe_measure_desc *budget =
        LATHE_MEASURE_DESC(.warmup_seconds = seconds / 8, .seconds = seconds,
                           .period = ways[0]->work->copies, .flags = LATHE_MEASURE_NO_ENQUEUE);
    if (found > 1 && lathe_measure(stream_of(ways[0]), budget, working, found) != LATHE_OK)
        return NULL;
    for (size_t i = 1; i < found; i++)
        best = results[i].device_us < results[best].device_us ? i : best;
    return working[best].user;
}
