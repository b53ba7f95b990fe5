/* Usage: profiling WIDTH...
 *
 * What a profile costs, and how near its times come to the truth. A step is an executable with a
 * chain of matmuls, each of one row by frozen weights of WIDTH x WIDTH, as in decoding. */
#include "common.h"

enum { NODES = 128, WEIGHTS = 8, STEPS = 32, ROUNDS = 3, BURST = 100, BURSTS = 51 };
enum { WIDEST = 16384 };

static lathe_buffer *new_zeros(lathe_stream *stream, size_t size) {
    lathe_buffer *buffer;
    MUST(lathe_buffer_create(stream, LATHE_BUFFER_DESC(.size = size, .flags = LATHE_BUFFER_ZEROED),
                             &buffer));
    return buffer;
}

static lathe_executable *record_step(lathe_stream *stream, int64_t width) {
    const size_t row_bytes = 2 * (size_t)width;
    lathe_buffer *rows[] = {new_zeros(stream, row_bytes), new_zeros(stream, row_bytes)};
    lathe_buffer *weights[WEIGHTS];
    for (int i = 0; i < WEIGHTS; i++) {
        weights[i] = new_zeros(stream, row_bytes * (size_t)width);
        MUST(lathe_buffer_freeze(weights[i]));
    }
    lathe_matmul *plan;
    MUST(lathe_matmul_create(lathe_stream_device(stream),
                             LATHE_MATMUL_DESC(.m = 1, .n = width, .k = width, .dtype = LATHE_BF16),
                             &plan));
    MUST(lathe_stream_begin_capture(stream));
    for (int i = 0; i < NODES; i++)
        MUST(lathe_matmul_run(
            plan, stream,
            LATHE_MATMUL_ARGS(.a = rows[i % 2], .b = weights[i % WEIGHTS], .c = rows[1 - i % 2]), 1,
            0));
    lathe_graph *graph;
    lathe_executable *step;
    MUST(lathe_stream_end_capture(stream, &graph));
    MUST(lathe_graph_instantiate(graph, &step, NULL));
    lathe_graph_release(graph);
    lathe_matmul_release(plan);
    for (int i = 0; i < WEIGHTS; i++)
        lathe_buffer_release(weights[i]);
    lathe_buffer_release(rows[0]);
    lathe_buffer_release(rows[1]);
    return step;
}

/* Microseconds a step, by the host's clock. */
static double time_steps(lathe_stream *stream, lathe_executable *step) {
    double times[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        const double began = now_us();
        for (int i = 0; i < STEPS; i++)
            MUST(lathe_executable_launch(step, stream));
        MUST(lathe_stream_synchronize(stream));
        times[round] = (now_us() - began) / STEPS;
    }
    return median(times, ROUNDS);
}

static lathe_profile_entry first_entry(const lathe_profile *profile, lathe_profile_kind kind) {
    lathe_profile_entry entry = {.struct_size = sizeof entry};
    size_t index = 0;
    do
        MUST(lathe_profile_get_entry(profile, index++, &entry));
    while (entry.kind != kind);
    return entry;
}

static void compare_steps(lathe_stream *stream, int64_t width) {
    lathe_executable *step = record_step(stream, width);
    lathe_profile *profile;
    const double off = time_steps(stream, step);
    MUST(lathe_profile_begin(NULL, &profile));
    const double on = time_steps(stream, step);
    MUST(lathe_profile_end(profile));
    const lathe_profile_entry matmuls = first_entry(profile, LATHE_PROFILE_WORK);
    printf("a node of width %lld: %.2f us off, %.2f us on, %.2f us in the profile, "
           "which gives a slowdown of %.1f%%\n",
           (long long)width, off / NODES, on / NODES, matmuls.device_us / (double)matmuls.calls,
           100 * first_entry(profile, LATHE_PROFILE_EXECUTABLE).slowdown);
    lathe_profile_release(profile);
    lathe_executable_release(step);
}

/* Microseconds of the host's time. */
static double time_launch(lathe_stream *stream, lathe_kernel *kernel, lathe_buffer *word) {
    double times[BURSTS];
    for (int burst = 0; burst < BURSTS; burst++) {
        const double began = now_us();
        for (int i = 0; i < BURST; i++)
            MUST(LATHE_LAUNCH(stream, kernel, LATHE_THREADS(1), word));
        times[burst] = (now_us() - began) / BURST;
        MUST(lathe_stream_synchronize(stream));
    }
    return median(times, BURSTS);
}

static void compare_launches(lathe_stream *stream) {
    static const char source[] = "#include <lathe/kernel.h>\n"
                                 "LATHE_KERNEL void count(LATHE_GLOBAL int *word) { ++*word; }\n";
    lathe_program *program;
    lathe_kernel *kernel;
    lathe_profile *profile;
    lathe_buffer *word = new_zeros(stream, sizeof(int32_t));
    MUST(lathe_program_build(lathe_stream_device(stream), LATHE_PROGRAM_DESC(.source = source),
                             &program, NULL));
    MUST(lathe_program_kernel(program, "count", &kernel));
    const double off = time_launch(stream, kernel, word);
    MUST(lathe_profile_begin(NULL, &profile));
    printf("a launch on a stream: %.2f us off, %.2f us on\n", off,
           time_launch(stream, kernel, word));
    lathe_profile_release(profile);
    lathe_program_release(program);
    lathe_buffer_release(word);
}

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        const long width = strtol(argv[i], NULL, 10);
        if (width < 1 || width > WIDEST) {
            fprintf(stderr, "usage: profiling WIDTH..., each from 1 to %d\n", WIDEST);
            return 2;
        }
    }
    lathe_device *device;
    lathe_stream *stream;
    MUST(lathe_device_open(NULL, &device));
    MUST(lathe_stream_create(device, NULL, &stream));
    for (int i = 1; i < argc; i++)
        compare_steps(stream, strtol(argv[i], NULL, 10));
    compare_launches(stream);
    lathe_stream_release(stream);
    lathe_device_release(device);
    return 0;
}
