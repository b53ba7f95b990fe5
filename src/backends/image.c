#include "backends/image.h"

#include <stdlib.h>
#include <string.h>

void record_free(kernel_record *record) {
    text_free(&record->symbol);
    text_free(&record->name);
    free(record->params);
}

void image_drop_kernels(program_image *image) {
    for (size_t i = 0; i < image->kernel_count; i++)
        record_free(&image->kernels[i]);
    image->kernel_count = 0;
    image->listed = false;
}

void image_free(program_image *image) {
    image_drop_kernels(image);
    free(image->kernels);
    text_free(&image->code);
    text_free(&image->built_for);
    text_free(&image->instances);
    *image = (program_image){0};
}

lathe_status image_add_kernel(program_image *image, const char *symbol, size_t length,
                              kernel_record **record) {
    if (image->kernel_count == image->kernel_capacity) {
        const size_t capacity = 2 * image->kernel_capacity + 4;
        kernel_record *kernels = realloc(image->kernels, capacity * sizeof *kernels);
        if (!kernels)
            return FAIL_NO_HOST_MEMORY();
        image->kernels = kernels;
        image->kernel_capacity = capacity;
    }
    *record = &image->kernels[image->kernel_count++];
    **record = (kernel_record){0};
    text_append(&(*record)->symbol, symbol, length);
    return text_status(&(*record)->symbol);
}

kernel_record *image_find_kernel(const program_image *image, const char *symbol, size_t length) {
    for (size_t i = 0; i < image->kernel_count; i++) {
        const text *candidate = &image->kernels[i].symbol;
        if (candidate->size == length && memcmp(text_string(candidate), symbol, length) == 0)
            return &image->kernels[i];
    }
    return NULL;
}

lathe_status record_set_signature(kernel_record *record, size_t count) {
    param *params = calloc(count + 1, sizeof *params);
    if (!params)
        return FAIL_NO_HOST_MEMORY();
    free(record->params);
    record->params = params;
    record->param_count = (uint32_t)count;
    record->has_signature = true;
    return LATHE_OK;
}
