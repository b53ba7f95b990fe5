/* Formats whose values are bytes: fp8, int8, MXFP4, NVFP4 and GGUF's blocks. */
#include "layers/draft.h"

#include <inttypes.h>

enum { USUAL_BLOCK = 128 };

static bool refuse_zeros(draft *layer) {
    drop_empty_zeros(layer);
    if (layer->parts[ZEROS])
        return UNSUPPORTED(layer, "it has %.200s, and Lathe's %s has no zero points",
                           layer->parts[ZEROS]->name,
                           lathe_weights_format_name(layer->desc.format));
    if (layer->parts[GROUP_INDEX])
        return UNSUPPORTED(layer, "it has %.200s, and Lathe's %s has no act-order",
                           layer->parts[GROUP_INDEX]->name,
                           lathe_weights_format_name(layer->desc.format));
    return true;
}

/* What the scheme leaves open, the scales' shape decides: a tensor's, a row's, or a block's. */
static bool take_block_scales(draft *layer) {
    const int64_t n = layer->desc.n, k = layer->desc.k;
    const bool single = has_shape(layer, SCALES, 1, 1);
    int64_t group = layer->scheme->group, rows = layer->scheme->group_rows;
    if (!group)
        group = single || has_shape(layer, SCALES, n, 1) ? k : USUAL_BLOCK;
    if (group == GROUP_ALL)
        group = k;
    if (!rows)
        rows = single ? n
               : layer->scheme->group || has_shape(layer, SCALES, n, ceil_div(k, group))
                   ? 1
                   : USUAL_BLOCK;
    layer->desc.group_rows = rows == GROUP_ALL || rows > n ? n : rows;
    return take_part(layer, SCALES, TYPE_UNKNOWN, ceil_div(n, layer->desc.group_rows),
                     ceil_div(k, group)) &&
           take_group(layer, group);
}

bool read_bytes(draft *layer) {
    const tensor *values = layer->parts[VALUES];
    const bool integers = values->type->element == TYPE_I8;
    layer->desc.format = integers ? LATHE_WEIGHTS_INT8 : LATHE_WEIGHTS_FP8;
    if (!take_experts(layer, 2) || !take_shape(layer, from_end(values, 1), from_end(values, 0)))
        return false;
    /* Narrower integers may be stored a byte each. */
    const int64_t stated = layer->scheme->bits;
    const int64_t bits = integers && stated && stated < 8 ? stated : 8;
    take_values(layer);
    if (layer->parts[GLOBAL_SCALE])
        return DISAGREE(layer, "it has %.200s, which belongs to NVFP4",
                        layer->parts[GLOBAL_SCALE]->name);
    if (layer->parts[SCALES] && layer->parts[SCALES]->type->block_bytes == 1)
        return UNSUPPORTED(layer,
                           "%.200s has type %.40s, as in MXFP8, and Lathe takes scales in "
                           "f32, f16 or bf16",
                           layer->parts[SCALES]->name, layer->parts[SCALES]->type_name);
    if (layer->scheme->symmetry == ASYMMETRIC && !layer->parts[ZEROS])
        return DISAGREE(layer, "%.200s comes without its zero points", values->name);
    return expect_numbers(layer, integers ? NUMBERS_INT : NUMBERS_FLOAT, bits) &&
           take_block_scales(layer) && refuse_zeros(layer);
}

static bool take_fp4_scales(draft *layer, int64_t k) {
    const bool nvfp4 = layer->desc.format == LATHE_WEIGHTS_NVFP4;
    const int64_t group = nvfp4 ? 16 : 32;
    const char *name = lathe_weights_format_name(layer->desc.format);
    if (!expect_numbers(layer, NUMBERS_FLOAT, 4))
        return false;
    if (layer->scheme->group && layer->scheme->group != group)
        return DISAGREE(layer,
                        "%s has groups of %" PRId64 ", but the quantisation config has %" PRId64,
                        name, group, layer->scheme->group);
    if (k % group)
        return DISAGREE(layer, "K is %" PRId64 ", and %s has groups of %" PRId64, k, name, group);
    const tensor *scales = layer->parts[SCALES];
    const element_type exponents =
        scales && scales->type->element == TYPE_F8_E8M0 ? TYPE_F8_E8M0 : TYPE_U8;
    take_values(layer);
    return take_part(layer, SCALES, nvfp4 ? TYPE_F8_E4M3 : exponents, layer->desc.n, k / group) &&
           refuse_zeros(layer);
}

bool read_fp4(draft *layer) {
    const tensor *values = layer->parts[VALUES], *scales = layer->parts[SCALES];
    const tensor *global = layer->parts[GLOBAL_SCALE];
    const bool nvfp4 =
        global || (scales ? scales->type->element == TYPE_F8_E4M3 : layer->scheme->group == 16);
    layer->desc.format = nvfp4 ? LATHE_WEIGHTS_NVFP4 : LATHE_WEIGHTS_MXFP4;
    if (!take_experts(layer, 2))
        return false;
    const int64_t k = from_end(values, 0) * (values->type->element == TYPE_F4 ? 1 : 2);
    if (!take_shape(layer, from_end(values, 1), k) || !take_fp4_scales(layer, k))
        return false;
    if (global && ends_with(global->name, "global_scale"))
        layer->desc.flags |= LATHE_WEIGHTS_GLOBAL_DIVIDES;
    return !nvfp4 || take_part(layer, GLOBAL_SCALE, TYPE_F32, 1, 1);
}

bool read_fp4_blocks(draft *layer) {
    const tensor *values = layer->parts[VALUES];
    layer->desc.format = LATHE_WEIGHTS_MXFP4;
    if (!take_experts(layer, 3))
        return false;
    if (from_end(values, 0) != 16)
        return DISAGREE(layer, "%.200s has blocks of %" PRId64 " bytes, and MXFP4's have 16",
                        values->name, from_end(values, 0));
    if (ends_with(values->name, "gate_up_proj_blocks") ||
        ends_with(values->name, "mlp1_weight.blocks"))
        layer->desc.flags |= LATHE_WEIGHTS_INTERLEAVED;
    return take_shape(layer, from_end(values, 2), from_end(values, 1) * 32) &&
           take_fp4_scales(layer, layer->desc.k);
}

bool read_gguf_blocks(draft *layer) {
    const tensor *values = layer->parts[VALUES];
    layer->desc.format = values->type->format;
    if (!layer->desc.format)
        layer->format = values->type_name;
    if (!take_experts(layer, 2) || !take_shape(layer, from_end(values, 1), from_end(values, 0)))
        return false;
    if (!layer->desc.format)
        return UNSUPPORTED(layer,
                           "it is in GGUF's %s, and Lathe reads q8_0, q4_0, q5_0, q4_k, q5_k, q6_k "
                           "and mxfp4",
                           values->type_name);
    take_values(layer);
    return true;
}
