/* What a plan and a run refuse, what they default to, and `lathe bench --attention`. */
#include "styles.h"
#include "support/process.h"

#include <math.h>

#define SMALL .m = 2, .heads = 4, .kv_heads = 2, .head_size = 16, .dtype = LATHE_F32, .context = 40

#pragma GCC diagnostic ignored "-Woverride-init"

static void a_bad_description_is_refused_by_name(void **state) {
    const fixture *f = *state;
    static const struct {
        lathe_attention_desc desc;
        const char *message;
    } cases[] = {
        {{SMALL, .m = 0}, "m is 0, but must be 1 to 1048576"},
        {{SMALL, .min_m = 3}, "min_m is 3, but must be 1 to 2"},
        {{SMALL, .dtype = 0}, "dtype is 0"},
        {{SMALL, .heads = 1025}, "heads is 1025"},
        {{SMALL, .kv_heads = 3}, "kv_heads is 3, but must divide heads, 4"},
        {{SMALL, .head_size = 264}, "head_size is 264, but must be 8 to 256"},
        {{SMALL, .head_size = 24, .flags = FP8}, "head_size is 24, but must be a multiple of 16"},
        {{SMALL, .context = INT64_C(1) << 32}, "context is 4294967296"},
        {{SMALL, .page_size = -16}, "page_size is -16"},
        {{SMALL, .pages = 1}, "pages is 1, but must be 2 to"},
        {{SMALL, .page_size = 16, .table_stride = 2}, "table_stride is 2, but must be 3 to"},
        {{SMALL, .flags = 1 << 9}, "unknown bits, 0x200"},
        {{SMALL, .flags = RAGGED}, "sequences is 0"},
        {{SMALL, .sequences = 2}, "sequences needs LATHE_ATTENTION_RAGGED"},
        {{SMALL, .flags = RAGGED, .sequences = 1, .window = 8}, "needs LATHE_ATTENTION_CAUSAL"},
        {{SMALL, .rotary_size = 8}, "rotary names no pairing"},
        {{SMALL, HALVES, .rotary_size = 7}, "rotary_size is 7, but must be a multiple of 2"},
        {{SMALL, .ldq = 56}, "ldq is 56, but must be 64 to"},
        {{SMALL, .ldo = 68}, "ldo is 68, but must be a multiple of 8"},
        {{SMALL, .token_stride = 16}, "give all three or none"},
        {{SMALL, .token_stride = 16, .head_stride = 320, .page_stride = 4096}, "overlap"},
        {{SMALL, .token_stride = 16, .head_stride = 640, .page_stride = INT64_C(1) << 48},
         "more than 2^48"},
        {{SMALL, .scale = NAN}, "scale is nan"},
        {{SMALL, .soft_cap = -1}, "soft_cap is -1"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        lathe_attention_desc desc = cases[i].desc;
        desc.struct_size = sizeof desc;
        lathe_attention *plan;
        assert_fails(lathe_attention_create(f->device, &desc, &plan), LATHE_ERROR_INVALID,
                     cases[i].message);
        assert_null(plan);
    }
}

enum { ROW = 4 * 16, PAGE = 2 * 40 * 16 };

/* All of one small run, for one buffer. */
typedef struct operands {
    float q[2][ROW], out[2][ROW], keys[2][PAGE], values[2][PAGE];
    int32_t lengths[2];
} operands;

#define OPERANDS(all)                                                                              \
    .q = (all), .out = (all), .k_cache = (all), .v_cache = (all), .lengths = (all),                \
    .out_offset = offsetof(operands, out), .k_cache_offset = offsetof(operands, keys),             \
    .v_cache_offset = offsetof(operands, values), .lengths_offset = offsetof(operands, lengths)

/* Worked out by hand. With the default scale of 1/4, head 2 scores its two keys ln 3 and 0. */
static void the_defaults_are_packed_and_a_bad_run_is_refused(void **state) {
    const fixture *f = *state;
    static operands host = {.lengths = {0, 2}};
    host.out[0][5] = 1;
    host.q[1][2 * 16] = 4 * logf(3), host.keys[1][40 * 16] = 1;
    host.values[1][40 * 16 + 7] = 8, host.values[1][41 * 16 + 7] = 4;
    lathe_buffer *all;
    assert_ok(lathe_buffer_create(f->stream, LATHE_BUFFER_DESC(.size = sizeof host, .data = &host),
                                  &all));
    lathe_attention *plan;
    assert_ok(lathe_attention_create(f->device, LATHE_ATTENTION_DESC(SMALL), &plan));
    lathe_attention_info info = {.struct_size = sizeof info};
    assert_ok(lathe_attention_get_info(plan, 0, &info));
    assert_int_equal(info.cache_bytes, sizeof host.keys);

#define REFUSED(message, ...)                                                                      \
    assert_fails(                                                                                  \
        lathe_attention_run(plan, f->stream, LATHE_ATTENTION_ARGS(OPERANDS(all), __VA_ARGS__)),    \
        LATHE_ERROR_INVALID, message)
    REFUSED("covers", .m = 3);
    REFUSED("lengths", .lengths = NULL);
    REFUSED("v_cache", .v_cache_offset = offsetof(operands, values) + 16);
    REFUSED("q must start at a multiple of 16 bytes", .q_offset = 4);
    REFUSED("out is written, so it must not overlap q", .out_offset = 16);
    REFUSED("k was given, but the plan was made without LATHE_ATTENTION_APPEND", .k = all);
    REFUSED("page_table was given", .page_table = all);
    REFUSED("k_scale was given", .k_scale = 2);
    REFUSED("sequences was given", .sequences = 2);

    assert_ok(lathe_attention_run(plan, f->stream, LATHE_ATTENTION_ARGS(OPERANDS(all))));
    float out[2][ROW];
    assert_ok(lathe_buffer_read(f->stream, all, offsetof(operands, out), out, sizeof out));
    for (int i = 0; i < ROW; i++) {
        assert_true(out[0][i] == 0);
        assert_true(fabsf(out[1][i] - (i == 2 * 16 + 7   ? 7.0F
                                       : i == 3 * 16 + 7 ? 6.0F
                                                         : 0)) < 1e-5);
    }
    lathe_attention_release(plan);
    lathe_buffer_release(all);
}

#define BENCH(f, ...)                                                                              \
    RUN_LATHE("bench", "--device", (f)->info.selector, "--seconds", "0.01", "--hot", __VA_ARGS__)

/* Its exit status is 1 if a result is wrong. */
static void the_benchmark_times_and_checks(void **state) {
    const fixture *f = *state;
    process_result result = BENCH(f, "--attention", "4x2x64", "--context", "37", "--batch", "3");
    assert_exit(result, 0);
    assert_contains(result.out, "decode-4x2x64@3x37");
    result = BENCH(f, "--attention", "4x2x64", "--context", "37", "--prefill", "--json");
    assert_exit(result, 0);
    assert_contains(result.out, "prefill-4x2x64@1x37");

    assert_contains(BENCH(f, "--attention", "4x2x64").err, "needs --context");
    assert_contains(BENCH(f, "--context", "16").err, "need --attention");
    assert_contains(BENCH(f, "--attention", "4x3x64", "--context", "16").err, "divides them");
    assert_contains(BENCH(f, "--attention", "4x2x64", "--context", "0").err, "--context 0");
    assert_contains(BENCH(f, "--attention", "4x2x64", "--context", "2000000", "--prefill").err,
                    "takes up to 1048576");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_bad_description_is_refused_by_name),
        cmocka_unit_test(the_defaults_are_packed_and_a_bad_run_is_refused),
        cmocka_unit_test(the_benchmark_times_and_checks),
    };
    return RUN_ON_EVERY_DEVICE(tests);
}
