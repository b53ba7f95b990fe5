/* A pipeline over two devices. While one batch is copied across, the first device works on the next
 * and the second on the one before. Each side has two buffers, and only events keep them in order.
 *
 *   pipeline [FIRST SECOND]      (selectors; by default the best device, opened twice) */
#include "check.h"

#include <string.h>
#include <time.h>

enum { BATCHES = 8, WORDS = 4 << 20, BYTES = 4 * WORDS };

static const char source[] =
    "#include <lathe/kernel.h>\n"
    "LATHE_KERNEL void mix(LATHE_GLOBAL unsigned *to, LATHE_GLOBAL const unsigned *from,\n"
    "                      unsigned batch, int rounds, unsigned keep) {\n"
    "    const size_t i = lathe_global_id(0);\n"
    "    unsigned x = from[i] + (unsigned)i + batch;\n"
    "    for (int round = 0; round < rounds; round++)\n"
    "        x = (x ^ x >> 15) * 2654435761u;\n"
    "    to[i] = keep * to[i] + x;\n"
    "}\n";

typedef struct stage {
    lathe_stream *stream;
    lathe_kernel *mix;
    lathe_buffer *slots[2], *own; /* `own` is the first's input, and the second's result */
    lathe_event *began[BATCHES], *ended[BATCHES];
    int rounds;
} stage;

static void open_lane(stage *it, lathe_device *device) {
    check(lathe_stream_create(device, NULL, &it->stream));
    const lathe_event_desc *timed = LATHE_EVENT_DESC(.flags = LATHE_EVENT_TIMING);
    for (int i = 0; i < BATCHES; i++) {
        check(lathe_event_create(device, timed, &it->began[i]));
        check(lathe_event_create(device, timed, &it->ended[i]));
    }
}

static void open_stage(stage *it, const char *selector) {
    lathe_device *device;
    lathe_program *program;
    lathe_device_info info = {.struct_size = sizeof info};
    check(lathe_device_open(selector, &device));
    check(lathe_device_get_info(device, &info));
    it->rounds = info.kind == LATHE_KIND_GPU ? 2048 : 1;
    open_lane(it, device);
    check(lathe_program_build(device, LATHE_PROGRAM_DESC(.source = source), &program, NULL));
    check(lathe_program_kernel(program, "mix", &it->mix));
    const lathe_buffer_desc *batch = LATHE_BUFFER_DESC(.size = BYTES, .flags = LATHE_BUFFER_ZEROED);
    check(lathe_buffer_create(it->stream, batch, &it->slots[0]));
    check(lathe_buffer_create(it->stream, batch, &it->slots[1]));
    check(lathe_buffer_create(it->stream, batch, &it->own));
}

/* A lane starts a batch once it has arrived, and the next lane has done with the slot to fill. */
static void begin(const stage *it, int batch, const stage *before, const stage *after) {
    if (before)
        check(lathe_stream_wait(it->stream, before->ended[batch]));
    if (after && batch >= 2)
        check(lathe_stream_wait(it->stream, after->ended[batch - 2]));
    check(lathe_event_record(it->began[batch], it->stream));
}

static void end(const stage *it, int batch, bool overlap) {
    check(lathe_event_record(it->ended[batch], it->stream));
    if (!overlap)
        check(lathe_stream_synchronize(it->stream));
}

static double now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return 1e3 * (double)now.tv_sec + 1e-6 * (double)now.tv_nsec;
}

static double run(const stage *first, const stage *copier, const stage *second, bool overlap,
                  uint32_t *result) {
    const double start = now_ms();
    for (int batch = 0; batch < BATCHES; batch++) {
        lathe_buffer *out = first->slots[batch % 2], *in = second->slots[batch % 2];
        begin(first, batch, NULL, copier);
        check(LATHE_LAUNCH(first->stream, first->mix, LATHE_THREADS(WORDS), out, first->own,
                           (unsigned)batch, first->rounds, 0u));
        end(first, batch, overlap);
        begin(copier, batch, first, second);
        check(lathe_buffer_copy(copier->stream, in, 0, out, 0, BYTES));
        end(copier, batch, overlap);
        begin(second, batch, copier, NULL);
        check(LATHE_LAUNCH(second->stream, second->mix, LATHE_THREADS(WORDS), second->own, in, 0u,
                           second->rounds, batch ? 3u : 0u));
        end(second, batch, overlap);
    }
    check(lathe_stream_synchronize(second->stream));
    const double took = now_ms() - start;
    check(lathe_buffer_read(second->stream, second->own, 0, result, BYTES));
    return took;
}

static double ms_between(lathe_event *start, lathe_event *end) {
    double microseconds;
    check(lathe_event_elapsed(start, end, &microseconds));
    return microseconds / 1e3;
}

int main(int argc, char **argv) {
    if (argc != 1 && argc != 3) {
        fprintf(stderr, "usage: %s [FIRST SECOND]\n", argv[0]);
        return 2;
    }
    static stage first, copier, second; /* all last until the process ends */
    static uint32_t in_turn[WORDS], overlapped[WORDS];
    open_stage(&first, argc == 3 ? argv[1] : NULL);
    open_stage(&second, argc == 3 ? argv[2] : NULL);
    open_lane(&copier, lathe_stream_device(first.stream));
    bool direct;
    check(lathe_device_peer_access(lathe_stream_device(first.stream),
                                   lathe_stream_device(second.stream), &direct));

    run(&first, &copier, &second, true, overlapped); /* to warm up */
    const double slow = run(&first, &copier, &second, false, in_turn);
    const double quick = run(&first, &copier, &second, true, overlapped);

    printf("batch   first device, ms   %s copy, ms\n", direct ? "direct" : "staged");
    int overlaps = 0;
    for (int i = 0; i < BATCHES; i++) {
        lathe_event *zero = first.began[0];
        printf("%5d %8.2f to %6.2f %7.2f to %6.2f\n", i, ms_between(zero, first.began[i]),
               ms_between(zero, first.ended[i]), ms_between(zero, copier.began[i]),
               ms_between(zero, copier.ended[i]));
        overlaps += i && ms_between(first.began[i], copier.ended[i - 1]) > 0 &&
                    ms_between(copier.began[i - 1], first.ended[i]) > 0;
    }
    const bool same = !memcmp(in_turn, overlapped, BYTES);
    printf("%d of %d copies were under way during the next batch's work\n", overlaps, BATCHES - 1);
    printf("%.1f ms in turn, %.1f ms overlapped, with %s results\n", slow, quick,
           same ? "the same" : "DIFFERENT");
    return !same;
}
