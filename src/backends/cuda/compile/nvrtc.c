#include "backends/cuda/compile/compile.h"
#include "backends/cuda/inspect.h"
#include "backends/cuda/toolkit.h"
#include "base/system/file.h"
#include "base/util.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NVRTC_OUT_OF_MEMORY = 1, NVRTC_INVALID_OPTION = 5, MOST_TARGETS = 128, MOST_REPAIRS = 4 };

#define NVRTC_FUNCTIONS(X)                                                                         \
    X(REQUIRED, int, version, "nvrtcVersion", (int *, int *))                                      \
    X(REQUIRED, const char *, error_name, "nvrtcGetErrorString", (int))                            \
    X(REQUIRED, int, target_count, "nvrtcGetNumSupportedArchs", (int *))                           \
    X(REQUIRED, int, targets, "nvrtcGetSupportedArchs", (int *))                                   \
    X(REQUIRED, int, create, "nvrtcCreateProgram",                                                 \
      (void **, const char *, const char *, int, const char *const *, const char *const *))        \
    X(REQUIRED, int, destroy, "nvrtcDestroyProgram", (void **))                                    \
    X(REQUIRED, int, add_name, "nvrtcAddNameExpression", (void *, const char *))                   \
    X(REQUIRED, int, lowered_name, "nvrtcGetLoweredName", (void *, const char *, const char **))   \
    X(REQUIRED, int, compile, "nvrtcCompileProgram", (void *, int, const char *const *))           \
    X(REQUIRED, int, log_size, "nvrtcGetProgramLogSize", (void *, size_t *))                       \
    X(REQUIRED, int, log, "nvrtcGetProgramLog", (void *, char *))                                  \
    X(REQUIRED, int, ptx_size, "nvrtcGetPTXSize", (void *, size_t *))                              \
    X(REQUIRED, int, ptx, "nvrtcGetPTX", (void *, char *))                                         \
    X(REQUIRED, int, cubin_size, "nvrtcGetCUBINSize", (void *, size_t *))                          \
    X(REQUIRED, int, cubin, "nvrtcGetCUBIN", (void *, char *))

typedef struct nvrtc_api {
    NVRTC_FUNCTIONS(DYNLIB_FIELD)
    int major, minor;
} nvrtc_api;

/* One compilation, and what it has to free. */
typedef struct session {
    nvrtc_api nvrtc;
    char target[TARGET_SIZE];
    void *program;
    bool relocatable;
    prelude ahead;
    text options, source, log, ptx;
    text header_names, header_texts; /* arrays of pointers */
    const char **option_array;
} session;

lathe_status nvrtc_find(const backend_device *device, compiler_info *found) {
    enum { OLDEST_FOR_CUDA_13 = 75, CUDA_12 = 12000 };
    toolkit_query query = {"nvrtc", "LATHE_NVRTC", "cuda_nvrtc", 0};
    if (device)
        query.driver_version =
            device->entry->info.compute_capability < OLDEST_FOR_CUDA_13 ? CUDA_12 : cuda.version;
    toolkit_library library;
    TRY(toolkit_find(&query, &library));
    memcpy(found->path, library.path, sizeof found->path);
    toolkit_find_headers(library.major, found);
    hash_add_file_identity(&found->identity, found->path);
    hash_add(&found->identity, found->system_folders.data, found->system_folders.size);
    return text_status(&found->system_folders);
}

static lathe_status load_nvrtc(const char *path, nvrtc_api *nvrtc) {
#define DYNLIB_TABLE nvrtc_api
    static const dynlib_symbol symbols[] = {NVRTC_FUNCTIONS(DYNLIB_SYMBOL)};
    void *library;
    if (dynlib_open(path, &library) != LATHE_OK)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "cannot load NVRTC: %s", lathe_last_error());
    TRY(dynlib_bind(library, path, symbols, COUNT_OF(symbols), nvrtc));
    if (nvrtc->version(&nvrtc->major, &nvrtc->minor) != 0)
        return FAIL(LATHE_ERROR_DRIVER, "nvrtcVersion failed in %s", path);
    /* NVRTC opens this one by name alone, which finds it only if it is loaded already. */
    char folder[PATH_MAX], builtins[PATH_MAX];
    if (path_folder(folder, path) &&
        path_format(builtins, "%s/libnvrtc-builtins.so.%d.%d", folder, nvrtc->major,
                    nvrtc->minor) &&
        is_file(builtins))
        TRY(dynlib_open(builtins, &library));
    return LATHE_OK;
}

/* Unless it is switched off, NVRTC starts the driver to keep it. */
static bool has_own_cache(const nvrtc_api *nvrtc) {
    return nvrtc->major * 100 + nvrtc->minor >= 1209;
}

/* For the whole of its first compilation NVRTC takes SIGINT and SIGTERM, at which it ends the
 * process. So that one is of nothing. It then puts the handlers back without their flags. */
static void start_nvrtc(const nvrtc_api *nvrtc) {
    static atomic_flag started = ATOMIC_FLAG_INIT;
    static const int taken[] = {SIGINT, SIGTERM, SIGXFSZ};
    void *program;
    if (atomic_flag_test_and_set(&started) || nvrtc->create(&program, "", "", 0, NULL, NULL) != 0)
        return;
    struct sigaction before[COUNT_OF(taken)], after;
    for (size_t i = 0; i < COUNT_OF(taken); i++)
        sigaction(taken[i], NULL, &before[i]);
    nvrtc->compile(program, has_own_cache(nvrtc), (const char *[]){"--no-cache"});
    nvrtc->destroy(&program);
    for (size_t i = 0; i < COUNT_OF(taken); i++)
        if (sigaction(taken[i], NULL, &after) == 0 && after.sa_handler == before[i].sa_handler)
            sigaction(taken[i], &before[i], NULL);
}

static lathe_status check(const session *work, int result, const char *tried) {
    if (result == 0)
        return LATHE_OK;
    return FAIL(result == NVRTC_OUT_OF_MEMORY ? LATHE_ERROR_OUT_OF_MEMORY : LATHE_ERROR_DRIVER,
                "%s failed with %s", tried, work->nvrtc.error_name(result));
}

/* A device that is newer than the compiler gets PTX for the latest target before it. */
static lathe_status choose_target(session *work, const backend_device *device, const char *asked) {
    const nvrtc_api *nvrtc = &work->nvrtc;
    int count = 0, targets[MOST_TARGETS], nearest = 0;
    TRY(check(work, nvrtc->target_count(&count), "nvrtcGetNumSupportedArchs"));
    if (count < 1 || count > MOST_TARGETS)
        return FAIL(LATHE_ERROR_DRIVER, "NVRTC claims %d targets", count);
    TRY(check(work, nvrtc->targets(targets), "nvrtcGetSupportedArchs"));
    const int wanted =
        *asked || !device ? target_number(asked) : (int)device->entry->info.compute_capability;
    char list[MOST_TARGETS * TARGET_SIZE] = "";
    for (int i = 0; i < count; i++) {
        nearest = targets[i] <= wanted ? MAX(nearest, targets[i]) : nearest;
        snprintf(list + strlen(list), TARGET_SIZE, " sm_%d", targets[i]);
    }
    if (!nearest || (*asked && nearest != wanted))
        return FAIL(LATHE_ERROR_UNSUPPORTED, "NVRTC %d.%d has no target sm_%d; it has%s",
                    nvrtc->major, nvrtc->minor, wanted, list);
    if (*asked)
        memcpy(work->target, asked, sizeof work->target);
    else
        snprintf(work->target, sizeof work->target, nearest == wanted ? "sm_%d" : "compute_%d",
                 (uint16_t)nearest);
    return LATHE_OK;
}

static bool asks_for_relocatable(const char *const *options) {
    static const char *const spellings[] = {"-dc", "--device-c", "-rdc=true",
                                            "--relocatable-device-code=true"};
    for (; options && *options; options++)
        for (size_t i = 0; i < COUNT_OF(spellings); i++)
            if (strcmp(*options, spellings[i]) == 0)
                return true;
    return false;
}

static void add_options(session *work, const compiler_info *compiler,
                        const compile_request *request, bool links) {
    text *options = &work->options;
    const jit_options *jit = &request->jit;
    text_add_item(options, "--gpu-architecture=%s", work->target);
    text_add_item(options, "--device-as-default-execution-space");
    const bool asked = asks_for_relocatable(request->options);
    work->relocatable = links || asked;
    if (links && !asked)
        text_add_item(options, "--relocatable-device-code=true");
    if (has_own_cache(&work->nvrtc))
        text_add_item(options, "--no-cache");
    if (register_limit(jit))
        text_add_item(options, "--maxrregcount=%u", register_limit(jit));
    if (optimization_level(jit) >= 0)
        text_add_item(options, "--ptxas-options=-O%d", MIN(optimization_level(jit), 3));
    if (jit->flags & LATHE_BUILD_VERBOSE)
        text_add_item(options, "--ptxas-options=-v");
    if (jit->flags & LATHE_BUILD_QUIET)
        text_add_item(options, "--disable-warnings");
    for (const char *const *define = request->defines; define && *define; define++)
        if (define_is_option(request, *define))
            text_add_item(options, "--define-macro=%s", *define);
    if (!request->may_wait)
        text_add_item(options, "--define-macro=LATHE_NEVER_WAITS");
    for (const char *folder = NULL; (folder = text_next_item(request->folders, folder));)
        text_add_item(options, "--include-path=%s", folder);
    for (const char *const *option = request->options; option && *option; option++)
        text_add_item(options, "%s", *option);
    for (const char *folder = NULL; (folder = text_next_item(&compiler->system_folders, folder));)
        text_add_item(options, "--include-path=%s", folder);
}

static void list_header(session *work, const char *name, const char *contents) {
    text_append(&work->header_names, &name, sizeof name);
    text_append(&work->header_texts, &contents, sizeof contents);
}

static lathe_status list_headers(session *work, const compile_request *request) {
    const text *shields = &work->ahead.shields;
    text_truncate(&work->header_names, 0);
    text_truncate(&work->header_texts, 0);
    for (const char *item = NULL; (item = text_next_item(shields, item));) {
        const char *name = item;
        item = text_next_item(shields, item);
        list_header(work, name, item);
    }
    for (size_t i = 0; i < request->header_count; i++)
        if (!prelude_find_shield(&work->ahead, request->headers[i].name))
            list_header(work, request->headers[i].name, request->headers[i].text);
    TRY(text_status(&work->header_names));
    return text_status(&work->header_texts);
}

/* In place of any earlier one. */
static lathe_status create_program(session *work, const compile_request *request) {
    if (work->program)
        work->nvrtc.destroy(&work->program);
    work->program = NULL;
    TRY(prelude_write_source(&work->ahead, request, &work->source));
    TRY(list_headers(work, request));
    const size_t count = work->header_names.size / sizeof(const char *);
    TRY(check(work,
              work->nvrtc.create(&work->program, work->source.data, request->name, (int)count,
                                 (void *)work->header_texts.data, (void *)work->header_names.data),
              "nvrtcCreateProgram"));
    for (const char *const *name = request->instances; name && *name; name++)
        TRY(check(work, work->nvrtc.add_name(work->program, *name), "nvrtcAddNameExpression"));
    return LATHE_OK;
}

static lathe_status collect_output(session *work, const compile_request *request,
                                   program_image *image, text *info) {
    const nvrtc_api *nvrtc = &work->nvrtc;
    for (const char *const *name = request->instances; name && *name; name++) {
        const char *symbol;
        TRY(check(work, nvrtc->lowered_name(work->program, *name, &symbol), "nvrtcGetLoweredName"));
        text_add_item(&image->instances, "%s", *name);
        text_add_item(&image->instances, "%s", symbol);
    }
    TRY(text_status(&image->instances));
    text_add(&image->built_for, work->target);
    TRY(tool_fetch(work->program, nvrtc->cubin_size, nvrtc->cubin, false, &image->code));
    image->format = image->code.size ? LATHE_FORMAT_CUBIN : LATHE_FORMAT_PTX;
    text *ptx = image->code.size ? &work->ptx : &image->code;
    TRY(tool_fetch(work->program, nvrtc->ptx_size, nvrtc->ptx, true, ptx));
    if (!image->code.size)
        return FAIL(LATHE_ERROR_BUILD_FAILED, "with these options NVRTC gives no cubin and no PTX");
    if (image->format == LATHE_FORMAT_PTX) {
        image->jit = request->jit;
        image->jit.target[0] = '\0';
        image->relocatable = work->relocatable;
    }
    if (ptx->size && request->may_wait && !(request->jit.flags & LATHE_BUILD_QUIET))
        ptx_warn_of_early_loads(ptx->data, ptx->size, info);
    TRY(cuda_inspect(image));
    return work->ptx.size ? ptx_inspect(work->ptx.data, work->ptx.size, image) : LATHE_OK;
}

static lathe_status run(session *work, const backend_device *device, const compiler_info *compiler,
                        const compile_request *request, bool links, program_image *image,
                        build_messages *messages) {
    const nvrtc_api *nvrtc = &work->nvrtc;
    TRY(load_nvrtc(compiler->path, &work->nvrtc));
    TRY(choose_target(work, device, request->jit.target));
    start_nvrtc(nvrtc);
    add_options(work, compiler, request, links);
    int count;
    TRY(list_to_array(&work->options, &work->option_array, &count));
    int result, repairs = 0;
    do {
        TRY(create_program(work, request));
        result = nvrtc->compile(work->program, count, work->option_array);
        text_truncate(&work->log, 0);
        TRY(tool_fetch(work->program, nvrtc->log_size, nvrtc->log, true, &work->log));
    } while (result && repairs++ < MOST_REPAIRS &&
             prelude_repair(&work->ahead, compiler, request, text_string(&work->log)));
    if (result)
        toolkit_explain_missing_header(nvrtc->major, compiler, &work->log);
    if (result && !work->relocatable && strstr(text_string(&work->log), "kernel launch"))
        text_add(&work->log, "note: a kernel that launches kernels needs the option -rdc=true\n");
    text_append(result ? &messages->errors : &messages->info, work->log.data, work->log.size);
    if (result)
        return FAIL(result == NVRTC_OUT_OF_MEMORY    ? LATHE_ERROR_OUT_OF_MEMORY
                    : result == NVRTC_INVALID_OPTION ? LATHE_ERROR_INVALID
                                                     : LATHE_ERROR_BUILD_FAILED,
                    "NVRTC %d.%d failed with %s", nvrtc->major, nvrtc->minor,
                    nvrtc->error_name(result));
    return collect_output(work, request, image, &messages->info);
}

lathe_status nvrtc_compile(const backend_device *device, const compiler_info *compiler,
                           const compile_request *request, bool links, program_image *image,
                           build_messages *messages) {
    session work = {0};
    const lathe_status status = run(&work, device, compiler, request, links, image, messages);
    if (work.program)
        work.nvrtc.destroy(&work.program);
    text_free(&work.options);
    text_free(&work.ahead.repairs);
    text_free(&work.ahead.shields);
    text_free(&work.header_names);
    text_free(&work.header_texts);
    text_free(&work.source);
    text_free(&work.log);
    text_free(&work.ptx);
    free(work.option_array);
    return status;
}
