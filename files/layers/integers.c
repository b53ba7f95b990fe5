/* Integers packed into 32-bit words: GPTQ, AWQ and compressed-tensors. */
#include "layers/draft.h"

#include <inttypes.h>

static int64_t words(int64_t count, int64_t bits) {
    return ceil_div(count * bits, 32);
}

static int32_t word_at(const tensor *stored, uint64_t index) {
    return (int32_t)little_endian(tensor_data(stored) + index * 4, 4);
}

/* The scheme's group, or else the one that splits K evenly into `groups`. */
static int64_t choose_group(const draft *layer, int64_t groups) {
    const int64_t k = layer->desc.k, given = layer->scheme->group;
    if (given)
        return given == GROUP_ALL ? k : given;
    return groups >= 1 && k % groups == 0 ? k / groups : k;
}

/* The scheme's bits, or else those with which `count` numbers fill `filled` words. */
static int64_t choose_bits(const draft *layer, int64_t count, int64_t filled) {
    if (layer->scheme->bits)
        return layer->scheme->bits;
    for (int64_t bits = 2; bits <= 8 && count <= INT32_MAX && words(count, 4) != filled; bits++)
        if (words(count, bits) == filled)
            return bits;
    return 4;
}

/* An index that only counts the groups up is left out. */
static bool take_group_index(draft *layer, int64_t group) {
    const tensor *index = layer->parts[GROUP_INDEX];
    if (!index && !layer->scheme->act_order)
        return true;
    const int64_t k = layer->desc.k, groups = ceil_div(k, group);
    if (!take_part(layer, GROUP_INDEX, TYPE_I32, 1, k) || !index)
        return false;
    bool scattered = false;
    for (uint64_t i = 0; i < index->count; i++) {
        const int32_t number = word_at(index, i);
        if (number < 0 || number >= groups)
            return DISAGREE(layer, "%.200s names group %" PRId32 ", and the scales have %" PRId64,
                            index->name, number, groups);
        scattered |= number != (int64_t)i % k / group;
    }
    if (!scattered)
        layer->desc.group_index = (lathe_weights_tensor){0};
    return true;
}

/* Last of the checks, so that a layer of other bits still has its shape. */
static bool require_four_bits(draft *layer, int64_t bits) {
    static const char *const names[] = {"int1", "int2", "int3", "int4",
                                        "int5", "int6", "int7", "int8"};
    if (bits == 4)
        return true;
    layer->format = bits <= 8 ? names[bits - 1] : layer->config->name;
    return UNSUPPORTED(
        layer, "it packs %" PRId64 "-bit integers into words, and Lathe reads 4-bit ones", bits);
}

/* Symmetric zero points are 8, and the first version stores them less one. */
static bool check_gptq_version(draft *layer) {
    const bool second = layer->config->method == METHOD_GPTQ_V2;
    if (layer->config->method == METHOD_NONE)
        return DISAGREE(layer, "GPTQ's two versions store zero points differently, and there is no "
                               "quantisation config beside the file to tell which this is");
    if (layer->scheme->symmetry == SYMMETRIC && layer->parts[ZEROS] &&
        (uint32_t)word_at(layer->parts[ZEROS], 0) == (second ? 0x77777777 : 0x88888888))
        return DISAGREE(layer,
                        "%.200s holds the zero points of %s, but the config's "
                        "checkpoint_format is %s",
                        layer->parts[ZEROS]->name, second ? "gptq" : "gptq_v2",
                        second ? "gptq_v2" : "gptq");
    return true;
}

static bool take_zeros(draft *layer, int64_t rows, int64_t columns) {
    const bool optional = layer->scheme->symmetry == SYMMETRIC;
    return (optional && !layer->parts[ZEROS]) || take_part(layer, ZEROS, TYPE_I32, rows, columns);
}

static bool read_gptq(draft *layer) {
    const tensor *values = layer->parts[VALUES], *scales = layer->parts[SCALES];
    const tensor *zeros = layer->parts[ZEROS], *index = layer->parts[GROUP_INDEX];
    layer->desc.format =
        layer->config->method == METHOD_GPTQ_V2 ? LATHE_WEIGHTS_GPTQ_V2 : LATHE_WEIGHTS_GPTQ;
    const int64_t n = from_end(values, 0), rows = from_end(values, 1);
    const int64_t bits = choose_bits(layer, n, zeros ? from_end(zeros, 0) : 0);
    const int64_t indexed = index && from_end(index, 0) <= INT32_MAX ? from_end(index, 0) : 0;
    const int64_t k = words(indexed, bits) == rows ? indexed : rows * 32 / bits;
    if (!take_shape(layer, n, k))
        return false;
    const int64_t group = choose_group(layer, scales ? from_end(scales, 1) : 1);
    return take_part(layer, VALUES, TYPE_I32, words(k, bits), n) &&
           take_part(layer, SCALES, TYPE_UNKNOWN, ceil_div(k, group), n) &&
           take_zeros(layer, ceil_div(k, group), words(n, bits)) &&
           take_group_index(layer, group) && require_four_bits(layer, bits) &&
           check_gptq_version(layer) && take_group(layer, group);
}

static bool read_awq(draft *layer) {
    const tensor *values = layer->parts[VALUES], *scales = layer->parts[SCALES];
    layer->desc.format = LATHE_WEIGHTS_AWQ;
    const int64_t k = from_end(values, 1), columns = from_end(values, 0);
    const int64_t bits = choose_bits(layer, scales ? from_end(scales, 0) : 0, columns);
    const int64_t n = columns * 32 / bits;
    if (!take_shape(layer, n, k))
        return false;
    if (layer->parts[GROUP_INDEX])
        return DISAGREE(layer, "it has %.200s, which belongs to GPTQ and not to AWQ",
                        layer->parts[GROUP_INDEX]->name);
    const int64_t group = choose_group(layer, scales ? from_end(scales, 1) : 1);
    return take_part(layer, VALUES, TYPE_I32, k, words(n, bits)) &&
           take_part(layer, SCALES, TYPE_UNKNOWN, ceil_div(k, group), n) &&
           take_zeros(layer, ceil_div(k, group), columns) && require_four_bits(layer, bits) &&
           take_group(layer, group);
}

bool read_qweight(draft *layer) {
    const tensor *values = layer->parts[VALUES], *scales = layer->parts[SCALES];
    if (!take_experts(layer, 2))
        return false;
    switch (layer->config->method) {
    case METHOD_GPTQ:
    case METHOD_GPTQ_V2: return read_gptq(layer);
    case METHOD_AWQ: return read_awq(layer);
    case METHOD_NONE: /* only AWQ packs along N */
        return scales && from_end(scales, 0) > from_end(values, 0) ? read_awq(layer)
                                                                   : read_gptq(layer);
    default:
        return DISAGREE(layer, "%.200s belongs to GPTQ or AWQ, but the quantisation config is %s",
                        values->name, layer->config->name);
    }
}

static bool take_true_shape(draft *layer) {
    const tensor *shape = layer->parts[TRUE_SHAPE], *values = layer->parts[VALUES];
    if (!shape)
        return DISAGREE(layer, "%.200s comes without its weight_shape", values->name);
    const element_type type = shape->type->element;
    if ((type != TYPE_I64 && type != TYPE_I32) || shape->count != values->rank)
        return DISAGREE(layer, "%.200s is not a list of %zu sizes", shape->name, values->rank);
    const size_t size = shape->type->block_bytes;
    const unsigned char *k = tensor_data(shape) + shape->size - size;
    return take_shape(layer, (int64_t)little_endian(k - size, size),
                      (int64_t)little_endian(k, size));
}

static bool take_symmetry(draft *layer, int64_t rows, int64_t columns) {
    drop_empty_zeros(layer);
    const tensor *zeros = layer->parts[ZEROS];
    if (zeros && layer->scheme->symmetry == SYMMETRIC)
        return DISAGREE(layer, "it has %.200s, but the quantisation config is symmetric",
                        zeros->name);
    return (!zeros && layer->scheme->symmetry != ASYMMETRIC) ||
           take_part(layer, ZEROS, TYPE_I32, rows, columns);
}

bool read_packed_integers(draft *layer) {
    const tensor *scales = layer->parts[SCALES];
    layer->desc.format = LATHE_WEIGHTS_INT4;
    if (!take_experts(layer, 2) || !take_true_shape(layer))
        return false;
    const int64_t n = layer->desc.n, k = layer->desc.k;
    const int64_t bits = choose_bits(layer, k, from_end(layer->parts[VALUES], 0));
    const int64_t group = choose_group(layer, scales && scales->rank > 1 ? from_end(scales, 0) : 1);
    if (!expect_numbers(layer, NUMBERS_INT, bits) ||
        !take_part(layer, VALUES, TYPE_I32, n, words(k, bits)))
        return false;
    if (bits == 8)
        layer->desc.format = LATHE_WEIGHTS_INT8_PACKED;
    const int64_t shared = layer->scheme->group_rows;
    const int64_t rows = layer->desc.group_rows = shared == GROUP_ALL ? n : shared ? shared : 1;
    return take_part(layer, SCALES, TYPE_UNKNOWN, ceil_div(n, rows), ceil_div(k, group)) &&
           take_symmetry(layer, words(n, bits), ceil_div(k, group)) &&
           take_group_index(layer, group) && (bits == 8 || require_four_bits(layer, bits)) &&
           take_group(layer, group);
}
