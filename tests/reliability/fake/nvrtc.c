/* A fake NVRTC. */
#include "base/util.h"
#include "reliability/fake/code.h"
#include "reliability/fake/internal.h"

#include <string.h>

enum { OUT_OF_MEMORY = 1, INTERNAL_ERROR = 11 };

#define NVRTC_FAKE()                                                                               \
    FAKE_CALL();                                                                                   \
    if (injected != FAULT_NONE)                                                                    \
    return injected == FAULT_NO_MEMORY ? OUT_OF_MEMORY : INTERNAL_ERROR

typedef struct program {
    fake_object object;
    fake_code code;
} program;

static const int targets[] = {75, 80, 90};

static int fake_nvrtcVersion(int *major, int *minor) {
    NVRTC_FAKE();
    *major = machine.nvrtc_major;
    *minor = 0;
    return 0;
}

static const char *fake_nvrtcGetErrorString(int error) {
    return error == OUT_OF_MEMORY ? "NVRTC_ERROR_OUT_OF_MEMORY" : "NVRTC_ERROR_INTERNAL_ERROR";
}

static int fake_nvrtcGetNumSupportedArchs(int *count) {
    NVRTC_FAKE();
    *count = COUNT_OF(targets);
    return 0;
}

static int fake_nvrtcGetSupportedArchs(int *list) {
    NVRTC_FAKE();
    memcpy(list, targets, sizeof targets);
    return 0;
}

static int fake_nvrtcCreateProgram(program **made, const char *source, const char *name, int count,
                                   const char *const *headers, const char *const *names) {
    NVRTC_FAKE();
    *made = fake_create("nvrtcProgram", sizeof **made, NULL);
    fake_code_scan(&(*made)->code, source);
    return 0;
}

static int fake_nvrtcDestroyProgram(program **made) {
    FAKE_CALL();
    fake_release(*made, "nvrtcProgram");
    return injected == FAULT_NONE ? 0 : INTERNAL_ERROR;
}

static int fake_nvrtcAddNameExpression(program *made, const char *name) {
    NVRTC_FAKE();
    return 0;
}

static int fake_nvrtcGetLoweredName(program *made, const char *name, const char **symbol) {
    NVRTC_FAKE();
    *symbol = name;
    return 0;
}

static int fake_nvrtcCompileProgram(program *made, int count, const char *const *options) {
    NVRTC_FAKE();
    fake_use(made, "nvrtcProgram");
    return 0;
}

static size_t write_log(const fake_code *code, char out[MAX_CODE_BYTES]) {
    return (size_t)(stpcpy(out, "a remark\n") - out) + 1;
}

/* Defines the pair of functions that give one output. */
#define OUTPUT(name, write)                                                                        \
    static int fake_nvrtcGet##name##Size(const program *made, size_t *size) {                      \
        NVRTC_FAKE();                                                                              \
        char unused[MAX_CODE_BYTES];                                                               \
        *size = write(&made->code, unused);                                                        \
        return 0;                                                                                  \
    }                                                                                              \
    static int fake_nvrtcGet##name(const program *made, char *out) {                               \
        NVRTC_FAKE();                                                                              \
        write(&made->code, out);                                                                   \
        return 0;                                                                                  \
    }
OUTPUT(ProgramLog, write_log)
OUTPUT(PTX, fake_code_to_ptx)
OUTPUT(CUBIN, fake_code_to_cubin)

#define SYMBOL(name)                                                                               \
    { #name, (void (*)(void))fake_##name }

void *fake_nvrtc_symbol(const char *name) {
    static const fake_symbol symbols[] = {
        SYMBOL(nvrtcVersion),
        SYMBOL(nvrtcGetErrorString),
        SYMBOL(nvrtcGetNumSupportedArchs),
        SYMBOL(nvrtcGetSupportedArchs),
        SYMBOL(nvrtcCreateProgram),
        SYMBOL(nvrtcDestroyProgram),
        SYMBOL(nvrtcCompileProgram),
        SYMBOL(nvrtcGetProgramLogSize),
        SYMBOL(nvrtcGetProgramLog),
        SYMBOL(nvrtcGetPTXSize),
        SYMBOL(nvrtcGetPTX),
        SYMBOL(nvrtcGetCUBINSize),
        SYMBOL(nvrtcGetCUBIN),
        SYMBOL(nvrtcAddNameExpression),
        SYMBOL(nvrtcGetLoweredName),
    };
    return fake_find_symbol(symbols, COUNT_OF(symbols), name);
}
