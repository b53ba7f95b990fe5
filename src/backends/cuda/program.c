#include "backends/cuda/compile/compile.h"
#include "backends/cuda/inspect.h"
#include "base/util.h"

#include <stdlib.h>
#include <string.h>

enum { HOPPER = 90 }; /* the first with clusters and dependent launch */

static lathe_status accept(backend_device *device, const lathe_program_desc *desc,
                           lathe_format *format) {
    (void)device, (void)desc;
    if (*format == LATHE_FORMAT_OPENCL_BINARY)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "it is an OpenCL binary, which CUDA cannot load");
    return LATHE_OK;
}

static lathe_status ask_signature(CUfunction function, kernel_record *kernel) {
    size_t count = 0, offset, sizes[OP_MAX_ARGS + 1];
    CUresult result = CUDA_SUCCESS;
    while (count < COUNT_OF(sizes) &&
           (result = cuda.cuFuncGetParamInfo(function, count, &offset, &sizes[count])) ==
               CUDA_SUCCESS)
        count++;
    if (result != CUDA_ERROR_INVALID_VALUE) /* which marks the end */
        TRY(cuda_check(result, "cuFuncGetParamInfo"));
    TRY(record_set_signature(kernel, count));
    for (size_t i = 0; i < count; i++)
        kernel->params[i].size = (uint32_t)sizes[i];
    return LATHE_OK;
}

static lathe_status add_function(CUfunction function, program_image *image) {
    const char *symbol;
    kernel_record *kernel;
    TRY(CUDA_CALL(cuFuncGetName, &symbol, function));
    return image_add_kernel(image, symbol, strlen(symbol), &kernel);
}

static lathe_status ask_kernels(CUmodule module, program_image *image) {
    unsigned count;
    TRY(CUDA_CALL(cuModuleGetFunctionCount, &count, module));
    CUfunction *functions = calloc((size_t)count + 1, sizeof *functions);
    if (!functions)
        return FAIL_NO_HOST_MEMORY();
    image_drop_kernels(image);
    lathe_status status =
        count ? CUDA_CALL(cuModuleEnumerateFunctions, functions, count, module) : LATHE_OK;
    for (unsigned i = 0; i < count && status == LATHE_OK; i++)
        status = add_function(functions[i], image);
    free(functions);
    image->listed = true;
    return status;
}

/* Drivers from 12.4 on can tell what the code did not: which member of a fatbin they took too. */
static lathe_status complete_kernels(CUmodule module, program_image *image) {
    if (!cuda.cuModuleEnumerateFunctions || !cuda.cuModuleGetFunctionCount || !cuda.cuFuncGetName ||
        !cuda.cuFuncGetParamInfo)
        return LATHE_OK;
    if (image->format == LATHE_FORMAT_FATBIN)
        TRY(ask_kernels(module, image));
    for (size_t i = 0; i < image->kernel_count; i++) {
        kernel_record *kernel = &image->kernels[i];
        CUfunction function;
        if (kernel->has_signature)
            continue;
        TRY(CUDA_CALL(cuModuleGetFunction, &function, module, text_string(&kernel->symbol)));
        TRY(ask_signature(function, kernel));
    }
    return LATHE_OK;
}

static void unload(backend_program *program) {
    cuda_scope scope;
    cuda_enter_to_release(program->device, &scope);
    cuda.cuModuleUnload(program->module);
    cuda_leave(&scope);
    free(program);
}

static lathe_status load(backend_device *device, program_image *image, build_messages *messages,
                         backend_program **loaded) {
    backend_program *program = calloc(1, sizeof *program);
    if (!program)
        return FAIL_NO_HOST_MEMORY();
    program->device = device;
    lathe_status status = driver_load_module(device, image, messages, &program->module);
    if (status != LATHE_OK) {
        free(program);
        return status;
    }
    cuda_scope scope;
    status = cuda_enter_relaxed(device, &scope);
    if (status == LATHE_OK) {
        status = complete_kernels(program->module, image);
        cuda_leave(&scope);
    }
    if (status == LATHE_OK)
        *loaded = program;
    else
        unload(program);
    return status;
}

static lathe_status get_attribute(CUfunction function, CUfunction_attribute attribute,
                                  uint32_t *value) {
    int number;
    TRY(CUDA_CALL(cuFuncGetAttribute, &number, attribute, function));
    *value = (uint32_t)number;
    return LATHE_OK;
}

/* With lazy loading, it is cuModuleGetFunction that loads the code. */
static lathe_status open_function(const backend_program *program, const char *symbol,
                                  kernel_limits *limits, backend_kernel *kernel) {
    CUfunction function;
    const CUresult result = cuda.cuModuleGetFunction(&function, program->module, symbol);
    TRY(result == CUDA_ERROR_NOT_FOUND ? LATHE_ERROR_NOT_FOUND
                                       : cuda_check(result, "cuModuleGetFunction"));
    TRY(cuda_kernel_init(kernel, program->device, function));
    limits->shared_bytes = kernel->static_shared_bytes;
    uint32_t compiled_for;
    TRY(get_attribute(function, CU_FUNC_ATTRIBUTE_PTX_VERSION, &compiled_for));
    limits->cannot_wait = compiled_for && compiled_for < HOPPER;
    TRY(get_attribute(function, CU_FUNC_ATTRIBUTE_NUM_REGS, &limits->registers));
    TRY(get_attribute(function, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, &limits->private_bytes));
    return get_attribute(function, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
                         &limits->max_block_size);
}

static lathe_status kernel_open(backend_program *program, const char *symbol, kernel_limits *limits,
                                backend_kernel **kernel) {
    *kernel = calloc(1, sizeof **kernel);
    if (!*kernel)
        return FAIL_NO_HOST_MEMORY();
    cuda_scope scope;
    lathe_status status = cuda_enter_relaxed(program->device, &scope);
    if (status == LATHE_OK) {
        status = open_function(program, symbol, limits, *kernel);
        cuda_leave(&scope);
    }
    if (status != LATHE_OK) {
        free(*kernel);
        *kernel = NULL;
    }
    return status;
}

static void kernel_close(backend_kernel *kernel) {
    free(kernel);
}

static void *program_native(backend_program *program) {
    return program->module;
}

static void *kernel_native(backend_kernel *kernel) {
    return kernel->function;
}

static lathe_status occupancy(backend_program *program, backend_kernel *kernel, size_t shared_bytes,
                              uint32_t *block_size, uint32_t *block_count) {
    cuda_scope scope;
    TRY(cuda_enter_relaxed(program->device, &scope));
    int blocks = 0, threads = 0;
    const lathe_status status = CUDA_CALL(cuOccupancyMaxPotentialBlockSize, &blocks, &threads,
                                          kernel->function, NULL, shared_bytes, 0);
    cuda_leave(&scope);
    *block_size = (uint32_t)threads;
    *block_count = (uint32_t)blocks;
    return status;
}

static lathe_status global(backend_program *program, const char *symbol, void **handle,
                           size_t *size) {
    cuda_scope scope;
    TRY(cuda_enter_relaxed(program->device, &scope));
    CUdeviceptr address = 0;
    const CUresult result = cuda.cuModuleGetGlobal(&address, size, program->module, symbol);
    cuda_leave(&scope);
    *handle = (void *)(uintptr_t)address;
    return result == CUDA_ERROR_NOT_FOUND ? LATHE_ERROR_NOT_FOUND
                                          : cuda_check(result, "cuModuleGetGlobal");
}

static uint32_t largest_cluster(const backend_entry *device) {
    enum { LARGEST_CLUSTER = 16 };
    return device->info.compute_capability >= HOPPER ? LARGEST_CLUSTER : 0;
}

const program_backend cuda_programs = {
    .needs_no_device = true,
    .has_dynamic_shared = true,
    .has_cooperative_launch = true,
    .libc_folder = "libc/",
    .clash_prefix = CUDA_CLASH_PREFIX,
    .stand_in = cuda_stand_in,
    .formats = cuda_formats,
    .largest_cluster = largest_cluster,
    .check_options = cuda_check_options,
    .check_target = cuda_check_target,
    .accept = accept,
    .find_compiler = cuda_find_compiler,
    .compile = cuda_compile,
    .inspect = cuda_inspect,
    .load = load,
    .unload = unload,
    .kernel_open = kernel_open,
    .kernel_close = kernel_close,
    .occupancy = occupancy,
    .program_native = program_native,
    .kernel_native = kernel_native,
    .global = global,
    .texture_bind = cuda_texture_bind,
    .texture_create = cuda_texture_create,
    .texture_destroy = cuda_texture_destroy,
};
