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
    lathe_graph *graph = NULL;
    lathe_executable *step = NULL;
    lathe_node cleared = 0, product = 0;

    const bool failed =
        lathe_device_open(NULL, &device) || lathe_stream_create(device, NULL, &stream) ||
        lathe_buffer_create(stream, LATHE_BUFFER_DESC(.size = sizeof row, .data = row), &a) ||
        lathe_buffer_create(stream, LATHE_BUFFER_DESC(.size = sizeof weights, .data = weights),
                            &b) ||
        lathe_buffer_create(stream, LATHE_BUFFER_DESC(.size = sizeof result), &c) ||
        lathe_matmul_create(device, LATHE_MATMUL_DESC(.m = 1, .n = 2, .k = 2, .dtype = LATHE_F32),
                            &plan) ||
        lathe_program_build(device, LATHE_PROGRAM_DESC(.source = source), &program, NULL) ||
        lathe_program_kernel(program, "scale", &scale) || lathe_graph_create(device, &graph) ||
        lathe_graph_add_fill(graph, NULL, c, 0, sizeof result, "", 1, &cleared) ||
        lathe_graph_add_matmul(graph, LATHE_AFTER(cleared), plan,
                               LATHE_MATMUL_ARGS(.a = a, .b = b, .c = c), 1, 1, &product) ||
        lathe_graph_add_launch(graph, LATHE_AFTER(cleared, product), scale, LATHE_THREADS(2),
                               LATHE_ARGS(c, 0.5F), NULL) ||
        lathe_graph_instantiate(graph, &step, NULL) || lathe_executable_launch(step, stream) ||
        lathe_matmul_run(plan, stream, LATHE_MATMUL_ARGS(.a = a, .b = b, .c = c), 0.5F, 1) ||
        LATHE_LAUNCH(stream, scale, LATHE_THREADS(2), c, 2.0F) ||
        lathe_buffer_read(stream, c, 0, result, sizeof result);
    if (failed)
        fprintf(stderr, "%s\n", lathe_last_error());
    else
        printf("lathe %s: %g %g\n", lathe_version(), result[0], result[1]);

    lathe_executable_release(step);
    lathe_graph_release(graph);
    lathe_program_release(program);
    lathe_matmul_release(plan);
    lathe_buffer_release(a);
    lathe_buffer_release(b);
    lathe_buffer_release(c);
    lathe_stream_release(stream);
    lathe_device_release(device);
    return failed;
}
