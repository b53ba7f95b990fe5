/* Weights as objects: what they report, what is refused, and expanding rows. */
#include "base/util.h"
#include "weights/expanded.h"

#include <stdlib.h>
#include <string.h>

static weights_sample draw(const char *name, int64_t n, int64_t k, int64_t matrices) {
    uint64_t seed = (uint64_t)n;
    return weights_sample_draw(weights_variant_named(name), n, k, matrices, &seed);
}

static lathe_weights_info info_of(const lathe_weights *weights) {
    lathe_weights_info info = {.struct_size = sizeof info};
    assert_ok(lathe_weights_get_info(weights, &info));
    return info;
}

static void weights_report_what_they_are(void **state) {
    const fixture *f = *state;
    weights_sample sample = draw("q4_k", 32, 512, 3);
    lathe_weights *weights = weights_from(f, &sample);
    weights_sample_free(&sample);
    lathe_weights_release(lathe_weights_retain(weights));
    const lathe_weights_info info = info_of(weights);
    assert_string_equal(lathe_weights_format_name(info.format), "q4_k");
    assert_true(info.n == 32 && info.k == 512 && info.matrices == 3);
    assert_int_equal(info.file_bytes, 3 * 32 * 2 * 144);
    assert_int_equal(info.bytes, info.file_bytes);
    assert_ptr_equal(lathe_weights_device(weights), f->device);
    lathe_weights_release(weights);
    assert_null(lathe_weights_format_name((lathe_weights_format)-1));
}

static void formats_share_few_forms(void **state) {
    const fixture *f = *state;
    static const char *const forms[][2] = {{"gptq-g128", "uint4 g128 f16"},
                                           {"awq-g64", "uint4 g64 f16"},
                                           {"awq-g128", "uint4 g128 f16 zeros"},
                                           {"gptq-act-order", "uint4 g128 f16 act-order"},
                                           {"int4-g96", "uint4 g32 bf16"},
                                           {"int4-row", "uint4 g256 f32"},
                                           {"q4_0", "uint4 g32 f16"},
                                           {"fp8-tensor", "e4m3 row-scales"},
                                           {"fp8-row", "e4m3 row-scales"},
                                           {"fp8-block-bf16", "e4m3 g128 block"},
                                           {"mxfp4", "e2m1 g32 e8m0"},
                                           {"gguf_mxfp4", "e2m1 g32 e8m0"},
                                           {"dense-bf16", "bf16"}};
    lathe_weights *all[COUNT_OF(forms)];
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        weights_sample sample = draw(forms[i][0], 19, 384, 1);
        all[i] = weights_from(f, &sample);
        assert_string_equal(info_of(all[i]).form, forms[i][1]);
        weights_sample_free(&sample);
    }
    for (size_t i = 0; i < COUNT_OF(forms); i++)
        lathe_weights_release(all[i]);
}

static void a_tensor_of_the_wrong_size_is_refused_by_name(void **state) {
    (void)state;
    static const char *const names[] = {"values has", "scales has", "zeros has", "group_index has",
                                        "global_scale has"};
    for (size_t i = 0; i < weights_variant_count; i++) {
        weights_sample sample = draw(weights_variants[i].name, 24, 512, 2);
        assert_ok(lathe_weights_check(&sample.desc));
        for (size_t j = 0; j < COUNT_OF(names); j++) {
            lathe_weights_desc desc = sample.desc;
            lathe_weights_tensor *tensor = (lathe_weights_tensor *[]){
                &desc.values, &desc.scales, &desc.zeros, &desc.group_index, &desc.global_scale}[j];
            const bool present = tensor->size;
            *tensor = (lathe_weights_tensor){.data = names, .size = tensor->size + 1};
            if (present)
                assert_fails(lathe_weights_check(&desc), LATHE_ERROR_INVALID, names[j]);
            else
                assert_int_equal(lathe_weights_check(&desc), LATHE_ERROR_INVALID);
        }
        weights_sample_free(&sample);
    }
}

#define assert_refused(sample, change, text)                                                       \
    do {                                                                                           \
        lathe_weights_desc desc = (sample).desc;                                                   \
        lathe_weights *weights;                                                                    \
        (change);                                                                                  \
        assert_fails(lathe_weights_create(f->stream, &desc, &weights), LATHE_ERROR_INVALID, text); \
        assert_null(weights);                                                                      \
    } while (0)

static void a_description_that_breaks_a_rule_is_refused(void **state) {
    const fixture *f = *state;
    weights_sample gptq = draw("gptq-act-order", 9, 300, 1), q6 = draw("q6_k", 4, 256, 1);
    assert_refused(gptq, desc.format = 99, "no lathe_weights_format");
    assert_refused(gptq, desc.n = 0, "N is 0");
    assert_refused(gptq, desc.k = INT64_MAX, "K is");
    assert_refused(gptq, desc.matrices = -1, "matrices is -1");
    assert_refused(gptq, desc.n = desc.k = desc.matrices = INT32_MAX, "larger than any memory");
    assert_refused(gptq, desc.dtype = 0, "the scales of gptq are");
    assert_refused(gptq, desc.group = -1, "group is negative");
    assert_refused(gptq, desc.group = 64, "5 groups a row");
    assert_refused(gptq, desc.group_rows = 2, "no rows share");
    assert_refused(gptq, desc.flags = 8, "unknown flags");
    assert_refused(gptq, desc.flags = LATHE_WEIGHTS_INTERLEAVED, "in pairs");
    assert_refused(gptq, desc.flags = LATHE_WEIGHTS_GLOBAL_DIVIDES, "no global scale");
    assert_refused(gptq, desc.scales = (lathe_weights_tensor){0}, "scales is missing");
    assert_refused(gptq, desc.zeros.data = NULL, "give zeros either");
    assert_refused(q6, desc.k = 288, "multiple of 256");
    assert_refused(q6, desc.group = 32, "groups of 16");
    assert_refused(q6, desc.scales = gptq.desc.scales, "no such tensor");

    lathe_buffer *small;
    assert_ok(lathe_buffer_create(f->stream, LATHE_BUFFER_DESC(.size = 839), &small));
    assert_refused(q6, (desc.values = (lathe_weights_tensor){.size = 840, .buffer = small}),
                   "values");
    lathe_buffer_release(small);

    char *groups = (char *)gptq.desc.group_index.data;
    assert_refused(gptq, memcpy(groups + 20, &(int32_t){-1}, 4), "group_index[5] is -1");
    assert_refused(gptq, memset(groups, 0, 1200), "more than 128 columns in group 0");
    gptq.desc.group = 100;
    assert_fails(lathe_weights_check(&gptq.desc), LATHE_ERROR_UNSUPPORTED, "multiple of 16");
    weights_sample_free(&gptq);
    weights_sample_free(&q6);
}

static void assert_unlike(const fixture *f, const weights_sample *first, weights_sample second,
                          size_t stacks, const char *text) {
    lathe_weights *weights;
    assert_fails(lathe_weights_stack(f->stream,
                                     (const lathe_weights_desc *[]){&first->desc, &second.desc},
                                     2 / stacks, stacks, &weights),
                 LATHE_ERROR_INVALID, text);
    weights_sample_free(&second);
}

static void unlike_parts_are_not_stacked(void **state) {
    const fixture *f = *state;
    weights_sample first = draw("gptq-g128", 8, 256, 1);
    assert_unlike(f, &first, draw("awq-g128", 8, 256, 1), 1, "part 1: it is awq with f16");
    assert_unlike(f, &first, draw("gptq-g128", 8, 512, 1), 1, "part 1: K is 512");
    assert_unlike(f, &first, draw("gptq-g64-zeros", 8, 256, 1), 1, "part 1: group is 64");
    assert_unlike(f, &first, draw("gptq-g128", 8, 256, 2), 1, "part 1: matrices is 2");
    assert_unlike(f, &first, draw("gptq-act-order", 8, 256, 1), 1, "differ in group_index");
    assert_unlike(f, &first, draw("gptq-g128", 9, 256, 1), 2, "stack 1 has 9 rows");
    lathe_weights *weights;
    const lathe_weights_desc *parts[] = {&first.desc, NULL};
    assert_fails(lathe_weights_stack(f->stream, parts, 2, 1, &weights), LATHE_ERROR_INVALID,
                 "part 1: desc is NULL");
    assert_fails(lathe_weights_stack(f->stream, parts, 1, 0, &weights), LATHE_ERROR_INVALID,
                 "0 stacks");
    weights_sample_free(&first);
}

enum { N = 37, K = 200, LD = 203, ROWS = 6, TO_OFFSET = 12, GUARD = 0x5a };
enum { TO_BYTES = TO_OFFSET + ROWS * LD * sizeof(float) };

static void check_rows(const fixture *f, lathe_buffer *to, lathe_dtype dtype, const double *matrix,
                       const int32_t numbers[ROWS]) {
    uint8_t got[TO_BYTES], wanted[TO_BYTES];
    memset(wanted, GUARD, sizeof wanted);
    for (size_t i = 0; i < ROWS * K; i++) {
        const int32_t row = numbers[i / K];
        const float value = row >= 0 && row < N ? (float)matrix[(size_t)row * K + i % K] : 0;
        assert_ok(
            lathe_dtype_convert(wanted + TO_OFFSET + (i / K * LD + i % K) * lathe_dtype_size(dtype),
                                dtype, &value, LATHE_F32, 1));
    }
    assert_ok(lathe_buffer_read(f->stream, to, 0, got, sizeof got));
    assert_memory_equal(got, wanted, sizeof got);
}

static void a_captured_look_up_reads_its_row_numbers_when_it_runs(void **state) {
    const fixture *f = *state;
    static const int32_t numbers[2][ROWS] = {{36, 0, 17, 17, 5, 16},
                                             {-1, N, 3, INT32_MAX, INT32_MIN, 47}};
    static const char *const names[] = {"gptq-v2-act-order", "dense-f16", "fp8-row"};
    for (lathe_dtype dtype = LATHE_F32; dtype <= LATHE_BF16; dtype++) {
        weights_sample sample = draw(names[dtype - 1], N, K, 2);
        lathe_weights *weights = weights_from(f, &sample), *refused;
        lathe_buffer *to, *rows;
        assert_ok(lathe_buffer_create(f->stream, LATHE_BUFFER_DESC(.size = TO_BYTES), &to));
        assert_ok(lathe_buffer_create(f->stream, LATHE_BUFFER_DESC(.size = 4 + ROWS * 4), &rows));
        assert_ok(lathe_stream_begin_capture(f->stream));
        assert_ok(lathe_buffer_fill(f->stream, to, 0, TO_BYTES, &(uint8_t){GUARD}, 1));
        assert_ok(
            lathe_weights_expand(weights, f->stream,
                                 LATHE_EXPAND_ARGS(.to = to, .to_offset = TO_OFFSET, .dtype = dtype,
                                                   .matrix = 1, .ld = LD, .row_numbers = rows,
                                                   .row_numbers_offset = 4, .row_count = ROWS)));
        assert_fails(lathe_weights_create(f->stream, &sample.desc, &refused), LATHE_ERROR_INVALID,
                     "captur");
        lathe_graph *graph;
        lathe_executable *executable;
        assert_ok(lathe_stream_end_capture(f->stream, &graph));
        assert_ok(lathe_graph_instantiate(graph, &executable, NULL));
        lathe_graph_release(graph);
        lathe_weights_release(weights);
        for (size_t i = 0; i < COUNT_OF(numbers); i++) {
            assert_ok(lathe_buffer_write(f->stream, rows, 4, numbers[i], sizeof numbers[i]));
            assert_ok(lathe_executable_launch(executable, f->stream));
            check_rows(f, to, dtype, sample.values + N * K, numbers[i]);
        }
        assert_ok(lathe_buffer_freeze(to));
        assert_fails(lathe_executable_launch(executable, f->stream), LATHE_ERROR_INVALID, "frozen");
        lathe_executable_release(executable);
        lathe_buffer_release(to);
        lathe_buffer_release(rows);
        weights_sample_free(&sample);
    }
}

/* With so many, a thread takes several elements of a row. */
static void a_long_prompt_is_looked_up(void **state) {
    const fixture *f = *state;
    enum { TOKENS = 5000, WIDTH = 320 };
    static int32_t numbers[TOKENS];
    static float got[TOKENS][WIDTH];
    for (int i = 0; i < TOKENS; i++)
        numbers[i] = i * 7 % N;
    weights_sample sample = draw("dense-f16", N, WIDTH, 1);
    lathe_weights *weights = weights_from(f, &sample);
    lathe_buffer *to, *rows;
    assert_ok(lathe_buffer_create(f->stream, LATHE_BUFFER_DESC(.size = sizeof got), &to));
    assert_ok(lathe_buffer_create(
        f->stream, LATHE_BUFFER_DESC(.size = sizeof numbers, .data = numbers), &rows));
    assert_ok(lathe_weights_expand(
        weights, f->stream, LATHE_EXPAND_ARGS(.to = to, .row_numbers = rows, .row_count = TOKENS)));
    assert_ok(lathe_buffer_read(f->stream, to, 0, got, sizeof got));
    for (int i = 0; i < TOKENS * WIDTH; i++)
        assert_true(got[i / WIDTH][i % WIDTH] ==
                    sample.values[numbers[i / WIDTH] * WIDTH + i % WIDTH]);
    lathe_buffer_release(to);
    lathe_buffer_release(rows);
    lathe_weights_release(weights);
    weights_sample_free(&sample);
}

#define assert_not_expanded(text, ...)                                                             \
    assert_fails(lathe_weights_expand(weights, f->stream, LATHE_EXPAND_ARGS(__VA_ARGS__)),         \
                 LATHE_ERROR_INVALID, text)

static void expanding_checks_its_arguments(void **state) {
    const fixture *f = *state;
    weights_sample sample = draw("q8_0", 4, 32, 2);
    lathe_weights *weights = weights_from(f, &sample);
    lathe_buffer *to;
    assert_ok(lathe_buffer_create(f->stream, LATHE_BUFFER_DESC(.size = 4 * 32 * 4), &to));
    assert_not_expanded("the destination", .dtype = LATHE_F32);
    assert_not_expanded("the destination", .to = to, .ld = 33);
    assert_not_expanded("multiple of 2", .to = to, .to_offset = 1, .dtype = LATHE_F16);
    assert_not_expanded("dtype is 7", .to = to, .dtype = 7);
    assert_not_expanded("ld is 31", .to = to, .ld = 31);
    assert_not_expanded("matrix is 2", .to = to, .matrix = 2);
    assert_not_expanded("row_count is 1", .to = to, .row_count = 1);
    assert_not_expanded("follow_batch", .to = to, .row_numbers = to, .row_count = LATHE_BATCH(0));
    assert_not_expanded("row_count is 0", .to = to, .row_numbers = to);
    assert_not_expanded("overlap", .to = to, .row_numbers = to, .row_count = 1);
    assert_not_expanded("row_numbers", .to = to, .row_numbers = to, .row_numbers_offset = 508,
                        .row_count = 2);
    assert_ok(lathe_buffer_freeze(to));
    assert_not_expanded("frozen", .to = to);
    lathe_buffer_release(to);
    lathe_weights_release(weights);
    weights_sample_free(&sample);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(weights_report_what_they_are),
        cmocka_unit_test(formats_share_few_forms),
        cmocka_unit_test(a_tensor_of_the_wrong_size_is_refused_by_name),
        cmocka_unit_test(a_description_that_breaks_a_rule_is_refused),
        cmocka_unit_test(unlike_parts_are_not_stacked),
        cmocka_unit_test(a_captured_look_up_reads_its_row_numbers_when_it_runs),
        cmocka_unit_test(a_long_prompt_is_looked_up),
        cmocka_unit_test(expanding_checks_its_arguments),
    };
    return RUN_ON_EVERY_DEVICE(tests);
}
