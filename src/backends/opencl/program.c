#include "backends/opencl/compile.h"
#include "backends/opencl/pocl/pocl.h"
#include "base/bytes.h"
#include "base/system/file.h"
#include "base/util.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { USUAL_BLOCK = 256 };

static lathe_status accept(backend_device *device, const lathe_program_desc *desc,
                           lathe_format *format) {
    const char *selector = device->entry->info.selector;
    if (*format == LATHE_FORMAT_PTX && !desc->format && opencl_is_nvidia(device))
        *format = LATHE_FORMAT_OPENCL_BINARY; /* which is what that driver's binaries are */
    if (*format != LATHE_FORMAT_SOURCE && *format != LATHE_FORMAT_OPENCL_BINARY)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "it is CUDA code (%s), and %s is an OpenCL device",
                    lathe_format_name(*format), selector);
    const char *option = desc->target                                       ? "a target"
                         : desc->threads_per_block                          ? "threads_per_block"
                         : desc->fallback                                   ? "a fallback strategy"
                         : desc->instances && *desc->instances              ? "a template instance"
                         : desc->max_registers && !opencl_is_nvidia(device) ? "max_registers"
                                                                            : NULL;
    if (option)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "%s is a CUDA option, and %s is an OpenCL device",
                    option, selector);
    return LATHE_OK;
}

static lathe_status find_compiler(backend_device *device, lathe_format format,
                                  compiler_info *found) {
    (void)format;
    const lathe_device_info *info = &device->entry->info;
    cl_bool available;
    cl_platform_id platform;
    char version[1024];
    TRY(OPENCL_CALL(clGetDeviceInfo, device->native, CL_DEVICE_COMPILER_AVAILABLE, sizeof available,
                    &available, NULL));
    if (!available)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "the driver of %s has no compiler", info->selector);
    TRY(OPENCL_CALL(clGetDeviceInfo, device->native, CL_DEVICE_PLATFORM, sizeof platform, &platform,
                    NULL));
    TRY(OPENCL_CALL(clGetPlatformInfo, platform, CL_PLATFORM_VERSION, sizeof version, version,
                    NULL));
    const char *const parts[] = {"opencl",
                                 info->platform,
                                 version,
                                 info->driver,
                                 info->name,
                                 environment_value("POCL_EXTRA_BUILD_FLAGS"),
                                 environment_value("AMD_OCL_BUILD_OPTIONS"),
                                 environment_value("AMD_OCL_BUILD_OPTIONS_APPEND")};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        hash_add_string(&found->identity, parts[i]);
    TRY(OPENCL_CALL(clGetDeviceInfo, device->native, CL_DEVICE_VERSION, sizeof version, version,
                    NULL));
    hash_add_string(&found->identity, version);
    return LATHE_OK;
}

static void unload(backend_program *program) {
    if (program->native)
        opencl.clReleaseProgram(program->native);
    text_free(&program->pocl_folder);
    free(program);
}

/* A caller's context may have other devices, each with a slot in these arrays. */
static lathe_status fetch_binary(const backend_program *program, text *code) {
    enum { MOST_DEVICES = 256 };
    cl_device_id devices[MOST_DEVICES];
    size_t sizes[MOST_DEVICES], bytes, ours = 0;
    char *binaries[MOST_DEVICES] = {0};
    TRY(OPENCL_CALL(clGetProgramInfo, program->native, CL_PROGRAM_DEVICES, sizeof devices, devices,
                    &bytes));
    const size_t count = bytes / sizeof *devices;
    while (ours + 1 < count && devices[ours] != program->device->native)
        ours++;
    TRY(OPENCL_CALL(clGetProgramInfo, program->native, CL_PROGRAM_BINARY_SIZES,
                    count * sizeof *sizes, sizes, NULL));
    binaries[ours] = text_extend(code, sizes[ours]);
    TRY(text_status(code));
    return OPENCL_CALL(clGetProgramInfo, program->native, CL_PROGRAM_BINARIES,
                       count * sizeof *binaries, binaries, NULL);
}

static lathe_status create_program(backend_device *device, backend_program **program) {
    *program = calloc(1, sizeof **program);
    if (!*program)
        return FAIL_NO_HOST_MEMORY();
    (*program)->device = device;
    return LATHE_OK;
}

/* Lists the kernels of a program that was built, or frees one that was not. */
static lathe_status hand_over(backend_program *program, lathe_status status, program_image *image,
                              backend_program **loaded) {
    if (status == LATHE_OK && !image->listed)
        status = opencl_list_kernels(program, image);
    if (status == LATHE_OK)
        *loaded = program;
    else
        unload(program);
    return status;
}

static lathe_status compile(backend_device *device, const compiler_info *compiler,
                            const compile_request *requests, size_t count, program_image *image,
                            build_messages *messages, backend_program **loaded) {
    (void)compiler;
    const lathe_device_info *info = &device->entry->info;
    TRY(pocl_check_compile(device));
    backend_program *program;
    TRY(create_program(device, &program));
    image->format = LATHE_FORMAT_OPENCL_BINARY;
    text_format(&image->built_for, "%s (%s %s)", info->name, info->platform, info->driver);
    lathe_status status = opencl_build_inputs(program, requests, count, messages);
    if (status == LATHE_OK)
        status = fetch_binary(program, &image->code);
    return hand_over(program, status, image, loaded);
}

/* PoCL ignores the length that it is given, and crashes on a binary that is cut short. Its format
 * is a header, then entries and kernels that each start with their size. */
static lathe_status inspect(program_image *image) {
    enum { KNOWN_VERSION = 9, BUILD_HASH_SIZE = 41, WORD = sizeof(uint64_t) };
    if (strcmp(text_string(&image->code), "poclbin") != 0)
        return LATHE_OK;
    byte_reader in = {(const unsigned char *)image->code.data, image->code.size, false};
    read_bytes(&in, sizeof "poclbin" + WORD);
    const uint32_t version = read_u32(&in), kernels = read_u32(&in);
    read_bytes(&in, WORD);
    const uint32_t entries = read_u32(&in);
    read_bytes(&in, BUILD_HASH_SIZE);
    for (uint64_t i = 0; version == KNOWN_VERSION && i < (uint64_t)entries + kernels && !in.failed;
         i++) {
        const uint64_t size = read_number(&in, WORD);
        read_bytes(&in, i < entries ? size : size - WORD);
    }
    return in.failed ? FAIL(LATHE_ERROR_INVALID, "the OpenCL binary is damaged or cut short")
                     : LATHE_OK;
}

static lathe_status load(backend_device *device, program_image *image, build_messages *messages,
                         backend_program **loaded) {
    backend_program *program;
    TRY(create_program(device, &program));
    lathe_status status = pocl_check_load(device, &image->code, &program->pocl_folder);
    if (status == LATHE_OK)
        status = opencl_build_binary(program, &image->code, messages);
    if (status == LATHE_ERROR_BUILD_FAILED && image->built_for.size)
        error_set("%s (the binary is for %s)", lathe_last_error(), image->built_for.data);
    return hand_over(program, status, image, loaded);
}

static lathe_status read_limits(cl_device_id device, cl_kernel kernel, kernel_limits *limits) {
    size_t threads;
    cl_ulong local_bytes, private_bytes;
    TRY(OPENCL_CALL(clGetKernelWorkGroupInfo, kernel, device, CL_KERNEL_WORK_GROUP_SIZE,
                    sizeof threads, &threads, NULL));
    TRY(OPENCL_CALL(clGetKernelWorkGroupInfo, kernel, device, CL_KERNEL_LOCAL_MEM_SIZE,
                    sizeof local_bytes, &local_bytes, NULL));
    TRY(OPENCL_CALL(clGetKernelWorkGroupInfo, kernel, device, CL_KERNEL_PRIVATE_MEM_SIZE,
                    sizeof private_bytes, &private_bytes, NULL));
    limits->max_block_size = (uint32_t)threads;
    limits->shared_bytes = (uint32_t)local_bytes;
    limits->private_bytes = (uint32_t)private_bytes;
    return LATHE_OK;
}

static lathe_status create_kernel(const text *pocl_folder, const char *symbol,
                                  backend_kernel **kernel) {
    const size_t size = pocl_folder->size + strlen(symbol) + sizeof "/";
    *kernel = calloc(1, sizeof **kernel + size);
    if (!*kernel)
        return FAIL_NO_HOST_MEMORY();
    if (pocl_folder->size)
        snprintf((*kernel)->pocl_folder, size, "%s/%s", pocl_folder->data, symbol);
    return LATHE_OK;
}

static lathe_status kernel_open(backend_program *program, const char *symbol, kernel_limits *limits,
                                backend_kernel **kernel) {
    cl_int result;
    cl_kernel native = opencl.clCreateKernel(program->native, symbol, &result);
    TRY(result == CL_INVALID_KERNEL_NAME ? LATHE_ERROR_NOT_FOUND
                                         : opencl_check(result, "clCreateKernel"));
    lathe_status status = read_limits(program->device->native, native, limits);
    /* NVIDIA answers 256 for any kernel, and then runs larger blocks if their registers fit. */
    if (opencl_is_nvidia(program->device))
        limits->max_block_size = program->device->entry->info.max_block_size;
    if (status == LATHE_OK)
        status = create_kernel(&program->pocl_folder, symbol, kernel);
    if (status == LATHE_OK)
        opencl_kernel_init(*kernel, native);
    else
        opencl.clReleaseKernel(native);
    return status;
}

static void kernel_close(backend_kernel *kernel) {
    opencl_kernel_destroy(kernel);
    free(kernel);
}

static void *program_native(backend_program *program) {
    return program->native;
}

static void *kernel_native(backend_kernel *kernel) {
    return kernel->native;
}

static lathe_status occupancy(backend_program *program, backend_kernel *kernel, size_t shared_bytes,
                              uint32_t *block_size, uint32_t *block_count) {
    enum { BLOCKS_PER_UNIT = 4 };
    const backend_device *device = program->device;
    const lathe_device_info *info = &device->entry->info;
    size_t largest, multiple;
    TRY(OPENCL_CALL(clGetKernelWorkGroupInfo, kernel->native, device->native,
                    CL_KERNEL_WORK_GROUP_SIZE, sizeof largest, &largest, NULL));
    TRY(OPENCL_CALL(clGetKernelWorkGroupInfo, kernel->native, device->native,
                    CL_KERNEL_PREFERRED_WORK_GROUP_SIZE_MULTIPLE, sizeof multiple, &multiple,
                    NULL));
    const size_t threads = MIN(largest, USUAL_BLOCK);
    *block_size =
        (uint32_t)(multiple && multiple < threads ? threads - threads % multiple : threads);
    const uint64_t fitting = info->max_shared_bytes / MAX(shared_bytes, 1);
    *block_count = info->compute_units * (uint32_t)MIN(fitting, BLOCKS_PER_UNIT);
    return LATHE_OK;
}

static const format_sign formats[] = {
    {LATHE_FORMAT_OPENCL_BINARY, .prefix = "\177ELF"},
    {LATHE_FORMAT_OPENCL_BINARY, .prefix = "BC\xc0\xde"},
    {LATHE_FORMAT_OPENCL_BINARY, .prefix = "poclbin"},
    {0},
};

const program_backend opencl_programs = {
    .clash_prefix = "_cl_", /* PoCL's */
    .stand_in = opencl_stand_in,
    .formats = formats,
    .accept = accept,
    .find_compiler = find_compiler,
    .compile = compile,
    .inspect = inspect,
    .load = load,
    .unload = unload,
    .kernel_open = kernel_open,
    .kernel_close = kernel_close,
    .occupancy = occupancy,
    .program_native = program_native,
    .kernel_native = kernel_native,
};
