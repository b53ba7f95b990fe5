/* Captures two launches as a graph, and replays it with a new argument each time. */
#include "check.h"

static const char source[] =
    "#include <lathe/kernel.h>\n"
    "LATHE_KERNEL void shift(LATHE_GLOBAL int *x) { *x *= 10; }\n"
    "LATHE_KERNEL void add(LATHE_GLOBAL int *x, int digit) { *x += digit; }\n";

int main(void) {
    lathe_device *device;
    lathe_stream *stream;
    lathe_program *program;
    lathe_kernel *shift, *add;
    lathe_buffer *x;
    check(lathe_device_open(NULL, &device));
    check(lathe_stream_create(device, NULL, &stream));
    check(lathe_program_build(device, LATHE_PROGRAM_DESC(.source = source), &program, NULL));
    check(lathe_program_kernel(program, "shift", &shift));
    check(lathe_program_kernel(program, "add", &add));
    check(lathe_buffer_create(
        stream, LATHE_BUFFER_DESC(.size = sizeof(int), .flags = LATHE_BUFFER_ZEROED), &x));

    lathe_graph *graph;
    lathe_node add_node;
    check(lathe_stream_begin_capture(stream));
    check(LATHE_LAUNCH(stream, shift, LATHE_THREADS(1), x));
    check(LATHE_LAUNCH(stream, add, LATHE_THREADS(1), x, 0));
    check(lathe_stream_last_node(stream, &add_node));
    check(lathe_stream_end_capture(stream, &graph));

    char drawing[1024];
    check(lathe_graph_to_dot(graph, drawing, sizeof drawing, NULL));
    fputs(drawing, stdout);

    lathe_executable *step;
    check(lathe_graph_instantiate(graph, &step, NULL));
    lathe_graph_release(graph);

    /* An update touches only later launches, so there is no need to wait between them. */
    for (int digit = 1; digit <= 5; digit++) {
        check(lathe_executable_update_launch(step, add_node, add, LATHE_THREADS(1),
                                             LATHE_ARGS(x, digit)));
        check(lathe_executable_launch(step, stream));
    }
    int result;
    check(lathe_buffer_read(stream, x, 0, &result, sizeof result));
    printf("x = %d\n", result);

    lathe_executable_release(step);
    lathe_buffer_release(x);
    lathe_program_release(program);
    lathe_stream_release(stream);
    lathe_device_release(device);
    return 0;
}
