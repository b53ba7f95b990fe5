/* How far lathe_measure()'s joules can be trusted: five one-second measurements of a 10 us kernel,
 * each begun from idle, against the plain counter difference over a long, unwatched run.
 *
 *   energy_accuracy [REFERENCE_SECONDS [NVML_INDEX]]      ($LATHE_DEVICE chooses the device) */
#include "common.h"

#include <math.h>
#include <unistd.h>

enum { REPEATS = 5, BATCH_CALLS = 200, CHUNK_BATCHES = 10, BLOCK = 256, REST_US = 500000 };
#define WANTED_CALL_US 10.0

/* Chaotic, so that the bits keep flipping as real data's do. */
static const char source[] = "#include <lathe/kernel.h>\n"
                             "LATHE_KERNEL void churn(LATHE_GLOBAL float *out, int steps) {\n"
                             "    float x = (float)(lathe_global_id(0) % 997 + 1) / 999;\n"
                             "    for (int i = 0; i < steps; i++)\n"
                             "        x = 3.9f * x * (1 - x);\n"
                             "    out[lathe_global_id(0)] = x;\n"
                             "}\n";

typedef struct load {
    lathe_stream *stream;
    lathe_kernel *kernel;
    lathe_buffer *out;
    uint32_t blocks;
    int steps;
} load;

typedef struct reference {
    double joules, us, watts;
} reference;

static lathe_status call(void *user, uint64_t iteration, lathe_stream *stream) {
    const load *work = user;
    (void)iteration;
    return LATHE_LAUNCH(stream, work->kernel, LATHE_BLOCKS(work->blocks, BLOCK), work->out,
                        work->steps);
}

static lathe_measurement measure(load *work, const lathe_measure_desc *desc) {
    lathe_measurement result = {.struct_size = sizeof result};
    MUST(lathe_measure(work->stream, desc, &(lathe_contender){call, work, &result}, 1));
    return result;
}

static void calibrate(load *work) {
    for (int i = 0; i < 5; i++) {
        const double us =
            measure(work, LATHE_MEASURE_DESC(.warmup_seconds = 0.03, .seconds = 0.03)).device_us;
        work->steps = (int)fmax(1, work->steps * WANTED_CALL_US / us);
    }
}

/* Replays for a time with two chunks queued, and returns the number of calls once all have ended.
 */
static double replay(const load *work, lathe_executable *batch, double seconds) {
    lathe_event *events[2];
    for (int i = 0; i < 2; i++)
        MUST(lathe_event_create(lathe_stream_device(work->stream), NULL, &events[i]));
    uint64_t chunks = 0;
    for (const double end = now_us() + seconds * 1e6; now_us() < end; chunks++) {
        MUST(lathe_event_synchronize(events[chunks % 2]));
        for (int i = 0; i < CHUNK_BATCHES; i++)
            MUST(lathe_executable_launch(batch, work->stream));
        MUST(lathe_event_record(events[chunks % 2], work->stream));
    }
    MUST(lathe_stream_synchronize(work->stream));
    for (int i = 0; i < 2; i++)
        lathe_event_release(events[i]);
    return (double)chunks * CHUNK_BATCHES * BATCH_CALLS;
}

static reference run_reference(load *work, lathe_meter *meter, double seconds) {
    lathe_graph *graph;
    lathe_executable *batch;
    MUST(lathe_stream_begin_capture(work->stream));
    for (uint64_t i = 0; i < BATCH_CALLS; i++)
        MUST(call(work, i, work->stream));
    MUST(lathe_stream_end_capture(work->stream, &graph));
    MUST(lathe_graph_instantiate(graph, &batch, NULL));
    lathe_graph_release(graph);

    uint64_t before, after;
    replay(work, batch, 0.5);
    MUST(lathe_meter_millijoules(meter, &before));
    const double began = now_us(), calls = replay(work, batch, seconds), us = now_us() - began;
    MUST(lathe_meter_millijoules(meter, &after));
    lathe_executable_release(batch);
    const double joules = (double)(after - before) * 1e-3;
    return (reference){joules / calls, us / calls, joules / us * 1e6};
}

static void print_target(const char *name, double share, double most) {
    printf("%-44s %5.2f%%  target %.0f%%  %s\n", name, 100 * share, 100 * most,
           verdict(share <= most));
}

static void print_targets(const lathe_measurement *runs, reference plain) {
    double least = INFINITY, most = 0, off = 0, slowed = 0;
    for (int i = 0; i < REPEATS; i++) {
        least = fmin(least, runs[i].joules);
        most = fmax(most, runs[i].joules);
        off = fmax(off, fabs(runs[i].joules / plain.joules - 1));
        slowed = fmax(slowed, fabs(runs[i].metered_us / plain.us - 1));
    }
    print_target("highest over lowest joules a call", most / least - 1, 0.02);
    print_target("furthest from the plain counter difference", off, 0.03);
    print_target("largest change of speed while measured", slowed, 0.01);
}

int main(int argc, char **argv) {
    const double reference_seconds = argc > 1 ? strtod(argv[1], NULL) : 20;
    if (!(reference_seconds > 0)) {
        fprintf(stderr, "usage: %s [REFERENCE_SECONDS [NVML_INDEX]]\n", argv[0]);
        return 2;
    }
    lathe_device *device;
    lathe_meter *meter;
    lathe_program *program;
    lathe_device_info info = {.struct_size = sizeof info};
    MUST(lathe_device_open(NULL, &device));
    MUST(lathe_device_get_info(device, &info));
    MUST(argc > 2 ? lathe_meter_open_index(strtoul(argv[2], NULL, 10), &meter)
                  : lathe_meter_open(device, &meter));
    load work = {.blocks = 4 * info.compute_units, .steps = 500};
    MUST(lathe_stream_create(device, NULL, &work.stream));
    MUST(lathe_program_build(device, LATHE_PROGRAM_DESC(.source = source), &program, NULL));
    MUST(lathe_program_kernel(program, "churn", &work.kernel));
    MUST(lathe_buffer_create(
        work.stream, LATHE_BUFFER_DESC(.size = sizeof(float) * work.blocks * BLOCK), &work.out));
    calibrate(&work);

    setvbuf(stdout, NULL, _IOLBF, 0);
    printf("%s (%s)\n%-9s %9s %7s %8s %8s %9s %10s %5s  %s\n", info.name, info.selector, "run",
           "mJ a call", "+/-", "watts", "idle", "device us", "metered us", "MHz", "method");
    lathe_measurement runs[REPEATS];
    for (int i = 0; i < REPEATS; i++) {
        usleep(i ? REST_US : 0);
        const lathe_measurement *run = &runs[i];
        runs[i] = measure(&work, LATHE_MEASURE_DESC(.seconds = 0.1, .meter = meter));
        printf("%-9d %9.4f %6.2f%% %8.2f %8.2f %9.3f %10.3f %5u  %s%s%s\n", i + 1,
               run->joules * 1e3, 100 * run->joules_uncertainty / run->joules, run->watts,
               run->idle_watts, run->device_us, run->metered_us, run->core_clock_mhz,
               lathe_energy_method_name(run->method), run->throttling ? ", throttled" : "",
               run->energy_flags & LATHE_ENERGY_BOARD_WIDE ? ", board-wide" : "");
    }
    const reference plain = run_reference(&work, meter, reference_seconds);
    printf("%-9s %9.4f %7s %8.2f %8s %9s %10.3f %5s  counter difference over %g s\n", "reference",
           plain.joules * 1e3, "", plain.watts, "", "", plain.us, "", reference_seconds);
    print_targets(runs, plain);

    lathe_buffer_release(work.out);
    lathe_program_release(program);
    lathe_stream_release(work.stream);
    lathe_meter_release(meter);
    lathe_device_release(device);
    return 0;
}
