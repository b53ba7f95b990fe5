/* OpenCL C has no C library, since most of one is built in. These headers add the rest, so that a
 * source which includes them for CUDA builds here too. */
#include "backends/opencl/compile.h"
#include "base/util.h"

#include <string.h>

static void add_macro(text *header, const char *name, const char *rest) {
    text_format(header, "#ifndef %s\n#define %s%s\n#endif\n", name, name, rest);
}

static void write_stdint(text *header) {
    static const char *const macros[][2] = {
        {"INT8_MIN", " SCHAR_MIN"},    {"INT8_MAX", " SCHAR_MAX"}, {"UINT8_MAX", " UCHAR_MAX"},
        {"INT16_MIN", " SHRT_MIN"},    {"INT16_MAX", " SHRT_MAX"}, {"UINT16_MAX", " USHRT_MAX"},
        {"INT32_MIN", " INT_MIN"},     {"INT32_MAX", " INT_MAX"},  {"UINT32_MAX", " UINT_MAX"},
        {"INT64_MIN", " LONG_MIN"},    {"INT64_MAX", " LONG_MAX"}, {"UINT64_MAX", " ULONG_MAX"},
        {"SIZE_MAX", " ((size_t)-1)"}, {"INT32_C", "(n) n"},       {"UINT32_C", "(n) n##U"},
        {"INT64_C", "(n) n##L"},       {"UINT64_C", "(n) n##UL"},
    };
    text_add(header, "#include <lathe/kernel.h>\n"); /* for the types */
    for (size_t i = 0; i < COUNT_OF(macros); i++)
        add_macro(header, macros[i][0], macros[i][1]);
}

/* expf() and its kin. */
static void write_math(text *header) {
    static const char *const unary[] = {
        "fabs",   "sqrt",  "rsqrt", "cbrt",  "exp",   "exp2",  "exp10", "expm1", "log",
        "log2",   "log10", "log1p", "sin",   "cos",   "tan",   "asin",  "acos",  "atan",
        "sinh",   "cosh",  "tanh",  "asinh", "acosh", "atanh", "erf",   "erfc",  "tgamma",
        "lgamma", "ceil",  "floor", "trunc", "round", "rint"};
    static const char *const binary[] = {"pow",  "atan2", "hypot", "fmod",     "remainder",
                                         "fmin", "fmax",  "fdim",  "copysign", "nextafter"};
    for (size_t i = 0; i < COUNT_OF(unary); i++)
        text_format(header, "#ifndef %sf\n#define %sf(x) %s((float)(x))\n#endif\n", unary[i],
                    unary[i], unary[i]);
    for (size_t i = 0; i < COUNT_OF(binary); i++)
        text_format(header, "#ifndef %sf\n#define %sf(x, y) %s((float)(x), (float)(y))\n#endif\n",
                    binary[i], binary[i], binary[i]);
    add_macro(header, "fmaf", "(x, y, z) fma((float)(x), (float)(y), (float)(z))");
    add_macro(header, "ldexpf", "(x, n) ldexp((float)(x), (int)(n))");
}

bool opencl_stand_in(const char *name, text *header) {
    static const char *const built_in[] = {"float.h", "limits.h", "stdbool.h", "stdio.h"};
    for (size_t i = 0; i < COUNT_OF(built_in); i++)
        if (strcmp(name, built_in[i]) == 0) {
            text_add(header, "/* Built into OpenCL C. */\n");
            return true;
        }
    if (strcmp(name, "stdint.h") == 0 || strcmp(name, "inttypes.h") == 0)
        write_stdint(header);
    else if (strcmp(name, "math.h") == 0)
        write_math(header);
    else if (strcmp(name, "stddef.h") == 0)
        add_macro(header, "offsetof", "(type, member) __builtin_offsetof(type, member)");
    else
        return false;
    return true;
}
