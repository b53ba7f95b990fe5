#include "random_weights.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { VALUES, SCALES, ZEROS, GROUP_INDEX, GLOBAL_SCALE, TENSORS };

/* The smallest unit of a format's `values`. */
typedef struct format_block {
    int64_t weights, bytes;
    double size;         /* the root mean square of random bits, with a scale of 1 */
    int64_t byte_scales; /* how many weights share one, where scales are bytes of their own */
    int64_t half_at;     /* where a GGUF block has its f16 scale */
    double minimum;      /* the dmin, over d, that centres the weights */
} format_block;

static format_block block_of(lathe_weights_format format) {
    switch (format) {
    case LATHE_WEIGHTS_FP8: return (format_block){1, 1, .size = 100};
    case LATHE_WEIGHTS_INT8: return (format_block){1, 1, .size = 74};
    case LATHE_WEIGHTS_INT8_PACKED: return (format_block){4, 4, .size = 74};
    case LATHE_WEIGHTS_MXFP4: return (format_block){32, 16, .byte_scales = 32};
    case LATHE_WEIGHTS_NVFP4: return (format_block){16, 8, 2.93 * 188, .byte_scales = 16};
    case LATHE_WEIGHTS_Q8_0: return (format_block){32, 34, .size = 74};
    case LATHE_WEIGHTS_Q4_0: return (format_block){32, 18, .size = 4.64};
    case LATHE_WEIGHTS_Q5_0: return (format_block){32, 22, .size = 9.25};
    case LATHE_WEIGHTS_Q4_K: return (format_block){256, 144, 258, .minimum = 7.5};
    case LATHE_WEIGHTS_Q5_K: return (format_block){256, 176, 527, .minimum = 15.5};
    case LATHE_WEIGHTS_Q6_K: return (format_block){256, 210, 1367, .half_at = 208};
    case LATHE_WEIGHTS_GGUF_MXFP4: return (format_block){32, .bytes = 17};
    default: return (format_block){8, 4, .size = 4.64};
    }
}

static bool is_gguf(lathe_weights_format format) {
    return format >= LATHE_WEIGHTS_Q8_0 && format <= LATHE_WEIGHTS_GGUF_MXFP4;
}

int64_t weights_k_multiple(const weights_kind *kind) {
    const format_block block = block_of(kind->format);
    return is_gguf(kind->format) || block.byte_scales ? block.weights : 1;
}

static double parts(int64_t count, int64_t each) {
    return ceil((double)count / (double)each);
}

/* For one matrix. In floating point, so that absurd sizes cannot wrap around. */
static void tensor_sizes(const weights_kind *kind, int64_t n, int64_t k, double sizes[TENSORS]) {
    const format_block block = block_of(kind->format);
    const double groups = kind->group ? parts(k, kind->group) : 1;
    const double scales = parts(n, kind->group_rows ? kind->group_rows : 1) * groups;
    sizes[VALUES] = (double)block.bytes * (kind->format == LATHE_WEIGHTS_AWQ
                                               ? parts(n, block.weights) * (double)k
                                               : parts(k, block.weights) * (double)n);
    sizes[SCALES] = is_gguf(kind->format) ? 0
                    : block.byte_scales   ? (double)n * parts(k, block.byte_scales)
                                          : scales * (double)lathe_dtype_size(kind->dtype);
    sizes[ZEROS] = kind->zeros ? 4 * parts(n, 8) * groups : 0;
    sizes[GROUP_INDEX] = kind->act_order ? 4 * (double)k : 0;
    sizes[GLOBAL_SCALE] = kind->format == LATHE_WEIGHTS_NVFP4 ? 4 : 0;
}

double weights_file_bytes(const weights_kind *kind, int64_t n, int64_t k) {
    double sizes[TENSORS], sum = 0;
    tensor_sizes(kind, n, k, sizes);
    for (size_t i = 0; i < TENSORS; i++)
        sum += sizes[i];
    return sum;
}

/* Turns the random bits at `at` into a scale. Their signs are random, so that the weights' mean is
 * 0. */
static float set_scale(uint8_t *at, lathe_dtype dtype, format_block block) {
    const float scale = (float)((at[1] & 1 ? 1 : -1) * (0.5 + at[0] / 256.0) * 0.555 / block.size);
    lathe_dtype_convert(at, dtype, &scale, LATHE_F32, 1);
    return scale;
}

static uint8_t e8m0_from(uint8_t bits) {
    return (uint8_t)(124 + bits % 2);
}

/* A bell curve, as real weights have. Codes that are all equally likely would make fp8 tensor cores
 * draw more power. */
static void shape_fp8(uint8_t *bytes, size_t size, double deviation) {
    uint8_t quantiles[128];
    for (int i = 0, code = 0; i < 128; i++) {
        while (erf(ldexp(8.5 + code % 8, code / 8 - 10) / deviation / sqrt(2)) < (i + 0.5) / 128)
            code++;
        quantiles[i] = (uint8_t)code;
    }
    for (size_t i = 0; i < size; i++)
        bytes[i] = (bytes[i] & 128) | quantiles[bytes[i] & 127];
}

static void shape_values(lathe_weights_format format, uint8_t *bytes, size_t size) {
    const format_block block = block_of(format);
    if (format == LATHE_WEIGHTS_FP8)
        shape_fp8(bytes, size, block.size);
    for (size_t i = 0; is_gguf(format) && i < size; i += (size_t)block.bytes) {
        if (format == LATHE_WEIGHTS_GGUF_MXFP4) {
            bytes[i] = e8m0_from(bytes[i]);
            continue;
        }
        const float minimum =
            (float)block.minimum * set_scale(bytes + i + block.half_at, LATHE_F16, block);
        if (minimum != 0)
            lathe_dtype_convert(bytes + i + 2, LATHE_F16, &minimum, LATHE_F32, 1);
    }
}

static void shape_scales(const weights_kind *kind, uint8_t *bytes, size_t size) {
    const format_block block = block_of(kind->format);
    for (size_t i = 0; i < size; i += block.byte_scales ? 1 : lathe_dtype_size(kind->dtype)) {
        if (!block.byte_scales)
            set_scale(bytes + i, kind->dtype, block);
        else
            bytes[i] =
                kind->format == LATHE_WEIGHTS_MXFP4 ? e8m0_from(bytes[i]) : 0x70 | (bytes[i] & 7);
    }
}

/* Shuffles as it goes, by the random number that each place holds until then. */
static void shape_group_index(const weights_kind *kind, size_t k, uint32_t *groups, size_t count) {
    for (size_t i = 0; i < count; i++) {
        const size_t other = i - groups[i] % (i % k + 1);
        groups[i] = groups[other];
        groups[other] = (uint32_t)(i % k / (size_t)kind->group);
    }
}

static void shape_tensor(const weights_kind *kind, int64_t k, size_t role, void *data,
                         size_t size) {
    uint8_t *bytes = data;
    if (role == VALUES)
        shape_values(kind->format, bytes, size);
    if (role == SCALES)
        shape_scales(kind, bytes, size);
    for (size_t i = 0; role == ZEROS && i < size; i++)
        bytes[i] = (uint8_t)(0x66 + (bytes[i] & 0x33));
    if (role == GROUP_INDEX)
        shape_group_index(kind, (size_t)k, data, size / sizeof(uint32_t));
    for (size_t i = 0; role == GLOBAL_SCALE && i < size; i += sizeof(float))
        set_scale(bytes + i, LATHE_F32, block_of(kind->format));
}

/* On the device, so that the copies are packed without another transfer. */
static int draw_tensor(lathe_stream *stream, const weights_kind *kind, int64_t k, size_t role,
                       lathe_weights_tensor *tensor) {
    CHECK_LATHE(
        lathe_buffer_create(stream, LATHE_BUFFER_DESC(.size = tensor->size), &tensor->buffer));
    void *data = malloc(tensor->size);
    if (!data)
        return fail_no_memory();
    fill_random_bits(data, tensor->size, role + 3);
    shape_tensor(kind, k, role, data, tensor->size);
    const lathe_status status = lathe_buffer_write(stream, tensor->buffer, 0, data, tensor->size);
    free(data);
    return status == LATHE_OK ? EXIT_OK : fail_lathe();
}

static int pack_copies(lathe_stream *stream, const lathe_weights_desc *desc, size_t copies,
                       lathe_weights **weights) {
    const lathe_weights_desc **stacks = malloc(copies * sizeof *stacks);
    if (!stacks)
        return fail_no_memory();
    for (size_t i = 0; i < copies; i++)
        stacks[i] = desc;
    const lathe_status status = lathe_weights_stack(stream, stacks, 1, copies, weights);
    free(stacks);
    return status == LATHE_OK ? EXIT_OK : fail_lathe();
}

int random_weights(lathe_stream *stream, const weights_kind *kind, int64_t n, int64_t k,
                   size_t matrices, size_t copies, lathe_weights **weights) {
    lathe_weights_desc desc =
        *LATHE_WEIGHTS_DESC(.format = kind->format, .dtype = kind->dtype, .n = n, .k = k,
                            .matrices = (int64_t)matrices, .group = kind->group,
                            .group_rows = kind->group_rows);
    lathe_weights_tensor *const tensors[TENSORS] = {&desc.values, &desc.scales, &desc.zeros,
                                                    &desc.group_index, &desc.global_scale};
    double sizes[TENSORS];
    tensor_sizes(kind, n, k, sizes);
    int status = EXIT_OK;
    for (size_t role = 0; role < TENSORS && status == EXIT_OK; role++) {
        tensors[role]->size = (size_t)sizes[role] * matrices;
        if (tensors[role]->size)
            status = draw_tensor(stream, kind, k, role, tensors[role]);
    }
    if (status == EXIT_OK)
        status = pack_copies(stream, &desc, copies, weights);
    for (size_t role = 0; role < TENSORS; role++)
        lathe_buffer_release(tensors[role]->buffer);
    return status;
}
