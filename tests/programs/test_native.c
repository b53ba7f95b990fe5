/* A program's and a kernel's native handles, used through the driver as another library would. */
#include "backends/cuda/driver.h"
#include "backends/opencl/driver.h"
#include "helpers.h"

#include <string.h>

typedef struct foreign_launch {
    lathe_backend backend;
    void *program, *kernel, *memory;
} foreign_launch;

static lathe_status launch_on_cuda(void *stream, foreign_launch launch) {
    CUfunction found;
    TRY(CUDA_CALL(cuModuleGetFunction, &found, launch.program, "answer"));
    assert_ptr_equal(found, launch.kernel);
    const CUlaunchConfig config = {1, 1, 1, 1, 1, 1, .hStream = stream};
    return CUDA_CALL(cuLaunchKernelEx, &config, launch.kernel, (void *[]){&launch.memory}, NULL);
}

static lathe_status launch_on_opencl(void *queue, foreign_launch launch) {
    void *owner;
    const size_t one = 1;
    TRY(OPENCL_CALL(clGetKernelInfo, launch.kernel, CL_KERNEL_PROGRAM, sizeof owner, &owner, NULL));
    assert_ptr_equal(owner, launch.program);
    TRY(OPENCL_CALL(clSetKernelArg, launch.kernel, 0, sizeof launch.memory, &launch.memory));
    return OPENCL_CALL(clEnqueueNDRangeKernel, queue, launch.kernel, 1, NULL, &one, &one, 0, NULL,
                       NULL);
}

static lathe_status enqueue(void *stream, const void *state) {
    const foreign_launch *launch = state;
    return (launch->backend == LATHE_BACKEND_CUDA ? launch_on_cuda : launch_on_opencl)(stream,
                                                                                       *launch);
}

static void the_driver_launches_a_kernel_by_its_handle(void **state) {
    const fixture *f = *state;
    lathe_program *program = build(f, LATHE_PROGRAM_DESC(.source = ANSWER("42")), NULL);
    lathe_buffer *out = zeroed_buffer(f, sizeof(int32_t));
    foreign_launch launch = {.backend = f->info.backend};
    assert_ok(lathe_program_native(program, &launch.program));
    assert_ok(lathe_kernel_native(kernel_named(program, "answer"), &launch.kernel));
    assert_ok(lathe_buffer_native(out, &launch.memory, NULL));
    assert_ok(lathe_stream_enqueue_native(
        f->stream,
        LATHE_NATIVE_DESC(.enqueue = enqueue, .state = &launch, .state_size = sizeof launch)));
    assert_int_equal(read_int(f, out, 0), 42);
    lathe_buffer_release(out);
    assert_int_equal(take_answer(f, program), 42);
}

static void a_program_without_a_device_has_no_handles(void **state) {
    (void)state;
    NEED_NVRTC();
    lathe_program *program =
        build(NULL, LATHE_PROGRAM_DESC(.source = ANSWER("42"), .target = "sm_90"), NULL);
    void *handle;
    assert_fails(lathe_program_native(program, &handle), LATHE_ERROR_INVALID, "without a device");
    assert_fails(lathe_kernel_native(kernel_named(program, "answer"), &handle), LATHE_ERROR_INVALID,
                 "without a device");
    lathe_program_release(program);
}

/* Each is 1 if the compiler has it, or the subgroup's size. */
static const char abilities[] =
    "#ifdef __CUDACC__\n#define FP64 1\n#define FP16 1\n"
    "#else\n#define warpSize 0\n"
    "#ifdef cl_khr_fp64\n#define FP64 1\n#else\n#define FP64 0\n#endif\n"
    "#ifdef cl_khr_fp16\n#define FP16 1\n#else\n#define FP16 0\n#endif\n"
    "#endif\n" ANSWER("FP64 | FP16 << 1 | warpSize << 2");

static void the_features_are_those_of_the_compiler(void **state) {
    const fixture *f = *state;
    const int32_t seen = take_answer(f, build(f, LATHE_PROGRAM_DESC(.source = abilities), NULL));
    assert_int_equal(f->info.features & (LATHE_FEATURE_FP64 | LATHE_FEATURE_FP16), seen & 3);
    if (f->info.backend == LATHE_BACKEND_CUDA) {
        assert_int_equal(f->info.subgroup_size, seen >> 2);
        assert_string_equal(f->info.extensions, "");
        return;
    }
    if (f->info.compute_capability)
        assert_int_equal(f->info.subgroup_size, 32);
    assert_contains(f->info.extensions, "cl_khr_byte_addressable_store");
    assert_null(strstr(f->info.extensions, "  "));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_driver_launches_a_kernel_by_its_handle),
        cmocka_unit_test(a_program_without_a_device_has_no_handles),
        cmocka_unit_test(the_features_are_those_of_the_compiler),
    };
    return RUN_ON_EVERY_DEVICE(tests);
}
