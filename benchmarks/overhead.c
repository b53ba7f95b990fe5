/* What Lathe's calls cost the host, beside the bare CUDA driver's. The two take turns in short
 * bursts on idle streams, and each figure is a median. Off CUDA, only Lathe's column is filled.
 *
 *   overhead [DEVICE] */
#include "bare_cuda.h"
#include "common.h"

#include <ftw.h>
#include <math.h>

enum { ROUNDS = 201, WARM_ROUNDS = 10, BUILDS = 5 };
enum { GRAPH_KERNELS = 100, THREADS = 128, ALLOCATION_BYTES = 1 << 20 };

static const char source[] =
    "#include <lathe/kernel.h>\n"
    "LATHE_KERNEL void axpy(LATHE_GLOBAL const float *x, LATHE_GLOBAL float *y, int n, float a) {\n"
    "    if (lathe_global_id(0) < (size_t)n)\n"
    "        y[lathe_global_id(0)] += a * x[lathe_global_id(0)];\n"
    "}\n";

static struct {
    lathe_device *device;
    lathe_stream *stream;
    lathe_program *program;
    lathe_kernel *kernel;
    lathe_buffer *x, *y;
    lathe_executable *executable;
    lathe_node node;
} ours;

static struct {
    void *context, *stream, *executable, *node;
    uint64_t x, y;
    int n;
    float a;
    void *args[4];
    bare_kernel_node launch;
} theirs;

static float factor = 1; /* changes, so that no update can be skipped as a repeat */

static void lathe_launches(int count) {
    for (int i = 0; i < count; i++)
        MUST(LATHE_LAUNCH(ours.stream, ours.kernel, LATHE_BLOCKS(1, THREADS), ours.x, ours.y,
                          (int)THREADS, 0.5f));
}

static void bare_launches(int count) {
    for (int i = 0; i < count; i++)
        BARE(cuLaunchKernel, theirs.launch.function, 1, 1, 1, THREADS, 1, 1, 0, theirs.stream,
             theirs.args, NULL);
}

static void lathe_allocations(int count) {
    for (int i = 0; i < count; i++) {
        lathe_buffer *buffer;
        MUST(
            lathe_buffer_create(ours.stream, LATHE_BUFFER_DESC(.size = ALLOCATION_BYTES), &buffer));
        lathe_buffer_release(buffer);
    }
}

static void bare_allocations(int count) {
    for (int i = 0; i < count; i++) {
        uint64_t address;
        BARE(cuMemAllocAsync, &address, ALLOCATION_BYTES, theirs.stream);
        BARE(cuMemFreeAsync, address, theirs.stream);
    }
}

static void lathe_replays(int count) {
    for (int i = 0; i < count; i++)
        MUST(lathe_executable_launch(ours.executable, ours.stream));
}

static void bare_replays(int count) {
    for (int i = 0; i < count; i++)
        BARE(cuGraphLaunch, theirs.executable, theirs.stream);
}

static void lathe_updates(int count) {
    for (int i = 0; i < count; i++)
        MUST(lathe_executable_update_launch(ours.executable, ours.node, ours.kernel,
                                            LATHE_BLOCKS(1, THREADS),
                                            LATHE_ARGS(ours.x, ours.y, (int)THREADS, ++factor)));
}

static void bare_updates(int count) {
    for (int i = 0; i < count; i++) {
        theirs.a = ++factor;
        BARE(cuGraphExecKernelNodeSetParams, theirs.executable, theirs.node, &theirs.launch);
    }
}

typedef struct contest {
    const char *name, *baseline;
    void (*lathe)(int count), (*bare)(int count);
    int burst;
    bool no_context; /* the caller of Lathe has no CUDA context current */
    double most;     /* the target ratio */
} contest;

static double time_lathe(const contest *row) {
    if (theirs.context)
        BARE(cuCtxSetCurrent, row->no_context ? NULL : theirs.context);
    const double began = now_us();
    row->lathe(row->burst);
    const double us = (now_us() - began) / row->burst;
    MUST(lathe_stream_synchronize(ours.stream));
    return us;
}

static double time_bare(const contest *row) {
    if (!theirs.context)
        return NAN;
    BARE(cuCtxSetCurrent, theirs.context);
    const double began = now_us();
    row->bare(row->burst);
    const double us = (now_us() - began) / row->burst;
    BARE(cuStreamSynchronize, theirs.stream);
    return us;
}

/* Returns Lathe's microseconds a call. */
static double run_contest(contest row) {
    double lathe_us[ROUNDS], bare_us[ROUNDS];
    for (int round = -WARM_ROUNDS; round < ROUNDS; round++) {
        const int slot = round < 0 ? 0 : round;
        if (round % 2)
            bare_us[slot] = time_bare(&row);
        lathe_us[slot] = time_lathe(&row);
        if (round % 2 == 0)
            bare_us[slot] = time_bare(&row);
    }
    const double us = median(lathe_us, ROUNDS);
    printf("%-27s %9.3f", row.name, us);
    if (theirs.context) {
        const double baseline_us = median(bare_us, ROUNDS), ratio = us / baseline_us;
        printf(" %10.3f %6.2fx  <= %.1fx %-6s  %s", baseline_us, ratio, row.most,
               verdict(ratio <= row.most), row.baseline);
    }
    putchar('\n');
    return us;
}

static void print_gain(const char *name, double us, double baseline_us, const char *baseline) {
    const double gain = baseline_us / us, least = 20;
    printf("%-27s %9.3f %10.3f %6.1fx  >= %.0fx  %-6s  %s\n", name, us, baseline_us, gain, least,
           theirs.context ? verdict(gain >= least) : "-", baseline);
}

/* Up to a kernel that is ready to launch. */
static double time_build(int variant, bool cached) {
    char define[32];
    snprintf(define, sizeof define, "VARIANT=%d", variant);
    const char *const defines[] = {define, NULL};
    lathe_program *program;
    lathe_build_log *log;
    lathe_kernel *kernel;
    const double began = now_us();
    MUST(lathe_program_build(ours.device, LATHE_PROGRAM_DESC(.source = source, .defines = defines),
                             &program, &log));
    MUST(lathe_program_kernel(program, "axpy", &kernel));
    const double us = now_us() - began;
    if (lathe_build_log_cached(log) != cached) {
        fprintf(stderr, "the cache %s the program\n", cached ? "did not serve" : "already had");
        exit(1);
    }
    lathe_build_log_release(log);
    lathe_program_release(program);
    return us;
}

static void compare_builds(void) {
    double compiled[BUILDS], cached[BUILDS];
    for (int i = 0; i < BUILDS; i++) {
        compiled[i] = time_build(i, false);
        cached[i] = time_build(i, true);
    }
    print_gain("cached program load", median(cached, BUILDS), median(compiled, BUILDS),
               "compiling it");
}

static void set_up_lathe(void) {
    MUST(lathe_stream_create(ours.device, NULL, &ours.stream));
    MUST(lathe_program_build(ours.device, LATHE_PROGRAM_DESC(.source = source), &ours.program,
                             NULL));
    MUST(lathe_program_kernel(ours.program, "axpy", &ours.kernel));
    const lathe_buffer_desc *vector =
        LATHE_BUFFER_DESC(.size = THREADS * sizeof(float), .flags = LATHE_BUFFER_ZEROED);
    MUST(lathe_buffer_create(ours.stream, vector, &ours.x));
    MUST(lathe_buffer_create(ours.stream, vector, &ours.y));

    lathe_graph *graph;
    MUST(lathe_stream_begin_capture(ours.stream));
    lathe_launches(GRAPH_KERNELS / 2);
    MUST(lathe_stream_last_node(ours.stream, &ours.node));
    lathe_launches(GRAPH_KERNELS / 2);
    MUST(lathe_stream_end_capture(ours.stream, &graph));
    MUST(lathe_graph_instantiate(graph, &ours.executable, NULL));
    lathe_graph_release(graph);
}

/* The same machine code, in the same context, with a stream and memory of its own. */
static void set_up_bare(void) {
    void *device, *pool, *module, *graph, *last = NULL;
    const void *binary;
    size_t size;
    bare_load();
    MUST(lathe_device_native(ours.device, &theirs.context, &device));
    MUST(lathe_program_binary(ours.program, &binary, &size, NULL));
    BARE(cuCtxSetCurrent, theirs.context);
    BARE(cuStreamCreate, &theirs.stream, BARE_STREAM_NON_BLOCKING);
    BARE(cuDeviceGetDefaultMemPool, &pool, (int)(intptr_t)device);
    BARE(cuMemPoolSetAttribute, pool, BARE_POOL_RELEASE_THRESHOLD, &(uint64_t){UINT64_MAX});
    BARE(cuMemAllocAsync, &theirs.x, THREADS * sizeof(float), theirs.stream);
    BARE(cuMemAllocAsync, &theirs.y, THREADS * sizeof(float), theirs.stream);
    BARE(cuStreamSynchronize, theirs.stream);

    theirs.n = THREADS;
    theirs.a = 0.5f;
    theirs.args[0] = &theirs.x;
    theirs.args[1] = &theirs.y;
    theirs.args[2] = &theirs.n;
    theirs.args[3] = &theirs.a;
    theirs.launch =
        (bare_kernel_node){.grid = {1, 1, 1}, .block = {THREADS, 1, 1}, .args = theirs.args};
    BARE(cuModuleLoadData, &module, binary);
    BARE(cuModuleGetFunction, &theirs.launch.function, module, "axpy");

    BARE(cuGraphCreate, &graph, 0);
    for (int i = 1; i <= GRAPH_KERNELS; i++) {
        void *node;
        BARE(cuGraphAddKernelNode, &node, graph, last ? &last : NULL, last ? 1 : 0, &theirs.launch);
        if (i == GRAPH_KERNELS / 2)
            theirs.node = node;
        last = node;
    }
    BARE(cuGraphInstantiateWithFlags, &theirs.executable, graph, 0);
}

static char cache_folder[] = "/tmp/lathe-overhead-XXXXXX";

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *walk) {
    (void)info, (void)type, (void)walk;
    return remove(path);
}

static void remove_cache(void) {
    nftw(cache_folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static void use_empty_cache(void) {
    if (!mkdtemp(cache_folder)) {
        perror(cache_folder);
        exit(1);
    }
    atexit(remove_cache);
    setenv("LATHE_CACHE_DIR", cache_folder, 1);
    unsetenv("LATHE_CACHE");
}

int main(int argc, char **argv) {
    use_empty_cache();
    lathe_device_info info = {.struct_size = sizeof info};
    MUST(lathe_device_open(argc > 1 ? argv[1] : NULL, &ours.device));
    MUST(lathe_device_get_info(ours.device, &info));
    set_up_lathe();
    if (info.backend == LATHE_BACKEND_CUDA)
        set_up_bare();

    setvbuf(stdout, NULL, _IOLBF, 0);
    printf("%s (%s), host microseconds a call\n%-27s %9s %10s %7s  %-14s  %s\n", info.name,
           info.selector, "", "Lathe", "baseline", "ratio", "target", "the baseline is");
    run_contest((contest){"checked launch", "cuLaunchKernel", lathe_launches, bare_launches,
                          GRAPH_KERNELS, false, 1.1});
    const double launch_us =
        run_contest((contest){"  with no context current", "cuLaunchKernel", lathe_launches,
                              bare_launches, GRAPH_KERNELS, true, 1.1});
    run_contest((contest){"pooled create and release", "cuMemAllocAsync, cuMemFreeAsync",
                          lathe_allocations, bare_allocations, 100, true, 1.5});
    const double replay_us = run_contest((contest){"100-kernel executable", "cuGraphLaunch",
                                                   lathe_replays, bare_replays, 8, true, 1.2});
    print_gain("  against plain launches", replay_us, GRAPH_KERNELS * launch_us, "100 of Lathe's");
    run_contest((contest){"kernel node update", "cuGraphExecKernelNodeSetParams", lathe_updates,
                          bare_updates, 100, false, 1.2});
    run_contest((contest){"  with no context current", "cuGraphExecKernelNodeSetParams",
                          lathe_updates, bare_updates, 100, true, 1.2});
    compare_builds();

    lathe_executable_release(ours.executable);
    lathe_buffer_release(ours.x);
    lathe_buffer_release(ours.y);
    lathe_program_release(ours.program);
    lathe_stream_release(ours.stream);
    lathe_device_release(ours.device);
    return 0;
}
