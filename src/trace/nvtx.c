#include "trace/nvtx.h"

#include "base/dynlib.h"
#include "base/error.h"
#include "base/system/file.h"
#include "base/util.h"

#include <pthread.h>
#include <string.h>

enum { NVTX_VERSION = 3 };
enum { EXPORT_CALLBACKS = 1, EXPORT_VERSION = 3 };
enum { MODULE_CORE = 1, MODULE_COUNT = 7 };
enum { CORE_RANGE_PUSH = 9, CORE_RANGE_POP = 11, MOST_FUNCTIONS = 16 };

typedef void (*nvtx_function)(void);

/* For each module: how many functions it has, counting the unused number 0. */
static const unsigned function_counts[MODULE_COUNT] = {0, 16, 9, 15, 7, 16, 7};
static nvtx_function functions[MODULE_COUNT][MOST_FUNCTIONS];
static nvtx_function *slots[MODULE_COUNT][MOST_FUNCTIONS + 1];

static int get_module_table(int module, nvtx_function ***table, unsigned *count) {
    if (module < MODULE_CORE || module >= MODULE_COUNT)
        return 0;
    for (unsigned i = 1; i < function_counts[module]; i++)
        slots[module][i] = &functions[module][i];
    if (table)
        *table = slots[module];
    if (count)
        *count = function_counts[module];
    return 1;
}

static void note_tool_version(uint32_t version) {
    (void)version;
}

static const void *get_export_table(uint32_t id) {
    static const struct {
        size_t struct_size;
        int (*get_module_table)(int, nvtx_function ***, unsigned *);
    } callbacks = {sizeof callbacks, get_module_table};
    static const struct {
        size_t struct_size;
        uint32_t version, reserved;
        void (*note_tool_version)(uint32_t);
    } version = {sizeof version, NVTX_VERSION, 0, note_tool_version};
    if (id == EXPORT_CALLBACKS)
        return &callbacks;
    return id == EXPORT_VERSION ? &version : NULL;
}

#define TOOL_FUNCTIONS(X)                                                                          \
    X(REQUIRED, int, initialize, "InitializeInjectionNvtx2", (const void *(*)(uint32_t)))
typedef struct tool_api {
    TOOL_FUNCTIONS(DYNLIB_FIELD)
} tool_api;
#define DYNLIB_TABLE tool_api

static void attach_tool(void) {
    static const dynlib_symbol symbols[] = {TOOL_FUNCTIONS(DYNLIB_SYMBOL)};
    const char *path = environment_value("NVTX_INJECTION64_PATH");
    void *library;
    tool_api tool;
    error_mute();
    if (path && dynlib_open(path, &library) == LATHE_OK &&
        dynlib_bind(library, path, symbols, COUNT_OF(symbols), &tool) == LATHE_OK &&
        !tool.initialize(get_export_table))
        memset(functions, 0, sizeof functions);
    error_unmute();
}

static nvtx_function core_function(int id) {
    static pthread_once_t attached = PTHREAD_ONCE_INIT;
    pthread_once(&attached, attach_tool);
    return functions[MODULE_CORE][id];
}

void nvtx_push(const char *name) {
    const nvtx_function push = core_function(CORE_RANGE_PUSH);
    if (push)
        ((int (*)(const char *))push)(name);
}

void nvtx_pop(void) {
    const nvtx_function pop = core_function(CORE_RANGE_POP);
    if (pop)
        ((int (*)(void))pop)();
}
