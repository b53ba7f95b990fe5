/* Kernels as people write them build on every compiler. */
#include "base/util.h"
#include "core/program/kernel_names.h"
#include "core/program/objects.h"
#include "helpers.h"

#include <string.h>

#define NEED_HEADER(f, name)                                                                       \
    if (strstr(try_build(f, LATHE_PROGRAM_DESC(.source = "#include <" name ">")).errors,           \
               "with pip"))                                                                        \
    skip_because("the wheels that <" name "> needs are not installed")

static void defines_reach_no_built_in_header(void **state) {
    expect_answer(*state,
                  LATHE_PROGRAM_DESC(.source = ANSWER("(T)N * size + value + index + __LINE__"),
                                     .defines = LIST("T=int", "N=777", "size=10000", "value=10",
                                                     "index=100", "a=1", "from", "to", "bits",
                                                     "offset", "U=float", "type=void")),
                  7770112);
}

static void defines_reach_no_toolkit_header(void **state) {
    const fixture *f = *state;
    NEED_CUDA(f);
    NEED_HEADER(f, "mma.h");
    expect_answer(
        f,
        LATHE_PROGRAM_DESC(.source =
                               "#include <cuda_fp16.h>\n#include <mma.h>\n#include <cassert>\n"
                               "template <class X> __global__ void fill(X *) {}\n" ANSWER(
                                   "(T)n; assert(!\"NDEBUG reaches it\")"),
                           .defines = LIST("T=int", "n=7770001", "h=1", "NDEBUG"),
                           .instances = LIST("fill<T>")),
        7770001);
}

static void defines_leave_the_includes_as_they_are_written(void **state) {
    const fixture *f = *state;
    NEED_CUDA(f);
    NEED_HEADER(f, "mma.h");
    expect_answer(f,
                  LATHE_PROGRAM_DESC(.source = "#ifndef __CUDACC_RTC__\n"
                                               "#include <thrust/device_vector.h>\n#endif\n"
                                               "#define NDEBUG\n#include <cassert>\n"
                                               "#include <mma.h>\n#include <mma.h>\n" ANSWER(
                                                   "(T)TWICE(n); assert(not_even_compiled)"),
                                     .defines = LIST("T=int", "n=3885001", "TWICE(x)=2 * x")),
                  7770002);
    const char *changed =
        try_build(f, LATHE_PROGRAM_DESC(.source = "#undef T\n#define T char\n#include <mma.h>\n",
                                        .defines = LIST("T=int", "n=1")))
            .errors;
    assert_non_null(strstr(changed, "error: incompatible redefinition of macro \"T\""));
}

static void the_c_librarys_constants_need_no_header(void **state) {
    use_fresh_cache(); /* the key does not cover a built-in header that the source does not name */
    expect_answer(*state,
                  LATHE_PROGRAM_DESC(.source = ANSWER("7770000 + (-FLT_MAX < 0) + (INT_MAX > 0) + "
                                                      "(UINT_MAX > 0) + (FLT_EPSILON > 0)")),
                  7770004);
    const fixture *f = *state;
    if (!f || f->info.backend == LATHE_BACKEND_CUDA)
        expect_answer(f,
                      LATHE_PROGRAM_DESC(.source =
                                             "__global__ void answer(uint32_t *out) {\n"
                                             "    *out = 7770000 + M_PI + (INFINITY > 0);\n}"),
                      7770004);
}

static void c_headers_can_be_included(void **state) {
    const fixture *f = *state;
    const bool finds_the_hosts =
        f && f->info.backend == LATHE_BACKEND_OPENCL && f->info.vendor == LATHE_VENDOR_NVIDIA;
    const char *const starts[] = {"", format_text("#define NAME <%s>\n#include NAME\n",
                                                  finds_the_hosts ? "lathe/kernel.h" : "math.h")};
    for (size_t i = 0; i < COUNT_OF(starts); i++)
        expect_answer(
            *state,
            LATHE_PROGRAM_DESC(
                    .source = format_text(
                        "%s#include <stdint.h>\n#include <inttypes.h>\n#include <stddef.h>\n"
                        "#include <math.h>\n#include <float.h>\n#include <limits.h>\n"
                        "#include <stdbool.h>\n#include <stdio.h>\n"
                        "struct pair { int32_t a, b; };\n%s",
                        starts[i],
                        ANSWER("7770000 + UINT8_MAX + offsetof(struct pair, b) + "
                               "(int)fmaxf(fabsf(-16), 1) + (UINT64_C(1) << 40 >> 39)"))),
            7770277);
}

static void short_type_names_are_known(void **state) {
    const fixture *f = *state;
    expect_answer(f,
                  LATHE_PROGRAM_DESC(.source = ANSWER("7770000 + sizeof(uchar) + sizeof(ushort) + "
                                                      "sizeof(uint) + sizeof(ulong) + (uchar)-1")),
                  7770270);
    if (!f || f->info.backend == LATHE_BACKEND_CUDA)
        expect_answer(f,
                      LATHE_PROGRAM_DESC(.source = "typedef unsigned long long ulong;\n"
                                                   "__global__ void answer(uint *out) {\n"
                                                   "    *out = (ulong)7770002;\n}"),
                      7770002);
}

static void kernels_may_be_named_like_built_ins(void **state) {
    const fixture *f = *state;
    static const char *const names[] = {"step", "norm", "dot", "min", "exp", "length", "y1"};
    const char *source = "#include <lathe/kernel.h>\n";
    for (size_t i = 0; i < COUNT_OF(names); i++)
        source = format_text("%sLATHE_KERNEL void %s(LATHE_GLOBAL int *out) {\n"
                             "    *out = min(*out + %zu, 100) + (int)exp((float)*out);\n}\n",
                             source, names[i], i);
    use_fresh_cache();
    for (int round = 0; round < 2; round++) {
        lathe_program *program =
            build(f, LATHE_PROGRAM_DESC(.source = source, .target = f ? NULL : "sm_90"), NULL);
        assert_string_equal(lathe_program_kernel_name(program, 0), "dot");
        for (size_t i = 0; i < COUNT_OF(names); i++) {
            lathe_kernel *kernel = kernel_named(program, names[i]);
            if (!f)
                continue;
            lathe_buffer *out = zeroed_buffer(f, sizeof(int32_t));
            assert_ok(LATHE_LAUNCH(f->stream, kernel, LATHE_THREADS(1), out));
            assert_int_equal(read_int(f, out, 0), i + 1);
            lathe_buffer_release(out);
        }
        lathe_program_release(program);
    }
}

static void the_cxx_library_is_there(void **state) {
    const fixture *f = *state;
    NEED_CUDA(f);
    const lathe_program_desc *desc = LATHE_PROGRAM_DESC(
            .source = "#include <type_traits>\n#include <utility>\n#include <limits>\n"
                      "#include <array>\n#include <tuple>\n#include <algorithm>\n#include <new>\n"
                      "#include <cstdint>\n#include <cmath>\n#include <cstddef>\n"
                      "static_assert(std::is_same_v<std::make_unsigned_t<int>, std::uint32_t>);\n"
                      "static_assert(std::is_same_v<decltype(std::sqrt(2)), double>);\n"
                      "static_assert(std::is_same_v<decltype(std::erfc(2.f)), float>);\n"
                      "static_assert(std::is_same_v<decltype(std::pow(2.f, 2.0)), double>);\n"
                      "int sum() {\n"
                      "    std::array<int, 2> pair{7770000, std::numeric_limits<char>::digits};\n"
                      "    std::swap(pair[0], pair[1]);\n"
                      "    auto [a, b] = std::make_tuple(std::move(pair[1]), std::max(3, 4));\n"
                      "    return a + std::clamp(b, 0, 3);\n}\n" ANSWER("sum()"),
            .defines = LIST("T=float", "N=3"));
    NEED_HEADER(f, "tuple");
    expect_answer(f, desc, 7770003);
    assert_ok(
        try_build(
            f, LATHE_PROGRAM_DESC(
                       .source =
                           "#include <cmath>\n#include <complex>\n#include <complex>\n"
                           "__global__ void k(std::complex<float> *z, float *x) {\n"
                           "    *x = std::abs(std::pow(*z, *x)) + std::abs(*x) + std::arg(*z);\n}"))
            .status);
}

static void cmath_is_whole(void **state) {
    const fixture *f = *state;
    NEED_CUDA(f);
    const char *source =
        "#include <cmath>\n__global__ void k(float *x, double *y, int *n) {\n"
        "*x = std::frexp(*x, n) + std::modf(*x, x) + std::ldexp(*x, *n) + std::scalbn(*x, *n) +\n"
        "std::remquo(*x, *x, n) + std::fma(*x, *y, *n) + std::hypot(*x, *x, *x) + std::nanf(\"\") "
        "+\n"
        "std::ldexp(1, *n) + std::scalbn(*n, 2) + std::frexp(*n, n) +\n"
        "std::sqrtf(*x) + std::lerp(*x, *x, *x) + (std::fpclassify(*x) == FP_ZERO);\n";
    for (const char *const *name =
             LIST("abs", "fabs", "exp2", "log1p", "cbrt", "asinh", "acosh", "atanh", "erfc",
                  "tgamma", "lgamma", "lround", "llrint", "nearbyint", "ilogb", "logb", "signbit",
                  "isnan", "isnormal");
         *name; name++)
        source = format_text("%s*y += std::%s(*x) + std::%s(*n);\n", source, *name, *name);
    for (const char *const *name = LIST("pow", "atan2", "remainder", "fdim", "fmax", "nextafter",
                                        "copysign", "isless", "isunordered");
         *name; name++)
        source = format_text("%s*y += std::%s(*x, *x) + std::%s(*n, *x);\n", source, *name, *name);
    expect_answer(
        f,
        LATHE_PROGRAM_DESC(.source = format_text("%s}\nusing namespace std;\n%s", source,
                                                 ANSWER("7770000 + (int)sqrt(16) + isnormal(1.f) + "
                                                        "isnormal(1e-40f) + isless(1, 2.f)"))),
        7770006);
}

static void globals_are_found_in_namespaces(void **state) {
    const fixture *f = *state;
    NEED_CUDA(f);
    static const char source[] =
        "namespace a { __device__ int one[1] = {1}; namespace b { __constant__ int two[2] = {2}; "
        "}\n"
        "template <class X> __device__ X three[3] = {3}; static __device__ int four[4] = {4}; }\n"
        "namespace { __device__ int five[5] = {5}; }\n"
        "__global__ void k(int i) {\n"
        "    a::one[0] = a::b::two[i] + a::three<int>[i]++ + a::four[i]++ + five[i]++;\n}";
    static const char *const names[] = {"a::one", "::a::b::two", "a::three<int>", "a::four",
                                        "five"};
    lathe_program *program =
        build(f, LATHE_PROGRAM_DESC(.source = source, .target = f ? NULL : "sm_90"), NULL);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const text *code = &program->image.code;
        text symbol = {0};
        assert_ok(image_global_symbol(&program->image, names[i], &symbol));
        assert_memory_equal(symbol.data, "_ZN", 3);
        assert_non_null(memmem(code->data, code->size, symbol.data, symbol.size + 1));
        text_free(&symbol);
        if (!f)
            continue;
        lathe_buffer *global;
        assert_ok(lathe_program_global(program, names[i], &global));
        assert_int_equal(lathe_buffer_size(global), (i + 1) * sizeof(int32_t));
        assert_int_equal(read_int(f, global, 0), i + 1);
        lathe_buffer_release(global);
    }
    lathe_program_release(program);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(defines_reach_no_built_in_header),
        cmocka_unit_test(defines_reach_no_toolkit_header),
        cmocka_unit_test(defines_leave_the_includes_as_they_are_written),
        cmocka_unit_test(the_c_librarys_constants_need_no_header),
        cmocka_unit_test(c_headers_can_be_included),
        cmocka_unit_test(short_type_names_are_known),
        cmocka_unit_test(kernels_may_be_named_like_built_ins),
        cmocka_unit_test(the_cxx_library_is_there),
        cmocka_unit_test(cmath_is_whole),
        cmocka_unit_test(globals_are_found_in_namespaces),
    };
    return run_offline_and_on_devices(tests, COUNT_OF(tests));
}
