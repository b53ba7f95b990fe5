/* What makes ordinary CUDA C++ build under NVRTC, which has fewer names than nvcc.
 *
 * A repair is added only after the error that it mends, since any of them could break a source
 * that does without it: one with its own `ulong`, say. */
#include "backends/cuda/compile/compile.h"
#include "base/source/source.h"
#include "base/system/file.h"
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
    text_append(out, ahead->repairs.data, ahead->repairs.size);
    for (const char *const *define = request->defines; define && *define; define++)
        if (!define_is_option(request, *define))
            source_add_define(out, *define);
    text_add(out, "#line 1\n");
    text_append(out, request->source->data, request->source->size);
    TRY(text_status(&ahead->repairs));
    TRY(text_status(&ahead->shields));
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

static const char *text_in_memory(const compile_request *request, const char *name) {
    for (size_t i = 0; i < request->header_count; i++)
        if (strcmp(request->headers[i].name, name) == 0)
            return request->headers[i].text;
    return NULL;
}

/* OpenCL C has most of these built in, and nvcc reads their headers unasked. */
static bool supply_c_headers(prelude *ahead, const compile_request *request, const char *log) {
    static const char before[] = "identifier \"";
    static const struct {
        const char *header, *prefixes[16];
    } homes[] = {
        {"float.h", {"FLT_", "DBL_"}},
        {"limits.h",
         {"CHAR_", "SCHAR_", "UCHAR_", "SHRT_", "USHRT_", "INT_", "UINT_", "LONG_", "ULONG_",
          "LLONG_", "ULLONG_"}},
        {"math.h", {"INFINITY\"", "NAN\"", "HUGE_VAL", "M_"}},
        {"stdint.h",
         {"int8_t", "int16_t", "int32_t", "int64_t", "intptr_t", "uint8_t", "uint16_t", "uint32_t",
          "uint64_t", "uintptr_t"}},
    };
    bool added = false;
    for (const char *name = log; (name = strstr(name, before));) {
        name += strlen(before);
        for (size_t i = 0; i < COUNT_OF(homes); i++) {
            if (!starts_with_any(name, homes[i].prefixes) ||
                !text_in_memory(request, homes[i].header))
                continue;
            text repair = {0};
            text_format(&repair, "#include <%s>\n", homes[i].header);
            added |= add_once(ahead, &repair);
        }
    }
    return added;
}

const char *prelude_find_shield(const prelude *ahead, const char *name) {
    for (const char *item = NULL; (item = text_next_item(&ahead->shields, item));) {
        const char *contents = text_next_item(&ahead->shields, item);
        if (strcmp(item, name) == 0)
            return contents;
        item = contents;
    }
    return NULL;
}

/* NVRTC has no #pragma push_macro, so a define comes back as it was given. Repeating it first makes
 * an error of one that the source has changed meanwhile. */
static void write_hiding(const compile_request *request, text *before, text *after) {
    text_add(before, "#pragma nv_diagnostic push\n#pragma nv_diag_error 47\n");
    for (size_t i = 0; request->defines[i]; i++) {
        const char *define = request->defines[i];
        const int length = (int)strcspn(define, "=(");
        if (define_is_option(request, define))
            continue;
        text_format(before, "#ifdef %.*s\n#define LATHE_HIDDEN_%zu\n", length, define, i);
        source_add_define(before, define);
        text_format(before, "#undef %.*s\n#endif\n", length, define);
        text_format(after, "#ifdef LATHE_HIDDEN_%zu\n#undef LATHE_HIDDEN_%zu\n#undef %.*s\n", i, i,
                    length, define);
        source_add_define(after, define);
        text_add(after, "#endif\n");
    }
    text_add(before, "#pragma nv_diagnostic pop\n");
}

static bool write_library_header(const compiler_info *compiler, const compile_request *request,
                                 const char *name, text *out) {
    const char *built_in = text_in_memory(request, name);
    if (built_in) {
        text_add(out, built_in);
        return true;
    }
    char path[PATH_MAX];
    for (const char *folder = NULL; (folder = text_next_item(&compiler->system_folders, folder));)
        if (path_format(path, "%s/%s", folder, name) && is_file(path)) {
            text_format(out, "#include \"%s\"", path);
            return true;
        }
    return false;
}

static void add_shield(prelude *ahead, const compiler_info *compiler,
                       const compile_request *request, const char *name) {
    text header = {0}, before = {0}, after = {0};
    write_hiding(request, &before, &after);
    if (write_library_header(compiler, request, name, &header)) {
        text_add_item(&ahead->shields, "%s", name);
        text_add_item(&ahead->shields,
                      "#ifdef LATHE_IN_LIBRARY\n%s\n#else\n#define LATHE_IN_LIBRARY\n%s%s\n%s"
                      "#undef LATHE_IN_LIBRARY\n#endif\n",
                      text_string(&header), text_string(&before), text_string(&header),
                      text_string(&after));
    }
    ahead->shields.failed |= header.failed || before.failed || after.failed;
    text_free(&header);
    text_free(&before);
    text_free(&after);
}

/* The toolkit's headers use names such as T and N. Each is still read where the source includes it,
 * if it does, but with the defines put aside. */
static bool shield_library(prelude *ahead, const compiler_info *compiler,
                           const compile_request *request, const char *log) {
    if (ahead->shields.size || !request->defines || !*request->defines)
        return false;
    bool in_library = false;
    for (const char *folder = NULL; (folder = text_next_item(&compiler->system_folders, folder));)
        in_library |= strstr(log, folder) != NULL;
    for (const char *name = NULL; in_library && !ahead->shields.failed &&
                                  (name = text_next_item(request->library_names, name));)
        if (!prelude_find_shield(ahead, name))
            add_shield(ahead, compiler, request, name);
    return ahead->shields.size;
}

bool prelude_repair(prelude *ahead, const compiler_info *compiler, const compile_request *request,
                    const char *log) {
    const bool typed = supply_short_types(ahead, log);
    const bool included = supply_c_headers(ahead, request, log);
    const bool renamed = rename_clashing_kernels(ahead, log);
    return shield_library(ahead, compiler, request, log) || typed || included || renamed;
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
