/* `lathe bench` and `lathe tune` on quantised weights. */
#include "bench/harness/random_weights.h"
#include "support/harness.h"
#include "support/process.h"

#include <math.h>
#include <stdlib.h>

#define BENCH(f, ...)                                                                              \
    RUN_LATHE("bench", "--device", (f)->info.selector, "--seconds", "0.01", "--hot", __VA_ARGS__)

enum { N = 136, K = 768 };

/* With other weights, the check's tolerance would hide errors, or f16 would overflow. */
static void check_random_weights(const fixture *f, const weights_kind *kind, lathe_buffer *to) {
    lathe_weights *weights;
    assert_int_equal(random_weights(f->stream, kind, N, K, 2, 3, &weights), EXIT_OK);
    lathe_weights_info info = {.struct_size = sizeof info};
    assert_ok(lathe_weights_get_info(weights, &info));
    assert_true((double)info.file_bytes == 6 * weights_file_bytes(kind, N, K));
    static float values[3][N * K];
    for (int i = 0; i < 3; i++) {
        assert_ok(lathe_weights_expand(weights, f->stream,
                                       LATHE_EXPAND_ARGS(.to = to, .matrix = i ? 3 + i : 0)));
        assert_ok(lathe_buffer_read(f->stream, to, 0, values[i], sizeof values[i]));
    }
    assert_memory_equal(values[0], values[1], sizeof values[0]);
    assert_memory_not_equal(values[0], values[2], sizeof values[0]);
    double squares = 0;
    for (int i = 0; i < N * K; i++)
        squares += values[0][i] * values[0][i];
    /* One scale for the tensor is anywhere from a half to one and a half of the mean. */
    if (!(squares > N * K / 14.0 && squares < N * K * 0.8))
        fail_msg("%s has a variance of %g", weights_kind_name(kind), squares / (N * K));
    lathe_weights_release(weights);
}

static void every_format_has_random_weights_of_a_usual_size(void **state) {
    const fixture *f = *state;
    lathe_buffer *to;
    assert_ok(lathe_buffer_create(f->stream, LATHE_BUFFER_DESC(.size = sizeof(float[N * K])), &to));
    for (const choice *each = weights_choices; each->name; each++) {
        weights_kind kind = weights_kind_chosen(each->value);
        kind.dtype = kind.dtype ? kind.dtype : LATHE_BF16;
        assert_string_equal(weights_kind_name(&kind), each->name);
        check_random_weights(f, &kind, to);
    }
    check_random_weights(f, &(weights_kind){LATHE_WEIGHTS_GPTQ_V2, LATHE_F32, 32, .zeros = true},
                         to);
    check_random_weights(f, &(weights_kind){LATHE_WEIGHTS_INT8_PACKED, LATHE_F16, .group = 128},
                         to);
    check_random_weights(f, &(weights_kind){.format = LATHE_WEIGHTS_GGUF_MXFP4}, to);
    lathe_buffer_release(to);
}

static json_t *first_of(process_result result, const char *list) {
    assert_exit(result, 0);
    json_t *report = json_loads(result.out, 0, NULL);
    json_t *first = json_incref(json_array_get(json_object_get(report, list), 0));
    json_decref(report);
    assert_non_null(first);
    return first;
}

static double number(const json_t *object, const char *key) {
    return json_number_value(json_object_get(object, key));
}

static void speed_counts_the_formats_own_bytes(void **state) {
    const fixture *f = *state;
    json_t *row = first_of(
        BENCH(f, "--weights", "int4", "--shape", "1x40x256", "--dtype", "f32", "--json"), "cases");
    assert_string_equal(json_string_value(json_object_get(row, "weights")), "int4");
    const double bytes = 40 * (128 + 2 * 2) + 4 * (256 + 40);
    assert_true(fabs(number(row, "gbps") * number(row, "device_us") * 1e3 - bytes) < 1);
    assert_true(number(row, "error") > 0 && number(row, "error") < 1e-5);
    json_decref(row);
}

/* The exit status is 1 if Lathe's result or the peer's is wrong. */
static void a_chain_of_blocks_is_right_and_so_is_its_peer(void **state) {
    const fixture *f = *state;
    json_t *row = first_of(
        BENCH(f, "--weights", "q5_0", "--mlp", "1x64x288", "--dtype", "f32", "--peer", "--json"),
        "cases");
    assert_true(number(row, "chain") > 1 && number(row, "error") > 0);
    const size_t peers = json_array_size(json_object_get(row, "peers"));
    json_decref(row);
    if (!peers)
        skip_because("no vendor's library is installed");
}

static void a_tuned_form_is_used_by_the_benchmark(void **state) {
    const fixture *f = *state;
    const process_options own_cache = {
        .environment = (const char *[]){format_text("LATHE_CACHE_DIR=%s", temp_folder()), NULL}};
#define CASE                                                                                       \
    "--device", f->info.selector, "--weights", "int4", "--shape", "1x40x256", "--dtype", "f32",    \
        "--json"
    json_t *plan = first_of(RUN_LATHE_WITH(&own_cache, "tune", CASE), "plans");
    json_t *row =
        first_of(RUN_LATHE_WITH(&own_cache, "bench", CASE, "--hot", "--seconds", "0.01"), "cases");
    assert_string_equal(json_string_value(json_object_get(plan, "weights")), "int4");
    assert_true(json_is_true(json_object_get(row, "tuned")));
    assert_true(json_equal(json_object_get(row, "kernel"), json_object_get(plan, "kernel")));
    json_decref(plan);
    json_decref(row);
}

static void what_a_format_cannot_do_is_refused(void **state) {
    const fixture *f = *state;
    process_result result = BENCH(f, "--weights", "q4_k", "--shape", "1x16x2880");
    assert_exit(result, 1);
    assert_contains(result.err, "1x16x2880: q4_k needs K to be a multiple of 256, and it is 2880");
    result =
        RUN_LATHE("tune", "--device", f->info.selector, "--weights", "nvfp4", "--shape", "1x16x40");
    assert_exit(result, 1);
    assert_contains(result.err, "1x16x40: nvfp4 needs K to be a multiple of 16, and it is 40");
    result = BENCH(f, "--weights", "int4", "--shape", "1x16x64", "--mutable-weights");
    assert_exit(result, 1);
    assert_contains(result.err, "always frozen");
    result = BENCH(f, "--weights", "int4", "--shape", "1x2000000000x2000000000");
    assert_exit(result, 1);
    assert_contains(result.err, "needs a buffer of");
    result = BENCH(f, "--weights", "int3");
    assert_exit(result, 2);
    assert_contains(result.err, "q6_k");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_format_has_random_weights_of_a_usual_size),
        cmocka_unit_test(speed_counts_the_formats_own_bytes),
        cmocka_unit_test(a_chain_of_blocks_is_right_and_so_is_its_peer),
        cmocka_unit_test(a_tuned_form_is_used_by_the_benchmark),
        cmocka_unit_test(what_a_format_cannot_do_is_refused),
    };
    return RUN_ON_EVERY_DEVICE(tests);
}
