/* What it costs to work across devices: from the first device named to each of the others.
 * Usage: devices FIRST OTHER... */
#include "common.h"

#include <math.h>

enum { LARGE = 256 << 20, SMALL = 4096, STEPS = 50, REPEATS = 5 };

typedef struct side {
    const char *selector;
    lathe_device *device;
    lathe_stream *stream;
    lathe_event *event;
    lathe_buffer *buffer;
} side;

static side open_side(const char *selector) {
    side it = {.selector = selector};
    MUST(lathe_device_open(selector, &it.device));
    MUST(lathe_stream_create(it.device, NULL, &it.stream));
    MUST(lathe_event_create(it.device, NULL, &it.event));
    MUST(lathe_buffer_create(
        it.stream, LATHE_BUFFER_DESC(.size = LARGE, .flags = LATHE_BUFFER_ZEROED), &it.buffer));
    return it;
}

static void close_side(const side *it) {
    lathe_buffer_release(it->buffer);
    lathe_event_release(it->event);
    lathe_stream_release(it->stream);
    lathe_device_release(it->device);
}

typedef void step_function(const side *first, const void *context);

/* Microseconds a step, until the first side's stream has ended: the median, after a first round. */
static double time_steps(step_function *step, int steps, const side *first, const void *context) {
    double times[1 + REPEATS];
    for (int repeat = 0; repeat <= REPEATS; repeat++) {
        const double start = now_us();
        for (int i = 0; i < steps; i++)
            step(first, context);
        MUST(lathe_stream_synchronize(first->stream));
        times[repeat] = (now_us() - start) / steps;
    }
    return median(times + 1, REPEATS);
}

static void copy_large(const side *first, const void *other) {
    MUST(lathe_buffer_copy(first->stream, ((const side *)other)->buffer, 0, first->buffer, 0,
                           LARGE));
}

static void copy_small(const side *first, const void *other) {
    MUST(lathe_buffer_copy(first->stream, ((const side *)other)->buffer, 0, first->buffer, 0,
                           SMALL));
}

static void wait_both_ways(const side *first, const void *context) {
    const side *other = context;
    MUST(lathe_event_record(first->event, first->stream));
    MUST(lathe_stream_wait(other->stream, first->event));
    MUST(lathe_event_record(other->event, other->stream));
    MUST(lathe_stream_wait(first->stream, other->event));
}

static void do_nothing(void *user) {
    (void)user;
}

static void call_back(const side *first, const void *context) {
    (void)context;
    MUST(lathe_stream_enqueue_callback(first->stream, do_nothing, NULL));
}

static void reduce(const side *first, const void *comm) {
    MUST(lathe_comm_all_reduce((lathe_comm *)comm, first->stream,
                               LATHE_COLLECTIVE(.to = first->buffer, .from = first->buffer,
                                                .from_offset = SMALL, .count = SMALL / 4,
                                                .type = LATHE_COMM_F32)));
}

static void launch(const side *first, const void *executable) {
    MUST(lathe_executable_launch((lathe_executable *)executable, first->stream));
}

/* In a group of one, a collective is a copy, so what differs is the cost of the timeout. */
static void time_collective(const side *first, double timeout) {
    lathe_comm *comm;
    if (lathe_comm_create(first->device, LATHE_COMM_DESC(.timeout_seconds = timeout), &comm))
        return;
    lathe_graph *graph;
    lathe_executable *executable;
    MUST(lathe_stream_begin_capture(first->stream));
    for (int i = 0; i < STEPS; i++)
        reduce(first, comm);
    MUST(lathe_stream_end_capture(first->stream, &graph));
    MUST(lathe_graph_instantiate(graph, &executable, NULL));
    const double plain = time_steps(reduce, STEPS, first, comm);
    printf("all-reduce of one rank, timeout %g s: %.1f us, or %.1f us in a graph\n", timeout, plain,
           time_steps(launch, 4, first, executable) / STEPS);
    lathe_executable_release(executable);
    lathe_graph_release(graph);
    lathe_comm_release(comm);
}

int main(int argc, char **argv) {
    if (argc < 3) {
        fprintf(stderr, "usage: %s FIRST OTHER...\n", argv[0]);
        return 2;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    const side first = open_side(argv[1]);
    printf("callback on %s: %.1f us\n", first.selector, time_steps(call_back, STEPS, &first, NULL));
    for (int i = 2; i < argc; i++) {
        const side other = open_side(argv[i]);
        bool direct;
        MUST(lathe_device_peer_access(first.device, other.device, &direct));
        printf("%s to %s, %s: ", first.selector, other.selector, direct ? "direct" : "staged");
        printf("%.1f GB/s, ", LARGE / 1e3 / time_steps(copy_large, 1, &first, &other));
        printf("%.1f us for 4 KiB, ", time_steps(copy_small, STEPS, &first, &other));
        printf("%.1f us a wait\n", time_steps(wait_both_ways, STEPS, &first, &other) / 2);
        close_side(&other);
    }
    time_collective(&first, 60);
    time_collective(&first, INFINITY);
    close_side(&first);
    return 0;
}
