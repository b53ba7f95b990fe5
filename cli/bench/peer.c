#include "peer.h"

#include <stdlib.h>

enum { MAX_WAYS = 32 };

static lathe_status multiply(const contestant *base, size_t stage_index, const operands *these,
                             lathe_stream *stream) {
    const peer *self = (const peer *)base;
    const vendor_product *product = self->products[stage_index];
    const bool unfused = stage_index == 0 && self->activation.kernel;
    operands direct = *these;
    if (unfused && self->sums)
        direct.c = self->sums;
    const lathe_status status =
        product->library->multiply(product, self->choices[stage_index], &direct, stream);
    if (status != LATHE_OK || !unfused)
        return status;
    return launch_activation(self->activation.kernel, stream, &base->work->stages[0], these->c,
                             direct.c, self->choices[CHOICE_DEPENDENT]);
}

int peer_create(const device_context *context, vendor_library *library, const workload *work,
                peer *self) {
    *self = (peer){.base.multiply = multiply};
    CHECK(contestant_create(&self->base, work, context->stream));
    for (size_t i = 0; i < work->stage_count; i++) {
        stage step = work->stages[i];
        if (step.gated || (step.activation && !library->fuses(step.activation))) {
            CHECK(build_activation(context->device, &step, &self->activation));
            step.activation = LATHE_ACTIVATION_NONE;
        }
        if (step.gated) {
            const size_t size = 2 * lathe_buffer_size(self->base.outputs[i]);
            CHECK_LATHE(lathe_buffer_create(
                context->stream, LATHE_BUFFER_DESC(.size = size, .flags = LATHE_BUFFER_ZEROED),
                &self->sums));
            step.n *= 2;
            step.gated = false;
        }
        CHECK(library->prepare(library, context->stream, &step, &self->products[i]));
    }
    return EXIT_OK;
}

void peer_destroy(peer *self) {
    contestant_destroy(&self->base);
    for (size_t i = 0; i < MAX_STAGES; i++) {
        if (self->products[i])
            lathe_buffer_release(self->products[i]->workspace);
        free(self->products[i]);
    }
    lathe_program_release(self->activation.program);
    lathe_buffer_release(self->sums);
}

static int choose(peer *self, lathe_stream *stream, size_t which, size_t ways, double seconds) {
    const vendor_library *library = self->products[0]->library;
    peer variants[MAX_WAYS];
    lathe_measurement results[MAX_WAYS];
    lathe_contender contenders[MAX_WAYS];
    size_t count = 0, best = 0;
    for (size_t way = 0; way < ways && way < MAX_WAYS; way++) {
        variants[count] = *self;
        variants[count].choices[which] = way;
        results[count] = (lathe_measurement){.struct_size = sizeof *results};
        contenders[count] = (lathe_contender){contestant_call, &variants[count], &results[count]};
        count += contestant_try(&variants[count].base, stream) == LATHE_OK;
    }
    const lathe_measure_desc *budget =
        LATHE_MEASURE_DESC(.warmup_seconds = seconds / 8, .seconds = seconds,
                           .period = self->base.work->copies, .flags = LATHE_MEASURE_NO_ENQUEUE);
    if (count == 0 || (count > 1 && lathe_measure(stream, budget, contenders, count) != LATHE_OK))
        return fail("the peer failed: %s", vendor_failure(library));
    for (size_t i = 1; i < count; i++)
        best = results[i].device_us < results[best].device_us ? i : best;
    self->choices[which] = variants[best].choices[which];
    return EXIT_OK;
}

int peer_choose(peer *self, const device_context *context, double seconds) {
    for (size_t i = 0; i < self->base.work->stage_count; i++)
        CHECK(choose(self, context->stream, i, self->products[i]->candidates, seconds));
    if (self->activation.kernel && context->info.backend == LATHE_BACKEND_CUDA)
        CHECK(choose(self, context->stream, CHOICE_DEPENDENT, 2, seconds / 2));
    return EXIT_OK;
}
