/* Builds a kernel that serves CUDA and OpenCL alike, and runs it on the best device. */
#include "check.h"

static const char source[] =
    "#include <lathe/kernel.h>\n"
    "LATHE_KERNEL void axpy(LATHE_GLOBAL float *y, LATHE_GLOBAL const float *x, float a) {\n"
    "    const size_t i = lathe_global_id(0);\n"
    "    y[i] += a * x[i];\n"
    "}\n";

int main(void) {
    lathe_device *device;
    lathe_stream *stream;
    check(lathe_device_open(NULL, &device)); /* or "cuda:0", "opencl:1", a PCI address, a UUID */
    check(lathe_stream_create(device, NULL, &stream));

    lathe_program *program;
    lathe_kernel *axpy;
    check(lathe_program_build(device, LATHE_PROGRAM_DESC(.source = source), &program, NULL));
    check(lathe_program_kernel(program, "axpy", &axpy));

    const float x_values[4] = {1, 2, 3, 4};
    float y_values[4] = {10, 20, 30, 40};
    const size_t size = sizeof y_values;
    lathe_buffer *x, *y;
    check(lathe_buffer_create(stream, LATHE_BUFFER_DESC(.size = size, .data = x_values), &x));
    check(lathe_buffer_create(stream, LATHE_BUFFER_DESC(.size = size, .data = y_values), &y));

    check(LATHE_LAUNCH(stream, axpy, LATHE_THREADS(4), y, x, 0.5f));
    check(lathe_buffer_read(stream, y, 0, y_values, size));
    printf("y = %g %g %g %g\n", y_values[0], y_values[1], y_values[2], y_values[3]);

    /* In any order. */
    lathe_device_release(device);
    lathe_stream_release(stream);
    lathe_program_release(program);
    lathe_buffer_release(x);
    lathe_buffer_release(y);
    return 0;
}
