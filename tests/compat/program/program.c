/* A user's program of release 1.0.0, built against that release's headers. It must pass unchanged
 * on every later library. Usage: compat_program DEVICE */
#include <lathe/lathe.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(LATHE_VERSION_MAJOR == 1 && LATHE_VERSION_MINOR == 0,
               "these are not the old headers");

static void expect(bool holds, const char *what, int line) {
    if (holds)
        return;
    fprintf(stderr, "line %d: %s does not hold; the last error: %s\n", line, what,
            lathe_last_error());
    exit(1);
}

#define EXPECT(condition) expect(condition, #condition, __LINE__)
#define OK(call) EXPECT((call) == LATHE_OK)

/* A struct that the library fills, with a word behind it that a grown struct would overwrite. */
#define FILLED(type, name)                                                                         \
    struct {                                                                                       \
        type it;                                                                                   \
        int64_t guard;                                                                             \
    }(name) = {.it.struct_size = sizeof(type), .guard = -1}
#define INTACT(name) EXPECT((name).guard == -1)

enum { M = 4, N = 64, K = 96, COUNT = M * N, BYTES = COUNT * sizeof(float) };

static lathe_device *device;
static lathe_stream *stream;
static lathe_backend backend;

static lathe_buffer *filled_with(size_t count, float value) {
    lathe_buffer *buffer;
    OK(lathe_buffer_create(stream, LATHE_BUFFER_DESC(.size = count * sizeof value), &buffer));
    OK(lathe_buffer_fill(stream, buffer, 0, count * sizeof value, &value, sizeof value));
    return buffer;
}

static bool holds_only(lathe_buffer *buffer, float value) {
    float got[COUNT];
    OK(lathe_buffer_read(stream, buffer, 0, got, sizeof got));
    for (size_t i = 0; i < COUNT; i++)
        if (got[i] != value)
            return false;
    return true;
}

static void use_devices(const char *selector) {
    EXPECT(lathe_device_open("no such device", &device) != LATHE_OK && !device);
    OK(lathe_device_open(selector, &device));
    FILLED(lathe_device_info, info);
    FILLED(lathe_device_info, listed);
    OK(lathe_device_get_info(device, &info.it));
    backend = info.it.backend;
    OK(lathe_backend_check(backend));
    EXPECT(strncmp(selector, lathe_backend_name(backend), 4) == 0 && info.it.compute_units > 0);
    OK(lathe_device_describe(LATHE_DEVICE_FILTER(.backend = backend), info.it.id.index,
                             &listed.it));
    EXPECT(lathe_device_id_equal(&info.it.id, &listed.it.id));
    EXPECT(lathe_device_id_hash(&info.it.id) == lathe_device_id_hash(&listed.it.id));
    size_t count;
    OK(lathe_device_count(LATHE_DEVICE_FILTER(.flags = LATHE_FILTER_ONE_PER_CARD), &count));
    EXPECT(count >= 1);
    INTACT(info), INTACT(listed);
    OK(lathe_stream_create(device, LATHE_STREAM_DESC(.priority = 1), &stream));
}

static void use_memory(void) {
    lathe_pool *pool;
    lathe_buffer *zeros, *pinned, *view, *threes = filled_with(2 * COUNT, 3);
    OK(lathe_pool_create(device, 0, &pool));
    OK(lathe_buffer_create(
        stream, LATHE_BUFFER_DESC(.size = BYTES, .pool = pool, .flags = LATHE_BUFFER_ZEROED),
        &zeros));
    EXPECT(holds_only(zeros, 0) && lathe_buffer_size(zeros) == BYTES);
    FILLED(lathe_pool_stats, stats);
    OK(lathe_pool_get_stats(pool, &stats.it));
    EXPECT(stats.it.used_bytes >= BYTES && stats.it.allocations == 1);
    INTACT(stats);

    OK(lathe_buffer_view(threes, BYTES, BYTES, &view));
    OK(lathe_buffer_freeze(zeros));
    EXPECT(lathe_buffer_copy(stream, zeros, 0, view, 0, BYTES) == LATHE_ERROR_INVALID);
    OK(lathe_buffer_thaw(zeros));
    OK(lathe_buffer_copy(stream, zeros, 0, view, 0, BYTES));
    OK(lathe_buffer_create(stream, LATHE_BUFFER_DESC(.size = BYTES, .flags = LATHE_BUFFER_PINNED),
                           &pinned));
    OK(lathe_buffer_read_async(stream, zeros, 0, lathe_buffer_host(pinned), BYTES));
    OK(lathe_stream_synchronize(stream));
    EXPECT(((float *)lathe_buffer_host(pinned))[COUNT - 1] == 3);

    void *handle;
    size_t offset;
    lathe_buffer *wrapped;
    OK(lathe_buffer_native(zeros, &handle, &offset));
    OK(lathe_buffer_wrap(device, LATHE_WRAP_DESC(.handle = handle, .size = BYTES), &wrapped));
    EXPECT(offset == 0 && holds_only(wrapped, 3));
    uint16_t bits;
    OK(lathe_dtype_convert(&bits, LATHE_BF16, &(float){1}, LATHE_F32, 1));
    EXPECT(bits == 0x3f80 && strcmp(lathe_dtype_name(LATHE_F16), "f16") == 0);

    lathe_buffer *const all[] = {wrapped, zeros, pinned, view, threes};
    for (size_t i = 0; i < sizeof all / sizeof *all; i++)
        lathe_buffer_release(all[i]);
    OK(lathe_pool_trim(pool, 0));
    lathe_pool_release(pool);
}

/* Through an exported binary, as a program that ships its kernels would. */
static lathe_program *build_scale(lathe_kernel **kernel) {
    static const char source[] =
        "#include <lathe/kernel.h>\n"
        "#include \"bias.h\"\n"
        "LATHE_KERNEL void scale(LATHE_GLOBAL float *x, float factor) {\n"
        "    lathe_dependent_release();\n"
        "    lathe_dependent_wait();\n"
        "    x[lathe_global_id(0)] = x[lathe_global_id(0)] * factor + BIAS;\n"
        "}\n";
    lathe_program *built, *loaded;
    lathe_build_log *log;
    OK(lathe_program_build(
        device,
        LATHE_PROGRAM_DESC(.source = source, .defines = (const char *const[]){"ONE=1", NULL},
                           .headers = &(lathe_header){"bias.h", "#define BIAS ONE\n"},
                           .header_count = 1, .flags = LATHE_BUILD_QUIET),
        &built, &log));
    EXPECT(!*lathe_build_log_errors(log) && lathe_program_kernel_count(built) == 1);
    lathe_build_log_release(log);
    const void *data;
    size_t size;
    OK(lathe_program_export(built, &data, &size));
    OK(lathe_program_build(
        device,
        LATHE_PROGRAM_DESC(.source = data, .source_size = size, .format = LATHE_FORMAT_EXPORTED),
        &loaded, NULL));
    lathe_program_release(built);
    EXPECT(lathe_program_kernel(loaded, "other", kernel) == LATHE_ERROR_NOT_FOUND);
    OK(lathe_program_kernel(loaded, "scale", kernel));
    FILLED(lathe_kernel_info, info);
    OK(lathe_kernel_get_info(*kernel, &info.it));
    EXPECT(strcmp(info.it.name, "scale") == 0 && info.it.arg_count == 2);
    INTACT(info);
    return loaded;
}

static void use_launches_and_graphs(void) {
    lathe_kernel *scale;
    lathe_program *program = build_scale(&scale);
    lathe_buffer *x = filled_with(COUNT, 1), *y = filled_with(COUNT, 0);
    lathe_event *start, *end;
    OK(lathe_event_create(device, LATHE_EVENT_DESC(.flags = LATHE_EVENT_TIMING), &start));
    OK(lathe_event_create(device, LATHE_EVENT_DESC(.flags = LATHE_EVENT_TIMING), &end));
    OK(lathe_event_record(start, stream));
    OK(LATHE_LAUNCH(stream, scale, LATHE_THREADS(COUNT), x, 2.0F));
    OK(lathe_event_record(end, stream));
    OK(lathe_event_synchronize(end));
    double microseconds;
    OK(lathe_event_elapsed(start, end, &microseconds));
    EXPECT(microseconds >= 0 && holds_only(x, 3));

    const lathe_shape *shape =
        LATHE_SHAPE(.grid = {M}, .block = {N}, .flags = LATHE_LAUNCH_DEPENDENT);
    lathe_graph *graph;
    lathe_executable *executable;
    lathe_node node;
    OK(lathe_stream_begin_capture(stream));
    OK(lathe_kernel_launch(scale, stream, shape, LATHE_ARGS(x, 2.0F)));
    OK(lathe_stream_last_node(stream, &node));
    OK(lathe_stream_end_capture(stream, &graph));
    OK(lathe_graph_add_copy(graph, LATHE_AFTER(node), y, 0, x, 0, BYTES, NULL));
    char dot[1024];
    OK(lathe_graph_to_dot(graph, dot, sizeof dot, NULL));
    EXPECT(lathe_graph_node_count(graph) == 2 && strstr(dot, "n0 -> n1"));
    OK(lathe_graph_instantiate(graph, &executable, NULL));
    OK(lathe_executable_launch(executable, stream));
    OK(lathe_executable_update_launch(executable, node, scale, shape, LATHE_ARGS(x, 10.0F)));
    OK(lathe_executable_launch(executable, stream));
    EXPECT(holds_only(y, 71));

    lathe_executable_release(executable);
    lathe_graph_release(graph);
    lathe_event_release(start);
    lathe_event_release(end);
    lathe_buffer_release(x);
    lathe_buffer_release(y);
    lathe_program_release(program);
}

static void count_trial(const lathe_matmul_trial *trial, void *timed) {
    EXPECT(trial->m == M && trial->index < trial->count && strchr(trial->kernel, ':'));
    *(int *)timed += trial->outcome == LATHE_TRIAL_TIMED && trial->device_us > 0;
}

typedef struct product {
    lathe_matmul *plan;
    const lathe_matmul_args *args;
} product;

static lathe_status multiply(void *user, uint64_t iteration, lathe_stream *on) {
    (void)iteration;
    return lathe_matmul_run(((product *)user)->plan, on, ((product *)user)->args, 1, 0);
}

static void check_kernel_names(void) {
    static const char *const names[] = {"hopper-decode", "hopper-wgmma", "cublaslt",
                                        "ampere-mma",    "cuda-general", "opencl-cpu",
                                        "opencl-decode", "opencl-tiled"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        const char *name;
        size_t index = 0;
        do
            name = lathe_matmul_kernel_name(LATHE_BACKEND_ANY, index++);
        while (name && strcmp(name, names[i]) != 0);
        EXPECT(name != NULL);
    }
}

static void use_matmuls(void) {
    OK(lathe_device_check_matmul(device));
    const bool cuda = backend == LATHE_BACKEND_CUDA;
    const char *pinned = cuda ? "cuda-general:4,32" : "opencl-tiled:32,32,16,4,4";
    lathe_buffer *a = filled_with(M * K, 1), *b = filled_with(N * K, 2), *c = filled_with(COUNT, 5);
    lathe_buffer *bias = filled_with(N, -92);
    OK(lathe_buffer_freeze(b));
    lathe_matmul *plan;
    OK(lathe_matmul_create(device,
                           LATHE_MATMUL_DESC(.m = M, .n = N, .k = K, .dtype = LATHE_F32,
                                             .b_layout = LATHE_LAYOUT_KN,
                                             .activation = LATHE_ACTIVATION_RELU,
                                             .flags = LATHE_MATMUL_BIAS | LATHE_MATMUL_UNTUNED,
                                             .min_m = 1, .kernel = pinned),
                           &plan));
    FILLED(lathe_matmul_info, info);
    OK(lathe_matmul_get_info(plan, 1, &info.it));
    EXPECT(strcmp(info.it.kernel, pinned) == 0 && !info.it.vendor && !info.it.tuned);
    INTACT(info);
    const lathe_matmul_args *args = LATHE_MATMUL_ARGS(.a = a, .b = b, .c = c, .bias = bias);
    OK(lathe_matmul_run(plan, stream, args, 1, 2));
    EXPECT(holds_only(c, 110));

    lathe_graph *graph;
    lathe_executable *executable;
    lathe_node node;
    OK(lathe_graph_create(device, &graph));
    OK(lathe_graph_add_matmul(graph, NULL, plan, args, 1, 0, &node));
    OK(lathe_graph_instantiate(graph, &executable, NULL));
    OK(lathe_executable_update_matmul(executable, node, plan, args, 0.5F, 0));
    OK(lathe_executable_launch(executable, stream));
    EXPECT(holds_only(c, 4));
    lathe_executable_release(executable);
    lathe_graph_release(graph);
    lathe_matmul_release(plan);

    int timed = 0;
    product tuned = {.args = LATHE_MATMUL_ARGS(.a = a, .b = b, .c = c, .gate = b)};
    OK(lathe_matmul_create(device,
                           LATHE_MATMUL_DESC(.m = M, .n = N, .k = K, .dtype = LATHE_F32,
                                             .flags = LATHE_MATMUL_GATED | LATHE_MATMUL_TUNE |
                                                      LATHE_MATMUL_OWN_KERNELS,
                                             .on_trial = count_trial, .user = &timed),
                           &tuned.plan));
    FILLED(lathe_measurement, time);
    OK(lathe_measure(stream, LATHE_MEASURE_DESC(.warmup_seconds = 0.001, .seconds = 0.01),
                     &(lathe_contender){multiply, &tuned, &time.it}, 1));
    EXPECT(timed > 0 && time.it.device_us > 0 && holds_only(c, 4 * K * K));
    INTACT(time);
    lathe_matmul_release(tuned.plan);
    lathe_buffer *const all[] = {a, b, c, bias};
    for (size_t i = 0; i < sizeof all / sizeof *all; i++)
        lathe_buffer_release(all[i]);
}

static void use_cache_and_meter(void) {
    FILLED(lathe_cache_info, cache);
    OK(lathe_cache_get_info(&cache.it));
    EXPECT(!*cache.it.problem && cache.it.program_count > 0 && cache.it.tuning_count == 2);
    OK(lathe_cache_clear(LATHE_CACHE_TUNING));
    OK(lathe_cache_get_info(&cache.it));
    EXPECT(cache.it.program_count > 0 && cache.it.tuning_count == 0);
    INTACT(cache);

    lathe_meter *meter;
    const lathe_status status = lathe_meter_open(device, &meter);
    EXPECT(status == LATHE_OK ? meter != NULL : status == LATHE_ERROR_UNSUPPORTED && !meter);
    lathe_meter_release(meter);
}

int main(int argc, char **argv) {
    EXPECT(argc == 2);
    use_devices(argv[1]);
    use_memory();
    use_launches_and_graphs();
    check_kernel_names();
    use_matmuls();
    use_cache_and_meter();
    OK(lathe_device_synchronize(device));
    lathe_stream_release(stream);
    lathe_device_release(device);
    printf("passed on Lathe %s\n", lathe_version());
    return 0;
}
