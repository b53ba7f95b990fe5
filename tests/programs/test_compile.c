/* CUDA code without a device. */
#include "backends/cuda/inspect.h"
#include "backends/cuda/toolkit.h"
#include "base/util.h"
#include "core/program/kernel_names.h"
#include "core/program/objects.h"
#include "helpers.h"
#include "sources.h"

#include <stdlib.h>
#include <string.h>

static lathe_kernel_info info_of(lathe_program *program, const char *name) {
    lathe_kernel_info info = {.struct_size = sizeof info};
    assert_ok(lathe_kernel_get_info(kernel_named(program, name), &info));
    return info;
}

static void names_and_resources_survive_the_cache(void **state) {
    (void)state;
    NEED_NVRTC();
    use_fresh_cache();
    const char *const targets[] = {"sm_80", "sm_90a", "sm_90a"};
    for (size_t round = 0; round < COUNT_OF(targets); round++) {
        bool cached;
        lathe_program *program =
            build(NULL,
                  LATHE_PROGRAM_DESC(.source = cuda_source, .instances = LIST("scale<float>"),
                                     .target = targets[round]),
                  &cached);
        assert_int_equal(cached, round == 2);
        assert_string_equal(info_of(program, "scale< float >").symbol, "_Z5scaleIfEvPT_S0_");
        assert_int_equal(info_of(program, "scale<double>").arg_count, 2);
        assert_int_equal(info_of(program, "ns::mirror").shared_bytes, 400);
        assert_int_equal(info_of(program, "ns::mirror").max_block_size, 128);
        assert_in_range(info_of(program, "hungry").registers, 96, 255);
        assert_in_range(info_of(program, "hungry").max_block_size, 256, 640);
        lathe_kernel *kernel;
        assert_fails(lathe_program_kernel(program, "twin", &kernel), LATHE_ERROR_NOT_FOUND,
                     "_Z4twinPf, _Z4twinPi, answer");
        assert_fails(lathe_program_kernel(program, "scale<int>", &kernel), LATHE_ERROR_NOT_FOUND,
                     "`instances`");
        const param *params = kernel_named(program, "scale<float>")->record->params;
        assert_true(params[0].kind == PARAM_WORD && params[0].size == 8);
        assert_true(params[1].kind == PARAM_FLOAT && params[1].size == 4);
        lathe_buffer *global;
        assert_fails(lathe_program_global(program, "table", &global), LATHE_ERROR_INVALID,
                     "without a device");
        lathe_program_release(program);
    }
}

static void options_reach_the_compiler(void **state) {
    (void)state;
    NEED_NVRTC();
    lathe_program *program;
    lathe_build_log *log;
    assert_ok(
        lathe_program_compile(LATHE_PROGRAM_DESC(.source = cuda_source, .target = "sm_90",
                                                 .max_registers = 32, .flags = LATHE_BUILD_VERBOSE),
                              &program, &log));
    assert_int_equal(info_of(program, "hungry").registers, 32);
    assert_true(info_of(program, "hungry").private_bytes > 0);
    assert_contains(lathe_build_log_info(log), "32 registers");
    lathe_build_log_release(log);
    lathe_program_release(program);

    size_t sizes[2];
    for (size_t i = 0; i < 2; i++) {
        const void *data;
        program = build(NULL,
                        LATHE_PROGRAM_DESC(.source = portable_source, .target = "sm_90",
                                           .optimization = i ? LATHE_OPTIMIZE_NONE : 4),
                        NULL);
        assert_ok(lathe_program_binary(program, &data, &sizes[i], NULL));
        lathe_program_release(program);
    }
    assert_true(sizes[0] < sizes[1]);
    assert_fails(lathe_program_compile(LATHE_PROGRAM_DESC(.source = " "), &program, NULL),
                 LATHE_ERROR_INVALID, "needs a target");
    assert_fails(
        lathe_program_compile(LATHE_PROGRAM_DESC(.source = " ", .target = "sm_31"), &program, NULL),
        LATHE_ERROR_UNSUPPORTED, "no target sm_31");
    assert_fails(lathe_program_compile(LATHE_PROGRAM_DESC(.source = " ", .target = "sm_90",
                                                          .options = LIST("--nonsense")),
                                       &program, NULL),
                 LATHE_ERROR_INVALID, "--nonsense");
}

static void ordinary_headers_need_no_flags(void **state) {
    (void)state;
    NEED_NVRTC();
    static const char source[] =
        "#include <lathe/kernel.h>\n#include <cmath>\n#include <cstdint>\n#include <cstdio>\n"
        "#include <cstddef>\n#include <cstdlib>\n#include <cstring>\n#include <cassert>\n"
        "#include <cfloat>\n#include <climits>\n#include <stdbool.h>\n"
        "#include <cuda_fp16.h>\n#include <cuda_bf16.h>\n#include <mma.h>\n#include "
        "<cuda/std/cstdint>\n"
        "struct pair { char a; uint64_t b; };\n"
        "static_assert(offsetof(pair, b) == 8 && UINT32_MAX + 1 == 0 && INFINITY > FLT_MAX, "
        "\"\");\n"
        "float unmarked(float x) { return std::exp(x) * M_PI; }\n"
        "__global__ void k(__half *h, __nv_bfloat16 *b, cuda::std::int64_t n) {\n"
        "    assert(n < INT_MAX);\n"
        "    h[n] = __float2half(n ? unmarked(__bfloat162float(*b)) : NAN);\n"
        "}\n";
    use_fresh_cache();
    for (int round = 0; round < 2; round++) {
        lathe_program *program;
        lathe_build_log *log;
        assert_ok(lathe_program_compile(LATHE_PROGRAM_DESC(.source = source, .target = "sm_80"),
                                        &program, &log));
        assert_string_equal(lathe_build_log_info(log), "");
        assert_int_equal(lathe_build_log_cached(log), round);
        lathe_build_log_release(log);
        lathe_program_release(program);
    }
}

static void headers_are_found_as_the_key_assumes(void **state) {
    (void)state;
    NEED_NVRTC();
    use_fresh_cache();
    const char *folder = temp_folder();
    put_text(folder, "math.h", "#include \"sub/a.h\"\n");
    put_text(folder, "sub/a.h", "#include \"b.h\"\n");
    put_text(folder, "hidden.h", "#error the header in memory should win\n");
    const char *path = put_text(
        folder, "k.cu", "#include \"math.h\"\n#include \"hidden.h\"\n__global__ void NAME() {}\n");
    for (int round = 0; round < 2; round++) {
        put_text(folder, "sub/b.h", round ? "#define NAME two" : "#define NAME one");
        lathe_program *program =
            build(NULL,
                  LATHE_PROGRAM_DESC(.path = path, .headers = &(lathe_header){"hidden.h", ""},
                                     .header_count = 1, .target = "sm_80"),
                  NULL);
        assert_string_equal(lathe_program_kernel_name(program, 0), round ? "two" : "one");
        lathe_program_release(program);
    }
}

static void a_cache_hit_loads_no_compiler(void **state) {
    (void)state;
    NEED_NVRTC();
    use_fresh_cache();
    const char *path = put_text(temp_folder(), "k.cu", cuda_source);
    for (int round = 0; round < 2; round++) {
        const process_result result =
            RUN_LATHE_WITH(&(process_options){.environment = LIST("LD_DEBUG=files")}, "compile",
                           path, "--arch", "sm_90");
        assert_exit(result, 0);
        assert_int_equal(strstr(result.err, "libnvrtc") != NULL, round == 0);
    }
}

static void binaries_are_read_and_cut_ones_refused(void **state) {
    (void)state;
    NEED_NVRTC();
    lathe_program *program =
        build(NULL, LATHE_PROGRAM_DESC(.source = portable_source, .target = "sm_90"), NULL);
    text fatbin = make_fatbin(program, 90);
    const void *data[] = {NULL, fatbin.data};
    size_t sizes[] = {0, fatbin.size};
    assert_ok(lathe_program_binary(program, &data[0], &sizes[0], NULL));
    for (size_t i = 0; i < 2; i++) {
        lathe_program *again = build(
            NULL, LATHE_PROGRAM_DESC(.source = data[i], .source_size = sizes[i], .target = "sm_90"),
            NULL);
        assert_int_equal(info_of(again, "values").arg_count, 8);
        lathe_program_release(again);
        for (size_t cut = 4; cut < sizes[i]; cut += 61)
            assert_fails(
                lathe_program_compile(
                    LATHE_PROGRAM_DESC(.source = data[i], .source_size = cut, .target = "sm_90"),
                    &again, NULL),
                LATHE_ERROR_INVALID, "cut short");
    }
    lathe_program *refused;
    assert_fails(
        lathe_program_compile(
            LATHE_PROGRAM_DESC(.source = data[0], .source_size = sizes[0], .target = "sm_80"),
            &refused, NULL),
        LATHE_ERROR_INVALID, "the cubin is for sm_90");
    text_free(&fatbin);
    lathe_program_release(program);
}

static void ptx_reveals_signatures(void **state) {
    (void)state;
    static const char ptx[] =
        ".version 8.0\n.file 1 \".entry x\"\n.func f(.param .b32 a) {}\n"
        ".entry none {}\n.entry k(.param .u64 .ptr .align 1 p, .param .f32 x, /* ) */\n"
        ".param .align 8 .b8 s[24], .param .b32 any) {}";
    program_image image = {0};
    assert_ok(ptx_inspect(ptx, strlen(ptx), &image));
    assert_int_equal(image.kernel_count, 2);
    assert_int_equal(image.kernels[0].param_count, 0);
    const param wanted[] = {
        {PARAM_WORD, 8, ""}, {PARAM_FLOAT, 4, ""}, {PARAM_ANY, 24, ""}, {PARAM_ANY, 4, ""}};
    assert_int_equal(image.kernels[1].param_count, COUNT_OF(wanted));
    assert_memory_equal(image.kernels[1].params, wanted, sizeof wanted);
    image_free(&image);

    const char *const sources[] = {answer_ptx, texture_ptx};
    for (size_t i = 0; i < COUNT_OF(sources); i++) {
        lathe_program *program =
            build(NULL, LATHE_PROGRAM_DESC(.source = sources[i], .target = "sm_90"), NULL);
        assert_int_equal(info_of(program, "answer").arg_count, 1);
        lathe_program_release(program);
    }
}

static void symbols_give_plain_names(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"_Z4normPfi", "norm"},
        {"_ZL4normPf", "norm"},
        {"_ZN1a1b4normEPf", "a::b::norm"},
        {"_ZN12_GLOBAL__N_14normEv", "norm"},
        {"_Z1kI6__halfLin3ELb1EEvv", "k<__half, -3, true>"},
        {"_ZN1a1kIjEEvv", "a::k<unsigned>"},
        {"_Z1kIPfEvv", ""},
        {"_Z99short", ""},
        {"_Z1kI", ""},
        {"plain", ""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        text name = {0};
        assert_int_equal(demangle_name(cases[i][0], &name), *cases[i][1] != '\0');
        assert_string_equal(text_string(&name), cases[i][1]);
        text_free(&name);
    }
}

static void libraries_are_found_in_each_kind_of_installation(void **state) {
    (void)state;
    static const char *const places[][2] = {
        {"CUDA_HOME", "lib64"},
        {"CONDA_PREFIX", "targets/x86_64-linux/lib"},
        {"LD_LIBRARY_PATH", "."},
        {"VIRTUAL_ENV", "lib/python3.12/site-packages/nvidia/cuda_sample/lib"},
        {"PYTHONPATH", "nvidia/cu12/lib"},
        {"HOME", ".local/lib/python3.9/site-packages/nvidia/cu12/lib"},
        {"LATHE_SAMPLE", "."},
    };
    toolkit_query query = {"sample", "LATHE_SAMPLE", "cuda_sample", 12040};
    toolkit_library found;
    assert_fails(toolkit_find(&query, &found), LATHE_ERROR_UNSUPPORTED, "$CONDA_PREFIX");
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        const char *root = format_text("%s/a [b]", temp_folder()), *value = getenv(places[i][0]);
        const char *before = value ? format_text("%s", value) : "";
        setenv(places[i][0], root, 1);
        put_text(root, format_text("%s/libsample.so.13", places[i][1]), "");
        assert_fails(toolkit_find(&query, &found), LATHE_ERROR_UNSUPPORTED,
                     "libsample.so.13 is too new");
        put_text(root, format_text("%s/libsample.so.12", places[i][1]), "");
        assert_ok(toolkit_find(&query, &found));
        assert_contains(found.path, "a [b]");
        assert_int_equal(found.major, 12);
        setenv(places[i][0], before, 1);
    }
    lathe_program *program;
    setenv("LATHE_NVRTC", "/nowhere/libnvrtc.so", 1);
    assert_fails(
        lathe_program_compile(LATHE_PROGRAM_DESC(.source = " ", .target = "sm_90"), &program, NULL),
        LATHE_ERROR_UNSUPPORTED, "/nowhere/libnvrtc.so");
}

int main(void) {
    use_test_cache();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_and_resources_survive_the_cache),
        cmocka_unit_test(options_reach_the_compiler),
        cmocka_unit_test(ordinary_headers_need_no_flags),
        cmocka_unit_test(headers_are_found_as_the_key_assumes),
        cmocka_unit_test(a_cache_hit_loads_no_compiler),
        cmocka_unit_test(binaries_are_read_and_cut_ones_refused),
        cmocka_unit_test(ptx_reveals_signatures),
        cmocka_unit_test(symbols_give_plain_names),
        cmocka_unit_test(libraries_are_found_in_each_kind_of_installation),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
