#include "runner.h"
#include "selection.h"

#include "support/report.h"

#include <math.h>
#include <stdlib.h>

typedef struct settings {
    selection chosen;
    text_list kernels;
    conditions under;
    bool peer, energy, json;
    double seconds;
    const char *svg;
} settings;

static const option options[] = {
    {GROUP_OPTION(settings, chosen, selection_options)},
    {"kernel", 0, "NAME",
     "force a kernel, as NAME, NAME:1,2,3 or default; repeat it for a row each",
     LIST_OPTION(settings, kernels)},
    {"peer", 0, NULL, "also time the vendor's library: cuBLASLt's best candidate, or CLBlast (f32)",
     FLAG_OPTION(settings, peer)},
    {"hot", 0, NULL, "reuse one copy of the weights, which may stay in the cache",
     FLAG_OPTION(settings, under.hot)},
    {"mutable-weights", 0, NULL, "do not freeze the weights",
     FLAG_OPTION(settings, under.mutable_weights)},
    {"after-kernel", 0, NULL, "run an ordinary kernel that writes A before every call",
     FLAG_OPTION(settings, under.after_kernel)},
    {"seconds", 0, "S", "the time to spend on timing a case (default 1)",
     NUMBER_OPTION(settings, seconds, 0.001, 3600)},
    {"energy", 0, NULL, "also measure joules a call", FLAG_OPTION(settings, energy)},
    {"json", 0, NULL, "print JSON", FLAG_OPTION(settings, json)},
    {"svg", 0, "FILE", "draw Lathe, the peer and the measured memory limit",
     TEXT_OPTION(settings, svg)},
    {0},
};

static void explain_missing_peers(const runner *self, const case_list *cases) {
    size_t count = 0;
    for (size_t i = 0; i < cases->count; i++)
        count += cases->items[i].dtype != LATHE_F32;
    if (count && self->context.info.backend == LATHE_BACKEND_OPENCL)
        notice("CLBlast is timed in f32 only, so %zu of %zu cases have no peer; add --dtype f32",
               count, cases->count);
}

static int set_up(runner *self, const settings *asked, const case_list *cases) {
    self->found.rows = calloc(cases->count * (asked->kernels.count + 1), sizeof(result));
    if (!self->found.rows)
        return fail_no_memory();
    CHECK(open_device(NEED_MATMUL, &self->context));
    lathe_device *device = self->context.device;
    /* The next case then reuses this one's memory. */
    CHECK_LATHE(lathe_pool_set_release_threshold(lathe_device_pool(device),
                                                 self->context.info.memory_bytes / 16));
    if (asked->peer) {
        self->found.peer_name = vendor_name(self->context.info.backend);
        explain_missing_peers(self, cases);
    }
    if (asked->under.after_kernel)
        CHECK(build_copy(device, &self->copier));
    if (asked->energy)
        self->meter = report_open_meter(device);
    lathe_energy idle = {.struct_size = sizeof idle};
    if (self->meter && lathe_meter_idle(self->meter, 0.5, &idle) != LATHE_OK)
        notice("cannot measure the idle draw: %s", lathe_last_error());
    return EXIT_OK;
}

/* A case that fails does not stop the rest, unless it took the device with it. */
static int run_cases(runner *self, const case_list *cases, bool table) {
    int status = EXIT_OK;
    for (self->case_index = 0; self->case_index < cases->count; self->case_index++) {
        const size_t first = self->found.count;
        if (run_case(self, &cases->items[self->case_index]) != EXIT_OK)
            status = EXIT_FAILED;
        if (table && first == 0 && self->found.count)
            print_heading(&self->found);
        if (table)
            print_rows(&self->found, first);
        CHECK_LATHE(lathe_stream_synchronize(self->context.stream));
    }
    return status;
}

static int draw(runner *self, atomic_file *picture) {
    CHECK(measure_memory(&self->context, &self->data, self->seconds / 2, &self->found.memory_gbps));
    draw_svg(picture->stream, &self->found);
    return atomic_file_commit(picture) ? EXIT_OK : fail_file();
}

static int benchmark(runner *self, const settings *asked, const case_list *cases,
                     atomic_file *picture) {
    if (asked->svg && !atomic_file_open(picture, asked->svg))
        return fail_file();
    if (asked->svg && atomic_file_is_stdout(asked->svg))
        divert_stdout();
    CHECK(set_up(self, asked, cases));
    int status = run_cases(self, cases, !asked->json);
    if (!self->found.count)
        return status;
    if (asked->svg && draw(self, picture) != EXIT_OK)
        status = EXIT_FAILED;
    if (asked->json)
        CHECK(print_json(stdout, findings_json(&self->found)));
    else
        print_means(&self->found);
    return status;
}

static void tear_down(runner *self) {
    if (self->library)
        self->library->close(self->library, self->context.stream);
    lathe_meter_release(self->meter);
    lathe_program_release(self->copier.program);
    random_runs_free(&self->data);
    free(self->found.rows);
    close_device(&self->context);
}

static int run(const void *given, text_list no_operands) {
    const settings *asked = given;
    (void)no_operands;
    if (asked->kernels.count > MAX_KERNELS)
        return fail_usage("--kernel may be given up to %d times", MAX_KERNELS);
    case_list cases = {0};
    atomic_file picture = {0};
    int status = select_cases(&asked->chosen, &cases);
    runner self = {.wants_peer = asked->peer,
                   .own_kernels = asked->chosen.own_kernels,
                   .seconds = asked->seconds,
                   .case_count = cases.count,
                   .found = {.device = &self.context.info,
                             .under = asked->under,
                             .energy = asked->energy,
                             .kernels = asked->kernels,
                             .memory_gbps = NAN}};
    if (status == EXIT_OK)
        status = benchmark(&self, asked, &cases, &picture);
    atomic_file_discard(&picture);
    tear_down(&self);
    free(cases.items);
    return status;
}

const command bench_command = {
    .name = "bench",
    .summary = "time matmuls, against the vendor's library if asked",
    .description =
        "Times matmuls on random data, with frozen weights rotated through at least four times the "
        "last-level cache, and checks the timed runs against f64. With no case given it runs "
        "gemma4-dense-pair, gemma4-dense-down, gemma4-query, gemma4-global-query, decode-bf16, "
        "prefill-bf16 and decode-f16. A kernel that is refused or wrong gets no row and makes the "
        "exit status 1; the rest still run.",
    .examples = "lathe bench --peer\n"
                "lathe bench --shape 16x4096x2816 --dtype f32 --peer --json\n"
                "lathe bench --model model.safetensors --batch 1,16 --svg model.svg\n"
                "lathe bench --mlp 16x2816x2112 --peer --energy\n",
    .options = options,
    COMMAND_SETTINGS(settings, .seconds = 1),
    .run = run,
};
