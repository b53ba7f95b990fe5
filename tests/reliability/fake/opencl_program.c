/* The fake OpenCL driver's programs and kernels. A program's binary is its list of kernels. */
#include "reliability/fake/code.h"
#include "reliability/fake/opencl.h"

#include <string.h>

typedef struct program {
    fake_object object;
    cl_device_id device;
    fake_code code;
} program;

typedef struct kernel {
    fake_object object;
    fake_kernel code;
} kernel;

cl_program fake_clCreateProgramWithSource(cl_context context, cl_uint count, const char **sources,
                                          const size_t *lengths, cl_int *error) {
    OPENCL_FAKE_CREATE();
    program *made = fake_create("cl_program", sizeof *made, NULL);
    fake_code_scan(&made->code, sources[0]);
    return (cl_program)made;
}

cl_program fake_clCreateProgramWithBinary(cl_context context, cl_uint count,
                                          const cl_device_id *devices, const size_t *sizes,
                                          const unsigned char **binaries, cl_int *statuses,
                                          cl_int *error) {
    OPENCL_FAKE_CREATE();
    fake_require(sizes[0] == sizeof(fake_code), "the binary is damaged");
    program *made = fake_create("cl_program", sizeof *made, NULL);
    memcpy(&made->code, binaries[0], sizeof made->code);
    return (cl_program)made;
}

cl_int fake_clBuildProgram(cl_program handle, cl_uint count, const cl_device_id *devices,
                           const char *options, void (*notify)(cl_program, void *), void *user) {
    OPENCL_FAKE();
    ((program *)fake_use(handle, "cl_program"))->device = devices[0];
    return CL_SUCCESS;
}

cl_int fake_clCompileProgram(cl_program handle, cl_uint count, const cl_device_id *devices,
                             const char *options, cl_uint header_count, const cl_program *headers,
                             const char **names, void (*notify)(cl_program, void *), void *user) {
    OPENCL_FAKE();
    for (cl_uint i = 0; i < header_count; i++)
        fake_use(headers[i], "cl_program");
    return CL_SUCCESS;
}

cl_program fake_clLinkProgram(cl_context context, cl_uint count, const cl_device_id *devices,
                              const char *options, cl_uint input_count, const cl_program *inputs,
                              void (*notify)(cl_program, void *), void *user, cl_int *error) {
    OPENCL_FAKE_CREATE();
    program *made = fake_create("cl_program", sizeof *made, NULL);
    made->device = devices[0];
    made->code = ((program *)fake_use(inputs[0], "cl_program"))->code;
    return (cl_program)made;
}

cl_int fake_clReleaseProgram(cl_program handle) {
    OPENCL_FAKE_RELEASE(handle, "cl_program");
}

cl_int fake_clGetProgramBuildInfo(cl_program handle, cl_device_id device,
                                  cl_program_build_info what, QUERY_OUTPUT) {
    OPENCL_FAKE();
    fake_use(handle, "cl_program");
    return ANSWER_TEXT("a remark\n");
}

cl_int fake_clGetProgramInfo(cl_program handle, cl_program_info what, QUERY_OUTPUT) {
    OPENCL_FAKE();
    const program *asked = fake_use(handle, "cl_program");
    switch (what) {
    case CL_PROGRAM_DEVICES: return ANSWER(cl_device_id, asked->device);
    case CL_PROGRAM_BINARY_SIZES: return ANSWER(size_t, sizeof asked->code);
    case CL_PROGRAM_BINARIES:
        return fake_answer(&asked->code, sizeof asked->code, sizeof asked->code, *(void **)value,
                           NULL);
    default: return CL_INVALID_VALUE;
    }
}

static cl_kernel create_kernel(const fake_kernel *code) {
    kernel *made = fake_create("cl_kernel", sizeof *made, NULL);
    made->code = *code;
    return (cl_kernel)made;
}

cl_kernel fake_clCreateKernel(cl_program handle, const char *name, cl_int *error) {
    OPENCL_FAKE_CREATE();
    const fake_code *code = &((program *)fake_use(handle, "cl_program"))->code;
    for (unsigned i = 0; i < code->count; i++)
        if (!strcmp(code->kernels[i].name, name))
            return create_kernel(&code->kernels[i]);
    if (error)
        *error = CL_INVALID_KERNEL_NAME;
    return NULL;
}

cl_int fake_clCreateKernelsInProgram(cl_program handle, cl_uint capacity, cl_kernel *kernels,
                                     cl_uint *count) {
    OPENCL_FAKE();
    const fake_code *code = &((program *)fake_use(handle, "cl_program"))->code;
    for (unsigned i = 0; kernels && i < code->count; i++)
        kernels[i] = create_kernel(&code->kernels[i]);
    if (count)
        *count = code->count;
    return CL_SUCCESS;
}

cl_int fake_clReleaseKernel(cl_kernel handle) {
    OPENCL_FAKE_RELEASE(handle, "cl_kernel");
}

static const fake_kernel *code_of(cl_kernel handle) {
    return &((kernel *)fake_use(handle, "cl_kernel"))->code;
}

cl_int fake_clGetKernelInfo(cl_kernel handle, cl_kernel_info what, QUERY_OUTPUT) {
    OPENCL_FAKE();
    const fake_kernel *code = code_of(handle);
    return what == CL_KERNEL_NUM_ARGS ? ANSWER(cl_uint, code->param_count)
                                      : ANSWER_TEXT(code->name);
}

cl_int fake_clGetKernelArgInfo(cl_kernel handle, cl_uint index, cl_kernel_arg_info what,
                               QUERY_OUTPUT) {
    OPENCL_FAKE();
    static const char *const types[] = {[PARAM_IS_INT] = "int",
                                        [PARAM_IS_LONG] = "long",
                                        [PARAM_IS_POINTER] = "int*",
                                        [PARAM_IS_STRUCT] = "job"};
    const fake_param param = code_of(handle)->params[index];
    if (what == CL_KERNEL_ARG_ADDRESS_QUALIFIER)
        return ANSWER(cl_uint, param == PARAM_IS_POINTER ? CL_KERNEL_ARG_ADDRESS_GLOBAL
                                                         : CL_KERNEL_ARG_ADDRESS_PRIVATE);
    return ANSWER_TEXT(what == CL_KERNEL_ARG_TYPE_NAME ? types[param] : "p");
}

cl_int fake_clGetKernelWorkGroupInfo(cl_kernel handle, cl_device_id device,
                                     cl_kernel_work_group_info what, QUERY_OUTPUT) {
    OPENCL_FAKE();
    typedef size_t three_sizes[3];
    fake_use(handle, "cl_kernel");
    switch (what) {
    case CL_KERNEL_COMPILE_WORK_GROUP_SIZE: return ANSWER(three_sizes, 0);
    case CL_KERNEL_WORK_GROUP_SIZE: return ANSWER(size_t, 1024);
    case CL_KERNEL_PREFERRED_WORK_GROUP_SIZE_MULTIPLE: return ANSWER(size_t, 32);
    default: return ANSWER(cl_ulong, 0);
    }
}

cl_int fake_clSetKernelArg(cl_kernel handle, cl_uint index, size_t size, const void *value) {
    OPENCL_FAKE();
    if (code_of(handle)->params[index] == PARAM_IS_POINTER && value && *(const cl_mem *)value)
        fake_use(*(const cl_mem *)value, "cl_mem");
    return CL_SUCCESS;
}

cl_int fake_clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel handle, cl_uint dimensions,
                                   const size_t *offset, const size_t *global, const size_t *local,
                                   COMMAND_EVENTS) {
    OPENCL_FAKE();
    fake_use(handle, "cl_kernel");
    return ENQUEUED(queue);
}
