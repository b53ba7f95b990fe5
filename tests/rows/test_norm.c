/* The norms against f64, in every way that a caller may run them. */
#include "base/util.h"
#include "conformance/trial.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { X, RESIDUAL, WEIGHT, BIAS, INPUT_COUNT };

typedef struct norm_trial {
    trial base;
    lathe_norm_desc desc;
    host_matrix inputs[INPUT_COUNT];
    placed places[INPUT_COUNT][2], other; /* the last takes the output that is not checked */
    unsigned absent;                      /* a bit for each input */
    bool misaligned, in_place, checks_sum;
    int64_t known_row;
    double mean, scale;
} norm_trial;

static double input(const norm_trial *it, int which, int64_t row, int64_t column, double absent) {
    return it->absent >> which & 1 ? absent : it->inputs[which].values[row * it->desc.n + column];
}

static double sum_at(const norm_trial *it, int64_t row, int64_t column) {
    return input(it, X, row, column, 0) + input(it, RESIDUAL, row, column, 0);
}

static double rounding(lathe_dtype dtype, double value) {
    return dtype == LATHE_F32   ? 0x1p-23 * fabs(value)
           : dtype == LATHE_F16 ? 0x1p-11 * fabs(value) + 0x1p-24
                                : 0x1p-8 * fabs(value);
}

static expectation expect(trial *base, int64_t row, int64_t column) {
    norm_trial *it = (norm_trial *)base;
    const int64_t n = it->desc.n;
    const double s = sum_at(it, row, column);
    if (it->checks_sum)
        return (expectation){s, 1.001 * rounding(it->desc.residual_dtype, s)};
    if (row != it->known_row) {
        double squares = 0;
        it->known_row = row, it->mean = 0;
        for (int64_t i = 0; i < n && it->desc.flags & LATHE_NORM_LAYER; i++)
            it->mean += sum_at(it, row, i) / (double)n;
        for (int64_t i = 0; i < n; i++)
            squares += pow(sum_at(it, row, i) - it->mean, 2);
        it->scale = 1 / sqrt(squares / (double)n + it->desc.epsilon);
    }
    const double gain = it->scale * input(it, WEIGHT, 0, column, 1);
    const double y = (s - it->mean) * gain + input(it, BIAS, 0, column, 0);
    return (expectation){y, rounding(it->desc.out_dtype, y) +
                                2e-6 * (fabs(s) + fabs(it->mean) + 1) * fabs(gain)};
}

static lathe_status submit(trial *base, const submission *what) {
    const norm_trial *it = (norm_trial *)base;
    placed in[INPUT_COUNT];
    for (int i = 0; i < INPUT_COUNT; i++)
        in[i] = it->absent >> i & 1 ? (placed){0} : it->places[i][it->misaligned];
    if (it->in_place)
        in[it->checks_sum ? RESIDUAL : X] = what->output;
    const placed y = it->checks_sum ? it->other : what->output;
    const placed sum = it->checks_sum ? what->output : (placed){0};
    const lathe_norm_args *args =
        LATHE_NORM_ARGS(.x = in[X].buffer, .x_offset = in[X].offset, .y = y.buffer,
                        .y_offset = y.offset, .weight = in[WEIGHT].buffer,
                        .weight_offset = in[WEIGHT].offset, .bias = in[BIAS].buffer,
                        .bias_offset = in[BIAS].offset, .residual = in[RESIDUAL].buffer,
                        .residual_offset = in[RESIDUAL].offset, .sum = sum.buffer,
                        .sum_offset = sum.offset, .m = what->graph ? 1 : base->output->matrix.rows);
    lathe_norm *plan = base->who->plan;
    return what->stream  ? lathe_norm_run(plan, what->stream, args)
           : what->graph ? lathe_graph_add_norm(what->graph, NULL, plan, args, what->node)
                         : lathe_executable_update_norm(what->executable, *what->node, plan, args);
}

static void print_problem(const trial *base) {
    const norm_trial *it = (const norm_trial *)base;
    print_message("n %lld in %s, flags %d, absent inputs 0x%x\n", (long long)it->desc.n,
                  lathe_dtype_name(it->desc.dtype), (int)it->desc.flags, it->absent);
}

static void run(norm_trial *it, const char *name, way how, int64_t m, first_result *first) {
    const lathe_norm_desc *d = &it->desc;
    host_matrix out = {NULL,
                       m,
                       d->n,
                       it->checks_sum ? d->ldr : d->ldy,
                       it->checks_sum ? d->residual_dtype : d->out_dtype,
                       false};
    if (it->in_place)
        out.values = it->inputs[it->checks_sum ? RESIDUAL : X].values;
    output_reset(it->base.f, it->base.output, &out, it->misaligned);
    it->base.name = name, it->base.way = how, it->known_row = -1;
    assert_true(trial_run(&it->base));
    assert_true(!first || has_same_bits(first, it->base.output, "the norm", name));
}

static void run_every_way(norm_trial *it) {
    const int64_t m = it->desc.m;
    first_result first = {0};
    run(it, "plain", WAY_PLAIN, m, &first);
    run(it, "one row", WAY_PLAIN, 1, &first);
    run(it, "two streams", WAY_TWO_STREAMS, m, &first);
    run(it, "captured", WAY_CAPTURED, m, &first);
    run(it, "updated", WAY_UPDATED_NODE, m, &first);
    it->misaligned = true;
    run(it, "misaligned", WAY_PLAIN, m, &first);
    it->checks_sum = true;
    run(it, "the sum, misaligned", WAY_PLAIN, m, NULL);
    it->misaligned = false, it->in_place = true;
    run(it, "the sum in place", WAY_PLAIN, m, NULL);
    it->checks_sum = false;
    if (it->desc.dtype == it->desc.out_dtype && it->desc.ldx == it->desc.ldy)
        run(it, "in place", WAY_PLAIN, m, &first);
    it->in_place = false;
    for (it->absent = 2; it->absent < 1 << INPUT_COUNT; it->absent += 2)
        run(it, "fewer inputs", WAY_PLAIN, m, NULL);
    free(first.bits);
}

/* x lies around `centre`. */
static void check_norm(const fixture *f, lathe_norm_desc d, float centre, uint64_t *seed) {
    d.struct_size = sizeof d;
    contender who = {.kernel = d.kernel ? d.kernel : "the default"};
    lathe_norm *plan;
    assert_ok(lathe_norm_create(f->device, &d, &plan));
    who.plan = plan;
    guarded_output output;
    output_create(f, &(host_matrix){NULL, d.m, d.n, MAX(d.ldy, d.ldr), LATHE_F32, false}, &output);
    norm_trial it = {{f, &who, .output = &output, .spacing = 1, .submit = submit, .expect = expect,
                      .print_problem = print_problem},
                     .desc = d};
    const lathe_dtype dtypes[] = {d.dtype, d.residual_dtype, d.weight_dtype, d.weight_dtype};
    for (int i = 0; i < INPUT_COUNT; i++) {
        const int64_t rows = i < WEIGHT ? d.m : 1;
        float *values = random_elements(seed, rows * d.n, dtypes[i]);
        for (int64_t j = 0; i == X && j < rows * d.n; j++)
            values[j] += centre;
        it.inputs[i] = (host_matrix){values, rows, d.n, i == X ? d.ldx : d.ldr, dtypes[i], false};
        upload_both(f, &it.inputs[i], it.places[i]);
    }
    assert_ok(
        lathe_buffer_create(f->stream, LATHE_BUFFER_DESC(.size = output.bytes), &it.other.buffer));
    run_every_way(&it);
    for (int i = 0; i < INPUT_COUNT; i++) {
        free((void *)it.inputs[i].values);
        lathe_buffer_release(it.places[i][0].buffer);
        lathe_buffer_release(it.places[i][1].buffer);
    }
    lathe_buffer_release(it.other.buffer);
    output_release(&output);
    lathe_norm_release(plan);
}

static lathe_norm_desc packed(int64_t m, int64_t n, lathe_dtype dtype, uint64_t flags) {
    return (lathe_norm_desc){0, m, n, dtype, dtype, dtype, dtype, flags, 1e-5, n, n, n, NULL};
}

static void a_models_rms_norm_agrees_with_f64(void **state) {
    uint64_t seed = test_seed();
    const int64_t m = scale_of(*state) == SCALE_LARGE ? 70 : 2;
    check_norm(*state, packed(m, 4096, LATHE_BF16, 0), 0, &seed);
}

/* The block is a GPU's on any device, and takes the row in several spans. */
static void a_large_mean_does_not_drown_the_variance(void **state) {
    const fixture *f = *state;
    uint64_t seed = test_seed();
    lathe_norm_desc desc = packed(3, 2500, LATHE_F32, LATHE_NORM_LAYER);
    desc.kernel = f->info.backend == LATHE_BACKEND_CUDA ? "cuda-norm:64" : "opencl-norm:64";
    check_norm(f, desc, 1000, &seed);
}

static void random_norms_agree_with_f64(void **state) {
    const int counts[] = {[SCALE_TINY] = 1, [SCALE_SMALL] = 2, [SCALE_LARGE] = 4};
    uint64_t seed = test_seed();
    for (int turn = 0; turn < counts[scale_of(*state)]; turn++) {
        const int64_t n =
            turn == 3 ? 20000 + random_between(&seed, 0, 9) : random_magnitude(&seed, 12);
        lathe_norm_desc desc =
            packed(random_between(&seed, 2, 5), n, LATHE_F32, turn % 2 ? 0 : LATHE_NORM_LAYER);
        lathe_dtype *dtypes[] = {&desc.dtype, &desc.out_dtype, &desc.residual_dtype,
                                 &desc.weight_dtype};
        for (int i = 0; i < 4; i++)
            *dtypes[i] = (lathe_dtype)(1 + (turn + i) % 3);
        desc.ldx += random_between(&seed, 0, 9);
        desc.ldy += random_between(&seed, 0, 9);
        desc.ldr += random_between(&seed, 0, 9);
        desc.epsilon = turn % 2 ? 0.25 : 1e-3;
        check_norm(*state, desc, 0, &seed);
    }
}

/* Padding gives such rows. */
static void a_row_of_zeros_stays_so_by_default(void **state) {
    const fixture *f = *state;
    enum { WIDTH = 4096 };
    static const uint16_t zeros[WIDTH];
    uint16_t got[WIDTH];
    lathe_norm *plan;
    lathe_buffer *x;
    assert_ok(lathe_norm_create(f->device, LATHE_NORM_DESC(.m = 1, .n = WIDTH, .dtype = LATHE_BF16),
                                &plan));
    assert_ok(
        lathe_buffer_create(f->stream, LATHE_BUFFER_DESC(.size = sizeof zeros, .data = zeros), &x));
    assert_ok(lathe_norm_run(plan, f->stream, LATHE_NORM_ARGS(.x = x, .y = x)));
    assert_ok(lathe_buffer_read(f->stream, x, 0, got, sizeof got));
    assert_memory_equal(got, zeros, sizeof got);
    lathe_buffer_release(x);
    lathe_norm_release(plan);
}

static void mistakes_are_refused_by_name(void **state) {
    const fixture *f = *state;
    lathe_norm *plan;
#define REFUSED(text, ...)                                                                         \
    assert_fails(lathe_norm_create(f->device, LATHE_NORM_DESC(__VA_ARGS__), &plan),                \
                 LATHE_ERROR_INVALID, text)
    REFUSED("n is 0", .m = 1, .dtype = LATHE_F32);
    REFUSED("m is 0", .n = 8, .dtype = LATHE_F32);
    REFUSED("m is 16777217", .m = (1 << 24) + 1, .n = 8, .dtype = LATHE_F32);
    REFUSED("dtype is 0", .m = 1, .n = 8);
    REFUSED("weight_dtype is 9", .m = 1, .n = 8, .dtype = LATHE_F32,
            .weight_dtype = (lathe_dtype)9);
    REFUSED("ldy is 7", .m = 1, .n = 8, .dtype = LATHE_F32, .ldy = 7);
    REFUSED("epsilon is nan", .m = 1, .n = 8, .dtype = LATHE_F32, .epsilon = NAN);
    REFUSED("unknown bits", .m = 1, .n = 8, .dtype = LATHE_F32, .flags = 2);
#undef REFUSED
    assert_ok(lathe_norm_create(f->device, LATHE_NORM_DESC(.m = 2, .n = 4096, .dtype = LATHE_BF16),
                                &plan));
    assert_ptr_equal(lathe_norm_device(plan), f->device);
    lathe_buffer *x;
    assert_ok(lathe_buffer_create(f->stream, LATHE_BUFFER_DESC(.size = 3 << 13), &x));
#define REFUSED(text, ...)                                                                         \
    assert_fails(lathe_norm_run(plan, f->stream, LATHE_NORM_ARGS(__VA_ARGS__)),                    \
                 LATHE_ERROR_INVALID, text)
    REFUSED("y", .x = x);
    REFUSED("m is 3", .x = x, .y = x, .m = 3);
    REFUSED("must not overlap x", .x = x, .y = x, .y_offset = 16);
    REFUSED("multiple of 2", .x = x, .y = x, .x_offset = 1);
    REFUSED("the weight", .x = x, .y = x, .weight = x, .weight_offset = 20000);
    REFUSED("the sum", .x = x, .y = x, .sum = x);
#undef REFUSED
    lathe_buffer_release(x);
    lathe_norm_release(plan);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_models_rms_norm_agrees_with_f64),
        cmocka_unit_test(a_large_mean_does_not_drown_the_variance),
        cmocka_unit_test(random_norms_agree_with_f64),
        cmocka_unit_test(a_row_of_zeros_stays_so_by_default),
        cmocka_unit_test(mistakes_are_refused_by_name),
    };
    return RUN_ON_EVERY_DEVICE(tests);
}
