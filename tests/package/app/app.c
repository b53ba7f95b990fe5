/* An outside program, valid as C and as C++. It prints "lathe VERSION: 34 78". */
#include <lathe/lathe.h>
#include <stdio.h>

/* The library has functions of these names too, which must neither clash nor be replaced. */
int error_set = 1;
int embedded_text = 1;

static const char source[] = "#include <lathe/kernel.h>\n"
                             "LATHE_KERNEL void scale(LATHE_GLOBAL float *x, float factor) {\n"
                             "    x[lathe_global_id(0)] *= factor;\n"
                             "}\n";

int main(void) {
    const float row[] = {5, 6}, weights[] = {1, 2, 3, 4};
    float result[2];
    lathe_device *device = NULL;
    lathe_stream *stream = NULL;
    lathe_buffer *a = NULL, *b = NULL, *c = NULL;
    lathe_matmul *plan = NULL;
    lathe_program *program = NULL;
    lathe_kernel *scale = NULL;

    const bool failed =
        lathe_device_open(NULL, &device) || lathe_stream_create(device, NULL, &stream) ||
        lathe_buffer_create(stream, LATHE_BUFFER_DESC(.size = sizeof row, .data = row), &a) ||
        lathe_buffer_create(stream, LATHE_BUFFER_DESC(.size = sizeof weights, .data = weights),
                            &b) ||
        lathe_buffer_create(stream, LATHE_BUFFER_DESC(.size = sizeof result), &c) ||
        lathe_matmul_create(device, LATHE_MATMUL_DESC(.m = 1, .n = 2, .k = 2, .dtype = LATHE_F32),
                            &plan) ||
        lathe_program_build(device, LATHE_PROGRAM_DESC(.source = source), &program, NULL) ||
        lathe_program_kernel(program, "scale", &scale) ||
        lathe_matmul_run(plan, stream, LATHE_MATMUL_ARGS(.a = a, .b = b, .c = c), 1, 0) ||
        LATHE_LAUNCH(stream, scale, LATHE_THREADS(2), c, 2.0F) ||
        lathe_buffer_read(stream, c, 0, result, sizeof result);
    if (failed)
        fprintf(stderr, "%s\n", lathe_last_error());
    else
        printf("lathe %s: %g %g\n", lathe_version(), result[0], result[1]);

    lathe_program_release(program);
    lathe_matmul_release(plan);
    lathe_buffer_release(a);
    lathe_buffer_release(b);
    lathe_buffer_release(c);
    lathe_stream_release(stream);
    lathe_device_release(device);
    return failed;
}
