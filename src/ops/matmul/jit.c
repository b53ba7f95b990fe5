#include "ops/matmul/jit.h"

#include "base/text.h"
#include "base/util.h"
#include "core/device/device.h"
#include "core/program/program.h"

#include <stdlib.h>
#include <string.h>

static void define(text *defines, const char *name, int64_t value) {
    text_add_item(defines, "%s=%lld", name, (long long)value);
}

static void define_problem(text *defines, const matmul_problem *problem) {
    define(defines, "N", problem->n);
    define(defines, "K", problem->k);
    define(defines, "LDA", problem->lda);
    define(defines, "LDB", problem->ldb);
    define(defines, "LDC", problem->ldc);
    define(defines, "IN_TYPE", problem->dtype);
    define(defines, "OUT_TYPE", problem->out_dtype);
    define(defines, "B_KN", problem->b_layout == LATHE_LAYOUT_KN);
    define(defines, "ACTIVATION", problem->activation);
    define(defines, "HAS_BIAS", problem->bias);
    define(defines, "GATED", problem->gated);
}

enum { PROBLEM_DEFINES = 11 };

lathe_status jit_build(lathe_device *device, const matmul_problem *problem,
                       const matmul_source *source, lathe_program **program, lathe_kernel **entry) {
    text defines = {0};
    define_problem(&defines, problem);
    for (size_t i = 0; i < COUNT_OF(source->defines) && source->defines[i].name; i++)
        define(&defines, source->defines[i].name, source->defines[i].value);

    lathe_status status = text_status(&defines);
    if (status == LATHE_OK) {
        const char *list[PROBLEM_DEFINES + COUNT_OF(source->defines) + 1] = {0};
        size_t count = 0;
        for (const char *item = NULL; (item = text_next_item(&defines, item));)
            list[count++] = item;
        status = program_build_embedded(
            device,
            LATHE_PROGRAM_DESC(.path = source->path, .defines = list, .target = source->target),
            source->entry ? source->entry : "matmul", program, entry);
    }
    text_free(&defines);
    return status;
}

static void destroy(resource *self) {
    jit_kernel *kernel = CONTAINER_OF(self, jit_kernel, base.resource);
    lathe_program_release(kernel->program);
    free(kernel);
}

lathe_status jit_create(const matmul_family *family, lathe_device *device,
                        const matmul_problem *problem, matmul_band band,
                        const matmul_settings *settings, size_t size, matmul_kernel **kernel) {
    matmul_source source = {0};
    TRY(family->source(device->info, problem, band, settings, &source));

    lathe_program *program;
    lathe_kernel *entry;
    TRY(jit_build(device, problem, &source, &program, &entry));
    jit_kernel *made = calloc(1, size);
    if (!made) {
        lathe_program_release(program);
        return FAIL_NO_HOST_MEMORY();
    }
    *made = (jit_kernel){.program = program,
                         .entry = kernel_backend(entry),
                         .problem = *problem,
                         .band = band,
                         .settings = *settings,
                         .device = *device->info};
    resource_init(&made->base.resource, device, destroy);
    *kernel = &made->base;
    return LATHE_OK;
}

bool is_new_proposal(const matmul_settings *proposals, size_t index) {
    for (size_t i = 0; i < index; i++)
        if (memcmp(&proposals[i], &proposals[index], sizeof *proposals) == 0)
            return false;
    return true;
}

bool has_settings_past(const matmul_settings *settings, size_t count) {
    for (size_t i = count; i < COUNT_OF(settings->values); i++)
        if (settings->values[i])
            return true;
    return false;
}

/* OpenCL has no pointers into a buffer, so the kernel adds the offset. */
static void encode_operand(matmul_encoding *encoding, op_memory operand) {
    encode_memory(encoding, (op_memory){.handle = operand.handle});
    ENCODE(encoding, uint64_t, operand.offset);
}

void encode_opencl_operands(matmul_encoding *encoding, const matmul_call *call) {
    encode_operand(encoding, call->a);
    encode_operand(encoding, call->b);
    encode_operand(encoding, call->gate);
    encode_operand(encoding, call->bias);
    encode_operand(encoding, call->residual);
    encode_operand(encoding, call->c);
    ENCODE(encoding, int64_t, call->ldr);
    ENCODE(encoding, int32_t, (int32_t)call->m);
    ENCODE(encoding, float, call->alpha);
    ENCODE(encoding, float, call->beta);
}
