#include "layers/draft.h"

#include <inttypes.h>
#include <stdarg.h>

static const char *const part_names[PARTS] = {
    "values", "scales", "zero points", "group index (g_idx)", "global scale", "weight_shape",
};

void note_problem(draft *layer, lathe_status status, const char *format, ...) {
    if (layer->status != LATHE_OK)
        return;
    layer->status = status;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(layer->problem, sizeof layer->problem, format, arguments);
    va_end(arguments);
    hide_control_characters(layer->problem);
}

int64_t from_end(const tensor *stored, size_t axis) {
    return axis < stored->rank ? stored->shape[stored->rank - 1 - axis] : 1;
}

int64_t ceil_div(int64_t value, int64_t step) {
    return (value + step - 1) / step;
}

bool take_experts(draft *layer, size_t rank) {
    const tensor *values = layer->parts[VALUES];
    char shape[SHAPE_TEXT];
    shape_text(values->shape, values->rank, shape);
    if (values->count == 0 || (values->rank != rank && values->rank != rank + 1))
        return UNSUPPORTED(layer, "%.200s is %s, which is not a matrix or a bank of them",
                           values->name, shape);
    for (size_t axis = 0; axis < values->rank; axis++)
        if (values->shape[axis] > INT32_MAX)
            return UNSUPPORTED(layer, "%.200s is %s, and a dimension is at most %d", values->name,
                               shape, INT32_MAX);
    layer->experts = values->rank > rank ? values->shape[0] : 0;
    layer->desc.matrices = layer->experts ? layer->experts : 1;
    return true;
}

bool take_shape(draft *layer, int64_t n, int64_t k) {
    if (n < 1 || k < 1 || n > INT32_MAX || k > INT32_MAX)
        return DISAGREE(layer, "its shape is %" PRId64 "x%" PRId64 ", and N and K must be 1 to %d",
                        n, k, INT32_MAX);
    layer->desc.n = n;
    layer->desc.k = k;
    return true;
}

bool take_group(draft *layer, int64_t group) {
    layer->desc.group = group < layer->desc.k ? group : 0;
    if (layer->desc.group % 16)
        return UNSUPPORTED(layer, "it has groups of %" PRId64 ", and Lathe needs a multiple of 16",
                           group);
    return true;
}

bool has_shape(const draft *layer, part which, int64_t rows, int64_t columns) {
    const tensor *stored = layer->parts[which];
    const int64_t wanted[] = {layer->desc.matrices, rows, columns};
    for (size_t axis = 0, next = 0; stored; axis++, next++) {
        while (axis < stored->rank && stored->shape[axis] == 1)
            axis++;
        while (next < COUNT_OF(wanted) && wanted[next] == 1)
            next++;
        if (axis == stored->rank || next == COUNT_OF(wanted))
            return axis == stored->rank && next == COUNT_OF(wanted);
        if (stored->shape[axis] != wanted[next])
            break;
    }
    return false;
}

static void point_to(draft *layer, part which) {
    lathe_weights_desc *desc = &layer->desc;
    lathe_weights_tensor *const fields[] = {&desc->values, &desc->scales, &desc->zeros,
                                            &desc->group_index, &desc->global_scale};
    const tensor *stored = layer->parts[which];
    *fields[which] = (lathe_weights_tensor){.data = tensor_data(stored), .size = stored->size};
}

void take_values(draft *layer) {
    point_to(layer, VALUES);
}

static bool refuse_shape(draft *layer, part which, int64_t rows, int64_t columns) {
    const tensor *stored = layer->parts[which];
    const int64_t wanted[] = {layer->experts, rows, columns};
    const size_t skipped = layer->experts ? 0 : 1;
    char has[SHAPE_TEXT], needs[SHAPE_TEXT];
    return DISAGREE(layer, "%.200s is %s, but %s and the shape %" PRId64 "x%" PRId64 " make it %s",
                    stored->name, shape_text(stored->shape, stored->rank, has),
                    layer->config->method == METHOD_NONE ? "the other tensors"
                                                         : "the quantisation config",
                    layer->desc.n, layer->desc.k,
                    shape_text(wanted + skipped, COUNT_OF(wanted) - skipped, needs));
}

bool take_part(draft *layer, part which, element_type type, int64_t rows, int64_t columns) {
    const tensor *stored = layer->parts[which];
    if (!stored)
        return DISAGREE(layer, "%.200s comes without its %s", layer->parts[VALUES]->name,
                        part_names[which]);
    if (type ? stored->type->element != type : !type_dtype(stored->type))
        return DISAGREE(layer, "%.200s has type %.40s, and this format's %s must be %s",
                        stored->name, stored->type_name, part_names[which],
                        type ? element_name(type) : "f32, f16 or bf16");
    if (!has_shape(layer, which, rows, columns))
        return refuse_shape(layer, which, rows, columns);
    if (!type)
        layer->desc.dtype = type_dtype(stored->type);
    point_to(layer, which);
    return true;
}

bool expect_numbers(draft *layer, number_kind numbers, int64_t bits) {
    const scheme *allowed = layer->scheme;
    static const char *const kinds[] = {"numbers", "integers", "floats"};
    if ((allowed->numbers && allowed->numbers != numbers) ||
        (allowed->bits && allowed->bits != bits))
        return DISAGREE(layer,
                        "%.200s holds %" PRId64
                        "-bit %s, but the quantisation config (%s) has %" PRId64 "-bit %s",
                        layer->parts[VALUES]->name, bits, kinds[numbers], layer->config->name,
                        allowed->bits ? allowed->bits : bits, kinds[allowed->numbers]);
    return true;
}

void drop_empty_zeros(draft *layer) {
    const tensor *zeros = layer->parts[ZEROS];
    /* Packed ones have a bias, so that zero bits are not the number 0. */
    if (!zeros || zeros->type->element == TYPE_I32 || zeros->type->element == TYPE_UNKNOWN)
        return;
    const unsigned char *bytes = tensor_data(zeros);
    for (size_t i = 0; i < zeros->size; i++)
        if (bytes[i])
            return;
    layer->parts[ZEROS] = NULL;
}
