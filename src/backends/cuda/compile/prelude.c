/* What makes ordinary CUDA C++ build under NVRTC, which has fewer names than nvcc.
 *
 * A repair is added only after the error that it mends, since any of them could break a source
 * that does without it: one with its own `ulong`, say. */
#include "backends/cuda/compile/compile.h"
#include "base/source.h"
#include "base/util.h"

#include <string.h>

static bool starts_with_any(const char *string, const char *const *prefixes) {
    while (*prefixes && !starts_with(string, *prefixes))
        prefixes++;
    return *prefixes;
}

/* NVRTC reads its built-in header after the options, so there `-DT=float` would wreck it. */
bool define_is_option(const compile_request *request, const char *define) {
    static const char *const settings[] = {"_",    "NDEBUG",  "CUDA_",       "NV_", "CCCL_",
                                           "CUB_", "THRUST_", "LIBCUDACXX_", NULL};
    static const char *const pre_includes[] = {"-include", "--pre-include", NULL};
    for (const char *const *option = request->options; option && *option; option++)
        if (starts_with_any(*option, pre_includes))
            return true;
    return starts_with_any(define, settings);
}

lathe_status prelude_write_source(const prelude *ahead, const compile_request *request, text *out) {
    text_truncate(out, 0);
    for (const char *name = NULL;
         ahead->includes_library_first && (name = text_next_item(request->library_names, name));)
        text_format(out, "#include <%s>\n", name);
    text_append(out, ahead->repairs.data, ahead->repairs.size);
    for (const char *const *define = request->defines; define && *define; define++)
        if (!define_is_option(request, *define))
            source_add_define(out, *define);
    text_add(out, "#line 1\n");
    text_append(out, request->source->data, request->source->size);
    TRY(text_status(&ahead->repairs));
    return text_status(out);
}

/* Takes over the repair. */
static bool add_once(prelude *ahead, text *repair) {
    const bool is_new = !strstr(text_string(&ahead->repairs), text_string(repair));
    if (is_new)
        text_add(&ahead->repairs, text_string(repair));
    text_free(repair);
    return is_new;
}

/* OpenCL C has these, and nvcc takes most of them from the host's headers. */
static bool supply_short_types(prelude *ahead, const char *log) {
    static const char *const types[][2] = {
        {"identifier \"uchar\" is undefined", "char"},
        {"identifier \"ushort\" is undefined", "short"},
        {"identifier \"uint\" is undefined", "int"},
        {"identifier \"ulong\" is undefined", "long"},
    };
    bool added = false;
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        if (!strstr(log, types[i][0]))
            continue;
        text repair = {0};
        text_format(&repair, "typedef unsigned %s u%s;\n", types[i][1], types[i][1]);
        added |= add_once(ahead, &repair);
    }
    return added;
}

/* An extern "C" kernel cannot share its name with a built-in function, so it gets another. Calls
 * of the function get that name too, and a template passes them on. */
static bool rename_clashing_kernels(prelude *ahead, const char *log) {
    static const char before[] = "more than one instance of overloaded function \"";
    bool added = false;
    for (const char *name = log; (name = strstr(name, before));) {
        name += strlen(before);
        const int length = (int)strcspn(name, "\":");
        if (!starts_with(name + length, "\" has \"C\" linkage") ||
            starts_with(name, CUDA_CLASH_PREFIX))
            continue;
        text repair = {0};
        text_format(&repair,
                    "template <class... A> __device__ auto " CUDA_CLASH_PREFIX "%.*s(A... a)"
                    " -> decltype(%.*s(a...)) { return %.*s(a...); }\n"
                    "#define %.*s " CUDA_CLASH_PREFIX "%.*s\n",
                    length, name, length, name, length, name, length, name, length, name);
        added |= add_once(ahead, &repair);
    }
    return added;
}

/* The toolkit's headers use names such as T and N. Their guards let them be read early, before
 * any define can reach them. */
static bool shield_library(prelude *ahead, const compiler_info *compiler,
                           const compile_request *request, const char *log) {
    if (ahead->includes_library_first || !request->library_names->size || !request->defines ||
        !*request->defines)
        return false;
    for (const char *folder = NULL; (folder = text_next_item(&compiler->system_folders, folder));)
        ahead->includes_library_first |= strstr(log, folder) != NULL;
    return ahead->includes_library_first;
}

bool prelude_repair(prelude *ahead, const compiler_info *compiler, const compile_request *request,
                    const char *log) {
    const bool supplied = supply_short_types(ahead, log);
    const bool renamed = rename_clashing_kernels(ahead, log);
    return shield_library(ahead, compiler, request, log) || supplied || renamed;
}

/* The functions that <cmath> declares in std would hide libcu++'s of the same names. */
static void add_complex_functions(text *header) {
    static const char *const names[] = {"abs",  "sqrt", "exp",  "log",   "log10", "pow",
                                        "sin",  "cos",  "tan",  "asin",  "acos",  "atan",
                                        "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"};
    text_add(header, "#include <cmath>\nnamespace std {\n");
    for (size_t i = 0; i < COUNT_OF(names); i++)
        text_format(header,
                    "template <class _T, class... _U> __device__ auto %s(const complex<_T> &__z, "
                    "const _U &...__u) { return ::cuda::std::%s(__z, __u...); }\n",
                    names[i], names[i]);
    text_add(header, "}\n");
}

/* libcu++ has the C++ library, in the namespace cuda::std. */
bool cuda_stand_in(const char *name, text *header) {
    static const char *const in_libcudacxx[] = {
        "algorithm",   "array",    "atomic",      "barrier",  "bit",        "bitset",
        "chrono",      "complex",  "concepts",    "expected", "functional", "initializer_list",
        "iterator",    "latch",    "limits",      "mdspan",   "memory",     "numbers",
        "numeric",     "optional", "ranges",      "ratio",    "semaphore",  "span",
        "string_view", "tuple",    "type_traits", "utility",  "variant",    "version",
    };
    if (strcmp(name, "new") == 0) {
        text_add(header, "/* Placement new is built into NVRTC. */\n");
        return true;
    }
    for (size_t i = 0; i < COUNT_OF(in_libcudacxx); i++) {
        if (strcmp(name, in_libcudacxx[i]) != 0)
            continue;
        /* It had some headers under private names before it offered them. */
        text_format(
            header,
            "#pragma once\n#if !__has_include(<cuda/std/%s>) && __has_include(<cuda/std/__%s_>)\n"
            "#include <cuda/std/__%s_>\n#else\n#include <cuda/std/%s>\n#endif\n"
            "namespace cuda { namespace std {} }\n"
            "namespace std { using namespace ::cuda::std; }\n",
            name, name, name, name);
        if (strcmp(name, "complex") == 0)
            add_complex_functions(header);
        return true;
    }
    return false;
}
