#include "commands/run_arguments.h"
#include "support/build_options.h"
#include "support/report.h"

#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_ARGUMENTS = 256, COPY_ALIGNMENT = 256, ASSUMED_CACHE_BYTES = 32 << 20 };

typedef struct settings {
    build_settings build;
    const char *global, *local;
    int64_t shared;
    double seconds;
    bool dependent, measure, hot, json;
} settings;

typedef struct session {
    const settings *wanted;
    const char *kernel_name;
    lathe_program_desc desc;
    lathe_shape shape;
    argument *arguments;
    size_t count;

    device_context context;
    lathe_program *program;
    lathe_build_log *log;
    lathe_kernel *kernel;
    /* Each holds `copies` of its argument, `strides` apart. */
    lathe_buffer *buffers[MOST_ARGUMENTS];
    size_t strides[MOST_ARGUMENTS];
    uint64_t copies, copy_bytes;
    lathe_measurement measurement;
} session;

static int parse_shape(const settings *wanted, lathe_shape *shape) {
    int64_t global[3] = {0}, local[3] = {0};
    if (!wanted->global)
        return fail_usage("--global is needed: how many threads to run");
    if (!parse_sizes(wanted->global, ",x", INT64_MAX, global, 3))
        return fail_usage("--global takes one to three sizes, such as 1024 or 64,64, not '%s'",
                          wanted->global);
    if (wanted->local && !parse_sizes(wanted->local, ",x", UINT32_MAX, local, 3))
        return fail_usage("--local takes one to three sizes, such as 256 or 16,16, not '%s'",
                          wanted->local);
    *shape = *LATHE_SHAPE(.shared_bytes = (size_t)wanted->shared,
                          .flags = wanted->dependent ? LATHE_LAUNCH_DEPENDENT : 0);
    for (size_t axis = 0; axis < 3; axis++) {
        shape->global[axis] = (uint64_t)global[axis];
        shape->block[axis] = (uint32_t)local[axis];
    }
    return EXIT_OK;
}

static int parse_arguments(session *work, char *const *texts) {
    for (size_t i = 0; i < work->count; i++) {
        argument *parsed = &work->arguments[i];
        CHECK(argument_parse(texts[i], parsed));
        for (const argument *other = work->arguments; other < parsed; other++)
            if (argument_is_output(parsed) && argument_is_output(other) &&
                tensor_destinations_clash(parsed->file, other->file))
                return fail_usage("two arguments would write one file: %s and %s", other->file,
                                  parsed->file);
    }
    return EXIT_OK;
}

static int find_kernel(session *work) {
    lathe_program_desc desc = work->desc;
    const char *const instance[] = {work->kernel_name, NULL};
    if (!desc.instances && strchr(work->kernel_name, '<'))
        desc.instances = instance;
    CHECK(build_program(work->context.device, &desc, &work->program, &work->log));
    fputs(lathe_build_log_info(work->log), stderr);
    CHECK_LATHE(lathe_program_kernel(work->program, work->kernel_name, &work->kernel));
    return EXIT_OK;
}

static lathe_status launch(void *user, uint64_t iteration, lathe_stream *stream) {
    const session *work = user;
    const uint64_t copy = iteration % work->copies;
    lathe_arg args[MOST_ARGUMENTS];
    for (size_t i = 0; i < work->count; i++)
        args[i] = work->buffers[i] ? lathe_arg_buffer(work->buffers[i], copy * work->strides[i])
                                   : work->arguments[i].value;
    return lathe_kernel_launch(work->kernel, stream, &work->shape, args, work->count);
}

/* In place of any earlier buffers. */
static int make_buffers(session *work, uint64_t copies) {
    lathe_stream *stream = work->context.stream;
    const size_t alignment = work->context.info.buffer_alignment > COPY_ALIGNMENT
                                 ? work->context.info.buffer_alignment
                                 : COPY_ALIGNMENT;
    work->copies = copies;
    work->copy_bytes = 0;
    for (size_t i = 0; i < work->count; i++) {
        const argument *parsed = &work->arguments[i];
        if (parsed->role == ARGUMENT_VALUE)
            continue;
        const size_t stride = work->strides[i] =
            (parsed->size + alignment - 1) / alignment * alignment;
        const size_t total = (copies - 1) * stride + parsed->size;
        work->copy_bytes += parsed->size;
        lathe_buffer_release(work->buffers[i]);
        CHECK_LATHE(
            lathe_buffer_create(stream, LATHE_BUFFER_DESC(.size = total), &work->buffers[i]));
        lathe_buffer *buffer = work->buffers[i];
        CHECK_LATHE(lathe_buffer_write(stream, buffer, 0, parsed->initial, parsed->size));
        for (size_t done = stride; done < total; done *= 2)
            CHECK_LATHE(lathe_buffer_copy(stream, buffer, done, buffer, 0,
                                          done < total - done ? done : total - done));
    }
    return EXIT_OK;
}

static int run_once(session *work) {
    lathe_stream *stream = work->context.stream;
    for (size_t i = 0; i < work->count; i++)
        CHECK(argument_load(&work->arguments[i], i + 1, work->context.info.max_buffer_bytes));
    CHECK(make_buffers(work, 1));
    CHECK_LATHE(launch(work, 0, stream));
    CHECK_LATHE(lathe_stream_synchronize(stream));
    for (size_t i = 0; i < work->count; i++)
        if (argument_is_output(&work->arguments[i]))
            CHECK(argument_store(&work->arguments[i], stream, work->buffers[i]));
    return EXIT_OK;
}

static uint64_t cold_bytes(const session *work) {
    const uint64_t cache = work->context.info.cache_bytes;
    return 4 * (cache ? cache : ASSUMED_CACHE_BYTES);
}

static bool is_cold(const session *work) {
    return !work->wanted->hot && work->copies * work->copy_bytes >= cold_bytes(work);
}

static uint64_t count_copies(const session *work) {
    if (work->wanted->hot || !work->copy_bytes)
        return 1;
    uint64_t copies = (cold_bytes(work) + work->copy_bytes - 1) / work->copy_bytes;
    for (size_t i = 0; i < work->count; i++)
        if (work->strides[i] && copies > work->context.info.max_buffer_bytes / work->strides[i])
            copies = work->context.info.max_buffer_bytes / work->strides[i];
    return copies > LATHE_MEASURE_MAX_PERIOD ? LATHE_MEASURE_MAX_PERIOD : copies ? copies : 1;
}

static int measure(session *work) {
    CHECK(make_buffers(work, count_copies(work)));
    lathe_meter *meter = report_open_meter(work->context.device);
    const double seconds = work->wanted->seconds;
    work->measurement.struct_size = sizeof work->measurement;
    const lathe_status status =
        lathe_measure(work->context.stream,
                      LATHE_MEASURE_DESC(.seconds = seconds, .period = work->copies, .meter = meter,
                                         .energy_seconds = seconds),
                      &(lathe_contender){launch, work, &work->measurement}, 1);
    const int result = status == LATHE_OK ? EXIT_OK : fail_lathe();
    lathe_meter_release(meter);
    return result;
}

static int print_report(const session *work) {
    json_t *report = json_pack(
        "{s:i, s:o, s:o, s:b, s:f}", "schema", 1, "device", json_device(&work->context.info),
        "kernel", json_text(work->kernel_name), "cached", lathe_build_log_cached(work->log),
        "compile_ms", 1e3 * lathe_build_log_seconds(work->log));
    if (report && work->wanted->measure &&
        (json_object_set_new(report, "cold", json_boolean(is_cold(work))) != 0 ||
         json_object_set_new(report, "copies", json_integer((json_int_t)work->copies)) != 0 ||
         !report_add_timing(report, &work->measurement) ||
         !report_add_energy(report, &work->measurement))) {
        json_decref(report);
        report = NULL;
    }
    return print_json(stdout, report);
}

static void print_text(const session *work) {
    char size[BYTES_TEXT];
    printf("%s on %s (%s), ", work->kernel_name, work->context.info.selector,
           work->context.info.name);
    if (work->wanted->hot || !work->copy_bytes)
        puts("on the same buffers each time");
    else
        printf("rotating %" PRIu64 " x %s of buffers, %s\n", work->copies,
               bytes_text(work->copy_bytes, size),
               is_cold(work) ? "past the cache" : "too little to pass the cache");
    report_print(stdout, &work->measurement);
}

static void report_crash(int signal_number) {
    static const char message[] =
        "lathe run: the kernel crashed, most likely by going past the end of a buffer; check "
        "--global against the buffers' sizes and types\n";
    (void)signal_number;
    (void)!write(STDERR_FILENO, message, sizeof message - 1);
    _exit(EXIT_FAILED);
}

static int run_kernel(session *work) {
    /* A CPU device runs the kernel in this process. */
    if (work->context.info.kind == LATHE_KIND_CPU) {
        signal(SIGSEGV, report_crash);
        signal(SIGBUS, report_crash);
    }
    /* What the kernel prints must not get into the JSON. */
    const int saved = work->wanted->json ? divert_stdout() : -1;
    int status = run_once(work);
    if (status == EXIT_OK && work->wanted->measure)
        status = measure(work);
    restore_stdout(saved);
    return status;
}

static int run_session(session *work, text_list operands) {
    const settings *wanted = work->wanted;
    if (!wanted->measure && (wanted->hot || wanted->seconds > 0))
        return fail_usage("%s goes with --measure", wanted->hot ? "--hot" : "--seconds");
    CHECK(describe_build(&wanted->build, (text_list){.items = operands.items, .count = 1},
                         &work->desc));
    CHECK(parse_shape(wanted, &work->shape));
    CHECK(parse_arguments(work, operands.items + 2));
    CHECK(open_device(need_to_build(work->desc.path), &work->context));
    CHECK(find_kernel(work));
    CHECK(run_kernel(work));
    if (wanted->json)
        return print_report(work);
    if (wanted->measure)
        print_text(work);
    return EXIT_OK;
}

static int run(const void *given, text_list operands) {
    session work = {.wanted = given, .kernel_name = operands.items[1], .count = operands.count - 2};
    work.arguments = calloc(work.count + 1, sizeof *work.arguments);
    if (!work.arguments)
        return fail_no_memory();
    const int status = run_session(&work, operands);
    for (size_t i = 0; i < work.count; i++) {
        argument_free(&work.arguments[i]);
        lathe_buffer_release(work.buffers[i]);
    }
    free(work.arguments);
    free_description(&work.desc);
    lathe_build_log_release(work.log);
    lathe_program_release(work.program);
    close_device(&work.context);
    return status;
}

static const option options[] = {
    {"global", 0, "N[,N,N]", "how many threads to run", TEXT_OPTION(settings, global)},
    {"local", 0, "N[,N,N]", "threads a block; it must divide --global",
     TEXT_OPTION(settings, local)},
    {"shared", 0, "BYTES", "dynamic shared memory; on OpenCL, for a last __local parameter",
     INTEGER_OPTION(settings, shared, 0, INT32_MAX)},
    {"dependent", 0, NULL, "launch it as a dependent kernel, which waits by itself",
     FLAG_OPTION(settings, dependent)},
    {GROUP_OPTION(settings, build, build_options)},
    {"measure", 0, NULL, "then measure its time and energy a call", FLAG_OPTION(settings, measure)},
    {"seconds", 0, "S", "the budget for timing, and the energy window (default 1)",
     NUMBER_OPTION(settings, seconds, 0.001, 3600)},
    {"hot", 0, NULL, "measure on one set of buffers, not on copies rotated past the cache",
     FLAG_OPTION(settings, hot)},
    {"json", 0, NULL, "print JSON", FLAG_OPTION(settings, json)},
    {0},
};

const command run_command = {
    .name = "run",
    .summary = "run one kernel on tensor files, with no host code",
    .operands = "FILE KERNEL --global N[,N,N] ARG...",
    .description =
        "Each ARG is one of the kernel's parameters, in order:\n"
        "  in:TENSOR            a buffer from x.npy or model.safetensors:NAME, in its own type\n"
        "  inout:TENSOR         the same, written back afterwards\n"
        "  out:FILE:TYPE:SHAPE  a zeroed buffer, written afterwards: out:y.npy:f32:32x32\n"
        "  rand:TYPE:SHAPE      a buffer of seeded random numbers: rand:bf16:1024\n"
        "  TYPE:VALUE           a scalar: i32:5, f32:0.5\n"
        "  bytes:FIELD,...      a struct or a vector: bytes:i32:5,f32:0.5 or bytes:0500ff\n"
        "  null                 a null pointer\n"
        "  local:BYTES          a local buffer\n"
        "A TYPE is f16, bf16, f32, f64, i8 to i64, u8 to u64 or bool. A FIELD is a scalar, aligned "
        "as in a C struct, or pairs of hex digits in the order of memory. With --measure, the "
        "files are still those of a single run.",
    .min_operands = 2,
    .max_operands = 2 + MOST_ARGUMENTS,
    .options = options,
    COMMAND_SETTINGS(settings, .global = NULL),
    .examples =
        "lathe run saxpy.cl saxpy --global 1024 in:x.npy inout:y.npy f32:0.5\n"
        "lathe run sum.cu 'sum<float>' --global 4096 --local 256 rand:f32:4096 out:s.npy:f32:16\n"
        "lathe run scale.cu scale --global 1048576 rand:bf16:1048576 f32:2 --measure\n",
    .run = run,
};
