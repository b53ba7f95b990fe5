/* The driver's own compiler and loader, with their options and logs. */
#include "backends/cuda/compile/compile.h"

#include <stdlib.h>
#include <string.h>

enum { FIRST_LOG_SIZE = 1 << 14, LAST_LOG_SIZE = 1 << 26, MOST_OPTIONS = 12 };

typedef struct jit_call {
    CUjit_option keys[MOST_OPTIONS];
    void *values[MOST_OPTIONS];
    unsigned count;
    char *info, *errors;
    size_t log_size;
} jit_call;

static void set(jit_call *call, CUjit_option key, uintptr_t value) {
    call->keys[call->count] = key;
    call->values[call->count++] = (void *)value;
}

static uintptr_t driver_target(const char *target) {
    enum { ACCELERATED = 0x10000, FAMILY = 0x20000 };
    return (uintptr_t)target_number(target) + (ends_with(target, "a")   ? ACCELERATED
                                               : ends_with(target, "f") ? FAMILY
                                                                        : 0);
}

/* Free call->info afterwards. */
static lathe_status prepare(jit_call *call, const jit_options *jit, size_t log_size) {
    *call = (jit_call){.info = calloc(2, log_size + 1), .log_size = log_size};
    if (!call->info)
        return FAIL_NO_HOST_MEMORY();
    call->errors = call->info + log_size + 1;
    set(call, CU_JIT_INFO_LOG_BUFFER, (uintptr_t)call->info);
    set(call, CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES, log_size);
    set(call, CU_JIT_ERROR_LOG_BUFFER, (uintptr_t)call->errors);
    set(call, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, log_size);
    if (jit->max_registers)
        set(call, CU_JIT_MAX_REGISTERS, jit->max_registers);
    if (jit->threads_per_block)
        set(call, CU_JIT_THREADS_PER_BLOCK, jit->threads_per_block);
    if (optimization_level(jit) >= 0)
        set(call, CU_JIT_OPTIMIZATION_LEVEL, (uintptr_t)optimization_level(jit));
    if (jit->target[0])
        set(call, CU_JIT_TARGET, driver_target(jit->target));
    if (jit->flags & LATHE_BUILD_VERBOSE)
        set(call, CU_JIT_LOG_VERBOSE, 1);
    return LATHE_OK;
}

/* Keeps the logs, unless the driver may have cut one and a larger buffer is worth another try. */
static bool finish(jit_call *call, build_messages *messages) {
    const size_t nearly_full = call->log_size - call->log_size / 8;
    const bool whole = call->log_size >= LAST_LOG_SIZE ||
                       (strlen(call->info) < nearly_full && strlen(call->errors) < nearly_full);
    if (whole && *call->info)
        text_format(&messages->info, "%s\n", call->info);
    if (whole && *call->errors)
        text_format(&messages->errors, "%s\n", call->errors);
    free(call->info);
    return whole;
}

static lathe_status check_build(CUresult result, const char *tried) {
    switch (result) {
    case CUDA_ERROR_INVALID_IMAGE:
    case CUDA_ERROR_INVALID_PTX:
    case CUDA_ERROR_INVALID_SOURCE:
    case CUDA_ERROR_NO_BINARY_FOR_GPU:
    case CUDA_ERROR_NOT_FOUND:
        return FAIL(LATHE_ERROR_BUILD_FAILED, "%s failed with %s", tried, cuda_error_name(result));
    case CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
        return FAIL(LATHE_ERROR_BUILD_FAILED,
                    "%s failed with %s: the PTX is newer than the driver (CUDA %d.%d); compile it "
                    "to a cubin, or update the driver",
                    tried, cuda_error_name(result), cuda.version / 1000, cuda.version % 1000 / 10);
    default: return cuda_check(result, tried);
    }
}

static CUjitInputType input_type(const link_input *input) {
    switch (input->format) {
    case LATHE_FORMAT_PTX: return CU_JIT_INPUT_PTX;
    case LATHE_FORMAT_CUBIN: return CU_JIT_INPUT_CUBIN;
    case LATHE_FORMAT_FATBIN: return CU_JIT_INPUT_FATBINARY;
    default: return is_archive(input->code) ? CU_JIT_INPUT_LIBRARY : CU_JIT_INPUT_OBJECT;
    }
}

static lathe_status link_once(jit_call *call, const link_input *inputs, size_t count, text *cubin) {
    CUlinkState linker;
    TRY(CUDA_CALL(cuLinkCreate, call->count, call->keys, call->values, &linker));
    void *bytes = NULL;
    size_t size = 0;
    lathe_status status = LATHE_OK;
    for (const link_input *input = inputs; input < inputs + count && status == LATHE_OK; input++)
        status = check_build(cuda.cuLinkAddData(linker, input_type(input), input->code->data,
                                                link_input_size(input), input->name, 0, NULL, NULL),
                             "cuLinkAddData");
    if (status == LATHE_OK)
        status = check_build(cuda.cuLinkComplete(linker, &bytes, &size), "cuLinkComplete");
    text_truncate(cubin, 0);
    if (status == LATHE_OK)
        text_append(cubin, bytes, size);
    cuda.cuLinkDestroy(linker);
    return status == LATHE_OK ? text_status(cubin) : status;
}

lathe_status driver_link(const backend_device *device, const link_input *inputs, size_t count,
                         const jit_options *jit, text *cubin, build_messages *messages) {
    cuda_scope scope;
    TRY(cuda_enter_relaxed(device, &scope));
    jit_call call;
    lathe_status status;
    for (size_t size = FIRST_LOG_SIZE; (status = prepare(&call, jit, size)) == LATHE_OK;
         size *= 16) {
        status = link_once(&call, inputs, count, cubin);
        if (finish(&call, messages))
            break;
    }
    cuda_leave(&scope);
    return status;
}

lathe_status driver_load_module(const backend_device *device, const program_image *image,
                                build_messages *messages, CUmodule *module) {
    const jit_options *jit = image->format == LATHE_FORMAT_CUBIN ? &(jit_options){0} : &image->jit;
    cuda_scope scope;
    TRY(cuda_enter_relaxed(device, &scope));
    jit_call call;
    lathe_status status;
    for (size_t size = FIRST_LOG_SIZE; (status = prepare(&call, jit, size)) == LATHE_OK;
         size *= 16) {
        if (jit->fallback)
            set(&call, CU_JIT_FALLBACK_STRATEGY,
                jit->fallback == LATHE_FALLBACK_PTX ? CU_PREFER_PTX : CU_PREFER_BINARY);
        status = check_build(
            cuda.cuModuleLoadDataEx(module, image->code.data, call.count, call.keys, call.values),
            "cuModuleLoadDataEx");
        if (finish(&call, messages))
            break;
        if (status == LATHE_OK)
            cuda.cuModuleUnload(*module);
    }
    cuda_leave(&scope);
    if (status == LATHE_ERROR_BUILD_FAILED)
        error_set("%s (the %s is for %s, and the device is sm_%u)", lathe_last_error(),
                  lathe_format_name(image->format),
                  image->built_for.size ? image->built_for.data : "an unknown target",
                  device->entry->info.compute_capability);
    return status;
}
