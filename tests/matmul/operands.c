#include "operands.h"

#include "base/util.h"
#include "contenders.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { GUARD = 512, PRINTED_ELEMENTS = 6 };

/* NaN in all three types. They differ, so that a copied input cannot pass for untouched output. */
static const uint16_t INPUT_POISON = 0xffff, OUTPUT_POISON = 0x7ffd;

/* Multiplications that the reference may spend on one problem; past that, it samples. */
static const int64_t REFERENCE_BUDGET = 40000000;

typedef struct matrix {
    const float *values;
    int64_t rows, columns, stride;
    lathe_dtype dtype;
    bool transposed; /* `values` has a row for each column */
} matrix;

static void *allocate(size_t size) {
    void *memory = malloc(size);
    if (!memory)
        abort();
    return memory;
}

static void poison(unsigned char *image, size_t size, uint16_t pattern) {
    memcpy(image, &pattern, sizeof pattern);
    for (size_t done = sizeof pattern; done < size; done *= 2)
        memcpy(image + done, image, MIN(done, size - done));
}

static size_t room_for(const matrix *x) {
    return ROUND_UP((size_t)(x->rows * x->stride) * lathe_dtype_size(x->dtype), GUARD) + 2 * GUARD;
}

static size_t start_of(lathe_dtype dtype, bool misaligned) {
    return GUARD + (misaligned ? 3 * lathe_dtype_size(dtype) : 0);
}

static void draw(unsigned char *image, const matrix *x) {
    float *row = allocate((size_t)x->columns * sizeof *row);
    for (int64_t r = 0; r < x->rows; r++) {
        for (int64_t c = 0; c < x->columns; c++)
            row[c] = x->values[x->transposed ? c * x->rows + r : r * x->columns + c];
        assert_ok(lathe_dtype_convert(image + (size_t)(r * x->stride) * lathe_dtype_size(x->dtype),
                                      x->dtype, row, LATHE_F32, (size_t)x->columns));
    }
    free(row);
}

/* Puts `count` matrices of one shape in one buffer. */
static void upload(const fixture *f, const matrix *xs, size_t count, bool misaligned,
                   placed *const *places) {
    const size_t room = room_for(xs), start = start_of(xs->dtype, misaligned);
    unsigned char *image = allocate(count * room);
    poison(image, count * room, INPUT_POISON);
    for (size_t i = 0; i < count; i++)
        draw(image + i * room + start, &xs[i]);
    lathe_buffer *buffer;
    assert_ok(lathe_buffer_create(f->stream, LATHE_BUFFER_DESC(.size = count * room, .data = image),
                                  &buffer));
    for (size_t i = 0; i < count; i++)
        *places[i] = (placed){lathe_buffer_retain(buffer), i * room + start};
    lathe_buffer_release(buffer);
    free(image);
}

static void upload_both(const fixture *f, const matrix *x, placed places[2]) {
    for (int misaligned = 0; x->values && misaligned < 2; misaligned++)
        upload(f, x, 1, misaligned, (placed *[]){&places[misaligned]});
}

static matrix weights_of(const lathe_matmul_desc *d, const float *values) {
    const bool kn = d->b_layout == LATHE_LAYOUT_KN;
    return (matrix){values, kn ? d->k : d->n, kn ? d->n : d->k, d->ldb, d->dtype, kn};
}

static matrix output_of(const reference *ref, int64_t rows, int64_t stride) {
    return (matrix){ref->residual, rows, ref->desc.n, stride, ref->desc.out_dtype, false};
}

void operands_create(const fixture *f, const lathe_matmul_desc *desc, uint64_t seed,
                     operands *ops) {
    *ops = (operands){.f = f};
    reference_create(desc, seed, &ops->ref);
    const reference *ref = &ops->ref;
    const lathe_matmul_desc *d = &ref->desc;
    const matrix weights[] = {weights_of(d, ref->gate), weights_of(d, ref->b)};
    const matrix residual = output_of(ref, d->m, d->ldr), c = output_of(ref, d->m, d->ldc);
    upload_both(f, &(matrix){ref->a, d->m, d->k, d->lda, d->dtype, false}, ops->a);
    upload_both(f, &(matrix){ref->bias, 1, d->n, d->n, d->dtype, false}, ops->bias);
    upload_both(f, &residual, ops->residual);
    if (ref->gate && !d->weights) {
        upload(f, weights, 2, false, (placed *[]){&ops->gate[0], &ops->b[0]});
        upload(f, &weights[0], 1, true, (placed *[]){&ops->gate[1]});
        upload(f, &weights[1], 1, true, (placed *[]){&ops->b[1]});
    } else if (!d->weights) {
        upload_both(f, &weights[1], ops->b);
    }

    ops->c_bytes = room_for(&c);
    for (int i = 0; i < 2; i++)
        assert_ok(
            lathe_buffer_create(f->stream, LATHE_BUFFER_DESC(.size = ops->c_bytes), &ops->c[i]));
    assert_ok(lathe_stream_create(f->device, NULL, &ops->second_stream));
    ops->before = allocate(ops->c_bytes);
    ops->after = allocate(ops->c_bytes);
    ops->result = allocate(ops->c_bytes);
}

void operands_release(operands *ops) {
    for (int i = 0; i < 2; i++) {
        lathe_buffer_release(ops->a[i].buffer);
        lathe_buffer_release(ops->b[i].buffer);
        lathe_buffer_release(ops->gate[i].buffer);
        lathe_buffer_release(ops->bias[i].buffer);
        lathe_buffer_release(ops->residual[i].buffer);
        lathe_buffer_release(ops->c[i]);
    }
    lathe_stream_release(ops->second_stream);
    reference_release(&ops->ref);
    free(ops->before);
    free(ops->after);
    free(ops->result);
}

typedef struct run {
    operands *ops;
    lathe_matmul *plan;
    lathe_matmul_info info;
    const variant *how;
    lathe_matmul_args args;
    float alpha;
    size_t faults;
} run;

/* Counts a fault, and says whether to print it. */
static bool complain(run *it) {
    if (it->faults++ == 0) {
        print_message("FAILED %s on %s, m %lld, %s (alpha %g, beta %g)\n  ", it->info.kernel,
                      it->ops->f->info.selector, (long long)it->args.m, it->how->name, it->alpha,
                      it->how->beta);
        print_problem(&it->ops->ref.desc);
    }
    return it->faults <= PRINTED_ELEMENTS;
}

static bool succeeded(run *it, lathe_status status) {
    if (status != LATHE_OK && complain(it))
        print_message("  %s: %s\n", lathe_status_name(status), lathe_last_error());
    if (status == LATHE_ERROR_DEVICE_LOST)
        fail_msg("the device is lost; LATHE_TEST_KERNEL picks one of the other kernels");
    return status == LATHE_OK;
}

static void set_operands(run *it) {
    const operands *ops = it->ops;
    const unsigned off = it->how->misaligned;
    const placed a = ops->a[!!(off & OFF_A)], b = ops->b[!!(off & OFF_B)];
    const placed gate = ops->gate[!!(off & OFF_GATE)], bias = ops->bias[!!(off & OFF_BIAS)];
    const placed residual =
        it->how->separate_residual ? ops->residual[!!(off & OFF_RESIDUAL)] : (placed){0};
    it->args =
        *LATHE_MATMUL_ARGS(.a = a.buffer, .b = b.buffer, .c = ops->c[0], .bias = bias.buffer,
                           .gate = gate.buffer, .residual = residual.buffer, .m = it->args.m,
                           .a_offset = a.offset, .b_offset = b.offset,
                           .c_offset = start_of(ops->ref.desc.out_dtype, off & OFF_C),
                           .bias_offset = bias.offset, .gate_offset = gate.offset,
                           .residual_offset = residual.offset, .weights = ops->ref.desc.weights,
                           .gate_weights = ops->ref.desc.gate_weights, .matrix = ops->matrix);
    lathe_buffer *const weights[] = {b.buffer, gate.buffer};
    for (size_t i = 0; i < COUNT_OF(weights) && weights[i]; i++)
        if (lathe_buffer_is_frozen(weights[i]) == it->how->mutable_weights)
            assert_ok(
                (it->how->mutable_weights ? lathe_buffer_thaw : lathe_buffer_freeze)(weights[i]));
}

/* The node is recorded with another C and alpha, and then updated. */
static void launch_in_graph(run *it) {
    lathe_matmul_args first = it->args;
    first.c = it->ops->c[1];
    lathe_graph *graph;
    lathe_executable *executable = NULL;
    lathe_node node;
    assert_ok(lathe_graph_create(it->ops->f->device, &graph));
    if (succeeded(it,
                  lathe_graph_add_matmul(graph, NULL, it->plan, &first, 2, it->how->beta, &node)) &&
        succeeded(it, lathe_graph_instantiate(graph, &executable, NULL)) &&
        succeeded(it, lathe_executable_update_matmul(executable, node, it->plan, &it->args,
                                                     it->alpha, it->how->beta)))
        succeeded(it, lathe_executable_launch(executable, it->ops->f->stream));
    lathe_executable_release(executable);
    lathe_graph_release(graph);
}

static void launch_on_two_streams(run *it) {
    operands *ops = it->ops;
    lathe_matmul_args second = it->args;
    second.c = ops->c[1];
    assert_ok(lathe_buffer_write(ops->second_stream, ops->c[1], 0, ops->before, ops->c_bytes));
    for (int i = 0; i < 3; i++) {
        succeeded(it, lathe_matmul_run(it->plan, ops->f->stream, &it->args, it->alpha, 0));
        succeeded(it, lathe_matmul_run(it->plan, ops->second_stream, &second, it->alpha, 0));
    }
    succeeded(it, lathe_buffer_read(ops->second_stream, ops->c[1], 0, ops->result, ops->c_bytes));
}

/* The workspace starts poisoned, and has a guard on either side. */
static void launch_with_workspace(run *it) {
    lathe_stream *stream = it->ops->f->stream;
    const size_t size = ROUND_UP(it->info.workspace_bytes, 2) + 2 * GUARD;
    assert_ok(lathe_buffer_create(stream, LATHE_BUFFER_DESC(.size = size), &it->args.workspace));
    assert_ok(lathe_buffer_fill(stream, it->args.workspace, 0, size, &OUTPUT_POISON, 2));
    it->args.workspace_offset = GUARD;
    succeeded(it, lathe_matmul_run(it->plan, stream, &it->args, it->alpha, it->how->beta));
    for (size_t offset = 0; offset < size; offset += size - GUARD) {
        unsigned char guard[GUARD];
        if (succeeded(it, lathe_buffer_read(stream, it->args.workspace, offset, guard, GUARD)) &&
            memcmp(guard, it->ops->before, GUARD) != 0 && complain(it))
            print_message("  wrote outside the workspace\n");
    }
    lathe_buffer_release(it->args.workspace);
}

/* Moves C's elements to `result`; what is left must be as it was. */
static void check_surroundings(run *it) {
    operands *ops = it->ops;
    const size_t size = lathe_dtype_size(ops->ref.desc.out_dtype);
    const size_t row_bytes = (size_t)ops->ref.desc.n * size,
                 pitch = (size_t)ops->ref.desc.ldc * size;
    for (size_t row = 0; row < (size_t)it->args.m; row++) {
        const size_t start = it->args.c_offset + row * pitch;
        memcpy(ops->result + row * row_bytes, ops->after + start, row_bytes);
        memcpy(ops->after + start, ops->before + start, row_bytes);
    }
    if (memcmp(ops->after, ops->before, ops->c_bytes) == 0)
        return;
    for (size_t i = 0; i < ops->c_bytes; i += size) {
        const long long byte = (long long)i - (long long)it->args.c_offset;
        if (memcmp(ops->after + i, ops->before + i, size) != 0 && complain(it))
            print_message("  wrote outside C, at byte %lld: row %lld, column %lld\n", byte,
                          byte / (long long)pitch, byte % (long long)pitch / (long long)size);
    }
}

/* A sample is the edges, and diagonals that cross every row and column. The rest must be finite. */
static void check_elements(run *it) {
    reference *ref = &it->ops->ref;
    const lathe_matmul_desc *d = &ref->desc;
    const int64_t spacing = (d->m * d->n * d->k / REFERENCE_BUDGET) | 1;
    float *got = allocate((size_t)d->n * sizeof *got);
    for (int64_t row = 0; row < it->args.m; row++) {
        assert_ok(lathe_dtype_convert(
            got, LATHE_F32, it->ops->result + (size_t)(row * d->n) * lathe_dtype_size(d->out_dtype),
            d->out_dtype, (size_t)d->n));
        for (int64_t column = 0, diagonal = row % spacing; column < d->n; column++) {
            const bool on_diagonal = column == diagonal;
            diagonal += on_diagonal ? spacing : 0;
            if (!on_diagonal && row != it->args.m - 1 && column != d->n - 1 &&
                isfinite(got[column]))
                continue;
            const expectation wanted =
                reference_expect(ref, row, column, it->alpha, it->how->beta, it->info.vendor);
            if (!(fabs(got[column] - wanted.value) <= wanted.tolerance) && complain(it))
                print_message("  C[%lld][%lld] is %.8g, but should be %.8g within %.2g\n",
                              (long long)row, (long long)column, got[column], wanted.value,
                              wanted.tolerance);
        }
        if (it->faults > 10000)
            break;
    }
    free(got);
}

bool operands_run(operands *ops, lathe_matmul *plan, int64_t m, const variant *how) {
    const lathe_matmul_desc *d = &ops->ref.desc;
    lathe_stream *stream = ops->f->stream;
    run it = {.ops = ops,
              .plan = plan,
              .info.struct_size = sizeof it.info,
              .how = how,
              .args.m = m,
              .alpha = -4.5F / sqrtf((float)d->k)};
    assert_ok(lathe_matmul_get_info(plan, m, &it.info));
    set_operands(&it);
    poison(ops->before, ops->c_bytes, OUTPUT_POISON);
    const matrix c = output_of(&ops->ref, m, d->ldc);
    if (how->beta != 0 && !how->separate_residual)
        draw(ops->before + it.args.c_offset, &c);
    assert_ok(lathe_buffer_write(stream, ops->c[0], 0, ops->before, ops->c_bytes));

    if (how->in_graph)
        launch_in_graph(&it);
    else if (how->two_streams)
        launch_on_two_streams(&it);
    else if (how->own_workspace)
        launch_with_workspace(&it);
    else
        succeeded(&it, lathe_matmul_run(plan, stream, &it.args, it.alpha, how->beta));
    succeeded(&it, lathe_buffer_read(stream, ops->c[0], 0, ops->after, ops->c_bytes));
    if (it.faults)
        return false;

    if (how->two_streams && memcmp(ops->after, ops->result, ops->c_bytes) != 0 && complain(&it))
        print_message("  the two streams gave different bits\n");
    check_surroundings(&it);
    check_elements(&it);
    if (it.faults > PRINTED_ELEMENTS)
        print_message("  and at least %zu more\n", it.faults - PRINTED_ELEMENTS);
    return it.faults == 0;
}
