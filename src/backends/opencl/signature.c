#include "backends/opencl/compile.h"
#include "base/util.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_NAME = 1024, LARGEST_STRUCT = 4096 };

/* "float", "uint4". Leaves the parameter alone for any other type. */
static void classify(const char *type, param *found) {
    static const struct {
        const char *name;
        uint32_t size;
        param_kind kind;
    } numbers[] = {
#define INTEGERS(name, bits)                                                                       \
    {#name, (bits) / 8, PARAM_INTEGER}, {"u" #name, (bits) / 8, PARAM_INTEGER},                    \
        {"unsigned " #name, (bits) / 8, PARAM_INTEGER},                                            \
        {"int" #bits "_t", (bits) / 8, PARAM_INTEGER},                                             \
        {"uint" #bits "_t", (bits) / 8, PARAM_INTEGER}
        INTEGERS(char, 8),          INTEGERS(short, 16),           INTEGERS(int, 32),
        INTEGERS(long, 64),         {"half", 2, PARAM_VALUE},      {"float", 4, PARAM_FLOAT},
        {"double", 8, PARAM_FLOAT}, {"lathe_f16", 2, PARAM_VALUE}, {"lathe_bf16", 2, PARAM_VALUE},
    };
    static const char *const widths[] = {
        [1] = "", [2] = "2", [3] = "3", [4] = "4", [8] = "8", [16] = "16"};
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        for (uint32_t lanes = 1; lanes < COUNT_OF(widths) && starts_with(type, numbers[i].name);
             lanes++)
            if (widths[lanes] && strcmp(type + strlen(numbers[i].name), widths[lanes]) == 0) {
                found->kind = lanes == 1 ? numbers[i].kind : PARAM_VALUE;
                found->size = numbers[i].size * (lanes == 3 ? 4 : lanes);
            }
}

/* No call gives a struct's size, but a driver that checks it accepts only one. */
static uint32_t probe_size(cl_kernel kernel, cl_uint index) {
    static const char zeros[LARGEST_STRUCT + 1];
    for (uint32_t size = 1; size <= LARGEST_STRUCT; size++) {
        const cl_int result = opencl.clSetKernelArg(kernel, index, size, zeros);
        if (result == CL_SUCCESS)
            return opencl.clSetKernelArg(kernel, index, size + 1, zeros) == CL_INVALID_ARG_SIZE
                       ? size
                       : 0;
        if (result != CL_INVALID_ARG_SIZE)
            break;
    }
    return 0;
}

static lathe_status describe_param(cl_kernel kernel, cl_uint index, param *found) {
    cl_kernel_arg_address_qualifier space;
    char type[LONGEST_NAME], name[LONGEST_NAME];
    cl_int result = opencl.clGetKernelArgInfo(kernel, index, CL_KERNEL_ARG_ADDRESS_QUALIFIER,
                                              sizeof space, &space, NULL);
    if (result == CL_SUCCESS)
        result = opencl.clGetKernelArgInfo(kernel, index, CL_KERNEL_ARG_TYPE_NAME, sizeof type,
                                           type, NULL);
    if (result == CL_SUCCESS)
        result =
            opencl.clGetKernelArgInfo(kernel, index, CL_KERNEL_ARG_NAME, sizeof name, name, NULL);
    if (result == CL_KERNEL_ARG_INFO_NOT_AVAILABLE || result == CL_INVALID_VALUE)
        return LATHE_OK;
    TRY(opencl_check(result, "clGetKernelArgInfo"));

    snprintf(found->label, sizeof found->label, "%.24s %.30s", type, name);
    const bool is_value = space == CL_KERNEL_ARG_ADDRESS_PRIVATE;
    if (!strchr(type, '*') && (strcmp(type, "sampler_t") == 0 || strcmp(type, "queue_t") == 0 ||
                               (starts_with(type, "image") && ends_with(type, "_t"))))
        found->kind = PARAM_OPAQUE;
    else
        found->kind = is_value                               ? PARAM_VALUE
                      : space == CL_KERNEL_ARG_ADDRESS_LOCAL ? PARAM_LOCAL
                                                             : PARAM_POINTER;
    if (found->kind == PARAM_VALUE)
        classify(type, found);
    if (found->kind == PARAM_VALUE && !found->size)
        found->size = probe_size(kernel, index);
    return LATHE_OK;
}

static lathe_status describe_kernel(const backend_program *program, cl_kernel kernel,
                                    program_image *image) {
    char name[LONGEST_NAME];
    cl_uint count;
    size_t required[3] = {0};
    kernel_record *record;
    TRY(OPENCL_CALL(clGetKernelInfo, kernel, CL_KERNEL_FUNCTION_NAME, sizeof name, name, NULL));
    TRY(OPENCL_CALL(clGetKernelInfo, kernel, CL_KERNEL_NUM_ARGS, sizeof count, &count, NULL));
    TRY(OPENCL_CALL(clGetKernelWorkGroupInfo, kernel, program->device->native,
                    CL_KERNEL_COMPILE_WORK_GROUP_SIZE, sizeof required, required, NULL));
    TRY(image_add_kernel(image, name, strlen(name), &record));
    for (size_t axis = 0; axis < 3; axis++)
        record->limits.required_block[axis] = (uint32_t)required[axis];
    TRY(record_set_signature(record, count));
    for (cl_uint i = 0; i < count; i++)
        TRY(describe_param(kernel, i, &record->params[i]));
    return LATHE_OK;
}

lathe_status opencl_list_kernels(const backend_program *program, program_image *image) {
    cl_uint count = 0;
    TRY(OPENCL_CALL(clCreateKernelsInProgram, program->native, 0, NULL, &count));
    cl_kernel *kernels = calloc((size_t)count + 1, sizeof *kernels);
    if (!kernels)
        return FAIL_NO_HOST_MEMORY();
    lathe_status status =
        count ? OPENCL_CALL(clCreateKernelsInProgram, program->native, count, kernels, NULL)
              : LATHE_OK;
    const bool created = status == LATHE_OK;
    for (cl_uint i = 0; created && i < count; i++) {
        if (status == LATHE_OK)
            status = describe_kernel(program, kernels[i], image);
        opencl.clReleaseKernel(kernels[i]);
    }
    free(kernels);
    image->listed = true;
    return status;
}
