// Our tables of NVRTC's, nvJitLink's, NVML's, cuBLASLt's and NCCL's functions against NVIDIA's
// headers. The tables have types of their own, so what is compared is how each argument is passed.
#include <string>
#include <type_traits>

extern "C" {
#include "comm/nccl_api.h"
#include "cublaslt_api.h"
#include "measure/nvml_api.h"
#include "support/harness.h"
}

#ifdef HAVE_CUDA_H
#include <our_tables.h>
#if __has_include(<nvrtc.h>)
#include <nvrtc.h>
#define HAVE_NVRTC_H
#endif
#if __has_include(<nvJitLink.h>)
#include <nvJitLink.h>
#define HAVE_JITLINK_H
#endif
#if __has_include(<nvml.h>)
#include <nvml.h>
#define HAVE_NVML_H
#endif
#if __has_include(<cublasLt.h>)
#include <cublasLt.h>
#define HAVE_CUBLASLT_H
#endif
#if __has_include(<nccl.h>)
#include <nccl.h>
#define HAVE_NCCL_H
#endif
#endif

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

namespace {

// "int32", "*int64" or "**". Bytes count as void, and the tests of declarations compare structs.
template <class T> std::string shape() {
    if constexpr (std::is_pointer_v<T>)
        return std::string("*") + shape<std::remove_pointer_t<T>>();
    else if constexpr (std::is_scalar_v<T> && !std::is_same_v<const T, const char>)
        return std::string(std::is_floating_point_v<T> ? "float" : "int") +
               std::to_string(8 * sizeof(T));
    else
        return "";
}

template <class Function> struct prototype;
template <class Result, class... Parameters> struct prototype<Result(Parameters...)> {
    static std::string of(const char *name) {
        return ((shape<Result>() + " " + name + ":") + ... +
                (std::string(" ") + shape<Parameters>()));
    }
};

#define SAME_PROTOTYPE(symbol, ...)                                                                \
    assert_string_equal(prototype<__VA_ARGS__>::of(#symbol).c_str(),                               \
                        prototype<decltype(symbol)>::of(#symbol).c_str());

void nvrtc_matches(void **) {
#ifdef HAVE_NVRTC_H
#define SAME_ERROR(name) assert_int_equal(OUR_NVRTC_##name, NVRTC_ERROR_##name);
    NVRTC_ROWS(SAME_PROTOTYPE)
    NVRTC_ERRORS(SAME_ERROR)
#else
    skip_because("nvrtc.h was not found when the tests were built");
#endif
}

void nvjitlink_matches(void **) {
#ifdef HAVE_JITLINK_H
#define SAME_INPUT(name) assert_int_equal(OUR_INPUT_##name, NVJITLINK_INPUT_##name);
    JITLINK_ROWS(SAME_PROTOTYPE)
    JITLINK_INPUTS(SAME_INPUT)
#else
    skip_because("nvJitLink.h was not found when the tests were built");
#endif
}

void nvml_matches(void **) {
#ifdef HAVE_NVML_H
    NVML_ROWS(SAME_PROTOTYPE)
#else
    skip_because("nvml.h was not found when the tests were built");
#endif
}

void nccl_matches(void **) {
#ifdef HAVE_NCCL_H
    NCCL_ROWS(SAME_PROTOTYPE)
#else
    skip_because("nccl.h was not found when the tests were built");
#endif
}

void cublaslt_matches(void **) {
#ifdef HAVE_CUBLASLT_H
    CUBLASLT_ROWS(SAME_PROTOTYPE)
#else
    skip_because("cublasLt.h was not found when the tests were built");
#endif
}

} // namespace

int main() {
    const CMUnitTest tests[] = {cmocka_unit_test(nvrtc_matches),
                                cmocka_unit_test(nvjitlink_matches), cmocka_unit_test(nvml_matches),
                                cmocka_unit_test(cublaslt_matches), cmocka_unit_test(nccl_matches)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
