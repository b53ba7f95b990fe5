/* Plans on weights: what they share, what they refuse, ranges of M, updates and the tuner. */
#include "base/util.h"
#include "matmul/reference.h"
#include "weights/expanded.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { M = 3, N = 32, K = 256 };

typedef struct layer {
    weights_sample sample;
    lathe_weights *weights;
} layer;

static layer layer_of(const fixture *f, const weights_variant *variant, int64_t n, int64_t k,
                      int64_t matrices, uint64_t seed) {
    layer it = {weights_sample_draw(variant, n, k, matrices, &seed), NULL};
    it.weights = weights_from(f, &it.sample);
    return it;
}

static layer named_layer(const fixture *f, const char *variant, int64_t n, int64_t matrices) {
    return layer_of(f, weights_variant_named(variant), n, K, matrices, (uint64_t)matrices);
}

static void layer_free(layer *it) {
    lathe_weights_release(it->weights);
    weights_sample_free(&it->sample);
}

/* A and C, in f32. */
typedef struct rows {
    float *values;
    lathe_buffer *a, *c;
} rows;

static rows rows_create(const fixture *f) {
    uint64_t seed = 7;
    rows it = {.values = random_elements(&seed, M * K, LATHE_F32)};
    assert_ok(lathe_buffer_create(
        f->stream, LATHE_BUFFER_DESC(.size = sizeof(float[M][K]), .data = it.values), &it.a));
    assert_ok(
        lathe_buffer_create(f->stream, LATHE_BUFFER_DESC(.size = sizeof(float[M][N])), &it.c));
    return it;
}

static void rows_free(rows *it) {
    lathe_buffer_release(it->a);
    lathe_buffer_release(it->c);
    free(it->values);
}

static double dot(const float *a, const double *weights) {
    double sum = 0;
    for (int k = 0; k < K; k++)
        sum += a[k] * weights[k];
    return sum;
}

/* `gate` may be NULL. Clears C afterwards. */
static void assert_product(const fixture *f, const rows *x, int m, const double *b,
                           const double *gate) {
    float c[M][N];
    assert_ok(lathe_buffer_read(f->stream, x->c, 0, c, sizeof c));
    for (int i = 0; i < m * N; i++) {
        const float *a = x->values + i / N * K;
        const double wanted = dot(a, b + i % N * K) * (gate ? dot(a, gate + i % N * K) : 1);
        if (!(fabs(c[i / N][i % N] - wanted) < 1e-3))
            fail_msg("C[%d][%d] is %g, not %g", i / N, i % N, c[i / N][i % N], wanted);
    }
    assert_ok(lathe_buffer_fill(f->stream, x->c, 0, sizeof c, &(float){NAN}, sizeof(float)));
}

static lathe_matmul *plan_for(const fixture *f, const lathe_matmul_desc *desc) {
    lathe_matmul *plan;
    assert_ok(lathe_matmul_create(f->device, desc, &plan));
    return plan;
}

/* Under act-order, so that each layer and matrix also has its own order of columns. */
static void one_plan_serves_every_layer_matrix_and_m(void **state) {
    const fixture *f = *state;
    weights_variant other = *weights_variant_named("gptq-act-order");
    other.group_index = SCATTERED_OTHERWISE;
    layer first = named_layer(f, "gptq-act-order", N, 1), bank = layer_of(f, &other, N, K, 3, 5);
    lathe_matmul *plan = plan_for(
        f, LATHE_MATMUL_DESC(.m = M, .min_m = 2, .dtype = LATHE_F32, .weights = first.weights));
    rows x = rows_create(f);
    lathe_matmul_args args = *LATHE_MATMUL_ARGS(.a = x.a, .c = x.c, .weights = first.weights);

    lathe_graph *graph;
    lathe_node node;
    lathe_executable *executable;
    assert_ok(lathe_graph_create(f->device, &graph));
    assert_ok(lathe_graph_add_matmul(graph, NULL, plan, &args, 1, 0, &node));
    assert_ok(lathe_graph_instantiate(graph, &executable, NULL));
    lathe_weights_release(first.weights);
    assert_ok(lathe_executable_launch(executable, f->stream));
    assert_product(f, &x, M, first.sample.values, NULL);

    args.weights = bank.weights;
    for (args.matrix = 0; args.matrix < 3; args.matrix++) {
        const double *values = bank.sample.values + args.matrix * N * K;
        args.m = 2 + args.matrix % 2;
        assert_ok(lathe_matmul_run(plan, f->stream, &args, 1, 0));
        assert_product(f, &x, (int)args.m, values, NULL);
        args.m = M;
        assert_ok(lathe_executable_update_matmul(executable, node, plan, &args, 1, 0));
        assert_ok(lathe_executable_launch(executable, f->stream));
        assert_product(f, &x, M, values, NULL);
    }
    assert_fails(lathe_matmul_run(plan, f->stream, &args, 1, 0), LATHE_ERROR_INVALID,
                 "matrix is 3");
    lathe_executable_release(executable);
    lathe_graph_release(graph);
    lathe_matmul_release(plan);
    rows_free(&x);
    weights_sample_free(&first.sample);
    layer_free(&bank);
}

static void dense_weights_and_buffers_share_a_plan(void **state) {
    const fixture *f = *state;
    layer stack = named_layer(f, "dense-f32", 2 * N, 2), apart = named_layer(f, "dense-f32", N, 1);
    lathe_matmul *plan =
        plan_for(f, LATHE_MATMUL_DESC(.m = M, .dtype = LATHE_F32, .flags = LATHE_MATMUL_GATED,
                                      .weights = stack.weights));
    rows x = rows_create(f);
    assert_ok(lathe_matmul_run(
        plan, f->stream,
        LATHE_MATMUL_ARGS(.a = x.a, .c = x.c, .weights = stack.weights, .matrix = 1), 1, 0));
    assert_product(f, &x, M, stack.sample.values + 3 * N * K, stack.sample.values + 2 * N * K);
    lathe_buffer *b;
    assert_ok(lathe_buffer_create(
        f->stream,
        LATHE_BUFFER_DESC(.size = sizeof(float[N][K]), .data = apart.sample.desc.values.data), &b));
    assert_ok(lathe_matmul_run(plan, f->stream,
                               LATHE_MATMUL_ARGS(.a = x.a, .b = b, .c = x.c, .gate = b), 1, 0));
    assert_product(f, &x, M, apart.sample.values, apart.sample.values);
    lathe_buffer_release(b);
    lathe_matmul_release(plan);
    rows_free(&x);
    layer_free(&stack);
    layer_free(&apart);
}

#define assert_no_run(text, ...)                                                                   \
    assert_fails(lathe_matmul_run(plan, f->stream,                                                 \
                                  LATHE_MATMUL_ARGS(.a = x.a, .c = x.c, __VA_ARGS__), 1, 0),       \
                 LATHE_ERROR_INVALID, text)
#define assert_no_plan(text, ...)                                                                  \
    assert_fails(lathe_matmul_create(f->device,                                                    \
                                     LATHE_MATMUL_DESC(.m = M, .dtype = LATHE_F32, __VA_ARGS__),   \
                                     &plan),                                                       \
                 LATHE_ERROR_INVALID, text)

static void weights_that_do_not_fit_are_refused(void **state) {
    const fixture *f = *state;
    weights_variant other = *weights_variant_named("gptq-act-order");
    other.group_index = SCATTERED_OTHERWISE;
    layer layers[] = {named_layer(f, "gptq-act-order", N, 1), layer_of(f, &other, N, K, 1, 1),
                      named_layer(f, "gptq-g128", N, 1), named_layer(f, "q4_k", N, 1),
                      named_layer(f, "gptq-act-order", N + 1, 1)};
    lathe_weights *right = layers[0].weights, *reordered = layers[1].weights,
                  *odd = layers[4].weights;
    lathe_matmul *plan;
    assert_no_plan("is [32,256], but the plan needs [16,256]", .n = 16, .weights = right);
    assert_no_plan("needs [32,128]", .k = 128, .weights = right);
    assert_no_plan("the gate's rows and then B's", .flags = LATHE_MATMUL_GATED, .weights = odd);
    assert_no_plan("b_layout and ldb", .b_layout = LATHE_LAYOUT_KN, .weights = right);
    assert_no_plan("b_layout and ldb", .ldb = K + 8, .weights = right);
    assert_no_plan("without LATHE_MATMUL_GATED", .weights = right, .gate_weights = right);
    assert_no_plan("without weights", .n = N, .k = K, .gate_weights = right);
    assert_no_plan("differ in group_index", .flags = LATHE_MATMUL_GATED, .weights = right,
                   .gate_weights = reordered);
    assert_no_plan("gate_weights has the form", .flags = LATHE_MATMUL_GATED, .weights = right,
                   .gate_weights = layers[3].weights);
    assert_fails(
        lathe_matmul_create(f->device,
                            LATHE_MATMUL_DESC(.m = M, .dtype = LATHE_F32,
                                              .kernel = f->info.backend == LATHE_BACKEND_CUDA
                                                            ? "cuda-general"
                                                            : "opencl-tiled",
                                              .weights = right),
                            &plan),
        LATHE_ERROR_UNSUPPORTED, "form.codes = uint");

    plan = plan_for(f, LATHE_MATMUL_DESC(.m = M, .min_m = 2, .dtype = LATHE_F32, .weights = right));
    rows x = rows_create(f);
    assert_no_run("weights is NULL", .b = x.a);
    assert_no_run("not both", .b = x.a, .weights = right);
    assert_no_run("is [33,256]", .weights = odd);
    assert_no_run("\"uint4 g128 f16\", but the plan is for \"uint4 g128 f16 act-order\"",
                  .weights = layers[2].weights);
    assert_no_run("\"uint4 g32 q4_k\"", .weights = layers[3].weights);
    assert_no_run("matrix is -1", .weights = right, .matrix = -1);
    lathe_matmul_release(plan);
    rows_free(&x);
    for (size_t i = 0; i < COUNT_OF(layers); i++)
        layer_free(&layers[i]);
}

static void count_trial(const lathe_matmul_trial *trial, void *user) {
    if (trial->outcome != LATHE_TRIAL_TIMED)
        print_message("%s: %s\n", trial->kernel, trial->reason);
    ((size_t *)user)[trial->outcome != LATHE_TRIAL_TIMED]++;
}

static bool is_tuned(lathe_matmul *plan) {
    lathe_matmul_info info = {.struct_size = sizeof info};
    assert_ok(lathe_matmul_get_info(plan, 0, &info));
    lathe_matmul_release(plan);
    return info.tuned;
}

/* Between them the two forms have all three arrays that the tuner must copy. */
static void the_tuner_checks_and_remembers_each_form(void **state) {
    const fixture *f = *state;
    static const char *const names[] = {"nvfp4", "gptq-v2-act-order"};
    rows x = rows_create(f);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        layer b = named_layer(f, names[i], N << i, 2), gate = named_layer(f, names[i], N, 2);
        size_t trials[2] = {0};
        lathe_matmul_desc desc =
            *LATHE_MATMUL_DESC(.m = 1, .dtype = LATHE_F32,
                               .flags = LATHE_MATMUL_GATED | LATHE_MATMUL_TUNE,
                               .on_trial = count_trial, .user = trials, .weights = b.weights,
                               .gate_weights = i ? NULL : gate.weights);
        assert_true(is_tuned(plan_for(f, &desc)));
        assert_true(trials[0] > 0);
        assert_int_equal(trials[1], 0);

        /* Whichever way it was made for, the plan also takes the gate apart. */
        desc.flags = LATHE_MATMUL_GATED;
        lathe_matmul *plan = plan_for(f, &desc);
        assert_ok(lathe_matmul_run(plan, f->stream,
                                   LATHE_MATMUL_ARGS(.a = x.a, .c = x.c, .weights = gate.weights,
                                                     .gate_weights = gate.weights),
                                   1, 0));
        assert_product(f, &x, 1, gate.sample.values, gate.sample.values);
        assert_true(is_tuned(plan));
        layer_free(&b);
        layer_free(&gate);
    }
    layer untuned = named_layer(f, "q4_0", 2 * N, 1);
    assert_false(is_tuned(
        plan_for(f, LATHE_MATMUL_DESC(.m = 1, .dtype = LATHE_F32, .flags = LATHE_MATMUL_GATED,
                                      .weights = untuned.weights))));
    layer_free(&untuned);
    rows_free(&x);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_plan_serves_every_layer_matrix_and_m),
        cmocka_unit_test(dense_weights_and_buffers_share_a_plan),
        cmocka_unit_test(weights_that_do_not_fit_are_refused),
        cmocka_unit_test(the_tuner_checks_and_remembers_each_form),
    };
    return RUN_ON_EVERY_DEVICE(tests);
}
