#include "backends/cuda/compile/compile.h"
#include "backends/cuda/toolkit.h"
#include "base/util.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

enum { INPUT_CUBIN = 1, INPUT_PTX = 2, INPUT_FATBIN = 4, INPUT_OBJECT = 5, INPUT_LIBRARY = 6 };

#define JITLINK_FUNCTIONS(X)                                                                       \
    X(REQUIRED, int, create, "nvJitLinkCreate", (void **, uint32_t, const char **))                \
    X(REQUIRED, int, destroy, "nvJitLinkDestroy", (void **))                                       \
    X(REQUIRED, int, add, "nvJitLinkAddData", (void *, int, const void *, size_t, const char *))   \
    X(REQUIRED, int, complete, "nvJitLinkComplete", (void *))                                      \
    X(REQUIRED, int, cubin_size, "nvJitLinkGetLinkedCubinSize", (void *, size_t *))                \
    X(REQUIRED, int, cubin, "nvJitLinkGetLinkedCubin", (void *, char *))                           \
    X(REQUIRED, int, errors_size, "nvJitLinkGetErrorLogSize", (void *, size_t *))                  \
    X(REQUIRED, int, errors, "nvJitLinkGetErrorLog", (void *, char *))                             \
    X(REQUIRED, int, info_size, "nvJitLinkGetInfoLogSize", (void *, size_t *))                     \
    X(REQUIRED, int, info, "nvJitLinkGetInfoLog", (void *, char *))

typedef struct jitlink_api {
    JITLINK_FUNCTIONS(DYNLIB_FIELD)
} jitlink_api;

lathe_status jitlink_find(const backend_device *device, const char *neighbour,
                          char path[PATH_MAX]) {
    const toolkit_query query = {"nvJitLink", "LATHE_NVJITLINK", "nvjitlink",
                                 device ? cuda.version : 0};
    toolkit_library library;
    *path = '\0';
    const lathe_status status = toolkit_find_beside(&query, neighbour, &library)
                                    ? LATHE_OK
                                    : toolkit_find(&query, &library);
    if (status == LATHE_OK)
        memcpy(path, library.path, PATH_MAX);
    return status == LATHE_ERROR_UNSUPPORTED ? LATHE_OK : status;
}

static lathe_status load_jitlink(const char *path, jitlink_api *jitlink) {
#define DYNLIB_TABLE jitlink_api
#define VERSIONED_SYMBOL(need, result, field, symbol, parameters)                                  \
    DYNLIB_SYMBOL(need, result, field, "__" symbol "_12_0", parameters)
    static const dynlib_symbol plain[] = {JITLINK_FUNCTIONS(DYNLIB_SYMBOL)};
    /* The first releases export only these. */
    static const dynlib_symbol versioned[] = {JITLINK_FUNCTIONS(VERSIONED_SYMBOL)};
    void *library;
    TRY(dynlib_open(path, &library));
    return dynlib_bind(library, path, dlsym(library, versioned[0].name) ? versioned : plain,
                       COUNT_OF(plain), jitlink);
}

static int input_type(const link_input *input) {
    switch (input->format) {
    case LATHE_FORMAT_PTX: return INPUT_PTX;
    case LATHE_FORMAT_CUBIN: return INPUT_CUBIN;
    case LATHE_FORMAT_FATBIN: return INPUT_FATBIN;
    default: return is_archive(input->code) ? INPUT_LIBRARY : INPUT_OBJECT;
    }
}

static lathe_status run_linker(const jitlink_api *jitlink, void *linker, const link_input *inputs,
                               size_t count, text *cubin, build_messages *messages) {
    int result = 0;
    for (const link_input *input = inputs; input < inputs + count && result == 0; input++)
        result = jitlink->add(linker, input_type(input), input->code->data, link_input_size(input),
                              input->name);
    if (result == 0)
        result = jitlink->complete(linker);
    TRY(tool_fetch(linker, jitlink->info_size, jitlink->info, true, &messages->info));
    TRY(tool_fetch(linker, jitlink->errors_size, jitlink->errors, true,
                   result ? &messages->errors : &messages->info));
    if (result)
        return FAIL(LATHE_ERROR_BUILD_FAILED, "nvJitLink failed with error %d", result);
    return tool_fetch(linker, jitlink->cubin_size, jitlink->cubin, false, cubin);
}

lathe_status jitlink_link(const char *library, const link_input *inputs, size_t count,
                          const jit_options *jit, text *cubin, build_messages *messages) {
    jitlink_api jitlink;
    void *linker = NULL;
    TRY(load_jitlink(library, &jitlink));

    text options = {0};
    text_add_item(&options, "-arch=%s", jit->target);
    if (register_limit(jit))
        text_add_item(&options, "-maxrregcount=%u", register_limit(jit));
    if (optimization_level(jit) >= 0)
        text_add_item(&options, "-Xptxas=-O%d", MIN(optimization_level(jit), 3));
    if (jit->flags & LATHE_BUILD_VERBOSE)
        text_add_item(&options, "-verbose");
    const char **array = NULL;
    int option_count = 0;
    lathe_status status = list_to_array(&options, &array, &option_count);
    if (status == LATHE_OK && jitlink.create(&linker, (uint32_t)option_count, array) != 0)
        status = FAIL(LATHE_ERROR_UNSUPPORTED, "%s has no target %s", library, jit->target);
    if (status == LATHE_OK)
        status = run_linker(&jitlink, linker, inputs, count, cubin, messages);
    if (linker)
        jitlink.destroy(&linker);
    free(array);
    text_free(&options);
    return status;
}
