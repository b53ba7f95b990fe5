/* Ranges of M, pinning, and all that making or running a plan refuses. */
#include "base/util.h"
#include "contenders.h"
#include "operands.h"
#include "ops/matmul/cublaslt/library.h"
#include "ops/matmul/plan.h"
#include "support/process.h"

#include <pthread.h>
#include <string.h>

/* One problem for most of the tests, so that they share a compilation. */
enum { M = 8, N = 24, K = 40, ELEMENT = 2 };
#define SMALL(...) LATHE_MATMUL_DESC(.m = M, .n = N, .k = K, .dtype = LATHE_BF16, __VA_ARGS__)

static lathe_matmul *create(const fixture *f, const lathe_matmul_desc *desc) {
    lathe_matmul *plan;
    assert_ok(lathe_matmul_create(f->device, desc, &plan));
    return plan;
}

static lathe_matmul_info info_at(const lathe_matmul *plan, int64_t m) {
    lathe_matmul_info info = {.struct_size = sizeof info};
    assert_ok(lathe_matmul_get_info(plan, m, &info));
    return info;
}

static lathe_buffer *zeros(const fixture *f, size_t size) {
    lathe_buffer *buffer;
    assert_ok(lathe_buffer_create(
        f->stream, LATHE_BUFFER_DESC(.size = size, .flags = LATHE_BUFFER_ZEROED), &buffer));
    return buffer;
}

static void a_range_serves_every_m(void **state) {
    const fixture *f = *state;
    const bool large = scale_of(f) == SCALE_LARGE;
    const lathe_matmul_desc desc =
        *LATHE_MATMUL_DESC(.m = large ? 300 : 70, .n = large ? 520 : N, .k = large ? 712 : K,
                           .dtype = LATHE_BF16, .min_m = large ? 1 : 5);
    lathe_matmul *plan = create(f, &desc);
    assert_ptr_equal(lathe_matmul_device(plan), f->device);
    operands ops;
    operands_create(f, &desc, test_seed(), &ops);
    for (int64_t m = desc.min_m; m <= desc.m; m++)
        assert_true(
            operands_run(&ops, plan, m, &(variant){.name = "a range", .beta = (float)(m % 2)}));
    operands_release(&ops);

    lathe_matmul_info info = {.struct_size = sizeof info};
    assert_fails(lathe_matmul_get_info(plan, desc.m + 1, &info), LATHE_ERROR_INVALID, "covers");
    assert_string_equal(info_at(plan, 0).kernel, info_at(plan, desc.m).kernel);
    lathe_matmul_release(plan);
}

static void a_reported_kernel_can_be_pinned(void **state) {
    const fixture *f = *state;
    lathe_matmul *chosen = create(f, SMALL(.flags = LATHE_MATMUL_OWN_KERNELS));
    const lathe_matmul_info info = info_at(chosen, 0);
    assert_false(info.vendor);
    assert_false(info.tuned);

    lathe_matmul *pinned = create(f, SMALL(.min_m = 1, .kernel = info.kernel));
    assert_int_equal(matmul_plan(pinned)->band_count, 4);
    for (int64_t m = 1; m <= M; m++)
        assert_string_equal(info_at(pinned, m).kernel, info.kernel);
    assert_ptr_equal(matmul_plan(pinned)->bands[0].kernel, matmul_plan(pinned)->bands[3].kernel);

    size_t listed = 0;
    const char *name;
    for (size_t i = 0; (name = lathe_matmul_kernel_name(f->info.backend, i)); i++)
        listed += strcmp(name, matmul_plan(pinned)->bands[0].choice.family->name) == 0;
    assert_int_equal(listed, 1);
    lathe_matmul_release(pinned);
    lathe_matmul_release(chosen);
}

/* The conformance suite lets it decline a problem, so something must insist. */
static void cublaslt_serves_where_it_is_installed(void **state) {
    const fixture *f = *state;
    if (f->info.backend != LATHE_BACKEND_CUDA)
        skip_because("cuBLASLt is for CUDA devices");
    if (cublaslt_locate(&(hash128){0}) != LATHE_OK)
        skip_because("%s", lathe_last_error());
    for (int dtype = LATHE_F32; dtype <= LATHE_BF16; dtype++) {
        for (int turn = 0; turn < 4; turn++) {
            lathe_matmul *plan = create(
                f, LATHE_MATMUL_DESC(.m = 300, .n = 1024, .k = 512, .dtype = (lathe_dtype)dtype,
                                     .b_layout = (lathe_layout)(turn % 2),
                                     .flags = turn / 2 ? LATHE_MATMUL_BIAS : 0, .min_m = 1,
                                     .kernel = "cublaslt"));
            assert_true(info_at(plan, 0).vendor);
            lathe_matmul_release(plan);
        }
    }
}

typedef struct sharer {
    pthread_t thread;
    lathe_matmul *plan;
    lathe_matmul_args args;
    lathe_status status;
    uint16_t result[M * N];
} sharer;

static void *run_often(void *context) {
    sharer *it = context;
    lathe_stream *stream;
    it->status = lathe_stream_create(lathe_matmul_device(it->plan), NULL, &stream);
    for (int i = 0; i < 50 && it->status == LATHE_OK; i++)
        it->status = lathe_matmul_run(it->plan, stream, &it->args, 1, 0);
    if (it->status == LATHE_OK)
        it->status = lathe_buffer_read(stream, it->args.c, 0, it->result, sizeof it->result);
    lathe_stream_release(stream);
    return NULL;
}

static void threads_share_a_plan(void **state) {
    const fixture *f = *state;
    contenders all;
    contenders_create(f, SMALL(.flags = 0), (lineup){.best_only = scale_of(f) != SCALE_LARGE},
                      &all);
    assert_int_equal(all.failures, 0);
    operands ops;
    operands_create(f, SMALL(.flags = 0), test_seed(), &ops);
    for (size_t i = 0; i < all.count; i++) {
        sharer sharers[5];
        for (sharer *it = sharers; it < sharers + COUNT_OF(sharers); it++) {
            *it = (sharer){.plan = all.list[i].plan,
                           .args = *LATHE_MATMUL_ARGS(.a = ops.a[0].buffer, .b = ops.b[0].buffer,
                                                      .c = zeros(f, sizeof it->result),
                                                      .a_offset = ops.a[0].offset,
                                                      .b_offset = ops.b[0].offset)};
            if (it == sharers)
                run_often(it);
            else
                assert_int_equal(pthread_create(&it->thread, NULL, run_often, it), 0);
        }
        for (size_t j = 1; j < COUNT_OF(sharers); j++)
            pthread_join(sharers[j].thread, NULL);
        assert_memory_not_equal(sharers->result, (uint16_t[M * N]){0}, sizeof sharers->result);
        for (sharer *it = sharers; it < sharers + COUNT_OF(sharers); it++) {
            assert_int_equal(it->status, LATHE_OK);
            assert_memory_equal(it->result, sharers->result, sizeof it->result);
            lathe_buffer_release(it->args.c);
        }
    }
    operands_release(&ops);
    contenders_release(&all);
}

static void expect_refusal(const fixture *f, const lathe_matmul_desc *desc, lathe_status status,
                           const char *text) {
    lathe_matmul *plan = (lathe_matmul *)&plan;
    assert_fails(lathe_matmul_create(f->device, desc, &plan), status, text);
    assert_null(plan);
}

static void bad_descriptions_are_refused(void **state) {
    const fixture *f = *state;
    assert_ok(lathe_device_check_matmul(f->device));
#define REFUSED_WITH(field, value, text)                                                           \
    do {                                                                                           \
        lathe_matmul_desc desc = *SMALL(.flags = 0);                                               \
        desc.field = value;                                                                        \
        expect_refusal(f, &desc, LATHE_ERROR_INVALID, text);                                       \
    } while (0)
    REFUSED_WITH(m, 0, "m is 0");
    REFUSED_WITH(m, INT64_C(1) << 31, "m is 2147483648");
    REFUSED_WITH(n, -1, "n is -1");
    REFUSED_WITH(k, INT64_MAX, "k is 9223372036854775807");
    REFUSED_WITH(min_m, M + 1, "min_m is 9");
    REFUSED_WITH(min_m, -1, "min_m is -1");
    REFUSED_WITH(dtype, LATHE_DTYPE_DEFAULT, "dtype is 0");
    REFUSED_WITH(out_dtype, LATHE_F16, "out_dtype is f16");
    REFUSED_WITH(b_layout, (lathe_layout)2, "b_layout is 2");
    REFUSED_WITH(activation, (lathe_activation)6, "activation is 6");
    REFUSED_WITH(flags, UINT64_C(1) << 40, "unknown bits");
    REFUSED_WITH(flags, LATHE_MATMUL_BIAS | LATHE_MATMUL_INTERLEAVED_BIAS,
                 "a gated plan with a bias");
    REFUSED_WITH(lda, K - 1, "lda is 39");
    REFUSED_WITH(ldb, K - 1, "ldb is 39");
    REFUSED_WITH(ldc, N - 1, "ldc is 23");
    REFUSED_WITH(ldr, INT64_C(1) << 31, "ldr is 2147483648");
    REFUSED_WITH(struct_size, 0, "struct_size");
    expect_refusal(f, SMALL(.b_layout = LATHE_LAYOUT_KN, .ldb = N - 1), LATHE_ERROR_INVALID,
                   "ldb is 23");
    expect_refusal(f, NULL, LATHE_ERROR_INVALID, "desc is NULL");
}

static void bad_pins_are_refused(void **state) {
    const fixture *f = *state;
    const char *first = lathe_matmul_kernel_name(f->info.backend, 0), *name;
    expect_refusal(f, SMALL(.kernel = "fastest"), LATHE_ERROR_NOT_FOUND, first);
    expect_refusal(
        f, SMALL(.kernel = f->info.backend == LATHE_BACKEND_CUDA ? "opencl-cpu" : "cublaslt"),
        LATHE_ERROR_NOT_FOUND, "no matmul kernel");
    static const char *const malformed[] = {"",
                                            "1,",
                                            ",1",
                                            "1,,2",
                                            "x",
                                            "-1",
                                            "1 ",
                                            "2147483648",
                                            "99999999999999999999999",
                                            "1,1,1,1,1,1,1,1,1"};
    for (size_t i = 0; i < COUNT_OF(malformed); i++)
        expect_refusal(f, SMALL(.kernel = format_text("%s:%s", first, malformed[i])),
                       LATHE_ERROR_INVALID, "whole numbers");
    expect_refusal(f, SMALL(.flags = LATHE_MATMUL_TUNE, .kernel = format_text("%s:1", first)),
                   LATHE_ERROR_INVALID, "nothing to tune");

    for (size_t i = 0; (name = lathe_matmul_kernel_name(f->info.backend, i)); i++) {
        lathe_matmul *plan;
        const char *absurd = format_text("%s:2147483647,2147483647,2147483647", name);
        assert_int_not_equal(lathe_matmul_create(f->device, SMALL(.kernel = absurd), &plan),
                             LATHE_OK);
        assert_contains(lathe_last_error(), absurd);
    }
    if (f->info.backend != LATHE_BACKEND_CUDA)
        return;
    expect_refusal(f, SMALL(.flags = LATHE_MATMUL_OWN_KERNELS, .kernel = "cublaslt"),
                   LATHE_ERROR_INVALID, "rules out");
    expect_refusal(f, SMALL(.activation = LATHE_ACTIVATION_RELU, .kernel = "cublaslt"),
                   LATHE_ERROR_UNSUPPORTED, "does not support activation = relu, only none");
}

static void bad_operands_are_refused(void **state) {
    const fixture *f = *state;
    lathe_matmul *plan = create(f, SMALL(.flags = LATHE_MATMUL_OWN_KERNELS));
    lathe_buffer *a = zeros(f, M * K * ELEMENT), *b = zeros(f, N * K * ELEMENT);
    lathe_buffer *c = zeros(f, M * N * ELEMENT), *roomy = zeros(f, 1 << 16), *odd;
    assert_ok(lathe_buffer_view(roomy, 1, 1 << 15, &odd));
#define RUN(beta, ...) lathe_matmul_run(plan, f->stream, LATHE_MATMUL_ARGS(__VA_ARGS__), 1, beta)
#define REFUSED(text, ...) assert_fails(RUN(1, __VA_ARGS__), LATHE_ERROR_INVALID, text)
    REFUSED("operand A", .b = b, .c = c);
    REFUSED("operand B", .a = a, .b = a, .c = c);
    REFUSED("operand C", .a = a, .b = b, .c = c, .c_offset = ELEMENT);
    REFUSED("operand A", .a = a, .b = b, .c = c, .a_offset = SIZE_MAX - 1);
    REFUSED("the residual", .a = a, .b = b, .c = roomy, .residual = c, .residual_offset = ELEMENT);
    REFUSED("multiple of 2", .a = roomy, .b = b, .c = c, .a_offset = 1);
    REFUSED("multiple of 2", .a = a, .b = odd, .c = c);
    REFUSED("m is 7", .a = a, .b = b, .c = c, .m = M - 1);
    REFUSED("m is -1", .a = a, .b = b, .c = c, .m = -1);
    REFUSED("LATHE_MATMUL_BIAS", .a = a, .b = b, .c = c, .bias = roomy);
    REFUSED("LATHE_MATMUL_GATED", .a = a, .b = b, .c = c, .gate = b);
    REFUSED("overlap operand A", .a = roomy, .b = b, .c = roomy, .c_offset = (M * K - 1) * ELEMENT);
    REFUSED("overlap operand B", .a = a, .b = b, .c = b);
    REFUSED("overlap the residual", .a = a, .b = b, .c = roomy, .residual = roomy,
            .residual_offset = N * ELEMENT);
    assert_ok(lathe_buffer_freeze(c));
    REFUSED("operand C is frozen", .a = a, .b = b, .c = c);
    assert_ok(lathe_buffer_thaw(c));

    assert_ok(RUN(1, .a = roomy, .b = b, .c = roomy, .c_offset = M * K * ELEMENT));
    assert_ok(RUN(1, .a = a, .b = b, .c = c, .residual = c));
    assert_ok(RUN(0, .a = a, .b = b, .c = c, .residual = a, .residual_offset = 1));
    assert_ok(lathe_stream_synchronize(f->stream));
    lathe_buffer *const buffers[] = {a, b, c, roomy, odd};
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        lathe_buffer_release(buffers[i]);
    lathe_matmul_release(plan);
}

static void columns_of_one_matrix_may_not_meet(void **state) {
    const fixture *f = *state;
    enum { WIDTH = K + N };
    lathe_matmul *plan = create(f, SMALL(.flags = LATHE_MATMUL_GATED, .lda = WIDTH, .ldc = WIDTH));
    lathe_buffer *wide = zeros(f, (M + 1) * WIDTH * ELEMENT), *b = zeros(f, N * K * ELEMENT);
    assert_ok(RUN(0, .a = wide, .b = b, .c = wide, .gate = b, .c_offset = K * ELEMENT));
    assert_ok(RUN(0, .a = wide, .b = b, .c = wide, .gate = b, .a_offset = N * ELEMENT));
    REFUSED("overlap", .a = wide, .b = b, .c = wide, .gate = b, .c_offset = (K - 1) * ELEMENT);
    REFUSED("overlap", .a = wide, .b = b, .c = wide, .gate = b, .c_offset = (K + 1) * ELEMENT);
    REFUSED("the gate", .a = wide, .b = b, .c = wide, .c_offset = K * ELEMENT);
    assert_ok(lathe_stream_synchronize(f->stream));
    lathe_buffer_release(wide);
    lathe_buffer_release(b);
    lathe_matmul_release(plan);
}

static void other_devices_and_plans_are_refused(void **state) {
    const fixture *f = *state;
    fixture other = *f;
    assert_ok(lathe_device_open(f->info.selector, &other.device));
    assert_ok(lathe_stream_create(other.device, NULL, &other.stream));
    lathe_matmul *plan = create(f, SMALL(.flags = 0)), *twin = create(f, SMALL(.flags = 0));
    lathe_buffer *in = zeros(f, 4096), *c = zeros(f, 4096), *foreign = zeros(&other, 4096);
    const lathe_matmul_args args = *LATHE_MATMUL_ARGS(.a = in, .b = in, .c = c);
    assert_fails(lathe_matmul_run(plan, other.stream, &args, 1, 0), LATHE_ERROR_INVALID,
                 "the plan");
    REFUSED("operand B", .a = in, .b = foreign, .c = c);

    lathe_graph *graph;
    lathe_executable *executable;
    lathe_node node;
    assert_ok(lathe_graph_create(f->device, &graph));
    assert_ok(lathe_graph_add_matmul(graph, NULL, plan, &args, 1, 0, &node));
    assert_ok(lathe_graph_instantiate(graph, &executable, NULL));
    assert_int_not_equal(lathe_executable_update_matmul(executable, node, twin, &args, 1, 0),
                         LATHE_OK);

    /* The executable alone keeps all that it needs. */
    lathe_graph_release(graph);
    lathe_matmul_release(plan);
    lathe_matmul_release(twin);
    lathe_buffer_release(in);
    assert_ok(lathe_buffer_fill(f->stream, c, 0, 4096, "\xff", 1));
    assert_ok(lathe_executable_launch(executable, f->stream));
    lathe_executable_release(executable);
    uint16_t result[M * N];
    assert_ok(lathe_buffer_read(f->stream, c, 0, result, sizeof result));
    assert_memory_equal(result, (uint16_t[M * N]){0}, sizeof result);
    lathe_buffer_release(c);
    lathe_buffer_release(foreign);
    lathe_stream_release(other.stream);
    lathe_device_release(other.device);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_range_serves_every_m),
        cmocka_unit_test(a_reported_kernel_can_be_pinned),
        cmocka_unit_test(cublaslt_serves_where_it_is_installed),
        cmocka_unit_test(threads_share_a_plan),
        cmocka_unit_test(bad_descriptions_are_refused),
        cmocka_unit_test(bad_pins_are_refused),
        cmocka_unit_test(bad_operands_are_refused),
        cmocka_unit_test(columns_of_one_matrix_may_not_meet),
        cmocka_unit_test(other_devices_and_plans_are_refused),
    };
    return RUN_ON_EVERY_DEVICE(tests);
}
