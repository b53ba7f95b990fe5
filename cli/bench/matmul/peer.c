#include "peer.h"

#include "activation.h"
#include "vendors/fp8_cast.h"
#include "vendors/vendor.h"

#include <stdlib.h>

/* What can be done in several ways: each stage's product, and how the activation is launched. */
enum { CHOICE_DEPENDENT = MAX_STAGES, CHOICE_COUNT };

typedef struct peer {
    multiplier base;
    vendor_product *products[MAX_STAGES];
    helper activation;      /* for the first stage, if the library cannot fuse it */
    lathe_buffer *expanded; /* quantised weights, in the case's type */
    lathe_buffer *sums;     /* a gated stage's two products, side by side */
    helper cast;            /* if it multiplies in fp8 */
    lathe_buffer *fp8_weights, *fp8_inputs[MAX_STAGES];
    size_t choices[CHOICE_COUNT];
} peer;

size_t matmul_list_peers(const lathe_device_info *device, const peer_kind *kinds[MAX_PEERS]) {
    size_t count = 0;
    kinds[count++] = device->backend == LATHE_BACKEND_CUDA ? &cublaslt_peer : &clblast_peer;
    if (device->kind == LATHE_KIND_CPU)
        kinds[count++] = &openblas_peer;
    return count;
}

static lathe_status multiply(const multiplier *base, size_t stage_index, const operands *these,
                             lathe_stream *stream) {
    const peer *self = (const peer *)base;
    const vendor_product *product = self->products[stage_index];
    const bool unfused = stage_index == 0 && self->activation.kernel;
    operands direct = *these;
    if (unfused && self->sums)
        direct.c = self->sums;
    lathe_status status = LATHE_OK;
    if (self->cast.kernel) {
        direct.a = self->fp8_inputs[stage_index];
        direct.b_offset /= lathe_dtype_size(product->step.dtype);
        /* A lone stage's input was cast once, beforehand. */
        if (matmul_work(base)->stage_count > 1)
            status = launch_fp8_cast(self->cast.kernel, stream, direct.a, these->a);
    }
    if (status == LATHE_OK)
        status = product->library->multiply(product, self->choices[stage_index], &direct, stream);
    if (status != LATHE_OK || !unfused)
        return status;
    return launch_activation(self->activation.kernel, stream, matmul_work(base)->stages, these->c,
                             direct.c, self->choices[CHOICE_DEPENDENT]);
}

static void destroy(contestant *base) {
    peer *self = (peer *)base;
    for (size_t i = 0; i < MAX_STAGES; i++) {
        if (self->products[i])
            lathe_buffer_release(self->products[i]->workspace);
        free(self->products[i]);
        lathe_buffer_release(self->fp8_inputs[i]);
    }
    lathe_program_release(self->activation.program);
    lathe_program_release(self->cast.program);
    lathe_buffer_release(self->fp8_weights);
    lathe_buffer_release(self->sums);
    lathe_buffer_release(self->expanded);
}

static int prepare(peer *self, const device_context *context, vendor_library *library,
                   size_t index) {
    stage step = matmul_work(&self->base)->stages[index];
    if (step.gated || (step.activation && !(library->fuses && library->fuses(step.activation)))) {
        CHECK(build_activation(context->device, &step, &self->activation));
        step.activation = LATHE_ACTIVATION_NONE;
    }
    if (step.gated) {
        const size_t size = 2 * lathe_buffer_size(self->base.base.outputs[index]);
        CHECK_LATHE(lathe_buffer_create(
            context->stream, LATHE_BUFFER_DESC(.size = size, .flags = LATHE_BUFFER_ZEROED),
            &self->sums));
        step.n *= 2;
        step.gated = false;
    }
    if (self->cast.kernel)
        step.alpha /= FP8_FACTOR * FP8_FACTOR;
    return library->prepare(library, context->stream, &step, &self->products[index]);
}

static int cast_operands(peer *self, const device_context *context) {
    const matmul_workload *work = matmul_work(&self->base);
    lathe_stream *stream = context->stream;
    if (context->info.compute_capability < 89)
        return fail("the peer multiplies in fp8 only on sm_89 and later");
    CHECK(build_fp8_cast(context->device, work->stages->dtype, &self->cast));
    for (size_t i = 0; i < work->stage_count; i++) {
        const stage *step = &work->stages[i];
        if (step->n % 16 || step->k % 16)
            return fail("the peer multiplies in fp8 only if N and K are multiples of 16");
        CHECK_LATHE(lathe_buffer_create(
            stream, LATHE_BUFFER_DESC(.size = (size_t)(step->m * step->k)), &self->fp8_inputs[i]));
    }
    const size_t count = lathe_buffer_size(self->expanded) / lathe_dtype_size(work->stages->dtype);
    CHECK_LATHE(lathe_buffer_create(stream, LATHE_BUFFER_DESC(.size = count), &self->fp8_weights));
    CHECK_LATHE(launch_fp8_cast(self->cast.kernel, stream, self->fp8_weights, self->expanded));
    CHECK_LATHE(launch_fp8_cast(self->cast.kernel, stream, self->fp8_inputs[0], work->input));
    self->base.weights = self->fp8_weights;
    self->base.base.form = work->stage_count > 1
                               ? "in fp8 with a scale a tensor, each input cast by a plain kernel"
                               : "in fp8 with a scale a tensor, without the quantising";
    return EXIT_OK;
}

/* Times the whole workload with each way of making one choice, and keeps the fastest. */
static int choose(peer *self, const peer_library *library, size_t which, size_t count,
                  double seconds) {
    peer variants[MAX_WAYS];
    contestant *ways[MAX_WAYS];
    count = count < MAX_WAYS ? count : MAX_WAYS;
    for (size_t i = 0; i < count; i++) {
        variants[i] = *self;
        variants[i].choices[which] = i;
        ways[i] = &variants[i].base.base;
    }
    const peer *best = (const peer *)contestant_fastest(ways, count, seconds);
    if (!best)
        return fail("the peer failed: %s", peer_failure(library));
    self->choices[which] = best->choices[which];
    return EXIT_OK;
}

int matmul_peer_create(const workload *work, peer_library *library, double seconds,
                       contestant **made, size_t *candidates) {
    const device_context *context = &work->site->context;
    peer *self = malloc(sizeof *self);
    if (!self)
        return fail_no_memory();
    *self = (peer){.base = {.base.destroy = destroy, .multiply = multiply}};
    *made = &self->base.base;
    CHECK(multiplier_init(&self->base, work));
    if (!self->base.weights) {
        CHECK(expand_banks(matmul_work(&self->base), &self->expanded));
        self->base.weights = self->expanded;
    }
    if (matmul_work(&self->base)->stages->fp8_flag && ((vendor_library *)library)->has_fp8)
        CHECK(cast_operands(self, context));
    const size_t stage_count = matmul_work(&self->base)->stage_count;
    for (size_t i = 0; i < stage_count; i++)
        CHECK(prepare(self, context, (vendor_library *)library, i));
    for (size_t i = 0; i < stage_count; i++) {
        CHECK(choose(self, library, i, self->products[i]->candidates, seconds));
        if (i == 0)
            *candidates = self->products[i]->candidates;
    }
    if (self->activation.kernel && context->info.backend == LATHE_BACKEND_CUDA)
        CHECK(choose(self, library, CHOICE_DEPENDENT, 2, seconds / 2));
    return EXIT_OK;
}
