/* CLBlast's SGEMM, with its temporary buffer made once instead of in every call. */
#include "vendor.h"

#include <dlfcn.h>
#include <stdlib.h>

enum { ROW_MAJOR = 101, PLAIN = 111, TRANSPOSED = 112 };

/* Offsets and leading dimensions are in elements. */
typedef struct clblast {
    vendor_library base;
    int (*temporary_size)(int layout, int a_form, int b_form, size_t m, size_t n, size_t k,
                          size_t a_offset, size_t lda, size_t b_offset, size_t ldb, size_t c_offset,
                          size_t ldc, void **queue, size_t *size);
    int (*sgemm)(int layout, int a_form, int b_form, size_t m, size_t n, size_t k, float alpha,
                 void *a, size_t a_offset, size_t lda, void *b, size_t b_offset, size_t ldb,
                 float beta, void *c, size_t c_offset, size_t ldc, void **queue, void **event,
                 void *temporary);
    int (*clear_cache)(void);
} clblast;

enum { A, B, C, TEMPORARY, OPERAND_COUNT };

typedef struct call {
    const vendor_product *of;
    void *memory[OPERAND_COUNT];
    size_t offsets[OPERAND_COUNT];
} call;

static lathe_status outcome(vendor_library *library, int status) {
    library->failure[0] = '\0';
    if (status == 0)
        return LATHE_OK;
    snprintf(library->failure, sizeof library->failure, "CLBlast gave status %d", status);
    return LATHE_ERROR_DRIVER;
}

static bool takes(lathe_dtype dtype) {
    return dtype == LATHE_F32;
}

static bool fuses(lathe_activation activation) {
    return activation == LATHE_ACTIVATION_NONE;
}

static int prepare(vendor_library *library, lathe_stream *stream, const stage *step,
                   vendor_product **prepared) {
    vendor_product *self = *prepared = calloc(1, sizeof *self);
    if (!self)
        return fail_no_memory();
    *self = (vendor_product){.library = library, .step = *step, .candidates = 1};
    const size_t m = (size_t)step->m, n = (size_t)step->n, k = (size_t)step->k;
    void *queue;
    size_t size = 0;
    CHECK_LATHE(lathe_stream_native(stream, &queue));
    /* It copies an operand that has an offset, so ask for the room that takes. */
    const int status = ((clblast *)library)
                           ->temporary_size(ROW_MAJOR, PLAIN, TRANSPOSED, m, n, k, 1, k, 1, k, 1, n,
                                            &queue, &size);
    if (outcome(library, status) != LATHE_OK)
        return fail("the peer offers no kernel: %s", vendor_failure(library));
    if (size)
        CHECK_LATHE(lathe_buffer_create(stream, LATHE_BUFFER_DESC(.size = size), &self->workspace));
    return EXIT_OK;
}

static lathe_status enqueue(void *queue, const void *state) {
    const call *this = state;
    const stage *step = &this->of->step;
    const size_t m = (size_t)step->m, n = (size_t)step->n, k = (size_t)step->k;
    const clblast *library = (const clblast *)this->of->library;
    return outcome(this->of->library,
                   library->sgemm(ROW_MAJOR, PLAIN, TRANSPOSED, m, n, k, step->alpha,
                                  this->memory[A], this->offsets[A] / sizeof(float), k,
                                  this->memory[B], this->offsets[B] / sizeof(float), k, step->beta,
                                  this->memory[C], this->offsets[C] / sizeof(float), n, &queue,
                                  NULL, this->memory[TEMPORARY]));
}

static lathe_status multiply(const vendor_product *prepared, size_t candidate,
                             const operands *these, lathe_stream *stream) {
    call this = {.of = prepared};
    lathe_buffer *const uses[OPERAND_COUNT] = {these->a, these->b, these->c, prepared->workspace};
    const size_t count = prepared->workspace ? OPERAND_COUNT : TEMPORARY;
    lathe_status status = LATHE_OK;
    (void)candidate;
    for (size_t i = 0; i < count && status == LATHE_OK; i++)
        status = lathe_buffer_native(uses[i], &this.memory[i], &this.offsets[i]);
    this.offsets[B] += these->b_offset;
    if (status == LATHE_OK && these->residual)
        status =
            lathe_buffer_copy(stream, these->c, 0, these->residual, 0, lathe_buffer_size(these->c));
    if (status != LATHE_OK)
        return status;
    return lathe_stream_enqueue_native(
        stream, LATHE_NATIVE_DESC(.name = "CLBlastSgemm", .enqueue = enqueue, .state = &this,
                                  .state_size = sizeof this, .uses = uses, .use_count = count));
}

static void close_library(vendor_library *library, lathe_stream *stream) {
    clblast *self = (clblast *)library;
    lathe_stream_synchronize(stream);
    if (self->clear_cache)
        self->clear_cache();
    free(self);
}

int open_clblast(vendor_library **opened) {
    void *library = dlopen("libclblast.so.1", RTLD_LAZY | RTLD_NODELETE);
    if (!library)
        return fail("--peer needs CLBlast (the package libclblast1): %s", dlerror());
    clblast *self = calloc(1, sizeof *self);
    if (!self)
        return fail_no_memory();
    self->base = (vendor_library){.name = vendor_name(LATHE_BACKEND_OPENCL),
                                  .takes = takes,
                                  .fuses = fuses,
                                  .prepare = prepare,
                                  .multiply = multiply,
                                  .close = close_library};
    *opened = &self->base;
    CHECK(vendor_bind(*opened, library, "CLBlastSGemmTempBufferSize", &self->temporary_size));
    CHECK(vendor_bind(*opened, library, "CLBlastSgemmWithTempBuffer", &self->sgemm));
    return vendor_bind(*opened, library, "CLBlastClearCache", &self->clear_cache);
}
