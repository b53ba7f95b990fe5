/* A dependent launch sees what the kernel ahead of it wrote. */
#include "helpers.h"

#include <string.h>

#define CONSUMER(mark, wait)                                                                       \
    "#include <lathe/kernel.h>\n"                                                                  \
    "LATHE_KERNEL void consume(LATHE_GLOBAL float *" mark " y,\n"                                  \
    "    LATHE_GLOBAL const float *" mark " x, LATHE_GLOBAL const int *" mark " at, int d) {\n"    \
    "    const int i = lathe_global_id(0);\n"                                                      \
    "    const float angle = pow(10000.f, -2.f * (i % d) / d);\n" wait                             \
    "    y[i] = x[i] * cos(at[0] * angle);\n"                                                      \
    "}\n"
#define WAIT "lathe_dependent_wait();\n"

static const char *ptx_of(const char *source) {
    lathe_program *program =
        build(NULL, LATHE_PROGRAM_DESC(.source = source, .target = "compute_90"), NULL);
    const void *code;
    size_t size;
    assert_ok(lathe_program_binary(program, &code, &size, NULL));
    const char *ptx = format_text("%s", (const char *)code);
    lathe_program_release(program);
    return ptx;
}

/* The assembler moves a load above the wait only if it is marked .nc, for read-only memory. */
static void restrict_frees_loads_only_where_nothing_waits(void **state) {
    (void)state;
    NEED_NVRTC();
    use_fresh_cache();
    const char *ptx = ptx_of(CONSUMER("LATHE_RESTRICT", WAIT));
    assert_string_equal(ptx, ptx_of(CONSUMER("", WAIT)));
    assert_null(strstr(ptx, "ld.global.nc.f32"));
    assert_contains(ptx, "griddepcontrol.wait");
    assert_true(strstr(ptx, "griddepcontrol.wait") < strstr(ptx, "ld.global.f32"));
    assert_contains(ptx_of(CONSUMER("LATHE_RESTRICT", "")), "ld.global.nc.f32");
    assert_contains(
        try_build(NULL,
                  LATHE_PROGRAM_DESC(.source = "#define JOIN(a, b) a##b\n" CONSUMER(
                                         "LATHE_RESTRICT", "JOIN(lathe_dependent, _wait)();")))
            .errors,
        "spell lathe_dependent_wait out");
}

static void a_plain_restrict_draws_a_warning(void **state) {
    (void)state;
    NEED_NVRTC();
    use_fresh_cache();
    assert_contains(
        try_build(NULL, LATHE_PROGRAM_DESC(.source = CONSUMER("__restrict__", WAIT))).info,
        "kernel consume waits for the kernel ahead");
    assert_string_equal(
        try_build(NULL, LATHE_PROGRAM_DESC(.source = CONSUMER("LATHE_RESTRICT", WAIT))).info, "");
    assert_string_equal(
        try_build(NULL, LATHE_PROGRAM_DESC(.source = CONSUMER("__restrict__", ""))).info, "");
}

/* With `freezes`, the consumer does not wait, as a matmul does not for frozen weights. */
static void expect_fresh_data(const fixture *f, const char *target, bool freezes) {
    static const char producer[] =
        "#include <lathe/kernel.h>\n"
        "LATHE_KERNEL void produce(LATHE_GLOBAL float *x, float value) {\n"
        "    lathe_dependent_release();\n"
        "#ifdef LATHE_CUDA\n"
        "    for (const long long start = clock64(); clock64() - start < 2000000;) {}\n"
        "#endif\n"
        "    x[lathe_global_id(0)] = value;\n"
        "}\n";
    lathe_program *first = build(f, LATHE_PROGRAM_DESC(.source = producer), NULL);
    const char *consumer = freezes ? CONSUMER("", "") : CONSUMER("LATHE_RESTRICT", WAIT);
    lathe_program *second =
        build(f, LATHE_PROGRAM_DESC(.source = consumer, .target = target), NULL);
    lathe_buffer *x = zeroed_buffer(f, 1024), *y = zeroed_buffer(f, 1024),
                 *at = zeroed_buffer(f, 1024);
    for (int round = 1; round <= 20; round++) {
        float got;
        assert_ok(LATHE_LAUNCH(f->stream, kernel_named(first, "produce"), LATHE_BLOCKS(1, 256), x,
                               (float)round));
        if (freezes)
            assert_ok(lathe_buffer_freeze_async(f->stream, x));
        assert_ok(
            LATHE_LAUNCH(f->stream, kernel_named(second, "consume"),
                         LATHE_SHAPE(.grid = {1}, .block = {256}, .flags = LATHE_LAUNCH_DEPENDENT),
                         y, x, at, 64));
        assert_ok(lathe_buffer_read(f->stream, y, 0, &got, sizeof got));
        assert_float_equal(got, (float)round, 0.01f);
        assert_ok(lathe_buffer_thaw(x));
    }
    lathe_buffer_release(x);
    lathe_buffer_release(y);
    lathe_buffer_release(at);
    lathe_program_release(first);
    lathe_program_release(second);
}

static void restricted_inputs_are_never_stale(void **state) {
    expect_fresh_data(*state, NULL, false);
}

static void nothing_reads_ahead_of_a_freeze(void **state) {
    expect_fresh_data(*state, NULL, true);
}

static void code_for_an_older_target_does_not_start_early(void **state) {
    const fixture *f = *state;
    NEED_CUDA(f);
    expect_fresh_data(f, "compute_75", false);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(restrict_frees_loads_only_where_nothing_waits),
        cmocka_unit_test(a_plain_restrict_draws_a_warning),
        cmocka_unit_test(restricted_inputs_are_never_stale),
        cmocka_unit_test(nothing_reads_ahead_of_a_freeze),
        cmocka_unit_test(code_for_an_older_target_does_not_start_early),
    };
    return RUN_ON_EVERY_DEVICE(tests);
}
