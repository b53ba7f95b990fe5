#include "weights/weights.h"

#include "base/sized.h"
#include "base/util.h"
#include "core/device/device.h"
#include "weights/packer.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

int weights_order(const lathe_device *device) {
    return device->info->backend == LATHE_BACKEND_CUDA ? ORDER_MMA : ORDER_ROWS;
}

/* What one matrix has in each part of the buffer. */
typedef struct matrix_sizes {
    size_t strips, row_scales, columns;
} matrix_sizes;

static matrix_sizes sizes_of(const lathe_weights *weights) {
    const weights_form form = weights->form;
    const size_t n = (size_t)weights->info.n, k = (size_t)weights->info.k;
    if (is_dense(form))
        return (matrix_sizes){.strips = saturating_product(n * k, (size_t)form.bits / 8)};
    return (matrix_sizes){CEIL_DIV(n, STRIP_ROWS) * (size_t)strip_bytes(form, weights->info.k),
                          form.row_scales ? ROUND_UP(n, STRIP_ROWS) * sizeof(float) : 0,
                          weights->act_order ? k * sizeof(int32_t) : 0};
}

size_t weights_bytes(const lathe_weights *weights) {
    const matrix_sizes each = sizes_of(weights);
    return saturating_product(each.strips + each.row_scales + each.columns,
                              (size_t)weights->info.matrices);
}

packed_matrix weights_matrix(const lathe_weights *weights, int64_t matrix) {
    const matrix_sizes each = sizes_of(weights);
    const size_t index = (size_t)matrix, count = (size_t)weights->info.matrices;
    return (packed_matrix){
        .strips_at = (int64_t)(index * each.strips),
        .row_scales_at = (int64_t)(count * each.strips + index * each.row_scales),
        .columns_at = (int64_t)(count * (each.strips + each.row_scales) + index * each.columns),
        .n = weights->info.n,
        .k = weights->info.k,
        .form = weights->form,
        .act_order = weights->act_order};
}

lathe_status weights_check_matrix(const lathe_weights *weights, int64_t matrix,
                                  const char *caller) {
    if (matrix < 0 || matrix >= weights->info.matrices)
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: matrix is %" PRId64 ", but the weights hold %" PRId64 ", counted from 0",
                    caller, matrix, weights->info.matrices);
    return LATHE_OK;
}

const char *const form_code_names[] = {"plain", "f32",  "f16",  "bf16", "uint",
                                       "e2m1",  "int8", "e4m3", NULL};
const char *const form_scale_names[] = {"none", "f32",  "f16",  "bf16", "block",
                                        "e8m0", "e4m3", "q4_k", "q6_k", NULL};

void form_describe(weights_form form, bool act_order, char name[FORM_NAME_SIZE]) {
    char bits[12] = "", groups[24] = "";
    if (form.codes == CODES_UNSIGNED)
        snprintf(bits, sizeof bits, "%d", form.bits);
    if (form.scales != SCALES_NONE)
        snprintf(groups, sizeof groups, " g%d %s", form.group, form_scale_names[form.scales]);
    snprintf(name, FORM_NAME_SIZE, "%s%s%s%s%s%s", form_code_names[form.codes], bits, groups,
             form.zeros ? " zeros" : "", form.row_scales ? " row-scales" : "",
             act_order ? " act-order" : "");
}

lathe_weights *lathe_weights_retain(lathe_weights *weights) {
    if (weights)
        refcount_retain(&weights->references);
    return weights;
}

void lathe_weights_release(lathe_weights *weights) {
    if (!weights || is_forked_child() || !refcount_release(&weights->references))
        return;
    lathe_buffer_release(weights->buffer);
    packer_release(weights->packer);
    free(weights);
}

lathe_device *lathe_weights_device(const lathe_weights *weights) {
    return weights ? lathe_buffer_device(weights->buffer) : NULL;
}

lathe_status lathe_weights_get_info(const lathe_weights *weights, lathe_weights_info *info) {
    REQUIRE(weights);
    REQUIRE(info);
    return SIZED_WRITE(info, &weights->info);
}
