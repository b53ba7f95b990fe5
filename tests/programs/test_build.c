#include "base/util.h"
#include "helpers.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void expect_build(const fixture *f, const lathe_program_desc *desc, bool from_cache,
                         int answer) {
    bool cached;
    assert_int_equal(take_answer(f, build(f, desc, &cached)), answer);
    assert_int_equal(cached, from_cache);
}

static void takes_defines_and_headers_from_memory(void **state) {
    use_fresh_cache();
    lathe_header headers[] = {
        {"one.h", "#pragma once\n#include \"dir/two.h\"\nenum { ONE = 1 };"},
        {"dir/two.h", "#ifndef TWO\n#define TWO 20\n#include <one.h>\n#endif // no newline"},
    };
    const lathe_program_desc *desc =
        LATHE_PROGRAM_DESC(.source =
                               "\xef\xbb\xbf#include \"one.h\"\r\n#include \"one.h\"\r\n" ANSWER(
                                   "ONE + TWO + (SUM) * FLAG + RAW + 10000 * __LINE__"),
                           .defines = LIST("SUM=100 + 200", "FLAG"), .headers = headers,
                           .header_count = 2, .options = LIST("-DRAW=4000"));
    expect_build(*state, desc, false, 44321);
    expect_build(*state, desc, true, 44321);
    headers[0].text = "#pragma once\n#include \"dir/two.h\"\nenum { ONE = 2 };";
    expect_build(*state, desc, false, 44322);
}

static void a_changed_header_is_never_stale(void **state) {
    use_fresh_cache();
    const char *folder = temp_folder(), *includes = temp_folder();
    put_text(folder, "near.h", "#include <sub/far.h>\n");
    put_text(includes, "sub/far.h", "#include \"deep.h\"\n");
    const lathe_program_desc *desc =
        LATHE_PROGRAM_DESC(.path =
                               put_text(folder, "k.txt", "#include \"near.h\"\n" ANSWER("VALUE")),
                           .include_dirs = LIST(includes));
    put_text(includes, "sub/deep.h", "#define VALUE 1\n");
    expect_build(*state, desc, false, 1);
    put_text(includes, "sub/deep.h", "#define VALUE 2\n");
    expect_build(*state, desc, false, 2);
    put_text(includes, "sub/deep.h", "#define VALUE 1\n");
    expect_build(*state, desc, true, 1);
}

static void a_file_can_include_a_header_in_memory(void **state) {
    const fixture *f = *state;
    use_fresh_cache();
    const char *folder = temp_folder();
    put_text(folder, "all.h", ANSWER("7"));
    const lathe_program_desc *desc =
        LATHE_PROGRAM_DESC(.path = put_text(folder, "k.txt", "#include \"all.h\"\n"));
    expect_build(f, desc, false, 7);
    expect_build(f, desc, true, 7);
}

static void a_folder_may_have_a_space(void **state) {
    use_fresh_cache();
    const char *folder = format_text("%s/my kernels", temp_folder());
    put_text(folder, "value.h", "#define VALUE 9\n");
    expect_build(*state,
                 LATHE_PROGRAM_DESC(.path = put_text(folder, "k.txt",
                                                     "#include \"value.h\"\n" ANSWER("VALUE"))),
                 false, 9);
}

static void a_macro_include_is_built_uncached(void **state) {
    use_fresh_cache();
    const char *folder = temp_folder();
    const lathe_program_desc *desc =
        LATHE_PROGRAM_DESC(.source = "#include HEADER\n" ANSWER("VALUE"),
                           .defines = LIST("HEADER=\"value.h\""), .include_dirs = LIST(folder));
    for (int value = 1; value <= 2; value++) {
        put_text(folder, "value.h", format_text("#define VALUE %d\n", value));
        expect_build(*state, desc, false, value);
    }
    assert_int_equal(cached_program_count(), 0);
}

static void a_bad_cache_never_fails_a_build(void **state) {
    const char *cache = use_fresh_cache();
    lathe_program_desc desc = *LATHE_PROGRAM_DESC(.source = ANSWER("42"));
    expect_build(*state, &desc, false, 42);
    assert_int_equal(truncate(some_cache_entry(cache), 300), 0);
    expect_build(*state, &desc, false, 42);
    expect_build(*state, &desc, true, 42);
    desc.flags = LATHE_BUILD_NO_CACHE;
    expect_build(*state, &desc, false, 42);
    desc.flags = 0;
    setenv("LATHE_CACHE_DIR", put_text(cache, "a file", ""), 1);
    expect_build(*state, &desc, false, 42);
}

static void binaries_load_again(void **state) {
    const fixture *f = *state;
    use_fresh_cache();
    lathe_program *program = build(f, LATHE_PROGRAM_DESC(.source = ANSWER("42")), NULL), *refused;
    assert_ptr_equal(lathe_program_device(program), f->device);
    const void *data;
    size_t size;
    lathe_format format;
    assert_ok(lathe_program_binary(program, &data, &size, &format));
    assert_int_equal(format, f->info.backend == LATHE_BACKEND_CUDA ? LATHE_FORMAT_CUBIN
                                                                   : LATHE_FORMAT_OPENCL_BINARY);
    expect_build(f, LATHE_PROGRAM_DESC(.source = data, .source_size = size, .format = format),
                 false, 42);

    assert_ok(lathe_program_export(program, &data, &size));
    setenv("LATHE_NVRTC", "/nowhere", 1);
    expect_build(f, LATHE_PROGRAM_DESC(.path = put_file(temp_folder(), "k.bin", data, size)), false,
                 42);
    unsetenv("LATHE_NVRTC");
    assert_fails(lathe_program_build(
                     f->device,
                     LATHE_PROGRAM_DESC(.source = data, .source_size = size, .defines = LIST("X")),
                     &refused, NULL),
                 LATHE_ERROR_INVALID, "defines cannot apply");

    char *copy = test_malloc(size);
    uint64_t seed = 5;
    for (int round = 0; round < 100; round++) {
        const size_t at = 8 + random_below(&seed, size - 8);
        memcpy(copy, data, size);
        copy[at] ^= 1;
        assert_fails(lathe_program_build(
                         f->device,
                         LATHE_PROGRAM_DESC(.source = copy, .source_size = round % 2 ? size : at),
                         &refused, NULL),
                     LATHE_ERROR_INVALID, "checksum");
    }
    test_free(copy);
    lathe_program_release(program);
}

static void a_driver_binary_that_is_cut_short_is_refused(void **state) {
    const fixture *f = *state;
    if (f->info.backend == LATHE_BACKEND_OPENCL && !strstr(f->info.platform, "Portable"))
        skip_because("only this driver knows the format of its binaries");
    lathe_program *program = build(f, LATHE_PROGRAM_DESC(.source = ANSWER("42")), NULL), *refused;
    const void *data;
    size_t size;
    assert_ok(lathe_program_binary(program, &data, &size, NULL));
    for (size_t cut = 8; cut < size; cut += cut < 200 || size - cut < 200 ? 1 : 97)
        assert_fails(lathe_program_build(f->device,
                                         LATHE_PROGRAM_DESC(.source = data, .source_size = cut),
                                         &refused, NULL),
                     LATHE_ERROR_INVALID, "cut short");
    lathe_program_release(program);
}

static void a_failure_gives_the_whole_log(void **state) {
    const fixture *f = *state;
    text source = {0};
    text_add(&source, "#include <lathe/kernel.h>\n");
    for (int i = 0; i < 12; i++)
        text_format(&source,
                    "LATHE_KERNEL void k%d(LATHE_GLOBAL int *x) { *x = missing_%0400d; }\n", i, i);
    lathe_program *program;
    lathe_build_log *log;
    assert_fails(lathe_program_build(f->device,
                                     LATHE_PROGRAM_DESC(.path = "broken.k", .source = source.data),
                                     &program, &log),
                 LATHE_ERROR_BUILD_FAILED, "cannot build broken.k");
    assert_null(program);
    assert_contains(lathe_last_error(), "missing_0");
    assert_contains(lathe_build_log_errors(log), format_text("missing_%0400d", 11));
    assert_contains(lathe_build_log_errors(log),
                    f->info.backend == LATHE_BACKEND_CUDA ? "broken.k(13)" : "broken.k:13");
    lathe_build_log_release(log);
    text_free(&source);
}

static void warnings_survive_the_cache(void **state) {
    const fixture *f = *state;
    use_fresh_cache();
    for (int round = 0; round < 2; round++) {
        lathe_program *program;
        lathe_build_log *log;
        assert_ok(
            lathe_program_build(f->device,
                                LATHE_PROGRAM_DESC(.source = "#warning take care\n" ANSWER("1"),
                                                   .optimization = LATHE_OPTIMIZE_NONE),
                                &program, &log));
        assert_int_equal(lathe_build_log_cached(log), round);
        assert_contains(lathe_build_log_info(log), "take care");
        assert_string_equal(lathe_build_log_errors(log), "");
        lathe_build_log_release(log);
        assert_int_equal(take_answer(f, program), 1);
    }
}

static void bad_descriptions_are_refused_by_name(void **state) {
    const fixture *f = *state;
    const char *huge = put_text(temp_folder(), "huge.cl", "");
    assert_int_equal(truncate(huge, (1LL << 30) + 1), 0);
    const struct {
        const lathe_program_desc *desc;
        const char *message;
    } cases[] = {
        {NULL, "neither a path nor a source"},
        {LATHE_PROGRAM_DESC(.source = ""), "empty"},
        {LATHE_PROGRAM_DESC(.path = huge), "1 GiB"},
        {LATHE_PROGRAM_DESC(.source = "a\0b", .source_size = 3), "NUL at byte 1"},
        {LATHE_PROGRAM_DESC(.source = "\xff\xfex\0", .source_size = 4), "UTF-16"},
        {LATHE_PROGRAM_DESC(.source = "x", .max_registers = 256), "max_registers is 256"},
        {LATHE_PROGRAM_DESC(.source = "x", .threads_per_block = 2048), "threads_per_block is 2048"},
        {LATHE_PROGRAM_DESC(.source = "x", .optimization = 5), "optimization is 5"},
        {LATHE_PROGRAM_DESC(.source = "x", .fallback = (lathe_fallback)3), "fallback is 3"},
        {LATHE_PROGRAM_DESC(.source = "x", .target = "hopper"), "target is 'hopper'"},
        {LATHE_PROGRAM_DESC(.source = "x", .target = "sm_90", .threads_per_block = 64),
         "cannot go with a target"},
        {LATHE_PROGRAM_DESC(.source = "x", .defines = LIST("A=1\n#include <x>")), "on one line"},
        {LATHE_PROGRAM_DESC(.source = "x", .header_count = 1), "headers is NULL"},
        {LATHE_PROGRAM_DESC(.source = "x", .flags = 64), "flags"},
    };
    lathe_program *program;
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_fails(lathe_program_build(f->device, cases[i].desc, &program, NULL),
                     LATHE_ERROR_INVALID, cases[i].message);
    assert_fails(
        lathe_program_build(f->device, LATHE_PROGRAM_DESC(.path = "no/such.cl"), &program, NULL),
        LATHE_ERROR_NOT_FOUND, "no/such.cl");
    if (f->info.backend == LATHE_BACKEND_OPENCL) {
        assert_fails(lathe_program_build(f->device,
                                         LATHE_PROGRAM_DESC(.source = "x", .target = "sm_90"),
                                         &program, NULL),
                     LATHE_ERROR_UNSUPPORTED, "a target is a CUDA option");
        assert_fails(lathe_program_build(
                         f->device, LATHE_PROGRAM_DESC(.source = "x", .format = LATHE_FORMAT_PTX),
                         &program, NULL),
                     LATHE_ERROR_UNSUPPORTED, "CUDA code");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(takes_defines_and_headers_from_memory),
        cmocka_unit_test(a_changed_header_is_never_stale),
        cmocka_unit_test(a_file_can_include_a_header_in_memory),
        cmocka_unit_test(a_folder_may_have_a_space),
        cmocka_unit_test(a_macro_include_is_built_uncached),
        cmocka_unit_test(a_bad_cache_never_fails_a_build),
        cmocka_unit_test(binaries_load_again),
        cmocka_unit_test(a_driver_binary_that_is_cut_short_is_refused),
        cmocka_unit_test(a_failure_gives_the_whole_log),
        cmocka_unit_test(warnings_survive_the_cache),
        cmocka_unit_test(bad_descriptions_are_refused_by_name),
    };
    return RUN_ON_EVERY_DEVICE(tests);
}
