#include "backends/cuda/compile.h"
#include "backends/cuda/toolkit.h"
#include "base/file.h"
#include "base/util.h"

#include <stdlib.h>
#include <string.h>

enum { INPUT_PTX = 2 };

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

lathe_status jitlink_find(compiler_info *found) {
    toolkit_library library;
    const lathe_status status =
        toolkit_find(&(toolkit_query){"nvJitLink", "LATHE_NVJITLINK", "nvjitlink", 0}, &library);
    if (status != LATHE_OK)
        return status == LATHE_ERROR_UNSUPPORTED ? LATHE_OK : status;
    memcpy(found->path, library.path, sizeof found->path);
    hash_add_file_identity(&found->identity, found->path);
    return LATHE_OK;
}

static lathe_status link_ptx(const jitlink_api *jitlink, void *linker, const text *ptx, text *cubin,
                             build_messages *messages) {
    int result = jitlink->add(linker, INPUT_PTX, ptx->data, ptx->size + 1, "PTX");
    if (result == 0)
        result = jitlink->complete(linker);
    TRY(tool_fetch(linker, jitlink->info_size, jitlink->info, true, &messages->info));
    TRY(tool_fetch(linker, jitlink->errors_size, jitlink->errors, true,
                   result ? &messages->errors : &messages->info));
    if (result)
        return FAIL(LATHE_ERROR_BUILD_FAILED, "nvJitLink failed with error %d", result);
    return tool_fetch(linker, jitlink->cubin_size, jitlink->cubin, false, cubin);
}

lathe_status jitlink_assemble(const compiler_info *compiler, const text *ptx,
                              const jit_options *jit, text *cubin, build_messages *messages) {
#define DYNLIB_TABLE jitlink_api
    static const dynlib_symbol symbols[] = {JITLINK_FUNCTIONS(DYNLIB_SYMBOL)};
    jitlink_api jitlink;
    void *library, *linker = NULL;
    TRY(dynlib_open(compiler->path, &library));
    TRY(dynlib_bind(library, compiler->path, symbols, COUNT_OF(symbols), &jitlink));

    text options = {0};
    text_add_item(&options, "-arch=%s", jit->target);
    if (jit->max_registers)
        text_add_item(&options, "-maxrregcount=%u", jit->max_registers);
    if (optimization_level(jit) >= 0)
        text_add_item(&options, "-Xptxas=-O%d", MIN(optimization_level(jit), 3));
    if (jit->flags & LATHE_BUILD_VERBOSE)
        text_add_item(&options, "-verbose");
    const char **array = NULL;
    int count = 0;
    lathe_status status = list_to_array(&options, &array, &count);
    if (status == LATHE_OK && jitlink.create(&linker, (uint32_t)count, array) != 0)
        status = FAIL(LATHE_ERROR_UNSUPPORTED, "%s has no target %s", compiler->path, jit->target);
    if (status == LATHE_OK)
        status = link_ptx(&jitlink, linker, ptx, cubin, messages);
    if (linker)
        jitlink.destroy(&linker);
    free(array);
    text_free(&options);
    return status;
}
