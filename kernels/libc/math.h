/* Most of the functions are built into NVRTC; the constants are not. */
#pragma once
#pragma nv_diag_suppress 47 /* libcu++ defines these macros again, in other spellings */

/* NVRTC 12.0 has no such cast, and leaves the division to the device unless it must fold it. */
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
#define LATHE_NOT_FINITE(type, bits, over_zero) __builtin_bit_cast(type, bits)
#else
/* clang-format off */
template <int _N> struct __lathe_over_zero {
    static constexpr float __value = _N / 0.0f;
};
#define LATHE_NOT_FINITE(type, bits, over_zero) ((type)+__lathe_over_zero<over_zero>::__value)
/* clang-format on */
#endif

#ifndef INFINITY
#define INFINITY LATHE_NOT_FINITE(float, 0x7f800000, 1)
#endif
#ifndef NAN
#define NAN LATHE_NOT_FINITE(float, 0x7fc00000, 0)
#endif
#ifndef HUGE_VALF
#define HUGE_VALF LATHE_NOT_FINITE(float, 0x7f800000, 1)
#endif
#ifndef HUGE_VAL
#define HUGE_VAL LATHE_NOT_FINITE(double, 0x7ff0000000000000, 1)
#endif

#ifndef M_PI
#define M_E 2.71828182845904523536
#define M_LOG2E 1.44269504088896340736
#define M_LOG10E 0.434294481903251827651
#define M_LN2 0.693147180559945309417
#define M_LN10 2.30258509299404568402
#define M_PI 3.14159265358979323846
#define M_PI_2 1.57079632679489661923
#define M_PI_4 0.785398163397448309616
#define M_1_PI 0.318309886183790671538
#define M_2_PI 0.636619772367581343076
#define M_2_SQRTPI 1.12837916709551257390
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 0.707106781186547524401
#endif

#ifndef FP_NAN
#define FP_NAN 0
#define FP_INFINITE 1
#define FP_ZERO 2
#define FP_SUBNORMAL 3
#define FP_NORMAL 4
#endif

/* As templates, these give way to a program's own functions of the same names. */
template <class _T> __device__ int fpclassify(_T __x) {
    const double __least = sizeof(_T) == 8 ? 2.2250738585072014e-308 : 1.1754943508222875e-38;
    return isnan((double)__x)            ? FP_NAN
           : isinf((double)__x)          ? FP_INFINITE
           : __x == 0                    ? FP_ZERO
           : fabs((double)__x) < __least ? FP_SUBNORMAL
                                         : FP_NORMAL;
}
template <class _T> __device__ bool isnormal(_T __x) {
    return fpclassify(__x) == FP_NORMAL;
}

#define LATHE_COMPARISON(name, test)                                                               \
    template <class _T, class _U> __device__ bool name(_T __x, _U __y) {                           \
        return test;                                                                               \
    }
LATHE_COMPARISON(isgreater, __x > __y)
LATHE_COMPARISON(isgreaterequal, __x >= __y)
LATHE_COMPARISON(isless, __x < __y)
LATHE_COMPARISON(islessequal, __x <= __y)
LATHE_COMPARISON(islessgreater, __x<__y || __x> __y)
LATHE_COMPARISON(isunordered, __x != __x || __y != __y)
#undef LATHE_COMPARISON
