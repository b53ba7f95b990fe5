/* `lathe matmul` */
#include "support/cli.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define OUTPUT_NAME "c" /* in a safetensors file, unless -o gives one */

typedef enum role { A, B, GATE, BIAS, RESIDUAL, ROLES } role;
static const char *const role_names[ROLES] = {"A", "B", "--gate", "--bias", "--c"};

typedef struct settings {
    const char *output, *gate, *bias, *residual, *kernel;
    double alpha, beta; /* beta is NAN unless given */
    int64_t expert;
    lathe_dtype dtype, out_dtype;
    lathe_layout b_layout;
    lathe_activation activation;
    int fp8_activations;
    bool verbose;
} settings;

typedef struct job {
    const settings *wanted;
    const char *specs[ROLES];
    const tensor *inputs[ROLES];
    lathe_matmul_desc desc;
    tensor_shape result_shape;
    float beta;

    device_context context;
    lathe_matmul *plan;
    lathe_buffer *buffers[ROLES]; /* the residual's becomes the result */
    void *result;
} job;

/* A tensor as a matrix: a vector is one row, and leading dimensions fold into the rows. */
static int64_t columns_of(const tensor_shape *shape) {
    return shape->dims[shape->rank - 1];
}

static int64_t rows_of(const tensor_shape *shape) {
    int64_t rows = 1;
    for (int axis = 0; axis + 1 < shape->rank; axis++)
        rows *= shape->dims[axis];
    return rows;
}

static int check_usage(const settings *wanted) {
    if (!wanted->output)
        return fail_usage("-o is missing: name the output, as in -o c.npy");
    if (!wanted->residual && !isnan(wanted->beta) && wanted->beta != 0)
        return fail_usage("--beta needs --c FILE, the matrix that it scales");
    if (wanted->gate && wanted->bias)
        return fail_usage("--gate cannot go with --bias");
    if (!tensor_destination_has_format(wanted->output))
        return fail_usage("%s", lathe_last_error());
    return EXIT_OK;
}

static bool is_quantised(const tensor *input) {
    return input && input->weights.format;
}

static int check_quantised(const job *work) {
    for (role each = A; each < ROLES; each++)
        if (each != B && each != GATE && is_quantised(work->inputs[each]))
            return fail("%s (%s) is a quantised layer, which only B and --gate can be",
                        role_names[each], work->specs[each]);
    if (work->inputs[GATE] && is_quantised(work->inputs[GATE]) != is_quantised(work->inputs[B]))
        return fail("one of B (%s) and --gate (%s) is quantised, and the other is not",
                    work->specs[B], work->specs[GATE]);
    if (is_quantised(work->inputs[B]) && work->desc.b_layout != LATHE_LAYOUT_NK)
        return fail_usage(
            "B (%s) is a quantised layer, which is always [N, K]: leave out --b-layout",
            work->specs[B]);
    if (work->wanted->fp8_activations && work->inputs[B]->weights.format != LATHE_WEIGHTS_FP8)
        return fail("--activations fp8 needs a layer of fp8 weights, and B (%s) is %s",
                    work->specs[B],
                    is_quantised(work->inputs[B])
                        ? lathe_weights_format_name(work->inputs[B]->weights.format)
                        : tensor_type_name(work->inputs[B]->type));
    return EXIT_OK;
}

static int open_inputs(job *work) {
    for (role each = A; each < ROLES; each++) {
        if (!work->specs[each])
            continue;
        const int64_t expert = work->wanted->expert;
        tensor *input =
            tensor_open_layer(work->specs[each], each == B || each == GATE ? expert : NO_EXPERT);
        work->inputs[each] = input;
        if (!input || !(is_quantised(input) || tensor_check_readable(input)))
            return fail_file();
        char shape[TENSOR_SHAPE_TEXT];
        if (input->shape.rank == 0 || input->count == 0)
            return fail("%s (%s) has shape %s: it needs at least one row and one column",
                        role_names[each], work->specs[each],
                        tensor_shape_text(&input->shape, shape));
        /* A bank's biases are [E, N]. */
        if (each == BIAS && expert != NO_EXPERT && input->shape.rank == 2 &&
            input->shape.dims[0] > expert)
            tensor_keep_slice(input, expert);
    }
    CHECK(check_quantised(work));
    if (work->inputs[GATE] && work->inputs[GATE]->transposed != work->inputs[B]->transposed)
        return fail("one of B (%s) and --gate (%s) is stored as [K, N], and the other is not",
                    work->specs[B], work->specs[GATE]);
    if (work->inputs[B]->transposed)
        work->desc.b_layout = LATHE_LAYOUT_KN;
    return EXIT_OK;
}

static int refuse_shapes(const job *work, role first, role second, const char *rule) {
    char shapes[2][TENSOR_SHAPE_TEXT];
    return fail("the shapes do not match: %s (%s) is %s and %s (%s) is %s. %s", role_names[first],
                work->specs[first], tensor_shape_text(&work->inputs[first]->shape, shapes[0]),
                role_names[second], work->specs[second],
                tensor_shape_text(&work->inputs[second]->shape, shapes[1]), rule);
}

static bool has_size(const tensor *input, int64_t rows, int64_t columns) {
    return rows_of(&input->shape) == rows && columns_of(&input->shape) == columns;
}

static int choose_sizes(job *work) {
    const tensor_shape *a = &work->inputs[A]->shape, *b = &work->inputs[B]->shape;
    const bool nk = work->desc.b_layout == LATHE_LAYOUT_NK;
    const int64_t m = rows_of(a), k = columns_of(a), n = nk ? rows_of(b) : columns_of(b);
    if (b->rank > 2 && rows_of(b) != b->dims[b->rank - 2])
        return refuse_shapes(work, A, B,
                             "B must be one matrix, not a batch of them; --expert picks one");
    if (k != (nk ? columns_of(b) : rows_of(b))) {
        const bool other_fits = k == n && !is_quantised(work->inputs[B]);
        char rule[128];
        snprintf(rule, sizeof rule, "With A as [M, K], B must be %s%s%s", nk ? "[N, K]" : "[K, N]",
                 other_fits ? "; this one fits --b-layout " : "",
                 other_fits ? (nk ? "kn" : "nk") : "");
        return refuse_shapes(work, A, B, rule);
    }
    if (work->inputs[GATE] && !has_size(work->inputs[GATE], rows_of(b), columns_of(b)))
        return refuse_shapes(work, B, GATE, "They must be the same");
    if (work->inputs[BIAS] && !has_size(work->inputs[BIAS], 1, n))
        return refuse_shapes(work, B, BIAS, "The bias must be [N], a value for each output column");

    work->result_shape = *a;
    work->result_shape.dims[a->rank - 1] = n;
    if (work->inputs[RESIDUAL] && !has_size(work->inputs[RESIDUAL], m, n)) {
        char shapes[2][TENSOR_SHAPE_TEXT];
        return fail("the shapes do not match: the product is %s and --c (%s) is %s",
                    tensor_shape_text(&work->result_shape, shapes[0]), work->specs[RESIDUAL],
                    tensor_shape_text(&work->inputs[RESIDUAL]->shape, shapes[1]));
    }
    work->desc.m = m;
    work->desc.n = n;
    work->desc.k = k;
    if (work->wanted->fp8_activations)
        work->desc.flags |= fp8_flag(work->inputs[B]->weights.group, k);
    return EXIT_OK;
}

static int choose_types(job *work) {
    lathe_matmul_desc *desc = &work->desc;
    if (!desc->dtype)
        desc->dtype = tensor_type_dtype(work->inputs[is_quantised(work->inputs[B]) ? A : B]->type);
    if (!desc->dtype)
        desc->dtype = LATHE_F32;
    if (!desc->out_dtype)
        desc->out_dtype = desc->dtype;
    if (desc->out_dtype != desc->dtype && desc->out_dtype != LATHE_F32)
        return fail_usage("--out-dtype must be f32 or the type computed in, which is %s. Add "
                          "--dtype %s to compute in that",
                          lathe_dtype_name(desc->dtype), lathe_dtype_name(desc->out_dtype));
    return EXIT_OK;
}

static size_t count_not_finite(const void *data, lathe_dtype dtype, size_t count) {
    enum { BATCH = 4096 };
    size_t found = 0;
    for (size_t first = 0; first < count; first += BATCH) {
        float values[BATCH];
        const size_t length = count - first < BATCH ? count - first : BATCH;
        lathe_dtype_convert(values, LATHE_F32, (const char *)data + first * lathe_dtype_size(dtype),
                            dtype, length);
        for (size_t i = 0; i < length; i++)
            found += isfinite(values[i]) ? 0 : 1;
    }
    return found;
}

static int upload(job *work, role which) {
    const tensor *input = work->inputs[which];
    const lathe_dtype dtype = which == RESIDUAL ? work->desc.out_dtype : work->desc.dtype;
    const lathe_dtype stored = tensor_type_dtype(input->type);
    if (!stored || (stored != dtype && dtype != LATHE_F32))
        notice("converting %s (%s) from %s to %s", role_names[which], work->specs[which],
               tensor_type_name(input->type), lathe_dtype_name(dtype));

    /* The device first: it refuses at once what the host might take minutes to read. */
    const size_t size = input->count * lathe_dtype_size(dtype);
    CHECK_LATHE(lathe_buffer_create(work->context.stream, LATHE_BUFFER_DESC(.size = size),
                                    &work->buffers[which]));
    void *data = tensor_load(input, (tensor_type)dtype);
    if (!data)
        return fail_file();
    const lathe_status status =
        lathe_buffer_write(work->context.stream, work->buffers[which], 0, data, size);
    free(data);
    CHECK_LATHE(status);
    return EXIT_OK;
}

static int describe_plan(const job *work) {
    lathe_matmul_info info = {.struct_size = sizeof info};
    CHECK_LATHE(lathe_matmul_get_info(work->plan, 0, &info));
    printf("%" PRId64 "x%" PRId64 "x%" PRId64 " %s%s to %s on %s (%s), by %s kernel %s\n",
           work->desc.m, work->desc.n, work->desc.k, lathe_dtype_name(work->desc.dtype),
           work->wanted->fp8_activations ? " as fp8" : "", lathe_dtype_name(work->desc.out_dtype),
           work->context.info.selector, work->context.info.name,
           info.vendor ? "the vendor's" : "Lathe's", info.kernel);
    return EXIT_OK;
}

static int multiply(job *work) {
    CHECK(open_device(NEED_MATMUL, &work->context));
    lathe_stream *stream = work->context.stream;
    if (is_quantised(work->inputs[B]))
        CHECK_LATHE(lathe_weights_create(stream, &work->inputs[B]->weights, &work->desc.weights));
    if (is_quantised(work->inputs[GATE]))
        CHECK_LATHE(
            lathe_weights_create(stream, &work->inputs[GATE]->weights, &work->desc.gate_weights));
    CHECK_LATHE(lathe_matmul_create(work->context.device, &work->desc, &work->plan));
    lathe_buffer **buffers = work->buffers;
    const lathe_dtype out_dtype = work->desc.out_dtype;
    const size_t count = (size_t)work->desc.m * (size_t)work->desc.n;
    const size_t size = count * lathe_dtype_size(out_dtype);
    if (!work->inputs[RESIDUAL])
        CHECK_LATHE(
            lathe_buffer_create(stream, LATHE_BUFFER_DESC(.size = size), &buffers[RESIDUAL]));
    for (role each = A; each < ROLES; each++)
        if (work->inputs[each] && !is_quantised(work->inputs[each]))
            CHECK(upload(work, each));

    CHECK_LATHE(lathe_matmul_run(
        work->plan, stream,
        LATHE_MATMUL_ARGS(.a = buffers[A], .b = buffers[B], .c = buffers[RESIDUAL],
                          .bias = buffers[BIAS], .gate = buffers[GATE],
                          .weights = work->desc.weights, .gate_weights = work->desc.gate_weights),
        (float)work->wanted->alpha, work->beta));
    work->result = malloc(size);
    if (!work->result)
        return fail_no_memory();
    CHECK_LATHE(lathe_buffer_read(stream, buffers[RESIDUAL], 0, work->result, size));
    const size_t not_finite = count_not_finite(work->result, out_dtype, count);
    if (not_finite)
        notice("%zu of the %zu results are infinite or NaN%s", not_finite, count,
               work->desc.dtype == LATHE_F16 ? "; f16 ends at 65504, so try --dtype f32" : "");
    return work->wanted->verbose ? describe_plan(work) : EXIT_OK;
}

static int run_job(job *work) {
    const char *output = work->wanted->output;
    CHECK(check_usage(work->wanted));
    CHECK(open_inputs(work));
    CHECK(choose_sizes(work));
    CHECK(choose_types(work));
    if (!tensor_check_destination(output, OUTPUT_NAME))
        return fail_file();
    CHECK(multiply(work));
    if (!tensor_write(output, OUTPUT_NAME, (tensor_type)work->desc.out_dtype, &work->result_shape,
                      work->result))
        return fail_file();
    return EXIT_OK;
}

static int run(const void *given, text_list operands) {
    const settings *wanted = given;
    job work = {
        .wanted = wanted,
        .specs = {operands.items[0], operands.items[1], wanted->gate, wanted->bias,
                  wanted->residual},
        .desc = {.struct_size = sizeof work.desc,
                 .dtype = wanted->dtype,
                 .out_dtype = wanted->out_dtype,
                 .b_layout = wanted->b_layout,
                 .activation = wanted->activation,
                 .flags = (wanted->bias ? LATHE_MATMUL_BIAS : 0U) |
                          (wanted->gate ? LATHE_MATMUL_GATED : 0U),
                 .kernel = wanted->kernel},
        .beta = (float)(isnan(wanted->beta) ? wanted->residual != NULL : wanted->beta),
    };
    const int status = run_job(&work);
    free(work.result);
    for (role each = A; each < ROLES; each++) {
        lathe_buffer_release(work.buffers[each]);
        tensor_close(work.inputs[each]);
    }
    lathe_matmul_release(work.plan);
    lathe_weights_release(work.desc.weights);
    lathe_weights_release(work.desc.gate_weights);
    close_device(&work.context);
    return status;
}

static const option options[] = {
    {"output", 'o', "FILE", "c.npy (bf16 is written as f32), c.safetensors or c.safetensors:NAME",
     TEXT_OPTION(settings, output)},
    {"alpha", 0, "X", "scale the product (default 1)",
     NUMBER_OPTION(settings, alpha, -FLT_MAX, FLT_MAX)},
    {"c", 0, "FILE", "a tensor R to add to the result", TEXT_OPTION(settings, residual)},
    {"beta", 0, "X", "scale R (default 1 with --c)",
     NUMBER_OPTION(settings, beta, -FLT_MAX, FLT_MAX)},
    {"bias", 0, "FILE", "a vector of N to add to each row", TEXT_OPTION(settings, bias)},
    {"activation", 0, NULL, "apply this after the bias, or to the gate",
     CHOICE_OPTION(settings, activation, activation_choices)},
    {"gate", 0, "FILE", "a second weight G, shaped like B, for the gated form",
     TEXT_OPTION(settings, gate)},
    {"expert", 0, "I", "take matrix I, from 0, of a bank in B and --gate",
     INTEGER_OPTION(settings, expert, 0, INT32_MAX)},
    {"b-layout", 0, NULL, "B is [N,K], as checkpoints store it (default), or [K,N]",
     CHOICE_OPTION(settings, b_layout, layout_choices)},
    {"dtype", 0, NULL,
     "round the inputs to this type (default: B's, or A's if B is quantised; else f32)",
     CHOICE_OPTION(settings, dtype, dtype_choices)},
    {"activations", 0, NULL,
     "quantise A for fp8 weights: a scale a row, or each 128 of K if they have blocks",
     CHOICE_OPTION(settings, fp8_activations, fp8_choices)},
    {"out-dtype", 0, NULL, "the result's type: that of --dtype (default), or f32",
     CHOICE_OPTION(settings, out_dtype, dtype_choices)},
    {"kernel", 0, "NAME",
     "force a kernel, as NAME or NAME:tile_m=128; a wrong name or setting lists them",
     TEXT_OPTION(settings, kernel)},
    {"verbose", 'v', NULL, "print the sizes, the device and the kernel that ran",
     FLAG_OPTION(settings, verbose)},
    {0},
};

const command matmul_command = {
    .name = "matmul",
    .summary = "multiply tensors and layers from files",
    .operands = "A B -o C",
    .description = "A tensor is x.npy, model.safetensors:NAME or model.gguf:NAME, and a layer is "
                   "FOLDER:LAYER, as `lathe inspect` names it; B and G may be quantised. A is [M, "
                   "K]; a vector is one row, "
                   "and leading dimensions fold into M and come back in C. Sums are in f32.\n\n"
                   "  plain  C = act(alpha A B^T + bias) + beta R\n"
                   "  gated  C = act(alpha A G^T) * (alpha A B^T) + beta R",
    .min_operands = 2,
    .max_operands = 2,
    .options = options,
    COMMAND_SETTINGS(settings, .alpha = 1, .beta = NAN, .expert = NO_EXPERT),
    .examples = "lathe matmul x.npy model.safetensors:lm_head.weight -o logits.npy\n"
                "lathe matmul x.npy SmolLM2-135M:model.layers.0.mlp.down_proj -o y.npy\n"
                "lathe matmul a.npy b.npy --b-layout kn --c c.npy --beta 0.5 -o c.npy\n"
                "lathe matmul x.npy up.npy --gate gate.npy --activation silu -o h.safetensors\n",
    .run = run,
};
